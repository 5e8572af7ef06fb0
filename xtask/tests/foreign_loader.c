/* What loaders other than libbpf take: a static program, and a pinning value of their own. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#ifndef STATIC
#define STATIC
#endif
#ifndef PINNING
#define PINNING LIBBPF_PIN_BY_NAME
#endif

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(pinning, PINNING);
	__uint(max_entries, 16);
	__type(key, __u32);
	__type(value, __u32);
} actions SEC(".maps");

SEC("xdp/entry") STATIC int entry(struct xdp_md *ctx)
{
	__u32 key = 0, *action = bpf_map_lookup_elem(&actions, &key);

	return action ? *action : XDP_PASS;
}
