//! Gates and pads for x86-64, which are appended to the text of the bodies.
//!
//! All gates come first, since they are hot. Each has a *landing*, where unwinding enters it with
//! the [`POINT`] and with the stack pointer of its call of the body. Then come each program's pads
//! and its poll, which get there by dropping frames.

mod gate;
mod pads;

use std::collections::HashMap;

use iced_x86::{Code, Instruction, MemoryOperand, Register};
use kopsc_elf::{FaultSite, Native, NativeFunction, Origin, Target};
use kopsc_isa::{AluOp, Width};
use kopsc_lower::sealing::{Kind, Sealing, Site};
use kopsc_platform::cancel::Pad;
use kopsc_platform::{Cpu, Export, Import};

use crate::asm::{Asm, address};

const RECORD: Register = Register::R13;
/// Where unwinding carries the encoded point.
const POINT: Register = Register::RAX;
const WORD: u32 = 8;

const INT3: u8 = 0xcc;
const JMP: u8 = 0xe9;
/// What takes the place of a `call` and of a `lea` that no body reaches.
const NOP5: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
const NOP7: [u8; 7] = [0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00];

/// A place is an offset in the text.
struct Sealer {
    /// It has all of the text.
    asm: Asm,
    functions: Vec<NativeFunction>,
    faults: Vec<FaultSite>,
    /// The place that each reference to a pad stands for, by the end of its instruction.
    targets: HashMap<u32, u32>,
}

/// Adds the gates, pads and exception entries of `programs`, and resolves every reference to a pad
/// but those to other entries.
pub fn seal(native: &mut Native, programs: &[Sealing], cpu: Cpu) {
    let mut asm = Asm::new(cpu);
    asm.bytes = std::mem::take(&mut native.text);
    let mut sealer =
        Sealer { asm, functions: Vec::new(), faults: Vec::new(), targets: HashMap::new() };
    let entries = Vec::from_iter(programs.iter().map(|program| sealer.gates(program)));
    for (program, entries) in programs.iter().zip(entries) {
        sealer.pads(program, entries);
    }
    native.relocs.retain(|reloc| {
        match reloc.target {
            Target::Import(Import::Pad(Pad::Later(..))) => return true,
            Target::Import(Import::Pad(pad)) => sealer.resolve(pad, reloc.offset + 4),
            _ => return true,
        }
        false
    });
    let starts = sealer.functions.iter().map(|it| Origin { offset: it.offset, insn: None });
    native.origins.extend(starts);
    native.functions.extend(sealer.functions);
    native.faults.extend(sealer.faults);
    native.relocs.extend(sealer.asm.relocs);
    native.text = sealer.asm.bytes;
}

fn word_at(base: Register, offset: u32) -> MemoryOperand {
    address(base, Register::None, 0, offset as i32)
}

fn near_rip() -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, 0)
}

impl Sealer {
    /// Rewrites the instruction that refers to a pad by its last four bytes.
    fn resolve(&mut self, pad: Pad, end: u32) {
        let target = self.targets.get(&end).copied();
        let code = &mut self.asm.bytes[..end as usize];
        let mut put = |bytes: &[u8]| code[end as usize - bytes.len()..].copy_from_slice(bytes);
        match (pad, target) {
            (Pad::Cancel(_), _) => {
                put(&[JMP, 0, 0, 0, 0]);
                put(&target.unwrap_or(end - 5).wrapping_sub(end).to_le_bytes());
            }
            (_, Some(target)) => put(&target.wrapping_sub(end).to_le_bytes()),
            (Pad::Poll, None) => put(&NOP5),
            (Pad::Callback(_) | Pad::Later(..), None) => put(&NOP7),
        }
    }

    /// Makes a site go on at a place.
    fn bind(&mut self, site: &Site, place: u32) {
        match site.kind {
            Kind::Fault(_) => self.faults.push(FaultSite { offset: site.start, fixup: place }),
            _ => drop(self.targets.insert(site.end, place)),
        }
    }

    fn here(&self) -> u32 {
        self.asm.bytes.len() as u32
    }

    /// Starts a function.
    fn align(&mut self, bytes: usize) -> u32 {
        self.asm.bytes.resize(self.asm.bytes.len().next_multiple_of(bytes), INT3);
        self.here()
    }

    /// Ends the function that starts at `offset`.
    fn name(&mut self, offset: u32, name: String, entry_of: Option<String>) {
        let size = self.here() - offset;
        self.functions.push(NativeFunction { name, offset, size, entry_of });
    }

    /// A jump to a place that is written already.
    fn jump(&mut self, place: u32) {
        let is_near = self.here() + 2 - place <= 128;
        let code = if is_near { Code::Jmp_rel8_64 } else { Code::Jmp_rel32_64 };
        self.asm.put(Instruction::with_branch(code, place.into()));
    }

    /// A jump of any length over what comes before [`land`](Self::land).
    fn skip_far(&mut self, code: Code) -> u32 {
        self.asm.put(Instruction::with_branch(code, 0));
        self.here()
    }

    fn land(&mut self, jump: u32) {
        let distance = self.here() - jump;
        self.asm.bytes[jump as usize - 4..][..4].copy_from_slice(&distance.to_le_bytes());
    }

    /// Returns the return address.
    fn call(&mut self, place: u32) -> u32 {
        self.asm.put(Instruction::with_branch(Code::Call_rel32_64, place.into()));
        self.here()
    }

    fn call_import(&mut self, import: Import) {
        self.call(0);
        self.asm.relocate(Target::Import(import), 0);
    }

    fn leave(&mut self) {
        self.asm.put(Instruction::with_branch(Code::Jmp_rel32_64, 0));
        self.asm.relocate(Target::Import(Import::Export(Export::ReturnThunk)), 0);
    }

    fn control(&mut self, to: Register, program: &Sealing) {
        self.asm.mov(Width::W64, to, near_rip());
        self.asm.relocate(Target::Import(Import::Control(program.gate.program)), 0);
    }

    fn push(&mut self, registers: &[Register]) {
        registers.iter().for_each(|&it| self.asm.put(Instruction::with1(Code::Push_r64, it)));
    }

    /// The inverse of [`push`](Self::push).
    fn pop(&mut self, registers: &[Register]) {
        registers.iter().rev().for_each(|&it| self.asm.put(Instruction::with1(Code::Pop_r64, it)));
    }

    fn move_stack(&mut self, op: AluOp, bytes: u32) {
        if bytes != 0 {
            self.asm.with_number(op, Width::W64, Register::RSP, Register::RSP, bytes as i32);
        }
    }
}
