/*
 * A red-black tree. No red node has a red child, and every path from the root to a NULL has as many
 * black nodes as any other. requests.h has the protocol.
 */
#include "requests.h"

kflex_heap(1);

enum side { LEFT, RIGHT };

struct node {
	struct node *child[2], *parent;
	__u64 key, value;
	_Bool is_red;
};

struct node *root;

static _Bool is_red(const struct node *node)
{
	return node && node->is_red;
}

static enum side side_of(const struct node *node)
{
	return node == node->parent->child[RIGHT];
}

/* Hangs `new`, which may be NULL, where `old` hangs. */
static void replace(struct node *old, struct node *new)
{
	if (old->parent)
		old->parent->child[side_of(old)] = new;
	else
		root = new;
	if (new)
		new->parent = old->parent;
}

/* Moves `node` down to `side`, and its child on the other side up. */
static void rotate(struct node *node, enum side side)
{
	struct node *riser = node->child[!side], *middle = riser->child[side];

	replace(node, riser);
	node->child[!side] = middle;
	if (middle)
		middle->parent = node;
	riser->child[side] = node;
	node->parent = riser;
}

static struct node *find(__u64 key)
{
	struct node *node = root;

	while (node && node->key != key)
		node = node->child[key > node->key];
	return node;
}

/* `node` is red, and so may its parent be. */
static void mend_red(struct node *node)
{
	while (is_red(node->parent)) {
		struct node *parent = node->parent, *grandparent = parent->parent;
		enum side side = side_of(parent);
		struct node *uncle = grandparent->child[!side];

		grandparent->is_red = 1;
		if (!is_red(uncle)) {
			if (side_of(node) != side) {
				rotate(parent, side);
				parent = node;
			}
			parent->is_red = 0;
			rotate(grandparent, !side);
			break;
		}
		parent->is_red = uncle->is_red = 0;
		node = grandparent;
	}
	root->is_red = 0;
}

/* The paths through `node` are about to lose a black node. */
static void mend_black(struct node *node)
{
	while (node != root && !node->is_red) {
		struct node *parent = node->parent;
		enum side side = side_of(node);
		struct node *sibling = parent->child[!side];

		if (sibling->is_red) {
			sibling->is_red = 0;
			parent->is_red = 1;
			rotate(parent, side);
			sibling = parent->child[!side];
		}
		if (!is_red(sibling->child[LEFT]) && !is_red(sibling->child[RIGHT])) {
			sibling->is_red = 1;
			node = parent;
			continue;
		}
		if (!is_red(sibling->child[!side])) {
			rotate(sibling, !side);
			sibling = sibling->parent;
		}
		sibling->is_red = parent->is_red;
		parent->is_red = sibling->child[!side]->is_red = 0;
		rotate(parent, side);
		return;
	}
	node->is_red = 0;
}

static enum status lookup(__u64 key, __u64 *value)
{
	struct node *node = find(key);

	if (!node)
		return NOT_FOUND;
	*value = node->value;
	return DONE;
}

static enum status update(__u64 key, __u64 value)
{
	struct node *parent = NULL, **link = &root;

	while (*link) {
		parent = *link;
		if (parent->key == key) {
			parent->value = value;
			return DONE;
		}
		link = &parent->child[key > parent->key];
	}

	struct node *node = kflex_malloc(sizeof(*node));

	if (!node)
		return NO_MEMORY;
	*node = (struct node){ .parent = parent, .key = key, .value = value, .is_red = 1 };
	*link = node;
	mend_red(node);
	return DONE;
}

static enum status delete(__u64 key)
{
	struct node *node = find(key);

	if (!node)
		return NOT_FOUND;
	if (node->child[LEFT] && node->child[RIGHT]) {
		/* The next key moves here. Its own node has no left child, and goes instead. */
		struct node *next = node->child[RIGHT];

		while (next->child[LEFT])
			next = next->child[LEFT];
		node->key = next->key;
		node->value = next->value;
		node = next;
	}

	struct node *child = node->child[LEFT] ? node->child[LEFT] : node->child[RIGHT];

	/* An only child is red, under a black node. */
	if (child)
		child->is_red = 0;
	else
		mend_black(node);
	replace(node, child);
	kflex_free(node);
	return DONE;
}

SEC("xdp") int red_black_tree(struct xdp_md *ctx)
{
	return serve(ctx);
}
