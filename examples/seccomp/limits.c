/* Limits how many programs a sandbox starts, and how fast it makes sockets. Set the numbers with -G. */
#include <kops_seccomp.h>

/* The command itself is the first. */
const volatile __u64 max_programs = 1;
/* After a burst, one socket for each interval. */
const volatile __u64 burst = 3, interval_ms = 1000;

__u64 programs;
/* The time until which the sockets so far have used up the rate. */
__u64 paid_until;

/* In the kernel several CPUs run the filter at once. */
static int take_socket(void)
{
	__u64 now = bpf_ktime_get_ns(), interval = interval_ms * 1000000;

	for (int tries = 0; tries < 8; tries++) {
		__u64 old = *(volatile __u64 *)&paid_until, new = (old > now ? old : now) + interval;

		if (new - now > burst * interval)
			break;
		if (__sync_val_compare_and_swap(&paid_until, old, new) == old)
			return SECCOMP_RET_ALLOW;
	}
	return KOPS_FAIL(EAGAIN);
}

SEC("seccomp")
int limits(struct seccomp_data *call)
{
	if (!kops_is_native(call))
		return SECCOMP_RET_KILL_PROCESS;
	switch (call->nr) {
	case __NR_execve:
	case __NR_execveat:
		return __sync_fetch_and_add(&programs, 1) < max_programs ? SECCOMP_RET_ALLOW : KOPS_FAIL(EPERM);
	case __NR_socket:
		return take_socket();
	case __NR_io_uring_setup:
		return KOPS_FAIL(ENOSYS);
	}
	return SECCOMP_RET_ALLOW;
}

char _license[] SEC("license") = "Dual MIT/GPL";
