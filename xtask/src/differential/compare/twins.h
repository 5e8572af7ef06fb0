/* Each map twice: as libbpf has made it for the kernel's JIT, and as kopsc has for the module. */
#pragma once
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum side { JIT, MODULE, SIDES };
#define EACH_SIDE(side) for (enum side side = JIT; side < SIDES; side++)

#define MAX_TWINS 1024

struct twin {
	const char *name;
	int fd[SIDES];
	/* Of the JIT's map. */
	struct bpf_map_info info;
	/* As a system call has it: for a per-CPU map, that of all CPUs. */
	size_t value_size;
	/* For a map of maps, one that fits into it. */
	struct twin *inner;
};

static struct twin twins[MAX_TWINS];
static size_t twin_count;
#define EACH_TWIN(twin) for (struct twin *twin = twins; twin < twins + twin_count; twin++)

static void *allocate(size_t count, size_t size)
{
	void *block = calloc(count + 1, size);

	if (!block)
		err(1, "cannot allocate");
	return block;
}

static int is_array(const struct twin *twin)
{
	return twin->info.type == BPF_MAP_TYPE_ARRAY || twin->info.type == BPF_MAP_TYPE_PERCPU_ARRAY;
}

/* Whether entries of plain bytes come and go by their keys. */
static int is_table(const struct twin *twin)
{
	__u32 type = twin->info.type;

	return type == BPF_MAP_TYPE_HASH || type == BPF_MAP_TYPE_PERCPU_HASH || type == BPF_MAP_TYPE_LRU_HASH ||
	       type == BPF_MAP_TYPE_LRU_PERCPU_HASH || type == BPF_MAP_TYPE_LPM_TRIE;
}

static struct twin *add_twin(const char *name, int jit, int module)
{
	struct twin *twin = &twins[twin_count];
	__u32 size = sizeof(twin->info), type;

	if (twin_count++ == MAX_TWINS)
		errx(1, "it has more than %d maps", MAX_TWINS);
	*twin = (struct twin){ .name = name, .fd = { jit, module } };
	if (module < 0 || bpf_obj_get_info_by_fd(jit, &twin->info, &size))
		err(1, "cannot open the map %s", name);
	twin->value_size = twin->info.value_size;
	type = twin->info.type;
	if (type == BPF_MAP_TYPE_PERCPU_ARRAY || type == BPF_MAP_TYPE_PERCPU_HASH ||
	    type == BPF_MAP_TYPE_LRU_PERCPU_HASH)
		twin->value_size = (twin->value_size + 7) / 8 * 8 * libbpf_num_possible_cpus();
	return twin;
}

/* Opens `folder/name`, with the name as `kopsc load` spells it. */
static int open_pin(const char *folder, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	for (char *at = path + strlen(folder) + 1; *at; at++)
		if (!isalnum((unsigned char)*at) && *at != '-')
			*at = '_';
	return bpf_obj_get(path);
}

/* Makes two maps like a declared one. It gives NULL if they need more than its numbers. */
static struct twin *create_twin(const char *name, const struct bpf_map *like)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = bpf_map__map_flags(like));
	int fd[SIDES];

	EACH_SIDE(side)
		fd[side] = bpf_map_create(bpf_map__type(like), NULL, bpf_map__key_size(like),
					  bpf_map__value_size(like), bpf_map__max_entries(like), &options);
	return fd[JIT] < 0 ? NULL : add_twin(name, fd[JIT], fd[MODULE]);
}

/* Stores a value on each side. Both must take it, or neither. */
static int store(const struct twin *twin, const void *key, const void *jit, const void *module, __u64 flags)
{
	int refused = bpf_map_update_elem(twin->fd[JIT], key, jit, flags);

	if (!refused && bpf_map_update_elem(twin->fd[MODULE], key, module, flags))
		err(1, "only the JIT's map %s takes an entry", twin->name);
	return !refused;
}
