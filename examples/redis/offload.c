/*
 * Answers Redis's commands at sk_skb, out of a hash table and skip lists in the heap.
 *
 *   client's TCP socket -> `receive` -> its loop -> `serve` -> client's TCP socket
 *
 * A loop is a datagram socket that is connected to itself. `serve` turns each segment into the
 * replies to it, and cannot do so on the TCP socket: Linux would count their size as read, and once
 * that is more than has arrived, it reports no more data.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "commands.h"

kflex_heap(1);

#define MAX_SEGMENT (64 << 10)
/* The most by which one call can resize a segment. */
#define STEP 4095

/* The key of each socket is the cookie of its partner. */
struct {
	__uint(type, BPF_MAP_TYPE_SOCKHASH);
	__uint(max_entries, MAX_CONNECTIONS);
	__type(key, __u64);
	__type(value, __u64);
} clients SEC(".maps"), loops SEC(".maps");

/* By the cookie of the loop. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_CONNECTIONS);
	__type(key, __u64);
	__type(value, struct connection);
} connections SEC(".maps");

/* As in Redis, one command runs at a time. So this guards the buffers too. */
static kflex_spinlock_t lock;
static char input[MAX_REQUEST + MAX_SEGMENT];

/* Puts the replies in the place of the segment's bytes. */
INLINE int overwrite(struct __sk_buff *skb)
{
	__u64 size = output_size;

	if (size < 1 || size > MAX_OUTPUT)
		return 0;
	for (__s64 growth; (growth = size - skb->len);)
		if (bpf_skb_adjust_room(skb, growth > STEP ? STEP : growth < -STEP ? -STEP : growth, 0, 0))
			return 0;
	return !bpf_skb_store_bytes(skb, 0, output, size, 0);
}

/* Executes the requests that the segment completes. It fails if the connection cannot go on. */
INLINE int answer(struct __sk_buff *skb, struct connection *connection)
{
	struct text rest = { input, connection->size };
	__u64 size = skb->len;
	enum parse parse;

	output_size = 0;
	if (rest.size > MAX_REQUEST || size < 1 || size > MAX_SEGMENT ||
	    bpf_skb_load_bytes(skb, 0, input + rest.size, size))
		return 0;
	copy(input, connection->unread, rest.size);
	rest.size += size;
	while ((parse = take_request(&rest)) == COMPLETE && output_size <= MAX_OUTPUT)
		if (word_count)
			execute();
	if (output_size > MAX_OUTPUT) {
		output_size = 0;
		PUT_LINE("-ERR the replies are too large");
		return 0;
	}
	if (parse == MALFORMED || rest.size > MAX_REQUEST) {
		PUT_LINE("-ERR Protocol error: the request is malformed or too large");
		return 0;
	}
	copy(connection->unread, rest.at, rest.size);
	connection->size = rest.size;
	return 1;
}

SEC("sk_skb/stream_verdict") int receive(struct __sk_buff *skb)
{
	__u64 cookie = bpf_get_socket_cookie(skb);

	/* A FIN has no bytes. */
	return skb->len ? bpf_sk_redirect_hash(skb, &loops, &cookie, 0) : SK_DROP;
}

SEC("sk_skb/stream_verdict") int serve(struct __sk_buff *skb)
{
	__u64 cookie = bpf_get_socket_cookie(skb);
	struct connection *connection = bpf_map_lookup_elem(&connections, &cookie);

	if (!connection)
		return SK_DROP;
	kflex_spin_lock(&lock);
	int goes_on = answer(skb, connection), has_replies = output_size > 0;
	int is_written = overwrite(skb);

	kflex_spin_unlock(&lock);
	if (!goes_on || is_written != has_replies)
		bpf_map_delete_elem(&connections, &cookie);
	return is_written ? bpf_sk_redirect_hash(skb, &clients, &cookie, 0) : SK_DROP;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
