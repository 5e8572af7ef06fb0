/* The hash table in the heap. Include it after kflex.h or kflex_user.h. */
#ifndef TABLE_H
#define TABLE_H

#include "protocol.h"

#define BUCKETS (1 << 16)
#define MAX_CPUS 256
#define SECOND 1000000000ULL
#define NEVER (~0ULL)

#define PREFIX "VALUE "
#define END "END\r\n"
#define MAX_REPLY (sizeof(PREFIX " 4294967295 1024\r\n\r\n" END) - 1 + MAX_KEY + MAX_VALUE)

/* It never changes while it is in the table, but for `next`. */
struct item {
	struct item *next;
	/* In nanoseconds of CLOCK_MONOTONIC. */
	__u64 expires;
	__u32 hash;
	__u16 key_size, reply_size;
	/* The checksum of `reply`, so that a hit costs one copy and no pass over the value. */
	__u32 reply_sum;
	/* The whole answer to a `get`. The key follows PREFIX. */
	char reply[];
};

/* Its lock guards the chain, and keeps the items in it from being freed. */
struct bucket {
	kflex_spinlock_t lock;
	struct item *first;
};

/* What the offload did with the datagrams to its port, on one CPU. */
struct counters {
	__u64 answered, backed_off, passed;
} __attribute__((aligned(64)));

/* FNV-1a. Its low bits are poor, so the high ones are mixed in. */
INLINE __u32 hash_of(struct text key)
{
	__u32 hash = 2166136261;

	while (key.at < key.end)
		hash = (hash ^ (__u8)*key.at++) * 16777619;
	return hash ^ hash >> 16;
}

INLINE int has_key(const struct item *item, struct text key, __u32 hash)
{
	const char *own = item->reply + sizeof(PREFIX) - 1;

	if (item->hash != hash || item->key_size != length_of(key))
		return 0;
	while (key.at < key.end)
		if (*own++ != *key.at++)
			return 0;
	return 1;
}

/*
 * The link to the key's item, or the empty one at the chain's end, with the lock held. It is NULL
 * if there are more than `patience` items before that.
 */
INLINE struct item **find(struct bucket *bucket, struct text key, __u32 hash, __u64 patience)
{
	struct item **link = &bucket->first;

	for (; *link && !has_key(*link, key, hash); link = &(*link)->next)
		if (!patience--)
			return 0;
	return link;
}

/* Puts an item where find() led, and returns the one that it replaces. */
INLINE struct item *replace(struct item **link, struct item *item)
{
	struct item *old = *link;

	item->next = old ? old->next : 0;
	*link = item;
	return old;
}

INLINE __u64 digits_of(__u32 number)
{
	__u64 digits = 1;

	for (; number >= 10; number /= 10)
		digits++;
	return digits;
}

/* Writes a space and a number. */
INLINE char *put_number(char *out, __u32 number)
{
	char *end = out + 1 + digits_of(number);

	*out = ' ';
	for (char *digit = end - 1; digit > out; digit--, number /= 10)
		*digit = '0' + number % 10;
	return end;
}

#define PUT(out, literal) ((char *)__builtin_memcpy(out, literal, sizeof(literal) - 1) + sizeof(literal) - 1)

INLINE __u64 item_size(const struct set *set)
{
	return sizeof(struct item) + sizeof(PREFIX "  \r\n\r\n" END) - 1 + length_of(set->key) +
	       digits_of(set->flags) + digits_of(length_of(set->value)) + length_of(set->value);
}

/* Fills a new item in, but for its value, and returns where that goes. finish_item() follows. */
INLINE char *start_item(struct item *item, const struct set *set, __u64 expires)
{
	char *out = PUT(item->reply, PREFIX), *value;

	for (const char *in = set->key.at; in < set->key.end; in++)
		*out++ = *in;
	value = PUT(put_number(put_number(out, set->flags), length_of(set->value)), "\r\n");
	item->reply_size = PUT(value + length_of(set->value), "\r\n" END) - item->reply;
	item->key_size = length_of(set->key);
	item->hash = hash_of(set->key);
	item->expires = expires;
	return value;
}

INLINE void finish_item(struct item *item)
{
	item->reply_sum = fold(sum_of(item->reply, item->reply_size));
}

#endif
