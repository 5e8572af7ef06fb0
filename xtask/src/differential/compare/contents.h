/* Compares what the two sides' maps hold. */
#pragma once
#include "twins.h"

/* Says where two runs of bytes differ, in a buffer that the next call reuses. NULL if they do not. */
static const char *contrast(const char *what, const void *jit, size_t jit_size, const void *module,
			    size_t module_size)
{
	static char text[256];
	const __u8 *ours = module, *theirs = jit;
	size_t at = 0;

	if (jit_size != module_size) {
		snprintf(text, sizeof(text), "%s: %zu bytes, and the JIT's has %zu", what, module_size, jit_size);
		return text;
	}
	if (!memcmp(jit, module, jit_size))
		return NULL;
	while (ours[at] == theirs[at])
		at++;
	snprintf(text, sizeof(text), "%s: byte %zu is %#x, and the JIT's is %#x", what, at, ours[at], theirs[at]);
	return text;
}

/* An entry is a value. In a table, its key comes before it. */
struct contents {
	char *entries;
	size_t size;
};

static size_t key_size_to_sort;

static int by_key(const void *one, const void *other)
{
	return memcmp(one, other, key_size_to_sort);
}

static struct contents read_array(const struct twin *twin, enum side side)
{
	__u32 count = twin->info.max_entries, position, *keys = allocate(count, sizeof(*keys));
	char *values = allocate(count, twin->value_size);

	if (bpf_map_lookup_batch(twin->fd[side], NULL, &position, keys, values, &count, NULL) && errno != ENOENT)
		err(1, "cannot read the map %s", twin->name);
	free(keys);
	return (struct contents){ values, count * twin->value_size };
}

/* It goes key by key, since a batch is slow to cross the empty buckets of a large map. */
static struct contents take_table(const struct twin *twin, enum side side)
{
	size_t key_size = twin->info.key_size, entry_size = key_size + twin->value_size;
	char *entries = allocate(twin->info.max_entries, entry_size), *end = entries, *last = NULL;

	for (; !bpf_map_get_next_key(twin->fd[side], last, end); last = end, end += entry_size)
		if (bpf_map_lookup_elem(twin->fd[side], end, end + key_size))
			err(1, "cannot read the map %s", twin->name);
	for (char *key = entries; key < end; key += entry_size)
		bpf_map_delete_elem(twin->fd[side], key);
	key_size_to_sort = key_size;
	qsort(entries, (end - entries) / entry_size, entry_size, by_key);
	return (struct contents){ entries, end - entries };
}

static struct contents take_queue(const struct twin *twin, enum side side)
{
	struct contents all = { allocate(twin->info.max_entries, twin->value_size), 0 };

	while (!bpf_map_lookup_and_delete_elem(twin->fd[side], NULL, all.entries + all.size))
		all.size += twin->value_size;
	return all;
}

/* Gives a difference, if there is one. It leaves arrays alike on both sides, and other maps empty. */
static const char *compare_map(const struct twin *twin)
{
	int is_queue = twin->info.type == BPF_MAP_TYPE_QUEUE || twin->info.type == BPF_MAP_TYPE_STACK;
	typeof(&read_array) take = is_array(twin) ? read_array : is_queue ? take_queue : take_table;
	char what[128];

	if (!is_array(twin) && !is_queue && !is_table(twin))
		return NULL;
	struct contents jit = take(twin, JIT), module = take(twin, MODULE);

	snprintf(what, sizeof(what), "map %s", twin->name);
	const char *difference = contrast(what, jit.entries, jit.size, module.entries, module.size);

	for (__u32 key = 0; difference && is_array(twin) && key < twin->info.max_entries; key++)
		bpf_map_update_elem(twin->fd[MODULE], &key, jit.entries + key * twin->value_size, BPF_ANY);
	free(jit.entries);
	free(module.entries);
	return difference;
}
