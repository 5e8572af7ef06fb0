// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/* What a module calls as it comes and goes, and what its file assumes of the kernel. */
#include "unit.h"

#ifdef CONFIG_ARM64
#include <asm/alternative.h>
#include <asm/asm-extable.h>
#include <asm/virt.h>
#else
#include <asm/extable_fixup_types.h>
#endif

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

static_assert(KOPS_NAME_BYTES == MODULE_NAME_LEN);

/* A module's exception entries only move the program counter. */
static_assert(sizeof(struct exception_table_entry) == 12);
#ifdef CONFIG_ARM64
static_assert(EX_TYPE_KACCESS_ERR_ZERO == 3 && (EX_DATA_REG_ERR | EX_DATA_REG_ZERO) == 0x3ff);
#else
static_assert(EX_TYPE_DEFAULT == 1);
#endif

DEFINE_MUTEX(kops_lock);
LIST_HEAD(kops_units);

struct kops_unit *kops_find(const char *name)
{
	struct kops_unit *unit;

	list_for_each_entry(unit, &kops_units, link)
		if (!strncmp(unit->module->name, name, KOPS_NAME_BYTES))
			return unit;
	return NULL;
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
	unit = kzalloc(sizeof(*unit), GFP_KERNEL);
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
	kops_drop_ticket(unit);
	kops_unbind(unit);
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
