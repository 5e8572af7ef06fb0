//! The heap: guards, buffers for helpers, and the calls that locks are made of.

use kopsc_isa::{Address, AluOp, AtomicOp, Cond, Operand, Reg, Size, UnaryOp, Width};
use kopsc_platform::heap::PAGE_BYTES;
use kopsc_sfi::{Guard, Guards, SlotOp};
use kopsc_verifier::HeapBuffer;

use super::{ADDRESS, TEMPORARY, Translator, binary};
use crate::direct::{Op, Place};

impl<'a> Translator<'a> {
    fn guards(&self) -> &'a Guards {
        self.unit.confined.guards.as_ref().expect("only an object with a heap touches one")
    }

    pub fn guard(&self) -> Guard {
        self.guards().of(self.at).expect("each access that is reached has a guard")
    }

    pub fn buffers(&self) -> &'a [HeapBuffer] {
        self.program.facts().cancel.buffers.get(&self.at).map_or(&[], Vec::as_slice)
    }

    fn mask(&mut self, dst: Reg, src: Reg) {
        match self.guards().heap.mask.leading_zeros() as i32 {
            32 => self.push(Op::Unary { op: UnaryOp::ZeroExtend(Size::B4), dst, src }),
            spare => {
                self.push(binary(AluOp::Lsh, dst, src, Operand::Imm(spare)));
                self.push(binary(AluOp::Rsh, dst, dst, Operand::Imm(spare)));
            }
        }
    }

    fn add_heap(&mut self, reg: Reg) {
        self.push(binary(AluOp::Add, reg, reg, Operand::Reg(self.unit.machine.pinned().heap)));
    }

    /// `dst` = the host's address for the pointer in `src`.
    pub fn host_address(&mut self, dst: Reg, src: Reg) {
        self.mask(dst, src);
        self.add_heap(dst);
    }

    /// The same for `address`, rounded down to a multiple of `align`.
    fn aligned_address(&mut self, dst: Reg, address: Address, align: Size) {
        self.push(binary(AluOp::Add, dst, address.base, Operand::Imm(address.offset.into())));
        self.push(binary(AluOp::And, dst, dst, Operand::Imm(-(align.bytes() as i32))));
        self.host_address(dst, dst);
    }

    /// Accesses in a row through one register share a guard.
    pub fn heap_place(&mut self, address: Address, size: Size, guard: Guard) -> Place {
        let (heap, offset) = (self.unit.machine.pinned().heap, address.offset.into());
        let has = |place| self.unit.machine.has_place(size, Place { offset, ..place });
        let indexed = |index| Place { base: heap, index: Some((index, 0)), offset };
        let (is_indexed, known) = (has(indexed(ADDRESS)), self.guarded);
        match (guard, known) {
            (Guard::Whole(align), _) => {
                self.aligned_address(ADDRESS, address, align);
                return Place::at(ADDRESS, 0);
            }
            (Guard::Proven { base: 0 }, _) if is_indexed => return indexed(address.base),
            (Guard::Proven { base }, _) => {
                // With any other base, the verifier has shown that the value is a constant.
                let value = self.program.facts().cancel.bases[&self.at].0.wrapping_sub(base);
                let copy = Op::copy(ADDRESS, address.base);
                self.push(if base == 0 { copy } else { Op::Const { dst: ADDRESS, value } });
            }
            (_, Some((reg, place)))
                if reg == address.base && (is_indexed || place.index.is_none()) =>
            {
                return Place { offset, ..place };
            }
            _ => self.mask(ADDRESS, address.base),
        }
        if !is_indexed {
            self.add_heap(ADDRESS);
        }
        let place = if is_indexed { indexed(ADDRESS) } else { Place::at(ADDRESS, offset) };
        self.guarded = matches!(guard, Guard::Masked).then_some((address.base, place));
        place
    }

    /// A helper cannot be cancelled, so each page of its buffer is touched first. They go in order,
    /// and so reach the guard pages before anything past them.
    pub fn lend_buffer(&mut self, &HeapBuffer { reg, size, most }: &HeapBuffer) {
        let touch = |base| Op::Load {
            size: Size::B1,
            signed: false,
            dst: Reg::R0,
            from: Place::at(base, 0),
        };
        let (last, page, [lent]) = (TEMPORARY, ADDRESS, self.new_blocks());
        self.host_address(reg, reg);
        self.push(size.map_or(Op::Const { dst: last, value: most }, |size| Op::copy(last, size)));
        self.leave_if(Cond::Eq, last, Operand::Imm(0), lent);
        self.push(binary(AluOp::Add, last, last, Operand::Reg(reg)));
        self.push(binary(AluOp::Add, last, last, Operand::Imm(-1)));
        if most <= PAGE_BYTES {
            self.push(touch(reg));
        } else {
            let [round] = self.new_blocks();
            self.push(Op::copy(page, reg));
            self.go_on(round);
            self.push(touch(page));
            self.push(binary(AluOp::Add, page, page, Operand::Imm(PAGE_BYTES as i32)));
            self.leave_if(Cond::Lt, page, Operand::Reg(last), round);
        }
        self.push(touch(last));
        self.go_on(lent);
    }

    /// Turns `r1` into the host's address of a word, and gives the slots that a debt to it may have.
    fn word(&mut self) -> SlotOp {
        let [word, ..] = Reg::ARGS;
        self.aligned_address(word, Address { base: word, offset: 0 }, Size::B8);
        self.unit.confined.slots.of(self.at).expect("a debt always has slots")
    }

    pub fn claim(&mut self) {
        let ([word, old, new, debt, _], slots) = (Reg::ARGS, self.word());
        let [lost, rest] = self.new_blocks();
        self.push(Op::copy(Reg::R0, old));
        let (op, at) = (AtomicOp::CompareExchange, Place::at(word, 0));
        self.push(Op::Atomic { op, width: Width::W64, at, src: new });
        self.leave_if(Cond::Ne, Reg::R0, Operand::Reg(old), lost);
        self.aside(lost, rest, |this| this.push(Op::Const { dst: Reg::R0, value: 0 }));
        let slot = self.replace_slot(&slots, Operand::Imm(0), Operand::Reg(word));
        self.store(Place { offset: slot.offset + 8, ..slot }, Operand::Reg(debt));
        self.push(Op::Const { dst: Reg::R0, value: 1 });
        self.go_on(rest);
    }

    /// An addition that fetches is a full barrier. If it faults, the debt is still in its slot.
    pub fn settle(&mut self) {
        let ([word, owed_to, debt, ..], slots) = (Reg::ARGS, self.word());
        let (slot, [rest]) = (self.find_slot(&slots, Operand::Reg(word)), self.new_blocks());
        self.load(owed_to, slot);
        self.leave_if(Cond::Ne, owed_to, Operand::Reg(word), rest);
        self.load(debt, Place { offset: slot.offset + 8, ..slot });
        let op = AtomicOp::Modify { op: AluOp::Add, fetch: true };
        self.push(Op::Atomic { op, width: Width::W64, at: Place::at(word, 0), src: debt });
        self.store(slot, Operand::Imm(0));
        self.go_on(rest);
    }
}
