/*
 * The queue of a lock. Include kflex.h or kflex_user.h, not this file.
 *
 * The low 58 bits of the word are a ring of tickets, and a bit is set while its owner holds the
 * lock or waits for it. The high 6 bits are the position of the newest ticket, so the first set bit
 * after that position is the oldest: the holder's. To unlock and to leave the queue are the same
 * subtraction of one's own bit, which is all that unwinding a cancelled run has to do.
 *
 * The includer supplies:
 *
 *   kflex__cas(word, old, next)            compare and exchange; a full barrier if it succeeds
 *   kflex__claim(word, old, next, ticket)  the same, and takes the ticket
 *   kflex__leave(word, ticket)             gives a ticket back
 *   kflex__pause(patience)                 waits a little, and tells whether to go on waiting
 */
#ifndef KFLEX_LOCK_H
#define KFLEX_LOCK_H

#define KFLEX__RING 58
#define KFLEX__TICKETS ((1ULL << KFLEX__RING) - 1)

/* The tickets of `word` that are older than the one at `position`. */
KFLEX__INLINE kflex_u64 kflex__ahead(kflex_u64 word, kflex_u64 position)
{
	kflex_u64 newest = word >> KFLEX__RING;
	kflex_u64 between = (1ULL << position) - (2ULL << newest) - (newest >= position);

	return word & between & KFLEX__TICKETS;
}

/* The holder's ticket, or 0. */
KFLEX__INLINE kflex_u64 kflex__oldest(kflex_u64 word)
{
	kflex_u64 tickets = word & KFLEX__TICKETS;
	kflex_u64 wrapped = tickets & -(2ULL << (word >> KFLEX__RING));

	if (wrapped)
		tickets = wrapped;
	return tickets & -tickets;
}

/* Queues and waits. Returns 0 if patience runs out. */
KFLEX__INLINE int kflex__queue(kflex_u64 *word, void *patience)
{
	kflex_u64 position, ticket;

	for (;;) {
		kflex_u64 old = KFLEX__ONCE(*word), tickets = old & KFLEX__TICKETS;

		/* An empty ring starts again at 0, so that an idle word becomes 0 again. */
		position = (old >> KFLEX__RING) + 1;
		if (!tickets || position >= KFLEX__RING)
			position = 0;
		ticket = 1ULL << position;
		if (!(tickets & ticket) &&
		    kflex__claim(word, old, position << KFLEX__RING | tickets | ticket, ticket))
			break;
		if (!kflex__pause(patience))
			return 0;
	}
	for (;;) {
		kflex_u64 now = KFLEX__ONCE(*word);

		/* The exchange changes nothing. It orders the last holder's accesses before ours. */
		if (!kflex__ahead(now, position) && kflex__cas(word, now, now))
			return 1;
		if (!kflex__pause(patience)) {
			kflex__leave(word, ticket);
			return 0;
		}
	}
}

/* Takes the lock if nobody holds it or waits for it. Returns non-zero if it did. */
KFLEX__INLINE int kflex_spin_trylock(kflex_spinlock_t *lock)
{
	kflex_u64 old = KFLEX__ONCE(lock->word);

	if (old & KFLEX__TICKETS)
		return 0;
	return kflex__claim(&lock->word, old, 1, 1);
}

KFLEX__OUTLINE void kflex__lock_contended(kflex_spinlock_t *lock)
{
	kflex__queue(&lock->word, 0);
}

/* Waits for the lock, behind all who came earlier. */
KFLEX__INLINE void kflex_spin_lock(kflex_spinlock_t *lock)
{
	if (!KFLEX__LIKELY(kflex__claim(&lock->word, 0, 1, 1)))
		kflex__lock_contended(lock);
}

#endif
