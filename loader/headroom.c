// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Whether a heap may grow. An arena takes its pages in a way that calls the OOM killer when there
 * are none, and nothing should be killed for memory that a program can do without.
 */
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>

#include "heap.h"

/* A heap leaves this part of the machine's memory, and this much of a cgroup's limit. */
#define KOPS_MACHINE_SHARE 16
#define KOPS_SPARE_PAGES PHYS_PFN(SZ_1M)

#ifdef CONFIG_MEMCG
static struct mem_cgroup *kops_get_owner(const struct bpf_map *map)
{
	return map->objcg ? get_mem_cgroup_from_objcg(map->objcg) : NULL;
}

static bool kops_is_below_limits(struct mem_cgroup *owner, unsigned long pages)
{
	for (struct page_counter *at = owner ? &owner->memory : NULL; at; at = at->parent)
		if (page_counter_read(at) + pages > READ_ONCE(at->max))
			return false;
	return true;
}
#else
#define kops_get_owner(map) NULL
#define kops_is_below_limits(owner, pages) true
#endif

/* The free pages that can serve a heap, whose pages never move. */
static long kops_free_unmovable(void)
{
	long pages = 0;
	int node;

	for_each_online_node(node) {
		struct zone *zones = NODE_DATA(node)->node_zones;

		for (struct zone *zone = zones; zone <= &zones[ZONE_NORMAL]; zone++)
			pages += zone_page_state(zone, NR_FREE_PAGES) -
				 zone_page_state(zone, NR_FREE_CMA_PAGES);
	}
	return pages;
}

/* Takes pages in a way that reclaims but never kills, and gives them back. */
static bool kops_can_reclaim(struct mem_cgroup *owner, unsigned long pages)
{
	struct mem_cgroup *previous = set_active_memcg(owner);
	struct page *page, *next;
	LIST_HEAD(taken);

	for (; pages; pages--) {
		page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
		if (!page)
			break;
		list_add(&page->lru, &taken);
	}
	set_active_memcg(previous);
	list_for_each_entry_safe(page, next, &taken, lru)
		__free_page(page);
	return !pages;
}

bool kops_can_afford(const struct bpf_map *map, unsigned long pages)
{
	long needed = pages + totalram_pages() / KOPS_MACHINE_SHARE, free = kops_free_unmovable();
	long only_movable = global_zone_page_state(NR_FREE_PAGES) - free;
	struct mem_cgroup *owner;
	bool fits;

	if (si_mem_available() - only_movable < needed)
		return false;
	owner = kops_get_owner(map);
	pages += KOPS_SPARE_PAGES;
	fits = (free >= needed && kops_is_below_limits(owner, pages)) ||
	       kops_can_reclaim(owner, pages);
	mem_cgroup_put(owner);
	return fits;
}
