/*
 * listener PINS ADDRESS PORT
 *
 * Accepts connections, hands them to offload.c, and closes them. It never sees a request.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "connection.h"

static int clients, loops, connections;
static const int yes = 1;

/* Each client's socket and its loop. The listening socket comes after them. */
static struct pollfd sockets[MAX_CONNECTIONS + 1];
static int loop_of[MAX_CONNECTIONS];

static int open_pin(const char *name)
{
	int fd = bpf_obj_get(name);

	if (fd < 0)
		err(1, "%s", name);
	return fd;
}

static __u64 cookie_of(int socket)
{
	__u64 cookie = 0;

	getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) });
	return cookie;
}

/* Binding with no name gives the socket one of its own. Once connected, it hears nobody else. */
static int connect_to_itself(int loop)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	socklen_t size = sizeof(name);

	return !bind(loop, (void *)&name, sizeof(name.sun_family)) && !getsockname(loop, (void *)&name, &size) &&
	       !connect(loop, (void *)&name, size);
}

static int hand_over(int client, int loop)
{
	static const struct connection fresh;
	__u64 client_cookie = cookie_of(client), loop_cookie = cookie_of(loop);

	return connect_to_itself(loop) && !bpf_map_update_elem(connections, &loop_cookie, &fresh, BPF_ANY) &&
	       !bpf_map_update_elem(loops, &client_cookie, &(__u64){ loop }, BPF_ANY) &&
	       !bpf_map_update_elem(clients, &loop_cookie, &(__u64){ client }, BPF_ANY) &&
	       /* This makes Linux look at what has arrived already. */
	       !setsockopt(client, SOL_SOCKET, SO_RCVLOWAT, &yes, sizeof(yes));
}

/* A socket leaves its map by itself. */
static void hang_up(int slot)
{
	bpf_map_delete_elem(connections, &(__u64){ cookie_of(loop_of[slot]) });
	close(sockets[slot].fd);
	close(loop_of[slot]);
	sockets[slot].fd = -1;
}

static void admit(int client)
{
	int slot = 0;

	while (slot < MAX_CONNECTIONS && sockets[slot].fd >= 0)
		slot++;
	if (slot == MAX_CONNECTIONS) {
		warnx("there are too many connections");
		close(client);
		return;
	}
	sockets[slot] = (struct pollfd){ .fd = client, .events = POLLRDHUP };
	loop_of[slot] = socket(AF_UNIX, SOCK_DGRAM, 0);
	if (!hand_over(client, loop_of[slot])) {
		warn("cannot hand a connection over");
		hang_up(slot);
	}
}

static int is_given_up(int slot)
{
	static struct connection connection;

	return bpf_map_lookup_elem(connections, &(__u64){ cookie_of(loop_of[slot]) }, &connection);
}

static int listen_at(const char *address, const char *port)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = htons(atoi(port)) };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

	if (!inet_pton(AF_INET, address, &name.sin_addr) || atoi(port) < 1 || atoi(port) > 65535)
		errx(2, "give an IPv4 address and a port");
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes)) || bind(fd, (void *)&name, sizeof(name)) ||
	    listen(fd, MAX_CONNECTIONS))
		err(1, "cannot listen");
	return fd;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: listener PINS ADDRESS PORT");
	if (chdir(argv[1]))
		err(1, "%s", argv[1]);
	clients = open_pin("maps/clients");
	loops = open_pin("maps/loops");
	connections = open_pin("maps/connections");
	/* The programs stay attached for as long as this process has the links. */
	if (bpf_link_create(open_pin("receive"), clients, BPF_SK_SKB_STREAM_VERDICT, NULL) < 0 ||
	    bpf_link_create(open_pin("serve"), loops, BPF_SK_SKB_STREAM_VERDICT, NULL) < 0)
		err(1, "cannot attach the programs");
	/* What an earlier listener has left. */
	for (__u64 cookie; !bpf_map_get_next_key(connections, NULL, &cookie);)
		bpf_map_delete_elem(connections, &cookie);

	int listener = listen_at(argv[2], argv[3]);

	for (int slot = 0; slot < MAX_CONNECTIONS; slot++)
		sockets[slot].fd = -1;
	sockets[MAX_CONNECTIONS] = (struct pollfd){ .fd = listener, .events = POLLIN };
	for (time_t swept = 0;;) {
		poll(sockets, MAX_CONNECTIONS + 1, 1000);
		int sweeps = time(NULL) != swept, client;

		swept = time(NULL);
		for (int slot = 0; slot < MAX_CONNECTIONS; slot++)
			if (sockets[slot].fd >= 0 && (sockets[slot].revents || (sweeps && is_given_up(slot))))
				hang_up(slot);
		if ((client = accept(listener, NULL, NULL)) >= 0)
			admit(client);
	}
}
