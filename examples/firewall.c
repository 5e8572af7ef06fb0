/* Drops TCP and UDP packets to a few ports, and counts every verdict. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

/* `-G extra_port=8080` blocks one more. */
const volatile __u16 extra_port = 0;

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, XDP_PASS + 1);
	__type(key, __u32);
	__type(value, __u64);
} verdicts SEC(".maps");

static int is_blocked(__u16 port)
{
	return port == 23 || port == 445 || port == 1900 || (extra_port && port == extra_port);
}

static __u32 decide(void *data, void *end)
{
	struct ethhdr *eth = data;
	struct iphdr *ip = (void *)(eth + 1);

	if ((void *)(ip + 1) > end || eth->h_proto != bpf_htons(ETH_P_IP))
		return XDP_PASS;
	if (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP)
		return XDP_PASS;
	/* Only the first fragment has ports. */
	if (ip->frag_off & bpf_htons(0x1fff))
		return XDP_PASS;

	/* TCP starts with the same two ports. */
	struct udphdr *ports = (void *)ip + ip->ihl * 4;

	if (ip->ihl < 5 || (void *)(ports + 1) > end)
		return XDP_DROP;
	return is_blocked(bpf_ntohs(ports->dest)) ? XDP_DROP : XDP_PASS;
}

SEC("xdp") int firewall(struct xdp_md *ctx)
{
	__u32 verdict = decide((void *)(long)ctx->data, (void *)(long)ctx->data_end);
	__u64 *count = bpf_map_lookup_elem(&verdicts, &verdict);

	if (count)
		*count += 1;
	return verdict;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
