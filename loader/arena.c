// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * The arena map behind a heap. The kernel exports nothing for arenas, so pages come from a BPF
 * program that calls the kfunc, and all that is read of the private struct is checked.
 */
#include <linux/maple_tree.h>
#include <linux/rcupdate_trace.h>
#include <linux/vmalloc.h>

#include "heap.h"

/* Native code counts on this much unmapped space at each side of the 4 GiB. */
#define KOPS_GUARD_BYTES SZ_32K

/* What is expected to follow an arena's `struct bpf_map`. */
struct kops_arena_fields {
	u64 user_start, user_end;
	struct vm_struct *area;
	struct maple_tree taken; /* by the number of a page */
};

static struct kops_arena_fields *kops_fields(struct bpf_map *map)
{
	return (void *)(map + 1);
}

static void *kops_find_memory(struct bpf_map *map)
{
	struct kops_arena_fields fields;
	struct vm_struct area;

	if (copy_from_kernel_nofault(&fields, kops_fields(map), sizeof(fields)) ||
	    fields.user_start != map->map_extra ||
	    fields.user_end != map->map_extra + (u64)map->max_entries * PAGE_SIZE ||
	    copy_from_kernel_nofault(&area, fields.area, sizeof(area)))
		return NULL;
	if (!is_vmalloc_addr(area.addr) || !(area.flags & VM_SPARSE) ||
	    get_vm_area_size(&area) != SZ_4G + 2 * KOPS_GUARD_BYTES)
		return NULL;
	return area.addr + KOPS_GUARD_BYTES;
}

/* In any context. */
bool kops_has_page(const struct kops_arena *arena, u64 offset)
{
	return vmalloc_to_page(arena->memory + offset);
}

/* Fails, and adds nothing, if any of the pages is there already. */
int kops_add_pages(const struct kops_arena *arena, struct kops_range range)
{
	struct kops_order order = {
		.address = arena->map->map_extra + range.start,
		.pages = PHYS_PFN(range.end - range.start),
	};
	bool is_added;

	if (!kops_can_afford(arena->map, order.pages))
		return -ENOMEM;
	rcu_read_lock_trace();
	is_added = bpf_prog_run_pin_on_cpu(arena->supplier, &order);
	rcu_read_unlock_trace();
	return is_added ? 0 : -ENOMEM;
}

/* A page that appears just where it was expected proves the address and the tree. */
static int kops_add_first_page(const struct kops_arena *arena, u64 offset)
{
	struct maple_tree *taken = &kops_fields(arena->map)->taken;
	int error;

	if (kops_has_page(arena, offset) || !mtree_empty(taken))
		return -EPROTO;
	error = kops_add_pages(arena, (struct kops_range){ offset, offset + PAGE_SIZE });
	if (error)
		return error;
	if (!kops_has_page(arena, offset) || (taken->ma_flags & ~MT_FLAGS_HEIGHT_MASK) !=
					     MT_FLAGS_ALLOC_RANGE)
		return -EPROTO;
	return mtree_load(taken, PHYS_PFN(offset)) ? 0 : -EPROTO;
}

/*
 * Marks pages as taken that have no memory, so that they never get any: a process that touches one
 * gets SIGSEGV. The arena never looks at an entry, and the tree has a lock of its own.
 */
static int kops_fence(struct bpf_map *map, u64 start, u64 end)
{
	if (start == end)
		return 0;
	return mtree_insert_range(&kops_fields(map)->taken, PHYS_PFN(start), PHYS_PFN(end) - 1, map,
				  GFP_KERNEL);
}

/*
 * Native code touches a buffer's pages and then hands it to a helper, which must not fault. So when
 * a BPF program that was given the map calls bpf_arena_free_pages(), its count becomes 0.
 */
static int kops_keep_pages(struct kprobe *keeper, struct pt_regs *regs)
{
	struct kops_arena *arena = container_of(keeper, struct kops_arena, keeper);

	if (regs_get_kernel_argument(regs, 0) != (unsigned long)arena->map)
		return 0;
#ifdef CONFIG_X86_64
	regs->dx = 0;
#else
	regs->regs[2] = 0;
#endif
	return 0;
}

/* After a failure the caller releases the supplier, if there is one. */
int kops_open_arena(struct kops_arena *arena, struct bpf_map *map, int supplier_fd,
		    struct kops_range usable)
{
	int error;

	if (PAGE_SIZE != SZ_4K)
		return -EOPNOTSUPP;
	/* The kernel finds a page by the low half of its address. */
	if (!map || map->map_type != BPF_MAP_TYPE_ARENA || (u32)map->map_extra ||
	    usable.start >= usable.end || usable.end > (u64)map->max_entries * PAGE_SIZE)
		return -EINVAL;
	arena->map = map;
	arena->supplier = bpf_prog_get_type(supplier_fd, BPF_PROG_TYPE_SYSCALL);
	if (IS_ERR(arena->supplier) || (void *)arena->supplier->aux->arena != map ||
	    arena->supplier->aux->max_ctx_offset > sizeof(struct kops_order))
		return -EINVAL;
	arena->memory = kops_find_memory(map);
	if (!arena->memory)
		return -EPROTO;
	error = kops_add_first_page(arena, usable.start) ?: kops_fence(map, 0, usable.start) ?:
		kops_fence(map, usable.end, (u64)map->max_entries * PAGE_SIZE);
	if (error)
		return error;
	arena->keeper.symbol_name = "bpf_arena_free_pages";
	arena->keeper.pre_handler = kops_keep_pages;
	return register_kprobe(&arena->keeper) ? -EOPNOTSUPP : 0;
}
