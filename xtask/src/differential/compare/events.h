/* Collects what runs send through ring buffers and perf buffers. */
#pragma once
#include "twins.h"

#define PERF_PAGES 64

struct events {
	char bytes[1 << 20];
	size_t size;
};

static struct listener {
	struct ring_buffer *ring;
	struct perf_buffer *perf;
} listeners[SIDES][MAX_TWINS];
static struct events events[SIDES];

static int take_record(void *to, void *record, size_t size)
{
	struct events *all = to;

	if (size > sizeof(all->bytes) - all->size)
		errx(1, "one run has sent more than %zu bytes", sizeof(all->bytes));
	memcpy(all->bytes + all->size, record, size);
	all->size += size;
	return 0;
}

static void take_sample(void *to, int cpu, void *sample, __u32 size)
{
	take_record(to, &cpu, sizeof(cpu));
	take_record(to, sample, size);
}

static void listen_to(const struct twin *twin)
{
	EACH_SIDE(side) {
		struct listener *listener = &listeners[side][twin - twins];

		if (twin->info.type == BPF_MAP_TYPE_RINGBUF)
			listener->ring = ring_buffer__new(twin->fd[side], take_record, &events[side], NULL);
		else if (twin->info.type == BPF_MAP_TYPE_PERF_EVENT_ARRAY)
			listener->perf = perf_buffer__new(twin->fd[side], PERF_PAGES, take_sample, NULL, &events[side], NULL);
		else
			return;
		if (!listener->ring && !listener->perf)
			err(1, "cannot listen to the map %s", twin->name);
	}
}

/* Leaves in `events` what has come since the last call. */
static void collect_events(enum side side)
{
	events[side].size = 0;
	for (struct listener *listener = listeners[side]; listener < listeners[side] + twin_count; listener++)
		if (listener->ring)
			ring_buffer__consume(listener->ring);
		else if (listener->perf)
			perf_buffer__consume(listener->perf);
}
