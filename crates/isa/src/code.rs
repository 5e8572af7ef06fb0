//! A whole program, decoded and checked for form.

use std::collections::BTreeSet;
use std::ops::Index;

use crate::decode::{Targets, decode};
use crate::{FuncId, Id, IdVec, Insn, InsnId, Reg, RegSet, Slot, Unmodelled, Wide};

/// The most slots that a linked program may have, as in Linux.
pub const MAX_INSNS: usize = 1_000_000;

/// The instructions of a linked program.
///
/// Every jump lands on an instruction of its own function, every call lands on the start of a
/// function, no function runs off its end, and nothing writes `r10`.
#[derive(Clone, Debug)]
pub struct Code {
    insns: IdVec<InsnId, Insn>,
    functions: IdVec<FuncId, Function>,
}

/// The slots of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    /// Its first slot.
    pub start: InsnId,
    /// The slot after its last.
    pub end: InsnId,
}

impl Function {
    /// Its instructions, in order.
    pub fn insns(self) -> impl DoubleEndedIterator<Item = InsnId> {
        (self.start.0..self.end.0).map(InsnId)
    }
}

/// Bytes that are not a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("instruction {at}: {kind}")]
pub struct Malformed {
    /// The slot at fault.
    pub at: InsnId,
    /// What is wrong with it.
    pub kind: MalformedKind,
}

/// What makes a program [`Malformed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum MalformedKind {
    #[error("the program has no instructions")]
    Empty,
    #[error("the program has more than {MAX_INSNS} instructions")]
    TooLong,
    #[error("there is no instruction with opcode {0:#04x}")]
    UnknownOpcode(u8),
    #[error("there is no register r{0}")]
    BadRegister(u8),
    #[error("a field of the instruction has a reserved value")]
    ReservedField,
    #[error("the 64-bit load lacks its second half")]
    IncompleteWideLoad,
    #[error("the frame pointer r10 is read-only")]
    FramePointerWritten,
    #[error("the jump does not land on an instruction of its function")]
    BadJump,
    #[error("the call does not land on an instruction of the program")]
    BadCall,
    #[error("the function runs off its end: its last instruction is not a return or a jump")]
    RunsOffEnd,
}

/// What the linker knows of a program beyond its slots.
#[derive(Clone, Copy)]
pub struct Linking<'a> {
    /// Where the instruction is [`Unmodelled::Unlinked`].
    pub unlinked: &'a dyn Fn(InsnId) -> bool,
    /// The starts of functions that no instruction names: the exception and cancel callbacks.
    pub extra_starts: [Option<InsnId>; 2],
    /// What casts between address spaces do. With `None` they are [`Unmodelled`].
    pub casts: Option<Casts>,
    /// Whether the program is for a big-endian machine.
    pub big_endian: bool,
    /// Whether it has written [`Wide::Replaced`], which no file may hold.
    pub has_direct_calls: bool,
}

/// What Linux's `addr_space_cast` does in an object with a heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Casts {
    /// It copies: a pointer is the same number in both address spaces.
    Plain,
    /// The kernel has the low half of a pointer, and a process has that with an upper half.
    #[allow(missing_docs)]
    Arena { upper: u32 },
}

impl Default for Linking<'_> {
    fn default() -> Self {
        Self {
            unlinked: &|_| false,
            extra_starts: [None; 2],
            casts: None,
            big_endian: false,
            has_direct_calls: false,
        }
    }
}

impl Code {
    /// Decodes a little-endian program whose entry is its first slot. A function starts wherever a
    /// call or a callback's address leads.
    pub fn decode(slots: &[Slot]) -> Result<Self, Malformed> {
        Self::decode_linked(slots, &Linking::default())
    }

    /// As [`decode`](Self::decode), with what the linker knows.
    pub fn decode_linked(slots: &[Slot], linking: &Linking) -> Result<Self, Malformed> {
        if slots.is_empty() || slots.len() > MAX_INSNS {
            let kind = if slots.is_empty() { MalformedKind::Empty } else { MalformedKind::TooLong };
            return Err(Malformed { at: InsnId(0), kind });
        }
        let layout = Layout::new(slots, linking);
        let mut insns = IdVec::from(Vec::with_capacity(slots.len()));
        for &function in layout.functions.values() {
            let body = &slots[..function.end.index()];
            for at in function.insns() {
                let insn = if layout.is_filler[at.index()] {
                    Ok(Insn::Filler)
                } else if (linking.unlinked)(at) {
                    Ok(Insn::Unmodelled(Unmodelled::Unlinked))
                } else {
                    let site = Site { layout: &layout, function, at, linking };
                    decode(body[at.index()], body.get(at.next().index()).copied(), &site)
                };
                insns.push(insn.map_err(|kind| Malformed { at, kind })?);
            }
            let last = InsnId(function.end.0 - 1);
            if insns[last].falls_through() {
                return Err(Malformed { at: last, kind: MalformedKind::RunsOffEnd });
            }
        }
        Ok(Self { insns, functions: layout.functions })
    }

    /// Checks the form of instructions that were made rather than decoded. `starts` has the first
    /// instruction of each function.
    pub fn new(insns: IdVec<InsnId, Insn>, starts: &[InsnId]) -> Result<Self, Malformed> {
        let ends = starts.iter().skip(1).copied().chain([InsnId::new(insns.len())]);
        let functions = starts.iter().zip(ends).map(|(&start, end)| Function { start, end });
        let code = Self { functions: functions.collect(), insns };
        let whole = |kind| Err(Malformed { at: InsnId(0), kind });
        if code.insns.len() > MAX_INSNS {
            return whole(MalformedKind::TooLong);
        }
        let functions = code.functions.values();
        if starts.first() != Some(&InsnId(0)) || functions.iter().any(|f| f.start >= f.end) {
            return whole(MalformedKind::Empty);
        }
        for &function in functions {
            for at in function.insns() {
                code.check_form(function, at).map_err(|kind| Malformed { at, kind })?;
            }
        }
        Ok(code)
    }

    fn check_form(&self, function: Function, at: InsnId) -> Result<(), MalformedKind> {
        let insn = &self[at];
        let lands = |to| (function.start..function.end).contains(&to) && self[to] != Insn::Filler;
        if let Some(spare) = insn.reads().union(insn.writes()).without(RegSet::ALL).iter().next() {
            return Err(MalformedKind::BadRegister(spare.index() as u8));
        }
        match *insn {
            _ if insn.writes().contains(Reg::FP) => Err(MalformedKind::FramePointerWritten),
            _ if !insn.target().is_none_or(lands) => Err(MalformedKind::BadJump),
            _ if at.next() == function.end && insn.falls_through() => {
                Err(MalformedKind::RunsOffEnd)
            }
            Insn::CallLocal(callee) | Insn::Set { value: Wide::Function(callee), .. }
                if self.functions.get(callee).is_none() =>
            {
                Err(MalformedKind::BadCall)
            }
            _ => Ok(()),
        }
    }

    /// Every instruction, by slot.
    pub fn insns(&self) -> &IdVec<InsnId, Insn> {
        &self.insns
    }

    /// Every function, in the order of their slots.
    pub fn functions(&self) -> &IdVec<FuncId, Function> {
        &self.functions
    }

    /// The function that starts at an instruction, if one does.
    pub fn function_at(&self, start: InsnId) -> Option<FuncId> {
        self.functions.values().binary_search_by_key(&start, |f| f.start).ok().map(FuncId::new)
    }
}

impl Index<InsnId> for Code {
    type Output = Insn;

    fn index(&self, id: InsnId) -> &Insn {
        &self.insns[id]
    }
}

/// Where instructions and functions start.
struct Layout {
    is_filler: Vec<bool>,
    functions: IdVec<FuncId, Function>,
}

impl Layout {
    fn new(slots: &[Slot], linking: &Linking) -> Self {
        let mut is_filler = vec![false; slots.len()];
        for at in 1..slots.len() {
            is_filler[at] = slots[at - 1].opcode == Slot::LOAD_WIDE && !is_filler[at - 1];
        }
        let mut layout = Self { is_filler, functions: IdVec::default() };
        let calls = slots.iter().enumerate().map(|(at, slot)| (InsnId::new(at), slot));
        let starts: BTreeSet<InsnId> = calls
            .filter(|&(at, slot)| {
                (slot.is_local_call() || slot.is_function_address()) && !(linking.unlinked)(at)
            })
            .filter_map(|(at, slot)| layout.landing(at, slot.imm))
            .chain(linking.extra_starts.iter().filter_map(|&start| layout.landing(start?, -1)))
            .chain([InsnId(0), InsnId::new(slots.len())])
            .collect();
        let bounds = starts.iter().zip(starts.iter().skip(1));
        layout.functions = bounds.map(|(&start, &end)| Function { start, end }).collect();
        layout
    }

    fn landing(&self, from: InsnId, distance: i32) -> Option<InsnId> {
        let target = InsnId(from.next().0.checked_add_signed(distance)?);
        (!*self.is_filler.get(target.index())?).then_some(target)
    }
}

struct Site<'a> {
    layout: &'a Layout,
    function: Function,
    at: InsnId,
    linking: &'a Linking<'a>,
}

impl Targets for Site<'_> {
    fn is_big_endian(&self) -> bool {
        self.linking.big_endian
    }

    fn has_direct_calls(&self) -> bool {
        self.linking.has_direct_calls
    }

    fn casts(&self) -> Option<Casts> {
        self.linking.casts
    }

    fn jump(&self, distance: i32) -> Result<InsnId, MalformedKind> {
        let own = self.function.start..self.function.end;
        let target = self.layout.landing(self.at, distance);
        target.filter(|target| own.contains(target)).ok_or(MalformedKind::BadJump)
    }

    fn call(&self, distance: i32) -> Result<FuncId, MalformedKind> {
        let target = self.layout.landing(self.at, distance).ok_or(MalformedKind::BadCall)?;
        let found = self.layout.functions.values().binary_search_by_key(&target, |f| f.start);
        found.map(FuncId::new).map_err(|_| MalformedKind::BadCall)
    }
}
