/*
 * A load balancer for TCP and UDP. It wraps each packet for a service in an IPv4 header, and sends
 * it back to the router, for one of the service's back ends. Those answer their clients directly.
 *
 *   balance -> balance_ipv4 or balance_ipv6 -> encapsulate
 *
 * Each arrow is a tail call, so one stage can be replaced while the others run.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_BACK_ENDS 8

/* The source of the outer header. */
const volatile __u32 own_address = 0x0a000001;

/* An IPv4 address has the form ::ffff:a.b.c.d. */
struct endpoint {
	__be32 address[4];
	__be16 port;
	__u8 protocol, zero;
};

struct flow {
	struct endpoint client, service;
};

/* A place that is 0 is unused. */
struct service {
	__be32 back_ends[MAX_BACK_ENDS];
};

/* What one stage leaves for the next. */
struct decision {
	__be32 back_end;
	__u16 inner_size;
	__u8 inner_protocol;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, struct endpoint);
	__type(value, struct service);
} services SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, struct flow);
	__type(value, __be32);
} connections SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct decision);
} decisions SEC(".maps");

enum stage { IPV4, IPV6, ENCAPSULATE, STAGES };

int balance_ipv4(struct xdp_md *ctx), balance_ipv6(struct xdp_md *ctx), encapsulate(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, STAGES);
	__type(key, __u32);
	__array(values, int(struct xdp_md *));
} stages SEC(".maps") = {
	.values = { [IPV4] = balance_ipv4, [IPV6] = balance_ipv6, [ENCAPSULATE] = encapsulate },
};

static __always_inline __u64 mix(__u64 hash, __u64 more)
{
	hash = (hash ^ more) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

/*
 * Rendezvous hashing: each back end draws a lot for the client, and the highest wins. All balancers
 * thus agree, and a back end that comes or goes moves only the flows that it gets or had.
 */
static __always_inline __be32 choose(const struct service *service, const struct endpoint *client)
{
	__u64 hash = client->port, highest = 0;
	__be32 winner = 0;

	for (int i = 0; i < 4; i++)
		hash = mix(hash, client->address[i]);
	for (int i = 0; i < MAX_BACK_ENDS; i++) {
		__be32 back_end = service->back_ends[i];
		__u64 lot = mix(mix(hash, back_end), 0);

		if (back_end && lot >= highest) {
			highest = lot;
			winner = back_end;
		}
	}
	return winner;
}

/* `flow` has its addresses so far, and `next` is what follows the IP header. */
static __always_inline int forward(struct xdp_md *ctx, struct flow *flow, __u8 protocol, void *next,
				   struct decision decision)
{
	void *end = (void *)(long)ctx->data_end;
	/* TCP starts with the same two ports. */
	struct udphdr *ports = next;
	struct tcphdr *tcp = next;

	if ((protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) || (void *)(ports + 1) > end)
		return XDP_PASS;
	flow->client.port = ports->source;
	flow->service.port = ports->dest;
	flow->service.protocol = protocol;

	struct service *service = bpf_map_lookup_elem(&services, &flow->service);

	if (!service)
		return XDP_PASS;
	/* A flow stays with its back end until a SYN starts it anew. */
	int is_new = protocol == IPPROTO_TCP && (void *)(tcp + 1) <= end && tcp->syn;
	__be32 *known = is_new ? NULL : bpf_map_lookup_elem(&connections, flow);
	__be32 back_end = known ? *known : choose(service, &flow->client);
	struct decision *shared = bpf_map_lookup_elem(&decisions, &(__u32){ 0 });

	if (!back_end || !shared)
		return XDP_DROP;
	if (!known)
		bpf_map_update_elem(&connections, flow, &back_end, BPF_ANY);
	decision.back_end = back_end;
	*shared = decision;
	bpf_tail_call(ctx, &stages, ENCAPSULATE);
	return XDP_DROP;
}

SEC("xdp") int balance(struct xdp_md *ctx)
{
	struct ethhdr *eth = (void *)(long)ctx->data;

	if ((void *)(eth + 1) > (void *)(long)ctx->data_end)
		return XDP_PASS;
	if (eth->h_proto == bpf_htons(ETH_P_IP))
		bpf_tail_call(ctx, &stages, IPV4);
	else if (eth->h_proto == bpf_htons(ETH_P_IPV6))
		bpf_tail_call(ctx, &stages, IPV6);
	return XDP_PASS;
}

SEC("xdp") int balance_ipv4(struct xdp_md *ctx)
{
	struct iphdr *ip = (void *)(long)ctx->data + ETH_HLEN;

	/* A fragment may lack the ports. */
	if ((void *)(ip + 1) > (void *)(long)ctx->data_end || ip->ihl < 5 || ip->frag_off & bpf_htons(0x3fff))
		return XDP_PASS;
	struct flow flow = { .client.address = { 0, 0, bpf_htonl(0xffff), ip->saddr },
			     .service.address = { 0, 0, bpf_htonl(0xffff), ip->daddr } };
	struct decision decision = { .inner_size = bpf_ntohs(ip->tot_len), .inner_protocol = IPPROTO_IPIP };

	return forward(ctx, &flow, ip->protocol, (void *)ip + ip->ihl * 4, decision);
}

SEC("xdp") int balance_ipv6(struct xdp_md *ctx)
{
	struct ipv6hdr *ip = (void *)(long)ctx->data + ETH_HLEN;
	struct flow flow = {};

	if ((void *)(ip + 1) > (void *)(long)ctx->data_end)
		return XDP_PASS;
	__builtin_memcpy(flow.client.address, &ip->saddr, sizeof(ip->saddr));
	__builtin_memcpy(flow.service.address, &ip->daddr, sizeof(ip->daddr));
	struct decision decision = { .inner_size = sizeof(*ip) + bpf_ntohs(ip->payload_len),
				     .inner_protocol = IPPROTO_IPV6 };

	return forward(ctx, &flow, ip->nexthdr, ip + 1, decision);
}

static __always_inline __u16 checksum(const struct iphdr *ip)
{
	const __u16 __attribute__((may_alias)) *words = (const void *)ip;
	__u32 sum = 0;

	for (unsigned i = 0; i < sizeof(*ip) / 2; i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

SEC("xdp") int encapsulate(struct xdp_md *ctx)
{
	struct decision *decision = bpf_map_lookup_elem(&decisions, &(__u32){ 0 });

	if (!decision || bpf_xdp_adjust_head(ctx, -(int)sizeof(struct iphdr)))
		return XDP_DROP;
	struct ethhdr *eth = (void *)(long)ctx->data, *old = (void *)eth + sizeof(struct iphdr);
	struct iphdr *ip = (void *)(eth + 1);

	if ((void *)(ip + 1) > (void *)(long)ctx->data_end)
		return XDP_DROP;
	__builtin_memcpy(eth->h_dest, old->h_source, ETH_ALEN);
	__builtin_memcpy(eth->h_source, old->h_dest, ETH_ALEN);
	eth->h_proto = bpf_htons(ETH_P_IP);
	*ip = (struct iphdr){ .version = 4,
			      .ihl = 5,
			      .tot_len = bpf_htons(sizeof(*ip) + decision->inner_size),
			      .frag_off = bpf_htons(0x4000), /* Not to be fragmented, so any ID will do. */
			      .ttl = 64,
			      .protocol = decision->inner_protocol,
			      .saddr = bpf_htonl(own_address),
			      .daddr = decision->back_end };
	ip->check = checksum(ip);
	return XDP_TX;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
