/* Runs of bytes in the heap. */
#ifndef TEXT_H
#define TEXT_H

#include <linux/types.h>

#define INLINE static inline __attribute__((always_inline, unused))

struct text {
	char *at;
	__u64 size;
};

INLINE void copy(char *to, const char *from, __u64 size)
{
	/* Volatile, or clang would make a call of memcpy, which eBPF does not have. */
	while (size--)
		*(volatile char *)to++ = *from++;
}

/* Negative, zero or positive, as for memcmp. */
INLINE __s64 compare(struct text one, struct text other)
{
	for (__u64 i = 0; i < one.size && i < other.size; i++)
		if (one.at[i] != other.at[i])
			return (__u8)one.at[i] - (__u8)other.at[i];
	return one.size - other.size;
}

/* Whether it is a word that is given in small letters, in any case. */
INLINE int is_word(struct text text, const char *word)
{
	if (text.size != __builtin_strlen(word))
		return 0;
	for (__u64 i = 0; i < __builtin_strlen(word); i++)
		if ((text.at[i] | 0x20) != word[i])
			return 0;
	return 1;
}

/* Reads a whole number of at most 15 digits. Redis's scores are doubles, which hold all of those. */
INLINE int to_number(struct text text, __s64 *number)
{
	__u64 start = text.size && *text.at == '-';
	__s64 value = 0;

	if (text.size == start || text.size > start + 15)
		return 0;
	for (__u64 i = start; i < text.size; i++) {
		if (text.at[i] < '0' || text.at[i] > '9')
			return 0;
		value = 10 * value + (text.at[i] - '0');
	}
	*number = start ? -value : value;
	return 1;
}

#endif
