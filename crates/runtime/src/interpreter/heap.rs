//! Accesses of the heap, and the calls that only a program with a heap makes.

use kopsc_isa::{Address, HelperId, InsnId, Reg, Size};
use kopsc_platform::heap::{ALLOC_PAGES, CLAIM, FREE_PAGES, RELAX, SETTLE, SUPPLY};

use super::{Run, read, write};
use crate::{FaultKind, Lacking, NoMemory, helpers};

/// What a claim has left owing.
#[derive(Clone, Copy)]
pub(super) struct Debt {
    pub claimed_at: InsnId,
    /// The offset of its word.
    offset: u64,
    amount: u64,
    /// Which of the record's slots for debts compiled code keeps it in. They are listed in that order.
    slot: usize,
}

/// The name of a call of [`kopsc_platform::heap`], and the registers that it reads.
pub(super) fn signature(id: HelperId) -> Option<(&'static str, &'static [Reg])> {
    let (name, args) = match id {
        CLAIM => ("kflex_claim", 0..4),
        SETTLE => ("kflex_settle", 0..1),
        RELAX => ("kflex_relax", 0..0),
        SUPPLY => ("kflex_supply", 1..2),
        ALLOC_PAGES => ("bpf_arena_alloc_pages", 0..5),
        FREE_PAGES => ("bpf_arena_free_pages", 0..3),
        _ => return None,
    };
    Some((name, &Reg::ARGS[args]))
}

impl Run<'_> {
    /// The offset that a number reaches.
    pub(super) fn guard(&self, number: u64) -> u64 {
        self.machine.heap().map_or(0, |heap| heap.offset(number))
    }

    /// That of a load or a store, which may lie outside the span.
    pub(super) fn guarded(&self, address: Address) -> u64 {
        self.guard(self.regs[address.base]).wrapping_add_signed(address.offset.into())
    }

    /// That of an atomic access.
    pub(super) fn aligned(&self, number: u64, size: Size) -> u64 {
        self.guard(number) & !(u64::from(size.bytes()) - 1)
    }

    /// The host address of `len` bytes at an offset.
    pub(super) fn in_heap(&self, offset: u64, len: u64) -> Result<*mut u8, FaultKind> {
        let host = self.machine.heap().and_then(|heap| heap.find(offset, len));
        host.ok_or_else(|| NoMemory { offset, len: len as usize }.into())
    }

    pub(super) fn heap_bytes(&mut self, offset: u64, size: Size) -> Result<&mut [u8], FaultKind> {
        let host = self.in_heap(offset, size.bytes().into())?;
        // SAFETY: they have memory, and nothing else reaches them while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(host, size.bytes() as usize) })
    }

    /// Makes a call that has a [`signature`].
    pub(super) fn call_heap(
        &mut self,
        at: InsnId,
        id: HelperId,
        (helper, reads): (&'static str, &[Reg]),
    ) -> Result<InsnId, FaultKind> {
        let map = self.machine.heap().ok_or(Lacking::Helper(id))?.map();
        self.ensure_written(reads.iter().copied().collect())?;
        let bad = |expected| FaultKind::BadArgument { helper, number: 1, expected };
        let [r1, r2, r3, r4, r5] = Reg::ARGS.map(|reg| self.regs[reg]);
        let is_number = self.reaches_heap(Reg::ARGS[0]);
        let word = self.aligned(r1, Size::B8);
        let result = match id {
            CLAIM | SETTLE if !is_number => return Err(bad("a pointer into the heap")),
            ALLOC_PAGES | FREE_PAGES if is_number || self.map_at(r1) != Some(map) => {
                return Err(bad("the arena"));
            }
            CLAIM => {
                let slot =
                    self.debts.iter().zip(0..).take_while(|(it, slot)| it.slot == *slot).count();
                let debt = Debt { claimed_at: at, offset: word, amount: r4, slot };
                Some(self.claim(debt, r2, r3)?.into())
            }
            SETTLE => self.settle_word(word).map(|()| None)?,
            RELAX => None,
            _ => {
                // SAFETY: these take only numbers.
                let result = unsafe { helpers::find(id)?(r1, r2, r3, r4, r5, self.machine) };
                (id != FREE_PAGES).then_some(result)
            }
        };
        self.give(result);
        Ok(at.next())
    }

    fn claim(&mut self, debt: Debt, old: u64, new: u64) -> Result<bool, FaultKind> {
        let word = self.heap_bytes(debt.offset, Size::B8)?;
        let succeeds = read(word) == old;
        if succeeds {
            write(word, new);
            self.debts.insert(debt.slot, debt);
        }
        Ok(succeeds)
    }

    /// Does nothing if nothing is owed to the word.
    fn settle_word(&mut self, offset: u64) -> Result<(), FaultKind> {
        let Some(index) = self.debts.iter().position(|debt| debt.offset == offset) else {
            return Ok(());
        };
        let debt = self.debts.remove(index);
        self.pay(debt)
    }

    pub(super) fn pay(&mut self, debt: Debt) -> Result<(), FaultKind> {
        let word = self.heap_bytes(debt.offset, Size::B8)?;
        write(word, read(word).wrapping_add(debt.amount));
        Ok(())
    }
}
