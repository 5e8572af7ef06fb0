/*
 * The process beside offload.c. It serves the requests that the offload passes up, from the same
 * table, and a second thread frees the items that have expired.
 *
 *   server HEAP ADDRESS [PORT [MILLISECONDS]]
 *
 * HEAP is the pin of the map `kflex_heap`. The collector rests for MILLISECONDS between its sweeps.
 */
#include <err.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>

#include <kflex_user.h>

#include "table.h"

/* Of a reply's datagram, as in Memcached. */
#define DATAGRAM_BYTES 1400
#define DATAGRAM_TEXT (DATAGRAM_BYTES - sizeof(struct frame))
/* A lock that is held for longer belongs to a process that was killed. */
#define LOCK_PATIENCE (5 * SECOND)

#define BAD_FORMAT "CLIENT_ERROR bad command line format\r\n"
#define LOCKED "SERVER_ERROR the key's bucket stays locked\r\n"

static struct kflex_heap heap;
static struct bucket *buckets;
static volatile struct counters *counters;
static atomic_ullong served, collected, items;
static atomic_int is_stopping;

static __u64 now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* The collector. */

/* Frees a bucket's expired items, and counts the others. One that is busy waits for the next sweep. */
static __u64 collect(struct bucket *bucket, __u64 time)
{
	struct item *dead = NULL, *item;
	__u64 kept = 0;

	if (!__atomic_load_n(&bucket->first, __ATOMIC_RELAXED) || !kflex_spin_trylock(&bucket->lock))
		return 0;
	for (struct item **link = &bucket->first; (item = *link);) {
		if (item->expires > time) {
			link = &item->next;
			kept++;
		} else {
			*link = item->next;
			item->next = dead;
			dead = item;
		}
	}
	kflex_spin_unlock(&bucket->lock);
	while ((item = dead)) {
		dead = item->next;
		kflex_free(&heap, item);
		collected++;
	}
	return kept;
}

static void *collector(void *rest)
{
	while (!is_stopping) {
		__u64 time = now(CLOCK_MONOTONIC), kept = 0;

		for (size_t i = 0; i < BUCKETS; i++)
			kept += collect(&buckets[i], time);
		items = kept;
		nanosleep(rest, NULL);
	}
	return NULL;
}

/* The commands. Each writes its answer, and returns the error that ends the request, or NULL. */

static struct bucket *lock(__u32 hash)
{
	struct bucket *bucket = &buckets[hash % BUCKETS];

	return kflex_spin_timedlock(&bucket->lock, LOCK_PATIENCE) ? bucket : NULL;
}

/* Puts an item in the key's place, or NULL. Returns whether a live one was there, or -1. */
static int exchange(struct text key, struct item *item)
{
	__u32 hash = hash_of(key);
	struct bucket *bucket = lock(hash);

	if (!bucket) {
		kflex_free(&heap, item);
		return -1;
	}
	struct item **link = find(bucket, key, hash, -1), *old = *link;

	if (item)
		replace(link, item);
	else if (old)
		*link = old->next;
	kflex_spin_unlock(&bucket->lock);
	int was_live = old && old->expires > now(CLOCK_MONOTONIC);

	kflex_free(&heap, old);
	return was_live;
}

static const char *get(struct text *rest, FILE *out)
{
	struct text keys = *rest, key;

	do {
		if (!is_key(take_word(rest)))
			return BAD_FORMAT;
		skip_spaces(rest);
	} while (rest->at < rest->end && *rest->at != '\r' && *rest->at != '\n');
	if (!take_newline(rest))
		return BAD_FORMAT;
	while (is_key(key = take_word(&keys))) {
		__u32 hash = hash_of(key);
		struct bucket *bucket = lock(hash);

		if (!bucket)
			return LOCKED;
		struct item *item = *find(bucket, key, hash, -1);

		if (item && item->expires > now(CLOCK_MONOTONIC))
			fwrite(item->reply, 1, item->reply_size - strlen(END), out);
		kflex_spin_unlock(&bucket->lock);
	}
	fputs(END, out);
	return NULL;
}

static __u64 deadline(__s64 expiry)
{
	__s64 left = expiry * (__s64)SECOND - (expiry > MAX_RELATIVE ? (__s64)now(CLOCK_REALTIME) : 0);

	return !expiry ? NEVER : left <= 0 ? 0 : now(CLOCK_MONOTONIC) + left;
}

static const char *set(struct text *rest, FILE *out)
{
	struct set set;
	enum problem problem = take_set(rest, &set);

	if (problem == BAD_LINE || problem == BAD_CHUNK)
		return problem == BAD_LINE ? BAD_FORMAT : "CLIENT_ERROR bad data chunk\r\n";
	struct item *item = problem == FINE ? kflex_malloc(&heap, item_size(&set)) : NULL;

	if (item) {
		memcpy(start_item(item, &set, deadline(set.expiry)), set.value.at, length_of(set.value));
		finish_item(item);
	}
	/* As in Memcached, a value that cannot be stored still ends the old one. */
	if (exchange(set.key, item) < 0)
		return LOCKED;
	if (!item)
		return problem == TOO_LARGE ? "SERVER_ERROR object too large for cache\r\n" :
					      "SERVER_ERROR out of memory storing object\r\n";
	fputs(set.is_quiet ? "" : "STORED\r\n", out);
	return NULL;
}

static const char *delete(struct text *rest, FILE *out)
{
	struct text key = take_word(rest), last = take_word(rest);
	int is_quiet = IS(last, "noreply");

	if (!is_key(key) || (length_of(last) && !is_quiet) || !take_newline(rest))
		return BAD_FORMAT;
	int was_live = exchange(key, NULL);

	if (was_live < 0)
		return LOCKED;
	fputs(is_quiet ? "" : was_live ? "DELETED\r\n" : "NOT_FOUND\r\n", out);
	return NULL;
}

static const char *stats(FILE *out)
{
	struct counters sum = { 0 };

	for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
		sum.answered += counters[cpu].answered;
		sum.backed_off += counters[cpu].backed_off;
		sum.passed += counters[cpu].passed;
	}
	fprintf(out, "STAT offload_answered %llu\r\nSTAT offload_backed_off %llu\r\nSTAT offload_passed %llu\r\n",
		sum.answered, sum.backed_off, sum.passed);
	fprintf(out, "STAT served %llu\r\nSTAT collected %llu\r\nSTAT curr_items %llu\r\n" END, served + 0,
		collected + 0, items + 0);
	return NULL;
}

static const char *run(struct text *rest, FILE *out)
{
	struct text command = take_word(rest);

	if (IS(command, "get"))
		return get(rest, out);
	if (IS(command, "set"))
		return set(rest, out);
	if (IS(command, "delete"))
		return delete(rest, out);
	if (IS(command, "stats") && take_newline(rest))
		return stats(out);
	if (!IS(command, "version") || !take_newline(rest))
		return "ERROR\r\n";
	fputs("VERSION 1.0.0\r\n", out);
	return NULL;
}

/* The socket. */

/* Sends a reply in as many datagrams as it needs, to where `message` came from. */
static void send_reply(int fd, struct msghdr message, __be16 request, char *text, size_t size)
{
	size_t total = (size + DATAGRAM_TEXT - 1) / DATAGRAM_TEXT;

	for (size_t i = 0; i < total; i++) {
		struct frame frame = { request, htons(i), htons(total), 0 };
		size_t start = i * DATAGRAM_TEXT, length = i + 1 < total ? DATAGRAM_TEXT : size - start;

		message.msg_iov = (struct iovec[]){ { &frame, sizeof(frame) }, { text + start, length } };
		message.msg_iovlen = 2;
		if (sendmsg(fd, &message, 0) < 0)
			return;
	}
}

static void serve_one(int fd)
{
	static char text[1 << 16];
	struct frame frame;
	struct sockaddr_storage client;
	struct iovec parts[] = { { &frame, sizeof(frame) }, { text, sizeof(text) } };
	struct msghdr message = {
		.msg_name = &client, .msg_namelen = sizeof(client), .msg_iov = parts, .msg_iovlen = 2
	};
	ssize_t size = recvmsg(fd, &message, 0) - (ssize_t)sizeof(frame);

	if (size < 0)
		return;
	struct text rest = { text, text + size };
	const char *error = NULL;
	char *reply;
	size_t reply_size;
	FILE *out = open_memstream(&reply, &reply_size);

	if (!out)
		return;
	if (frame.sequence || frame.total != htons(1))
		error = "SERVER_ERROR multi-packet request not supported\r\n";
	while (!error && length_of(rest))
		error = run(&rest, out);
	fputs(error ?: "", out);
	served++;
	if (!fclose(out))
		send_reply(fd, message, frame.request, reply, reply_size);
	free(reply);
}

static int listen_on(const char *address, const char *port)
{
	struct addrinfo hints = { .ai_socktype = SOCK_DGRAM }, *found;
	/* So that no signal is missed for long. */
	struct timeval wait = { .tv_sec = 1 };
	int fd, status = getaddrinfo(address, port, &hints, &found);

	if (status)
		errx(2, "%s, port %s: %s", address, port, gai_strerror(status));
	fd = socket(found->ai_family, found->ai_socktype, 0);
	if (fd < 0 || bind(fd, found->ai_addr, found->ai_addrlen) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait)))
		err(2, "%s, port %s", address, port);
	freeaddrinfo(found);
	return fd;
}

/* Neither thread may end while it holds a lock. */
static void stop(int signal)
{
	is_stopping = signal;
}

int main(int argc, char **argv)
{
	const char *period = argc > 4 ? argv[4] : "1000";
	__s64 milliseconds = number_of((struct text){ period, period + strlen(period) });
	struct timespec rest = { milliseconds / 1000, milliseconds % 1000 * 1000000 };
	pthread_t thread;

	if (argc < 3 || argc > 5 || milliseconds < 0)
		errx(2, "usage: server HEAP ADDRESS [PORT [MILLISECONDS]]");
	if (kflex_open(&heap, argv[1]) ||
	    !(buckets = kflex_global(&heap, "buckets", BUCKETS * sizeof(*buckets))) ||
	    !(counters = kflex_global(&heap, "counters", MAX_CPUS * sizeof(*counters))))
		errx(2, "%s", heap.error);
	if (!heap.base)
		errx(2, "the server follows the table's pointers, so compile without --no-translate");
	int fd = listen_on(argv[2], argc > 3 ? argv[3] : "11211");

	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	signal(SIGHUP, stop);
	if ((errno = pthread_create(&thread, NULL, collector, &rest)))
		err(2, "cannot start the collector");
	while (!is_stopping)
		serve_one(fd);
	pthread_kill(thread, SIGTERM);
	pthread_join(thread, NULL);
	return 0;
}
