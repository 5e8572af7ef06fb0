// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * Lets two eBPF programs in a test guest see the same time and the same random numbers.
 *
 * Writing a 64-bit seed to /proc/steady restarts both series. Reading it gives the keys that have
 * been looked up in hash maps and tries since then. One thread does all that, and runs the programs.
 */
#include <linux/bpf.h>
#include <linux/hash.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/proc_fs.h>

#include "steady.h"

static u64 seed, calls;
static struct lookup lookups[MAX_LOOKUPS];
static unsigned int lookup_count;

static u64 steady_time(void)
{
	return seed * NSEC_PER_SEC + ++calls;
}

static u64 steady_chance(void)
{
	return hash_64(steady_time(), 32);
}

/* Each of these probes is on a function's first instruction, so the other returns to its caller. */
static int give_time(struct kprobe *probe, struct pt_regs *regs)
{
	instruction_pointer_set(regs, (unsigned long)steady_time);
	return 1;
}

static int give_chance(struct kprobe *probe, struct pt_regs *regs)
{
	instruction_pointer_set(regs, (unsigned long)steady_chance);
	return 1;
}

/* A probe without this may become a jump, which ignores a new instruction pointer. */
static void stay_a_trap(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static int note_lookup(struct kprobe *probe, struct pt_regs *regs)
{
	struct bpf_map *map = (void *)regs_get_kernel_argument(regs, 0);
	struct lookup *lookup = lookups + lookup_count;

	if (lookup_count < MAX_LOOKUPS && map->key_size <= sizeof(lookup->key)) {
		lookup->map_id = map->id;
		memcpy(lookup->key, (void *)regs_get_kernel_argument(regs, 1), map->key_size);
		lookup_count++;
	}
	return 0;
}

#define REPLACE(name, handler) { .symbol_name = name, .pre_handler = handler, .post_handler = stay_a_trap }

static struct kprobe probes[] = {
	REPLACE("bpf_ktime_get_ns", give_time),
	REPLACE("bpf_ktime_get_boot_ns", give_time),
	REPLACE("bpf_ktime_get_coarse_ns", give_time),
	REPLACE("bpf_ktime_get_tai_ns", give_time),
	REPLACE("bpf_user_rnd_u32", give_chance),
	{ .symbol_name = "__htab_map_lookup_elem", .pre_handler = note_lookup },
	{ .symbol_name = "trie_lookup_elem", .pre_handler = note_lookup },
};

static ssize_t restart(struct file *file, const char __user *from, size_t size, loff_t *at)
{
	if (size != sizeof(seed) || copy_from_user(&seed, from, sizeof(seed)))
		return -EINVAL;
	calls = 0;
	lookup_count = 0;
	return size;
}

static ssize_t tell_lookups(struct file *file, char __user *to, size_t size, loff_t *at)
{
	loff_t start = 0;

	return simple_read_from_buffer(to, size, &start, lookups, lookup_count * sizeof(*lookups));
}

static const struct proc_ops operations = { .proc_write = restart, .proc_read = tell_lookups };

/* There is no exit, so the module stays until the guest ends. */
static int __init steady_init(void)
{
	struct kprobe *all[ARRAY_SIZE(probes)];
	struct proc_dir_entry *entry = proc_create("steady", 0600, NULL, &operations);
	int error;

	if (!entry)
		return -ENOMEM;
	for (int i = 0; i < ARRAY_SIZE(probes); i++)
		all[i] = &probes[i];
	error = register_kprobes(all, ARRAY_SIZE(all));
	if (error)
		proc_remove(entry);
	return error;
}
module_init(steady_init);

MODULE_DESCRIPTION("Repeatable time and chance for eBPF programs under test");
MODULE_LICENSE("Dual MIT/GPL");
