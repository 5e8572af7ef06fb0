/*
 * A heap, an allocator and locks for eBPF programs that kopsc compiles.
 *
 *   kflex_heap(GiB);                  declares the heap, which plain writable globals then live in
 *   kflex_malloc(size)                a block aligned to 16 bytes, or NULL
 *   kflex_calloc(count, size)         the same, filled with zeros
 *   kflex_free(block)
 *   kflex_spinlock_t                  a queued lock, anywhere in the heap; zero is unlocked
 *   kflex_spin_lock(&lock)
 *   kflex_spin_trylock(&lock)         non-zero if it took the lock
 *   kflex_spin_unlock(&lock)
 *   kflex_on_cancel(function)         on a program: `int function(int verdict)` gives the verdict
 *                                     of a cancelled run
 *
 * It needs no other header. Processes use kflex_user.h.
 */
#ifndef KFLEX_H
#define KFLEX_H

#include "kflex_common.h"

/* An arena map (type 33) that can be mapped (flag 1024), with its size in pages. */
#define kflex_heap(GiB)                                                                   \
	struct {                                                                          \
		int (*type)[33];                                                          \
		int (*map_flags)[1024];                                                   \
		int (*max_entries)[(kflex_u64)(GiB) << 18];                               \
	} kflex_heap __attribute__((section(".maps"), used));                             \
	struct kflex__allocator kflex_allocator __attribute__((aligned(64)));             \
	_Static_assert((GiB) >= 1 && (GiB) < 1 << 14, "a heap has from 1 to 1024 GiB")

#if __has_attribute(btf_decl_tag)
#define kflex_on_cancel(function) __attribute__((btf_decl_tag("kflex_on_cancel:" #function)))
#else
#define kflex_on_cancel(function) _Pragma("GCC error \"kflex_on_cancel needs btf_decl_tag\"")
#endif

/* Helpers. All but the first are kopsc's own. */
#if __has_attribute(kernel_helper)
#define KFLEX__HELPER(number, result, name, ...) \
	result name(__VA_ARGS__) __attribute__((kernel_helper(number)))
#else
#define KFLEX__HELPER(number, result, name, ...) \
	static result (*const name)(__VA_ARGS__) __attribute__((unused)) = (result (*)(__VA_ARGS__))number
#endif
KFLEX__HELPER(8, kflex_u64, kflex__cpu, void);
/* Compares and exchanges. On success the run owes `debt` to the word, and unwinding would add it. */
KFLEX__HELPER(0x4b460001, kflex_u64, kflex__claim_debt, kflex_u64 *word, kflex_u64 old,
	      kflex_u64 next, kflex_u64 debt);
KFLEX__HELPER(0x4b460002, void, kflex__settle, kflex_u64 *word);
KFLEX__HELPER(0x4b460003, void, kflex__relax, void);
/* Asks for memory up to an offset, and tells up to which there is some. */
KFLEX__HELPER(0x4b460004, kflex_u64, kflex__ask, kflex_u64 unused, kflex_u64 end);

KFLEX__INLINE int kflex__cas(kflex_u64 *word, kflex_u64 old, kflex_u64 next)
{
#ifdef __clang__
	return __sync_val_compare_and_swap(word, old, next) == old;
#else
	register kflex_u64 seen __asm__("r0") = old;
	register kflex_u64 *address __asm__("r1") = word;
	register kflex_u64 value __asm__("r2") = next;

	/* r0 = cmpxchg_64(r1 + 0, r0, r2), which GCC 12 and its assembler do not know. */
	__asm__ __volatile__(".byte 0xdb, 0x21, 0, 0, 0xf1, 0, 0, 0"
			     : "+r"(seen)
			     : "r"(address), "r"(value)
			     : "memory");
	return seen == old;
#endif
}

KFLEX__INLINE int kflex__claim(kflex_u64 *word, kflex_u64 old, kflex_u64 next, kflex_u64 ticket)
{
	return kflex__claim_debt(word, old, next, -ticket) != 0;
}

KFLEX__INLINE void kflex__leave(kflex_u64 *word, kflex_u64 ticket __attribute__((unused)))
{
	kflex__settle(word);
}

/* A program waits until it is cancelled. */
KFLEX__INLINE int kflex__pause(void *patience __attribute__((unused)))
{
	kflex__relax();
	return 1;
}

#include "kflex_lock.h"

KFLEX__INLINE void kflex_spin_unlock(kflex_spinlock_t *lock)
{
	kflex__settle(&lock->word);
}

/* kflex_heap() defines it. */
extern struct kflex__allocator kflex_allocator;

/* A program has one heap, so this says nothing. */
typedef int kflex__host;
#define KFLEX__THE_HEAP kflex__host host __attribute__((unused))

KFLEX__INLINE struct kflex__allocator *kflex__roots(KFLEX__THE_HEAP)
{
	return &kflex_allocator;
}

/* A heap is aligned to at least 4 GiB, and its variables come first. */
KFLEX__INLINE kflex_u64 kflex__base(void)
{
	return (kflex_u64)&kflex_allocator >> 32 << 32;
}

KFLEX__INLINE void *kflex__at(KFLEX__THE_HEAP, kflex_u64 offset)
{
	return (void *)(kflex__base() + offset);
}

KFLEX__INLINE kflex_u64 kflex__size(kflex__host host)
{
	return ((struct kflex__header *)kflex__at(host, KFLEX__UNUSED_BYTES))->size;
}

KFLEX__INLINE kflex_u64 kflex__tables(kflex__host host)
{
	return ((struct kflex__header *)kflex__at(host, KFLEX__UNUSED_BYTES))->free;
}

/* A kernel supplies memory in the background, so this asks ahead: by 2 MiB, and an eighth to 64. */
KFLEX__INLINE int kflex__supply(kflex__host host, kflex_u64 start __attribute__((unused)),
				kflex_u64 end)
{
	kflex_u64 limit = kflex__size(host) - KFLEX__UNUSED_BYTES;
	kflex_u64 wanted = end + (2 << 20) + (end < 512 << 20 ? end / 8 : 64 << 20);

	return kflex__ask(0, wanted < limit ? wanted : limit) >= end;
}

#include "kflex_alloc.h"

KFLEX__INLINE void *kflex__pointer(kflex_u64 block)
{
	return block ? kflex__at(0, block & ~KFLEX__FRESH) : (void *)0;
}

KFLEX__INLINE void *kflex_malloc(kflex_u64 size)
{
	return kflex__pointer(kflex__allocate(0, size));
}

KFLEX__INLINE void *kflex_calloc(kflex_u64 count, kflex_u64 size)
{
	return kflex__pointer(kflex__allocate_zeros(0, kflex__product(count, size)));
}

KFLEX__INLINE void kflex_free(const volatile void *block)
{
	if (block)
		kflex__deallocate(0, (kflex_u64)block - kflex__base());
}

#endif
