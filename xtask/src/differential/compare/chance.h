/* The one series of random numbers from which all inputs come. */
#pragma once
#include <linux/types.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define ONE_OF(...) ((const __u32[]){ __VA_ARGS__ }[below(COUNT(((const __u32[]){ __VA_ARGS__ })))])

static __u64 chance;

static __u32 below(__u32 limit)
{
	chance = chance * 6364136223846793005u + 1442695040888963407u;
	return (chance >> 33) % limit;
}

/* Mostly zeros, small numbers and single flags: a program soon gives up on anything wilder. */
static void fill_plausibly(void *to, size_t size)
{
	__u32 rarity = ONE_OF(2, 4, 16);

	for (size_t at = 0; at < size; at++) {
		__u32 kind = below(at % 4 ? 4 * rarity : rarity) ? 0 : 1 + below(4);

		((__u8 *)to)[at] = !kind ? 0 : kind <= 2 ? 1 + below(3) : kind == 3 ? 1u << below(8) : below(256);
	}
}
