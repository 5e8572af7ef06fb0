//! What cancellation asks of a program, and when it would help one.

use kopsc_isa::{FuncId, Insn, InsnId, MAX_FRAMES, Reg};
use kopsc_platform::{Returns, cancel, helpers};

use super::{Engine, Result, failure};
use crate::domain::{Range, Scalar, View};
use crate::limits::MAX_CANCEL_INSNS;
use crate::state::{Held, Resource};
use crate::transfer::Scope;
use crate::{Agreed, ErrorCode, Finding, Memory};

/// How the help for a loop with no bound ends, where cancellation can end that loop.
pub(crate) const OFFER: &str = "; or pass `--cancel`, which ends a run that takes too long";

/// The same for a trap.
pub(crate) const OFFER_FOR_TRAP: &str = "; or pass `--cancel`, with which a trap ends the run";
/// The same for recursion.
pub(crate) const OFFER_FOR_CALL: &str = "; or pass `--cancel`, which ends a run that goes too deep";

impl Engine<'_> {
    /// Offers cancellation for a loop in which these are held, unless no run could be unwound there.
    pub(super) fn offer_cancel(&self, mut finding: Finding, held: &[Held]) -> Finding {
        use Resource::*;
        let is_released = |held: &Held| {
            matches!(held.resource, Record | Socket | Lock(_) | Claim { .. } | Callback { .. })
        };
        if !self.scope.is_deferred && held.iter().all(is_released) {
            finding.help.iter_mut().for_each(|help| help.push_str(OFFER));
        }
        finding
    }

    /// Verifies the cancel callback. It goes last, since it may share functions with all the rest.
    pub(super) fn cancel_callback(&mut self, function: FuncId) -> Result<()> {
        let returns = self.subject.returns;
        let given = Range::point(self.subject.cancelled_verdict().into());
        let verdict = match returns {
            Returns::Within { least, most, .. } => {
                Scalar::ANY.within(View::S32, given.join(Range::new(least.into(), most.into())))
            }
            _ => None,
        };
        let scope = Scope {
            is_deferred: true,
            is_after_run: true,
            ..Scope::new("cancel callback", false, returns)
        };
        self.by_itself(function, scope, |step| {
            step.state[Reg::ARGS[0]] = verdict.unwrap_or(Scalar::ANY).into();
            Ok(())
        })?;
        let finding = self.length(function, (1, 1), &mut 0).err();
        let finding =
            finding.filter(|f| !self.subject.reported.excuses(self.subject.program, f, false));
        finding.map_or(Ok(()), |finding| Err(failure(finding, false)))
    }

    /// Adds to `total` the most instructions that so many calls of a function run for the cancel
    /// callback. The facts are those of all its callers, since they share its code.
    fn length(
        &self,
        function: FuncId,
        (calls, depth): (u64, usize),
        total: &mut u64,
    ) -> std::result::Result<(), Finding> {
        let (flow, facts) = (&self.subject.functions[function].flow, &self.facts.insns);
        for (id, block) in flow.blocks.iter() {
            let heads =
                flow.loops_around(id).map(|own| flow.blocks[flow.loops[own].blocks.start].first);
            let times = heads
                .fold(calls, |all, head| all.saturating_mul(u64::from(facts[head].rounds) + 1));
            for at in block.insns().filter(|&at| facts[at].reached) {
                if let Some((what, help)) = self.forbidden_after_run(at) {
                    return Err(refusal(at, &format!("may not {what}")).help(help));
                }
                *total = total.saturating_add(times);
                // Calls that never recurse may yet form a cycle between them.
                if *total > MAX_CANCEL_INSNS || depth > MAX_FRAMES {
                    let why = format!("may run more than {MAX_CANCEL_INSNS} instructions");
                    return Err(
                        refusal(at, &why).help("give each of its loops a small constant bound")
                    );
                }
                if let Insn::CallLocal(callee) = self.subject.code[at] {
                    let called = self.length(callee, (times, depth + 1), total);
                    called.map_err(|finding| finding.note(at, "in the function called here"))?;
                }
            }
        }
        Ok(())
    }

    /// What an instruction does that needs a run which can still be cancelled, and the remedy.
    fn forbidden_after_run(&self, at: InsnId) -> Option<(&'static str, &'static str)> {
        let (insn, facts) = (self.subject.code[at], &self.facts);
        let mut arguments = facts.arguments.range((at, Reg::R0)..=(at, Reg::FP));
        let mut held_next = facts.cancel.held.get(&at.next()).into_iter().flatten();
        if facts.insns[at].memory == Agreed::One(Memory::Heap)
            || arguments.any(|(_, seen)| seen.in_heap == Agreed::One(true))
            || matches!(insn, Insn::CallHelper(id) if helpers::needs_heap(id))
        {
            Some((
                "use the heap",
                "keep what it needs in a map; with `kflex_heap`, plain globals are in the heap",
            ))
        } else if matches!(insn, Insn::CallHelper(cancel::PANIC | cancel::OVERFLOW)) {
            Some(("panic or recurse", "return a verdict on every path, and use a bounded loop"))
        } else if facts.insns[at].callback != Agreed::Nothing {
            Some(("pass a callback", "use a plain loop with a small constant bound"))
        } else if held_next.any(|list| list.contains(&at)) {
            Some(("take a lock or a reference", "use an atomic operation, or `bpf_ringbuf_output`"))
        } else {
            None
        }
    }
}

fn refusal(at: InsnId, why: &str) -> Finding {
    Finding::new(ErrorCode::CancelCallback, at, format!("the cancel callback {why}"))
}
