/* A handler for `kopsc probe`: the time from each probed line to the next one on its CPU. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct visit {
	__u64 line, time;
};

struct total {
	__u64 hits, ns;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct visit);
} last_visit SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, __u64);
	__type(value, struct total);
} lines SEC(".maps");

SEC("kprobe") int line_times(void *registers)
{
	struct visit now = { bpf_get_attach_cookie(registers), bpf_ktime_get_ns() };
	struct visit *last = bpf_map_lookup_elem(&last_visit, &(__u32){ 0 });
	struct total *total;

	if (!last)
		return 0;
	bpf_map_update_elem(&lines, &now.line, &(struct total){}, BPF_NOEXIST);
	if ((total = bpf_map_lookup_elem(&lines, &now.line)))
		__sync_fetch_and_add(&total->hits, 1);
	if ((total = bpf_map_lookup_elem(&lines, &last->line)))
		__sync_fetch_and_add(&total->ns, now.time - last->time);
	*last = now;
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
