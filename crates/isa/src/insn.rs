//! Decoded instructions.

use crate::{ExternId, FuncId, HelperId, InsnId, MapId};

/// One of the eleven registers, or in a back end a [spare](Self::spare) one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(u8);

impl Reg {
    /// How many registers there are.
    pub const COUNT: usize = 11;
    /// `r0`, which holds results.
    pub const R0: Self = Self(0);
    /// `r6`, in which a legacy packet load expects the context.
    pub const R6: Self = Self(6);
    /// `r10`, the read-only frame pointer.
    pub const FP: Self = Self(10);
    /// `r1` to `r5`, which hold arguments and do not survive a call.
    pub const ARGS: [Self; 5] = [Self(1), Self(2), Self(3), Self(4), Self(5)];
    /// `r6` to `r9`, which survive a call.
    pub const SAVED: [Self; 4] = [Self(6), Self(7), Self(8), Self(9)];

    /// The register with this number, if there is one.
    pub fn new(number: u8) -> Option<Self> {
        (usize::from(number) < Self::COUNT).then_some(Self(number))
    }

    /// How many spare registers a back end may have.
    pub const MAX_SPARE: usize = 16;

    /// A register of the machine that no bytecode can name. They are numbered from 0.
    pub const fn spare(number: usize) -> Self {
        assert!(number < Self::MAX_SPARE);
        Self((Self::COUNT + number) as u8)
    }

    /// Every register of the bytecode, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The register's number.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A set of registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegSet(u32);

impl RegSet {
    /// No register.
    pub const NONE: Self = Self(0);
    /// Every register of the bytecode.
    pub const ALL: Self = Self((1 << Reg::COUNT) - 1);

    /// Whether `reg` is a member.
    pub fn contains(self, reg: Reg) -> bool {
        self.0 >> reg.0 & 1 == 1
    }

    /// The members of either set.
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The members of both sets.
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// With `reg` as a member.
    pub fn with(self, reg: Reg) -> Self {
        Self(self.0 | 1 << reg.0)
    }

    /// The members, in order.
    pub fn iter(mut self) -> impl Iterator<Item = Reg> + Clone {
        std::iter::from_fn(move || {
            let lowest = (self.0 != 0).then(|| Reg(self.0.trailing_zeros() as u8))?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }

    /// The members that `other` lacks.
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl From<Reg> for RegSet {
    fn from(reg: Reg) -> Self {
        Self::NONE.with(reg)
    }
}

impl FromIterator<Reg> for RegSet {
    fn from_iter<I: IntoIterator<Item = Reg>>(regs: I) -> Self {
        Self(regs.into_iter().fold(0, |set, reg| set | 1 << reg.0))
    }
}

/// How much of its registers an operation works on. A 32-bit result clears the upper half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    /// The low 32 bits.
    W32,
    /// All 64 bits.
    W64,
}

impl Width {
    /// The same number of bits as a memory size.
    pub fn size(self) -> Size {
        match self {
            Self::W32 => Size::B4,
            Self::W64 => Size::B8,
        }
    }

    /// 32 or 64.
    pub fn bits(self) -> u32 {
        self.size().bits()
    }
}

/// The size of a value in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    /// One byte.
    B1 = 1,
    /// Two bytes.
    B2 = 2,
    /// Four bytes.
    B4 = 4,
    /// Eight bytes.
    B8 = 8,
}

impl Size {
    /// Every size, smallest first.
    pub const ALL: [Self; 4] = [Self::B1, Self::B2, Self::B4, Self::B8];

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        self as u32
    }

    /// The size in bits.
    pub fn bits(self) -> u32 {
        self.bytes() * 8
    }

    /// The low bits of `value` that fit.
    pub fn truncate(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits())
    }

    /// The low bits of `value` that fit, read as a signed number.
    pub fn sign_extend(self, value: u64) -> i64 {
        let spare = 64 - self.bits();
        (value << spare) as i64 >> spare
    }
}

/// A register, or an immediate that is sign-extended to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Operand {
    Reg(Reg),
    Imm(i32),
}

impl Operand {
    /// The register, if this is one.
    pub fn reg(self) -> Option<Reg> {
        match self {
            Self::Reg(reg) => Some(reg),
            Self::Imm(_) => None,
        }
    }
}

/// A memory operand: `base + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Address {
    pub base: Reg,
    pub offset: i16,
}

/// An operation on two values. [`eval::alu`](crate::eval::alu) gives their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum AluOp {
    Add,
    Sub,
    Mul,
    Div,
    SDiv,
    Mod,
    SMod,
    And,
    Or,
    Xor,
    Lsh,
    Rsh,
    Arsh,
}

/// An operation on one value. [`eval::unary`](crate::eval::unary) gives their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Negation.
    Neg(Width),
    /// Keeps the low bytes: `mov`, `mov32`, and conversion to the host's own byte order.
    ZeroExtend(Size),
    /// Sign-extends the low bytes to the width.
    SignExtend(Size, Width),
    /// Reverses the low bytes and clears the rest.
    Swap(Size),
    /// Puts this upper half on the low half, unless that is 0: a cast of an arena's offset to the
    /// address that a process has for it.
    Rebase(u32),
}

/// A comparison. [`eval::compare`](crate::eval::compare) gives their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Cond {
    Eq,
    Ne,
    Gt,
    Ge,
    Lt,
    Le,
    SGt,
    SGe,
    SLt,
    SLe,
    /// The operands share a set bit.
    Set,
}

/// An atomic change of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    /// Applies `Add`, `And`, `Or` or `Xor`.
    Modify {
        /// The operation.
        op: AluOp,
        /// Whether the source register gets the old value.
        fetch: bool,
    },
    /// Swaps memory and the source register.
    Exchange,
    /// Stores the source register if memory equals `r0`, and leaves the old value in `r0`.
    CompareExchange,
}

impl AtomicOp {
    /// The register that gets the old value, where `src` is the source register.
    pub fn result(self, src: Reg) -> Option<Reg> {
        match self {
            Self::Modify { fetch, .. } => fetch.then_some(src),
            Self::Exchange => Some(src),
            Self::CompareExchange => Some(Reg::R0),
        }
    }
}

/// What a 64-bit immediate load gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wide {
    /// A number.
    Const(u64),
    /// A map.
    Map(MapId),
    /// The address this many bytes into the only value of an array map: a global variable.
    MapValue(MapId, u32),
    /// The address of a function or variable of the kernel.
    Extern(ExternId),
    /// The address of a function of the program: a callback.
    Function(FuncId),
    /// 0 while this slot of a program array holds the program that the object declares for it, and
    /// otherwise any other number. Only the linker writes this, for a direct tail call.
    Replaced(MapId, u32),
}

/// A well-formed instruction that no stage can check or run. It is an error only where it is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unmodelled {
    /// The linker could not give it a meaning, and knows why.
    Unlinked,
    /// A load of a map by file descriptor.
    MapByDescriptor,
    /// A call through a register, which neither RFC 9669 nor Linux has.
    IndirectCall,
    /// Linux's cast between arena and kernel addresses, where there is no arena.
    AddressSpaceCast,
    /// Linux's load-acquire or store-release.
    OrderedAccess,
}

/// One instruction, with its targets resolved. A conversion of byte order is a swap or
/// a zero extension, as the program's own order makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Insn {
    /// `dst = dst op src`.
    Alu { op: AluOp, width: Width, dst: Reg, src: Operand },
    /// `dst = op src`.
    Unary { op: UnaryOp, dst: Reg, src: Reg },
    /// `dst = value`: a move of an immediate of any size.
    Set { dst: Reg, value: Wide },
    /// The second slot of a 64-bit immediate load. It does nothing, and no jump leads to it.
    Filler,
    /// `dst = *address`.
    Load { size: Size, signed: bool, dst: Reg, address: Address },
    /// `r0` = the big-endian number at `index + offset` in the packet whose context is in `r6`. If
    /// there is none, the function returns 0. Like a call, it spoils `r1` to `r5`.
    LoadPacket { size: Size, index: Option<Reg>, offset: i32 },
    /// `*address = src`.
    Store { size: Size, address: Address, src: Operand },
    /// An atomic change of `*address`.
    Atomic { op: AtomicOp, width: Width, address: Address, src: Reg },
    /// `goto target`.
    Jump { target: InsnId },
    /// `if lhs cond rhs goto target`.
    Branch { cond: Cond, width: Width, lhs: Reg, rhs: Operand, target: InsnId },
    /// Falls through a limited number of times in one call of its function, and then jumps.
    MayGoto { target: InsnId },
    /// A call to a helper of the kernel.
    CallHelper(HelperId),
    /// A call to a kfunc.
    CallKernel(ExternId),
    /// A call to a function of the program.
    CallLocal(FuncId),
    /// Returns `r0`.
    Exit,
    /// Ends every path that reaches it.
    Unmodelled(Unmodelled),
}

impl Insn {
    /// Where it may jump to.
    #[inline]
    pub fn target(&self) -> Option<InsnId> {
        match *self {
            Self::Jump { target } | Self::Branch { target, .. } | Self::MayGoto { target } => {
                Some(target)
            }
            _ => None,
        }
    }

    /// Whether the next instruction may run after it.
    #[inline]
    pub fn falls_through(&self) -> bool {
        !matches!(self, Self::Jump { .. } | Self::Exit | Self::Unmodelled(_))
    }

    /// The registers that it reads itself. What a callee reads is not among them.
    #[inline]
    pub fn reads(&self) -> RegSet {
        let regs = match *self {
            Self::Alu { dst: first, src: second, .. }
            | Self::Branch { lhs: first, rhs: second, .. } => [Some(first), second.reg(), None],
            Self::Unary { src, .. } => [Some(src), None, None],
            Self::Load { address, .. } => [Some(address.base), None, None],
            Self::LoadPacket { index, .. } => [Some(Reg::R6), index, None],
            Self::Store { address, src, .. } => [Some(address.base), src.reg(), None],
            Self::Atomic { op, address, src, .. } => [
                Some(address.base),
                Some(src),
                (op == AtomicOp::CompareExchange).then_some(Reg::R0),
            ],
            Self::Exit => [Some(Reg::R0), None, None],
            Self::Set { .. }
            | Self::Filler
            | Self::Jump { .. }
            | Self::MayGoto { .. }
            | Self::CallHelper(_)
            | Self::CallKernel(_)
            | Self::CallLocal(_)
            | Self::Unmodelled(_) => [None; 3],
        };
        regs.into_iter().flatten().collect()
    }

    /// The registers whose old values it destroys.
    #[inline]
    pub fn writes(&self) -> RegSet {
        match *self {
            Self::Alu { dst, .. }
            | Self::Unary { dst, .. }
            | Self::Set { dst, .. }
            | Self::Load { dst, .. } => RegSet::from_iter([dst]),
            Self::Atomic { op, src, .. } => RegSet::from_iter(op.result(src)),
            Self::CallHelper(_)
            | Self::CallKernel(_)
            | Self::CallLocal(_)
            | Self::LoadPacket { .. } => Reg::ARGS.into_iter().chain([Reg::R0]).collect(),
            Self::Filler
            | Self::Store { .. }
            | Self::Jump { .. }
            | Self::Branch { .. }
            | Self::MayGoto { .. }
            | Self::Exit
            | Self::Unmodelled(_) => RegSet::default(),
        }
    }
}
