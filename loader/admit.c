// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/* Offers each entry of a module as a kfunc, and lets only one stub call it. */
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/filter.h>

#include "unit.h"

/* What one open file allows: that `task` loads one stub. */
struct kops_ticket {
	struct list_head link;
	struct task_struct *task;
	struct kops_program program;
	u32 kfunc_id;
	const struct bpf_prog *stub; /* only ever compared */
};

static LIST_HEAD(kops_tickets);

/* A stub hands its own context to the entry, and returns what the entry does. */
static bool kops_is_stub(const struct bpf_prog *prog, const struct kops_ticket *ticket)
{
	const struct kops_program *program = &ticket->program;
	const struct bpf_insn stub[] = {
		BPF_RAW_INSN(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_KFUNC_CALL, 1, ticket->kfunc_id),
		BPF_EXIT_INSN(),
	};

	return prog->len == ARRAY_SIZE(stub) && !memcmp(prog->insnsi, stub, sizeof(stub)) &&
	       prog->type == program->type && prog->expected_attach_type == program->attach_type &&
	       prog->aux->xdp_has_frags == !!(program->flags & BPF_F_XDP_HAS_FRAGS) &&
	       !prog->sleepable && !bpf_prog_is_dev_bound(prog->aux);
}

/* The verifier asks this, maybe several times, of each program that calls an entry. */
static int kops_filter(const struct bpf_prog *prog, u32 kfunc_id)
{
	struct kops_ticket *ticket;

	guard(mutex)(&kops_lock);
	list_for_each_entry(ticket, &kops_tickets, link) {
		if (ticket->task != current || (ticket->stub && ticket->stub != prog))
			continue;
		if (kops_is_stub(prog, ticket) && capable(CAP_SYS_MODULE)) {
			ticket->stub = prog;
			return 0;
		}
	}
	return -EACCES;
}

/* The kernel copies the set, and drops the copy with the module's BTF. */
int kops_offer_entries(struct module *module, const struct kops_table *table)
{
	struct btf_kfunc_id_set entries = { .owner = module, .filter = kops_filter };
	int error;

	entries.set = kzalloc(struct_size(entries.set, pairs, table->program_count), GFP_KERNEL);
	if (!entries.set)
		return -ENOMEM;
	entries.set->cnt = table->program_count;
	entries.set->flags = BTF_SET8_KFUNCS;
	for (u32 i = 0; i < table->program_count; i++)
		entries.set->pairs[i].id = table->programs[i].btf_id;
	error = register_btf_kfunc_id_set(BPF_PROG_TYPE_UNSPEC, &entries);
	kfree(entries.set);
	return error;
}

long kops_admit(struct file *file, struct kops_unit *unit, const struct kops_admit *request)
{
	struct kops_ticket *ticket;

	if (!unit->maps || request->program >= unit->table->program_count)
		return -EINVAL;
	if (file->private_data || unit->admitted[request->program])
		return -EBUSY;
	ticket = kzalloc(sizeof(*ticket), GFP_KERNEL);
	if (!ticket)
		return -ENOMEM;
	ticket->task = get_task_struct(current);
	ticket->program = unit->table->programs[request->program];
	ticket->kfunc_id = request->kfunc_id;
	list_add(&ticket->link, &kops_tickets);
	unit->admitted[request->program] = true;
	file->private_data = ticket;
	return 0;
}

void kops_drop_ticket(struct file *file)
{
	struct kops_ticket *ticket = file->private_data;

	if (!ticket)
		return;
	scoped_guard(mutex, &kops_lock)
		list_del(&ticket->link);
	put_task_struct(ticket->task);
	kfree(ticket);
}
