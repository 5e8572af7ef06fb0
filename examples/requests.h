/*
 * The protocol of the data structures in this folder, and the loop that serves it.
 *
 * A packet is an Ethernet frame of type 0x88b5, a count, and that many requests. Its numbers are in
 * the host's byte order. The reply is the same packet, with a status in each request and the value
 * of each lookup. A structure defines the three functions below, and its program calls serve().
 */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <stddef.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include <kflex.h>

enum operation { LOOKUP, UPDATE, DELETE };
enum status { DONE, NOT_FOUND, NO_MEMORY, NOT_SUPPORTED };

struct request {
	__u32 operation, status;
	__u64 key, value;
};

struct batch {
	struct ethhdr eth;
	__u16 count;
	struct request requests[];
};

/* They are called with `lock` held. */
static enum status lookup(__u64 key, __u64 *value);
static enum status update(__u64 key, __u64 value);
static enum status delete(__u64 key);

kflex_spinlock_t lock;

/* The last step of SplitMix64: each bit of the key changes about half of the result's. */
static __always_inline __u64 mix(__u64 key)
{
	key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
	key = (key ^ key >> 27) * 0x94d049bb133111eb;
	return key ^ key >> 31;
}

static __always_inline enum status answer(struct request *request)
{
	switch (request->operation) {
	case LOOKUP:
		return lookup(request->key, &request->value);
	case UPDATE:
		return update(request->key, request->value);
	case DELETE:
		return delete(request->key);
	default:
		return NOT_SUPPORTED;
	}
}

static __always_inline int serve(struct xdp_md *ctx)
{
	struct batch *batch = (void *)(long)ctx->data;
	void *end = (void *)(long)ctx->data_end;

	if ((void *)(batch + 1) > end || batch->eth.h_proto != bpf_htons(ETH_P_802_EX1))
		return XDP_PASS;

	struct request *request = batch->requests;
	__u16 count = batch->count, served = 0;

	kflex_spin_lock(&lock);
	for (; served < count && (void *)(request + 1) <= end; served++, request++)
		request->status = answer(request);
	kflex_spin_unlock(&lock);
	batch->count = served;

	struct ethhdr eth = batch->eth;

	__builtin_memcpy(batch->eth.h_dest, eth.h_source, ETH_ALEN);
	__builtin_memcpy(batch->eth.h_source, eth.h_dest, ETH_ALEN);
	return XDP_TX;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
