//! Gates and pads for ARM64, which are appended to the text of the bodies.
//!
//! Nothing behind a gate writes `x28`, so a pad finds the gate's frame without looking at the others:
//! an entry's is at a fixed distance from the record, and while a callback runs, `run::GATE` has its
//! gate's stack pointer. The gate then signs and authenticates its return address with the same stack
//! pointer as on any run, and `x18` is never touched. All gates come first, since they are hot.

mod frame;
mod gate;
mod pads;

use std::collections::HashMap;

use kopsc_elf::{FaultSite, Native, NativeFunction, Origin, Reloc, RelocKind, Section, Target};
use kopsc_isa::Size;
use kopsc_lower::sealing::{Kind, Sealing, Site};
use kopsc_platform::cancel::Pad;
use kopsc_platform::{Cpu, Import};

use crate::asm::{Asm, Label};
use crate::inst::{Access, Inst, JUMP_BITS, fits};
use crate::{TooLarge, X};

const RECORD: X = X(28);
/// Where unwinding carries the encoded point. A poll need not keep it.
const POINT: X = X(16);
/// A poll need not keep this either, and an offset that no instruction holds goes through it.
const TEMPORARY: X = X(17);
const WORD: u32 = 8;

const NOP: u32 = 0xd503_201f;

struct Sealer {
    /// It has only what is added.
    asm: Asm,
    cpu: Cpu,
    /// The symbol, the program whose entry it is, the start and the end.
    functions: Vec<(String, Option<String>, Label, Label)>,
    /// The exception entries of what is added.
    debts: Vec<(Label, Label)>,
    /// Where sites go on.
    targets: Vec<(Site, Label)>,
}

/// Adds the gates, pads and exception entries of `programs`, and resolves every reference to a pad
/// but those to other entries.
pub fn seal(native: &mut Native, programs: &[Sealing], cpu: Cpu) -> Result<(), TooLarge> {
    let (functions, debts, targets) = Default::default();
    let mut sealer = Sealer { asm: Asm::default(), cpu, functions, debts, targets };
    let landings = Vec::from_iter(programs.iter().map(|program| sealer.gates(program)));
    for (program, landing) in programs.iter().zip(landings) {
        sealer.pads(program, landing);
    }
    let added = sealer.asm.finish()?;
    let base = native.text.len().next_multiple_of(Native::ALIGN);
    if !fits((base + added.native.text.len()) as i64 / 4, JUMP_BITS) {
        return Err(TooLarge);
    }
    let place = |label| base as u32 + added.offset(label);
    native.text.resize(base, 0);
    native.text.extend(&added.native.text);
    for (name, entry_of, start, end) in sealer.functions {
        let offset = place(start);
        native.origins.push(Origin { offset, insn: None });
        native.functions.push(NativeFunction { name, offset, size: place(end) - offset, entry_of });
    }
    let debts = sealer.debts.into_iter();
    native.faults.extend(debts.map(|(at, to)| FaultSite { offset: place(at), fixup: place(to) }));
    let mut targets = HashMap::new();
    for (site, label) in sealer.targets {
        let (offset, fixup) = (site.start, place(label));
        match site.kind {
            Kind::Fault(_) => native.faults.push(FaultSite { offset, fixup }),
            _ => drop(targets.insert(offset, fixup)),
        }
    }
    let relocs = added.native.relocs.iter();
    native.relocs.extend(relocs.map(|&it| Reloc { offset: base as u32 + it.offset, ..it }));
    let text = &mut native.text;
    native.relocs.retain_mut(|reloc| match resolve(reloc, targets.get(&reloc.offset).copied()) {
        Some(word) => {
            text[reloc.offset as usize..][..4].copy_from_slice(&word.to_le_bytes());
            false
        }
        None => true,
    });
    Ok(())
}

/// The instruction that makes a relocation needless, if there is one. A reference to a pad stands
/// for `target`, and has none if no body reaches it.
fn resolve(reloc: &mut Reloc, target: Option<u32>) -> Option<u32> {
    let offset = reloc.offset;
    let jump = |links, to: u32| Inst::Jump { links, distance: (to as i32 - offset as i32) / 4 };
    let inst = match (reloc.target, target) {
        (Target::Section(Section::Text), _) if reloc.kind == RelocKind::Call26 => {
            jump(true, reloc.addend as u32)
        }
        (Target::Import(Import::Pad(Pad::Cancel(_))), _) => jump(false, target.unwrap_or(offset)),
        (Target::Import(Import::Pad(Pad::Poll)), Some(poll)) => jump(true, poll),
        (Target::Import(Import::Pad(Pad::Later(..))), _) => return None,
        (Target::Import(Import::Pad(_)), None) => return Some(NOP),
        (Target::Import(Import::Pad(Pad::Callback(_))), Some(gate)) => {
            (reloc.target, reloc.addend) = (Target::Section(Section::Text), gate.into());
            return None;
        }
        _ => return None,
    };
    Some(inst.encode())
}

impl Sealer {
    /// Ends the function that has this start.
    fn name(&mut self, start: Label, name: String, entry_of: Option<String>) {
        self.functions.push((name, entry_of, start, self.asm.here()));
    }

    fn call_target(&mut self, target: Target, addend: u32) {
        let call = Inst::Jump { links: true, distance: 0 };
        self.asm.push_relocated(call, RelocKind::Call26, target, addend.into());
    }

    /// A call of the back end's function at this offset.
    fn call(&mut self, function: u32) {
        self.call_target(Target::Section(Section::Text), function);
    }

    fn call_import(&mut self, import: Import) {
        self.call_target(Target::Import(import), 0);
    }

    fn load(&mut self, to: X, base: X, offset: u32) {
        self.asm.access(Access::Load, Size::B8, to, base, offset.into());
    }

    fn store(&mut self, from: X, base: X, offset: u32) {
        self.asm.access(Access::Store, Size::B8, from, base, offset.into());
    }
}
