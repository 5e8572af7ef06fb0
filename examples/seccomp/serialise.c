/* Keeps two calls from running at once, while a kernel has a race between them. Name them with -G. */
#include <kops_seccomp.h>

const volatile int left = __NR_madvise, right = __NR_mremap;

SEC("seccomp")
int serialise(struct seccomp_data *call)
{
	if (!kops_is_native(call))
		return SECCOMP_RET_KILL_PROCESS;
	if (call->nr == left)
		return KOPS_SERIALISE(0, left == right ? KOPS_ALONE : KOPS_LEFT);
	if (call->nr == right)
		return KOPS_SERIALISE(0, KOPS_RIGHT);
	/* A tracer can end a call's turn early, and a ring makes calls unseen. */
	if (call->nr == __NR_ptrace || call->nr == __NR_io_uring_setup)
		return KOPS_FAIL(EPERM);
	return SECCOMP_RET_ALLOW;
}

char _license[] SEC("license") = "Dual MIT/GPL";
