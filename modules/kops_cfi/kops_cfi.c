// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Asks a policy about each indirect branch at a chosen set of the kernel's sites.
 *
 * Each site has a kprobe, and all have one handler, which finds the policy by RCU. So a swap touches
 * no site. The handler runs in any context, NMIs included: it takes no lock and allocates nothing.
 * It cannot recur, since the kernel calls no handler for a kprobe that is hit inside another.
 */
#include <linux/cpu.h>
#include <linux/filter.h>
#include <linux/ftrace.h>
#include <linux/hash.h>
#include <linux/kprobes.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "branch.h"
#include "requests.h"

#if !defined(CONFIG_KPROBES) || !defined(CONFIG_DYNAMIC_FTRACE)
#error "kops_cfi needs CONFIG_KPROBES and CONFIG_DYNAMIC_FTRACE"
#endif

/* The context and the results of a policy, as include/kops_cfi.h has them. */
struct kops_cfi_call {
	u64 source, target;
};
enum { KOPS_CFI_ALLOW, KOPS_CFI_LOG };

/* How many slots of the log an edge tries. */
#define KOPS_CFI_LOG_REACH 64
/* How many kprobes are removed for one grace period. */
#define KOPS_CFI_BATCH 512

struct kops_cfi_probe {
	struct kprobe kprobe; /* registered only if the site is covered */
	struct kops_cfi_site site;
	size_t saved_at;
};

struct kops_cfi_counts {
	u64 checked, logged, dropped;
};

static DEFINE_PER_CPU(struct kops_cfi_counts, kops_cfi_counts);

/* Guards all that follows. Neither the policy nor the log is NULL while a kprobe is registered. */
static DEFINE_MUTEX(kops_cfi_lock);
static struct bpf_prog __rcu *kops_cfi_policy;
static struct kops_cfi_edge __rcu *kops_cfi_log;
static struct kops_cfi_probe *kops_cfi_probes;
static u32 kops_cfi_probe_count;
static u64 kops_cfi_missed; /* by the kprobes that have been removed */

#define kops_cfi_locked(pointer) rcu_dereference_protected(pointer, lockdep_is_held(&kops_cfi_lock))

/* Whether the word has that value, which it gets if it is 0. */
static bool kops_cfi_claim(u64 *word, u64 value)
{
	return (READ_ONCE(*word) ?: cmpxchg64(word, 0, value) ?: value) == value;
}

/* A word of a key is written once, and by whoever comes first, so no CPU waits for another. */
static bool kops_cfi_record(const struct kops_cfi_call *call)
{
	struct kops_cfi_edge *log = rcu_dereference(kops_cfi_log);
	u32 first = hash_64(call->source * GOLDEN_RATIO_64 ^ call->target, KOPS_CFI_LOG_BITS);

	for (u32 i = 0; ~call->target && i < KOPS_CFI_LOG_REACH; i++) {
		struct kops_cfi_edge *edge = &log[(first + i) % KOPS_CFI_LOG_SLOTS];

		if (kops_cfi_claim(&edge->source, call->source) &&
		    kops_cfi_claim(&edge->inverse_target, ~call->target)) {
			atomic64_inc_return_release((atomic64_t *)&edge->count);
			return true;
		}
	}
	return false;
}

static int kops_cfi_check(struct kprobe *kprobe, struct pt_regs *regs)
{
	const struct kops_cfi_probe *probe = container_of(kprobe, struct kops_cfi_probe, kprobe);
	const struct kops_cfi_call call = { probe->site.address,
					    *(u64 *)((void *)regs + probe->saved_at) };

	guard(rcu)();
	__this_cpu_inc(kops_cfi_counts.checked);
	switch (bpf_prog_run(rcu_dereference(kops_cfi_policy), &call)) {
	case KOPS_CFI_ALLOW:
		return 0;
	case KOPS_CFI_LOG:
		__this_cpu_inc(kops_cfi_counts.logged);
		if (!kops_cfi_record(&call))
			__this_cpu_inc(kops_cfi_counts.dropped);
		return 0;
	}
	panic("kops_cfi: the policy forbids %pS -> %pS", (void *)call.source, (void *)call.target);
}
NOKPROBE_SYMBOL(kops_cfi_check);

/* A stub makes one call, to a module. Any other program could use helpers that need a tracepoint. */
static bool kops_cfi_is_stub(const struct bpf_prog *prog)
{
	u32 calls = 0;

	for (u32 i = 0; i < prog->len; i++) {
		const struct bpf_insn *insn = &prog->insnsi[i];

		if (insn->code != (BPF_JMP | BPF_CALL))
			continue;
		if (insn->src_reg != BPF_PSEUDO_KFUNC_CALL || !insn->off)
			return false;
		calls++;
	}
	return calls == 1 && prog->aux->max_ctx_offset <= sizeof(struct kops_cfi_call);
}

static bool kops_cfi_has_constant_maps(struct bpf_prog_aux *aux)
{
	guard(mutex)(&aux->used_maps_mutex);
	for (u32 i = 0; i < aux->used_map_cnt; i++) {
		const struct bpf_map *map = aux->used_maps[i];

		if (!READ_ONCE(map->frozen) || !(map->map_flags & BPF_F_RDONLY_PROG) ||
		    (map->map_type != BPF_MAP_TYPE_ARRAY && map->map_type != BPF_MAP_TYPE_HASH))
			return false;
	}
	return true;
}

/* RCU does not wait for a CPU that is going offline, though that still passes sites. */
static void kops_cfi_wait_for_checks(void)
{
	guard(cpus_read_lock)();
	synchronize_rcu();
}

/* The old policy has ended its last run when this returns. */
static void kops_cfi_replace_policy(struct bpf_prog *policy)
{
	struct bpf_prog *old = kops_cfi_locked(kops_cfi_policy);

	rcu_assign_pointer(kops_cfi_policy, policy);
	if (old) {
		kops_cfi_wait_for_checks();
		bpf_prog_put(old);
	}
}

static int kops_cfi_set_policy(int fd)
{
	struct bpf_prog *policy = bpf_prog_get_type(fd, BPF_PROG_TYPE_RAW_TRACEPOINT);
	int error;

	if (IS_ERR(policy))
		return PTR_ERR(policy);
	error = !kops_cfi_is_stub(policy) ? -ENOEXEC :
		!kops_cfi_has_constant_maps(policy->aux) ? -EMEDIUMTYPE : 0;
	if (error)
		bpf_prog_put(policy);
	else
		kops_cfi_replace_policy(policy);
	return error;
}

static struct kops_cfi_edge *kops_cfi_new_log(void)
{
	return kvcalloc(KOPS_CFI_LOG_SLOTS, sizeof(struct kops_cfi_edge), GFP_KERNEL);
}

/* Never registered. Its filter takes only the functions that are open to the tracer. */
static struct ftrace_ops kops_cfi_sieve;

/*
 * Registers the kprobe of a site, and returns its coverage or an error.
 *
 * The tracer runs inside a kprobe's trap, and a third nested trap stops the kernel. So Linux's own
 * kprobe events keep out of the functions that are closed to the tracer, and so does this. That
 * also keeps it from data among assembly code, and from the policy.
 */
static int kops_cfi_cover(struct kops_cfi_probe *probe)
{
	static char symbol[KSYM_SYMBOL_LEN]; /* NAME+OFFSET/SIZE [MODULE] */
	unsigned long address = probe->site.address, offset;
	const char *plus;
	int error;

	sprint_symbol(symbol, address);
	if (within_module(address, THIS_MODULE) || strstr(symbol, " [kops]"))
		return KOPS_CFI_OWN;
	plus = strchr(symbol, '+');
	if (!plus || sscanf(plus, "+%lx", &offset) != 1)
		return KOPS_CFI_OTHER_INSTRUCTION;
	error = ftrace_set_filter_ip(&kops_cfi_sieve, address - offset, false, true);
	if (error)
		return error == -EINVAL ? KOPS_CFI_UNTRACED : error;
	probe->kprobe.addr = kops_cfi_find_branch((u8 *)address, probe->site.reg);
	if (!probe->kprobe.addr)
		return KOPS_CFI_OTHER_INSTRUCTION;
	if (kops_cfi_is_misemulated((u8 *)probe->kprobe.addr))
		return KOPS_CFI_PREFIXED;
	probe->kprobe.pre_handler = kops_cfi_check;
	probe->saved_at = kops_cfi_saved_at(probe->site.reg);
	error = register_kprobe(&probe->kprobe);
	if (error == -EILSEQ)
		return KOPS_CFI_OTHER_INSTRUCTION;
	return error == -EINVAL ? KOPS_CFI_BLACKLISTED : error ?: KOPS_CFI_COVERED;
}

static u64 kops_cfi_count_missed(void)
{
	u64 missed = kops_cfi_missed;

	for (u32 i = 0; i < kops_cfi_probe_count; i++)
		missed += READ_ONCE(kops_cfi_probes[i].kprobe.nmissed);
	return missed;
}

static void kops_cfi_detach(void)
{
	static struct kprobe *batch[KOPS_CFI_BATCH];
	int count = 0;

	for (u32 i = 0; i < kops_cfi_probe_count; i++) {
		if (kops_cfi_probes[i].site.coverage == KOPS_CFI_COVERED)
			batch[count++] = &kops_cfi_probes[i].kprobe;
		if (count == KOPS_CFI_BATCH || i + 1 == kops_cfi_probe_count) {
			unregister_kprobes(batch, count);
			count = 0;
		}
	}
	kops_cfi_missed = kops_cfi_count_missed();
	kops_cfi_replace_policy(NULL);
	kvfree(kops_cfi_probes);
	kops_cfi_probes = NULL;
	kops_cfi_probe_count = 0;
	module_put(THIS_MODULE);
}

static int kops_cfi_cover_all(const struct kops_cfi_site __user *sites, u32 count)
{
	bool is_any_covered = false;

	for (u32 i = 0; i < count; i++) {
		struct kops_cfi_probe *probe = &kops_cfi_probes[i];
		int coverage;

		if (copy_from_user(&probe->site, &sites[i], sizeof(*sites)))
			return -EFAULT;
		if (probe->site.reg >= KOPS_CFI_REGISTERS)
			return -EINVAL;
		coverage = signal_pending(current) ? -EINTR : kops_cfi_cover(probe);
		if (coverage < 0)
			return coverage;
		probe->site.coverage = coverage;
		kops_cfi_probe_count++;
		is_any_covered |= coverage == KOPS_CFI_COVERED;
		cond_resched();
	}
	return is_any_covered ? 0 : -EDOM;
}

static struct kops_cfi_state kops_cfi_state(void)
{
	const struct bpf_prog *policy = kops_cfi_locked(kops_cfi_policy);
	struct kops_cfi_state state = { .unchecked = kops_cfi_count_missed(),
					.program_id = policy ? policy->aux->id : 0,
					.site_count = kops_cfi_probe_count };
	int cpu;

	for_each_possible_cpu(cpu) {
		const struct kops_cfi_counts *counts = per_cpu_ptr(&kops_cfi_counts, cpu);

		state.checked += READ_ONCE(counts->checked);
		state.logged += READ_ONCE(counts->logged);
		state.dropped += READ_ONCE(counts->dropped);
	}
	return state;
}

/* No kprobe may be registered. Returns the log that was there. */
static struct kops_cfi_edge *kops_cfi_restart(struct kops_cfi_state from, struct kops_cfi_edge *log)
{
	int cpu;

	for_each_possible_cpu(cpu)
		per_cpu(kops_cfi_counts, cpu) = (struct kops_cfi_counts){};
	*raw_cpu_ptr(&kops_cfi_counts) = (struct kops_cfi_counts){ from.checked, from.logged, from.dropped };
	kops_cfi_missed = from.unchecked;
	return rcu_replace_pointer(kops_cfi_log, log, lockdep_is_held(&kops_cfi_lock));
}

/* After a failure the counts and the log are still those of the last attachment. */
static int kops_cfi_attach(const struct kops_cfi_request *request)
{
	const struct kops_cfi_state before = kops_cfi_state();
	struct kops_cfi_edge *log __free(kvfree) = NULL;
	struct kops_cfi_probe *probes __free(kvfree) = NULL;
	int error;

	if (request->count > KOPS_CFI_MAX_SITES)
		return -E2BIG;
	log = kops_cfi_new_log();
	probes = kvcalloc(request->count, sizeof(*probes), GFP_KERNEL);
	error = log && probes ? kops_cfi_set_policy(request->program) : -ENOMEM;
	if (error)
		return error;
	__module_get(THIS_MODULE);
	kops_cfi_probes = no_free_ptr(probes);
	log = kops_cfi_restart((struct kops_cfi_state){}, log);
	error = kops_cfi_cover_all(u64_to_user_ptr(request->items), request->count);
	if (error) {
		kops_cfi_detach();
		log = kops_cfi_restart(before, log);
	}
	return error;
}

static int kops_cfi_get_state(struct kops_cfi_state __user *out)
{
	const struct kops_cfi_state state = kops_cfi_state();

	return copy_to_user(out, &state, sizeof(state)) ? -EFAULT : 0;
}

static int kops_cfi_get_sites(struct kops_cfi_site __user *out)
{
	for (u32 i = 0; i < kops_cfi_probe_count; i++) {
		struct kops_cfi_site site = kops_cfi_probes[i].site;

		if (kprobe_gone(&kops_cfi_probes[i].kprobe))
			site.coverage = KOPS_CFI_GONE;
		if (copy_to_user(&out[i], &site, sizeof(site)))
			return -EFAULT;
	}
	return 0;
}

static int kops_cfi_copy_log(struct kops_cfi_edge __user *out, struct kops_cfi_edge *log)
{
	for (u32 i = 0; i < KOPS_CFI_LOG_SLOTS; i++) {
		/* The key of a slot is complete before its count rises. */
		u64 count = log ? smp_load_acquire(&log[i].count) : 0;
		struct kops_cfi_edge edge = {};

		if (count)
			edge = (typeof(edge)){ log[i].source, log[i].inverse_target, count };
		if (copy_to_user(&out[i], &edge, sizeof(edge)))
			return -EFAULT;
	}
	return 0;
}

static int kops_cfi_take_log(struct kops_cfi_edge __user *out)
{
	struct kops_cfi_edge *log __free(kvfree) = kops_cfi_new_log();

	if (!log)
		return -ENOMEM;
	log = rcu_replace_pointer(kops_cfi_log, log, lockdep_is_held(&kops_cfi_lock));
	kops_cfi_wait_for_checks();
	return kops_cfi_copy_log(out, log);
}

static long kops_cfi_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct kops_cfi_request request;
	void __user *items;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	if (command != KOPS_CFI_REQUEST(_IOC_NR(command)))
		return -ENOTTY;
	if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
		return -EFAULT;
	items = u64_to_user_ptr(request.items);

	guard(mutex)(&kops_cfi_lock);
	switch (command) {
	case KOPS_CFI_ATTACH:
		return kops_cfi_probes ? -EBUSY : kops_cfi_attach(&request);
	case KOPS_CFI_SWAP:
		return kops_cfi_probes ? kops_cfi_set_policy(request.program) : -ENOENT;
	case KOPS_CFI_DETACH:
		if (!kops_cfi_probes)
			return -ENOENT;
		kops_cfi_detach();
		return 0;
	case KOPS_CFI_GET_STATE:
		return request.count == 1 ? kops_cfi_get_state(items) : -EINVAL;
	case KOPS_CFI_GET_SITES:
		return request.count == kops_cfi_probe_count ? kops_cfi_get_sites(items) : -EINVAL;
	case KOPS_CFI_GET_LOG:
		if (request.count != KOPS_CFI_LOG_SLOTS)
			return -EINVAL;
		return kops_cfi_copy_log(items, kops_cfi_locked(kops_cfi_log));
	case KOPS_CFI_TAKE_LOG:
		return request.count == KOPS_CFI_LOG_SLOTS ? kops_cfi_take_log(items) : -EINVAL;
	}
	return -ENOTTY;
}

static const struct file_operations kops_cfi_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = kops_cfi_ioctl,
};

static struct miscdevice kops_cfi_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &kops_cfi_operations,
	.mode = 0600,
};

static int __init kops_cfi_init(void)
{
	return misc_register(&kops_cfi_device);
}
module_init(kops_cfi_init);

/* An attachment holds the module, so there is none. */
static void __exit kops_cfi_exit(void)
{
	misc_deregister(&kops_cfi_device);
	ftrace_free_filter(&kops_cfi_sieve);
	kvfree(rcu_access_pointer(kops_cfi_log));
}
module_exit(kops_cfi_exit);

MODULE_DESCRIPTION("Checks the kernel's indirect calls with a policy that kopsc compiled");
MODULE_LICENSE("Dual MIT/GPL");
