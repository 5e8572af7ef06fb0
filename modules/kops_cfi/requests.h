/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/*
 * The requests that /dev/kops_cfi takes. Each needs CAP_SYS_MODULE. A request's number includes the
 * size of its argument, so a changed argument is a new request.
 */
#ifndef KOPS_CFI_REQUESTS_H
#define KOPS_CFI_REQUESTS_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define KOPS_CFI_MAX_SITES (1 << 17)
#define KOPS_CFI_LOG_BITS 15
#define KOPS_CFI_LOG_SLOTS (1 << KOPS_CFI_LOG_BITS)

/* Whether a site is checked, or why it is not. */
enum kops_cfi_coverage {
	KOPS_CFI_COVERED,
	KOPS_CFI_BLACKLISTED, /* the kernel takes no kprobe there */
	KOPS_CFI_UNTRACED, /* its function is closed to the tracer */
	KOPS_CFI_OTHER_INSTRUCTION, /* it is no branch through that register */
	KOPS_CFI_OWN, /* it lies in this module or in the loader */
	KOPS_CFI_GONE, /* its module has been removed */
	KOPS_CFI_PREFIXED, /* it is a call that a kprobe would get wrong */
};

struct kops_cfi_site {
	__u64 address;
	__u32 reg; /* the number by which instructions name it */
	__u32 coverage; /* only the module sets it */
};

/* A slot of the log. It is free while `count` is 0. */
struct kops_cfi_edge {
	__u64 source;
	__u64 inverse_target; /* ~target, so that a call to 0 can be told from a free slot */
	__u64 count;
};

/* Counts start at 0 with each attachment, and outlast it. */
struct kops_cfi_state {
	__u64 checked, logged;
	__u64 dropped; /* of those logged, the calls for which the log had no slot */
	__u64 unchecked; /* calls made while the same CPU was handling a kprobe */
	__u32 program_id; /* 0 while nothing is attached */
	__u32 site_count;
};

struct kops_cfi_request {
	__u64 items; /* an array of the caller's */
	__u32 count; /* its length */
	__s32 program; /* the descriptor of a policy's stub */
};

#define KOPS_CFI_IOCTL 0xEB
#define KOPS_CFI_REQUEST(number) _IOW(KOPS_CFI_IOCTL, number, struct kops_cfi_request)
/* Takes sites and a program. It fails with EDOM if no site can be covered. */
#define KOPS_CFI_ATTACH KOPS_CFI_REQUEST(0x40)
#define KOPS_CFI_SWAP KOPS_CFI_REQUEST(0x41) /* takes a program */
#define KOPS_CFI_DETACH KOPS_CFI_REQUEST(0x42)
#define KOPS_CFI_GET_STATE KOPS_CFI_REQUEST(0x43) /* fills one state */
#define KOPS_CFI_GET_SITES KOPS_CFI_REQUEST(0x44) /* fills `site_count` sites */
#define KOPS_CFI_GET_LOG KOPS_CFI_REQUEST(0x45) /* fills KOPS_CFI_LOG_SLOTS edges */
#define KOPS_CFI_TAKE_LOG KOPS_CFI_REQUEST(0x46) /* the same, and starts an empty log */

#endif
