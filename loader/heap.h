/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* The heap of a module. */
#ifndef KOPS_HEAP_H
#define KOPS_HEAP_H

#include <linux/irq_work.h>
#include <linux/wait.h>

#include "arena.h"
#include "cancel.h"

struct kops_heap {
	const struct kops_heap_layout *layout;
	struct kops_arena arena;
	u64 reserve;

	/* Runs write these. */
	atomic64_t wanted; /* the highest offset that was asked for */
	u64 wish; /* pages apart from the rest: the first in the high half, and the count */
	unsigned long is_kicked;

	/* Only the worker writes these, once it has started. */
	u64 watermark; /* all that is usable and below it has memory */
	u64 supplied; /* bytes */
	bool is_starved;

	/* For KOPS_PAGE_HEAP, a bit for each page: clear if it has memory and nobody owns it. */
	unsigned long *busy;

	struct irq_work kick;
	wait_queue_head_t idle;
	struct task_struct *worker;
};

/* heap.c */
int kops_make_heap(struct kops_unit *unit, const struct kops_bind *request);
void kops_destroy_heap(struct kops_heap *heap);
long kops_write_heap(struct kops_heap *heap, const struct kops_write *request);
struct kops_heap_state kops_heap_state(const struct kops_heap *heap);

/* In any context. Memory comes later, if at all. */
void kops_want(struct kops_heap *heap, u64 end);
void kops_wish(struct kops_heap *heap, u32 first_page, u32 pages);

/* Native code calls these, in any context. */
u64 kops_supply(const struct kops_control *control, u64 end);
/* pages.c */
u64 kops_alloc_pages(const struct kops_control *control, u64 address, u32 pages, int node,
		     u64 flags);
void kops_free_pages(const struct kops_control *control, u64 address, u32 pages);

#endif
