// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/* Offers each entry of a module as a kfunc, and lets only the stub in the module's table call it. */
#include <linux/btf_ids.h>

#include "unit.h"

/* That `task` may load one stub. */
static struct {
	struct task_struct *task;
	struct kops_unit *unit;
	u32 program, kfunc_id;
	const struct bpf_prog_aux *stub; /* only ever compared */
} kops_ticket;

/* Whether the kernel gives it the program's context. A target has no name until it is checked. */
bool kops_is_of_kind(const struct bpf_prog *prog, const struct kops_program *program)
{
	const struct bpf_prog_aux *aux = prog->aux;

	return prog->type == program->type && prog->expected_attach_type == program->attach_type &&
	       aux->xdp_has_frags == !!(program->flags & BPF_F_XDP_HAS_FRAGS) &&
	       prog->sleepable == !!(program->flags & BPF_F_SLEEPABLE) &&
	       !bpf_prog_is_dev_bound(aux) && !aux->dst_prog &&
	       !strcmp(aux->attach_func_name ?: program->target, program->target);
}

/* The verifier has put the address of each map in the place of its index. */
static bool kops_has_code(const struct bpf_prog *prog, const struct kops_program *program)
{
	struct bpf_map **maps = kops_ticket.unit->maps;

	if (prog->len != program->stub_length)
		return false;
	for (u32 i = 0; i < prog->len; i++) {
		struct bpf_insn want = program->stub[i];

		if (want.code == (BPF_JMP | BPF_CALL) && want.src_reg == BPF_PSEUDO_KFUNC_CALL)
			want.imm = kops_ticket.kfunc_id;
		else if (want.code == (BPF_LD | BPF_IMM | BPF_DW))
			want.imm = lower_32_bits((u64)maps[want.imm]);
		else if (!want.code)
			want.imm = upper_32_bits((u64)maps[program->stub[i - 1].imm]);
		if (memcmp(&want, &prog->insnsi[i], sizeof(want)))
			return false;
	}
	return true;
}

/* Records of the stub what the verifier would have of the program. Nothing else can see it yet. */
static void kops_prepare(struct bpf_prog *prog, const struct kops_program *program)
{
	prog->cb_access = !!(program->traits & BIT(KOPS_CB_ACCESS));
	prog->dst_needed = !!(program->traits & BIT(KOPS_DST_NEEDED));
	prog->kprobe_override = !!(program->traits & BIT(KOPS_OVERRIDES));
	prog->call_get_stack = !!(program->traits & BIT(KOPS_GETS_STACK));
	prog->call_get_func_ip = !!(program->traits & BIT(KOPS_GETS_FUNC_IP));
	prog->enforce_expected_attach_type = !!(program->traits & BIT(KOPS_KEEPS_ATTACH_TYPE));
	prog->aux->max_ctx_offset = program->context_bytes;
	prog->aux->max_tp_access = prog->aux->max_rdwr_access = program->buffer_bytes;
	prog->aux->max_rdonly_access = program->key_bytes;
#ifndef KOPS_NO_SLEEPABLE_CALLBACKS
	if (!(program->traits & BIT(KOPS_SLEEPS_IN_CALLBACK)) || bpf_prog_runs_sleepable(prog))
		return;
	/* The kernel takes one from each map's count as the stub goes. Too high a count is safe. */
	prog->aux->sleepable_async_cb = true;
	for (u32 i = 0; i < program->stub_length; i++)
		if (program->stub[i].code == (BPF_LD | BPF_IMM | BPF_DW))
			atomic64_inc(&kops_ticket.unit->maps[program->stub[i].imm]->sleepable_refcnt);
#endif
}

/* The verifier asks this of each call to an entry: before it checks the target, and again after. */
static int kops_filter(const struct bpf_prog *prog, u32 kfunc_id)
{
	const struct kops_program *program;
	const struct kops_table *table;

	guard(mutex)(&kops_lock);
	if (kops_ticket.task != current || !capable(CAP_SYS_MODULE))
		return -EACCES;
	table = kops_ticket.unit->table;
	program = &table->programs[kops_ticket.program];
	if (!kops_is_of_kind(prog, program) || !kops_has_code(prog, program) ||
	    (kops_ticket.stub && kops_ticket.stub != prog->aux))
		return -EACCES;
	if (prog->aux->attach_btf_id && !prog->aux->attach_func_name)
		return 0;
	kops_ticket.stub = prog->aux;
	kops_prepare((struct bpf_prog *)prog, program);
	for (u32 i = 0; i < table->import_count; i++)
		if (table->imports[i].kind == KOPS_AUX && table->imports[i].program == kops_ticket.program)
			table->imports[i].cell = prog->aux;
	return 0;
}

/* The kernel copies the set, and drops the copy with the module's BTF. */
int kops_offer_entries(struct module *module, const struct kops_table *table)
{
	struct btf_id_set8 *set __free(kfree) =
		kzalloc(struct_size(set, pairs, table->program_count), GFP_KERNEL);
	struct btf_kfunc_id_set entries = { .owner = module, .set = set, .filter = kops_filter };

	if (!set)
		return -ENOMEM;
	set->cnt = table->program_count;
	set->flags = BTF_SET8_KFUNCS;
	for (u32 i = 0; i < table->program_count; i++)
		set->pairs[i].id = table->programs[i].btf_id;
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_UNSPEC, &entries);
}

long kops_admit(struct kops_unit *unit, const struct kops_admit *request)
{
	if (!unit->maps || request->program >= unit->table->program_count)
		return -EINVAL;
	if (unit->controls[request->program].is_admitted)
		return -EBUSY;
	unit->controls[request->program].is_admitted = true;
	kops_drop_ticket(kops_ticket.unit);
	kops_ticket = (typeof(kops_ticket)){ get_task_struct(current), unit, request->program,
					     request->kfunc_id };
	return 0;
}

void kops_drop_ticket(const struct kops_unit *unit)
{
	if (!unit || unit != kops_ticket.unit)
		return;
	put_task_struct(kops_ticket.task);
	memset(&kops_ticket, 0, sizeof(kops_ticket));
}
