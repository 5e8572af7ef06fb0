/* Reports each program that is executed and each process that exits, through a ring buffer. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "event.h"

/* The fields that it needs. Their offsets come from the target kernel's BTF. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct {
	int pid, tgid, exit_code;
	struct task_struct *real_parent;
	__u64 start_time;
};

struct linux_binprm {
	const char *filename;
};
#pragma clang attribute pop

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 << 10);
} events SEC(".maps");

/* The events that found the ring full. */
__u64 lost;

/* The caller must submit what it gets. */
static __always_inline struct event *reserve(enum kind kind, struct task_struct *task)
{
	struct event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

	if (event)
		*event = (struct event){ .kind = kind, .pid = task->tgid, .parent = task->real_parent->tgid };
	else
		__sync_fetch_and_add(&lost, 1);
	return event;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task, int old_pid, struct linux_binprm *program)
{
	struct event *event = reserve(EXEC, task);

	if (!event)
		return 0;
	bpf_probe_read_kernel_str(event->name, sizeof(event->name), program->filename);
	bpf_ringbuf_submit(event, 0);
	return 0;
}

SEC("tp_btf/sched_process_exit") int BPF_PROG(on_exit, struct task_struct *task)
{
	/* Every thread comes here, and the first stands for its process. */
	if (task->pid != task->tgid)
		return 0;
	struct event *event = reserve(EXIT, task);

	if (!event)
		return 0;
	event->status = task->exit_code;
	event->lifetime = bpf_ktime_get_ns() - task->start_time;
	bpf_get_current_comm(event->name, sizeof(event->name));
	bpf_ringbuf_submit(event, 0);
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
