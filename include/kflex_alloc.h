/*
 * The allocator. Include kflex.h or kflex_user.h, not this file.
 *
 * The heap is cut into units of 64 KiB. A large block is a run of units. A small one comes from a
 * slab, a unit of blocks of one size class, which becomes a free unit again once it is empty. In
 * front of the slabs, each CPU has a bin of a few free blocks for each class.
 *
 * There is no lock. A block or unit changes hands by one compare-and-exchange, and all else is a
 * hint. So any caller may be interrupted, preempted or cancelled anywhere, and loses at most what it
 * had in hand. For the same reason CPUs and threads can share a bin, and can empty another's.
 *
 * These tables start at the header's `free`, and the units follow them:
 *
 *   anchors   a word for each unit: what it is, and a slab's free list
 *   taken     a bit for each unit: it is a slab or a part of a large block
 *   roomy     for each class, a bit for each unit: it may be a slab with a free block
 *   users     a byte for each unit: the cache that chose it last
 *
 * The includer supplies `kflex__host`, kflex__cas() and:
 *
 *   kflex__roots(host)               the variable `kflex_allocator`
 *   kflex__at(host, offset)          the address of an offset
 *   kflex__size(host)                the header's `size`
 *   kflex__tables(host)              the header's `free`
 *   kflex__supply(host, start, end)  whether these offsets have memory, after asking for it
 *   kflex__cpu()                     any number that tends to differ between concurrent callers
 */
#ifndef KFLEX_ALLOC_H
#define KFLEX_ALLOC_H

#define KFLEX__UNIT_SHIFT 16
#define KFLEX__UNIT (1ULL << KFLEX__UNIT_SHIFT)
#define KFLEX__MAX_SMALL (KFLEX__UNIT / 2)

/*
 * An anchor. Bits 32 to 63 count its changes, so that a stale exchange fails. Bits 26 to 31 are its
 * kind: 0, a class plus 1, or LARGE. Below them a large block has its number of units. A slab has
 * the number of blocks in use, and under that a link: 0, or 1 plus a free block's offset in the slab
 * over 16. Each free block starts with the next link. The blocks after these have never been used.
 */
#define KFLEX__KIND_SHIFT 26
#define KFLEX__LARGE 63ULL
#define KFLEX__USED_SHIFT 13
#define KFLEX__FIELD 0x1fffULL

/* Set in the offset of a large block that has never been used, and so is all zeros. */
#define KFLEX__FRESH 1ULL

KFLEX__INLINE kflex_u64 kflex__kind(kflex_u64 anchor)
{
	return anchor >> KFLEX__KIND_SHIFT & 63;
}

KFLEX__INLINE kflex_u64 kflex__used(kflex_u64 anchor)
{
	return anchor >> KFLEX__USED_SHIFT & KFLEX__FIELD;
}

/* The anchor that follows `old`. */
KFLEX__INLINE kflex_u64 kflex__changed(kflex_u64 old, kflex_u64 kind, kflex_u64 rest)
{
	return ((old >> 32) + 1) << 32 | kind << KFLEX__KIND_SHIFT | rest;
}

/* Classes step by 16 bytes up to 128, and then by a quarter of each power of two. */
KFLEX__INLINE kflex_u64 kflex__class_of(kflex_u64 size)
{
	kflex_u64 last = size - (size != 0), shift = 5;

	if (last < 128)
		return last >> 4;
	if (last >> shift >= 64)
		shift += 4;
	if (last >> shift >= 16)
		shift += 2;
	if (last >> shift >= 8)
		shift += 1;
	return 4 * shift - 16 + (last >> shift);
}

KFLEX__INLINE kflex_u64 kflex__bytes_of(kflex_u64 cls)
{
	return cls < 8 ? (cls + 1) * 16 : (5 + (cls & 3)) << (cls / 4 + 3);
}

KFLEX__INLINE int kflex__has_room(kflex_u64 anchor, kflex_u64 cls)
{
	return kflex__kind(anchor) == cls + 1 &&
	       (kflex__used(anchor) + 1) * kflex__bytes_of(cls) <= KFLEX__UNIT;
}

/* The tables. A heap is whole GiB, so each is whole words. */

KFLEX__INLINE kflex_u64 kflex__units(kflex__host host)
{
	return kflex__size(host) >> KFLEX__UNIT_SHIFT;
}

KFLEX__INLINE kflex_u64 *kflex__anchor(kflex__host host, kflex_u64 unit)
{
	return (kflex_u64 *)kflex__at(host, kflex__tables(host) + unit * 8);
}

/* The offset of the bits of `roomy` for a class, or of `taken` for KFLEX__CLASSES. */
KFLEX__INLINE kflex_u64 kflex__set(kflex__host host, kflex_u64 set)
{
	return kflex__tables(host) + kflex__units(host) / 8 * (64 + set);
}

KFLEX__INLINE kflex_u64 *kflex__bits(kflex__host host, kflex_u64 set_offset, kflex_u64 unit)
{
	return (kflex_u64 *)kflex__at(host, set_offset + unit / 64 * 8);
}

KFLEX__INLINE unsigned char *kflex__user(kflex__host host, kflex_u64 unit)
{
	return (unsigned char *)kflex__at(host, kflex__set(host, KFLEX__CLASSES + 1) + unit);
}

KFLEX__INLINE kflex_u64 kflex__first_unit(kflex__host host)
{
	kflex_u64 end = kflex__set(host, KFLEX__CLASSES + 1) + kflex__units(host);

	return (end + KFLEX__UNIT - 1) >> KFLEX__UNIT_SHIFT;
}

KFLEX__INLINE void kflex__change_bits(kflex_u64 *word, kflex_u64 clear, kflex_u64 set)
{
	for (;;) {
		kflex_u64 old = KFLEX__ONCE(*word), next = (old & ~clear) | set;

		if (next == old || kflex__cas(word, old, next))
			return;
	}
}

/* Runs of units. */

/* The bits from `unit` to `end` that lie in the same word as the first. */
KFLEX__INLINE kflex_u64 kflex__mask(kflex_u64 unit, kflex_u64 end)
{
	return (end - unit >= 64 ? ~0ULL : (1ULL << (end - unit)) - 1) << unit % 64;
}

KFLEX__OUTLINE void kflex__give_units(kflex__host host, kflex_u64 unit, kflex_u64 end)
{
	kflex_u64 taken = kflex__set(host, KFLEX__CLASSES);

	while (unit < end) {
		kflex_u64 *word = kflex__bits(host, taken, unit), old = KFLEX__ONCE(*word);

		if (kflex__cas(word, old, old & ~kflex__mask(unit, end)))
			unit = (unit | 63) + 1;
	}
}

/* The start of the lowest run of `count` free units, or 0. */
KFLEX__INLINE kflex_u64 kflex__find_units(kflex__host host, kflex_u64 count)
{
	kflex_u64 taken = kflex__set(host, KFLEX__CLASSES), limit = kflex__units(host) - 1;
	kflex_u64 start = kflex__first_unit(host), unit = start;

	while (start + count <= limit) {
		kflex_u64 bits;

		if (unit >= start + count)
			return start;
		bits = KFLEX__ONCE(*kflex__bits(host, taken, unit)) >> unit % 64;
		if (!bits)
			unit = (unit | 63) + 1;
		else if (bits == ~0ULL >> unit % 64)
			start = unit = (unit | 63) + 1;
		else if (bits & 1)
			start = ++unit;
		else
			unit++;
	}
	return 0;
}

/* Takes all of these units, or none if another caller has taken one. */
KFLEX__INLINE int kflex__claim_units(kflex__host host, kflex_u64 start, kflex_u64 end)
{
	kflex_u64 taken = kflex__set(host, KFLEX__CLASSES), unit = start;

	while (unit < end) {
		kflex_u64 *word = kflex__bits(host, taken, unit);
		kflex_u64 old = KFLEX__ONCE(*word), mask = kflex__mask(unit, end);

		if (old & mask) {
			kflex__give_units(host, start, unit);
			return 0;
		}
		if (kflex__cas(word, old, old | mask))
			unit = (unit | 63) + 1;
	}
	return 1;
}

/* Takes a run and gives it an anchor. Returns its offset, perhaps with FRESH, or 0. */
KFLEX__OUTLINE kflex_u64 kflex__take_units(kflex__host host, kflex_u64 count, kflex_u64 kind,
					   kflex_u64 rest)
{
	kflex_u64 *top = &kflex__roots(host)->top, *anchor, start, end, old;

	/* Nothing reads the tables until there is a unit. */
	if (!KFLEX__ONCE(*top) &&
	    !kflex__supply(host, kflex__tables(host), kflex__first_unit(host) << KFLEX__UNIT_SHIFT))
		return 0;
	do {
		start = kflex__find_units(host, count);
		end = start + count;
		if (!start || !kflex__supply(host, start << KFLEX__UNIT_SHIFT, end << KFLEX__UNIT_SHIFT))
			return 0;
	} while (!kflex__claim_units(host, start, end));
	do
		old = KFLEX__ONCE(*top);
	while (old < end && !kflex__cas(top, old, end));
	anchor = kflex__anchor(host, start);
	KFLEX__ONCE(*anchor) = kflex__changed(KFLEX__ONCE(*anchor), kind, rest);
	return start << KFLEX__UNIT_SHIFT | (old <= start ? KFLEX__FRESH : 0);
}

/* Slabs. */

KFLEX__INLINE void kflex__mark_roomy(kflex__host host, kflex_u64 unit, kflex_u64 cls)
{
	kflex__change_bits(kflex__bits(host, kflex__set(host, cls), unit), 0, 1ULL << unit % 64);
}

/* Takes a block from `unit` if that is a slab of this class with room. Returns its offset, or 0. */
KFLEX__INLINE kflex_u64 kflex__pop(kflex__host host, kflex_u64 unit, kflex_u64 cls)
{
	kflex_u64 *anchor = kflex__anchor(host, unit);

	for (;;) {
		kflex_u64 old = KFLEX__ONCE(*anchor), used = kflex__used(old);
		kflex_u64 link = old & KFLEX__FIELD, block = unit << KFLEX__UNIT_SHIFT;

		if (!kflex__has_room(old, cls))
			return 0;
		if (link) {
			block += (link - 1) * 16 % KFLEX__UNIT;
			link = KFLEX__ONCE(*(kflex_u64 *)kflex__at(host, block)) & KFLEX__FIELD;
		} else {
			block += used * kflex__bytes_of(cls);
		}
		if (kflex__cas(anchor, old,
			       kflex__changed(old, cls + 1, (used + 1) << KFLEX__USED_SHIFT | link)))
			return block;
	}
}

/* Gives a block back to its slab, or a large one to the free units. */
KFLEX__OUTLINE void kflex__release(kflex__host host, kflex_u64 block)
{
	kflex_u64 unit = block >> KFLEX__UNIT_SHIFT, *anchor = kflex__anchor(host, unit);

	for (;;) {
		kflex_u64 old = KFLEX__ONCE(*anchor), kind = kflex__kind(old), used = kflex__used(old);
		kflex_u64 count = kind == KFLEX__LARGE ? old % (1ULL << KFLEX__KIND_SHIFT) : 1;
		kflex_u64 rest = (used - 1) << KFLEX__USED_SHIFT | (block % KFLEX__UNIT / 16 + 1);

		if (!kind)
			return;
		if (kind == KFLEX__LARGE || used <= 1) {
			if (!kflex__cas(anchor, old, kflex__changed(old, 0, 0)))
				continue;
			kflex__give_units(host, unit, unit + count);
			return;
		}
		KFLEX__ONCE(*(kflex_u64 *)kflex__at(host, block)) = old & KFLEX__FIELD;
		if (kflex__cas(anchor, old, kflex__changed(old, kind, rest))) {
			kflex__mark_roomy(host, unit, kind - 1);
			return;
		}
	}
}

/* Whether the slab has room. If not, its bit is cleared. */
KFLEX__INLINE int kflex__check_roomy(kflex__host host, kflex_u64 unit, kflex_u64 cls)
{
	kflex_u64 *anchor = kflex__anchor(host, unit);

	if (kflex__has_room(KFLEX__ONCE(*anchor), cls))
		return 1;
	kflex__change_bits(kflex__bits(host, kflex__set(host, cls), unit), 1ULL << unit % 64, 0);
	/* Whoever made room just now may have seen the bit still set. */
	if (!kflex__has_room(KFLEX__ONCE(*anchor), cls))
		return 0;
	kflex__mark_roomy(host, unit, cls);
	return 1;
}

/*
 * A slab with room, or 0. The search goes once around from `from`. Unless `any`, it leaves out the
 * slabs that bins are being served from, so that CPUs stay out of each other's cache lines.
 */
KFLEX__OUTLINE kflex_u64 kflex__find_slab(kflex__host host, kflex_u64 cls, kflex_u64 from, int any)
{
	struct kflex__allocator *roots = kflex__roots(host);
	kflex_u64 top = KFLEX__ONCE(roots->top), roomy = kflex__set(host, cls);
	kflex_u64 words = ((top < kflex__units(host) ? top : kflex__units(host)) + 63) / 64;
	kflex_u64 word = from / 64, left;

	for (left = words; left; left--, word++) {
		kflex_u64 unit, bits;

		if (word >= words)
			word = 0;
		unit = word * 64;
		for (bits = KFLEX__ONCE(*kflex__bits(host, roomy, unit)); bits; bits >>= 1, unit++) {
			kflex_u64 user;

			if (!(bits & 1) || !kflex__check_roomy(host, unit, cls))
				continue;
			user = KFLEX__ONCE(*kflex__user(host, unit)) % KFLEX__CACHES;
			if (any || KFLEX__ONCE(roots->bins[user][cls].slab) != unit)
				return unit;
		}
	}
	return 0;
}

/* Bins. */

/* Empties a slot. Returns the block that it held, or 0. */
KFLEX__INLINE kflex_u64 kflex__take_slot(kflex_u64 *slot)
{
	kflex_u64 block = KFLEX__ONCE(*slot);

	return kflex__cas(slot, block, 0) ? block : 0;
}

/* Empties every bin, which may empty slabs too. Returns whether there was any block. */
KFLEX__OUTLINE int kflex__drain(kflex__host host)
{
	struct kflex__bin *bin = kflex__roots(host)->bins[0];
	kflex_u64 bins, slot;
	int found = 0;

	for (bins = KFLEX__CACHES * KFLEX__CLASSES; bins; bins--, bin++) {
		kflex_u64 any = 0;

		for (slot = 0; slot < KFLEX__SLOTS; slot++)
			any |= KFLEX__ONCE(bin->slots[slot]);
		if (KFLEX__LIKELY(!any))
			continue;
		while (slot--) {
			kflex_u64 block = kflex__take_slot(&bin->slots[slot]);

			KFLEX__ONCE(bin->count) = (unsigned int)slot;
			if (block) {
				kflex__release(host, block);
				found = 1;
			}
		}
	}
	return found;
}

/* A block for an empty bin: from its slab, an idle one, a new one, or any, in that order. */
KFLEX__OUTLINE kflex_u64 kflex__refill(kflex__host host, kflex_u64 cache, kflex_u64 cls)
{
	struct kflex__bin *bin = &kflex__roots(host)->bins[cache][cls];
	kflex_u64 unit = KFLEX__ONCE(bin->slab), block;
	int is_short = 0;

	for (;;) {
		block = unit ? kflex__pop(host, unit, cls) : 0;
		if (KFLEX__LIKELY(block))
			return block;
		unit = kflex__find_slab(host, cls, unit, is_short);
		if (!unit) {
			block = kflex__take_units(host, 1, cls + 1, 1ULL << KFLEX__USED_SHIFT);
			unit = block >> KFLEX__UNIT_SHIFT;
		}
		if (unit) {
			KFLEX__ONCE(bin->slab) = (unsigned int)unit;
			KFLEX__ONCE(*kflex__user(host, unit)) = (unsigned char)cache;
		} else if (is_short++) {
			return 0;
		} else {
			kflex__drain(host);
		}
		if (block) {
			kflex__mark_roomy(host, unit, cls);
			return block & ~KFLEX__FRESH;
		}
	}
}

KFLEX__OUTLINE kflex_u64 kflex__allocate_large(kflex__host host, kflex_u64 size)
{
	kflex_u64 count = (size + KFLEX__UNIT - 1) >> KFLEX__UNIT_SHIFT, block;
	int tries = 0;

	if (size >= kflex__size(host))
		return 0;
	do
		block = kflex__take_units(host, count, KFLEX__LARGE, count);
	while (!block && !tries++ && kflex__drain(host));
	return block;
}

/* Returns the offset of a block, perhaps with FRESH, or 0. */
KFLEX__INLINE kflex_u64 kflex__allocate(kflex__host host, kflex_u64 size)
{
	kflex_u64 cache, cls, last;
	struct kflex__bin *bin;

	if (size > KFLEX__MAX_SMALL)
		return kflex__allocate_large(host, size);
	cache = kflex__cpu() % KFLEX__CACHES;
	cls = kflex__class_of(size);
	bin = &kflex__roots(host)->bins[cache][cls];
	last = (kflex_u64)KFLEX__ONCE(bin->count) - 1;
	if (last < KFLEX__SLOTS) {
		kflex_u64 block = kflex__take_slot(&bin->slots[last]);

		KFLEX__ONCE(bin->count) = (unsigned int)last;
		if (KFLEX__LIKELY(block))
			return block;
	}
	return kflex__refill(host, cache, cls);
}

KFLEX__INLINE void kflex__deallocate(kflex__host host, kflex_u64 block)
{
	kflex_u64 cache = kflex__cpu() % KFLEX__CACHES;
	kflex_u64 cls = kflex__kind(KFLEX__ONCE(*kflex__anchor(host, block >> KFLEX__UNIT_SHIFT))) - 1;

	if (KFLEX__LIKELY(cls < KFLEX__CLASSES)) {
		struct kflex__bin *bin = &kflex__roots(host)->bins[cache][cls];
		kflex_u64 count = KFLEX__ONCE(bin->count);

		if (count < KFLEX__SLOTS) {
			KFLEX__ONCE(bin->count) = (unsigned int)count + 1;
			if (KFLEX__LIKELY(kflex__cas(&bin->slots[count], 0, block)))
				return;
		}
	}
	kflex__release(host, block);
}

/* `count * size`, or a size that no heap has if that is too large. */
KFLEX__INLINE kflex_u64 kflex__product(kflex_u64 count, kflex_u64 size)
{
	return size && count > KFLEX__MAX_BYTES / size ? KFLEX__MAX_BYTES : count * size;
}

/* The same as kflex__allocate(), with zeros in the block. */
KFLEX__INLINE kflex_u64 kflex__allocate_zeros(kflex__host host, kflex_u64 size)
{
	kflex_u64 block = kflex__allocate(host, size), done;

	if (!block || block & KFLEX__FRESH)
		return block;
	/* The stores are volatile because a program has no memset() for them to become. */
	for (done = 0; done < size; done += 16) {
		volatile kflex_u64 *words = (kflex_u64 *)kflex__at(host, block + done);

		words[0] = 0;
		words[1] = 0;
	}
	/* The caller reads them as another type. */
	__asm__ __volatile__("" ::: "memory");
	return block;
}

#endif
