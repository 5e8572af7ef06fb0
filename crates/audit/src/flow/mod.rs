//! Follows values through the functions that are neither gates, polls nor pads.
//!
//! An instruction becomes a few [operations](op), and an abstract interpretation gives each register
//! and each word of the frame a [value]. Callers come before callees, and a function starts with what
//! all its calls pass. It shows that saved registers are restored, and gives each access and each
//! cycle either a proof or the [claim](CodeClaims) that it rests on.
//!
//! It assumes that helpers keep to the C convention, and that no store through a claimed pointer
//! changes the record, or a word of a frame that holds a saved register, the countdown, or an address
//! in the heap or the record.

mod access;
mod function;
mod graph;
pub(crate) mod op;
mod span;
mod state;
mod value;

use kopsc_elf::{CodeClaims, Slot};
use kopsc_platform::{Arch, Import};

use self::state::State;
use crate::auditor::{Auditor, Role};
use crate::sealed::step::Convention;
use crate::{Violation, arm64, x86};

/// What the audit must know of a heap.
#[derive(Clone, Copy, Debug)]
pub struct Heap {
    /// The cell with its address.
    pub storage: Import,
    /// The bytes from there on that its host reserves, without the guard pages.
    pub span: u64,
}

/// What following the values has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    /// How many instructions touch the heap at an address that the code itself confines.
    pub confined: u32,
    /// What the safety of the others rests on, and the polls and the uses of slots.
    pub claims: CodeClaims,
    /// The offset of the call that each of those polls comes to.
    pub poll_calls: Vec<u32>,
    /// The stores through a pointer whose index is known, and takes them off the program's part of the
    /// frame. Their claims are true only if a branch keeps every run from them.
    pub dead_stores: Vec<u32>,
}

/// What all functions are followed against.
struct Scene<'a, 'b> {
    auditor: &'a Auditor<'b>,
    convention: &'static Convention,
    heap: Option<Heap>,
    /// Those that the code uses, ascending.
    imports: Vec<Import>,
}

/// What holds at every call of a function.
#[derive(Clone)]
struct Context<'a> {
    state: State,
    /// The object table of its gate, if it is behind one.
    slots: Option<&'a [Slot]>,
    /// Whether some caller expects its registers back. A gate does not, of its body.
    restores: bool,
    /// Whether it has a call that no branch leads around.
    is_certain: bool,
}

impl<'a> Context<'a> {
    fn plain() -> Self {
        Self { state: State::default(), slots: None, restores: true, is_certain: true }
    }

    /// The function that changes a verdict may share functions with the body. The verifier keeps it
    /// from all in them that needs the heap or the record.
    fn join(&mut self, other: Self) -> Option<()> {
        self.restores |= other.restores;
        self.is_certain |= other.is_certain;
        match (self.slots, other.slots) {
            (None, Some(_)) => (self.state, self.slots) = (other.state, other.slots),
            (Some(_), None) => {}
            (own, others) => {
                (own == others).then_some(())?;
                self.state.join(&other.state, None);
            }
        }
        Some(())
    }
}

pub(crate) fn check(auditor: &Auditor, heap: Option<Heap>) -> Result<Evidence, Violation> {
    let native = auditor.native;
    let convention = match native.arch {
        Arch::X86_64 => &x86::CONVENTION,
        Arch::Aarch64 => &arm64::CONVENTION,
    };
    let scene = Scene { auditor, convention, heap, imports: native.imports() };
    let is_entry = |function: &kopsc_elf::NativeFunction| function.entry_of.is_some();
    let mut contexts =
        Vec::from_iter(native.functions.iter().map(|it| is_entry(it).then(Context::plain)));
    let mut evidence = Evidence::default();
    for &index in auditor.finished.iter().rev() {
        let Some(context) = contexts[index].take() else { continue };
        let calls = match auditor.role(index) {
            Role::Ordinary => function::check(&scene, index, context, &mut evidence)?,
            Role::EntryGate | Role::CallbackGate => scene.calls_of_gate(index, &context)?,
            Role::Poll => Vec::new(),
        };
        for (callee, context) in calls {
            let Some(earlier) = &mut contexts[callee] else {
                contexts[callee] = Some(context);
                continue;
            };
            let problem = "is behind gates with different object tables";
            earlier
                .join(context)
                .ok_or_else(|| Violation::new(&native.functions[callee], 0, problem))?;
        }
    }
    evidence.claims.sort();
    Ok(evidence)
}

impl<'a> Scene<'a, '_> {
    /// The walk of the gate has shown that a body which reads its record gets one.
    fn calls_of_gate(
        &self,
        gate: usize,
        context: &Context<'a>,
    ) -> Result<Vec<(usize, Context<'a>)>, Violation> {
        let (native, function) = (self.auditor.native, &self.auditor.native.functions[gate]);
        let slots = match self.auditor.role(gate) {
            Role::EntryGate => crate::sealed::table(native, function.offset),
            _ => context.slots,
        };
        let slots = slots.ok_or_else(|| Violation::new(function, 0, "is a gate with no table"))?;
        let state = State::of_body(self.convention);
        let contexts =
            [Context { state, slots: Some(slots), restores: false, is_certain: true }].into_iter();
        let callees = self.auditor.summary(gate).calls().map(|call| call.0);
        Ok(callees.zip(contexts.chain(std::iter::repeat_with(Context::plain))).collect())
    }
}
