// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Whether a heap may grow. An arena takes its pages in a way that calls the OOM killer when there
 * are none, and nothing should be killed for memory that a program can do without.
 */
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>

#include "arena.h"

/* A heap leaves this part of the machine's memory, and this much of a cgroup's limit. */
#define KOPS_MACHINE_SHARE 16
#define KOPS_CGROUP_PAGES PHYS_PFN(SZ_1M)

#ifdef CONFIG_MEMCG
static bool kops_is_below_limits(struct mem_cgroup *cgroup, unsigned long pages)
{
	for (struct page_counter *counter = &cgroup->memory; counter; counter = counter->parent)
		if (page_counter_read(counter) + pages > READ_ONCE(counter->max))
			return false;
	return true;
}

/* Takes pages in a way that reclaims but never kills, and gives them back. */
static bool kops_can_reclaim(struct mem_cgroup *cgroup, unsigned long pages)
{
	struct mem_cgroup *previous = set_active_memcg(cgroup);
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

static bool kops_owner_can_afford(const struct bpf_map *map, unsigned long pages)
{
	struct mem_cgroup *cgroup;
	bool fits;

	if (!map->objcg)
		return true;
	cgroup = get_mem_cgroup_from_objcg(map->objcg);
	fits = kops_is_below_limits(cgroup, pages) || kops_can_reclaim(cgroup, pages);
	mem_cgroup_put(cgroup);
	return fits;
}
#else
static bool kops_owner_can_afford(const struct bpf_map *map, unsigned long pages)
{
	return true;
}
#endif

bool kops_can_afford(const struct bpf_map *map, unsigned long pages)
{
	return si_mem_available() >= pages + totalram_pages() / KOPS_MACHINE_SHARE &&
	       kops_owner_can_afford(map, pages + KOPS_CGROUP_PAGES);
}
