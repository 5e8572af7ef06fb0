//! The instructions at which Linux compares states, and those that it cannot reach.

use kopsc_isa::{IdVec, Insn, InsnId, Reg, Wide};
use kopsc_platform::{Arg, Linux, Runs};

use crate::subject::Subject;

/// A loop that the kernel bounds, so that it need only converge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repeat {
    Iterator,
    Callback,
    MayGoto,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub prunes: bool,
    /// Whether a jump or a return may lead here.
    pub is_target: bool,
    pub repeat: Option<Repeat>,
    /// Whether `r0` may be read after the instruction, before it is written.
    pub keeps_result: bool,
}

pub(super) fn points(subject: &Subject, linux: Linux) -> IdVec<InsnId, Point> {
    let code = &subject.code;
    let mut points: IdVec<InsnId, Point> = vec![Point::default(); code.insns().len()].into();
    for (at, insn) in code.insns().iter() {
        let (after, callee) = match *insn {
            Insn::CallLocal(callee) => (Some(at.next()), Some(callee)),
            Insn::Set { value: Wide::Function(callee), .. } => {
                (Some(at.next().next()), Some(callee))
            }
            Insn::CallHelper(_) | Insn::CallKernel(_) => (Some(at.next()), None),
            _ => (None, None),
        };
        let start = callee.map(|callee| code.functions()[callee].start);
        for target in [insn.target(), after, start].into_iter().flatten() {
            if code.insns().get(target).is_some() {
                (points[target].prunes, points[target].is_target) = (true, true);
            }
        }
        let row = subject.row(insn, subject.hook.sleepable);
        let args = row.map_or(&[][..], |row| row.args);
        let runs = args.iter().find_map(|arg| match arg {
            Arg::Callback(callback) => Some(callback.runs),
            _ => None,
        });
        let repeat = match (insn, args, runs) {
            (Insn::MayGoto { .. }, ..) => Some(Repeat::MayGoto),
            (_, [Arg::NextOf(_)], _) => Some(Repeat::Iterator),
            (.., Some(Runs::Counted | Runs::Repeatedly)) => Some(Repeat::Callback),
            _ => None,
        };
        let point = &mut points[at];
        point.repeat = repeat.filter(|_| linux >= Linux::V6_12);
        point.prunes |= point.repeat.is_some()
            || callee.is_some()
            || matches!(insn, Insn::Branch { .. })
            || matches!(runs, Some(Runs::Later { .. }));
    }
    mark_results(subject, &mut points);
    points
}

fn mark_results(subject: &Subject, points: &mut IdVec<InsnId, Point>) {
    for function in subject.functions.values() {
        for block in function.flow.blocks.values() {
            let mut is_live =
                block.successors().any(|next| function.liveness.at(next).regs.contains(Reg::R0));
            for at in block.insns().rev() {
                points[at].keeps_result = is_live;
                let insn = subject.code[at];
                is_live =
                    insn.reads().contains(Reg::R0) || is_live && !insn.writes().contains(Reg::R0);
            }
        }
    }
}

/// The first instruction that no jump or call leads to, whatever the values.
pub(super) fn unreachable(subject: &Subject) -> Option<InsnId> {
    let code = &subject.code;
    let mut is_seen: IdVec<InsnId, bool> = vec![false; code.insns().len()].into();
    let mut waiting = vec![InsnId(0)];
    waiting.extend(subject.program.exception_callback);
    while let Some(at) = waiting.pop() {
        let Some(insn) = code.insns().get(at) else { continue };
        if std::mem::replace(&mut is_seen[at], true) {
            continue;
        }
        if let Insn::CallLocal(callee) | Insn::Set { value: Wide::Function(callee), .. } = *insn {
            waiting.push(code.functions()[callee].start);
        }
        waiting.extend(insn.target());
        waiting.extend((!matches!(insn, Insn::Jump { .. } | Insn::Exit)).then(|| at.next()));
    }
    is_seen.iter().find(|(_, is_seen)| !**is_seen).map(|(at, _)| at)
}
