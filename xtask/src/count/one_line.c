/* A program with one point, which is a pad if HEAP is defined, and a handler that does nothing. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#ifdef HEAP
#include <kflex.h>
kflex_heap(1);
#endif

#ifdef HANDLER
SEC("kprobe") int handler(void *registers) { return 0; }
#else
volatile int runs;
SEC("xdp") int one_line(struct xdp_md *ctx) { runs++; return XDP_PASS; }
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";
