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
/* A reserve that grows with the heap's use. */
#define KOPS_GROWING_RESERVE (~0ULL)

/* What follows a cancellation. The default is in the module's table, for each program. */
enum kops_on_cancel { KOPS_DEFAULT, KOPS_STOP, KOPS_CONTINUE };

/* Fills a module's imports. A module is bound once. */
struct kops_bind {
	char module[KOPS_NAME_BYTES];
	__u64 maps; /* __s32[map_count]: descriptors, or -1 for a map that no import names */
	__u64 probes; /* __s32[import_count]: for each helper, a program that calls it */
	__u32 map_count;
	__u32 import_count;
	__u64 time_limit_ns; /* of one run */
	__u64 reserve; /* how many bytes of the heap get memory before they are asked for */
	__u32 on_cancel;
	__s32 supplier; /* with a heap, a program that takes a `struct kops_order` */
};

/*
 * The context of a supplier: a sleepable BPF_PROG_TYPE_SYSCALL that passes these on to
 * bpf_arena_alloc_pages(), and returns 1 if that succeeds and otherwise 0.
 */
struct kops_order {
	__u64 address;
	__u64 pages;
};

/* Lets the calling thread load one stub for a program of a bound module, once. */
struct kops_admit {
	char module[KOPS_NAME_BYTES];
	__u32 program; /* its index in the module's table */
	__u32 kfunc_id; /* the BTF id of its entry */
};

/* Bytes that the loader keeps beside a module and never reads. */
struct kops_note {
	char module[KOPS_NAME_BYTES];
	__u64 bytes;
	__u64 size;
};

/* A loaded program. */
struct kops_stub {
	__u32 fd;
	__u32 type;
};

/* Bytes for the fixed part of a bound module's heap. */
struct kops_write {
	char module[KOPS_NAME_BYTES];
	__u64 bytes;
	__u64 size;
	__u64 offset;
};

struct kops_program_state {
	__u64 time_limit_ns;
	__u64 cancellations;
	__u32 point; /* 0, or that of the last cancellation before it was stopped */
	__u16 on_cancel;
	__u16 is_stopped;
};

/* In bytes. */
struct kops_heap_state {
	__u64 used;
	__u64 supplied;
	__u64 is_starved; /* whether the last try to add memory failed */
};

/* Where to put the state of a bound module. */
struct kops_query {
	char module[KOPS_NAME_BYTES];
	__u64 heap; /* struct kops_heap_state */
	__u64 programs; /* struct kops_program_state[program_count] */
	__u64 program_count;
};

#define KOPS_IOCTL 0xEB
#define KOPS_BIND _IOW(KOPS_IOCTL, 1, struct kops_bind)
#define KOPS_ADMIT _IOW(KOPS_IOCTL, 2, struct kops_admit)
#define KOPS_SET_NOTE _IOW(KOPS_IOCTL, 3, struct kops_note)
/* Copies as much of the note as fits, and returns its whole size. */
#define KOPS_GET_NOTE _IOW(KOPS_IOCTL, 4, struct kops_note)
/* Returns how many references the program has besides the given descriptor. */
#define KOPS_COUNT_USERS _IOW(KOPS_IOCTL, 5, struct kops_stub)
#define KOPS_WRITE_HEAP _IOW(KOPS_IOCTL, 6, struct kops_write)
#define KOPS_GET_STATE _IOW(KOPS_IOCTL, 7, struct kops_query)

#endif
