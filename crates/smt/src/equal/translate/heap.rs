//! The heap: where an access goes, buffers for helpers, and the calls that locks are made of.

use kopsc_isa::{Address, AluOp, AtomicOp, Cond, Reg, Size};
use kopsc_platform::Import;
use kopsc_platform::heap::PAGE_BYTES;
use kopsc_sfi::{Guard, Guards, SlotOp};
use kopsc_verifier::HeapBuffer;

use super::calls::number;
use super::{Builder, COPY};
use crate::equal::memory::Kind;
use crate::equal::source::{Callee, Op, Site, Value};

impl<'a> Builder<'a> {
    fn guards(&self) -> &'a Guards {
        let guards = self.gating.and_then(|gating| gating.plan.guards.as_ref());
        guards.expect("only an object with a heap touches one")
    }

    fn at_offset(&mut self, offset: Value) -> Value {
        let heap = Value::Cell(Import::Storage(self.guards().heap.map));
        self.binary(AluOp::Add, heap, offset)
    }

    fn host_address(&mut self, pointer: Value) -> Value {
        let offset = self.binary(AluOp::And, pointer, Value::Const(self.guards().heap.mask));
        self.at_offset(offset)
    }

    fn aligned_address(&mut self, Address { base, offset }: Address, align: Size) -> Value {
        let pointer = self.binary(AluOp::Add, base.into(), number(offset.into()));
        let pointer = self.binary(AluOp::And, pointer, number(-(align.bytes() as i32)));
        self.host_address(pointer)
    }

    pub fn in_heap(&mut self, address: Address) -> Site {
        let start = match self.guards().of(self.at) {
            Some(Guard::Whole(align)) => {
                return Site::Memory(self.aligned_address(address, align), 0, Kind::Heap);
            }
            Some(Guard::Proven { base }) => {
                let (least, most) = self.pair.program.facts().cancel.bases[&self.at];
                let is_known = base != 0 && least == most;
                let pointer = if is_known { Value::Const(least) } else { address.base.into() };
                let offset = self.binary(AluOp::Sub, pointer, Value::Const(base));
                self.at_offset(offset)
            }
            _ => self.host_address(address.base.into()),
        };
        Site::Memory(start, address.offset.into(), Kind::Heap)
    }

    /// Gives a helper the host's address of each buffer, after a load from each of its pages.
    pub fn lend_buffers(&mut self) -> Result<(), String> {
        let buffers = self.pair.program.facts().cancel.buffers.get(&self.at);
        for &HeapBuffer { reg, size, most } in buffers.into_iter().flatten() {
            let (start, size) =
                (self.host_address(reg.into()), size.map_or(Value::Const(most), Value::from));
            self.set(reg.index(), start);
            let may_be_empty = matches!(size, Value::Slot(_) | Value::Const(0));
            let is_empty = may_be_empty.then(|| self.leave_if(Cond::Eq, size, number(0)));
            let end = self.binary(AluOp::Add, start, size);
            let last = self.binary(AluOp::Sub, end, number(1));
            if most <= PAGE_BYTES {
                self.push(Op::Touch(start));
            } else {
                self.touch_pages(start, last)?;
            }
            self.push(Op::Touch(last));
            self.land(is_empty);
        }
        Ok(())
    }

    fn touch_pages(&mut self, start: Value, last: Value) -> Result<(), String> {
        let slot = self.slot();
        let (page, round) = (Value::Slot(slot), self.push(Op::Unary(slot, COPY, start)) + 1);
        if self.source.rounds.insert(self.at, round).is_some() {
            return Err("a call with two large buffers in the heap".into());
        }
        self.push(Op::Touch(page));
        let next = self.binary(AluOp::Add, page, Value::Const(PAGE_BYTES));
        self.set(slot, next);
        let again = self.leave_if(Cond::Lt, page, last);
        self.aim(again, round);
        Ok(())
    }

    /// The host's address of the word at `r1`, and the slots that a debt to it may have.
    fn word(&mut self) -> (Value, SlotOp) {
        let word = self.aligned_address(Address { base: Reg::ARGS[0], offset: 0 }, Size::B8);
        (word, self.slots().expect("a debt always has slots"))
    }

    fn on_word(&mut self, op: AtomicOp, arguments: &[Value]) -> Value {
        let arguments = arguments.iter().copied().enumerate().collect();
        self.compute(|dst| Op::Call(dst, Callee::Atomic(op, Size::B8), arguments))
    }

    /// [`kopsc_platform::heap::CLAIM`].
    pub fn claim(&mut self) -> Value {
        let ([_, expected, new, debt, _], (word, slots)) =
            (Reg::ARGS.map(Value::from), self.word());
        let old = self.on_word(AtomicOp::CompareExchange, &[word, new, expected]);
        let result = self.slot();
        self.set(result, number(0));
        let is_lost = self.leave_if(Cond::Ne, old, expected);
        self.with_slot(&slots, number(0), |this, slot| {
            this.push(Op::Store(Size::B8, this.in_record(slot), word));
            this.push(Op::Store(Size::B8, this.in_record(slot + 8), debt));
        });
        self.set(result, number(1));
        self.land([is_lost]);
        Value::Slot(result)
    }

    /// [`kopsc_platform::heap::SETTLE`], which has no result.
    pub fn settle(&mut self) -> Value {
        let (word, slots) = self.word();
        self.with_slot(&slots, word, |this, slot| {
            let owed_to = this.load_slot(slot);
            let is_other = this.leave_if(Cond::Ne, owed_to, word);
            let debt = this.load_slot(slot + 8);
            this.on_word(AtomicOp::Modify { op: AluOp::Add, fetch: true }, &[word, debt]);
            this.push(Op::Store(Size::B8, this.in_record(slot), number(0)));
            this.land([is_other]);
        });
        Reg::R0.into()
    }
}
