/* What the tracer sends through its ring buffer. */
#ifndef EVENT_H
#define EVENT_H

#include <linux/types.h>

enum kind { EXEC, EXIT };

struct event {
	enum kind kind;
	__u32 pid, parent;
	/* Of an exit: as `wait` gives it, and the nanoseconds since the process was forked. */
	__u32 status;
	__u64 lifetime;
	/* The file that is executed, or the name of the process that exits. */
	char name[128];
};

#endif
