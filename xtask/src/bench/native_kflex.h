/*
 * Stands in for kflex.h in a native twin: the same allocator and locks on the same runtime, with
 * plain pointers. twin.rs declares the heap's cells and layout before this.
 */
#define KFLEX_H
#include <kflex_common.h>

#define kflex_heap(GiB) char kflex_heap
#define kflex_on_cancel(function)

static struct kflex__allocator kflex_allocator __attribute__((aligned(64)));

#define kflex__cas __sync_bool_compare_and_swap
#define kflex__claim(word, old, next, ticket) kflex__cas(word, old, next)
#define kflex__leave(word, ticket) __atomic_fetch_sub(word, ticket, __ATOMIC_RELEASE)
#define kflex__pause(patience) (__builtin_ia32_pause(), 1)
#include <kflex_lock.h>

KFLEX__INLINE void kflex_spin_unlock(kflex_spinlock_t *lock)
{
	kflex_u64 word = KFLEX__ONCE(lock->word);

	kflex__leave(&lock->word, KFLEX__LIKELY(word == 1) ? 1 : kflex__oldest(word));
}

typedef int kflex__host;
#define kflex__roots(host) (&kflex_allocator)
#define kflex__at(host, offset) ((void *)(kops_heap + (offset)))
#define kflex__size(host) KOPS_HEAP_SIZE
#define kflex__tables(host) KOPS_HEAP_FREE
#define kflex__supply(host, start, end) (kops_supply(kops_control, (end) + (2 << 20)) >= (end))
#define kflex__cpu() bpf_get_smp_processor_id()
#include <kflex_alloc.h>

KFLEX__INLINE void *kflex__pointer(kflex_u64 block)
{
	return block ? kflex__at(0, block & ~KFLEX__FRESH) : 0;
}

#define kflex_malloc(size) kflex__pointer(kflex__allocate(0, size))
#define kflex_calloc(count, size) kflex__pointer(kflex__allocate_zeros(0, kflex__product(count, size)))

KFLEX__INLINE void kflex_free(const volatile void *block)
{
	if (block)
		kflex__deallocate(0, (char *)block - kops_heap);
}
