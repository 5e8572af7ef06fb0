//! An ARM64 instruction of a gate, a poll or a pad, as a [`Step`].

use kopsc_elf::{Native, Reloc, Target};

use super::insn::{self, Access, Action, BTI_C, FP, Insn, LR, PACIASP, RECORD, SP};
use super::{LSE, reloc_at};
use crate::auditor::Auditor;
use crate::sealed::point::WRONG_POINT;
use crate::sealed::step::{Convention, Effect, Flow, Place, Reg, Source, Step};
use crate::{Problem, holder};

const POINT: u32 = 16;

pub(crate) const CONVENTION: Convention = Convention {
    sp: SP as Reg,
    stack_align: 16,
    result: 0,
    first_argument: 0,
    fourth_argument: 3,
    record: RECORD as Reg,
    point: POINT as Reg,
    // x19 to x29.
    saved: 0x3ff8_0000,
    kept_by_poll: !(1 << 16 | 1 << 17 | 1 << 18),
    frame_record: Some([FP as Reg, LR as Reg]),
};

/// The text has passed [`check_text`](super::check_text), and `at` is in a function.
pub(crate) fn lift(auditor: &mut Auditor, at: u32) -> Result<Step, Problem> {
    let word = word_at(auditor.native, at)?;
    let (insn, reloc) = (insn::decode(word)?, reloc_at(auditor.native, at));
    auditor.cpu_features.extend(insn.is_lse.then_some(LSE));
    let effects = if reloc.is_some() { unknown(&insn).collect() } else { effects(word, &insn) };
    let flow = flow(at, word, &insn, reloc);
    Ok(Step { size: 4, is_landing_pad: matches!(word, BTI_C | PACIASP), effects, flow })
}

/// The code that a pad sets first, and where it goes on: it has a `movz`, perhaps a jump, and a `movk`.
pub(crate) fn point(native: &Native, start: i64) -> Result<(u32, i64), Problem> {
    let read = |at: i64| holder(native, at).and_then(|_| word_at(native, at as u32).ok());
    let half = |at, form: u32| {
        let word = read(at).filter(|word| word & 0xffe0_001f == form | POINT);
        word.map(|word| word >> 5 & 0xffff).ok_or(WRONG_POINT)
    };
    let mut second = start + 4;
    if let Action::Jump(distance) = insn::decode(read(second).ok_or(WRONG_POINT)?)?.action {
        second += distance;
    }
    Ok((half(second, 0x72a0_0000)? << 16 | half(start, 0x5280_0000)?, second + 4))
}

pub(super) fn word_at(native: &Native, at: u32) -> Result<u32, Problem> {
    let bytes = native.text[at as usize..].first_chunk().filter(|_| at.is_multiple_of(4));
    Ok(u32::from_le_bytes(*bytes.ok_or("is in the middle of an instruction")?))
}

pub(super) fn flow(at: u32, word: u32, insn: &Insn, reloc: Option<&Reloc>) -> Flow {
    let to = |distance| i64::from(at) + distance;
    match (insn.action, reloc) {
        (Action::Jump(distance), _) => Flow::Jump(to(distance)),
        (Action::Branch(distance), _) => {
            // A `cbz` or a `cbnz` of 64 bits.
            let tested = field(word, 0).filter(|_| word >> 25 == 0x5a);
            Flow::Branch { to: to(distance), on_zero: tested.map(|it| (it, word >> 24 & 1 == 0)) }
        }
        (Action::Call(_), Some(&Reloc { target: Target::Import(import), .. })) => {
            Flow::Import(import)
        }
        (Action::Call(distance), _) => Flow::Call(reloc.map_or(to(distance), |it| it.addend)),
        (Action::Return, _) => Flow::Return,
        _ => Flow::Next,
    }
}

/// The register in a field of five bits, unless it is the zero register.
fn field(word: u32, shift: u32) -> Option<Reg> {
    Some((word >> shift & 31) as Reg).filter(|&number| number != 31)
}

fn unknown(insn: &Insn) -> impl Iterator<Item = Effect> {
    insn.results.into_iter().flatten().map(|to| Effect::Set { to: to.into(), number: None })
}

fn effects(word: u32, insn: &Insn) -> Vec<Effect> {
    let is_move = word & 0xffe0_ffe0 == 0xaa00_03e0;
    let is_small_number = word & 0x7fe0_0000 == 0x5280_0000;
    match (insn.action, field(word, 0), field(word, 16)) {
        (Action::Add { to, from, amount }, ..) => {
            vec![Effect::Add { to: to.into(), from: from.into(), amount }]
        }
        (Action::Sign, ..) => vec![Effect::Sign(LR.into())],
        (Action::Authenticate, ..) => vec![Effect::Authenticate(LR.into())],
        (Action::Access(access), ..) => accesses(word, insn, access),
        (_, Some(to), Some(from)) if is_move => vec![Effect::Add { to, from, amount: 0 }],
        (_, Some(to), _) if is_small_number => {
            vec![Effect::Set { to, number: Some((word >> 5 & 0xffff).into()) }]
        }
        _ => unknown(insn).collect(),
    }
}

fn accesses(word: u32, insn: &Insn, access: Access) -> Vec<Effect> {
    let base = Reg::from(access.base);
    // The base is lowered before the access and raised after it, so that the stack is in order.
    let (early, late) = access.step.map_or((0, 0), |step| (step.min(0), step.max(0)));
    let place = |index: i64| Some(Place { base, offset: access.offset? - early + 8 * index });
    let is_single = word & 0xff80_0000 == 0xf900_0000 || word & 0xffa0_0000 == 0xf800_0000;
    let is_pair = word & 0xfe00_0000 == 0xa800_0000;
    let is_exclusive = word & 0x3f80_0000 == 0x0800_0000;
    let mut words = vec![(field(word, 0), place(0))];
    words.extend(is_pair.then(|| (field(word, 10), place(1))));
    // A load of its own base comes last.
    words.sort_by_key(|word| word.0 == Some(base));
    let moves = words.into_iter().map(|(register, at)| match access.stored {
        0 => Effect::Load { to: register, from: at },
        _ => {
            let from = Some(register.map_or(Source::Number(0), Source::Reg));
            Effect::Store { to: at, bytes: 8, from }
        }
    });
    let mut effects = vec![Effect::Add { to: base, from: base, amount: early }];
    match access.stored {
        _ if is_single || is_pair => effects.extend(moves),
        // It starts a store, and faults where that would.
        0 if is_exclusive => effects.push(Effect::Store { to: place(0), bytes: 8, from: None }),
        0 => effects.push(Effect::Load { to: None, from: place(0) }),
        bytes => effects.push(Effect::Store { to: place(0), bytes, from: None }),
    }
    effects.extend(unknown(insn).filter(|_| !is_single && !is_pair));
    effects.push(Effect::Add { to: base, from: base, amount: late });
    effects
}
