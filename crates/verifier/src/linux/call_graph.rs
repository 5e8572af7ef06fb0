//! What Linux works out from the calls in the code, whether or not a path reaches them.

use kopsc_isa::{FuncId, IdVec, Insn, InsnId, MAX_FRAMES, Wide};
use kopsc_platform::{Effect, Linux};

use super::STACK_LIMIT;
use super::walk::{Result, Walk};
use crate::subject::Subject;
use crate::{ErrorCode, Finding};

/// A function that makes a tail call may have only so many bytes of frames above it.
const ABOVE_TAIL_CALL: u32 = 256;

#[derive(Clone, Debug, Default)]
struct Calls {
    /// The functions that it calls or names, and where.
    callees: Vec<(FuncId, InsnId)>,
    has_tail_call: bool,
    /// This and the next hold of a function if they hold of one that it calls.
    moves_packet: bool,
    /// Whether it throws, or has a legacy packet load, which may end it too.
    may_abort: bool,
}

pub(super) struct CallGraph(IdVec<FuncId, Calls>);

impl CallGraph {
    pub fn new(subject: &Subject) -> Self {
        let code = &subject.code;
        let scan = |function: &kopsc_isa::Function| {
            let mut calls = Calls::default();
            for at in function.insns() {
                if let Insn::CallLocal(callee) | Insn::Set { value: Wide::Function(callee), .. } =
                    code[at]
                {
                    calls.callees.push((callee, at));
                }
                let row = subject.row(&code[at], subject.hook.sleepable);
                calls.may_abort |= row.is_some_and(|row| row.effect == Effect::Throw)
                    || matches!(code[at], Insn::LoadPacket { .. });
                calls.has_tail_call |= row.is_some_and(|row| row.effect == Effect::TailCall);
                calls.moves_packet |=
                    calls.has_tail_call || row.is_some_and(|row| row.moves_packet);
            }
            calls
        };
        let mut graph: IdVec<FuncId, Calls> = code.functions().values().iter().map(scan).collect();
        for id in (0..MAX_FRAMES).flat_map(|_| code.functions().ids()) {
            let moves = graph[id].callees.iter().any(|&(callee, _)| graph[callee].moves_packet);
            graph[id].moves_packet |= moves;
            let aborts = graph[id].callees.iter().any(|&(callee, _)| graph[callee].may_abort);
            graph[id].may_abort |= aborts;
        }
        Self(graph)
    }

    pub fn may_abort(&self, function: FuncId) -> bool {
        self.0[function].may_abort
    }

    pub fn moves_packet(&self, function: FuncId) -> bool {
        self.0[function].moves_packet
    }
}

/// The heaviest chain of calls that leads to a function.
#[derive(Clone, Default)]
struct Chain {
    /// The bytes of its frames, without the function's own.
    bytes: u32,
    /// Each call, with the bytes of the frame that makes it.
    calls: Vec<(InsnId, u32)>,
}

impl Walk<'_> {
    fn frame_size(&self, function: FuncId) -> u32 {
        match self.depths[function] {
            depth if self.linux < Linux::V6_12 => depth.max(1).next_multiple_of(32),
            depth => depth.next_multiple_of(16),
        }
    }

    /// Measures every chain of calls, one level at a time. `later` are the callbacks that start
    /// chains of their own.
    pub(super) fn check_chains(&mut self, later: &[FuncId]) -> Result<()> {
        let functions = self.subject.code.functions();
        let roots = [FuncId::ENTRY].into_iter().chain(later.iter().copied());
        let mut level: Vec<(FuncId, Chain)> = roots.map(|root| (root, Chain::default())).collect();
        while !level.is_empty() {
            let mut next: IdVec<FuncId, Option<Chain>> = vec![None; functions.len()].into();
            for (function, chain) in level {
                let own = self.frame_size(function);
                self.usage.stack_depth = self.usage.stack_depth.max(chain.bytes + own);
                self.check_chain(function, &chain)?;
                for &(callee, at) in &self.calls.0[function].callees {
                    let is_call = matches!(self.subject.code[at], Insn::CallLocal(_));
                    let bytes = chain.bytes + own;
                    if (is_call || !later.contains(&callee))
                        && next[callee].as_ref().is_none_or(|old| old.bytes < bytes)
                    {
                        next[callee] =
                            Some(Chain { bytes, calls: [&chain.calls[..], &[(at, own)]].concat() });
                    }
                }
            }
            level =
                functions.ids().zip(next).filter_map(|(id, chain)| Some((id, chain?))).collect();
        }
        Ok(())
    }

    fn check_chain(&self, function: FuncId, chain: &Chain) -> Result<()> {
        let Some(&(at, _)) = chain.calls.last() else { return Ok(()) };
        let (linux, total) = (self.linux, chain.bytes + self.frame_size(function));
        let message = if chain.calls.len() >= MAX_FRAMES {
            let message = format!("calls nest more than {MAX_FRAMES} frames deep");
            return Err(Finding::new(ErrorCode::CallDepth, at, message));
        } else if total > STACK_LIMIT {
            format!(
                "Linux {linux} allows a chain of calls {STACK_LIMIT} bytes of stack, and this one takes {total}"
            )
        } else if self.calls.0[function].has_tail_call && chain.bytes >= ABOVE_TAIL_CALL {
            format!(
                "Linux {linux} allows a tail call under less than {ABOVE_TAIL_CALL} bytes of callers' stack, and this function is under {}",
                chain.bytes
            )
        } else {
            return Ok(());
        };
        let finding = Finding::new(ErrorCode::LinuxStack, at, message)
            .help("move the largest variables into a per-CPU array map");
        Err(chain.calls.iter().fold(finding, |finding, &(at, bytes)| {
            finding.note(at, format!("the frame that makes this call takes {bytes} bytes"))
        }))
    }
}
