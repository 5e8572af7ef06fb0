//! Atomic operations: one instruction, or the usual loop, which counts as one.

use kopsc_isa::{AluOp, AtomicOp, Width};
use yaxpeax_arm::armv8::a64::{Operand, SizeCode};

use super::Machine;
use crate::Term;
use crate::prove::lift::Atomic;

const DMB_ISH: u32 = 0xd503_3bbf;
/// `b.ne`, past the store, the retry and the barrier.
const GIVE_UP: u32 = 0x5400_0081;
const ZERO_REGISTER: u16 = 31;

/// An operation with its registers.
struct Form {
    op: AtomicOp,
    source: u16,
    expected: u16,
    old: u16,
    /// The others that it writes.
    scratch: Vec<u16>,
    length: u32,
    releases: bool,
}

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
        let Form { op, source, expected, old, scratch, length, releases } =
            in_one(first).or_else(|| in_a_loop(words))?;
        let address = self.read(Operand::RegisterOrSP(SizeCode::X, field(first, 5)))?;
        let mut operands = [self.read(register(source))?, self.read(register(expected))?];
        if length == 1 && matches!(op, AtomicOp::Modify { op: AluOp::And, .. }) {
            operands[0] = self.invert(operands[0]);
        }
        let mut spoil = |reg, bits| -> Option<Term> {
            let any = self.state.terms.variable(bits);
            self.write(register(reg), any).map(|()| any)
        };
        scratch.into_iter().try_for_each(|reg| spoil(reg, 64).map(drop))?;
        let old = spoil(old, width.bits())?;
        Some((Atomic { op, size: width.size(), address, operands, old, releases }, length))
    }
}

/// A load into the zero register does not acquire.
fn in_one(word: u32) -> Option<Form> {
    let (mut source, mut old) = (field(word, 16), field(word, 0));
    let op = match word & 0xbfe0_fc00 {
        // `ldadd`, `ldclr`, `ldeor` and `ldset`.
        _ if word & 0xbf20_cc00 == 0xb820_0000 => AtomicOp::Modify {
            op: [AluOp::Add, AluOp::And, AluOp::Xor, AluOp::Or][word as usize >> 12 & 3],
            fetch: word >> 22 & 3 == 3 && old != ZERO_REGISTER,
        },
        // `swpal` and `casal`.
        0xb8e0_8000 if old != ZERO_REGISTER => AtomicOp::Exchange,
        0x88e0_fc00 if source != ZERO_REGISTER => {
            (source, old) = (old, source);
            AtomicOp::CompareExchange
        }
        _ => return None,
    };
    // Bit 22 of `casal` acquires, and it is matched with both orders.
    let releases = word >> 22 & 1 == 1;
    Some(Form { op, source, expected: old, old, scratch: Vec::new(), length: 1, releases })
}

/// `ldxr old, [base]; ...; stxr status, new, [base]; cbnz status` back, where no register that is
/// written has another use. In between comes `OP new, old, source`, or `cmp old, expected` and a way
/// out, or nothing. It is a barrier if the store releases and `dmb ish` follows.
fn in_a_loop(words: &[u32]) -> Option<Form> {
    let load = *words.first().filter(|&load| load & 0xbfff_fc00 == 0x885f_7c00)?;
    let (old, base, is_wide) = (field(load, 0), field(load, 5), load >> 30 & 1);
    let place =
        words.iter().position(|store| store & 0xffe0_7c00 == 0x8800_7c00 | is_wide << 30)?;
    let [store, retry, ref rest @ ..] = words[place..] else { return None };
    let (new, status) = (field(store, 0), field(store, 16));
    let releases = store >> 15 & 1 == 1;
    let is_ordered = releases && rest.first() == Some(&DMB_ISH);
    let takes_old = |word: u32| (word >> 31, field(word, 5)) == (is_wide, old);
    let (op, source, expected, scratch) = match words[1..place] {
        [] if is_ordered => (AtomicOp::Exchange, new, ZERO_REGISTER, vec![status]),
        [compute] if takes_old(compute) && field(compute, 0) == new => {
            let op = AtomicOp::Modify { op: computation(compute)?, fetch: is_ordered };
            // With no result, the new value may take the place of the old.
            let scratch = if new == old && !is_ordered { vec![status] } else { vec![status, new] };
            (op, field(compute, 16), ZERO_REGISTER, scratch)
        }
        [cmp, GIVE_UP] if is_ordered && takes_old(cmp) && cmp & 0x7fe0_fc1f == 0x6b00_001f => {
            (AtomicOp::CompareExchange, new, field(cmp, 16), vec![status])
        }
        _ => return None,
    };
    let all = [&[old, base, source, expected][..], &scratch].concat();
    let is_own = |reg| reg != ZERO_REGISTER && all.iter().filter(|&&it| it == reg).count() == 1;
    let back = (place as u32 + 1).wrapping_neg() & 0x7_ffff;
    let is_loop = field(store, 5) == base
        && retry == 0x3500_0000 | back << 5 | u32::from(status)
        && is_own(old)
        && scratch.iter().copied().all(is_own);
    let length = place as u32 + 2 + u32::from(is_ordered);
    is_loop.then_some(Form { op, source, expected, old, scratch, length, releases })
}

fn computation(word: u32) -> Option<AluOp> {
    match word & 0x7fe0_fc00 {
        0x0b00_0000 => Some(AluOp::Add),
        0x0a00_0000 => Some(AluOp::And),
        0x2a00_0000 => Some(AluOp::Or),
        0x4a00_0000 => Some(AluOp::Xor),
        _ => None,
    }
}
