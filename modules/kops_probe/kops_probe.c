// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Probes the points that `kopsc --probe-pads` has recorded in a module.
 *
 * A window gets a kprobe, which the kernel soon makes a jump. Only a module can ask for that, since
 * tracefs and perf refuse functions that ftrace does not know. A pad becomes a call of one trampoline,
 * which finds its probe by the return address.
 */
#include <linux/cpu.h>
#include <linux/delay.h>
#include <linux/filter.h>
#include <linux/hashtable.h>
#include <linux/kprobes.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/security.h>
#include <linux/static_call.h>
#include <linux/uaccess.h>

#include <asm/text-patching.h>

#include "kops_probe.h"

#if !defined(CONFIG_X86_64) || !defined(CONFIG_HAVE_STATIC_CALL_INLINE) || !defined(CONFIG_OPTPROBES)
#error "kops_probe needs x86-64 with inline static calls and CONFIG_OPTPROBES"
#endif

/* A module's code starts with this many traps, and then comes .text. */
#define GUARD_BYTES 64
#define RESTORE_TIMEOUT (10 * HZ)

static const u8 idle_pad[CALL_INSN_SIZE] = { 0x0f, 0x1f, 0x44, 0x00, 0x00 };

struct counts {
	u64 hits, missed;
};

struct probe {
	u8 *address;
	struct hlist_node link; /* of a pad */
	struct session *session;
	struct counts __percpu *counts;
	const struct kops_probe_entry *entries, *end;
	u64 nested; /* the hits inside another kprobe's handler, which only the kernel has seen */
	struct kprobe kprobe; /* of a window */
};

struct session {
	struct list_head link;
	bool is_on;
	struct module *module;
	struct bpf_prog *handler;
	struct kops_probe_entry *entries;
	struct probe *probes;
	struct kprobe **kprobes;
	u32 probe_count, kprobe_count; /* those that are in place */
};

/* It guards the sessions, and changes to the table of pads. */
static DEFINE_MUTEX(lock);
static LIST_HEAD(sessions);
static DEFINE_HASHTABLE(pads, 12);
static DEFINE_PER_CPU(bool, is_handling);

#define for_each_probe(probe, session) \
	for (struct probe *probe = (session)->probes; \
	     probe < (session)->probes + (session)->probe_count; probe++)

/* Preemption is off. Whatever a handler reaches, or is interrupted by, runs no handler. */
static notrace noinline void run_handler(const struct probe *probe, struct pt_regs *regs)
{
	struct bpf_trace_run_ctx context = {};
	struct bpf_run_ctx *outer;

	if (this_cpu_read(is_handling)) {
		this_cpu_inc(probe->counts->missed);
		return;
	}
	this_cpu_write(is_handling, true);
	barrier();
	rcu_read_lock();
	outer = bpf_set_run_ctx(&context.run_ctx);
	for (const struct kops_probe_entry *entry = probe->entries; entry < probe->end; entry++) {
		context.bpf_cookie = entry->cookie;
		bpf_prog_run(probe->session->handler, regs);
	}
	bpf_reset_run_ctx(outer);
	rcu_read_unlock();
	barrier();
	this_cpu_write(is_handling, false);
}
NOKPROBE_SYMBOL(run_handler);

/* Returns whether a handler is due. */
static __always_inline bool count_hit(const struct probe *probe)
{
	if (!READ_ONCE(probe->session->is_on))
		return false;
	this_cpu_inc(probe->counts->hits);
	return probe->session->handler;
}

static notrace int on_window(struct kprobe *kprobe, struct pt_regs *regs)
{
	const struct probe *probe = container_of(kprobe, struct probe, kprobe);

	if (count_hit(probe))
		run_handler(probe, regs);
	return 0;
}
NOKPROBE_SYMBOL(on_window);

/* What the trampoline has on the stack. It fills only the general registers of `regs`. */
struct pad_frame {
	struct pt_regs regs;
	unsigned long flags;
	u8 *return_address;
};
static_assert(offsetof(struct pt_regs, orig_ax) == 15 * 8 && sizeof(struct pt_regs) == 21 * 8);

void kops_probe_trampoline(void);
void kops_probe_on_pad(struct pad_frame *frame);

/* Native code has no red zone, and its flags may be live. The padding is a function's usual one. */
asm(".pushsection .text, \"ax\"\n"
    ASM_FUNC_ALIGN "\n"
    ".type kops_probe_trampoline, @function\n"
    "kops_probe_trampoline:\n"
    ASM_ENDBR
    "pushfq\n"
    "sub $48, %rsp\n"
    ".irp name, rdi, rsi, rdx, rcx, rax, r8, r9, r10, r11, rbx, rbp, r12, r13, r14, r15\n"
    "push %\\name\n"
    ".endr\n"
    "mov %rsp, %rdi\n"
    "call kops_probe_on_pad\n"
    ".irp name, r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi\n"
    "pop %\\name\n"
    ".endr\n"
    "add $48, %rsp\n"
    "popfq\n"
    ASM_RET
    ".size kops_probe_trampoline, . - kops_probe_trampoline\n"
    ".popsection\n");
NOKPROBE_SYMBOL(kops_probe_trampoline);

__visible notrace void kops_probe_on_pad(struct pad_frame *frame)
{
	u8 *address = frame->return_address - CALL_INSN_SIZE;
	struct pt_regs *regs = &frame->regs;
	const struct probe *probe;

	preempt_disable_notrace();
	hash_for_each_possible_rcu_notrace(pads, probe, link, (unsigned long)address)
		if (probe->address == address)
			break;
	if (probe && count_hit(probe)) {
		/* As a kprobe at the pad would have them. */
		regs->orig_ax = ~0UL;
		regs->ip = (unsigned long)address + INT3_INSN_SIZE;
		regs->csx = __KERNEL_CS;
		regs->flags = frame->flags;
		regs->sp = (unsigned long)(frame + 1);
		regs->ssx = __KERNEL_DS;
		run_handler(probe, regs);
	}
	preempt_enable_notrace();
}
NOKPROBE_SYMBOL(kops_probe_on_pad);

static enum kops_probe_state state_of(const struct probe *probe)
{
	/* A point starts with none of these bytes of its own. */
	switch (READ_ONCE(*probe->address)) {
	case INT3_INSN_OPCODE:
		return KOPS_PROBE_TRAP;
	case JMP32_INSN_OPCODE:
		return KOPS_PROBE_JUMP;
	case CALL_INSN_OPCODE:
		return KOPS_PROBE_CALL;
	}
	return KOPS_PROBE_OFF;
}

/* The kernel panics unless the pad is idle or a call. */
static void aim_pad(const struct probe *probe, void *callee)
{
	guard(cpus_read_lock)();
	arch_static_call_transform(probe->address, NULL, callee, false);
}

static int place_pad(struct probe *probe)
{
	/* The thunks of call-depth tracking change the flags, before and after the trampoline. */
	if (cpu_feature_enabled(X86_FEATURE_CALL_DEPTH))
		return -EOPNOTSUPP;
	if (memcmp(probe->address, idle_pad, sizeof(idle_pad)))
		return -EILSEQ;
	hash_add_rcu(pads, &probe->link, (unsigned long)probe->address);
	aim_pad(probe, kops_probe_trampoline);
	return 0;
}

static void remove_pad(struct probe *probe)
{
	if (state_of(probe) == KOPS_PROBE_CALL) {
		aim_pad(probe, NULL);
	} else {
		pr_warn("kops_probe: a kprobe lies on the pad at %pS, so its call stays\n", probe->address);
		__module_get(THIS_MODULE);
	}
	hash_del_rcu(&probe->link);
}

static int place_window(struct probe *probe)
{
	struct session *session = probe->session;
	int error;

	probe->kprobe.addr = probe->address;
	probe->kprobe.pre_handler = on_window;
	error = register_kprobe(&probe->kprobe);
	if (!error)
		session->kprobes[session->kprobe_count++] = &probe->kprobe;
	return error;
}

/* Only a module that kopsc wrote, and that no other session has. */
static int hold_module(struct session *session, const char *name)
{
	struct kobject *object = kset_find_obj(THIS_MODULE->mkobj.kobj.kset, name);
	struct module *module = object ? container_of(object, struct module_kobject, kobj)->mod : NULL;
	const struct module_memory *code;
	struct session *other;

	if (module && module->state == MODULE_STATE_LIVE && try_module_get(module))
		session->module = module;
	kobject_put(object);
	if (!session->module)
		return -ENOENT;
	code = &module->mem[MOD_TEXT];
	if (code->size < GUARD_BYTES || memchr_inv(code->base, INT3_INSN_OPCODE, GUARD_BYTES))
		return -ENOENT;
	list_for_each_entry(other, &sessions, link)
		if (other->module == module)
			return -EBUSY;
	return 0;
}

/* Programs for other links expect another context, and one that overrides a result a function's start. */
static int hold_handler(struct session *session, int fd)
{
	struct bpf_prog *prog = fd == -1 ? NULL : bpf_prog_get_type(fd, BPF_PROG_TYPE_KPROBE);

	if (IS_ERR_OR_NULL(prog))
		return prog ? -EMEDIUMTYPE : 0;
	session->handler = prog;
	if (prog->sleepable || prog->kprobe_override ||
	    (prog->expected_attach_type && prog->expected_attach_type != BPF_PERF_EVENT))
		return -EMEDIUMTYPE;
	return 0;
}

static int place_probes(struct session *session, u32 count)
{
	const struct module_memory *code = &session->module->mem[MOD_TEXT];
	const struct kops_probe_entry *entry = session->entries, *end = entry + count;
	u64 least = 0;

	while (entry < end) {
		struct probe *probe = &session->probes[session->probe_count];
		u64 after = (u64)entry->offset + CALL_INSN_SIZE;
		int error;

		if (entry->offset < least || GUARD_BYTES + after > code->size)
			return -EILSEQ;
		least = after;
		probe->session = session;
		probe->address = code->base + GUARD_BYTES + entry->offset;
		probe->entries = entry;
		while (entry < end && entry->offset == probe->entries->offset)
			entry++;
		probe->end = entry;
		probe->counts = alloc_percpu(struct counts);
		if (!probe->counts)
			return -ENOMEM;
		error = probe->entries->is_pad ? place_pad(probe) : place_window(probe);
		if (error) {
			free_percpu(probe->counts);
			return error;
		}
		session->probe_count++;
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	}
	return 0;
}

static void end_session(struct session *session)
{
	unsigned long deadline;

	WRITE_ONCE(session->is_on, false);
	for_each_probe(probe, session)
		if (probe->entries->is_pad)
			remove_pad(probe);
	unregister_kprobes(session->kprobes, session->kprobe_count);
	/* A task may be preempted in the trampoline. The first wait misses idle tasks' interrupts. */
	if (session->probe_count > session->kprobe_count) {
		synchronize_rcu_tasks();
		synchronize_rcu();
	}
	/* The kernel takes its jumps away later. The module stays until then, so that none is left over. */
	deadline = jiffies + RESTORE_TIMEOUT;
	for_each_probe(probe, session) {
		while (state_of(probe) != KOPS_PROBE_OFF && time_before(jiffies, deadline))
			msleep(1);
		free_percpu(probe->counts);
	}
	if (session->handler)
		bpf_prog_put(session->handler);
	module_put(session->module);
	kvfree(session->kprobes);
	kvfree(session->probes);
	kvfree(session->entries);
	kfree(session);
}

static int fill_session(struct session *session, const struct kops_probe_place *request)
{
	void *entries = vmemdup_array_user(u64_to_user_ptr(request->entries), request->count,
					   sizeof(*session->entries));

	if (IS_ERR(entries))
		return PTR_ERR(entries);
	session->entries = entries;
	session->probes = kvcalloc(request->count, sizeof(*session->probes), GFP_KERNEL);
	session->kprobes = kvcalloc(request->count, sizeof(*session->kprobes), GFP_KERNEL);
	if (!session->probes || !session->kprobes)
		return -ENOMEM;
	return hold_module(session, request->module) ?: hold_handler(session, request->handler) ?:
	       place_probes(session, request->count);
}

static int begin_session(struct file *file, const void __user *argument)
{
	struct kops_probe_place request;
	struct session *session;
	int error = security_locked_down(LOCKDOWN_KPROBES);

	if (error)
		return error;
	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (file->private_data || !request.count || !memchr(request.module, 0, sizeof(request.module)))
		return -EINVAL;
	if (request.count > KOPS_PROBE_MAX_ENTRIES)
		return -E2BIG;
	session = kzalloc(sizeof(*session), GFP_KERNEL);
	if (!session)
		return -ENOMEM;
	error = fill_session(session, &request);
	if (error) {
		end_session(session);
		return error;
	}
	list_add(&session->link, &sessions);
	file->private_data = session;
	return 0;
}

static int switch_session(struct session *session, bool is_on)
{
	if (session->is_on == is_on)
		return 0;
	for_each_probe(probe, session)
		probe->nested += is_on ? -probe->kprobe.nmissed : probe->kprobe.nmissed;
	WRITE_ONCE(session->is_on, is_on);
	if (!is_on)
		synchronize_rcu();
	return 0;
}

static int read_session(const struct session *session, struct kops_probe_reading __user *out)
{
	for_each_probe(probe, session) {
		u64 nested = probe->nested + (session->is_on ? probe->kprobe.nmissed : 0);
		struct kops_probe_reading reading = { nested, session->handler ? nested : 0,
						      state_of(probe) };
		int cpu;

		for_each_possible_cpu(cpu) {
			reading.hits += READ_ONCE(per_cpu_ptr(probe->counts, cpu)->hits);
			reading.missed += READ_ONCE(per_cpu_ptr(probe->counts, cpu)->missed);
		}
		for (const struct kops_probe_entry *entry = probe->entries; entry < probe->end; entry++)
			if (copy_to_user(out++, &reading, sizeof(reading)))
				return -EFAULT;
		cond_resched();
	}
	return 0;
}

static long kops_probe_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct session *session;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	guard(mutex)(&lock);
	session = file->private_data;
	switch (command) {
	case KOPS_PROBE_PLACE:
		return begin_session(file, (void __user *)argument);
	case KOPS_PROBE_START:
	case KOPS_PROBE_STOP:
		return session ? switch_session(session, command == KOPS_PROBE_START) : -ENOENT;
	case KOPS_PROBE_READ:
		return session ? read_session(session, (void __user *)argument) : -ENOENT;
	}
	return -ENOTTY;
}

static int kops_probe_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;
	return 0;
}

static int kops_probe_release(struct inode *inode, struct file *file)
{
	struct session *session = file->private_data;

	if (session) {
		guard(mutex)(&lock);
		list_del(&session->link);
		end_session(session);
	}
	return 0;
}

static const struct file_operations kops_probe_operations = {
	.owner = THIS_MODULE,
	.open = kops_probe_open,
	.release = kops_probe_release,
	.unlocked_ioctl = kops_probe_ioctl,
};

static struct miscdevice kops_probe_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &kops_probe_operations,
	.mode = 0600,
};
module_misc_device(kops_probe_device);

MODULE_DESCRIPTION("Probes the source lines of the modules that kopsc writes, without traps");
MODULE_LICENSE("Dual MIT/GPL");
