/* Each thread must set a server up in order: socket, bind, listen, accept. Any other order is fatal. */
#include <kops_seccomp.h>

enum step { START, MADE, BOUND, LISTENING };

kops_per_thread(enum step, steps);

/* Takes a step, if the thread's last one is in a set. */
static int advance(unsigned int from, enum step to)
{
	enum step *step = kops_own(steps);

	if (!step)
		return KOPS_FAIL(ENOMEM);
	if (!(from >> *step & 1))
		return SECCOMP_RET_KILL_PROCESS;
	*step = to;
	return SECCOMP_RET_ALLOW;
}

SEC("seccomp")
int sequence(struct seccomp_data *call)
{
	if (!kops_is_native(call))
		return SECCOMP_RET_KILL_PROCESS;
	switch (call->nr) {
	case __NR_socket:
		return advance(1 << START | 1 << MADE, MADE);
	case __NR_bind:
		return advance(1 << MADE, BOUND);
	case __NR_listen:
		return advance(1 << BOUND, LISTENING);
	case __NR_accept:
	case __NR_accept4:
		return advance(1 << LISTENING, LISTENING);
	case __NR_io_uring_setup:
		return KOPS_FAIL(ENOSYS);
	}
	return SECCOMP_RET_ALLOW;
}

char _license[] SEC("license") = "Dual MIT/GPL";
