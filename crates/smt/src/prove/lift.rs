//! One instruction of a whole function, as terms over the state before it.
//!
//! The models are those that prove the emits. Here the stack is memory like any other, an
//! instruction may branch, and its accesses are only listed, since any two names may be one byte.

use kopsc_elf::{Native, Reloc, Target};
use kopsc_isa::{AtomicOp, Size};
use kopsc_platform::{Arch, Import};

use super::flags::Flags;
use super::state::{Location, Number, State};
use super::{arm64, x86};
use crate::{Term, Terms};

/// A load, whose value is a variable, or a store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub root: Term,
    pub offset: i64,
    pub size: Size,
    pub value: Term,
    pub is_write: bool,
}

/// What a [`State`] notes while an instruction is lifted.
#[derive(Debug, Default)]
pub(super) struct Notes {
    pub transfers: Vec<Transfer>,
    pub demands: Vec<Term>,
    /// The address that the instruction's relocation gives: a target and a distance from it.
    pub symbol: Option<(Term, Target, i64)>,
}

/// What a variable stands for, unless it is loaded or undefined.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Meaning {
    Register(Number),
    /// An index of [`FlagsAfter::Set`].
    Flag(usize),
    Symbol(Target, i64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum FlagsAfter {
    Kept,
    Undefined,
    /// Carry, zero, sign and overflow.
    Set([Term; 4]),
}

/// What the bytecode's operation of that name does. One that gives a result is a full barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Atomic {
    pub op: AtomicOp,
    pub size: Size,
    pub address: Term,
    /// The source, and what a compare-and-exchange expects.
    pub operands: [Term; 2],
    /// A variable for what was there.
    pub old: Term,
    /// Whether its store comes after all earlier accesses.
    pub releases: bool,
}

/// Where control goes. Places are offsets in the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    Jump(u32),
    /// Jumps if the term is not 0.
    Branch(Term, u32),
    Call(u32),
    Import(Import),
    Atomic(Atomic),
    Return,
    /// Jumps out of its function.
    Leave,
}

pub(crate) struct Lifted {
    /// The offset of the instruction after it.
    pub next: u32,
    pub flow: Flow,
    pub terms: Terms,
    pub inputs: Vec<(Term, Meaning)>,
    pub transfers: Vec<Transfer>,
    /// It traps, or has no model, unless all of these are true.
    pub demands: Vec<Term>,
    pub registers: Vec<(Number, Term)>,
    pub flags: FlagsAfter,
    pub reads_flags: bool,
    /// What it adds to the stack pointer, if that is a constant.
    pub stack_change: i64,
}

pub(crate) fn stack_pointer(arch: Arch) -> Number {
    match arch {
        Arch::X86_64 => x86::RSP,
        Arch::Aarch64 => arm64::SP,
    }
}

pub(crate) fn register_name(arch: Arch, reg: Number) -> String {
    match arch {
        Arch::X86_64 => x86::register_name(reg),
        Arch::Aarch64 => arm64::register_name(reg),
    }
}

/// The relocation that changes any of these bytes. There is no model for several.
pub(super) fn relocation(relocs: &[Reloc], start: u32, end: u32) -> Option<Option<Reloc>> {
    let from = relocs.partition_point(|reloc| reloc.offset.saturating_add(4) <= start);
    let mut inside = relocs[from..].iter().take_while(|reloc| reloc.offset < end);
    let first = inside.next().copied();
    inside.next().is_none().then_some(first)
}

/// The instruction at an offset, if it has a model. `relocs` ascend.
pub(crate) fn lift(native: &Native, relocs: &[Reloc], at: u32) -> Option<Lifted> {
    let mut state = State::lifting();
    let before = Flags::any(&mut state);
    let (next, flow, after) = match native.arch {
        Arch::X86_64 => x86::lift(&mut state, before, &native.text, relocs, at)?,
        Arch::Aarch64 => arm64::lift(&mut state, before, &native.text, relocs, at)?,
    };
    let parts = |flags: Flags| [flags.carry, flags.zero, flags.sign, flags.overflow];
    let flags = match after.map(parts) {
        Some(after) if after == parts(before) => FlagsAfter::Kept,
        Some(after) => FlagsAfter::Set(after),
        None => FlagsAfter::Undefined,
    };
    let sp = stack_pointer(native.arch);
    let (old, new) = (state.initial(sp), state.get(sp));
    let Location { root, offset } = state.locate(new);
    let Notes { transfers, demands, symbol } = state.notes.take()?;
    let listed = |all: [Option<Term>; 32]| (0..).zip(all).filter_map(|(reg, it)| Some((reg, it?)));
    let registers = listed(state.start.registers).map(|(reg, it)| (it, Meaning::Register(reg)));
    let inputs = registers
        .chain(parts(before).into_iter().zip((0..4).map(Meaning::Flag)))
        .chain(symbol.map(|(term, target, by)| (term, Meaning::Symbol(target, by))));
    Some(Lifted {
        next,
        flow,
        inputs: inputs.collect(),
        transfers,
        demands,
        registers: listed(state.effect.written.registers).collect(),
        flags,
        reads_flags: !state.conditions.is_empty(),
        stack_change: if root == old { offset } else { 0 },
        terms: state.terms,
    })
}
