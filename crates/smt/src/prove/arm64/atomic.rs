//! Atomic sums and logic: one instruction, or the usual loop, which counts as one.

use kopsc_isa::{AluOp, Width};
use yaxpeax_arm::armv8::a64::{Operand, SizeCode};

use super::Machine;
use crate::Term;
use crate::prove::lift::Atomic;

const DMB_ISH: u32 = 0xd503_3bbf;
/// `cbnz w0`, to three instructions before.
const RETRY: u32 = 0x35ff_ffa0;

fn field(word: u32, shift: u32) -> u16 {
    (word >> shift) as u16 & 31
}

fn register(number: u16) -> Operand {
    Operand::Register(SizeCode::X, number)
}

impl Machine<'_> {
    /// The operation that these words start with, and how many it takes.
    pub(super) fn atomic(&mut self, words: &[u32]) -> Option<(Atomic, u32)> {
        let &first = words.first()?;
        let width = if first >> 30 & 1 == 1 { Width::W64 } else { Width::W32 };
        let (op, source, is_ordered, length) = match *words {
            // `ldadd`, `ldclr`, `ldeor` and `ldset`.
            _ if first & 0xbf20_cc00 == 0xb820_0000 => {
                let op = [AluOp::Add, AluOp::And, AluOp::Xor, AluOp::Or][first as usize >> 12 & 3];
                (op, field(first, 16), first >> 22 & 3 == 3 && field(first, 0) != 31, 1)
            }
            [_, compute, store, retry, ref rest @ ..] if first & 0xbfff_fc00 == 0x885f_7c00 => {
                let op = self.exclusive([first, compute, store, retry])?;
                let is_ordered = store >> 15 & 1 == 1 && rest.first() == Some(&DMB_ISH);
                (op, field(compute, 16), is_ordered, 4 + u32::from(is_ordered))
            }
            _ => return None,
        };
        let address = self.read(Operand::RegisterOrSP(SizeCode::X, field(first, 5)))?;
        let mut operand = self.read(register(source))?;
        if (op, length) == (AluOp::And, 1) {
            operand = self.invert(operand);
        }
        let old = self.state.terms.variable(width.bits());
        self.write(register(field(first, 0)), old)?;
        Some((Atomic { op, size: width.size(), address, operand, old, is_ordered }, length))
    }

    /// `ldxr old, [base]; OP new, old, source; stxr status, new, [base]; cbnz status` back, where no
    /// register that is written has another use.
    fn exclusive(&mut self, [load, compute, store, retry]: [u32; 4]) -> Option<AluOp> {
        let op = match compute & 0x7fe0_fc00 {
            0x0b00_0000 => AluOp::Add,
            0x0a00_0000 => AluOp::And,
            0x2a00_0000 => AluOp::Or,
            0x4a00_0000 => AluOp::Xor,
            _ => return None,
        };
        let (old, base, new) = (field(load, 0), field(load, 5), field(compute, 0));
        let (source, status, is_wide) = (field(compute, 16), field(store, 16), load >> 30 & 1);
        let is_own = |reg| {
            reg != 31
                && [old, base, new, source, status].iter().filter(|&&it| it == reg).count() == 1
        };
        let is_loop = (compute >> 31, field(compute, 5)) == (is_wide, old)
            && store & 0xffe0_7c00 == 0x8800_7c00 | is_wide << 30
            && (field(store, 0), field(store, 5)) == (new, base)
            && retry == RETRY | u32::from(status)
            && [old, new, status].into_iter().all(is_own);
        is_loop.then_some(())?;
        let any = self.state.terms.variable(64);
        self.write(register(new), any)?;
        self.write(register(status), Term::ZERO).map(|()| op)
    }
}
