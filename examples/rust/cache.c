/* src/bin/cache.rs in C, to compare it with. It gives the same reply to every packet. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <kflex.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";
/* As for Rust, kopsc is to check the packet accesses that it cannot prove. */
char cancellable SEC("kflex_cancel") = 1;
kflex_heap(1);

#define INLINE static __always_inline

enum { PORT = 11211, IP = 14, TRANSPORT = IP + 20, TEXT = TRANSPORT + 16, MAX_REPLY = IP + 1500 };

typedef unsigned char byte;
typedef __u64 __attribute__((may_alias)) word_t;

struct place {
	kflex_spinlock_t lock;
	byte *item;
	__u64 size;
} items[1 << 16];

INLINE byte *start_of(struct xdp_md *ctx)
{
	return (byte *)(long)ctx->data;
}

INLINE byte *end_of(struct xdp_md *ctx)
{
	return (byte *)(long)ctx->data_end;
}

INLINE __u32 get16(const byte *at)
{
	return at[0] << 8 | at[1];
}

INLINE void put16(byte *at, __u32 number)
{
	at[0] = number >> 8;
	at[1] = number;
}

#define HAS(at, end, text) ((at) + sizeof(text) - 1 <= (end) && same(at, (byte *)text, sizeof(text) - 1))

INLINE int same(const byte *one, const byte *other, __u64 size)
{
	for (__u64 i = 0; i < size; i++)
		if (one[i] != other[i])
			return 0;
	return 1;
}

/* A program has no memcpy() for this to become. */
__attribute__((no_builtin)) static byte *copy(byte *to, const byte *from, __u64 size)
{
	if (size < 8) {
		for (__u64 i = 0; i < size; i++)
			to[i] = from[i];
	} else {
		for (__u64 i = 0; i < size - 8; i += 8)
			*(word_t *)(to + i) = *(word_t *)(from + i);
		*(word_t *)(to + size - 8) = *(word_t *)(from + size - 8);
	}
	return to + size;
}

/* The space or the `\r` after a word, or `end`. */
INLINE byte *word(byte *at, byte *end)
{
	while (at < end && *at != ' ' && *at != '\r')
		at++;
	return at;
}

INLINE struct place *place_of(const byte *key, const byte *end)
{
	__u32 hash = 0x811c9dc5;

	for (; key < end; key++)
		hash = (hash ^ *key) * 0x01000193;
	return &items[hash & 0xffff];
}

/* Takes one to nine digits, or gives -1. */
INLINE long number(byte **at, const byte *end)
{
	long sum = 0, count = 0;

	for (; count < 9 && *at < end && **at >= '0' && **at <= '9'; count++)
		sum = sum * 10 + *(*at)++ - '0';
	return count ? sum : -1;
}

INLINE void replace(struct place *place, byte *item, __u64 size)
{
	byte *old;

	kflex_spin_lock(&place->lock);
	old = place->item;
	place->item = item;
	place->size = size;
	kflex_spin_unlock(&place->lock);
	kflex_free(old);
}

INLINE int learn(byte *key, byte *end)
{
	byte *key_end = word(key, end), *at = key_end + 1, *size, *item;
	long bytes, total;

	if (key_end >= end || key_end == key || key_end - key > 250 || *key_end != ' ')
		return 0;
	if (number(&at, end) < 0 || !HAS(at, end, " 0 "))
		return 0;
	size = at += 3;
	bytes = number(&at, end);
	if (bytes < 0 || !HAS(at, end, "\r\n") || end - at != bytes + 4 || !HAS(end - 2, end, "\r\n"))
		return 0;
	total = end - key + 4;
	item = kflex_malloc(total);
	if (!item)
		return 0;
	__builtin_memcpy(item, "VALUE ", 6);
	copy(copy(item + 6, key, size - 2 - key), size, end - size);
	replace(place_of(key, key_end), item, total);
	return 1;
}

INLINE void forget(byte *line, byte *end)
{
	byte *command_end = word(line, end), *key_end;

	if (command_end >= end || HAS(line, command_end, "get"))
		return;
	key_end = word(command_end + 1, end);
	if (key_end < end)
		replace(place_of(command_end + 1, key_end), 0, 0);
}

/* Where so many new bytes start, or NULL. */
INLINE byte *grow(struct xdp_md *ctx, __u64 request, __u64 size)
{
	__u64 end = end_of(ctx) - start_of(ctx);

	if (size > MAX_REPLY || end - request + TEXT + size > MAX_REPLY || bpf_xdp_adjust_tail(ctx, size))
		return 0;
	return start_of(ctx) + end + size <= end_of(ctx) ? start_of(ctx) + end : 0;
}

INLINE int add_items(struct xdp_md *ctx, __u64 request)
{
	byte *to;

	for (__u64 at = TEXT + 4; at < request - 1;) {
		byte *key = start_of(ctx) + at, *end = start_of(ctx) + request, *key_end, *item;
		struct place *place;
		__u64 length, size;

		if (end > end_of(ctx))
			return 0;
		key_end = word(key, end);
		if (key_end >= end)
			return 0;
		length = key_end - key;
		at += length + 1;
		place = place_of(key, key_end);
		kflex_spin_lock(&place->lock);
		item = place->item;
		size = place->size;
		to = 0;
		if (item && size > length + 6 && same(item + 6, key, length) && item[6 + length] == ' ')
			to = grow(ctx, request, size);
		if (to)
			copy(to, item, size);
		kflex_spin_unlock(&place->lock);
		if (!to)
			return 0;
	}
	to = grow(ctx, request, 5);
	if (to)
		__builtin_memcpy(to, "END\r\n", 5);
	return to != 0;
}

INLINE void swap(byte *at, int size)
{
	for (int i = 0; i < size; i++) {
		byte first = at[i];

		at[i] = at[size + i];
		at[size + i] = first;
	}
}

INLINE int answer(struct xdp_md *ctx, __u64 request)
{
	int is_whole = add_items(ctx, request);
	byte *head = start_of(ctx);
	__u64 size = end_of(ctx) - head, start = request - TEXT, first;
	__u32 sum = 0;

	if (!is_whole)
		return size == request || !bpf_xdp_adjust_tail(ctx, request - size) ? XDP_PASS : XDP_DROP;
	/* Without this, the loop below would have a check in each round. */
	barrier_var(start);
	if (start > 0xffff || head + TEXT > end_of(ctx) || head + start + TEXT > end_of(ctx))
		return XDP_DROP;
	swap(head, 6);
	swap(head + IP + 12, 4);
	swap(head + TRANSPORT, 2);
	put16(head + IP + 2, size - start - IP);
	put16(head + IP + 10, 0);
	put16(head + TRANSPORT + 4, size - start - TRANSPORT);
	put16(head + TRANSPORT + 6, 0);
	for (int i = IP; i < TRANSPORT; i += 2)
		sum += get16(head + i);
	sum = (sum & 0xffff) + (sum >> 16);
	put16(head + IP + 10, ~(sum + (sum >> 16)));
	first = *(word_t *)head;
	for (int i = TEXT - 8; i > 0; i -= 8)
		*(word_t *)(head + start + i) = *(word_t *)(head + i);
	*(word_t *)(head + start) = first;
	return bpf_xdp_adjust_head(ctx, start) ? XDP_DROP : XDP_TX;
}

SEC("xdp") int cache(struct xdp_md *ctx)
{
	byte *head = start_of(ctx), *text, *end;
	__u64 size;
	int is_udp;

	if (head + TEXT > end_of(ctx) || get16(head + 12) != 0x800 || head[IP] != 0x45 ||
	    get16(head + IP + 6) & 0x1fff || get16(head + TRANSPORT + 2) != PORT)
		return XDP_PASS;
	is_udp = head[IP + 9] == 17;
	if (!is_udp && head[IP + 9] != 6)
		return XDP_PASS;
	size = IP + get16(head + IP + 2);
	text = head + (is_udp ? TEXT : TRANSPORT + (head[TRANSPORT + 12] >> 4) * 4);
	end = head + size;
	if (text > end || end > end_of(ctx))
		return XDP_PASS;
	if (is_udp && HAS(text, end, "get ") && HAS(end - 2, end, "\r\n") && end == end_of(ctx))
		return answer(ctx, size);
	if (is_udp && HAS(text, end, "set ") && learn(text + 4, end))
		return XDP_PASS;
	while (text < end) {
		byte *line = text;

		while (text < end && *text != '\n')
			text++;
		forget(line, text++);
	}
	return XDP_PASS;
}
