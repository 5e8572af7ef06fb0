/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* What the loader keeps of a module that kopsc wrote. */
#ifndef KOPS_UNIT_H
#define KOPS_UNIT_H

#include <linux/bpf.h>
#include <linux/fs.h>
#include <linux/module.h>

#include "kops.h"
#include "table.h"

struct kops_unit {
	struct list_head link;
	struct module *module;
	const struct kops_table *table;
	/* These three are set while the unit is bound. */
	struct bpf_map **maps;
	struct kops_control *controls; /* by program */
	struct kops_heap *heap; /* if it has one */
	void *note;
	size_t note_size;
	bool admitted[]; /* by program */
};

/* Guards all units and tickets. A module cannot finish leaving while it is held. */
extern struct mutex kops_lock;

/* unit.c */
struct kops_unit *kops_find(const char *name);

/* bind.c */
long kops_bind(struct kops_unit *unit, const struct kops_bind *request);
void kops_unbind(struct kops_unit *unit);

/* admit.c */
int kops_offer_entries(struct module *module, const struct kops_table *table);
long kops_admit(struct file *file, struct kops_unit *unit, const struct kops_admit *request);
void kops_drop_ticket(struct file *file);

#endif
