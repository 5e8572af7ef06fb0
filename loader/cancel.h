/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* Time limits, and what follows a cancellation. */
#ifndef KOPS_CANCEL_H
#define KOPS_CANCEL_H

#include "unit.h"

/* What the loader keeps of one program. Native code reads only the first word. */
struct kops_control {
	s64 countdown; /* with which a run starts; negative once the program is stopped */
	u64 time_limit_ns;
	struct kops_unit *unit;
	enum kops_on_cancel on_cancel;
	/* Every run reads the line above, so what changes lies apart. */
	atomic64_t cancellations ____cacheline_aligned;
	u32 point;
};

/* The start of the record that native code keeps of a run. */
struct kops_run {
	s64 countdown;
	u64 deadline; /* 0 until the first poll */
};

int kops_make_controls(struct kops_unit *unit, const struct kops_bind *request);
struct kops_program_state kops_program_state(const struct kops_control *control);
bool kops_has_clock(void);

/* Native code calls these, in any context. */
s64 kops_poll(const struct kops_control *control, struct kops_run *run);
void kops_cancelled(struct kops_control *control, u32 point, struct kops_run *run);

#endif
