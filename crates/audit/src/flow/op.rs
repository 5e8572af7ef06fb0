//! What an instruction does to values, in operations that both architectures share. All have 64 bits.

use kopsc_elf::{Reloc, Target};
use kopsc_platform::Import;

use super::Heap;
use crate::sealed::step::{Flow, Reg};

/// The registers from here on hold what one instruction works out on its way.
pub(crate) const FIRST_TEMPORARY: Reg = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Reg(Reg),
    /// Any number from the first to the second.
    Within(i64, i64),
    Unknown,
}

pub(crate) fn number(value: i64) -> Source {
    Source::Within(value, value)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    /// A count of 64 or more gives any number.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// As many of the low bits as the second says.
    ZeroExtend,
    SignExtend,
    /// The first, with this many low bits of the second for its own.
    Insert(u8),
    /// One of the two.
    Either,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Copy {
        to: Reg,
        from: Source,
    },
    Binary {
        op: Binary,
        to: Reg,
        a: Source,
        b: Source,
    },
    /// `adrp` of the [symbol](Symbols::key).
    Page {
        to: Reg,
        symbol: i64,
    },
    /// A load of a cell or a constant. On ARM64 that needs a register with its page.
    Constant {
        to: Reg,
        is_heap: bool,
        page: Option<(Reg, i64)>,
    },
    Load {
        to: Reg,
        at: Source,
        bytes: Source,
    },
    Store {
        at: Source,
        bytes: Source,
        from: Source,
    },
    /// Sets the flags as a comparison with a constant does.
    Compare {
        value: Source,
        with: i64,
    },
}

pub(crate) const SPOIL_FLAGS: Op = Op::Compare { value: Source::Unknown, with: 0 };

/// A condition that parts high values from low ones, as signed numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Condition {
    /// The register whose sign it tests. Otherwise it reads the flags.
    pub register: Option<Reg>,
    /// Whether the constant of the comparison is itself low.
    pub is_inclusive: bool,
    pub is_taken_if_low: bool,
}

/// An instruction, but for its operations.
pub(crate) struct Lifted {
    pub size: u32,
    pub flow: Flow,
    pub condition: Option<Condition>,
}

/// What relocations refer to.
#[derive(Clone, Copy)]
pub(crate) struct Symbols<'a> {
    pub heap: Option<Heap>,
    /// Ascending.
    pub imports: &'a [Import],
}

impl Symbols<'_> {
    pub fn is_heap(self, reloc: &Reloc) -> bool {
        self.heap.is_some_and(|heap| reloc.target == Target::Import(heap.storage))
    }

    /// A number that no other cell or constant has.
    pub fn key(self, reloc: &Reloc) -> i64 {
        match reloc.target {
            Target::Import(import) => 4 * self.imports.partition_point(|&it| it < import) as i64,
            Target::Section(section) => 4 * reloc.addend + 1 + section as i64,
        }
    }
}

/// Collects operations.
#[derive(Default)]
pub(crate) struct Ops {
    pub list: Vec<Op>,
    temporaries: usize,
}

impl Ops {
    /// The temporaries of the last instruction are free again.
    pub fn start_instruction(&mut self) {
        self.temporaries = 0;
    }

    /// Adds an operation whose result is a new temporary.
    pub fn compute(&mut self, op: impl FnOnce(Reg) -> Op) -> Source {
        let to = FIRST_TEMPORARY + self.temporaries;
        self.temporaries += 1;
        self.list.push(op(to));
        Source::Reg(to)
    }

    pub fn set(&mut self, to: Reg, from: Source) {
        self.list.push(Op::Copy { to, from });
    }

    pub fn binary(&mut self, op: Binary, a: Source, b: Source) -> Source {
        match op {
            Binary::Add | Binary::ShiftLeft if b == number(0) => a,
            _ => self.compute(|to| Op::Binary { op, to, a, b }),
        }
    }

    pub fn zero_extend(&mut self, value: Source, bits: u32) -> Source {
        if bits < 64 { self.binary(Binary::ZeroExtend, value, number(bits.into())) } else { value }
    }

    pub fn sign_extend(&mut self, value: Source, bits: u32) -> Source {
        if bits < 64 { self.binary(Binary::SignExtend, value, number(bits.into())) } else { value }
    }

    /// Its result is zero-extended.
    pub fn load(&mut self, at: Source, bytes: u32) -> Source {
        let value = self.compute(|to| Op::Load { to, at, bytes: number(bytes.into()) });
        self.zero_extend(value, 8 * bytes)
    }

    pub fn store(&mut self, at: Source, bytes: u32, from: Source) {
        self.list.push(Op::Store { at, bytes: number(bytes.into()), from });
    }
}
