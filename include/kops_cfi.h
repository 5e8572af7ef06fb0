/*
 * For control-flow policies, whose section is "ekcfi".
 *
 *   struct ekcfi_call         the context: the address of an indirect branch, and where it leads
 *   enum ekcfi_verdict        the results
 *   ekcfi_graph(edges);       declares the maps that `kopsc cfi --graph` fills, with room for so many
 *   ekcfi_has_edge(call)      whether the graph allows the call
 *   ekcfi_has_source(call)    whether the graph allows any call from its site
 *
 * It needs no other header.
 */
#ifndef KOPS_CFI_H
#define KOPS_CFI_H

struct ekcfi_call {
	unsigned long long source, target;
};

enum ekcfi_verdict { EKCFI_ALLOW, EKCFI_LOG, EKCFI_PANIC };

/* A hash map (type 1) that programs can only read (flag 128). Only its keys count. */
#define EKCFI__SET(name, key_type, size)  \
	struct {                          \
		int (*type)[1];           \
		int (*map_flags)[128];    \
		int (*max_entries)[size]; \
		key_type *key;            \
		unsigned char *value;     \
	} name __attribute__((section(".maps"), used))

#define ekcfi_graph(edges)                                   \
	EKCFI__SET(ekcfi_edges, struct ekcfi_call, (edges)); \
	EKCFI__SET(ekcfi_sources, unsigned long long, (edges))

#if __has_attribute(kernel_helper)
void *ekcfi__lookup(void *map, const void *key) __attribute__((kernel_helper(1)));
#else
#define ekcfi__lookup ((void *(*)(void *, const void *))1)
#endif

/* A key cannot lie in the context, so these copy it. */
#define ekcfi_has_edge(call) \
	(ekcfi__lookup(&ekcfi_edges, &(struct ekcfi_call){ (call)->source, (call)->target }) != 0)
#define ekcfi_has_source(call) \
	(ekcfi__lookup(&ekcfi_sources, &(unsigned long long){ (call)->source }) != 0)

#endif
