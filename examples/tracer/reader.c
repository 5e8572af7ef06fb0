/* reader RING: prints the events of tracer.c from its pinned ring buffer, until it is killed. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <sys/wait.h>

#include "event.h"

static int print(void *context __attribute__((unused)), void *record, size_t size)
{
	const struct event *event = record;

	if (size != sizeof(*event))
		errx(1, "this is not the tracer's ring");
	printf("%s %u, child of %u: ", event->kind == EXEC ? "exec" : "exit", event->pid, event->parent);
	/* A process chooses its name, and must not get to steer the terminal. */
	for (const char *at = event->name; *at; at++)
		putchar(isprint((unsigned char)*at) ? *at : '?');
	if (event->kind == EXIT)
		printf(", %s %d after %llu ms", WIFSIGNALED(event->status) ? "signal" : "status",
		       WTERMSIG(event->status) ?: WEXITSTATUS(event->status), event->lifetime / 1000000);
	putchar('\n');
	return 0;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: reader RING");
	int fd = bpf_obj_get(argv[1]);
	struct ring_buffer *ring = fd < 0 ? NULL : ring_buffer__new(fd, print, NULL, NULL);

	if (!ring)
		err(1, "%s", argv[1]);
	setlinebuf(stdout);
	while (ring_buffer__poll(ring, -1) >= 0 || errno == EINTR)
		;
	err(1, "cannot read the ring");
}
