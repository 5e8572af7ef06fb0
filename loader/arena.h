/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* The arena map behind a heap. Its pages are added one run at a time, and never taken away. */
#ifndef KOPS_ARENA_H
#define KOPS_ARENA_H

#include <linux/bpf.h>
#include <linux/kprobes.h>
#include <linux/mm.h>

#include "table.h"

struct kops_arena {
	struct bpf_map *map; /* the unit holds the reference */
	void *memory; /* where the kernel has offset 0 */
	struct bpf_prog *supplier;
	struct kprobe keeper;
};

/* arena.c. Opening gives memory to the first usable page. */
int kops_open_arena(struct kops_arena *arena, struct bpf_map *map, int supplier_fd,
		    struct kops_range usable);
void kops_close_arena(struct kops_arena *arena);
int kops_add_pages(const struct kops_arena *arena, struct kops_range range);

/* headroom.c */
bool kops_can_afford(const struct bpf_map *map, unsigned long pages);

/* In any context. */
static inline bool kops_has_page(const struct kops_arena *arena, u64 offset)
{
	return vmalloc_to_page(arena->memory + offset);
}

#endif
