/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* The heap of a module, which a module that replaces it takes over. */
#ifndef KOPS_HEAP_H
#define KOPS_HEAP_H

#include <linux/irq_work.h>
#include <linux/kprobes.h>

#include "unit.h"

/* The map behind a heap. Its pages are added one run at a time, and never taken away. */
struct kops_arena {
	struct bpf_map *map; /* each unit holds a reference */
	void *memory; /* where the kernel has offset 0 */
	struct bpf_prog *supplier;
	struct kprobe keeper;
};

struct kops_heap {
	struct kops_heap_layout layout;
	struct kops_arena arena;
	u64 reserve;
	unsigned int units;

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

/* arena.c. Opening gives memory to the first usable page. */
int kops_open_arena(struct kops_arena *arena, struct bpf_map *map, int supplier_fd,
		    struct kops_range usable);
int kops_add_pages(const struct kops_arena *arena, struct kops_range range);
bool kops_has_page(const struct kops_arena *arena, u64 offset);

/* headroom.c */
bool kops_can_afford(const struct bpf_map *map, unsigned long pages);

/* heap.c. The last three are for any context: memory comes later, if at all. */
int kops_get_heap(struct kops_unit *unit, const struct kops_bind *request);
void kops_put_heap(struct kops_heap *heap);
long kops_write_heap(struct kops_heap *heap, const struct kops_buffer *request);
void kops_heap_state(const struct kops_heap *heap, struct kops_state *state);
void kops_want(struct kops_heap *heap, u64 end);
void kops_wish(struct kops_heap *heap, u32 first_page, u32 pages);
u64 kops_supply(const struct kops_control *control, u64 end);

/* pages.c */
u64 kops_alloc_pages(const struct kops_control *control, u64 address, u32 pages, int node,
		     u64 flags);
void kops_free_pages(const struct kops_control *control, u64 address, u32 pages);

#endif
