/*
 * What programs and processes agree on: the heap's header, the lock word and the allocator's roots.
 * Include kflex.h or kflex_user.h, not this file. Names that start with kflex__ are private.
 */
#ifndef KFLEX_COMMON_H
#define KFLEX_COMMON_H

typedef unsigned long long kflex_u64;

#define KFLEX__INLINE static __inline__ __attribute__((always_inline, unused))
#define KFLEX__OUTLINE static __attribute__((noinline, unused))
#define KFLEX__LIKELY(condition) __builtin_expect(!!(condition), 1)
/* An access to a word that others may change at any time. */
#define KFLEX__ONCE(word) (*(volatile __typeof__(word) *)&(word))

/* This many bytes at each end of a heap never get memory. The header follows the first ones. */
#define KFLEX__UNUSED_BYTES 0x10000ULL
#define KFLEX__MAX_BYTES (1ULL << 40)
/* "KFLEXHP1" */
#define KFLEX__MAGIC 0x31504858454c464bULL

/* It is followed by `count` variables. */
struct kflex__header {
	kflex_u64 magic;
	kflex_u64 size;
	/* Where processes map the heap. */
	kflex_u64 address;
	/* The value of a stored pointer to its first byte: `address`, or 0. */
	kflex_u64 base;
	/* The page-aligned offset after the last variable. */
	kflex_u64 free;
	kflex_u64 count;
};

struct kflex__variable {
	kflex_u64 offset, size, name_offset;
};

/* A lock that is granted in the order of arrival. Zero is unlocked. */
typedef struct kflex_spinlock {
	kflex_u64 word;
} kflex_spinlock_t;

#define KFLEX__CLASSES 40
#define KFLEX__CACHES 64
#define KFLEX__SLOTS 7

/* What one CPU keeps of one size class, in one cache line. */
struct kflex__bin {
	/* A hint: how many of the slots are filled. */
	unsigned int count;
	/* A hint: the unit that served this bin last, or 0. */
	unsigned int slab;
	/* Each is the offset of a free block, or 0. */
	kflex_u64 slots[KFLEX__SLOTS];
};

/* The variable `kflex_allocator` of every heap. All zeros is its first state. */
struct kflex__allocator {
	struct kflex__bin bins[KFLEX__CACHES][KFLEX__CLASSES];
	/* No unit from this one on has ever been handed out. */
	kflex_u64 top;
};

#endif
