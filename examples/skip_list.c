/*
 * A skip list. Level 0 has every node in the order of the keys, and each level above it about a
 * quarter of those below. A node's size depends on its height. requests.h has the protocol.
 */
#include "requests.h"

kflex_heap(1);

#define LEVELS 12

struct node {
	__u64 key, value;
	struct node *next[];
};

struct node *heads[LEVELS];
__u64 insertions;

static int random_height(void)
{
	__u64 bits = mix(++insertions);
	int height = 1;

	for (; height < LEVELS && bits % 4 == 0; bits /= 4)
		height++;
	return height;
}

/* Goes along a level from the pointers `links`, to those of its last node before the key. */
static struct node **advance(struct node **links, int level, __u64 key)
{
	while (links[level] && links[level]->key < key)
		links = links[level]->next;
	return links;
}

/* Finds the key's node, if any, and on each level the pointers that come last before it. */
static struct node *find(__u64 key, struct node **before[LEVELS])
{
	struct node **links = heads;

	for (int level = LEVELS - 1; level >= 0; level--)
		before[level] = links = advance(links, level, key);
	return links[0] && links[0]->key == key ? links[0] : NULL;
}

static enum status lookup(__u64 key, __u64 *value)
{
	struct node **links = heads;

	for (int level = LEVELS - 1; level >= 0; level--)
		links = advance(links, level, key);
	if (!links[0] || links[0]->key != key)
		return NOT_FOUND;
	*value = links[0]->value;
	return DONE;
}

static enum status update(__u64 key, __u64 value)
{
	struct node **before[LEVELS], *node = find(key, before);

	if (node) {
		node->value = value;
		return DONE;
	}

	int height = random_height();

	node = kflex_malloc(sizeof(*node) + height * sizeof(node->next[0]));
	if (!node)
		return NO_MEMORY;
	node->key = key;
	node->value = value;
	for (int level = 0; level < LEVELS && level < height; level++) {
		node->next[level] = before[level][level];
		before[level][level] = node;
	}
	return DONE;
}

static enum status delete(__u64 key)
{
	struct node **before[LEVELS], *node = find(key, before);

	if (!node)
		return NOT_FOUND;
	for (int level = 0; level < LEVELS && before[level][level] == node; level++)
		before[level][level] = node->next[level];
	kflex_free(node);
	return DONE;
}

SEC("xdp") int skip_list(struct xdp_md *ctx)
{
	return serve(ctx);
}
