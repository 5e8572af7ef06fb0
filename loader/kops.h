/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/*
 * The requests that /dev/kops takes. Each needs CAP_SYS_MODULE. A request's number includes the
 * size of its argument, so a changed argument is a new request.
 */
#ifndef KOPS_H
#define KOPS_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define KOPS_NAME_BYTES 56
#define KOPS_MAX_NOTE_BYTES (64 << 20)
#define KOPS_MIN_TIME_LIMIT_NS 10000
#define KOPS_MAX_TIME_LIMIT_NS 1000000000
#define KOPS_GROWING_RESERVE (~0ULL) /* a reserve that grows with the heap's use */
#define KOPS_UNUSED (~0ULL) /* the address for an import of programs that get no stub */

/* What follows a cancellation. The default is in the module's table, for each program. */
enum kops_on_cancel { KOPS_DEFAULT, KOPS_STOP, KOPS_CONTINUE };

/* Fills a module's imports, once. The arrays have the lengths of those in its table. */
struct kops_bind {
	char module[KOPS_NAME_BYTES];
	__u64 maps; /* __s32[]: descriptors, or -1 for a map that nothing names */
	__u64 probes; /* __s32[]: for each program whose helpers are imported, one of its kind */
	__u64 addresses; /* __u64[]: what the kind of each import asks for */
	__u64 culprit; /* __u32: gets the index of a map or an import that is refused */
	__u64 time_limit_ns; /* of one run */
	__u64 reserve; /* how many bytes of the heap get memory before they are asked for */
	__u32 on_cancel;
	__s32 supplier; /* with a heap, a program that takes a `struct kops_order` */
	__s64 anchor; /* -1, or a program to keep. It holds the object's BTF and other modules. */
};

/* The context of a supplier, which returns whether bpf_arena_alloc_pages() gave it these pages. */
struct kops_order {
	__u64 address, pages;
};

/* Lets the calling thread load the stub of a bound module's program, until the next such request. */
struct kops_admit {
	char module[KOPS_NAME_BYTES];
	__u32 program; /* its index in the module's table */
	__u32 kfunc_id; /* the BTF id of its entry */
};

/* Some memory of the caller's. */
struct kops_buffer {
	char module[KOPS_NAME_BYTES];
	__u64 bytes, size;
	__u64 place; /* an offset in the heap, or the index of a program or an import */
};

/* A loaded program. */
struct kops_stub {
	__u32 fd, type;
};

/* Of a program, and of its heap in bytes. */
struct kops_state {
	__u64 time_limit_ns, cancellations;
	__u32 point; /* 0, or that of the last cancellation before it was stopped */
	__u16 on_cancel;
	__u8 is_stopped;
	__u8 is_starved; /* whether the last try to add memory failed */
	__u64 used, supplied;
};

#define KOPS_IOCTL 0xEB
#define KOPS_BIND _IOW(KOPS_IOCTL, 1, struct kops_bind)
#define KOPS_ADMIT _IOW(KOPS_IOCTL, 2, struct kops_admit)
/* The loader keeps a note beside a module, and never reads it. Getting it returns its whole size. */
#define KOPS_SET_NOTE _IOW(KOPS_IOCTL, 3, struct kops_buffer)
#define KOPS_GET_NOTE _IOW(KOPS_IOCTL, 4, struct kops_buffer)
/* Returns how many references the program has besides the given descriptor. */
#define KOPS_COUNT_USERS _IOW(KOPS_IOCTL, 5, struct kops_stub)
#define KOPS_WRITE_HEAP _IOW(KOPS_IOCTL, 6, struct kops_buffer) /* to its fixed part */
#define KOPS_GET_STATE _IOW(KOPS_IOCTL, 7, struct kops_buffer)
#define KOPS_SET_SYMBOL _IOW(KOPS_IOCTL, 8, struct kops_buffer) /* to `bytes`, for a stub's id */

#endif
