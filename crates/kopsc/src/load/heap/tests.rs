use std::thread;
use std::time::Duration;

use super::*;

const SIZE: u64 = 1 << 20;
const FREE: u64 = UNUSED_BYTES + 4096;
const NAME: u64 = UNUSED_BYTES + 72;
const COUNTER: u64 = UNUSED_BYTES + 128;

/// A heap with the variable `counter`, after `change` has seen the words of its header.
fn heap_with(change: impl FnOnce(&mut [u64; 10])) -> Result<Heap, HeapError> {
    let mapping = Mapping::anonymous(SIZE);
    let (address, name) = (mapping.address(), u64::from_le_bytes(*b"counter\0"));
    let mut header = [directory::MAGIC, SIZE, address, address, FREE, 1, COUNTER, 8, NAME, name];
    change(&mut header);
    let words = mapping.words::<AtomicU64>(UNUSED_BYTES, header.len()).unwrap();
    words.iter().zip(header).for_each(|(word, value)| word.store(value, Relaxed));
    Heap::new(mapping, HeapKind::Kflex)
}

#[test]
fn a_variable_is_found_with_and_without_translation() {
    for heap in [heap_with(|_| {}).unwrap(), heap_with(|header| header[3] = 0).unwrap()] {
        let counter = heap.variable("counter").unwrap();
        assert_eq!((counter.pointer, counter.size), (heap.base() + COUNTER, 8));
        heap.write(counter.pointer, &[1, 2]).unwrap();
        assert_eq!(heap.u32_at(counter.pointer).unwrap().load(Relaxed), 0x201);
        assert!(matches!(heap.variable("count"), Err(HeapError::NoVariable(_))));
    }
}

#[test]
fn no_access_leaves_the_usable_part() {
    let heap = heap_with(|_| {}).unwrap();
    let (start, end) = (heap.base() + UNUSED_BYTES, heap.base() + SIZE - UNUSED_BYTES);
    let reads = |pointer| heap.read(pointer, &mut [0; 8]).is_ok();
    assert_eq!([start, end - 8].map(reads), [true; 2]);
    assert_eq!([0, start - 1, end - 7, u64::MAX].map(reads), [false; 4]);
    assert!(matches!(heap.u64_at(start + 4), Err(HeapError::Misaligned { .. })));
}

#[test]
fn an_arena_is_usable_to_its_ends_by_address_or_offset() {
    let arena = Heap::new(Mapping::anonymous(SIZE), HeapKind::Arena).unwrap();
    arena.u32_at(arena.address() + SIZE - 4).unwrap().store(7, Relaxed);
    assert_eq!(arena.u32_at(SIZE - 4).unwrap().load(Relaxed), 7);
    let reads = |pointer| arena.u32_at(pointer).is_ok();
    assert_eq!([arena.address(), 0, SIZE].map(reads), [true, false, false]);
}

#[test]
fn an_overwritten_header_is_refused() {
    for word in 0..9 {
        for value in [SIZE - 1, 1 << 61, u64::MAX] {
            let heap = heap_with(|header| header[word] = value);
            assert!(matches!(heap, Err(HeapError::Overwritten)), "{word}: {value:#x}");
        }
    }
}

#[test]
fn a_lock_is_granted_in_order_wherever_its_ring_stands() {
    for (holder, next) in [(0, 1), (56, 57), (57, 0)] {
        let word = AtomicU64::new(holder << 58 | 1 << holder);
        let lock = SpinLock::new(&word);
        assert!(lock.try_lock().is_none());
        thread::scope(|scope| {
            let waiter = scope.spawn(|| (lock.lock(), word.load(Relaxed)).1);
            while word.load(Relaxed) & 1 << next == 0 {
                thread::yield_now();
            }
            // One who gives up leaves only the position of the newest ticket changed.
            assert!(lock.try_lock_for(Duration::from_millis(1)).is_none());
            word.fetch_sub(1 << holder, Relaxed);
            assert_eq!(waiter.join().unwrap(), ((next + 1) % 58) << 58 | 1 << next);
        });
        assert!(lock.try_lock().is_some());
    }
}

#[test]
fn a_lock_keeps_threads_apart() {
    let (word, count) = (AtomicU64::new(0), AtomicU64::new(0));
    let add = || {
        let _held = SpinLock::new(&word).lock();
        let old = count.load(Relaxed);
        thread::yield_now();
        count.store(old + 1, Relaxed);
    };
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| add()))));
    assert_eq!(count.into_inner(), 300);
}
