/* What the offload and the listener share. */
#ifndef CONNECTION_H
#define CONNECTION_H

#include <linux/types.h>

#define MAX_CONNECTIONS 256
#define MAX_REQUEST 16384

/* The listener makes it, and the offload deletes it to have the connection closed. */
struct connection {
	/* The start of a request whose end has yet to come. */
	__u64 size;
	char unread[MAX_REQUEST];
};

#endif
