/* What heap.rs and lock.rs call of kflex.h. */
#include <kflex.h>

#define EXPORT __attribute__((visibility("hidden")))

struct kflex__allocator kflex_allocator __attribute__((aligned(64)));

EXPORT void *kflex_rust_allocate(kflex_u64 size)
{
	return kflex_malloc(size);
}

EXPORT void kflex_rust_free(void *block)
{
	kflex_free(block);
}

EXPORT void kflex_rust_queue(kflex_spinlock_t *lock)
{
	kflex__queue(&lock->word, 0);
}
