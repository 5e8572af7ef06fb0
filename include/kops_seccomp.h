/*
 * For system-call filters, whose section is "seccomp". A filter takes a struct seccomp_data and
 * returns one of seccomp's SECCOMP_RET_ values. `kopsc sandbox` applies it.
 */
#ifndef KOPS_SECCOMP_H
#define KOPS_SECCOMP_H

#include <linux/audit.h>
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/seccomp.h>

#include <bpf/bpf_helpers.h>

/* The numbers of calls are those of the machine whose headers are on the include path. */
#include <asm/unistd.h>

/* The `arch` of those numbers. ARM64's table has no call named open. */
#ifdef __NR_open
#define KOPS_ARCH AUDIT_ARCH_X86_64
#else
#define KOPS_ARCH AUDIT_ARCH_AARCH64
#endif

/* A 32-bit or x32 call has numbers of its own, so every filter must ask this first. */
static __always_inline int kops_is_native(const struct seccomp_data *call)
{
	return call->arch == KOPS_ARCH && (__u32)call->nr < 0x40000000;
}

/* Fails the call with an error number, such as EPERM. */
#define KOPS_FAIL(error) (SECCOMP_RET_ERRNO | (error))

/*
 * Allows the call once no call of another side of its group, from 0 to 63, is under way. Calls of
 * the left side may overlap each other, and so may those of the right. One that is alone overlaps
 * none of its group.
 */
#define KOPS_SERIALISE(group, side) (SECCOMP_RET_ALLOW | (side) << 8 | (group))
#define KOPS_LEFT 1
#define KOPS_RIGHT 2
#define KOPS_ALONE 3

/* Declares a value of this type for each thread. A new thread or process starts with zeros. */
#define kops_per_thread(value_type, name)                \
	struct {                                         \
		__uint(type, BPF_MAP_TYPE_TASK_STORAGE); \
		__uint(map_flags, BPF_F_NO_PREALLOC);    \
		__type(key, int);                        \
		__type(value, value_type);               \
	} name SEC(".maps")

/* The calling thread's value, or NULL if it has none and none can be made now. */
#define kops_own(name) \
	((__typeof__((name).value))bpf_task_storage_get(&(name), 0, 0, BPF_LOCAL_STORAGE_GET_F_CREATE))

#endif
