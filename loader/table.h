/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* The table in a module. docs/module-format.md describes it. */
#ifndef KOPS_TABLE_H
#define KOPS_TABLE_H

#include <linux/bpf.h>
#include <linux/static_call_types.h>

#define KOPS_TABLE_VERSION 1

/* The bits of what the kernel's verifier would have recorded of a program. */
enum kops_trait {
	KOPS_CB_ACCESS, KOPS_DST_NEEDED, KOPS_OVERRIDES, KOPS_GETS_STACK, KOPS_GETS_FUNC_IP,
	KOPS_KEEPS_ATTACH_TYPE, KOPS_SLEEPS_IN_CALLBACK,
};

struct kops_program {
	const struct bpf_insn *stub;
	const char *target; /* as the kernel names it, or "" */
	u32 stub_length, btf_id;
	u32 type, attach_type, flags;
	u32 on_cancel; /* KOPS_STOP or KOPS_CONTINUE */
	u32 traits;
	u32 context_bytes, buffer_bytes, key_bytes;
};

struct kops_map {
	u32 type, key_size, value_size, max_entries, flags;
	u32 has_any_size;
	u32 inner; /* the map that describes those in it */
	u32 field_count;
	u64 extra;
	struct { u32 offset, type; } fields[11];
};

enum kops_import_kind {
	KOPS_MAP = 1, KOPS_STORAGE, KOPS_HELPER, KOPS_MAP_OP, KOPS_CONTROL, KOPS_SERVICE,
	KOPS_INNER_OP, KOPS_FUNCTION, KOPS_SYMBOL, KOPS_AUX, KOPS_META,
};

struct kops_import {
	u32 kind;
	u32 map, program;
	u32 number; /* of a helper, a map operation, a service or a type */
	union {
		void *cell;
		struct static_call_key key;
		u64 room[2];
	};
};

/* Offsets in a heap. Both are multiples of a page, and the end is not included. */
struct kops_range {
	u64 start, end;
};

enum kops_heap_kind { KOPS_NO_HEAP, KOPS_BYTE_HEAP, KOPS_PAGE_HEAP };

struct kops_heap_layout {
	u64 kind;
	u64 base; /* the value of a pointer to offset 0 */
	struct kops_range usable; /* may get memory */
	struct kops_range fixed; /* has memory from the start */
};

struct kops_table {
	u32 version, program_count, map_count, import_count;
	const struct kops_program *programs;
	const struct kops_map *maps;
	struct kops_import *imports;
	u64 heap_map;
	struct kops_heap_layout heap;
};

static_assert(sizeof(struct kops_import) == 32 && sizeof(struct kops_table) == 96);
static_assert(BPF_SPIN_LOCK == 1 && BPF_LIST_HEAD == 1 << 5 && BPF_WORKQUEUE == 1 << 10);

#endif
