//! Where a backtrace finds the caller, at each instruction of x86-64 code that has passed the audit.
//!
//! The caller's `rbp` matters too, since the kernel has only frame pointers for the code of its BPF
//! JIT. A body may destroy it without saving it, but then its gate has saved it, and a backtrace
//! comes to the gate's frame before any that needs it.

use iced_x86::Register::{RBP, RSP};
use iced_x86::{
    Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpKind, Register,
};
use kopsc_elf::{Frame, FrameRun};
use kopsc_platform::Import;

use super::insn::{self, Transfer};
use crate::auditor::Auditor;
use crate::holder;
use crate::sealed::fixup;

/// A pad has dropped a return address, and goes on in the frame that made the call.
pub(crate) struct Descended {
    /// The offset of the next instruction.
    pub at: i64,
    /// That of the call.
    pub call: u32,
    pub depth: u32,
}

/// What holds on every path to an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    frame: Frame,
    /// Whether `rbp` is still the caller's.
    is_intact: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Unreached,
    At {
        state: State,
        bytes: u8,
    },
    /// Paths differ in their depth.
    Nothing,
}

struct Flow<'a, 'b> {
    auditor: &'a Auditor<'b>,
    info: InstructionInfoFactory,
    /// By offset in the text.
    known: Vec<Known>,
}

/// Code that no path reaches has no frame.
pub(crate) fn frames(auditor: &Auditor) -> Vec<FrameRun> {
    let known = vec![Known::Unreached; auditor.native.text.len()];
    let mut flow = Flow { auditor, info: InstructionInfoFactory::new(), known };
    for &start in &auditor.starts {
        flow.follow(start.into(), State { frame: Frame::default(), is_intact: true });
    }
    for &Descended { at, call, depth } in &auditor.descended {
        if let Known::At { state, .. } = flow.known[call as usize] {
            flow.follow(at, state.with_depth(depth));
        }
    }
    flow.runs()
}

impl State {
    fn with_depth(self, depth: u32) -> Self {
        let saved_rbp = self.frame.saved_rbp.filter(|&slot| slot <= depth);
        Self { frame: Frame { depth, saved_rbp }, ..self }
    }

    fn meet(self, other: Self) -> Self {
        let saved_rbp = self.frame.saved_rbp.filter(|&slot| other.frame.saved_rbp == Some(slot));
        let is_intact = self.is_intact && other.is_intact;
        Self { frame: Frame { saved_rbp, ..self.frame }, is_intact }
    }

    /// None if the instruction drops the return address.
    fn after(self, insn: &Instruction, writes: impl Fn(Register) -> bool) -> Option<Self> {
        let Frame { depth, saved_rbp } = self.frame;
        let mut next = self.with_depth(super::depth_after(insn, writes(RSP), depth).ok()?);
        let is_of_rbp = insn.op0_kind() == OpKind::Register && insn.op0_register() == RBP;
        match insn.code() {
            Code::Push_r64 if is_of_rbp && self.is_intact && saved_rbp.is_none() => {
                next.frame.saved_rbp = Some(next.frame.depth);
            }
            Code::Pop_r64 if is_of_rbp => next.is_intact = saved_rbp == Some(depth),
            _ => next.is_intact &= !writes(RBP),
        }
        Some(next)
    }
}

impl Flow<'_, '_> {
    fn follow(&mut self, start: i64, state: State) {
        let native = self.auditor.native;
        let mut pending = vec![(start, state)];
        while let Some((at, state)) = pending.pop() {
            let Some(known) = self.known.get_mut(at as usize) else { continue };
            let state = match *known {
                Known::Unreached => state,
                Known::At { state: seen, .. } if seen.frame.depth == state.frame.depth => {
                    let Some(met) = Some(seen.meet(state)).filter(|&met| met != seen) else {
                        continue;
                    };
                    met
                }
                _ => {
                    *known = Known::Nothing;
                    continue;
                }
            };
            let bytes = &native.text[at as usize..];
            let insn = Decoder::with_ip(64, bytes, at as u64, DecoderOptions::NONE).decode();
            *known = Known::At { state, bytes: insn.len() as u8 };
            pending.extend(fixup(native, at as u32).map(|to| (to.into(), state)));
            let written =
                insn::written(self.info.info(&insn)).fold(0, |all, r| all | 1 << r.number());
            if let Some(next) = state.after(&insn, |register| written >> register.number() & 1 == 1)
            {
                pending.extend(self.successors(&insn).into_iter().flatten().map(|to| (to, next)));
            }
        }
    }

    fn successors(&self, insn: &Instruction) -> [Option<i64>; 2] {
        let (native, next) = (self.auditor.native, Some(insn.next_ip() as i64));
        match insn::transfer(native, insn) {
            Ok(Transfer::Jump(to)) => [Some(to), None],
            Ok(Transfer::Branch(to)) => [Some(to), next],
            Ok(Transfer::Call(to)) => {
                let returns = holder(native, to).is_some_and(|it| self.auditor.summary(it).returns);
                [next.filter(|_| returns), None]
            }
            Ok(Transfer::Return | Transfer::Import(Import::Pad(_))) | Err(_) => [None; 2],
            Ok(Transfer::Next | Transfer::Import(_)) => [next, None],
        }
    }

    fn runs(&self) -> Vec<FrameRun> {
        let (mut runs, mut offset) = (Vec::<FrameRun>::new(), 0);
        while let Some(&known) = self.known.get(offset as usize) {
            let (frame, bytes) = match known {
                Known::At { state, bytes } => (Some(state.frame), bytes.max(1).into()),
                _ => (None, 1),
            };
            if runs.last().is_none_or(|last| last.frame != frame) {
                runs.push(FrameRun { offset, frame });
            }
            offset += bytes;
        }
        runs
    }
}
