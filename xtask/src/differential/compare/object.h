/* Loads an object for the kernel's JIT, and pairs its programs and maps with a module's. */
#pragma once
#include <bpf/btf.h>

#include "events.h"
#include "input.h"
#include "preload.h"

struct program {
	const char *name;
	/* Null unless it can be run. */
	struct bpf_program *jit;
	int fd[SIDES];
};

static char complaint[256];

static int keep_first_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
	if (level == LIBBPF_WARN && !*complaint)
		vsnprintf(complaint, sizeof(complaint), format, arguments);
	return 0;
}

/* A section that libbpf does not know has the type of its longest known start that ends at `/` or `_`. */
static enum bpf_prog_type settle_type(struct bpf_program *program)
{
	char *section = strdupa(bpf_program__section_name(program));
	enum bpf_prog_type type = bpf_program__type(program);
	enum bpf_attach_type attach;

	for (size_t end = strlen(section); !type && end--;) {
		if (!strchr("/_", section[end]))
			continue;
		section[end] = 0;
		if (!libbpf_prog_type_by_name(section, &type, &attach)) {
			bpf_program__set_type(program, type);
			bpf_program__set_expected_attach_type(program, attach);
		}
	}
	return type;
}

/* Has libbpf load only those of the programs that can be run, and tells whether there are any. */
static int pick(struct bpf_object *object, struct program *programs, int count)
{
	struct bpf_program *jit;
	int any = 0;

	bpf_object__for_each_program(jit, object)
		bpf_program__set_autoload(jit, false);
	for (struct program *program = programs; program < programs + count; program++) {
		if (!(jit = bpf_object__find_program_by_name(object, program->name)))
			errx(1, "libbpf does not find %s", program->name);
		if (can_run(settle_type(jit))) {
			bpf_program__set_autoload(jit, true);
			program->jit = jit;
			any = 1;
		}
	}
	return any;
}

/* The name of a section of global data, without the object's that libbpf puts before some. */
static const char *own_name(const struct bpf_map *map)
{
	return strchr(bpf_map__name(map), '.') ?: bpf_map__name(map);
}

/* Constants cannot change, and a module may have them elsewhere. */
static int is_constant(const struct bpf_map *map)
{
	return bpf_map__is_internal(map) && bpf_map__map_flags(map) & BPF_F_RDONLY_PROG;
}

static void load_with_twins(struct bpf_object *object, const char *pins)
{
	struct twin *inners[MAX_TWINS] = {}, **inner = inners;
	char folder[PATH_MAX];
	struct bpf_map *map;

	snprintf(folder, sizeof(folder), "%s/maps", pins);
	bpf_object__for_each_map(map, object) {
		struct bpf_map_info info = {};
		__u32 size = sizeof(info);

		if (inner == inners + MAX_TWINS)
			errx(1, "it has more than %d maps", MAX_TWINS);
		bpf_map__set_pin_path(map, NULL);
		/* A size that is left to the loader. */
		if (!bpf_map__max_entries(map) && !bpf_obj_get_info_by_fd(open_pin(folder, own_name(map)), &info, &size))
			bpf_map__set_max_entries(map, info.max_entries);
		/* Loading drops the declaration of an inner map. */
		*inner++ = bpf_map__inner_map(map) ? create_twin(own_name(map), bpf_map__inner_map(map)) : NULL;
	}
	*complaint = 0;
	if (bpf_object__load(object))
		errx(1, "libbpf cannot load it: %s", complaint);
	inner = inners;
	bpf_object__for_each_map(map, object) {
		if (!is_constant(map))
			add_twin(own_name(map), bpf_map__fd(map), open_pin(folder, own_name(map)))->inner = *inner;
		inner++;
	}
	EACH_TWIN(twin) {
		fill_first_keys(twin);
		listen_to(twin);
	}
}

/* The slots that have been filled here. */
static struct slot {
	const struct twin *array;
	__u32 key;
} *slots;
static size_t slot_count;

static void link_program(const struct twin *array, __u32 key, const struct program *program)
{
	__u32 id;

	if (array->info.type != BPF_MAP_TYPE_PROG_ARRAY || !program->jit ||
	    !bpf_map_lookup_elem(array->fd[JIT], &key, &id) ||
	    !store(array, &key, &program->fd[JIT], &program->fd[MODULE], BPF_ANY))
		return;
	if (!(slots = reallocarray(slots, slot_count + 1, sizeof(*slots))))
		err(1, "cannot allocate");
	slots[slot_count++] = (struct slot){ array, key };
}

/* An array that is pinned by name outlasts the module, and would keep it from being unloaded. */
static void unlink_programs(void)
{
	for (struct slot *slot = slots; slot < slots + slot_count; slot++)
		bpf_map_delete_elem(slot->array->fd[MODULE], &slot->key);
}

/* A program goes where a tag `tail:MAP/KEY` on it says. The first free keys get programs by chance. */
static void link_programs(const struct btf *types, const struct program *programs, int count)
{
	for (__u32 id = 1; types && id < btf__type_cnt(types); id++) {
		const struct btf_type *tag = btf__type_by_id(types, id);
		char map[128];
		__u32 key;

		if (!btf_is_decl_tag(tag) ||
		    sscanf(btf__name_by_offset(types, tag->name_off), "tail:%127[^/]/%u", map, &key) != 2)
			continue;
		const char *name = btf__name_by_offset(types, btf__type_by_id(types, tag->type)->name_off);

		EACH_TWIN(twin)
			for (int i = 0; i < count; i++)
				if (!strcmp(twin->name, map) && !strcmp(programs[i].name, name))
					link_program(twin, key, &programs[i]);
	}
	EACH_TWIN(twin)
		for (__u32 key = 0; key < FIRST_KEYS; key++)
			link_program(twin, key, &programs[below(count)]);
}
