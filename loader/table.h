/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* The table in a module. docs/module-format.md describes it. */
#ifndef KOPS_TABLE_H
#define KOPS_TABLE_H

#include <linux/bits.h>
#include <linux/build_bug.h>
#include <linux/limits.h>
#include <linux/static_call_types.h>

#define KOPS_TABLE_VERSION 1
#define KOPS_NO_LOCK U32_MAX
#define KOPS_MAP_ANY_SIZE BIT(0)

struct kops_program {
	u32 btf_id;
	u32 type;
	u32 attach_type;
	u32 flags;
	u32 on_cancel; /* KOPS_STOP or KOPS_CONTINUE */
};

struct kops_map {
	u32 type;
	u32 key_size;
	u32 value_size;
	u32 max_entries;
	u32 flags;
	u32 lock_offset;
	u64 extra;
	u64 leeway;
};

enum kops_import_kind {
	KOPS_MAP = 1,
	KOPS_STORAGE,
	KOPS_HELPER,
	KOPS_MAP_OP,
	KOPS_CONTROL,
	KOPS_SERVICE,
};

enum kops_service { KOPS_POLL, KOPS_CANCELLED, KOPS_SUPPLY, KOPS_ALLOC_PAGES, KOPS_FREE_PAGES };

struct kops_import {
	u32 kind;
	u32 map;
	u32 number; /* of a helper, a program or a service */
	u32 program_type;
	union {
		void *cell;
		struct static_call_key key;
		u64 room[2];
	};
};

/* Offsets in a heap. Both are multiples of a page, and the end is not included. */
struct kops_range {
	u64 start;
	u64 end;
};

enum kops_heap_kind { KOPS_NO_HEAP, KOPS_BYTE_HEAP, KOPS_PAGE_HEAP };

struct kops_heap_layout {
	u32 kind;
	u32 map;
	u64 base; /* the value of a pointer to offset 0 */
	struct kops_range usable; /* may get memory */
	struct kops_range fixed; /* has memory from the start */
};

struct kops_table {
	u32 version;
	u32 program_count;
	u32 map_count;
	u32 import_count;
	const struct kops_program *programs;
	const struct kops_map *maps;
	struct kops_import *imports;
	struct kops_heap_layout heap;
};

static_assert(sizeof(struct kops_import) == 32);
static_assert(sizeof(struct kops_map) == 40);
static_assert(sizeof(struct kops_table) == 88);

#endif
