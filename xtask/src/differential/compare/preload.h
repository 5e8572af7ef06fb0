/* Puts the same entries into both sides' maps, so that runs get past their lookups. */
#pragma once
#include "../steady/steady.h"
#include "chance.h"
#include "twins.h"

/* A map of programs, maps, devices or CPUs gets entries below this key. */
#define FIRST_KEYS 4
#define MAX_SCRAMBLED_BYTES (1 << 20)

static void fill_first_keys(const struct twin *twin)
{
	/* The loopback device, or a CPU's queue of one packet; and no program. */
	static const __u32 target[2] = { 1 };
	__u32 type = twin->info.type;

	for (__u32 key = 0; key < FIRST_KEYS; key++)
		if (type == BPF_MAP_TYPE_ARRAY_OF_MAPS && twin->inner)
			store(twin, &key, &twin->inner->fd[JIT], &twin->inner->fd[MODULE], BPF_ANY);
		else if (type == BPF_MAP_TYPE_DEVMAP || type == BPF_MAP_TYPE_DEVMAP_HASH ||
			 type == BPF_MAP_TYPE_CPUMAP)
			store(twin, &key, target, target, BPF_ANY);
}

static void scramble_array(const struct twin *twin)
{
	__u32 count = MAX_SCRAMBLED_BYTES / twin->value_size;

	if (count > twin->info.max_entries)
		count = twin->info.max_entries;
	__u32 *keys = allocate(count, sizeof(*keys));
	char *values = allocate(count, twin->value_size);

	for (__u32 key = 0; key < count; key++) {
		keys[key] = key;
		fill_plausibly(values + key * twin->value_size, twin->value_size);
	}
	EACH_SIDE(side)
		if (count && bpf_map_update_batch(twin->fd[side], keys, values, &count, NULL))
			err(1, "cannot fill the map %s", twin->name);
	free(keys);
	free(values);
}

/* Gives an entry to a key that the JIT's run has looked for, unless it has one. */
static int grant(const struct lookup *lookup)
{
	EACH_TWIN(twin) {
		if (twin->info.id != lookup->map_id)
			continue;
		if (twin->inner)
			return store(twin, lookup->key, &twin->inner->fd[JIT], &twin->inner->fd[MODULE], BPF_NOEXIST);
		if (!is_table(twin))
			return 0;
		void *value = allocate(1, twin->value_size);

		fill_plausibly(value, twin->value_size);
		int is_new = store(twin, lookup->key, value, value, BPF_NOEXIST);

		free(value);
		return is_new;
	}
	return 0;
}
