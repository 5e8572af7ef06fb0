/*
 * The data. One hash table finds both the keys and the members of sorted sets. Each sorted set also
 * keeps its members in a skip list, by score and then by name.
 */
#ifndef STORE_H
#define STORE_H

#include <kflex.h>

#include "text.h"

#define BUCKETS (1 << 18)
#define LEVELS 12

/* One block holds an item, its links, its name and its value. */
struct item {
	struct item *next_in_bucket;
	/* The set of a member, or NULL for a key. */
	struct item *owner;
	struct text name;
	/* A string has a value and no links. A set's links are the heads of its list. */
	struct text value;
	__u64 height;
	union {
		__s64 score;
		__s64 member_count;
	};
	struct item *links[];
};

static struct item *buckets[BUCKETS];

INLINE int is_set(const struct item *key)
{
	return key->height > 0;
}

/* The pointer to an item, or the NULL where it would be added. */
static __noinline struct item **find(struct item *owner, struct text name)
{
	__u64 hash = (__u64)owner;

	for (__u64 i = 0; i < name.size; i++)
		hash = (hash ^ (__u8)name.at[i]) * 0x9e3779b97f4a7c15;
	struct item **link = &buckets[(hash >> 32) % BUCKETS];

	while (*link && ((*link)->owner != owner || compare((*link)->name, name)))
		link = &(*link)->next_in_bucket;
	return link;
}

/* It is in no table or list yet, and its value has yet to be written. */
static __noinline struct item *new_item(struct item *owner, struct text name, __u64 height, __u64 value_size)
{
	struct item *item = kflex_malloc(sizeof(*item) + height * sizeof(item) + name.size + value_size);

	if (!item)
		return NULL;
	char *bytes = (char *)&item->links[height];

	*item = (struct item){ .owner = owner, .name = { bytes, name.size },
			       .value = { bytes + name.size, value_size }, .height = height };
	while (height--)
		*(struct item *volatile *)&item->links[height] = NULL;
	copy(bytes, name.at, name.size);
	return item;
}

/* Takes a key out of the table, with all its members. */
static __noinline void delete_key(struct item **link)
{
	struct item *item = *link;

	do {
		struct item *next = item->height ? item->links[0] : NULL;

		*link = item->next_in_bucket;
		kflex_free(item);
		item = next;
	} while (item && (link = find(item->owner, item->name)));
}

/* Each level has about a quarter of the members of the one below. */
INLINE __u64 random_height(void)
{
	__u64 height = 1;

	for (__u32 bits = bpf_get_prandom_u32(); height < LEVELS && bits % 4 == 0; bits /= 4)
		height++;
	return height;
}

INLINE int precedes(const struct item *one, const struct item *other)
{
	return one->score != other->score ? one->score < other->score : compare(one->name, other->name) < 0;
}

/* Puts a member into its set's list, or takes it out if it is there. */
static __noinline void toggle_in_list(struct item *member)
{
	struct item *before = member->owner;

	for (__u64 level = LEVELS; level--;) {
		while (before->links[level] && precedes(before->links[level], member))
			before = before->links[level];
		if (before->links[level] == member) {
			before->links[level] = member->links[level];
		} else if (level < member->height) {
			member->links[level] = before->links[level];
			before->links[level] = member;
		}
	}
}

/* Gives a member of a set this score, and adds it if it is new. It fails if memory is short. */
INLINE int set_score(struct item *set, struct text name, __s64 score)
{
	struct item **link = find(set, name);

	if (*link)
		toggle_in_list(*link);
	else if ((*link = new_item(set, name, random_height(), 0)))
		set->member_count++;
	else
		return 0;
	(*link)->score = score;
	toggle_in_list(*link);
	return 1;
}

#endif
