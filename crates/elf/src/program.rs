//! The programs of an object.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::{Casts, Code, InsnId, Linking, Malformed, Slot};
use kopsc_platform::{Hook, ProgramType};

use crate::SourceMap;

/// A program, with a copy of every function that it calls.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The name of its entry function.
    pub name: String,
    /// The name of its section, without the `?` that turns off automatic loading.
    pub section: String,
    /// What the section's name selects, if anything.
    pub hook: Option<Hook>,
    /// The function, tracepoint, hook or iterator that it is for; `struct.member` for struct_ops;
    /// "" if there is none.
    pub target: String,
    /// Its instructions, laid out as libbpf would hand them to the kernel. Maps and externs are
    /// given by index.
    pub slots: Vec<Slot>,
    /// Whether it is for a big-endian machine.
    pub big_endian: bool,
    /// The instructions that could not be linked, and why.
    pub unlinked: BTreeMap<InsnId, Unlinked>,
    /// Its global functions, by their starts. The entry is one only if it replaces a function.
    pub globals: BTreeMap<InsnId, Signature>,
    /// The starts of its global functions whose prototypes Linux cannot take.
    pub unfit_globals: BTreeSet<InsnId>,
    /// Whether BTF describes its functions.
    pub has_function_types: bool,
    /// The prototype of its entry function.
    pub signature: Option<Signature>,
    /// The start of the function that `bpf_throw` ends in.
    pub exception_callback: Option<InsnId>,
    /// The start of the function that turns the verdict of a cancelled run into another.
    pub cancel_callback: Option<InsnId>,
    /// What its casts between address spaces do, if its object has a heap.
    pub casts: Option<Casts>,
    /// The wide loads whose numbers are addresses in the heap.
    pub heap_addresses: BTreeSet<InsnId>,
    /// The instructions that have a CO-RE relocation of a field.
    pub relocated: BTreeSet<InsnId>,
    /// Whether its slots rest on the kernel's types, by CO-RE or by a kernel symbol.
    pub needs_kernel_types: bool,
    /// Whether it has copies of the programs that it [tail-calls directly](Self::with_direct_calls).
    pub has_direct_calls: bool,
    /// What libbpf would load, if its panics or its recursion have been
    /// [made cancellations](crate::Object::allow_cancellation).
    pub as_written: Option<Box<Program>>,
    /// The starts of the functions that stand for one depth of a recursion.
    pub levels: BTreeSet<InsnId>,
    /// Where each instruction came from.
    pub sources: SourceMap,
    /// What a profile says of its branches. Only the speed of its code may depend on this.
    pub branches: BTreeMap<InsnId, BranchCounts>,
}

/// How often a conditional jump has gone each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchCounts {
    /// To its target.
    pub taken: u64,
    /// To the next instruction.
    pub not_taken: u64,
    /// How many of both a model of a processor's predictor got wrong.
    pub missed: u64,
}

impl BranchCounts {
    /// A miss costs about as much as this many rounds gain over a conditional move.
    const RUNS_PER_MISS: u64 = 16;
    /// Fewer runs than this say nothing of how well it can be predicted.
    const MIN_RUNS: u64 = 64;

    /// How often it has run.
    pub fn runs(self) -> u64 {
        self.taken.saturating_add(self.not_taken)
    }

    /// Whether its misses cost more than a conditional move would.
    pub fn is_erratic(self) -> bool {
        self.runs() >= Self::MIN_RUNS && self.missed > self.runs() / Self::RUNS_PER_MISS
    }

    /// Whether it nearly always goes one way.
    pub fn is_steady(self) -> bool {
        let rarer = self.taken.min(self.not_taken);
        self.runs() >= Self::MIN_RUNS && rarer <= self.runs() / Self::MIN_RUNS
    }

    /// Those of two profiles together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            taken: self.taken.saturating_add(other.taken),
            not_taken: self.not_taken.saturating_add(other.not_taken),
            missed: self.missed.saturating_add(other.missed),
        }
    }
}

/// Why an instruction could not be linked. It is an error only where it can be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unlinked {
    /// It names something that the object neither defines nor declares to be the kernel's.
    Undefined(String),
    /// It is valid, but needs a kind of linking that has no model. The text says which.
    Unsupported(String),
    /// It is a compiler's trap, which only a program that can be cancelled may reach.
    Trap,
    /// It needs a function, variable, type or field that the kernel lacks.
    Missing {
        /// What is missing.
        message: String,
        /// How to do without it.
        help: String,
    },
}

/// The prototype of a global function. One that Linux cannot take has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// At most five.
    pub params: Vec<Param>,
    /// Whether it returns nothing. Otherwise it returns a number.
    pub is_void: bool,
}

/// What a global function may assume of an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Param {
    /// Any number.
    Number,
    /// A pointer to the struct with this name, which is the context of some type of program. The
    /// name is "" if the parameter is tagged `arg:ctx`, and so is any program's context.
    Context(String),
    /// A pointer to this many bytes, which can be read and written.
    Memory { size: u32, nullable: bool },
    /// A pointer to an initialised `struct bpf_dynptr`.
    Dynptr,
    /// A trusted pointer to the kernel's struct with this name.
    Kernel { name: String, nullable: bool },
}

impl Program {
    /// Decodes the instructions.
    pub fn code(&self) -> Result<Code, Malformed> {
        let linking = Linking {
            unlinked: &|at| self.unlinked.contains_key(&at),
            extra_starts: [self.exception_callback, self.cancel_callback],
            casts: self.casts,
            big_endian: self.big_endian,
            has_direct_calls: self.has_direct_calls,
        };
        Code::decode_linked(&self.slots, &linking)
    }

    /// Gives it the hook and target of a section's name, which may be a home-made one.
    pub fn set_type(&mut self, section: &str) {
        self.as_written.iter_mut().for_each(|program| program.set_type(section));
        let by_context = || match self.signature.as_ref()?.params.as_slice() {
            [Param::Context(name)] => Hook::of_context(name),
            _ => None,
        };
        self.hook = Hook::guess(section).or_else(by_context);
        self.target = Hook::target(section).unwrap_or_default().into();
        self.globals.remove(&InsnId(0));
        if self.hook.is_some_and(|hook| hook.program_type == ProgramType::Ext) {
            self.globals.extend(self.signature.clone().map(|entry| (InsnId(0), entry)));
        }
    }
}
