//! The gates. An entry's data is the record. A callback's is the `run::GATE` that it found, and all
//! those of a program have one shape of frame, so that they share their unwinding.

use kopsc_isa::{AluOp, Width};
use kopsc_lower::sealing::{Body, Kind, Sealing};
use kopsc_platform::cancel::{Release, Service, run};
use kopsc_platform::{Feature, Import};

use super::frame::Frame;
use super::{POINT, RECORD, Sealer, TEMPORARY, WORD};
use crate::X;
use crate::asm::Label;
use crate::inst::{Inst, Lse, Test};

/// Without the record's.
const CALLEE_SAVED: std::ops::Range<u8> = 19..28;
const ARGUMENTS: [X; 4] = [X(0), X(1), X(2), X(3)];
const RESULT: X = X(0);
const COUNTDOWN: X = X(16);

fn saved(written: u32, has_record: bool) -> Vec<X> {
    let written = CALLEE_SAVED.filter(|number| written >> number & 1 == 1).map(X);
    written.chain(has_record.then_some(RECORD)).collect()
}

fn is_zero(rt: X) -> Test {
    Test::Register { width: Width::W64, rt, is_set: false }
}

pub(super) fn is_negative(rt: X) -> Test {
    Test::Bit { rt, bit: 63, is_set: true }
}

fn callback_frame(program: &Sealing) -> Frame {
    let written = program.callbacks.iter().flatten().fold(0, |all, body| all | body.written);
    Frame::new(saved(written, true), WORD)
}

fn cancels_callbacks(program: &Sealing) -> bool {
    program.callbacks.iter().flatten().any(|body| body.can_cancel)
}

impl Sealer {
    /// Returns where unwinding enters the entry's gate.
    pub(super) fn gates(&mut self, program: &Sealing) -> Label {
        let (landing, frame) = (self.entry_gate(program), callback_frame(program));
        for (number, body) in program.callbacks.iter().enumerate() {
            let Some(body) = body else { continue };
            let start = self.asm.here();
            self.callback_gate(body, &frame, program.gate.callbacks[number].data);
            self.name(start, program.gate.callbacks[number].symbol.clone(), None);
            let sites = program.sites().filter(|site| site.kind == Kind::Callback(number));
            self.targets.extend(sites.map(|&site| (site, start)));
        }
        landing
    }

    fn entry_gate(&mut self, program: &Sealing) -> Label {
        let Sealing { gate, body, .. } = program;
        let has_record = body.needs_record || body.can_cancel;
        let frame = Frame::new(saved(body.written, has_record), gate.record_bytes());
        let (start, stopped, control) =
            (self.asm.here(), self.asm.label(), Import::Control(gate.program));
        self.enter(&frame);
        self.asm.cell(COUNTDOWN, control);
        self.load(COUNTDOWN, COUNTDOWN, 0);
        self.asm.branch(is_negative(COUNTDOWN), stopped);
        self.save(&frame);
        if body.needs_record {
            self.start_record(program, &frame);
        }
        if has_record {
            self.asm.add(Width::W64, RECORD, X::SP, frame.data.into());
        }
        self.call(body.start);
        self.restore(&frame);
        self.leave(&frame);

        let landing = self.asm.here();
        self.resume_frame(RECORD, frame.data);
        match body.needs_record {
            true => self.keep_first_point(),
            false => self.transfer(false, &[X::ZR, X::ZR, POINT], frame.data),
        }
        program.slots().for_each(|(slot, offset)| self.release(gate.helpers_of, slot, offset));
        self.asm.cell(ARGUMENTS[0], control);
        self.load(ARGUMENTS[1], RECORD, run::POINT);
        self.asm.mov(Width::W64, ARGUMENTS[2], RECORD);
        self.call_import(Import::Service(Service::Cancelled));
        self.restore(&frame);

        self.asm.bind(stopped);
        self.asm.constant(RESULT, (gate.verdict as u32).into());
        if let Some(function) = program.on_cancel {
            self.call(function);
        }
        self.leave(&frame);
        self.name(start, gate.symbol.clone(), Some(gate.name.clone()));
        landing
    }

    fn start_record(&mut self, program: &Sealing, frame: &Frame) {
        const _: () = assert!(run::COUNTDOWN == 0 && run::DEADLINE == WORD);
        const _: () = assert!(run::POINT == 2 * WORD && run::GATE + WORD == run::SLOTS);
        self.transfer(false, &[COUNTDOWN, X::ZR, X::ZR], frame.data);
        let first = if cancels_callbacks(program) { run::GATE } else { run::SLOTS };
        let zeros = vec![X::ZR; ((program.gate.record_bytes() - first) / WORD) as usize];
        self.transfer(false, &zeros, frame.data + first);
    }

    fn keep_first_point(&mut self) {
        let done = self.asm.label();
        self.load(TEMPORARY, RECORD, run::POINT);
        self.asm.branch(is_zero(TEMPORARY).inverse(), done);
        self.store(POINT, RECORD, run::POINT);
        self.asm.bind(done);
    }

    fn release(&mut self, helpers_of: u32, slot: Release, offset: u32) {
        let ([word, second, ..], done) = (ARGUMENTS, self.asm.label());
        self.load(word, RECORD, offset);
        self.asm.branch(is_zero(word), done);
        self.store(X::ZR, RECORD, offset);
        if let Some(import) = slot.import(helpers_of) {
            self.asm.constant(second, 0);
            self.call_import(import);
        } else {
            self.load(second, RECORD, offset + WORD);
            self.pay(done);
        }
        self.asm.bind(done);
    }

    /// Adds `x1` to the word at `x0`, after all earlier accesses. A fault goes on at `done`.
    fn pay(&mut self, done: Label) {
        let ([rn, debt, sum, status], width) = (ARGUMENTS, Width::W64);
        let start = self.asm.here();
        self.debts.push((start, done));
        if self.cpu.has(Feature::Lse) {
            let op = Lse::Ldadd;
            return self.asm.push(Inst::Lse {
                op,
                is_ordered: true,
                width,
                rs: debt,
                rt: X::ZR,
                rn,
            });
        }
        self.asm.push(Inst::Ldxr { width, rt: sum, rn });
        self.asm.with_register(AluOp::Add, width, sum, sum, debt.into());
        self.debts.push((self.asm.here(), done));
        self.asm.push(Inst::Stxr { releases: true, width, rs: status, rt: sum, rn });
        self.asm.branch(Test::Register { width: Width::W32, rt: status, is_set: true }, start);
    }

    fn callback_gate(&mut self, body: &Body, frame: &Frame, data: Option<usize>) {
        let (given, is_cancelled) = (ARGUMENTS[3], self.asm.label());
        self.enter(frame);
        if let Some(index) = data {
            if ARGUMENTS[index] != given {
                self.asm.mov(Width::W64, given, ARGUMENTS[index]);
            }
            self.load(TEMPORARY, given, run::POINT);
            self.asm.branch(is_zero(TEMPORARY).inverse(), is_cancelled);
        }
        self.save(frame);
        self.asm.mov(Width::W64, RECORD, given);
        if body.can_cancel {
            self.load(TEMPORARY, given, run::GATE);
            self.store(TEMPORARY, X::SP, frame.data);
            self.store(X::FP, given, run::GATE);
        }
        self.call(body.start);
        if body.can_cancel {
            self.restore_outer_gate(frame);
        }
        self.restore(frame);
        self.leave(frame);

        self.asm.bind(is_cancelled);
        self.asm.constant(RESULT, 1);
        self.leave(frame);
    }

    fn restore_outer_gate(&mut self, frame: &Frame) {
        self.load(TEMPORARY, X::SP, frame.data);
        self.store(TEMPORARY, RECORD, run::GATE);
    }

    /// What every pad ends with: it returns from the innermost callback's gate, or else goes to the
    /// entry's `landing`.
    pub(super) fn unwind(&mut self, program: &Sealing, landing: Label) {
        if !cancels_callbacks(program) {
            return self.asm.jump(landing);
        }
        let frame = callback_frame(program);
        self.load(TEMPORARY, RECORD, run::GATE);
        self.asm.branch(is_zero(TEMPORARY), landing);
        self.resume_frame(TEMPORARY, 0);
        self.keep_first_point();
        self.restore_outer_gate(&frame);
        self.restore(&frame);
        self.asm.constant(RESULT, 1);
        self.leave(&frame);
    }
}
