/* A hash table with a chain in each bucket. requests.h has the protocol. */
#include "requests.h"

kflex_heap(1);

#define BUCKETS (1 << 16)

struct entry {
	struct entry *next;
	__u64 key, value;
};

struct entry *buckets[BUCKETS];

/* The pointer that leads to the key's entry, or the NULL at the end of its chain. */
static struct entry **find(__u64 key)
{
	struct entry **link = &buckets[mix(key) % BUCKETS];

	while (*link && (*link)->key != key)
		link = &(*link)->next;
	return link;
}

static enum status lookup(__u64 key, __u64 *value)
{
	struct entry *entry = *find(key);

	if (!entry)
		return NOT_FOUND;
	*value = entry->value;
	return DONE;
}

static enum status update(__u64 key, __u64 value)
{
	struct entry **link = find(key), *entry = *link;

	if (!entry) {
		entry = kflex_malloc(sizeof(*entry));
		if (!entry)
			return NO_MEMORY;
		entry->next = NULL;
		entry->key = key;
		*link = entry;
	}
	entry->value = value;
	return DONE;
}

static enum status delete(__u64 key)
{
	struct entry **link = find(key), *entry = *link;

	if (!entry)
		return NOT_FOUND;
	*link = entry->next;
	kflex_free(entry);
	return DONE;
}

SEC("xdp") int hash_table(struct xdp_md *ctx)
{
	return serve(ctx);
}
