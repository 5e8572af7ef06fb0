// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/* Fills the imports of a module. */
#include <linux/static_call.h>

#include "heap.h"

static bool kops_map_matches(const struct kops_table *table, u32 index, const struct bpf_map *map)
{
	const struct kops_map *want = &table->maps[index];

	if (want->field_count != (IS_ERR_OR_NULL(map->record) ? 0 : map->record->cnt))
		return false;
	for (u32 i = 0; i < want->field_count; i++)
		if (map->record->fields[i].offset != want->fields[i].offset ||
		    map->record->fields[i].type != want->fields[i].type)
			return false;
	/* A map that lives on a device has the type of a host's map, but none of its operations. */
	return map->ops->map_lookup_elem && map->map_type == want->type &&
	       map->key_size == want->key_size && map->value_size == want->value_size &&
	       (map->max_entries == want->max_entries || want->has_any_size) &&
	       map->map_flags == want->flags && map->map_extra == want->extra &&
	       (want->inner >= table->map_count ||
		kops_map_matches(table, want->inner, map->inner_map_meta));
}

static int kops_get_map(struct kops_unit *unit, const struct kops_bind *request, u32 index)
{
	struct bpf_map *map;
	s32 fd;

	if (get_user(fd, (s32 __user *)request->maps + index))
		return -EFAULT;
	map = fd == -1 ? NULL : bpf_map_get(fd);
	if (IS_ERR_OR_NULL(map))
		return PTR_ERR_OR_ZERO(map);
	unit->maps[index] = map;
	return kops_map_matches(unit->table, index, map) ? 0 : -EMEDIUMTYPE;
}

static void *kops_storage(const struct kops_unit *unit, struct bpf_map *map)
{
	if (unit->heap && unit->heap->arena.map == map)
		return unit->heap->arena.memory;
	/* Values, per-CPU pointers, programs and maps all start there. */
	if (map->map_type == BPF_MAP_TYPE_ARRAY || map->map_type == BPF_MAP_TYPE_PERCPU_ARRAY ||
	    map->map_type == BPF_MAP_TYPE_PROG_ARRAY || map->map_type == BPF_MAP_TYPE_ARRAY_OF_MAPS)
		return container_of(map, struct bpf_array, map)->value;
	return NULL;
}

static void *kops_map_op(const struct bpf_map_ops *ops, u32 number)
{
	void *all[] = { ops->map_lookup_elem, ops->map_update_elem, ops->map_delete_elem,
			ops->map_push_elem, ops->map_pop_elem, ops->map_peek_elem,
			ops->map_lookup_percpu_elem, ops->map_redirect, ops->map_for_each_callback };

	return number < ARRAY_SIZE(all) ? all[number] : NULL;
}

static void *kops_service(const struct kops_unit *unit, u32 number)
{
	void *all[] = { kops_poll, kops_cancelled, kops_supply, kops_alloc_pages, kops_free_pages };

	/* All but the first two need a heap. */
	return number < (unit->heap ? ARRAY_SIZE(all) : 2) ? all[number] : NULL;
}

/* Asks what the verifier would, for a probe: a program of the same kind and licence. */
static void *kops_helper(const struct kops_program *program, u32 helper, const s32 __user *probe_fd,
			 typeof(bpf_base_func_proto) *get_func_proto)
{
	const struct bpf_func_proto *proto;
	struct bpf_prog *probe;
	s32 fd;

	if (!get_func_proto || get_user(fd, probe_fd))
		return NULL;
	probe = bpf_prog_get_type(fd, program->type);
	if (IS_ERR(probe))
		return NULL;
	proto = kops_is_of_kind(probe, program) ? get_func_proto(helper, probe) : NULL;
	if (proto && ((proto->gpl_only && !probe->gpl_compatible) ||
		      (proto->allowed && !proto->allowed(probe))))
		proto = NULL;
	bpf_prog_put(probe);
	return proto && proto->func != BPF_PTR_POISON ? proto->func : NULL;
}

/* That function is not exported, and takes no indirect call. */
DEFINE_STATIC_CALL_NULL(kops_find_meta, btf_find_struct_meta);

static int kops_set_cell(struct kops_import *import, void *value)
{
	import->cell = value;
	return value ? 0 : -ENOLINK;
}

/* On x86-64 every call is a site of the key. On ARM64 a veneer jumps to what the cell holds. */
static int kops_set_function(struct kops_import *import, void *function)
{
	if (IS_ENABLED(CONFIG_ARM64))
		return kops_set_cell(import, function);
	__static_call_update(&import->key, NULL, function);
	return function ? 0 : -ENOLINK;
}

static int kops_fill(struct kops_unit *unit, const struct kops_bind *request, u32 index)
{
	const struct kops_table *table = unit->table;
	struct kops_import *import = &table->imports[index];
	struct bpf_map *map = import->map < table->map_count ? unit->maps[import->map] : NULL;
	const s32 __user *probe = (s32 __user *)request->probes + import->program;
	void *given;

	if (get_user(given, (void *__user *)request->addresses + index))
		return -EFAULT;
	if ((u64)given == KOPS_UNUSED || import->kind == KOPS_AUX)
		return 0;
	if (!map && import->map < table->map_count)
		return -ENOLINK;
	switch (import->kind) {
	case KOPS_MAP:
		return kops_set_cell(import, map);
	case KOPS_STORAGE:
		return kops_set_cell(import, kops_storage(unit, map));
	case KOPS_HELPER:
		return kops_set_function(import, kops_helper(&table->programs[import->program],
							     import->number, probe, given));
	case KOPS_MAP_OP:
		return kops_set_function(import, kops_map_op(map->ops, import->number));
	case KOPS_INNER_OP:
		return kops_set_function(import, kops_map_op(map->inner_map_meta->ops, import->number));
	case KOPS_CONTROL:
		return kops_set_cell(import, &unit->controls[import->program]);
	case KOPS_SERVICE:
		if (kops_service(unit, import->number) == kops_poll && !kops_has_clock())
			return -ETIME;
		return kops_set_function(import, kops_service(unit, import->number));
	case KOPS_FUNCTION:
		return kops_set_function(import, given);
	case KOPS_SYMBOL:
		return kops_set_cell(import, given);
	case KOPS_META:
		if (!given || !unit->anchor || !unit->anchor->aux->btf)
			return -ENOLINK;
		static_call_update(kops_find_meta, (typeof(&btf_find_struct_meta))given);
		return kops_set_cell(import, static_call(kops_find_meta)(unit->anchor->aux->btf,
									 import->number));
	}
	return -ENOLINK;
}

/* After a failure some imports are stale, but no stub is admitted until all are filled anew. */
long kops_bind(struct kops_unit *unit, const struct kops_bind *request)
{
	const struct kops_table *table = unit->table;
	u32 __user *culprit = u64_to_user_ptr(request->culprit);
	int error;

	if (unit->maps)
		return -EBUSY;
	if (request->anchor != -1)
		unit->anchor = bpf_prog_get_type(request->anchor, BPF_PROG_TYPE_SYSCALL);
	unit->maps = kvcalloc(table->map_count, sizeof(*unit->maps), GFP_KERNEL);
	error = unit->maps ? PTR_ERR_OR_ZERO(unit->anchor) ?: kops_make_controls(unit, request) : -ENOMEM;
	for (u32 i = 0; !error && i < table->map_count; i++)
		error = put_user(i, culprit) ?: kops_get_map(unit, request, i);
	if (!error && table->heap.kind != KOPS_NO_HEAP)
		error = kops_get_heap(unit, request);
	for (u32 i = 0; !error && i < table->import_count; i++)
		error = put_user(i, culprit) ?: kops_fill(unit, request, i);
	if (error)
		kops_unbind(unit);
	return error;
}

/* No program of the unit may be able to run. */
void kops_unbind(struct kops_unit *unit)
{
	if (unit->heap)
		kops_put_heap(unit->heap);
	if (!IS_ERR_OR_NULL(unit->anchor))
		bpf_prog_put(unit->anchor);
	for (u32 i = 0; unit->maps && i < unit->table->map_count; i++)
		if (unit->maps[i])
			bpf_map_put(unit->maps[i]);
	kvfree(unit->maps);
	kfree(unit->controls);
	memset_startat(unit, 0, maps);
}
