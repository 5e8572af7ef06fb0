//! The [record](kopsc_platform::cancel::run) of a run: its countdown and its slots.

use kopsc_isa::{AluOp, BlockId, Cond, InsnId, Operand, Reg, Size};
use kopsc_platform::cancel::run;
use kopsc_sfi::{Poll, SlotOp};

use super::{ADDRESS, TEMPORARY, Translator, binary};
use crate::direct::{End, Op, Place};

impl Translator<'_> {
    pub fn in_record(&self, offset: u32) -> Place {
        Place::at(self.unit.machine.pinned().record, offset as i32)
    }

    pub fn load(&mut self, dst: Reg, from: Place) {
        self.push(Op::Load { size: Size::B8, signed: false, dst, from });
    }

    pub fn store(&mut self, to: Place, src: Operand) {
        self.push(Op::Store { size: Size::B8, to, src });
    }

    /// Takes a number from a word, and leaves the result in [`TEMPORARY`] too.
    pub fn count_down(&mut self, word: Place, by: i32) {
        self.load(TEMPORARY, word);
        self.push(binary(AluOp::Add, TEMPORARY, TEMPORARY, Operand::Imm(-by)));
        self.store(word, Operand::Reg(TEMPORARY));
    }

    pub fn poll(&mut self, poll: Poll) {
        let (at, [due]) = (std::mem::replace(&mut self.at, poll.at), self.new_blocks());
        self.count_down(self.in_record(run::COUNTDOWN), poll.weight);
        self.leave_if(Cond::SLt, TEMPORARY, Operand::Imm(0), due);
        let rest = *self.order.last().expect("it has just been opened");
        self.aside(due, rest, |this| this.push(Op::Poll));
        self.at = at;
    }

    /// The block that leads from the open one to an instruction. That of a back edge with a poll is
    /// filled by [`poll_back_edges`](Self::poll_back_edges).
    pub fn edge(&mut self, to: InsnId) -> BlockId {
        let head = self.labels[&to];
        let Some(poll) = self.unit.confined.polls.back_to(to).filter(|_| head <= self.label) else {
            return head;
        };
        let [block] = self.new_blocks();
        self.polled.push((block, poll, head));
        block
    }

    pub fn poll_back_edges(&mut self) {
        for (block, poll, head) in std::mem::take(&mut self.polled) {
            self.open(block);
            self.poll(poll);
            self.open_block().end = End::Jump(head);
        }
    }

    /// The first of some slots that holds a value, or else the last.
    pub fn find_slot(&mut self, slots: &SlotOp, wanted: Operand) -> Place {
        let (&last, others) = slots.offsets.split_last().expect("what is held has a slot");
        if others.is_empty() {
            return self.in_record(last);
        }
        let (record, [found]) = (self.unit.machine.pinned().record, self.new_blocks());
        let point_to =
            |offset: u32| binary(AluOp::Add, ADDRESS, record, Operand::Imm(offset as i32));
        for &offset in others {
            self.push(point_to(offset));
            self.load(TEMPORARY, self.in_record(offset));
            self.leave_if(Cond::Eq, TEMPORARY, wanted, found);
        }
        self.push(point_to(last));
        self.go_on(found);
        Place::at(ADDRESS, 0)
    }

    pub fn replace_slot(&mut self, slots: &SlotOp, old: Operand, new: Operand) -> Place {
        let slot = self.find_slot(slots, old);
        self.store(slot, new);
        slot
    }
}
