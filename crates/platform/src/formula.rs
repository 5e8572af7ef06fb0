//! What the kernel puts in the place of one instruction, in a form that every back end can emit.
//!
//! Linux rewrites the accesses to a context and some calls once it has verified a program. A
//! formula states such a rewrite. Nothing checks it, so it is as trusted as a helper's row.

use kopsc_isa::{AluOp, Cond, Size, UnaryOp};

use crate::Import;

/// Names a value. Those below [`Formula::INPUTS`] are given, and [`Formula::Let`] binds the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub u8);

/// An expression over 64-bit numbers. Operands are evaluated once each, from left to right.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Formula {
    Const(i64),
    Var(Var),
    /// What a cell holds.
    Cell(Import),
    /// The bytes at an address plus an offset, zero-extended. They must be there, and may be misaligned.
    Load(Size, Box<Self>, i32),
    /// Writes the low bytes of the last operand likewise, and gives 0.
    Store(Size, Box<Self>, i32, Box<Self>),
    /// Any operation but a division or a remainder. A shift's count is a constant below 64.
    Alu(AluOp, Box<Self>, Box<Self>),
    Unary(UnaryOp, Box<Self>),
    /// This CPU's address for a per-CPU pointer.
    ThisCpu(Box<Self>),
    /// Its operand, which is the address of something and so is not 0.
    NonNull(Box<Self>),
    /// Compares the first two, and evaluates the third if the condition holds, or else the fourth.
    If(Cond, Box<[Self; 4]>),
    /// Gives the second, in which the variable stands for the first.
    Let(Var, Box<Self>, Box<Self>),
    /// Calls a function with at most five arguments. Only the formula of a call may.
    Call(Import, Vec<Self>),
}

impl From<i64> for Formula {
    fn from(value: i64) -> Self {
        Self::Const(value)
    }
}

impl From<Var> for Formula {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

impl Formula {
    /// The most values that a formula is given.
    pub const INPUTS: u8 = 5;
    /// For a field, the address of the kernel's own struct.
    pub const RECORD: Self = Self::Var(Var(0));
    /// For a store to a field, the program's value. Only the low bytes of the store's size count.
    pub const STORED: Self = Self::Var(Var(1));

    /// For a call, the argument with this index, from 0.
    pub fn argument(index: u8) -> Self {
        Self::Var(Var(index))
    }

    /// A call that passes on the first `count` arguments as they are.
    pub fn plain_call(import: Import, count: usize) -> Self {
        Self::Call(import, (0..count as u8).map(Self::argument).collect())
    }

    /// The function, if this is a [`plain_call`](Self::plain_call).
    pub fn as_plain_call(&self) -> Option<Import> {
        let Self::Call(import, ref arguments) = *self else { return None };
        (*self == Self::plain_call(import, arguments.len())).then_some(import)
    }

    /// `*(self + offset)`.
    pub fn load(self, size: Size, offset: i32) -> Self {
        Self::Load(size, self.into(), offset)
    }

    /// `*(self + offset) = value`.
    pub fn store(self, size: Size, offset: i32, value: impl Into<Self>) -> Self {
        Self::Store(size, self.into(), offset, value.into().into())
    }

    /// `self op rhs`.
    pub fn alu(self, op: AluOp, rhs: impl Into<Self>) -> Self {
        Self::Alu(op, self.into(), rhs.into().into())
    }

    /// `op self`.
    pub fn unary(self, op: UnaryOp) -> Self {
        Self::Unary(op, self.into())
    }

    /// `self cond rhs ? then : otherwise`.
    pub fn choose(
        self,
        cond: Cond,
        rhs: impl Into<Self>,
        then: impl Into<Self>,
        otherwise: impl Into<Self>,
    ) -> Self {
        Self::If(cond, [self, rhs.into(), then.into(), otherwise.into()].into())
    }

    /// Evaluates this once, for a body that uses it any number of times.
    pub fn bind(self, body: impl Fn(Self) -> Self) -> Self {
        // The body's own variables must differ from this one, so it is made twice.
        let used = body(Self::Const(0)).last_var().max(self.last_var());
        let var = Var(used.0 + 1);
        Self::Let(var, self.into(), body(Self::Var(var)).into())
    }

    /// Evaluates this for its effect, and then gives `next`.
    pub fn then(self, next: impl Into<Self>) -> Self {
        let next = next.into();
        self.bind(|_| next.clone())
    }

    /// Its operands, in order.
    pub fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Const(_) | Self::Var(_) | Self::Cell(_) => Vec::new(),
            Self::Load(_, one, _)
            | Self::Unary(_, one)
            | Self::ThisCpu(one)
            | Self::NonNull(one) => vec![one],
            Self::Store(_, a, _, b) | Self::Alu(_, a, b) | Self::Let(_, a, b) => vec![a, b],
            Self::If(_, all) => all.iter().collect(),
            Self::Call(_, all) => all.iter().collect(),
        }
    }

    /// Whether it or any part of it passes a test.
    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.operands().into_iter().any(|operand| operand.any(test))
    }

    /// The highest variable that it binds, or else the last input.
    fn last_var(&self) -> Var {
        let own = if let Self::Let(var, ..) = *self { var } else { Var(Self::INPUTS - 1) };
        self.operands().into_iter().map(Self::last_var).fold(own, Var::max)
    }
}
