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
#define KOPS_MAX_NOTE_BYTES (4 << 20)

/* Fills a module's imports. A module is bound once. */
struct kops_bind {
	char module[KOPS_NAME_BYTES];
	__u64 maps; /* __s32[map_count]: descriptors, or -1 for a map that no import names */
	__u64 probes; /* __s32[import_count]: for each helper, a program that calls it */
	__u32 map_count;
	__u32 import_count;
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

#define KOPS_IOCTL 0xEB
#define KOPS_BIND _IOW(KOPS_IOCTL, 1, struct kops_bind)
#define KOPS_ADMIT _IOW(KOPS_IOCTL, 2, struct kops_admit)
#define KOPS_SET_NOTE _IOW(KOPS_IOCTL, 3, struct kops_note)
/* Copies as much of the note as fits, and returns its whole size. */
#define KOPS_GET_NOTE _IOW(KOPS_IOCTL, 4, struct kops_note)
/* Returns how many references the program has besides the given descriptor. */
#define KOPS_COUNT_USERS _IOW(KOPS_IOCTL, 5, struct kops_stub)

#endif
