/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/* What an indirect branch looks like in the running kernel. */
#ifndef KOPS_CFI_BRANCH_H
#define KOPS_CFI_BRANCH_H

#include <linux/ptrace.h>
#include <linux/uaccess.h>
#include <linux/unaligned.h>

#if defined(CONFIG_X86_64) && defined(CONFIG_MITIGATION_RETPOLINE)

#include <asm/nospec-branch.h>

#define KOPS_CFI_REGISTERS 16

/* Where a trap leaves a register. */
static size_t kops_cfi_saved_at(u32 reg)
{
#define AT(name) offsetof(struct pt_regs, name)
	static const u8 places[KOPS_CFI_REGISTERS] = {
		AT(ax), AT(cx), AT(dx),	 AT(bx),  AT(sp),  AT(bp),  AT(si),  AT(di),
		AT(r8), AT(r9), AT(r10), AT(r11), AT(r12), AT(r13), AT(r14), AT(r15),
	};
#undef AT
	return places[reg];
}

enum { KOPS_CFI_CALL = 0xd0, KOPS_CFI_JUMP = 0xe0 };

/* Whether it is `call *reg` or `jmp *reg`. */
static bool kops_cfi_is_plain(const u8 *code, u8 kind, u32 reg)
{
	if (reg >= 8 && *code++ != 0x41)
		return false;
	return code[0] == 0xff && code[1] == kind + reg % 8;
}

/* Whether the code there goes on to the address in the register. */
static bool kops_cfi_is_thunk(const u8 *thunk, u32 reg)
{
	unsigned long first = (unsigned long)thunk - reg * RETPOLINE_THUNK_SIZE;
	u8 code[3];

	if (first == (unsigned long)__x86_indirect_thunk_rax)
		return true;
#ifdef CONFIG_MITIGATION_CALL_DEPTH_TRACKING
	if (first == (unsigned long)__x86_indirect_call_thunk_rax ||
	    first == (unsigned long)__x86_indirect_jump_thunk_rax)
		return true;
#endif
	/* The thunks against indirect target selection are made at boot, and have no symbols. */
	return !copy_from_kernel_nofault(code, thunk, sizeof(code)) &&
	       kops_cfi_is_plain(code, KOPS_CFI_JUMP, reg);
}

/* The site's branch through the register, or NULL. Its form depends on the mitigations. */
static void *kops_cfi_find_branch(u8 *site, u32 reg)
{
	static const u8 lfence[] = { 0x0f, 0xae, 0xe8 };
	u8 bytes[sizeof(lfence) + 6], *code = bytes;

	if (copy_from_kernel_nofault(bytes, site, sizeof(bytes)))
		return NULL;
	if (!memcmp(code, lfence, sizeof(lfence))) {
		code += sizeof(lfence);
		site += sizeof(lfence);
	}
	if (kops_cfi_is_plain(code, KOPS_CFI_CALL, reg) || kops_cfi_is_plain(code, KOPS_CFI_JUMP, reg))
		return site;

	/* Otherwise it is a direct call or jump, which a segment prefix may pad. */
	size_t opcode = code[0] == 0x2e;
	s32 distance = get_unaligned_le32(code + opcode + 1);

	if (code[opcode] != 0xe8 && code[opcode] != 0xe9)
		return NULL;
	return kops_cfi_is_thunk(site + opcode + 5 + distance, reg) ? site : NULL;
}

/*
 * A kprobe emulates a direct call with a return address 5 bytes on, whatever its length. One with a
 * prefix has 6, as have those to the thunks of r8 to r15, so it would return into its own last byte.
 */
static bool kops_cfi_is_misemulated(const u8 *branch)
{
	u8 code[2];

	return copy_from_kernel_nofault(code, branch, sizeof(code)) ||
	       (code[0] == 0x2e && code[1] == 0xe8);
}

#elif defined(CONFIG_ARM64)

#define KOPS_CFI_REGISTERS 31

static size_t kops_cfi_saved_at(u32 reg)
{
	return offsetof(struct pt_regs, regs) + reg * sizeof(u64);
}

static void *kops_cfi_find_branch(u8 *site, u32 reg)
{
	const u32 br = 0xd61f0000, links = BIT(21);
	__le32 word;

	if (!IS_ALIGNED((unsigned long)site, 4) || copy_from_kernel_nofault(&word, site, sizeof(word)))
		return NULL;
	return (le32_to_cpu(word) & ~links) == (br | reg << 5) ? site : NULL;
}

static bool kops_cfi_is_misemulated(const u8 *branch)
{
	return false;
}

#else
#error "kops_cfi needs ARM64, or x86-64 with CONFIG_MITIGATION_RETPOLINE"
#endif

#endif
