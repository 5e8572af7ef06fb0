/*
 * A control-flow policy: it logs each indirect call that its graph lacks. With an empty graph, the
 * log is the graph of what the kernel does.
 */
#include <kops_cfi.h>

ekcfi_graph(32768);

/* Compiled with `-G enforce=1`, it panics where a site of the graph leads elsewhere. */
const volatile int enforce = 0;

__attribute__((section("ekcfi"), used)) int check_call(struct ekcfi_call *call)
{
	if (ekcfi_has_edge(call))
		return EKCFI_ALLOW;
	return enforce && ekcfi_has_source(call) ? EKCFI_PANIC : EKCFI_LOG;
}

char LICENSE[] __attribute__((section("license"), used)) = "Dual MIT/GPL";
