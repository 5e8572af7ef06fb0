/* A doubly linked list in the order of its keys. requests.h has the protocol. */
#include "requests.h"

kflex_heap(1);

struct node {
	struct node *next, *previous;
	__u64 key, value;
};

struct node *first, *last;

/* The first node whose key is not less, if any. The loop needs no bound. */
static struct node *seek(__u64 key)
{
	struct node *node = first;

	while (node && node->key < key)
		node = node->next;
	return node;
}

/* Makes two nodes neighbours. NULL is an end of the list. */
static void join(struct node *left, struct node *right)
{
	if (left)
		left->next = right;
	else
		first = right;
	if (right)
		right->previous = left;
	else
		last = left;
}

static enum status lookup(__u64 key, __u64 *value)
{
	struct node *node = seek(key);

	if (!node || node->key != key)
		return NOT_FOUND;
	*value = node->value;
	return DONE;
}

static enum status update(__u64 key, __u64 value)
{
	struct node *after = seek(key);

	if (after && after->key == key) {
		after->value = value;
		return DONE;
	}

	struct node *before = after ? after->previous : last;
	struct node *node = kflex_malloc(sizeof(*node));

	if (!node)
		return NO_MEMORY;
	node->key = key;
	node->value = value;
	join(node, after);
	join(before, node);
	return DONE;
}

static enum status delete(__u64 key)
{
	struct node *node = seek(key);

	if (!node || node->key != key)
		return NOT_FOUND;
	join(node->previous, node->next);
	kflex_free(node);
	return DONE;
}

SEC("xdp") int linked_list(struct xdp_md *ctx)
{
	return serve(ctx);
}
