/*
 * A count sketch. An update adds its value, which may be negative, to a key's total, and a lookup
 * estimates the total. Each row gives a key a sign, so keys that share a counter tend to cancel out,
 * and the estimate is the median of the rows. requests.h has the protocol.
 */
#include "requests.h"

kflex_heap(1);

#define ROWS 5
#define COLUMNS (1 << 16)

/* They are unsigned so that they may wrap. */
__u64 counters[ROWS][COLUMNS];

/* The low bits choose the column, and the top one the sign. */
static __u64 hash(__u64 key, int row)
{
	return mix(key + row * 0x9e3779b97f4a7c15);
}

static __u64 with_sign(__u64 value, __u64 bits)
{
	return bits >> 63 ? -value : value;
}

static enum status lookup(__u64 key, __u64 *value)
{
	__s64 sorted[ROWS];

	for (int row = 0; row < ROWS; row++) {
		__u64 bits = hash(key, row);
		__s64 estimate = with_sign(counters[row][bits % COLUMNS], bits);
		int place = row;

		for (; place > 0 && sorted[place - 1] > estimate; place--)
			sorted[place] = sorted[place - 1];
		sorted[place] = estimate;
	}
	*value = sorted[ROWS / 2];
	return DONE;
}

static enum status update(__u64 key, __u64 value)
{
	for (int row = 0; row < ROWS; row++) {
		__u64 bits = hash(key, row);

		counters[row][bits % COLUMNS] += with_sign(value, bits);
	}
	return DONE;
}

static enum status delete(__u64 key __attribute__((unused)))
{
	return NOT_SUPPORTED;
}

SEC("xdp") int count_sketch(struct xdp_md *ctx)
{
	return serve(ctx);
}
