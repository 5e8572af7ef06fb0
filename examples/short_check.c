/* Unsafe: it checks for an Ethernet header, and then reads the IP header behind it. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>

#include <bpf/bpf_helpers.h>

SEC("xdp") int drop_expiring(struct xdp_md *ctx)
{
	struct ethhdr *eth = (void *)(long)ctx->data;
	struct iphdr *ip = (void *)(eth + 1);

	if ((void *)(eth + 1) > (void *)(long)ctx->data_end)
		return XDP_PASS;
	__u8 hops_left = ip->ttl;
	return hops_left < 2 ? XDP_DROP : XDP_PASS;
}
