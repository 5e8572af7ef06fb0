// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Makes a program that kopsc has compiled the body of a seccomp filter.
 *
 * A process installs an ordinary filter, and then has its program exchanged for a wrapper that runs
 * the stub. All else stays seccomp's own: who inherits the filter, how it combines with others, what
 * a verdict does, and when the filter is freed.
 */
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/seccomp.h>
#include <linux/uaccess.h>

#include "turn.h"

/* The request of /dev/kops_seccomp. It needs CAP_SYS_MODULE, and is about the caller's newest filter. */
struct kops_seccomp_bind {
	__u32 stub; /* a descriptor */
	/* No header has struct seccomp_filter, so the caller takes these offsets from the BTF. */
	__u32 refs_offset, prog_offset;
};

#define KOPS_SECCOMP_BIND _IOW(0xEB, 0x40, struct kops_seccomp_bind)
#define KOPS_MAX_OFFSET 512

static unsigned int kops_run_filter(const void *call, const struct bpf_insn *insns)
{
	const struct bpf_prog *wrapper = (const void *)insns - offsetof(struct bpf_prog, insnsi);
	const struct bpf_prog *stub = wrapper->aux->dst_prog;
	u32 verdict;

	scoped_guard(rcu)
		verdict = bpf_prog_run(stub, call);
	if ((verdict & SECCOMP_RET_ACTION_FULL) != SECCOMP_RET_ALLOW || !(verdict & SECCOMP_RET_DATA))
		return verdict;
	/* Seccomp has pinned the task to its CPU, which a long wait must not keep from going offline. */
	migrate_enable();
	verdict = kops_take_turn(stub->aux->id, verdict & SECCOMP_RET_DATA);
	migrate_disable();
	return verdict;
}

/* Nothing tells us when a wrapper is freed. But it holds its stub, and a stub can hold a module. */
static int kops_stay_for(struct bpf_prog *stub)
{
	struct module *held = cmpxchg(&stub->aux->mod, NULL, THIS_MODULE);

	if (!held)
		__module_get(THIS_MODULE);
	return !held || held == THIS_MODULE ? 0 : -EINVAL;
}

static long kops_bind_filter(const struct kops_seccomp_bind *request)
{
	void *filter = current->seccomp.filter;
	struct bpf_prog **place, *stub, *wrapper;
	int error;

	if (!filter || max(request->refs_offset, request->prog_offset) > KOPS_MAX_OFFSET)
		return -EINVAL;
	place = filter + request->prog_offset;
	/* Then no other task can run the old program. */
	if (refcount_read(filter + request->refs_offset) != 1 || !thread_group_empty(current) ||
	    (*place)->bpf_func == kops_run_filter)
		return -EBUSY;
	stub = bpf_prog_get_type(request->stub, BPF_PROG_TYPE_RAW_TRACEPOINT);
	if (IS_ERR(stub))
		return PTR_ERR(stub);
	error = stub->aux->max_ctx_offset > sizeof(struct seccomp_data) ? -EINVAL : kops_stay_for(stub);
	wrapper = error ? NULL : bpf_prog_alloc(bpf_prog_size(0), 0);
	if (!wrapper) {
		bpf_prog_put(stub);
		return error ?: -ENOMEM;
	}
	wrapper->bpf_func = kops_run_filter;
	/* bpf_prog_free() gives this reference back. */
	wrapper->aux->dst_prog = stub;
	bpf_prog_destroy(xchg(place, wrapper));
	return 0;
}

static long kops_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct kops_seccomp_bind request;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	if (command != KOPS_SECCOMP_BIND)
		return -ENOTTY;
	if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
		return -EFAULT;
	return kops_bind_filter(&request);
}

static const struct file_operations kops_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = kops_ioctl,
};

static struct miscdevice kops_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &kops_operations,
	.mode = 0600,
};
module_misc_device(kops_device);

MODULE_DESCRIPTION("Runs the system-call filters that kopsc compiles");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_IMPORT_NS(BPF_INTERNAL);
