//! What only a whole function has: branches, calls, relocations and hints.

use kopsc_elf::{Reloc, RelocKind, Section, Target};
use kopsc_isa::{AluOp, Cond, Size, Width};
use kopsc_platform::{Export, Import};
use yaxpeax_arm::armv8::a64::{Operand, SizeCode};

use super::{Machine, decode};
use crate::Term;
use crate::prove::flags::Flags;
use crate::prove::lift::{Flow, relocation};
use crate::prove::state::State;

/// `nop`, `yield`, `bti c`, `paciasp` and `autiasp`. The audit sees to it that the last two come in pairs.
const HINTS: [u32; 5] = [0xd503_201f, 0xd503_203f, 0xd503_245f, 0xd503_233f, 0xd503_23bf];
const RET: u32 = 0xd65f_03c0;
const BL: u32 = 0x9400_0000;
/// `mrs x0, tpidr_el1`.
const CPU_OFFSET: u32 = 0xd538_d080;
const IN_PAGE: u64 = 0xfff;

/// Gives the next offset, where control goes, and the flags.
pub(in crate::prove) fn lift(
    state: &mut State,
    flags: Flags,
    text: &[u8],
    relocs: &[Reloc],
    at: u32,
) -> Option<(u32, Flow, Option<Flags>)> {
    let bytes = text.get(at as usize..)?.first_chunk().filter(|_| at.is_multiple_of(4))?;
    let (word, next) = (u32::from_le_bytes(*bytes), at.checked_add(4)?);
    let mut machine = Machine { state, flags: Some(flags) };
    let words = text[at as usize..].as_chunks().0.iter().take(6);
    if let Some((atomic, length)) =
        machine.atomic(&Vec::from_iter(words.map(|&it| u32::from_le_bytes(it))))
    {
        let next = at.checked_add(4 * length)?;
        return relocation(relocs, at, next)?.is_none().then_some((
            next,
            Flow::Atomic(atomic),
            machine.flags,
        ));
    }
    let flow = match relocation(relocs, at, next)? {
        Some(reloc) => machine.relocated(word, Some(reloc).filter(|it| it.offset == at)?)?,
        None => machine.plain(word, at)?,
    };
    Some((next, flow, machine.flags))
}

fn register(word: u32) -> Operand {
    Operand::Register(SizeCode::X, word as u16 & 31)
}

impl Machine<'_> {
    fn plain(&mut self, word: u32, at: u32) -> Option<Flow> {
        let to = |low: u32, bits: u32| {
            at.checked_add_signed(((word << (32 - low - bits)) as i32 >> (32 - bits)) * 4)
        };
        let on_set = if word >> 24 & 1 == 1 { Cond::Ne } else { Cond::Eq };
        Some(match word {
            RET => Flow::Return,
            _ if HINTS.contains(&word) => Flow::Next,
            _ if word & 0xfc00_0000 == 0x1400_0000 => Flow::Jump(to(0, 26)?),
            _ if word & 0xfc00_0000 == BL => Flow::Call(to(0, 26)?),
            _ if word & 0xff00_0010 == 0x5400_0000 => {
                Flow::Branch(self.holds(Operand::ConditionCode(word as u8 & 15))?, to(5, 19)?)
            }
            // `cbz` and `cbnz`.
            _ if word & 0x7e00_0000 == 0x3400_0000 => {
                let width = if word >> 31 == 1 { Width::W64 } else { Width::W32 };
                let value = self.read(register(word))?;
                Flow::Branch(self.state.terms.compare(on_set, width, value, Term::ZERO), to(5, 19)?)
            }
            // `tbz` and `tbnz`.
            _ if word & 0x7e00_0000 == 0x3600_0000 => {
                let (value, bit) = (self.read(register(word))?, word >> 31 << 5 | word >> 19 & 31);
                let value = self.state.terms.wide(AluOp::And, value, Term::Const(1 << bit));
                Flow::Branch(self.state.terms.is(value, on_set, Term::ZERO), to(5, 14)?)
            }
            _ if word & !31 == CPU_OFFSET => {
                let import = Import::Export(Export::ThisCpuOffset);
                let cell = self.state.name_symbol(Target::Import(import), 0)?;
                let value = self.state.load(self.state.locate(cell), Size::B8);
                self.write(register(word), value).map(|()| Flow::Next)?
            }
            _ => self.step(decode(word)?).map(|()| Flow::Next)?,
        })
    }

    /// The field that the relocation fills must be 0.
    fn relocated(&mut self, word: u32, reloc: Reloc) -> Option<Flow> {
        if reloc.kind == RelocKind::Call26 {
            return match (word, reloc.target, reloc.addend) {
                (BL, Target::Import(import), 0) => Some(Flow::Import(import)),
                (BL, Target::Section(Section::Text), to) => to.try_into().ok().map(Flow::Call),
                _ => None,
            };
        }
        let symbol = self.state.name_symbol(reloc.target, reloc.addend)?;
        if reloc.kind == RelocKind::Page21 {
            (word & !31 == 0x9000_0000).then_some(())?;
            let page = self.state.terms.wide(AluOp::And, symbol, Term::Const(!IN_PAGE));
            return self.write(register(word), page).map(|()| Flow::Next);
        }
        let low = self.state.terms.wide(AluOp::And, symbol, Term::Const(IN_PAGE));
        let base = self.read(Operand::RegisterOrSP(SizeCode::X, (word >> 5) as u16 & 31))?;
        let address = self.state.terms.wide(AluOp::Add, base, low);
        match (reloc.kind, word & !0x3ff) {
            (RelocKind::AddLow12, 0x9100_0000) => {
                self.write(Operand::RegisterOrSP(SizeCode::X, word as u16 & 31), address)?;
            }
            (RelocKind::LoadLow12 { shift }, form)
                if form == 0x3940_0000 | u32::from(shift) << 30
                    && reloc.addend.trailing_zeros() >= shift.into() =>
            {
                let size = *Size::ALL.get(usize::from(shift))?;
                let value = self.state.load(self.state.locate(address), size);
                self.write(register(word), value)?;
            }
            _ => return None,
        }
        Some(Flow::Next)
    }
}
