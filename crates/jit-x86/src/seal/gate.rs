//! The gates. From high addresses to low, a frame has the saved registers, and then an entry's
//! record or the address of the record that a callback got.

use iced_x86::Code::*;
use iced_x86::Instruction;
use iced_x86::Register::{self, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use kopsc_elf::FaultSite;
use kopsc_isa::{AluOp, Size, Width};
use kopsc_lower::sealing::{Body, Kind, Sealing};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Release, Service, run};

use super::pads::Caller;
use super::{POINT, RECORD, Sealer, WORD, word_at};

const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
/// The path of a run that is not cancelled then lies in one line of the cache, or in two.
const GATE_ALIGN: usize = 64;

fn saved(body: &Body) -> Vec<Register> {
    let is_written = |register: &Register| {
        body.written >> register.number() & 1 == 1 || body.needs_record && *register == RECORD
    };
    CALLEE_SAVED.into_iter().filter(is_written).collect()
}

impl Sealer {
    /// Returns the place of each body, with its gate's call of it.
    pub(super) fn gates(&mut self, program: &Sealing) -> Vec<(u32, Caller)> {
        let mut entries = vec![(program.body.start, self.entry_gate(program))];
        for (number, body) in program.callbacks.iter().enumerate() {
            let Some(body) = body else { continue };
            let start = self.align(GATE_ALIGN);
            entries
                .push((body.start, self.callback_gate(body, program.gate.callbacks[number].data)));
            self.name(start, program.gate.callbacks[number].symbol.clone(), None);
            for site in program.sites().filter(|site| site.kind == Kind::Callback(number)) {
                self.bind(site, start);
            }
        }
        entries
    }

    fn entry_gate(&mut self, program: &Sealing) -> Caller {
        let Sealing { gate, body, .. } = program;
        let (start, saved) = (self.align(GATE_ALIGN), saved(body));
        self.asm.plain(Endbr64);
        self.control(RAX, program);
        self.asm.mov(Width::W64, RAX, word_at(RAX, 0));
        self.asm.compare_with(Width::W64, RAX, 0);
        let is_stopped = self.skip_far(Js_rel32_64);
        self.push(&saved);
        if body.needs_record {
            self.push_record(program);
            self.asm.mov(Width::W64, RECORD, RSP);
        }
        let after = self.call(body.start);
        self.move_stack(AluOp::Add, if body.needs_record { gate.record_bytes() } else { 0 });
        self.pop(&saved);
        self.leave();

        let landing = self.here();
        if !body.needs_record {
            self.push_record(program);
        }
        self.keep_first_point(RSP);
        program.slots().for_each(|(slot, offset)| self.release(gate.helpers_of, slot, offset));
        self.control(RDI, program);
        self.asm.mov(Width::W64, RSI, word_at(RSP, run::POINT));
        self.asm.mov(Width::W64, RDX, RSP);
        self.call_import(Import::Service(Service::Cancelled));
        self.move_stack(AluOp::Add, gate.record_bytes());
        self.pop(&saved);

        self.land(is_stopped);
        let verdict = u64::from(gate.verdict as u32);
        self.asm.set(if program.on_cancel.is_some() { RDI } else { RAX }, verdict);
        if let Some(function) = program.on_cancel {
            self.call(function);
        }
        self.leave();
        self.name(start, gate.symbol.clone(), Some(gate.name.clone()));
        Caller { after, depth: 0, onward: landing, point: None }
    }

    /// With the countdown in `rax`.
    fn push_record(&mut self, program: &Sealing) {
        const _: () = assert!(run::COUNTDOWN == 0 && run::DEADLINE < run::DATA);
        const _: () = assert!(run::POINT < run::DATA && run::DATA < run::GATE);
        self.push_zeros(program.gate.record_bytes() - run::SLOTS);
        self.move_stack(AluOp::Sub, run::SLOTS - run::DATA);
        self.push_zeros(run::DATA - WORD);
        self.push(&[RAX]);
    }

    fn push_zeros(&mut self, bytes: u32) {
        (0..bytes / WORD).for_each(|_| self.asm.put(Instruction::with1(Pushq_imm8, 0)));
    }

    /// Sets the flags by a comparison of the record's point with 0.
    fn test_point(&mut self, record: Register) {
        self.asm.put(Instruction::with2(Cmp_rm64_imm8, word_at(record, run::POINT), 0));
    }

    fn keep_first_point(&mut self, record: Register) {
        self.test_point(record);
        let is_set = self.asm.skip(Jne_rel8_64);
        self.asm.store(Size::B8, word_at(record, run::POINT), POINT);
        self.asm.land(is_set);
    }

    fn release(&mut self, helpers_of: u32, slot: Release, offset: u32) {
        self.asm.mov(Width::W64, RDI, word_at(RSP, offset));
        self.asm.compare_with(Width::W64, RDI, 0);
        let is_empty = self.asm.skip(Je_rel8_64);
        self.asm.store_number(Size::B8, word_at(RSP, offset), 0);
        if let Some(import) = slot.import(helpers_of) {
            self.asm.set(RSI, 0);
            self.call_import(import);
        } else {
            self.asm.mov(Width::W64, RAX, word_at(RSP, offset + WORD));
            let (offset, mut add) =
                (self.here(), Instruction::with2(Add_rm64_r64, word_at(RDI, 0), RAX));
            add.iter_mut().for_each(|add| add.set_has_lock_prefix(true));
            self.asm.put(add);
            self.faults.push(FaultSite { offset, fixup: self.here() });
        }
        self.asm.land(is_empty);
    }

    fn callback_gate(&mut self, body: &Body, data: Option<usize>) -> Caller {
        let frame = [saved(body), vec![RCX]].concat();
        self.asm.plain(Endbr64);
        let is_cancelled = data.map(|index| {
            if let Some(&given) = [RDI, RSI, RDX].get(index) {
                self.asm.mov(Width::W64, RCX, given);
            }
            self.test_point(RCX);
            self.asm.skip(Jne_rel8_64)
        });
        self.push(&frame);
        if body.needs_record {
            self.asm.mov(Width::W64, RECORD, RCX);
        }
        let after = self.call(body.start);
        self.pop(&frame);
        self.leave();

        let landing = self.here();
        self.pop(&frame);
        self.keep_first_point(RCX);
        is_cancelled.into_iter().for_each(|jump| self.asm.land(jump));
        self.asm.set(RAX, 1);
        self.leave();
        Caller { after, depth: 0, onward: landing, point: None }
    }
}
