//! Calls of helpers, and the loops that the kernel would count.

use kopsc_isa::{
    AluOp, Cond, FRAME_SIZE, FuncId, HelperId, Insn, InsnId, Operand, Reg, Size, UnaryOp, Width,
};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Pad, Release, run};

use super::{TEMPORARY, Translator, binary};
use crate::direct::{Callee, End, Op, Place};
use crate::{BAD_LOOP_FLAGS, HelperCall, MAX_LOOPS, TOO_MANY_LOOPS};

/// The words that are added below the bytecode's frame.
#[derive(Clone, Copy)]
enum Added {
    MayGoto = 1,
    /// Of `bpf_loop`: the rounds that it has made, those that it may make, and its data.
    Made,
    Count,
    Data,
}

impl Added {
    fn place(self) -> Place {
        Place::at(Reg::FP, -(FRAME_SIZE as i32) - 8 * self as i32)
    }
}

impl Translator<'_> {
    pub fn call_helper(&mut self, id: HelperId) {
        match HelperCall::new(self.program, self.at, id) {
            HelperCall::ArrayLookup { map, storage } => self.array_lookup(map, storage),
            HelperCall::Call { import, helper } => self.call_plain(import, helper.args.len()),
            HelperCall::Service { service, arguments } => {
                self.push(Op::Cell {
                    dst: Reg::ARGS[0],
                    import: Import::Control(self.unit.index as u32),
                });
                self.call_import(Import::Service(service), arguments);
            }
            HelperCall::ForEach { import, callback } => self.for_each(import, callback),
            HelperCall::Loop(callback) => self.repeat(callback),
            HelperCall::Claim => self.claim(),
            HelperCall::Settle => self.settle(),
            HelperCall::Relax => self.push(Op::Relax),
        }
    }

    fn call_import(&mut self, import: Import, arguments: usize) {
        self.push(Op::Call { callee: Callee::Import(import), arguments });
    }

    /// A lock gets its slot just before it is taken. Nothing can cancel the run in between.
    fn call_plain(&mut self, import: Import, arguments: usize) {
        self.buffers().iter().for_each(|buffer| self.lend_buffer(buffer));
        let [empty, first, result] =
            [Operand::Imm(0), Operand::Reg(Reg::ARGS[0]), Operand::Reg(Reg::R0)];
        let slots = self.unit.confined.slots.of(self.at);
        match &slots {
            Some(slots) if !slots.takes => _ = self.replace_slot(slots, first, empty),
            Some(slots) if slots.kind == Release::Lock => {
                _ = self.replace_slot(slots, empty, first)
            }
            _ => {}
        }
        self.call_import(import, arguments);
        if let Some(slots) = slots.filter(|slots| slots.takes && slots.kind != Release::Lock) {
            self.replace_slot(&slots, empty, result);
        }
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

    /// `bpf_for_each_map_elem`. A cancelled callback has only made it return.
    fn for_each(&mut self, import: Import, callback: FuncId) {
        let ([_, gate, data, ..], [cancelled]) = (Reg::ARGS, self.new_blocks());
        self.push(Op::GateAddress {
            dst: gate,
            number: self.unit.confined.callback_number(callback),
        });
        self.store(self.in_record(run::DATA), Operand::Reg(data));
        self.push(Op::copy(data, self.unit.machine.pinned().record));
        self.call_import(import, 4);
        self.load(TEMPORARY, self.in_record(run::POINT));
        self.leave_if(Cond::Ne, TEMPORARY, Operand::Imm(0), cancelled);
        self.aside(cancelled, cancelled, |this| this.call_import(Import::Pad(Pad::Cancel), 0));
        self.blocks[cancelled].end = End::Return;
    }

    /// The body by which a helper calls the function. A walk inside it leaves other data behind.
    pub fn behind_helper(&mut self) {
        let (function, [kept, ..]) = (self.unit.function, Reg::SAVED);
        self.unit
            .confined
            .polls
            .before_callback(function)
            .into_iter()
            .for_each(|poll| self.poll(poll));
        self.load(kept, self.in_record(run::DATA));
        self.push(Op::copy(Reg::ARGS[3], kept));
        self.push(self.local_call(function));
        self.store(self.in_record(run::DATA), Operand::Reg(kept));
    }
}
