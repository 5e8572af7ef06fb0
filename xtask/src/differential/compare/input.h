/* Varied packets and contexts. Addresses and ports come from small sets, so that flows recur. */
#pragma once
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <string.h>

#include "chance.h"

#define MAX_PACKET 4096

struct input {
	__u8 packet[MAX_PACKET];
	__u32 size, context_size;
	union {
		struct __sk_buff skb;
		struct xdp_md xdp;
		__u64 arguments[12];
	} context;
};

/* Appends a big-endian number. Bytes beyond its eighth are zero. */
static void put(struct input *in, __u32 bytes, __u64 value)
{
	while (bytes--)
		in->packet[in->size++] = bytes < 8 ? value >> 8 * bytes : 0;
}

static void put_ipv4_address(struct input *in)
{
	put(in, 4, ONE_OF(0, 0x0a000000, 0x0a000000, 0x0a000000, 0xc0a80100, 0xe0000000) + below(3));
}

static void put_ipv6_address(struct input *in)
{
	put(in, 4, ONE_OF(0, 0xfd000000, 0xfd000000, 0x20010db8, 0xff020000));
	put(in, 12, below(3));
}

/* It takes 20 bytes, whatever the protocol. */
static void put_transport(struct input *in, __u32 protocol, __u32 size)
{
	if (protocol == IPPROTO_ICMP)
		put(in, 4, ONE_OF(0x0000, 0x0800, 0x0800, 0x0304, 0x0b00) << 16 | below(0x10000));
	else if (protocol == IPPROTO_ICMPV6)
		put(in, 4, ONE_OF(1, 2, 128, 128, 129, 135, 135, 136) << 24 | below(0x10000));
	else
		for (int i = 0; i < 2; i++)
			put(in, 2, ONE_OF(53, 80, 80, 443, 8472, 30001, 40000, 50000));
	put(in, 2, size);
	put(in, 6, below(2) ? (__u64)below(0x10000) << 32 : 0);
	put(in, 2, 0x5000 | ONE_OF(0x02, 0x02, 0x12, 0x10, 0x10, 0x11, 0x04));
	put(in, 6, (__u64)below(1 << 30) << 16);
}

static void put_ipv4(struct input *in, __u32 size)
{
	__u32 protocol = ONE_OF(IPPROTO_TCP, IPPROTO_TCP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_UDP, IPPROTO_ICMP,
				IPPROTO_ICMP, IPPROTO_SCTP, IPPROTO_IPIP, IPPROTO_IGMP);
	__u32 options = below(6) ? 0 : below(11);

	put(in, 4, (0x45 + options) << 24 | (20 + 4 * options + size));
	put(in, 4, below(3) << 16 | (below(8) ? 0x4000 : ONE_OF(0x2000, 0x2001, 0x0001)));
	put(in, 4, (below(8) ? 64 : 1) << 24 | protocol << 16 | below(0x10000));
	put_ipv4_address(in);
	put_ipv4_address(in);
	put(in, 4 * options, 0x0101010101010101);
	put_transport(in, protocol, size);
}

static void put_ipv6(struct input *in, __u32 size)
{
	__u32 protocol = ONE_OF(IPPROTO_TCP, IPPROTO_TCP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_UDP, IPPROTO_ICMPV6,
				IPPROTO_ICMPV6, IPPROTO_SCTP, IPPROTO_IPV6);
	__u32 extensions = below(5) ? 0 : below(6);
	__u32 kind = ONE_OF(IPPROTO_HOPOPTS, IPPROTO_ROUTING, IPPROTO_FRAGMENT, IPPROTO_DSTOPTS);

	put(in, 4, 0x60000000 | below(2));
	put(in, 4, (8 * extensions + size) << 16 | (extensions ? kind : protocol) << 8 | (below(8) ? 64 : 1));
	put_ipv6_address(in);
	put_ipv6_address(in);
	while (extensions--)
		put(in, 8, (__u64)(extensions ? kind : protocol) << 56);
	put_transport(in, protocol, size);
}

static void put_arp(struct input *in)
{
	put(in, 8, 0x0001080006040001 + !below(4));
	for (int i = 0; i < 2; i++) {
		put(in, 6, 0x020000000000 + below(4));
		put_ipv4_address(in);
	}
}

static void put_frame(struct input *in)
{
	__u32 type = below(16) ? ONE_OF(ETH_P_IP, ETH_P_IPV6) : ETH_P_LLDP, start = in->size;
	__u32 payload = below(16) ? below(80) : 1440 + below(80);

	if (!below(10))
		type = ETH_P_ARP;
	put(in, 6, below(4) ? 0x020000000000 + below(4) : 0xffffffffffff);
	put(in, 6, 0x020000000000 + below(4));
	for (__u32 tags = below(8) ? 0 : 1 + below(3); tags > 0; tags--)
		put(in, 4, ONE_OF(ETH_P_8021Q, ETH_P_8021AD) << 16 | 5);
	put(in, 2, type);
	if (type == ETH_P_ARP)
		put_arp(in);
	else
		(type == ETH_P_IPV6 ? put_ipv6 : put_ipv4)(in, 20 + payload);
	fill_plausibly(in->packet + in->size, payload);
	in->size += payload;
	if (!below(10))
		in->size = start + ETH_HLEN + below(in->size - start - ETH_HLEN);
}

/* Whether BPF_PROG_TEST_RUN runs a program of this type on an input that we can make. */
static int can_run(enum bpf_prog_type type)
{
	switch (type) {
	case BPF_PROG_TYPE_XDP:
	case BPF_PROG_TYPE_SCHED_CLS:
	case BPF_PROG_TYPE_SCHED_ACT:
	case BPF_PROG_TYPE_SOCKET_FILTER:
	case BPF_PROG_TYPE_CGROUP_SKB:
	case BPF_PROG_TYPE_LWT_IN:
	case BPF_PROG_TYPE_LWT_OUT:
	case BPF_PROG_TYPE_LWT_XMIT:
	case BPF_PROG_TYPE_RAW_TRACEPOINT:
		return 1;
	default:
		return 0;
	}
}

static void make_input(struct input *in, enum bpf_prog_type type)
{
	memset(in, 0, sizeof(*in));
	if (type == BPF_PROG_TYPE_RAW_TRACEPOINT) {
		in->context_size = sizeof(in->context.arguments);
		for (size_t i = 0; i < COUNT(in->context.arguments); i++)
			in->context.arguments[i] = below(4);
	} else if (type == BPF_PROG_TYPE_XDP) {
		in->context_size = sizeof(in->context.xdp);
		/* Metadata comes first. */
		in->size = in->context.xdp.data = ONE_OF(0, 0, 4, 8);
		fill_plausibly(in->packet, in->size);
		put_frame(in);
		in->context.xdp.data_end = in->size;
	} else {
		in->context_size = sizeof(in->context.skb);
		in->context.skb.mark = below(2) ? 0 : below(4) << 16 | below(16) << 8;
		in->context.skb.priority = below(3);
		in->context.skb.ingress_ifindex = below(3);
		fill_plausibly(in->context.skb.cb, sizeof(in->context.skb.cb));
		put_frame(in);
	}
}
