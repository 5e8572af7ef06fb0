/*
 * A server may open files and make sockets while it starts, and accept connections once it listens.
 * Each phase lacks calls of the other, which stacked classic filters cannot express.
 */
#include <kops_seccomp.h>

/* All of the sandbox shares it, so a fork does not start afresh. */
int is_serving;

SEC("seccomp")
int two_phase(struct seccomp_data *call)
{
	if (!kops_is_native(call))
		return SECCOMP_RET_KILL_PROCESS;
	switch (call->nr) {
	case __NR_listen:
		is_serving = 1;
		return SECCOMP_RET_ALLOW;
	case __NR_accept:
	case __NR_accept4:
		return is_serving ? SECCOMP_RET_ALLOW : KOPS_FAIL(EPERM);
#ifdef __NR_open
	case __NR_open:
	case __NR_creat:
#endif
	case __NR_openat:
	case __NR_openat2:
	case __NR_socket:
	case __NR_bind:
	case __NR_connect:
	case __NR_execve:
	case __NR_execveat:
		return is_serving ? KOPS_FAIL(EPERM) : SECCOMP_RET_ALLOW;
	/* It would do all of those unseen. */
	case __NR_io_uring_setup:
		return KOPS_FAIL(ENOSYS);
	}
	return SECCOMP_RET_ALLOW;
}

char _license[] SEC("license") = "Dual MIT/GPL";
