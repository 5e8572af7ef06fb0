//! How far each instruction is from the goal, and from the end of its function.

use std::collections::VecDeque;

use kopsc_isa::{Code, Insn, InsnId, Wide};
use kopsc_platform::{Arg, Hook, helpers};

/// Steps in the flow graph, into calls but not out of them.
pub(super) struct Distances {
    to_goal: Vec<Option<u32>>,
    to_exit: Vec<Option<u32>>,
}

impl Distances {
    pub fn new(code: &Code, hook: Hook, goal: InsnId) -> Self {
        // One more node leads from every helper that calls back to every callback.
        let callbacks = code.insns().len();
        let (mut within, mut across) = (Vec::new(), Vec::new());
        let start = |function| code.functions()[function].start.0 as usize;
        let calls_back = |arg: &Arg| matches!(arg, Arg::Callback(_));
        for (at, insn) in code.insns().iter() {
            let next = insn.falls_through().then(|| at.next());
            let at = at.0 as usize;
            within.extend(next.into_iter().chain(insn.target()).map(|to| (at, to.0 as usize)));
            across.extend(match *insn {
                Insn::CallLocal(function) => Some((at, start(function))),
                Insn::Set { value: Wide::Function(function), .. } => {
                    Some((callbacks, start(function)))
                }
                Insn::CallHelper(id) => (helpers::find(hook, id))
                    .filter(|row| row.args.iter().any(calls_back))
                    .map(|_| (at, callbacks)),
                _ => None,
            });
        }
        let exits = code.insns().iter().filter(|(_, insn)| **insn == Insn::Exit);
        let to_exit = backwards(callbacks, &within, exits.map(|(at, _)| at));
        within.extend(across);
        let goal = code.insns().get(goal).map(|_| goal);
        Self { to_goal: backwards(callbacks, &within, goal.into_iter()), to_exit }
    }

    pub fn to_goal(&self, at: InsnId) -> Option<u32> {
        *self.to_goal.get(at.0 as usize)?
    }

    pub fn to_exit(&self, at: InsnId) -> Option<u32> {
        *self.to_exit.get(at.0 as usize)?
    }
}

fn backwards(
    last: usize,
    edges: &[(usize, usize)],
    ends: impl Iterator<Item = InsnId>,
) -> Vec<Option<u32>> {
    let mut sources = vec![Vec::new(); last + 1];
    edges.iter().for_each(|&(from, to)| sources[to].push(from));
    let mut distances = vec![None; last + 1];
    let mut work: VecDeque<_> = ends.map(|at| (at.0 as usize, 0)).collect();
    while let Some((at, distance)) = work.pop_front() {
        if distances[at].is_none() {
            distances[at] = Some(distance);
            work.extend(sources[at].iter().map(|&from| (from, distance + 1)));
        }
    }
    distances
}
