/*
 * Answers Memcached's `get` and `set` over UDP from XDP, out of a hash table in the heap.
 *
 * What it does not answer goes up unchanged to server.c, which shares the table. That includes each
 * request whose bucket is locked: the holder may be the very thread that this run has interrupted.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <kflex.h>

#include "table.h"

kflex_heap(1);

const volatile __u16 port = 11211;
/* The only address to answer for, such as 0x0a000001, or 0 for all. */
const volatile __u32 address = 0;
/* XDP does not learn what the device found. A veth sends with unfinished checksums by default. */
const volatile _Bool verify_checksums = 1;

/* A longer chain is left to the server, which has no time limit. */
#define MAX_CHAIN 64

struct headers {
	struct iphdr ip;
	struct udphdr udp;
	struct frame frame;
};

/* A copy of the packet. In the heap, it can be parsed with plain pointers. */
struct datagram {
	struct headers headers;
	char text[1500 - sizeof(struct headers)];
} __attribute__((aligned(64)));

#define TEXT_OFFSET (ETH_HLEN + sizeof(struct headers))

struct bucket buckets[BUCKETS];
struct counters counters[MAX_CPUS];
static struct datagram datagrams[MAX_CPUS];

/* What became of a request. With the last two, the packet is as it came. */
enum outcome { ANSWERED, SILENT, BUSY, DECLINED };

/* Whether it is a whole UDP datagram to our port, in IPv4 with no options, for one host. */
INLINE int is_ours(struct xdp_md *ctx)
{
	struct ethhdr *eth = (void *)(long)ctx->data;
	struct headers *in = (void *)(eth + 1);

	return (void *)(in + 1) <= (void *)(long)ctx->data_end && !(eth->h_dest[0] & 1) &&
	       eth->h_proto == bpf_htons(ETH_P_IP) && in->ip.version == 4 && in->ip.ihl == 5 &&
	       in->ip.protocol == IPPROTO_UDP && !(in->ip.frag_off & bpf_htons(0x3fff)) &&
	       in->udp.dest == bpf_htons(port) && (!address || in->ip.daddr == bpf_htonl(address));
}

/* The sum of all that UDP's checksum covers, but the text. */
INLINE __u64 udp_sum(const struct headers *headers)
{
	return (__u64)headers->ip.saddr + headers->ip.daddr + bpf_htons(IPPROTO_UDP) + headers->udp.len +
	       sum_of(&headers->udp, sizeof(headers->udp) + sizeof(headers->frame));
}

/* Copies the packet, and tells whether it is a sound request of one datagram. */
INLINE int receive(struct xdp_md *ctx, struct datagram *datagram, struct text *text)
{
	struct headers *in = &datagram->headers;
	__u64 copied = bpf_xdp_get_buff_len(ctx) - ETH_HLEN;

	if (copied < sizeof(*in) || copied > sizeof(*in) + sizeof(datagram->text) ||
	    bpf_xdp_load_bytes(ctx, ETH_HLEN, datagram, copied))
		return 0;
	/* A short frame is padded. */
	__u64 size = bpf_ntohs(in->ip.tot_len);

	if (size < sizeof(*in) || size > copied || bpf_ntohs(in->udp.len) != size - sizeof(in->ip) ||
	    in->frame.sequence || in->frame.total != bpf_htons(1) ||
	    fold(sum_of(&in->ip, sizeof(in->ip))) != 0xffff)
		return 0;
	*text = (struct text){ datagram->text, (char *)in + size };
	return !verify_checksums || !in->udp.check ||
	       fold(udp_sum(in) + sum_of(text->at, length_of(*text))) == 0xffff;
}

/* Turns the packet into a reply with this text, whose checksum is `sum`. */
static __noinline enum outcome reply(struct xdp_md *ctx, struct headers *headers, const char *text,
				     __u64 size, __u64 sum)
{
	int growth = TEXT_OFFSET + size - bpf_xdp_get_buff_len(ctx);
	__u8 from[ETH_ALEN], to[ETH_ALEN];

	if (size < 1 || size > MAX_REPLY || bpf_xdp_load_bytes(ctx, 0, to, ETH_ALEN) ||
	    bpf_xdp_load_bytes(ctx, ETH_ALEN, from, ETH_ALEN))
		return DECLINED;
	/* A veth leaves hardly any room behind a packet, but some in front. */
	if (bpf_xdp_adjust_tail(ctx, growth) && bpf_xdp_adjust_head(ctx, -growth))
		return DECLINED;
	__be32 client = headers->ip.saddr;

	headers->ip.saddr = headers->ip.daddr;
	headers->ip.daddr = client;
	headers->ip.tos &= ~3; /* Not capable of ECN. */
	headers->ip.tot_len = bpf_htons(sizeof(*headers) + size);
	headers->ip.frag_off = bpf_htons(0x4000); /* Not to be fragmented, so any ID will do. */
	headers->ip.ttl = 64;
	headers->ip.check = 0;
	headers->ip.check = ~fold(sum_of(&headers->ip, sizeof(headers->ip)));
	headers->udp.dest = headers->udp.source;
	headers->udp.source = bpf_htons(port);
	headers->udp.len = bpf_htons(sizeof(*headers) - sizeof(headers->ip) + size);
	headers->frame.reserved = 0;
	headers->udp.check = 0;
	headers->udp.check = (__u16)~fold(udp_sum(headers) + sum) ?: 0xffff;

	/* None of this can fail: the packet has just this size. */
	bpf_xdp_store_bytes(ctx, 0, from, ETH_ALEN);
	bpf_xdp_store_bytes(ctx, ETH_ALEN, to, ETH_ALEN);
	bpf_xdp_store_bytes(ctx, 2 * ETH_ALEN, &(__be16){ bpf_htons(ETH_P_IP) }, sizeof(__be16));
	bpf_xdp_store_bytes(ctx, ETH_HLEN, headers, sizeof(*headers));
	bpf_xdp_store_bytes(ctx, TEXT_OFFSET, (void *)text, size);
	return ANSWERED;
}

/* Replies with the text up to `end`, which has overwritten the request's. */
INLINE enum outcome reply_in_place(struct xdp_md *ctx, struct datagram *datagram, const char *end)
{
	__u64 size = end - datagram->text;

	return reply(ctx, &datagram->headers, datagram->text, size, sum_of(datagram->text, size));
}

INLINE enum outcome get(struct xdp_md *ctx, struct datagram *datagram, struct text rest)
{
	struct text key = take_word(&rest);

	if (!is_key(key) || !take_newline(&rest) || length_of(rest))
		return DECLINED;
	__u32 hash = hash_of(key);
	struct bucket *bucket = &buckets[hash % BUCKETS];

	if (!kflex_spin_trylock(&bucket->lock))
		return BUSY;
	struct item **link = find(bucket, key, hash, MAX_CHAIN), *item = link ? *link : NULL;

	if (item && (item->expires == NEVER || item->expires > bpf_ktime_get_ns())) {
		enum outcome outcome =
			reply(ctx, &datagram->headers, item->reply, item->reply_size, item->reply_sum);

		kflex_spin_unlock(&bucket->lock);
		return outcome;
	}
	/* An item that has expired is left to the collector. */
	kflex_spin_unlock(&bucket->lock);
	return link ? reply_in_place(ctx, datagram, PUT(datagram->text, END)) : DECLINED;
}

INLINE enum outcome set(struct xdp_md *ctx, struct datagram *datagram, struct text rest)
{
	struct set set;

	/* Only the server knows the date. */
	if (take_set(&rest, &set) != FINE || length_of(rest) || set.expiry < 0 || set.expiry > MAX_RELATIVE)
		return DECLINED;
	struct item *item = kflex_malloc(item_size(&set));

	if (!item)
		return DECLINED;
	char *value = start_item(item, &set, set.expiry ? bpf_ktime_get_ns() + set.expiry * SECOND : NEVER);
	__u64 size = length_of(set.value);

	if (size >= 1 && size <= MAX_VALUE)
		bpf_xdp_load_bytes(ctx, TEXT_OFFSET + (set.value.at - datagram->text), value, size);
	finish_item(item);

	struct bucket *bucket = &buckets[item->hash % BUCKETS];
	enum outcome outcome = BUSY;

	if (kflex_spin_trylock(&bucket->lock)) {
		struct item **link = find(bucket, set.key, item->hash, MAX_CHAIN);

		outcome = link ? SILENT : DECLINED;
		if (link)
			item = replace(link, item);
		kflex_spin_unlock(&bucket->lock);
	}
	kflex_free(item);
	if (outcome != SILENT || set.is_quiet)
		return outcome;
	return reply_in_place(ctx, datagram, PUT(datagram->text, "STORED\r\n"));
}

SEC("xdp") int offload(struct xdp_md *ctx)
{
	__u32 cpu = bpf_get_smp_processor_id();

	if (!is_ours(ctx) || cpu >= MAX_CPUS)
		return XDP_PASS;
	struct datagram *datagram = &datagrams[cpu];
	enum outcome outcome = DECLINED;
	struct text rest;

	if (receive(ctx, datagram, &rest)) {
		struct text command = take_word(&rest);

		if (IS(command, "get"))
			outcome = get(ctx, datagram, rest);
		else if (IS(command, "set"))
			outcome = set(ctx, datagram, rest);
	}
	if (outcome == BUSY || outcome == DECLINED) {
		++*(outcome == BUSY ? &counters[cpu].backed_off : &counters[cpu].passed);
		return XDP_PASS;
	}
	counters[cpu].answered++;
	return outcome == ANSWERED ? XDP_TX : XDP_DROP;
}
