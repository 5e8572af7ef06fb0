// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * The loader for the modules that kopsc writes.
 *
 * It offers each entry of a module as a kfunc of that module, binds the module's imports, and
 * admits one stub program for each entry. A stub calls its entry directly, so no code of this file
 * runs for a packet. The kernel keeps a module while any program that calls its kfuncs exists.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/filter.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/static_call.h>
#include <linux/uaccess.h>
#ifdef CONFIG_ARM64
#include <asm/alternative.h>
#include <asm/virt.h>
#endif

#include "kops.h"

#if defined(CONFIG_X86_64) && defined(CONFIG_HAVE_STATIC_CALL_INLINE)
#elif defined(CONFIG_ARM64) && !defined(CONFIG_CPU_BIG_ENDIAN)
#else
#error "kops needs x86-64 with inline static calls, or little-endian ARM64"
#endif
#ifndef CONFIG_DEBUG_INFO_BTF_MODULES
#error "kops needs CONFIG_DEBUG_INFO_BTF_MODULES"
#endif
#ifdef CONFIG_CFI_CLANG
#error "native code has no kCFI hashes"
#endif

/* The table in a module. docs/module-format.md describes it. */

#define KOPS_TABLE_VERSION 1
#define KOPS_NO_LOCK U32_MAX
#define KOPS_MAP_ANY_SIZE BIT(0)

struct kops_program {
	u32 btf_id;
	u32 type;
	u32 attach_type;
	u32 flags;
};

struct kops_map {
	u32 type;
	u32 key_size;
	u32 value_size;
	u32 max_entries;
	u32 flags;
	u32 lock_offset;
	u64 extra;
	u64 leeway;
};

enum kops_import_kind { KOPS_MAP = 1, KOPS_STORAGE, KOPS_HELPER, KOPS_MAP_OP };

struct kops_import {
	u32 kind;
	u32 map;
	u32 helper;
	u32 program_type;
	union {
		void *cell;
		struct static_call_key key;
		u64 room[2];
	};
};

struct kops_table {
	u32 version;
	u32 program_count;
	u32 map_count;
	u32 import_count;
	const struct kops_program *programs;
	const struct kops_map *maps;
	struct kops_import *imports;
};

static_assert(sizeof(struct kops_import) == 32);
static_assert(sizeof(struct kops_map) == 40);
static_assert(KOPS_NAME_BYTES == MODULE_NAME_LEN);

/* A module that kopsc wrote. */
struct kops_unit {
	struct list_head link;
	struct module *module;
	const struct kops_table *table;
	struct bpf_map **maps; /* set once the unit is bound */
	void *note;
	size_t note_size;
	bool admitted[]; /* by program */
};

/* What one open file allows: that `task` loads one stub. */
struct kops_ticket {
	struct list_head link;
	struct task_struct *task;
	struct kops_program program;
	u32 kfunc_id;
	const struct bpf_prog *stub; /* only ever compared */
};

/* Guards both lists and all that is on them. A module cannot finish leaving while it is held. */
static DEFINE_MUTEX(kops_lock);
static LIST_HEAD(kops_units);
static LIST_HEAD(kops_tickets);

/* Admitting stubs */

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

static long kops_admit(struct file *file, struct kops_unit *unit, const struct kops_admit *request)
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

/* Binding */

static bool kops_map_matches(const struct bpf_map *map, const struct kops_map *want)
{
	const struct btf_record *record = map->record;
	bool fields_match = want->lock_offset == KOPS_NO_LOCK;

	if (!IS_ERR_OR_NULL(record))
		fields_match = record->field_mask == BPF_SPIN_LOCK &&
			       record->spin_lock_off == want->lock_offset;
	/* A map that lives on a device has the type of a host's map, but none of its operations. */
	return fields_match && map->ops->map_lookup_elem && map->map_type == want->type &&
	       map->key_size == want->key_size && map->value_size == want->value_size &&
	       (map->max_entries == want->max_entries || want->leeway & KOPS_MAP_ANY_SIZE) &&
	       map->map_flags == want->flags && map->map_extra == want->extra;
}

static void kops_put_maps(struct bpf_map **maps, u32 count)
{
	for (u32 i = 0; maps && i < count; i++)
		if (maps[i])
			bpf_map_put(maps[i]);
	kvfree(maps);
}

static int kops_get_maps(const struct kops_table *table, const s32 __user *fds,
			 struct bpf_map **maps)
{
	for (u32 i = 0; i < table->map_count; i++) {
		struct bpf_map *map;
		s32 fd;

		if (get_user(fd, fds + i))
			return -EFAULT;
		if (fd == -1)
			continue;
		map = bpf_map_get(fd);
		if (IS_ERR(map))
			return PTR_ERR(map);
		maps[i] = map;
		if (!kops_map_matches(map, &table->maps[i]))
			return -EMEDIUMTYPE;
	}
	return 0;
}

static void *kops_storage(struct bpf_map *map)
{
	struct bpf_array *array = container_of(map, struct bpf_array, map);

	switch (map->map_type) {
	case BPF_MAP_TYPE_ARRAY:
		return array->value;
	case BPF_MAP_TYPE_PERCPU_ARRAY:
		return array->pptrs;
	default:
		return NULL;
	}
}

static void *kops_map_op(const struct bpf_map_ops *ops, u32 helper)
{
	switch (helper) {
	case BPF_FUNC_map_lookup_elem:
		return ops->map_lookup_elem;
	case BPF_FUNC_map_update_elem:
		return ops->map_update_elem;
	case BPF_FUNC_map_delete_elem:
		return ops->map_delete_elem;
	case BPF_FUNC_map_push_elem:
		return ops->map_push_elem;
	case BPF_FUNC_map_pop_elem:
		return ops->map_pop_elem;
	case BPF_FUNC_map_peek_elem:
		return ops->map_peek_elem;
	case BPF_FUNC_map_lookup_percpu_elem:
		return ops->map_lookup_percpu_elem;
	case BPF_FUNC_redirect_map:
		return ops->map_redirect;
	default:
		return NULL;
	}
}

/*
 * A probe calls its helper straight after `r9 = r10`, and the verifier has replaced the helper's
 * number with the function for the probe's type. Where it has inlined the call instead, or has left
 * the number for the JIT to inline, the generic function does the same job.
 */
static void *kops_probed_helper(const struct bpf_prog *probe, u32 helper)
{
	const struct bpf_insn marker = BPF_MOV64_REG(BPF_REG_9, BPF_REG_10);
	const struct bpf_func_proto *generic;

	for (u32 i = 1; i < probe->len; i++) {
		const struct bpf_insn *insn = &probe->insnsi[i];

		if (memcmp(insn - 1, &marker, sizeof(marker)))
			continue;
		if (insn->code == (BPF_JMP | BPF_CALL) && insn->imm != helper)
			return insn->src_reg ? NULL : (void *)__bpf_call_base + insn->imm;
		generic = bpf_base_func_proto(helper, probe);
		return generic ? generic->func : NULL;
	}
	return NULL;
}

static void *kops_helper(const struct kops_import *import, const s32 __user *probe_fd)
{
	struct bpf_prog *probe;
	void *function;
	s32 fd;

	if (get_user(fd, probe_fd))
		return NULL;
	probe = bpf_prog_get_type(fd, import->program_type);
	if (IS_ERR(probe))
		return NULL;
	function = kops_probed_helper(probe, import->helper);
	bpf_prog_put(probe);
	return function;
}

static int kops_fill(struct kops_import *import, struct bpf_map *map, const s32 __user *probe_fd)
{
	void *function = NULL;

	switch (import->kind) {
	case KOPS_MAP:
		import->cell = map;
		return import->cell ? 0 : -ENOLINK;
	case KOPS_STORAGE:
		import->cell = map ? kops_storage(map) : NULL;
		return import->cell ? 0 : -ENOLINK;
	case KOPS_HELPER:
		function = kops_helper(import, probe_fd);
		break;
	case KOPS_MAP_OP:
		function = map ? kops_map_op(map->ops, import->helper) : NULL;
		break;
	}
	if (!function)
		return -ENOLINK;
#ifdef CONFIG_X86_64
	/* Every call is a site of the key, so there is no trampoline. */
	__static_call_update(&import->key, NULL, function);
#else
	/* Every call goes through a veneer that jumps to what the cell holds. */
	import->cell = function;
#endif
	return 0;
}

/* After a failure some imports are stale, but no stub is admitted until all are filled anew. */
static long kops_bind(struct kops_unit *unit, const struct kops_bind *request)
{
	const s32 __user *probes = u64_to_user_ptr(request->probes);
	const struct kops_table *table = unit->table;
	struct bpf_map **maps;
	int error;

	if (unit->maps)
		return -EBUSY;
	if (request->map_count != table->map_count || request->import_count != table->import_count)
		return -EINVAL;
	maps = kvcalloc(table->map_count, sizeof(*maps), GFP_KERNEL);
	if (!maps)
		return -ENOMEM;
	error = kops_get_maps(table, u64_to_user_ptr(request->maps), maps);
	for (u32 i = 0; !error && i < table->import_count; i++) {
		struct kops_import *import = &table->imports[i];
		struct bpf_map *map = import->map < table->map_count ? maps[import->map] : NULL;

		error = kops_fill(import, map, probes + i);
	}
	if (error)
		kops_put_maps(maps, table->map_count);
	else
		unit->maps = maps;
	return error;
}

/* The device */

static long kops_set_note(struct kops_unit *unit, const struct kops_note *request)
{
	void *note;

	if (request->size > KOPS_MAX_NOTE_BYTES)
		return -E2BIG;
	note = vmemdup_user(u64_to_user_ptr(request->bytes), request->size);
	if (IS_ERR(note))
		return PTR_ERR(note);
	kvfree(unit->note);
	unit->note = note;
	unit->note_size = request->size;
	return 0;
}

static long kops_get_note(const struct kops_unit *unit, const struct kops_note *request)
{
	size_t size = min_t(u64, request->size, unit->note_size);

	if (size && copy_to_user(u64_to_user_ptr(request->bytes), unit->note, size))
		return -EFAULT;
	return unit->note_size;
}

static long kops_count_users(const struct kops_stub *request)
{
	struct bpf_prog *prog = bpf_prog_get_type(request->fd, request->type);
	long users;

	if (IS_ERR(prog))
		return PTR_ERR(prog);
	/* One reference is the descriptor's, and one is this function's. */
	users = atomic64_read(&prog->aux->refcnt) - 2;
	bpf_prog_put(prog);
	return clamp(users, 0L, (long)INT_MAX);
}

static struct kops_unit *kops_find(const char *name)
{
	struct kops_unit *unit;

	list_for_each_entry(unit, &kops_units, link)
		if (!strncmp(unit->module->name, name, KOPS_NAME_BYTES))
			return unit;
	return NULL;
}

static long kops_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	union {
		char module[KOPS_NAME_BYTES];
		struct kops_bind bind;
		struct kops_admit admit;
		struct kops_note note;
		struct kops_stub stub;
	} request = {};
	struct kops_unit *unit;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	if (_IOC_TYPE(command) != KOPS_IOCTL || _IOC_SIZE(command) > sizeof(request))
		return -ENOTTY;
	if (copy_from_user(&request, (void __user *)argument, _IOC_SIZE(command)))
		return -EFAULT;
	if (command == KOPS_COUNT_USERS)
		return kops_count_users(&request.stub);

	guard(mutex)(&kops_lock);
	unit = kops_find(request.module);
	switch (command) {
	case KOPS_BIND:
		return unit ? kops_bind(unit, &request.bind) : -ENOENT;
	case KOPS_ADMIT:
		return unit ? kops_admit(file, unit, &request.admit) : -ENOENT;
	case KOPS_SET_NOTE:
		return unit ? kops_set_note(unit, &request.note) : -ENOENT;
	case KOPS_GET_NOTE:
		return unit ? kops_get_note(unit, &request.note) : -ENOENT;
	default:
		return -ENOTTY;
	}
}

static int kops_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;
	return 0;
}

static int kops_release(struct inode *inode, struct file *file)
{
	struct kops_ticket *ticket = file->private_data;

	if (ticket) {
		scoped_guard(mutex, &kops_lock)
			list_del(&ticket->link);
		put_task_struct(ticket->task);
		kfree(ticket);
	}
	return 0;
}

static const struct file_operations kops_operations = {
	.owner = THIS_MODULE,
	.open = kops_open,
	.release = kops_release,
	.unlocked_ioctl = kops_ioctl,
};

static struct miscdevice kops_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &kops_operations,
	.mode = 0600,
};
module_misc_device(kops_device);

/* What a module calls as it comes and goes */

/* The kernel copies the set, and drops the copy with the module's BTF. */
static int kops_offer_entries(struct module *module, const struct kops_table *table)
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

/* These name no type of the kernel's, so their CRCs are the same for every kernel. */
int kops_add_module(void *module, void *table);
void kops_remove_module(void *module);

int kops_add_module(void *module, void *table)
{
	const struct kops_table *contents = table;
	struct kops_unit *unit;
	int error;

	if (contents->version != KOPS_TABLE_VERSION)
		return -EPROTONOSUPPORT;
	error = kops_offer_entries(module, contents);
	if (error)
		return error;
	unit = kzalloc(struct_size(unit, admitted, contents->program_count), GFP_KERNEL);
	if (!unit)
		return -ENOMEM;
	unit->module = module;
	unit->table = contents;
	guard(mutex)(&kops_lock);
	list_add(&unit->link, &kops_units);
	return 0;
}
EXPORT_SYMBOL(kops_add_module);

void kops_remove_module(void *module)
{
	struct kops_unit *unit;

	guard(mutex)(&kops_lock);
	unit = kops_find(((struct module *)module)->name);
	list_del(&unit->link);
	kops_put_maps(unit->maps, unit->table->map_count);
	kvfree(unit->note);
	kfree(unit);
}
EXPORT_SYMBOL(kops_remove_module);

#ifdef CONFIG_ARM64
/*
 * The callback of a module's alternatives, each of which is one `mrs xN, tpidr_el1`. The number of
 * the capability that decides differs between kernels, so a module names only one that all have.
 */
static_assert((ARM64_CB_BIT | ARM64_ALWAYS_SYSTEM) == 0x8001 && sizeof(struct alt_instr) == 12);

void kops_patch_cpu_offset(void *alternative, void *original, void *updated, int count);

void kops_patch_cpu_offset(void *alternative, void *original, void *updated, int count)
{
	const u32 mrs_tpidr_el2 = 0xd53cd040, destination = 0x1f;

	if (has_vhe())
		*(u32 *)updated = mrs_tpidr_el2 | (*(u32 *)original & destination);
}
EXPORT_SYMBOL(kops_patch_cpu_offset);
#endif

MODULE_DESCRIPTION("Binds the native eBPF modules that kopsc writes");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_IMPORT_NS(BPF_INTERNAL);
