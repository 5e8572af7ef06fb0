// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Time limits, and what follows a cancellation. A run counts its own work down and then polls, so
 * no timer, interrupt or other CPU is needed to end it.
 */
#include <linux/delay.h>
#include <linux/timekeeping.h>

#include "unit.h"

/* A unit of work is about one instruction. A short limit is polled often enough to be kept. */
#define KOPS_MAX_COUNTDOWN 131072
#define KOPS_LIMIT_NS_PER_UNIT 64

int kops_make_controls(struct kops_unit *unit, const struct kops_bind *request)
{
	const struct kops_table *table = unit->table;
	u64 limit = request->time_limit_ns;

	if (limit < KOPS_MIN_TIME_LIMIT_NS || limit > KOPS_MAX_TIME_LIMIT_NS ||
	    request->on_cancel > KOPS_CONTINUE)
		return -EINVAL;
	unit->controls = kcalloc(table->program_count, sizeof(*unit->controls), GFP_KERNEL);
	if (!unit->controls)
		return -ENOMEM;
	for (u32 i = 0; i < table->program_count; i++)
		unit->controls[i] = (struct kops_control){
			.countdown = min_t(u64, limit / KOPS_LIMIT_NS_PER_UNIT, KOPS_MAX_COUNTDOWN),
			.time_limit_ns = limit,
			.unit = unit,
			.on_cancel = request->on_cancel ?: table->programs[i].on_cancel,
		};
	return 0;
}

struct kops_state kops_program_state(const struct kops_control *control)
{
	/* Whoever sees a stop also sees its cause. */
	bool is_stopped = smp_load_acquire(&control->countdown) < 0;

	return (struct kops_state){
		.time_limit_ns = control->time_limit_ns,
		.cancellations = atomic64_read_acquire(&control->cancellations),
		.point = READ_ONCE(control->point),
		.on_cancel = control->on_cancel,
		.is_stopped = is_stopped,
	};
}

/* A clock that only counts ticks would never end a run that keeps interrupts off. */
bool kops_has_clock(void)
{
	u64 start;

	guard(irqsave)();
	start = ktime_get_mono_fast_ns();
	udelay(50);
	return ktime_get_mono_fast_ns() != start;
}

s64 kops_poll(const struct kops_control *control, struct kops_run *run)
{
	u64 now = ktime_get_mono_fast_ns();

	if (!run->deadline)
		run->deadline = now + control->time_limit_ns;
	else if (now >= run->deadline)
		return -1;
	cpu_relax();
	return READ_ONCE(control->countdown);
}

void kops_cancelled(struct kops_control *control, u32 point, struct kops_run *run)
{
	struct kops_unit *unit = control->unit;

	/* A stop ends the runs on other CPUs too, and those must not hide its cause. */
	if (READ_ONCE(control->countdown) >= 0)
		WRITE_ONCE(control->point, point);
	atomic64_inc_return_release(&control->cancellations);
	if (control->on_cancel == KOPS_CONTINUE)
		return;
	smp_store_release(&control->countdown, -1);
	/* The run may have left the heap half changed. */
	for (u32 i = 0; unit->heap && i < unit->table->program_count; i++)
		smp_store_release(&unit->controls[i].countdown, -1);
}
