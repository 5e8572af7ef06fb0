// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * bpf_arena_alloc_pages() and bpf_arena_free_pages() for runs that cannot sleep. They hand out
 * pages that have memory already, and take no lock, so an NMI may interrupt them and call them.
 * A KOPS_BYTE_HEAP has an allocator of its own, and no pages for them.
 */
#include <linux/nodemask.h>

#include "heap.h"

/* No pointer that is handed out may be NULL. */
#define kops_lowest_page(heap) ((heap)->layout.base ? 0UL : 1UL)

/* Takes all the pages, or none. */
static bool kops_take(struct kops_heap *heap, unsigned long first, u32 pages)
{
	for (u32 i = 0; i < pages; i++) {
		if (!test_and_set_bit_lock(first + i, heap->busy))
			continue;
		while (i--)
			clear_bit_unlock(first + i, heap->busy);
		return false;
	}
	return true;
}

static long kops_take_at(struct kops_heap *heap, unsigned long first, u32 pages)
{
	if (first < kops_lowest_page(heap) || first + pages > PHYS_PFN(heap->layout.usable.end))
		return -1;
	/* Pages far from the rest must not draw the watermark after them. */
	if (PFN_PHYS(first + pages) <= READ_ONCE(heap->watermark))
		kops_want(heap, PFN_PHYS(first + pages));
	else
		kops_wish(heap, first, pages);
	return kops_take(heap, first, pages) ? first : -1;
}

static long kops_take_any(struct kops_heap *heap, u32 pages)
{
	u64 watermark = smp_load_acquire(&heap->watermark);
	unsigned long end = PHYS_PFN(watermark);

	for (unsigned long first = kops_lowest_page(heap);; first++) {
		first = bitmap_find_next_zero_area(heap->busy, end, first, pages, 0);
		if (first + pages > end)
			break;
		if (kops_take(heap, first, pages)) {
			kops_want(heap, PFN_PHYS(first + pages));
			return first;
		}
	}
	/* Unless the worker is still busy with an earlier request, ask for what would have fitted. */
	if (atomic64_read(&heap->wanted) > watermark)
		kops_want(heap, watermark);
	else if (PFN_PHYS(pages) <= heap->layout.usable.end)
		kops_want(heap, min(watermark + PFN_PHYS(pages), heap->layout.usable.end));
	return -1;
}

u64 kops_alloc_pages(const struct kops_control *control, u64 address, u32 pages, int node,
		     u64 flags)
{
	struct kops_heap *heap = control->unit->heap;
	long first;

	if (!heap->busy || flags || !pages || !PAGE_ALIGNED(address) ||
	    (node != NUMA_NO_NODE && ((unsigned int)node >= nr_node_ids || !node_online(node))))
		return 0;
	first = address ? kops_take_at(heap, PHYS_PFN((u32)address), pages) :
			  kops_take_any(heap, pages);
	if (first < 0)
		return 0;
	/* A stray store reaches a page that nobody owns. */
	memset(heap->arena.memory + PFN_PHYS(first), 0, PFN_PHYS(pages));
	return heap->layout.base + PFN_PHYS(first);
}

/* The pages keep their memory. They read as zero, as those that the kernel has freed do. */
void kops_free_pages(const struct kops_control *control, u64 address, u32 pages)
{
	struct kops_heap *heap = control->unit->heap;
	u64 start = (u32)address & PAGE_MASK;
	u64 end = min(start + PFN_PHYS(pages), heap->layout.usable.end);

	for (u64 at = start; heap->busy && address && at < end; at += PAGE_SIZE) {
		if (!test_bit(PHYS_PFN(at), heap->busy) || !kops_has_page(&heap->arena, at))
			continue;
		clear_page(heap->arena.memory + at);
		clear_bit_unlock(PHYS_PFN(at), heap->busy);
	}
}
