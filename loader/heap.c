// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Gives a heap its memory. A run cannot sleep, so it only says how much it wants, and a worker
 * keeps a watermark ahead of that.
 */
#include <linux/kthread.h>
#include <linux/sched/signal.h>

#include "heap.h"

/* How much memory is added at once. */
#define KOPS_STEP SZ_256K
/* A growing reserve is an eighth of the use, within these bounds. */
#define KOPS_MIN_RESERVE SZ_8M
#define KOPS_MAX_RESERVE SZ_64M
/* How long the worker rests after it has found no memory. */
#define KOPS_REST (HZ / 10)

/* Where the watermark should be. */
static u64 kops_goal(const struct kops_heap *heap)
{
	u64 wanted = atomic64_read(&heap->wanted), reserve = READ_ONCE(heap->reserve);

	if (reserve == KOPS_GROWING_RESERVE)
		reserve = clamp_t(u64, wanted / 8, KOPS_MIN_RESERVE, KOPS_MAX_RESERVE);
	return min(round_up(wanted + reserve, KOPS_STEP), heap->layout.usable.end);
}

/* What runs do */

static void kops_kick(struct kops_heap *heap)
{
	if (!test_and_set_bit(0, &heap->is_kicked))
		irq_work_queue(&heap->kick);
}

void kops_want(struct kops_heap *heap, u64 end)
{
	s64 wanted = atomic64_read(&heap->wanted);

	/* Memory would not help such a request. */
	if (end > heap->layout.usable.end)
		return;
	while (end > wanted && !atomic64_try_cmpxchg(&heap->wanted, &wanted, end))
		;
	if (READ_ONCE(heap->watermark) < kops_goal(heap))
		kops_kick(heap);
}

void kops_wish(struct kops_heap *heap, u32 first_page, u32 pages)
{
	WRITE_ONCE(heap->wish, (u64)first_page << 32 | pages);
	kops_kick(heap);
}

u64 kops_supply(const struct kops_control *control, u64 end)
{
	struct kops_heap *heap = control->unit->heap;

	kops_want(heap, end);
	return smp_load_acquire(&heap->watermark);
}

/* What the worker does */

/* Counts pages that have just got memory, and lets runs allocate those that hold no variable. */
static void kops_record(struct kops_heap *heap, struct kops_range range)
{
	struct kops_range fixed = heap->layout.fixed;

	WRITE_ONCE(heap->supplied, heap->supplied + range.end - range.start);
	for (u64 at = range.start; heap->busy && at < range.end; at += PAGE_SIZE)
		if (at < fixed.start || at >= fixed.end)
			clear_bit_unlock(PHYS_PFN(at), heap->busy);
}

/* The first page of a range that has memory, or the range's end. */
static u64 kops_next_page(const struct kops_heap *heap, struct kops_range range)
{
	while (range.start < range.end && !kops_has_page(&heap->arena, range.start))
		range.start += PAGE_SIZE;
	return range.start;
}

static bool kops_should_give_up(void)
{
	return current->flags & PF_KTHREAD ? kthread_should_stop() : fatal_signal_pending(current);
}

/* A process that touches a page gives it memory too, and may do so at any time. */
static int kops_fill(struct kops_heap *heap, struct kops_range range)
{
	while (range.start < range.end) {
		struct kops_range hole = { range.start, min(range.start + KOPS_STEP, range.end) };

		if (kops_should_give_up())
			return -EINTR;
		cond_resched();
		hole.end = kops_next_page(heap, hole);
		if (hole.start == hole.end) {
			range.start += PAGE_SIZE;
		} else if (!kops_add_pages(&heap->arena, hole)) {
			kops_record(heap, hole);
			range.start = hole.end;
		} else if (kops_next_page(heap, hole) == hole.end) {
			return -ENOMEM;
		}
	}
	return 0;
}

static int kops_catch_up(struct kops_heap *heap)
{
	u64 wish = xchg(&heap->wish, 0), first = PFN_PHYS(upper_32_bits(wish));
	int error = kops_fill(heap, (struct kops_range){ first, first + PFN_PHYS((u32)wish) });

	while (!error && heap->watermark < kops_goal(heap)) {
		u64 end = min(round_up(heap->watermark + 1, KOPS_STEP), heap->layout.usable.end);

		error = kops_fill(heap, (struct kops_range){ heap->watermark, end });
		if (!error)
			smp_store_release(&heap->watermark, end);
	}
	return error;
}

static int kops_work(void *data)
{
	struct kops_heap *heap = data;

	for (;;) {
		wait_event_idle(heap->idle, test_bit(0, &heap->is_kicked) || kthread_should_stop());
		if (kthread_should_stop())
			return 0;
		/* What a run asks for from here on, it kicks for again. */
		clear_bit(0, &heap->is_kicked);
		smp_mb__after_atomic();
		WRITE_ONCE(heap->is_starved, kops_catch_up(heap));
		if (heap->is_starved)
			schedule_timeout_idle(KOPS_REST);
	}
}

/* A run may be in an NMI, or hold a lock of the scheduler, so it cannot wake the worker itself. */
static void kops_wake_worker(struct irq_work *kick)
{
	wake_up(&container_of(kick, struct kops_heap, kick)->idle);
}

/* What the device does */

static int kops_start_heap(struct kops_heap *heap, const char *name)
{
	struct kops_range usable = heap->layout.usable, fixed = heap->layout.fixed;
	int error;

	if (fixed.start < usable.start || fixed.start > fixed.end || fixed.end > usable.end ||
	    !PAGE_ALIGNED(usable.start | usable.end | fixed.start | fixed.end))
		return -EINVAL;
	if (heap->layout.kind == KOPS_PAGE_HEAP) {
		size_t bytes = bitmap_size(PHYS_PFN(usable.end));

		heap->busy = kvmalloc(bytes, GFP_KERNEL_ACCOUNT);
		if (!heap->busy)
			return -ENOMEM;
		memset(heap->busy, 0xff, bytes);
	}
	heap->watermark = usable.start + PAGE_SIZE;
	kops_record(heap, (struct kops_range){ usable.start, heap->watermark });
	atomic64_set(&heap->wanted, fixed.start == usable.start ? fixed.end : usable.start);
	error = kops_fill(heap, fixed) ?: kops_catch_up(heap);
	if (error)
		return error;
	heap->worker = kthread_run(kops_work, heap, "kops/%s", name);
	if (IS_ERR(heap->worker))
		return PTR_ERR(heap->worker);
	/* It must get a CPU at once, even the one on which a burst of runs is using up the reserve. */
	sched_set_fifo_low(heap->worker);
	return 0;
}

/* After a failure the caller puts any heap that the unit has. */
int kops_get_heap(struct kops_unit *unit, const struct kops_bind *request)
{
	const struct kops_heap_layout *layout = &unit->table->heap;
	struct bpf_map *map = unit->maps[unit->table->heap_map];
	struct kops_unit *other;
	struct kops_heap *heap;

	if (request->reserve > SZ_4G && request->reserve != KOPS_GROWING_RESERVE)
		return -EINVAL;
	list_for_each_entry(other, &kops_units, link) {
		if (!other->heap || other->heap->arena.map != map)
			continue;
		if (memcmp(&other->heap->layout, layout, sizeof(*layout)))
			return -EXDEV;
		unit->heap = other->heap;
		unit->heap->units++;
		WRITE_ONCE(unit->heap->reserve, request->reserve);
		return 0;
	}
	heap = kzalloc(sizeof(*heap), GFP_KERNEL_ACCOUNT);
	if (!heap)
		return -ENOMEM;
	*heap = (struct kops_heap){ .layout = *layout, .reserve = request->reserve, .units = 1 };
	init_irq_work(&heap->kick, kops_wake_worker);
	init_waitqueue_head(&heap->idle);
	unit->heap = heap;
	return kops_open_arena(&heap->arena, map, request->supplier, layout->usable) ?:
	       kops_start_heap(heap, unit->module->name);
}

void kops_put_heap(struct kops_heap *heap)
{
	if (--heap->units)
		return;
	irq_work_sync(&heap->kick);
	if (!IS_ERR_OR_NULL(heap->worker))
		kthread_stop(heap->worker);
	unregister_kprobe(&heap->arena.keeper); /* which ignores one that is not registered */
	if (!IS_ERR_OR_NULL(heap->arena.supplier))
		bpf_prog_put(heap->arena.supplier);
	kvfree(heap->busy);
	kfree(heap);
}

long kops_write_heap(struct kops_heap *heap, const struct kops_buffer *request)
{
	u64 start = request->place;

	if (!heap || start < heap->layout.fixed.start || start > heap->layout.fixed.end ||
	    request->size > min_t(u64, heap->layout.fixed.end - start, INT_MAX))
		return -EINVAL;
	if (copy_from_user(heap->arena.memory + start, u64_to_user_ptr(request->bytes), request->size))
		return -EFAULT;
	return 0;
}

void kops_heap_state(const struct kops_heap *heap, struct kops_state *state)
{
	struct kops_range usable = heap->layout.usable;
	u64 wanted = atomic64_read(&heap->wanted), watermark = READ_ONCE(heap->watermark);

	state->used = min(wanted, watermark) - usable.start;
	state->supplied = READ_ONCE(heap->supplied);
	state->is_starved = READ_ONCE(heap->is_starved);
	if (heap->busy) {
		u64 spare = usable.end - PFN_PHYS(bitmap_weight(heap->busy, PHYS_PFN(usable.end)));

		state->used = state->supplied - min(spare, state->supplied);
	}
}
