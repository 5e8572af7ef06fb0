/* Memcached's text protocol over UDP, as the offload and the server both read it. */
#ifndef PROTOCOL_H
#define PROTOCOL_H

#include <linux/types.h>

#define INLINE static inline __attribute__((always_inline, unused))

#define MAX_KEY 250
#define MAX_VALUE 1024
/* A larger expiry time is a date, and no number of seconds from now. */
#define MAX_RELATIVE (30 * 24 * 60 * 60)

/* What each datagram starts with. A request is one datagram. */
struct frame {
	__be16 request, sequence, total, reserved;
};

/* Some bytes of a request. */
struct text {
	const char *at, *end;
};

#define IS(word, literal) \
	(length_of(word) == sizeof(literal) - 1 && !__builtin_memcmp((word).at, literal, sizeof(literal) - 1))

INLINE __u64 length_of(struct text text)
{
	return text.end - text.at;
}

INLINE void skip_spaces(struct text *rest)
{
	while (rest->at < rest->end && *rest->at == ' ')
		rest->at++;
}

/* The next word of the line, which is empty if there is none. */
INLINE struct text take_word(struct text *rest)
{
	skip_spaces(rest);
	const char *start = rest->at;

	while (rest->at < rest->end && *rest->at != ' ' && *rest->at != '\r' && *rest->at != '\n')
		rest->at++;
	return (struct text){ start, rest->at };
}

INLINE int take_newline(struct text *rest)
{
	skip_spaces(rest);
	if (rest->at < rest->end && *rest->at == '\r')
		rest->at++;
	return rest->at < rest->end && *rest->at++ == '\n';
}

INLINE int is_key(struct text word)
{
	return length_of(word) >= 1 && length_of(word) <= MAX_KEY;
}

/* A number of 32 bits, or -1. */
INLINE __s64 number_of(struct text word)
{
	__u64 number = 0;

	if (word.at == word.end)
		return -1;
	for (; word.at < word.end; word.at++) {
		__u8 digit = *word.at - '0';

		number = number * 10 + digit;
		if (digit > 9 || number >> 32)
			return -1;
	}
	return number;
}

struct set {
	struct text key, value;
	__u32 flags;
	__s64 expiry;
	int is_quiet;
};

enum problem { FINE, BAD_LINE, TOO_LARGE, BAD_CHUNK };

/* What follows `set`: KEY FLAGS EXPIRY BYTES [noreply], and the value on a line of its own. */
INLINE enum problem take_set(struct text *rest, struct set *set)
{
	set->key = take_word(rest);
	__s64 flags = number_of(take_word(rest));
	struct text when = take_word(rest);
	int is_past = when.at < when.end && *when.at == '-';
	__s64 expiry = number_of((struct text){ when.at + is_past, when.end });
	__s64 bytes = number_of(take_word(rest));
	struct text last = take_word(rest);

	set->is_quiet = IS(last, "noreply");
	if (!is_key(set->key) || (flags | expiry | bytes) < 0 || (length_of(last) && !set->is_quiet) ||
	    !take_newline(rest))
		return BAD_LINE;
	if (bytes > MAX_VALUE)
		return TOO_LARGE;
	if (length_of(*rest) < (__u64)bytes + 2 || rest->at[bytes] != '\r' || rest->at[bytes + 1] != '\n')
		return BAD_CHUNK;
	set->flags = flags;
	set->expiry = is_past ? -expiry : expiry;
	set->value = (struct text){ rest->at, rest->at + bytes };
	rest->at += bytes + 2;
	return FINE;
}

/* The Internet checksum of bytes that are aligned to 4, before it is folded. Little-endian only. */
INLINE __u64 sum_of(const void *bytes, __u64 size)
{
	typedef __u32 __attribute__((may_alias)) word;
	const word *words = bytes;
	__u64 sum = 0;

	for (; size >= 4; size -= 4)
		sum += *words++;
	for (__u64 i = 0; i < size; i++)
		sum += (__u64)((const __u8 *)words)[i] << 8 * i;
	return sum;
}

INLINE __u16 fold(__u64 sum)
{
	for (int i = 0; i < 4; i++)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

#endif
