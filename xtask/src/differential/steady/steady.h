/* What a read of /proc/steady gives. */
#pragma once
#include <linux/types.h>

#define MAX_LOOKUPS 64

struct lookup {
	__u32 map_id;
	__u8 key[60];
};
