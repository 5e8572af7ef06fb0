// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/* Fills the imports of a module. */
#include <linux/filter.h>
#include <linux/static_call.h>
#include <linux/uaccess.h>

#include "cancel.h"
#include "heap.h"
#include "unit.h"

static bool kops_map_matches(const struct bpf_map *map, const struct kops_map *want)
{
	const struct btf_record *record = map->record;
	bool fields_match = want->lock_offset == KOPS_NO_LOCK;

	if (!IS_ERR_OR_NULL(record))
		fields_match = record->field_mask == BPF_SPIN_LOCK &&
			       record->spin_lock_off == want->lock_offset;
	/* A map that lives on a device has the type of a host's map, but none of its operations. */
	return fields_match && map->ops->map_lookup_elem && map->map_type == want->type &&
	       map->key_size == want->key_size && map->value_size == want->value_size &&
	       (map->max_entries == want->max_entries || want->leeway & KOPS_MAP_ANY_SIZE) &&
	       map->map_flags == want->flags && map->map_extra == want->extra;
}

static int kops_get_maps(const struct kops_table *table, const s32 __user *fds,
			 struct bpf_map **maps)
{
	for (u32 i = 0; i < table->map_count; i++) {
		struct bpf_map *map;
		s32 fd;

		if (get_user(fd, fds + i))
			return -EFAULT;
		if (fd == -1)
			continue;
		map = bpf_map_get(fd);
		if (IS_ERR(map))
			return PTR_ERR(map);
		maps[i] = map;
		if (!kops_map_matches(map, &table->maps[i]))
			return -EMEDIUMTYPE;
	}
	return 0;
}

static void *kops_storage(const struct kops_unit *unit, struct bpf_map *map)
{
	struct bpf_array *array = container_of(map, struct bpf_array, map);

	switch (map->map_type) {
	case BPF_MAP_TYPE_ARRAY:
		return array->value;
	case BPF_MAP_TYPE_PERCPU_ARRAY:
		return array->pptrs;
	case BPF_MAP_TYPE_ARENA:
		return unit->heap && unit->heap->arena.map == map ? unit->heap->arena.memory : NULL;
	default:
		return NULL;
	}
}

static void *kops_map_op(const struct bpf_map_ops *ops, u32 helper)
{
	switch (helper) {
	case BPF_FUNC_map_lookup_elem:
		return ops->map_lookup_elem;
	case BPF_FUNC_map_update_elem:
		return ops->map_update_elem;
	case BPF_FUNC_map_delete_elem:
		return ops->map_delete_elem;
	case BPF_FUNC_map_push_elem:
		return ops->map_push_elem;
	case BPF_FUNC_map_pop_elem:
		return ops->map_pop_elem;
	case BPF_FUNC_map_peek_elem:
		return ops->map_peek_elem;
	case BPF_FUNC_map_lookup_percpu_elem:
		return ops->map_lookup_percpu_elem;
	case BPF_FUNC_redirect_map:
		return ops->map_redirect;
	case BPF_FUNC_for_each_map_elem:
		return ops->map_for_each_callback;
	default:
		return NULL;
	}
}

/*
 * A probe calls its helper straight after `r9 = r10`, and the verifier has replaced the helper's
 * number with the function for the probe's type. Where it has inlined the call instead, or has left
 * the number for the JIT to inline, the generic function does the same job. So it does for a helper
 * that the verifier always replaces, whose probe has no call.
 */
static void *kops_probed_helper(const struct bpf_prog *probe, u32 helper)
{
	const struct bpf_insn marker = BPF_MOV64_REG(BPF_REG_9, BPF_REG_10);
	const struct bpf_func_proto *generic;

	for (u32 i = 1; i < probe->len; i++) {
		const struct bpf_insn *insn = &probe->insnsi[i];

		if (memcmp(insn - 1, &marker, sizeof(marker)))
			continue;
		if (insn->code == (BPF_JMP | BPF_CALL) && insn->imm != helper)
			return insn->src_reg ? NULL : (void *)__bpf_call_base + insn->imm;
		generic = bpf_base_func_proto(helper, probe);
		return generic ? generic->func : NULL;
	}
	return NULL;
}

static void *kops_helper(const struct kops_import *import, const s32 __user *probe_fd)
{
	struct bpf_prog *probe;
	void *function;
	s32 fd;

	if (get_user(fd, probe_fd))
		return NULL;
	probe = bpf_prog_get_type(fd, import->program_type);
	if (IS_ERR(probe))
		return NULL;
	function = kops_probed_helper(probe, import->number);
	bpf_prog_put(probe);
	return function;
}

static void *kops_service(const struct kops_unit *unit, u32 service)
{
	switch (service) {
	case KOPS_POLL:
		return kops_poll;
	case KOPS_CANCELLED:
		return kops_cancelled;
	case KOPS_SUPPLY:
		return unit->heap ? kops_supply : NULL;
	case KOPS_ALLOC_PAGES:
		return unit->heap ? kops_alloc_pages : NULL;
	case KOPS_FREE_PAGES:
		return unit->heap ? kops_free_pages : NULL;
	default:
		return NULL;
	}
}

static int kops_set_cell(struct kops_import *import, void *value)
{
	import->cell = value;
	return value ? 0 : -ENOLINK;
}

static int kops_set_function(struct kops_import *import, void *function)
{
#ifdef CONFIG_X86_64
	if (!function)
		return -ENOLINK;
	/* Every call is a site of the key, so there is no trampoline. */
	__static_call_update(&import->key, NULL, function);
	return 0;
#else
	/* Every call goes through a veneer that jumps to what the cell holds. */
	return kops_set_cell(import, function);
#endif
}

static int kops_fill(struct kops_unit *unit, struct kops_import *import, const s32 __user *probe_fd)
{
	struct bpf_map *map = import->map < unit->table->map_count ? unit->maps[import->map] : NULL;

	switch (import->kind) {
	case KOPS_MAP:
		return kops_set_cell(import, map);
	case KOPS_STORAGE:
		return kops_set_cell(import, map ? kops_storage(unit, map) : NULL);
	case KOPS_HELPER:
		return kops_set_function(import, kops_helper(import, probe_fd));
	case KOPS_MAP_OP:
		return kops_set_function(import, map ? kops_map_op(map->ops, import->number) : NULL);
	case KOPS_CONTROL:
		if (import->number >= unit->table->program_count)
			return -ENOLINK;
		return kops_set_cell(import, &unit->controls[import->number]);
	case KOPS_SERVICE:
		if (import->number == KOPS_POLL && !kops_has_clock())
			return -ETIME;
		return kops_set_function(import, kops_service(unit, import->number));
	default:
		return -ENOLINK;
	}
}

static int kops_try_bind(struct kops_unit *unit, const struct kops_bind *request)
{
	const s32 __user *probes = u64_to_user_ptr(request->probes);
	const struct kops_table *table = unit->table;
	int error;

	unit->maps = kvcalloc(table->map_count, sizeof(*unit->maps), GFP_KERNEL);
	if (!unit->maps)
		return -ENOMEM;
	error = kops_get_maps(table, u64_to_user_ptr(request->maps), unit->maps);
	if (!error && table->heap.kind != KOPS_NO_HEAP)
		error = kops_make_heap(unit, request);
	if (!error)
		error = kops_make_controls(unit, request);
	for (u32 i = 0; !error && i < table->import_count; i++)
		error = kops_fill(unit, &table->imports[i], probes + i);
	return error;
}

/* After a failure some imports are stale, but no stub is admitted until all are filled anew. */
long kops_bind(struct kops_unit *unit, const struct kops_bind *request)
{
	const struct kops_table *table = unit->table;
	int error;

	if (unit->maps)
		return -EBUSY;
	if (request->map_count != table->map_count || request->import_count != table->import_count)
		return -EINVAL;
	error = kops_try_bind(unit, request);
	if (error)
		kops_unbind(unit);
	return error;
}

/* No program of the unit may be able to run. */
void kops_unbind(struct kops_unit *unit)
{
	if (unit->heap)
		kops_destroy_heap(unit->heap);
	for (u32 i = 0; unit->maps && i < unit->table->map_count; i++)
		if (unit->maps[i])
			bpf_map_put(unit->maps[i]);
	kvfree(unit->maps);
	kfree(unit->controls);
	unit->heap = NULL;
	unit->maps = NULL;
	unit->controls = NULL;
}
