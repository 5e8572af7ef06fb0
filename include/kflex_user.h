/*
 * Shares the heap of a program that kopsc has loaded with a process. It needs only the C library,
 * with its default features (-std=gnu11, or -D_DEFAULT_SOURCE), and Linux's own headers.
 *
 *   struct kflex_heap heap;
 *   if (kflex_open(&heap, "/sys/fs/bpf/.../kflex_heap"))
 *           errx(1, "%s", heap.error);
 *   kflex_spinlock_t *lock = kflex_global(&heap, "lock", sizeof(*lock));
 *
 * A program can write anything anywhere in its heap. These functions stay inside the mapping
 * whatever they find there, and kflex_contains() lets their caller do the same.
 */
#ifndef KFLEX_USER_H
#define KFLEX_USER_H

#include <errno.h>
#include <linux/bpf.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "kflex_common.h"

#ifndef _GNU_SOURCE
extern int sched_getcpu(void);
#endif

/* A mapped heap. Threads may share one, but only opening and kflex_global() write to it. */
struct kflex_heap {
	char *start;
	size_t size;
	/* The value of a stored pointer to `start`: the same, or 0 if pointers are not translated. */
	kflex_u64 base;
	/* Why opening or kflex_global() has failed. */
	char error[256];

	kflex_u64 kflex__tables;
	struct kflex__allocator *kflex__roots;
	int kflex__is_own_mapping;
};

KFLEX__INLINE int kflex__cas(kflex_u64 *word, kflex_u64 old, kflex_u64 next)
{
	return __sync_bool_compare_and_swap(word, old, next);
}

/* Locks. */

KFLEX__INLINE int kflex__claim(kflex_u64 *word, kflex_u64 old, kflex_u64 next,
			       kflex_u64 ticket __attribute__((unused)))
{
	return kflex__cas(word, old, next);
}

/* Unlike a subtraction, this does no harm to a lock that has been reset meanwhile. */
KFLEX__INLINE void kflex__leave(kflex_u64 *word, kflex_u64 ticket)
{
	__atomic_fetch_and(word, ~ticket, __ATOMIC_RELEASE);
}

KFLEX__INLINE kflex_u64 kflex__now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (kflex_u64)now.tv_sec * 1000000000 + (kflex_u64)now.tv_nsec;
}

/*
 * `patience` points to a deadline, if there is one. A waiter yields now and then: whoever is ahead
 * of it may be a thread that waits for this CPU.
 */
KFLEX__INLINE int kflex__pause(void *patience)
{
	static __thread unsigned int spins;

#if defined(__x86_64__)
	__asm__ __volatile__("pause");
#elif defined(__aarch64__)
	__asm__ __volatile__("yield");
#endif
	if (++spins % 1024 == 0)
		sched_yield();
	return !patience || kflex__now() < *(kflex_u64 *)patience;
}

#include "kflex_lock.h"

/* Waits in the queue for at most about this long. Returns non-zero if it took the lock. */
KFLEX__INLINE int kflex_spin_timedlock(kflex_spinlock_t *lock, kflex_u64 nanoseconds)
{
	kflex_u64 deadline;

	if (kflex_spin_trylock(lock))
		return 1;
	if (__builtin_add_overflow(kflex__now(), nanoseconds, &deadline))
		deadline = ~0ULL;
	return kflex__queue(&lock->word, &deadline);
}

KFLEX__INLINE void kflex_spin_unlock(kflex_spinlock_t *lock)
{
	kflex__leave(&lock->word, kflex__oldest(KFLEX__ONCE(lock->word)));
}

/* Pointers. */

KFLEX__INLINE int kflex__holds(const struct kflex_heap *heap, kflex_u64 offset, kflex_u64 size)
{
	kflex_u64 end = heap->size - KFLEX__UNUSED_BYTES;

	return heap->size && offset >= KFLEX__UNUSED_BYTES && offset <= end && size <= end - offset;
}

/* Whether `size` bytes at `pointer` lie in the part of the heap that can have memory. */
KFLEX__INLINE int kflex_contains(const struct kflex_heap *heap, const volatile void *pointer,
				 size_t size)
{
	return kflex__holds(heap, (kflex_u64)pointer - (kflex_u64)heap->start, size);
}

/* What a pointer that was read from the heap points to. NULL stays NULL. */
KFLEX__INLINE void *kflex_from_heap(const struct kflex_heap *heap, const volatile void *stored)
{
	return stored ? (void *)((kflex_u64)stored - heap->base + (kflex_u64)heap->start) : NULL;
}

/* What to store in the heap for a pointer into it. NULL stays NULL. */
KFLEX__INLINE void *kflex_to_heap(const struct kflex_heap *heap, const volatile void *pointer)
{
	return pointer ? (void *)((kflex_u64)pointer - (kflex_u64)heap->start + heap->base) : NULL;
}

/* The allocator. */

typedef const struct kflex_heap *kflex__host;

KFLEX__INLINE struct kflex__allocator *kflex__roots(kflex__host host)
{
	return host->kflex__roots;
}

KFLEX__INLINE kflex_u64 kflex__size(kflex__host host)
{
	return host->size;
}

KFLEX__INLINE kflex_u64 kflex__tables(kflex__host host)
{
	return host->kflex__tables;
}

/* Only a corrupted heap leads to an offset outside, and may as well be corrupted further. */
KFLEX__INLINE void *kflex__at(kflex__host host, kflex_u64 offset)
{
	return host->start + (kflex__holds(host, offset, 16) ? offset : host->kflex__tables);
}

/* A process's touch gives a page memory. A program's does not, and it may be the next to come. */
KFLEX__INLINE int kflex__supply(kflex__host host, kflex_u64 start, kflex_u64 end)
{
	for (; start < end; start += 4096)
		(void)*(volatile char *)kflex__at(host, start);
	return 1;
}

KFLEX__INLINE kflex_u64 kflex__cpu(void)
{
	return (unsigned int)sched_getcpu();
}

#include "kflex_alloc.h"

KFLEX__INLINE void *kflex__pointer(kflex__host host, kflex_u64 block, kflex_u64 size)
{
	block &= ~KFLEX__FRESH;
	return kflex__holds(host, block, size) ? host->start + block : NULL;
}

/* A block aligned to 16 bytes, or NULL. A program may free it. */
KFLEX__INLINE void *kflex_malloc(const struct kflex_heap *heap, size_t size)
{
	return kflex__pointer(heap, kflex__allocate(heap, size), size);
}

KFLEX__INLINE void *kflex_calloc(const struct kflex_heap *heap, size_t count, size_t size)
{
	kflex_u64 bytes = kflex__product(count, size);

	return kflex__pointer(heap, kflex__allocate_zeros(heap, bytes), bytes);
}

/* Frees a block that a process or a program has allocated, or NULL. */
KFLEX__INLINE void kflex_free(const struct kflex_heap *heap, const volatile void *block)
{
	if (kflex_contains(heap, block, 16))
		kflex__deallocate(heap, (kflex_u64)block - (kflex_u64)heap->start);
}

/* Opening. Each function returns 0, or a negative errno with a message in `heap->error`. */

KFLEX__OUTLINE __attribute__((format(printf, 3, 4))) int
kflex__fail(struct kflex_heap *heap, int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(heap->error, sizeof(heap->error), format, arguments);
	va_end(arguments);
	errno = code;
	return -code;
}

/* The program's variable `name`, which must have `size` bytes unless that is 0. Else NULL. */
KFLEX__OUTLINE void *kflex_global(struct kflex_heap *heap, const char *name, size_t size)
{
	kflex_u64 first = KFLEX__UNUSED_BYTES + sizeof(struct kflex__header);
	kflex_u64 end = heap->kflex__tables, length = strlen(name) + 1, count = 0, i;

	if (heap->size)
		count = KFLEX__ONCE(((struct kflex__header *)(heap->start + KFLEX__UNUSED_BYTES))->count);
	if (count > (end - first) / sizeof(struct kflex__variable)) {
		kflex__fail(heap, EUCLEAN, "the heap's list of variables has been overwritten");
		return NULL;
	}
	for (i = 0; i < count; i++) {
		volatile struct kflex__variable *entry = (struct kflex__variable *)(heap->start + first) + i;
		kflex_u64 offset = entry->offset, bytes = entry->size, text = entry->name_offset;

		if (text < first || text > end || length > end - text ||
		    memcmp(heap->start + text, name, length))
			continue;
		if (offset < first || offset > end || bytes > end - offset)
			kflex__fail(heap, EUCLEAN, "the heap's entry for `%s` has been overwritten", name);
		else if (size && size != bytes)
			kflex__fail(heap, EINVAL, "`%s` has %llu bytes, not %zu", name, bytes, size);
		else
			return heap->start + offset;
		return NULL;
	}
	kflex__fail(heap, ENOENT, "the heap has no variable `%s`", name);
	return NULL;
}

/* Unmaps the heap, unless it was attached. Locks that this process holds stay held. */
KFLEX__INLINE void kflex_close(struct kflex_heap *heap)
{
	if (heap->kflex__is_own_mapping)
		munmap(heap->start, heap->size);
	heap->start = NULL;
	heap->size = 0;
	heap->kflex__is_own_mapping = 0;
}

/* Uses a heap that is mapped already. */
KFLEX__OUTLINE int kflex_attach(struct kflex_heap *heap, void *start, size_t size)
{
	struct kflex__header header;

	memset(heap, 0, sizeof(*heap));
	memset(&header, 0, sizeof(header));
	if (size && size % (1 << 30) == 0)
		memcpy(&header, (char *)start + KFLEX__UNUSED_BYTES, sizeof(header));
	if (header.magic != KFLEX__MAGIC)
		return kflex__fail(heap, EINVAL,
				   "it has no heap's header: kflex_heap() did not declare it, "
				   "or the program has overwritten it");
	if (header.size != size || header.free <= KFLEX__UNUSED_BYTES || header.free >= size ||
	    header.free % 4096 || (header.base && header.base != header.address))
		return kflex__fail(heap, EUCLEAN, "the heap's header has been overwritten");
	if (header.base && header.base != (kflex_u64)start)
		return kflex__fail(heap, EINVAL, "the heap's pointers are for the address %#llx, not %p",
				   header.base, start);
	heap->start = (char *)start;
	heap->size = size;
	heap->base = header.base;
	heap->kflex__tables = header.free;
	heap->kflex__roots = (struct kflex__allocator *)kflex_global(heap, "kflex_allocator",
								     sizeof(*heap->kflex__roots));
	if (heap->kflex__roots && (kflex_u64)heap->kflex__roots % 8 == 0)
		return 0;
	if (heap->kflex__roots)
		kflex__fail(heap, EUCLEAN, "the heap's list of variables has been overwritten");
	kflex_close(heap);
	return -errno;
}

/* Maps the heap that is the BPF map `fd`. The descriptor stays the caller's, and may be closed. */
KFLEX__OUTLINE int kflex_open_fd(struct kflex_heap *heap, int fd)
{
	const unsigned int arena = 33;
	struct bpf_map_info info;
	union bpf_attr attr;
	size_t size;
	void *start;
	int status;

	memset(heap, 0, sizeof(*heap));
	memset(&info, 0, sizeof(info));
	memset(&attr, 0, sizeof(attr));
	attr.info.bpf_fd = (unsigned int)fd;
	attr.info.info_len = sizeof(info);
	attr.info.info = (kflex_u64)&info;
	if (syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &attr, sizeof(attr)))
		return kflex__fail(heap, errno, "it is not a BPF map: %s", strerror(errno));
	if (info.type != arena || !info.map_extra)
		return kflex__fail(heap, EINVAL, "it is not a heap, which is an arena map with an address");

	/* Linux maps an arena only whole, and only at the address that it was made with. */
	size = (size_t)info.max_entries * (size_t)sysconf(_SC_PAGESIZE);
	start = mmap((void *)info.map_extra, size, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_FIXED_NOREPLACE, fd, 0);
	if (start == MAP_FAILED && errno == EEXIST)
		return kflex__fail(heap, EEXIST,
				   "this process uses the heap's address %#llx already: open a heap once, "
				   "and compile a second one with another --heap-address",
				   (kflex_u64)info.map_extra);
	if (start == MAP_FAILED)
		return kflex__fail(heap, errno, "cannot map the heap at %#llx: %s",
				   (kflex_u64)info.map_extra, strerror(errno));
	status = kflex_attach(heap, start, size);
	if (status)
		munmap(start, size);
	else
		heap->kflex__is_own_mapping = 1;
	return status;
}

/* Maps the heap that is pinned at `path`. A child of fork() must open it again. */
KFLEX__OUTLINE int kflex_open(struct kflex_heap *heap, const char *path)
{
	char cause[sizeof(heap->error)];
	union bpf_attr attr;
	int fd, status;

	memset(heap, 0, sizeof(*heap));
	memset(&attr, 0, sizeof(attr));
	attr.pathname = (kflex_u64)path;
	fd = (int)syscall(SYS_bpf, BPF_OBJ_GET, &attr, sizeof(attr));
	if (fd < 0)
		return kflex__fail(heap, errno, "%s: cannot open a pinned map: %s", path, strerror(errno));
	status = kflex_open_fd(heap, fd);
	close(fd);
	if (!status)
		return 0;
	memcpy(cause, heap->error, sizeof(cause));
	return kflex__fail(heap, -status, "%s: %s", path, cause);
}

#endif
