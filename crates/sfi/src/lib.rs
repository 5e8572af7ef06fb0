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
//! | `slots` | Where a run keeps what unwinding must release. |
//! | `tables` | The cancellation points with their object tables, for people. |

mod calls;
mod guards;
mod polls;
mod slots;
mod tables;

use std::ops::Deref;

use kopsc_elf::NativeFunction;
use kopsc_isa::FuncId;
use kopsc_platform::cancel::{Callback, Gate};
use kopsc_recognizer::Recognized;

use crate::calls::Calls;
pub use crate::calls::cyclic_call;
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
    Confined { recognized, calls, guards, polls, slots }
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
        self.guards.is_some() || !self.polls.is_empty() || !self.calls.lent.is_empty()
    }

    /// The number by which [`Pad::Callback`](kopsc_platform::cancel::Pad) names a function that a
    /// helper calls.
    pub fn callback_number(&self, function: FuncId) -> u32 {
        self.calls.lent.binary_search(&function).expect("a helper calls it") as u32
    }

    /// The symbol of a function, where this is the object's `index`th program.
    pub fn symbol(&self, index: usize, function: FuncId) -> String {
        let symbol = self.plain_symbol(index, function);
        if function == FuncId::ENTRY && self.is_gated() { symbol + ".body" } else { symbol }
    }

    fn plain_symbol(&self, index: usize, function: FuncId) -> String {
        NativeFunction::symbol(index, function, self.lowered().function_name(function))
    }

    /// What sealing must know, where this is the object's `index`th program.
    pub fn gate(&self, index: usize) -> Option<Gate> {
        let program = self.lowered();
        let named = |function, suffix| self.plain_symbol(index, function) + suffix;
        let callback = |&function: &FuncId| Callback {
            function,
            symbol: named(function, ".gate"),
            body: named(function, ".body"),
        };
        self.is_gated().then(|| Gate {
            program: index as u32,
            helpers_of: program.object().first_like(program.program()),
            name: program.program().name.clone(),
            symbol: named(FuncId::ENTRY, ""),
            body: self.symbol(index, FuncId::ENTRY),
            slots: self.slots.layout(),
            verdict: program.hook().cancelled_verdict(),
            on_cancel: self.calls.on_cancel.map(|function| named(function, ".entry")),
            callbacks: self.calls.lent.iter().map(callback).collect(),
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
