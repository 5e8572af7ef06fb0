/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* What the loader keeps of a module that kopsc wrote. */
#ifndef KOPS_UNIT_H
#define KOPS_UNIT_H

#include <linux/filter.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "kops.h"
#include "table.h"

/* Of one program. Native code reads only the first word. */
struct kops_control {
	s64 countdown; /* with which a run starts; negative once the program is stopped */
	u64 time_limit_ns;
	struct kops_unit *unit;
	enum kops_on_cancel on_cancel;
	bool is_admitted;
	/* Every run reads the line above, so what changes lies apart. */
	atomic64_t cancellations ____cacheline_aligned;
	u32 point;
};

struct kops_unit {
	struct list_head link;
	struct module *module;
	const struct kops_table *table;
	void *note;
	size_t note_size;
	/* The rest is set while the unit is bound. */
	struct bpf_map **maps;
	struct kops_control *controls; /* by program */
	struct kops_heap *heap; /* if it has one */
	struct bpf_prog *anchor; /* likewise */
};

/* The start of the record that native code keeps of a run. */
struct kops_run {
	s64 countdown;
	u64 deadline; /* 0 until the first poll */
};

/* unit.c. The lock guards all units and the ticket. No module can finish leaving while it is held. */
extern struct mutex kops_lock;
extern struct list_head kops_units;
struct kops_unit *kops_find(const char *name);

/* bind.c */
long kops_bind(struct kops_unit *unit, const struct kops_bind *request);
void kops_unbind(struct kops_unit *unit);

/* admit.c */
int kops_offer_entries(struct module *module, const struct kops_table *table);
bool kops_is_of_kind(const struct bpf_prog *prog, const struct kops_program *program);
long kops_admit(struct kops_unit *unit, const struct kops_admit *request);
void kops_drop_ticket(const struct kops_unit *unit);

/* cancel.c. Native code calls the last two, in any context. */
int kops_make_controls(struct kops_unit *unit, const struct kops_bind *request);
struct kops_state kops_program_state(const struct kops_control *control);
bool kops_has_clock(void);
s64 kops_poll(const struct kops_control *control, struct kops_run *run);
void kops_cancelled(struct kops_control *control, u32 point, struct kops_run *run);

#endif
