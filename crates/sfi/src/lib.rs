//! Decides how a program's heap is confined and where the program can be cancelled.
//!
//! [`confine`] changes no instruction. It gives side tables, by the instructions of the lowered
//! program, that tell a back end what to add.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `calls` | Which function runs which, callbacks included. |
//! | `guards` | How each heap access finds its address. |
//! | `polls` | Where the clock is looked at, and how much work each place stands for. |
//! | `resources` | Which calls take and give back what unwinding can release. |
//! | `slots` | Where a run keeps what unwinding must release. |
//! | `tables` | The cancellation points with their object tables, for people. |

mod calls;
mod guards;
mod polls;
mod resources;
mod slots;
mod tables;

use std::ops::Deref;

use kopsc_elf::NativeFunction;
use kopsc_isa::FuncId;
use kopsc_platform::cancel::{Callback, Gate};
use kopsc_recognizer::Recognized;

use crate::calls::Calls;
pub use crate::calls::{Lent, Run, cyclic_call, deferred, lent, stray_thrower};
pub use crate::guards::{Confinement, Guard, GuardCounts, Guards};
pub use crate::polls::{Poll, Polls};
pub use crate::slots::{SlotOp, Slots};
pub use crate::tables::{Holding, Point, PointKind};

/// What a user or a benchmark may give up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sandbox {
    /// The performance mode: a load may read any kernel memory below the heap.
    pub unguarded_loads: bool,
    /// Leaves out every poll, to measure their cost. Such code may never end, and no module is
    /// made of it.
    pub omit_polls: bool,
}

/// A program with all that a back end must add to it. Back ends take nothing else.
#[derive(Debug)]
pub struct Confined<'a> {
    recognized: Recognized<'a>,
    calls: Calls,
    /// Whether it may panic, or an exception may leave a function other than the entry.
    unwinds: bool,
    /// The guards, if its object has a heap.
    pub guards: Option<Guards>,
    /// The polls.
    pub polls: Polls,
    /// The slots.
    pub slots: Slots,
}

/// Plans the guards, polls and slots of a program. Only a back end that `is_optimising` has the
/// registers to carry a confined address along, gains from an unguarded load, or unrolls loops.
pub fn confine(recognized: Recognized<'_>, sandbox: Sandbox, is_optimising: bool) -> Confined<'_> {
    let program = recognized.lowered();
    let calls = Calls::new(program);
    let heap = program.object().heap.as_ref();
    let guards = heap.map(|heap| Guards::new(program, heap, sandbox, is_optimising));
    let has_polls = program.object().cancels() && !sandbox.omit_polls;
    let polls =
        if has_polls { Polls::new(&recognized, &calls, is_optimising) } else { Polls::default() };
    let slots = Slots::new(program, &calls, &polls);
    let unwinds = calls.throws.iter().any(|(id, &throws)| throws && id != FuncId::ENTRY)
        || program.code().insns().ids().any(|at| slots::cancels(program, at).is_some());
    Confined { recognized, calls, unwinds, guards, polls, slots }
}

impl<'a> Deref for Confined<'a> {
    type Target = Recognized<'a>;

    fn deref(&self) -> &Recognized<'a> {
        &self.recognized
    }
}

impl Confined<'_> {
    /// Whether it is entered through a gate, and so has a run's record.
    pub fn is_gated(&self) -> bool {
        self.guards.is_some()
            || !self.polls.is_empty()
            || !self.calls.lent.is_empty()
            || self.unwinds
    }

    /// Its entries. Each gets its own copy of its functions, since pads serve one gate.
    pub fn runs(&self) -> &[Run] {
        &self.calls.runs
    }

    /// Whether an exception may leave a function.
    pub fn throws(&self, function: FuncId) -> bool {
        self.calls.throws[function]
    }

    /// The number by which [`Pad::Callback`](kopsc_platform::cancel::Pad) names a function that a
    /// helper calls.
    pub fn callback_number(&self, lent: Lent) -> u32 {
        self.calls.lent.binary_search(&lent).expect("a helper calls it") as u32
    }

    /// The name of the entry with this root. No other of the object has it.
    pub fn entry_name(&self, root: FuncId) -> String {
        let (program, name) = (self.lowered(), &self.lowered().program().name);
        match root {
            FuncId::ENTRY => name.clone(),
            _ => format!("{name}, callback {root} ({})", program.function_name(root)),
        }
    }

    /// The symbol of what is entered from C for a root, where this is the object's `index`th program.
    /// It is that of a body if there is a gate.
    pub fn entry_symbol(&self, index: usize, root: FuncId) -> String {
        let symbol = self.gate_symbol(index, root);
        if self.is_gated() { symbol + ".body" } else { symbol }
    }

    /// The symbol of a function in the run of a root.
    pub fn symbol(&self, index: usize, root: FuncId, function: FuncId) -> String {
        match function {
            FuncId::ENTRY => self.entry_symbol(index, function),
            _ => self.plain_symbol(index, root, function),
        }
    }

    fn gate_symbol(&self, index: usize, root: FuncId) -> String {
        let symbol = self.plain_symbol(index, FuncId::ENTRY, root);
        if root == FuncId::ENTRY { symbol } else { symbol + ".later" }
    }

    fn plain_symbol(&self, index: usize, root: FuncId, function: FuncId) -> String {
        let symbol =
            NativeFunction::symbol(index, function, self.lowered().function_name(function));
        if root == FuncId::ENTRY { symbol } else { format!("{symbol}.in{root}") }
    }

    /// What sealing must know of the entry with this root.
    pub fn gate(&self, index: usize, root: FuncId) -> Option<Gate> {
        let (program, is_own) = (self.lowered(), root == FuncId::ENTRY);
        let named = |function, suffix: &str| self.plain_symbol(index, root, function) + suffix;
        let callback = |(number, &Lent { function, data }): (usize, &Lent)| {
            let is_first = number == 0 || self.calls.lent[number - 1].function != function;
            let tag = if is_first { String::new() } else { number.to_string() };
            let [symbol, body] = [".gate", ".body"].map(|part| named(function, part) + &tag);
            Callback { function, data, symbol, body }
        };
        self.is_gated().then(|| Gate {
            program: index as u32,
            helpers_of: program.object().first_like(program.program()),
            name: self.entry_name(root),
            symbol: self.gate_symbol(index, root),
            body: self.entry_symbol(index, root),
            slots: self.slots.layout(),
            verdict: if is_own { program.cancelled_verdict() } else { 0 },
            on_cancel: self.calls.on_cancel.filter(|_| is_own).map(|it| named(it, ".entry")),
            callbacks: self.calls.lent.iter().enumerate().map(callback).collect(),
        })
    }

    /// The function that [`Gate::on_cancel`] calls.
    pub fn on_cancel(&self) -> Option<FuncId> {
        self.calls.on_cancel
    }

    /// Its cancellation points, in the order of the original instructions.
    pub fn points(&self) -> Vec<Point> {
        tables::points(self)
    }
}
