//! The operations. Each is one file or folder, and one line of the list below.

mod proof;

use std::fmt;

use kopsc_isa::{Address, Insn, Reg, RegSet};
use kopsc_platform::Cpu;

pub use self::bulk::Contents;
pub use self::rotate::Direction;
pub use self::swap::Transfer;
use crate::scene::{Match, Scene};

/// One operand of an operation. Any of them may share a register with any other.
#[derive(Debug)]
pub enum Part<'a> {
    /// A register that it reads. This is never `r10`.
    Input(&'a mut Reg),
    /// The register that it writes, after it has read all inputs.
    Result(&'a mut Reg),
    /// Memory that it touches, or with no bytes, only names.
    Memory {
        /// The first byte. The base may be `r10`.
        address: &'a mut Address,
        /// How many bytes.
        bytes: u32,
        /// Whether it writes them. Otherwise it reads them.
        is_written: bool,
    },
}

/// What a descriptor says of its operation.
trait Operation: Copy + fmt::Display {
    /// Whether LLVM may miss it, so that it is worth finding at `-O2`.
    const HELPS_LLVM: bool = false;

    fn visit(&mut self, each: &mut impl FnMut(Part));
    fn proof(&self, free: RegSet) -> Option<Vec<Insn>>;
    fn has_emit(&self, cpu: Cpu) -> bool;
    /// What its emit [costs](crate::cost).
    fn cost(&self, cpu: Cpu) -> u32;
    /// The idiom that an instruction completes, if any.
    fn find(scene: &Scene) -> Option<Match>;
    fn samples() -> Vec<Self>;
}

macro_rules! operations {
    ($($module:ident::$name:ident),* $(,)?) => {
        $(mod $module; pub use self::$module::$name;)*

        /// A kind of operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(missing_docs)]
        pub enum Idiom { $($name),* }

        impl Idiom {
            /// Every kind.
            pub const ALL: [Self; [$(Self::$name),*].len()] = [$(Self::$name),*];

            /// Its name in `--einsn`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($module)),* }
            }

            /// Operations of this kind in every form, with their edge immediates. No two operands
            /// of one share a register.
            pub fn samples(self) -> Vec<EInsn> {
                match self {
                    $(Self::$name => $name::samples().into_iter().map(EInsn::$name).collect()),*
                }
            }

            pub(crate) fn find(self, scene: &Scene) -> Option<Match> {
                match self { $(Self::$name => $name::find(scene)),* }
            }

            pub(crate) fn helps_llvm(self) -> bool {
                match self { $(Self::$name => $name::HELPS_LLVM),* }
            }
        }

        /// An operation that hardware has and eBPF lacks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum EInsn { $($name($name)),* }

        impl EInsn {
            /// Its kind.
            pub fn idiom(&self) -> Idiom {
                match self { $(Self::$name(_) => Idiom::$name),* }
            }

            /// Shows each operand, and lets it be changed.
            pub fn visit(&mut self, mut each: impl FnMut(Part)) {
                match self { $(Self::$name(op) => op.visit(&mut each)),* }
            }

            /// What it does, in plain eBPF: this is its definition. Jumps count from the first
            /// instruction. The sequence may also spoil registers of `free`, which may include
            /// inputs. There is none if it needs more of them, or if a field is out of range.
            pub fn proof(&self, free: RegSet) -> Option<Vec<Insn>> {
                let free = free.without(self.writes()).without(Reg::FP.into());
                match self { $(Self::$name(op) => op.proof(free)),* }
            }

            /// Whether the direct emitter has code for it on this CPU, whatever its registers
            /// and offsets.
            pub fn has_emit(&self, cpu: Cpu) -> bool {
                match self { $(Self::$name(op) => op.has_emit(cpu)),* }
            }

            pub(crate) fn cost(&self, cpu: Cpu) -> u32 {
                match self { $(Self::$name(op) => op.cost(cpu)),* }
            }
        }

        $(impl From<$name> for EInsn {
            fn from(op: $name) -> Self {
                Self::$name(op)
            }
        })*

        impl fmt::Display for EInsn {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self { $(Self::$name(op) => op.fmt(f)),* }
            }
        }
    };
}

// An instruction is offered to them in this order.
operations! {
    rotate::Rotate,
    select::Select,
    extract::Extract,
    swap::Swap,
    bulk::Bulk,
    wide::Wide,
    lea::Lea,
    prefetch::Prefetch,
}

impl EInsn {
    /// The registers that it reads, bases included.
    pub fn reads(mut self) -> RegSet {
        let mut regs = RegSet::NONE;
        self.visit(|part| match part {
            Part::Input(reg) => regs = regs.with(*reg),
            Part::Memory { address, .. } => regs = regs.with(address.base),
            Part::Result(_) => {}
        });
        regs
    }

    /// The register that it writes, if any.
    pub fn writes(mut self) -> RegSet {
        let mut regs = RegSet::NONE;
        self.visit(|part| {
            if let Part::Result(reg) = part {
                regs = regs.with(*reg);
            }
        });
        regs
    }
}
