/*
 * A count-min sketch. An update adds its value to a key's total, and a lookup estimates the total:
 * never too low, and too high only if the key shares a counter in every row. requests.h has the
 * protocol.
 */
#include "requests.h"

kflex_heap(1);

#define ROWS 4
#define COLUMNS (1 << 16)

__u64 counters[ROWS][COLUMNS];

static __u64 *counter(__u64 key, int row)
{
	return &counters[row][mix(key + row * 0x9e3779b97f4a7c15) % COLUMNS];
}

static enum status lookup(__u64 key, __u64 *value)
{
	__u64 least = ~0ULL;

	for (int row = 0; row < ROWS; row++) {
		__u64 count = *counter(key, row);

		if (count < least)
			least = count;
	}
	*value = least;
	return DONE;
}

static enum status update(__u64 key, __u64 value)
{
	for (int row = 0; row < ROWS; row++)
		*counter(key, row) += value;
	return DONE;
}

static enum status delete(__u64 key __attribute__((unused)))
{
	return NOT_SUPPORTED;
}

SEC("xdp") int count_min_sketch(struct xdp_md *ctx)
{
	return serve(ctx);
}
