//! [Tail calls](crate::TailCalls): asking for one, and going on if it has failed.

use kopsc_isa::{AluOp, BlockId, Cond, Operand, Reg, Size};
use kopsc_platform::Import;
use kopsc_platform::stub::{Entering, TailCall};

use super::calls::Added;
use super::{TEMPORARY, Translator, binary};
use crate::direct::{End, Op, Place};
use crate::{Saved, TailSite};

/// The entry's second argument, which has the state's address again before each request.
const STATE: Reg = Reg::ARGS[1];
const ENTERING: Reg = Reg::ARGS[2];

impl Translator<'_> {
    /// Leads to where the run has stopped, if it has. The state's address is kept in the frame, and
    /// is 0 once the stub makes no more calls.
    pub fn start_or_resume(&mut self) {
        if self.tails.sites.is_empty() {
            return;
        }
        if self.tails.state_bytes() != 0 {
            self.store(Added::State.place(), Operand::Reg(STATE));
        }
        let [again] = self.new_blocks();
        self.resumed = (0..self.tails.sites.len()).map(|_| self.new_blocks::<1>()[0]).collect();
        self.leave_if(Cond::Ne, ENTERING, Operand::Imm(Entering::Start as i32), again);
        self.aside(again, self.resumed[0], Self::choose_site);
    }

    /// It leaves the first site to whatever follows.
    fn choose_site(&mut self) {
        if self.tails.may_run_out {
            let [chosen] = self.new_blocks();
            self.leave_if(Cond::Ne, ENTERING, Operand::Imm(Entering::Finish as i32), chosen);
            self.store(Added::State.place(), Operand::Imm(0));
            self.go_on(chosen);
        }
        for index in 1..self.resumed.len() {
            self.load(TEMPORARY, Place::at(STATE, 0));
            self.leave_if(Cond::Eq, TEMPORARY, Operand::Imm(index as i32), self.resumed[index]);
        }
    }

    /// The argument registers are free here, since a call would spoil them.
    pub fn tail_call(&mut self) {
        let Some((index, site)) = self.tails.at(self.at).map(|it| (it.0, it.1.clone())) else {
            return;
        };
        let ([_, map, key, other, _], [failed]) = (Reg::ARGS, self.new_blocks());
        self.push(Op::extend(Size::B4, false, key, key));
        for &(call, number) in &site.choices {
            let [next] = self.new_blocks();
            if site.has_many_maps {
                self.push(Op::Cell { dst: other, import: Import::Map(call.map) });
                self.leave_if(Cond::Ne, map, Operand::Reg(other), next);
            }
            self.leave_unless_filled(call, failed);
            self.request(&site, number, failed);
            self.open(next);
        }
        self.close(End::Jump(failed));
        self.aside(self.resumed[index], failed, |this| this.restore(&site));
        self.open(failed);
    }

    fn leave_unless_filled(&mut self, call: TailCall, failed: BlockId) {
        let [_, _, key, slot, distance] = Reg::ARGS;
        if let Some(index) = call.index {
            self.push(Op::Const { dst: key, value: index.into() });
        }
        let count = self.program.object().maps[call.map].def.max_entries;
        self.push(Op::Const { dst: slot, value: count.into() });
        self.leave_if(Cond::Ge, key, Operand::Reg(slot), failed);
        self.push(binary(AluOp::Lsh, distance, key, Operand::Imm(3)));
        self.push(Op::Cell { dst: slot, import: Import::Storage(call.map) });
        self.push(binary(AluOp::Add, slot, slot, Operand::Reg(distance)));
        self.load(slot, Place::at(slot, 0));
        self.leave_if(Cond::Eq, slot, Operand::Imm(0), failed);
    }

    fn request(&mut self, site: &TailSite, number: u32, failed: BlockId) {
        if self.tails.may_run_out || !site.saved.is_empty() {
            self.load(STATE, Added::State.place());
        }
        if self.tails.may_run_out {
            self.leave_if(Cond::Eq, STATE, Operand::Imm(0), failed);
        }
        for &(saved, offset) in &site.saved {
            let to = Place::at(STATE, offset as i32);
            match saved {
                Saved::Site(index) => self.store(to, Operand::Imm(index as i32)),
                Saved::Reg(reg) => self.store(to, Operand::Reg(reg)),
                Saved::Bytes(start, size) => self.transfer(size, to, Place::at(Reg::FP, start)),
            }
        }
        self.push(Op::Const { dst: Reg::R0, value: u64::from(number) << 32 });
        self.push(binary(AluOp::Or, Reg::R0, Reg::R0, Operand::Reg(Reg::ARGS[2])));
        self.close(End::Return);
    }

    fn restore(&mut self, site: &TailSite) {
        for &(saved, offset) in &site.saved {
            let from = Place::at(STATE, offset as i32);
            match saved {
                Saved::Site(_) => {}
                Saved::Reg(reg) => self.load(reg, from),
                Saved::Bytes(start, size) => self.transfer(size, Place::at(Reg::FP, start), from),
            }
        }
    }

    fn transfer(&mut self, size: Size, to: Place, from: Place) {
        self.push(Op::Load { size, signed: false, dst: TEMPORARY, from });
        self.push(Op::Store { size, to, src: Operand::Reg(TEMPORARY) });
    }
}
