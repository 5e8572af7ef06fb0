//! Calls, exceptions, and the loops that the kernel would count.

use kopsc_isa::{
    AluOp, BlockId, Cond, FRAME_SIZE, FuncId, Insn, InsnId, Operand, Reg, Size, UnaryOp, Width,
};
use kopsc_platform::cancel::{Cause, Pad, Release, run};
use kopsc_platform::{Formula, Import, MissingField};

use super::{TEMPORARY, Translator, binary};
use crate::direct::{Callee, End, Op, Place};
use crate::{BAD_LOOP_FLAGS, Callback, HelperCall, MAX_LOOPS, TOO_MANY_LOOPS, rewrite};

/// The words that are added below the bytecode's frame.
#[derive(Clone, Copy)]
pub(super) enum Added {
    MayGoto = 1,
    /// Of `bpf_loop`: the rounds that it has made, those that it may make, and its data.
    Made,
    Count,
    Data,
    /// The address of the state for tail calls.
    State,
}

impl Added {
    pub fn place(self) -> Place {
        Place::at(Reg::FP, -(FRAME_SIZE as i32) - 8 * self as i32)
    }

    /// The word that is so many below them all.
    pub fn below(count: usize) -> Place {
        Place::at(Reg::FP, Self::State.place().offset - 8 * count as i32)
    }
}

impl Translator<'_> {
    pub fn call_helper(&mut self) -> Result<(), MissingField> {
        let index = self.unit.index as u32;
        match HelperCall::new(self.program, self.at) {
            HelperCall::ArrayLookup { map, storage } => self.array_lookup(map, storage),
            HelperCall::Call { row, callback } => {
                let formula = rewrite::call(self.program, index, self.at, row, self.unit.layouts)?;
                callback.into_iter().for_each(|callback| self.pass_callback(callback));
                self.call_plain(&formula);
                if let Some(Callback::Lent { data: Some(_), .. }) = callback {
                    self.cancel_after_callback();
                }
            }
            HelperCall::Service { service, arguments } => {
                self.push(Op::Cell { dst: Reg::ARGS[0], import: Import::Control(index) });
                self.call_import(Import::Service(service), arguments);
            }
            HelperCall::Tail => self.tail_call(),
            HelperCall::Throw => self.throw(),
            HelperCall::Cancel(cause) => self.cancel(cause),
            HelperCall::Loop(callback) => self.repeat(callback),
            HelperCall::Claim => self.claim(),
            HelperCall::Settle => self.settle(),
            HelperCall::Relax => self.push(Op::Relax),
        }
        Ok(())
    }

    pub fn call_import(&mut self, import: Import, arguments: usize) {
        self.push(Op::Call { callee: Callee::Import(import), arguments });
    }

    /// A lock or a section gets its slot just before it is taken. Nothing can cancel the run in between.
    fn call_plain(&mut self, formula: &Formula) {
        self.buffers().iter().for_each(|buffer| self.lend_buffer(buffer));
        let (empty, slots) = (Operand::Imm(0), self.unit.confined.slots.of(self.at));
        let Some(slots) = slots else { return self.call_formula(formula) };
        let is_section = matches!(slots.kind, Release::Section(_));
        let held = if is_section { Operand::Imm(1) } else { Operand::Reg(Reg::ARGS[0]) };
        if slots.takes && !is_section && slots.kind != Release::Lock {
            self.call_formula(formula);
            self.replace_slot(&slots, empty, Operand::Reg(Reg::R0));
        } else {
            let (old, new) = if slots.takes { (empty, held) } else { (held, empty) };
            self.replace_slot(&slots, old, new);
            self.call_formula(formula);
        }
    }

    /// If the packet has no such bytes, the function returns 0.
    pub fn load_packet(
        &mut self,
        size: Size,
        index: Option<Reg>,
        offset: i32,
    ) -> Result<(), MissingField> {
        let ([context, place, ..], [missing]) = (Reg::ARGS, self.new_blocks());
        let op = match index {
            Some(index) => binary(AluOp::Add, place, self.value(index), Operand::Imm(offset)),
            None => Op::Const { dst: place, value: i64::from(offset) as u64 },
        };
        self.push(op);
        self.push(Op::copy(context, Reg::R6));
        self.call_formula(&rewrite::load_packet(size, self.unit.layouts)?);
        self.leave_if(Cond::SLt, Reg::R0, Operand::Imm(0), missing);
        self.return_aside(missing, |this| this.push(Op::Const { dst: Reg::R0, value: 0 }));
        Ok(())
    }

    /// Fills a block that seldom runs, and then returns.
    fn return_aside(&mut self, block: BlockId, fill: impl FnOnce(&mut Self)) {
        let [last] = self.new_blocks();
        self.aside(block, last, fill);
        self.rare.push(last);
    }

    /// An exception makes each function return, until it is in the entry.
    pub fn call_local(&mut self, callee: FuncId) {
        self.push(self.local_call(callee));
        if !self.unit.confined.throws(callee) {
            return;
        }
        let [thrown] = self.new_blocks();
        self.load(TEMPORARY, self.in_record(run::POINT));
        self.leave_if(Cond::Ne, TEMPORARY, Operand::Imm(0), thrown);
        self.return_aside(thrown, |this| {
            if this.unit.function == FuncId::ENTRY {
                this.store(this.in_record(run::POINT), Operand::Imm(0));
                this.load(Reg::ARGS[0], this.in_record(run::DATA));
                this.catch();
            }
        });
    }

    fn throw(&mut self) {
        if self.unit.function == FuncId::ENTRY {
            self.catch();
        } else {
            self.store(self.in_record(run::DATA), Operand::Reg(Reg::ARGS[0]));
            self.store(self.in_record(run::POINT), Operand::Imm(1));
        }
        self.go_nowhere();
    }

    fn cancel(&mut self, cause: Cause) {
        self.call_import(Import::Pad(Pad::Cancel(cause)), 0);
        self.go_nowhere();
    }

    fn go_nowhere(&mut self) {
        self.close(End::Return);
        let [unreached] = self.new_blocks();
        self.open(unreached);
    }

    /// Turns the cookie in `r1` into the program's result.
    fn catch(&mut self) {
        let op = self.program.exception_callback().map(|callback| self.local_call(callback));
        self.push(op.unwrap_or(Op::copy(Reg::R0, Reg::ARGS[0])));
        self.leave();
    }

    pub fn allow_may_goto(&mut self) {
        let (code, function) = (self.program.code(), self.unit.function);
        if code.functions()[function].insns().any(|at| matches!(code[at], Insn::MayGoto { .. })) {
            self.store(Added::MayGoto.place(), Operand::Imm(MAX_LOOPS));
        }
    }

    pub fn may_goto(&mut self, target: InsnId) -> End {
        self.count_down(Added::MayGoto.place(), 1);
        let (then, otherwise) = (self.edge(target), self.edge(self.at.next()));
        let (cond, rhs) = (Cond::SLt, Operand::Imm(0));
        End::Branch { cond, width: Width::W64, lhs: TEMPORARY, rhs, then, otherwise }
    }

    /// `bpf_loop`, which gives the number of rounds that it made.
    fn repeat(&mut self, callback: Option<FuncId>) {
        let [count, second, data, flags, _] = Reg::ARGS;
        let [round, done, rest] = self.new_blocks();
        self.push(Op::Unary { op: UnaryOp::ZeroExtend(Size::B4), dst: count, src: count });
        let exits = [
            (Cond::Ne, flags, 0, BAD_LOOP_FLAGS),
            (Cond::Gt, count, MAX_LOOPS, TOO_MANY_LOOPS),
            (Cond::Eq, count, 0, 0),
        ];
        for (cond, reg, limit, result) in exits {
            self.push(Op::Const { dst: Reg::R0, value: i64::from(result) as u64 });
            self.leave_if(cond, reg, Operand::Imm(limit), rest);
        }
        if let Some(callback) = callback {
            self.store(Added::Count.place(), Operand::Reg(count));
            self.store(Added::Data.place(), Operand::Reg(data));
            let made = count;
            self.push(Op::Const { dst: made, value: 0 });
            self.go_on(round);
            self.store(Added::Made.place(), Operand::Reg(made));
            self.load(second, Added::Data.place());
            self.push(self.local_call(callback));
            self.load(made, Added::Made.place());
            self.push(binary(AluOp::Add, made, made, Operand::Imm(1)));
            self.leave_if(Cond::Ne, Reg::R0, Operand::Imm(0), done);
            self.load(second, Added::Count.place());
            self.leave_if(Cond::Ge, made, Operand::Reg(second), done);
            self.unit.confined.polls.back_to(self.at).into_iter().for_each(|poll| self.poll(poll));
            self.close(End::Jump(round));
            self.open(done);
            self.push(Op::copy(Reg::R0, made));
        }
        self.go_on(rest);
    }

    fn pass_callback(&mut self, callback: Callback) {
        let (dst, pad) = match callback {
            Callback::Later { reg, function } => {
                (reg, Pad::Later(self.unit.index as u32, function))
            }
            Callback::Lent { reg, data, lent } => {
                if let Some(data) = data {
                    self.store(self.in_record(run::DATA), Operand::Reg(data));
                    self.push(Op::copy(data, self.unit.machine.pinned().record));
                }
                (reg, Pad::Callback(self.unit.confined.callback_number(lent)))
            }
        };
        self.push(Op::GateAddress { dst, pad });
    }

    /// A cancelled callback has only made its helper return.
    fn cancel_after_callback(&mut self) {
        let [cancelled] = self.new_blocks();
        self.load(TEMPORARY, self.in_record(run::POINT));
        self.leave_if(Cond::Ne, TEMPORARY, Operand::Imm(0), cancelled);
        let pad = Import::Pad(Pad::Cancel(Cause::Fault));
        self.return_aside(cancelled, |this| this.call_import(pad, 0));
    }

    /// The body by which a helper calls the function. A walk inside it leaves other data behind.
    pub fn behind_helper(&mut self, data: Option<usize>) {
        let (function, [kept, ..]) = (self.unit.function, Reg::SAVED);
        let Some(data) = data else { return self.push(self.local_call(function)) };
        let poll = self.unit.confined.polls.before_callback(function);
        poll.into_iter().for_each(|poll| self.poll(poll));
        self.load(kept, self.in_record(run::DATA));
        self.push(Op::copy(Reg::ARGS[data], kept));
        self.push(self.local_call(function));
        self.store(self.in_record(run::DATA), Operand::Reg(kept));
    }
}
