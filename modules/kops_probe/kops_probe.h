/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
/*
 * The requests that /dev/kops_probe takes. Each needs CAP_SYS_MODULE. An open file probes one module,
 * and closing it takes the probes away.
 */
#ifndef KOPS_PROBE_H
#define KOPS_PROBE_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define KOPS_PROBE_NAME_BYTES 56
#define KOPS_PROBE_MAX_ENTRIES 65536

/* One line at one point. Entries with the same offset share a probe. */
struct kops_probe_entry {
	__u32 offset; /* in .text */
	__u32 is_pad; /* otherwise it takes a kprobe */
	__u64 cookie; /* what bpf_get_attach_cookie() gives the handler */
};

/* Places the probes, which do nothing yet. */
struct kops_probe_place {
	char module[KOPS_PROBE_NAME_BYTES];
	__u64 entries; /* struct kops_probe_entry[], by ascending offset */
	__u32 count;
	__s32 handler; /* a kprobe program, or -1 */
};

/* What the text holds at a point. */
enum kops_probe_state { KOPS_PROBE_OFF, KOPS_PROBE_TRAP, KOPS_PROBE_JUMP, KOPS_PROBE_CALL };

/* Of one entry. The counts are final once the probes are stopped. */
struct kops_probe_reading {
	__u64 hits;
	__u64 missed; /* the hits inside another handler, at which the handler did not run */
	__u64 state;
};

#define KOPS_PROBE_IOCTL 0xEC
#define KOPS_PROBE_PLACE _IOW(KOPS_PROBE_IOCTL, 1, struct kops_probe_place)
#define KOPS_PROBE_START _IO(KOPS_PROBE_IOCTL, 2)
#define KOPS_PROBE_STOP _IO(KOPS_PROBE_IOCTL, 3)
#define KOPS_PROBE_READ _IO(KOPS_PROBE_IOCTL, 4) /* to room for a reading of each entry */

#endif
