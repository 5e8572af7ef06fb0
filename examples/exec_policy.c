/*
 * An LSM policy: no process may execute a file that anyone can write, or one that has no name, such
 * as a deleted file or a memfd.
 */
#include <linux/bpf.h>
#include <linux/errno.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

/* The fields that it needs. Their offsets come from the target kernel's BTF. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct inode {
	unsigned short i_mode;
	unsigned int i_nlink;
};

struct file {
	struct inode *f_inode;
};

struct linux_binprm {
	struct file *file;
};
#pragma clang attribute pop

#define WRITABLE_BY_OTHERS 0002

/* `kopsc load -G enforce=0` only counts. */
int enforce = 1;
__u64 violations;

SEC("lsm/bprm_check_security") int BPF_PROG(check_exec, struct linux_binprm *program, int earlier_verdict)
{
	struct inode *inode = program->file->f_inode;

	if (earlier_verdict)
		return earlier_verdict;
	if (inode->i_nlink && !(inode->i_mode & WRITABLE_BY_OTHERS))
		return 0;
	__sync_fetch_and_add(&violations, 1);
	return enforce ? -EPERM : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
