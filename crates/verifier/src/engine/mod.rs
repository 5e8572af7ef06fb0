//! Visits the blocks of a program in order, and each callee at each of its calls.

mod loops;
mod waiting;

use std::collections::HashSet;
use std::ops::Range;

use kopsc_isa::{BlockId, Flow, FuncId, Insn, InsnId, LoopId, MAX_FRAMES, Reg};

use self::loops::Running;
use self::waiting::Waiting;
use crate::limits::MAX_WAITING;
use crate::state::{Frame, Merges, Names, Number, Region, State, Value, Voided};
use crate::strategy::Strategy;
use crate::subject::Subject;
use crate::transfer::Step;
use crate::{ErrorCode, Facts, Finding};

/// Why one strategy did not prove a program.
pub(crate) struct Failure {
    pub finding: Finding,
    /// Whether no other strategy would fare better.
    pub is_final: bool,
    /// The merges that led to the fault.
    pub merges: Merges,
}

type Result<T> = std::result::Result<T, Box<Failure>>;

fn failure(finding: Finding, is_final: bool) -> Box<Failure> {
    Box::new(Failure { finding, is_final, merges: Merges::default() })
}

/// A fault of an instruction in a state.
fn fault(finding: Finding, state: &State) -> Box<Failure> {
    Box::new(Failure { finding, is_final: !state.merged, merges: state.merges })
}

struct Engine<'a> {
    subject: &'a Subject<'a>,
    strategy: Strategy,
    /// The instructions at which more states are kept apart than the strategy says.
    apart: &'a HashSet<InsnId>,
    names: Names,
    facts: Facts,
    budget: u64,
    spent: u64,
    /// Whether any states have been merged. Until then, every later strategy does the same work.
    has_merged: bool,
    /// The loops whose invariant is being sought, outermost first.
    running: Vec<Running>,
    /// The rounds, nested ones included, of the loops that have ended in the current round of the
    /// current loop, or else in the whole program.
    nested: i128,
    /// The most that `nested` has reached in any round of the current loop.
    heaviest: i128,
}

/// One call of a function.
struct Visit<'a> {
    function: FuncId,
    flow: &'a Flow,
    waiting: Waiting,
    returned: Vec<State>,
}

/// Goes through a program once, and adds the work to `spent`.
pub(crate) fn run(
    subject: &Subject,
    strategy: Strategy,
    apart: &HashSet<InsnId>,
    budget: u64,
    spent: &mut u64,
) -> Result<Facts> {
    let mut engine = Engine {
        subject,
        strategy,
        apart,
        names: Names::default(),
        facts: Facts::new(&subject.code),
        budget,
        spent: *spent,
        has_merged: false,
        running: Vec::new(),
        nested: 0,
        heaviest: 0,
    };
    let entry = State::entry(&mut engine.names);
    let outcome = engine.function(FuncId::ENTRY, entry);
    *spent = engine.spent;
    outcome.map(|_| engine.facts)
}

impl<'a> Engine<'a> {
    fn spend(&mut self, work: usize, at: InsnId) -> Result<()> {
        self.spent += work as u64;
        if self.spent <= self.budget {
            return Ok(());
        }
        let message = format!("the analysis used up its budget of {} steps", self.budget);
        Err(failure(
            Finding::new(ErrorCode::Limit, at, message),
            !self.has_merged && self.apart.is_empty(),
        ))
    }

    fn step<'s>(&'s mut self, state: &'s mut State, at: InsnId) -> Step<'s> {
        self.facts.insns[at].reached = true;
        Step { subject: self.subject, facts: &mut self.facts, names: &mut self.names, state, at }
    }

    /// Runs a function whose frame is in place, and gives the states after its returns.
    fn function(&mut self, function: FuncId, entry: State) -> Result<Vec<State>> {
        let flow = &self.subject.functions[function].flow;
        let mut visit = Visit { function, flow, waiting: Waiting::default(), returned: Vec::new() };
        self.follow(&mut visit, None, Flow::ENTRY, entry)?;
        self.blocks(&mut visit, Flow::ENTRY..BlockId(flow.blocks.len() as u32), None)?;
        Ok(visit.returned)
    }

    /// Runs what waits at some blocks, all of which lie directly or indirectly in loop `inside`.
    fn blocks(
        &mut self,
        visit: &mut Visit<'a>,
        blocks: Range<BlockId>,
        inside: Option<LoopId>,
    ) -> Result<()> {
        while let Some(block) = visit.waiting.first_in(&blocks) {
            match visit.flow.loops_around(block).take_while(|&around| Some(around) != inside).last()
            {
                Some(inner) => self.run_loop(visit, inner)?,
                None => {
                    for state in visit.waiting.take(block) {
                        self.block(visit, block, state)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn block(&mut self, visit: &mut Visit<'a>, id: BlockId, mut state: State) -> Result<()> {
        state.tidy();
        let block = &visit.flow.blocks[id];
        // A call can return in several states, each of which goes on from the next instruction.
        let mut paths = vec![(block.first, state)];
        while let Some((start, mut state)) = paths.pop() {
            self.spend((block.last.next().0 - start.0) as usize + state.weight() - 1, start)?;
            let mut at = start;
            while at <= block.last && !ends_run(&self.subject.code[at]) {
                self.step(&mut state, at).execute().map_err(|finding| fault(finding, &state))?;
                if self.strategy.patient {
                    self.observe_mask(&state, at.next());
                }
                at = at.next();
            }
            if at > block.last {
                block.next.map_or(Ok(()), |next| self.follow(visit, Some(id), next, state))?;
            } else if let Insn::CallLocal(callee) = self.subject.code[at] {
                paths.extend(
                    self.call(callee, state, at)?.into_iter().map(|state| (at.next(), state)),
                );
            } else {
                self.leave_block(visit, id, state)?;
            }
        }
        Ok(())
    }

    /// Runs the jump, branch or return at the end of a block.
    fn leave_block(&mut self, visit: &mut Visit<'a>, id: BlockId, mut state: State) -> Result<()> {
        let block = &visit.flow.blocks[id];
        let at = block.last;
        let outcomes = match self.subject.code[at] {
            Insn::Branch { cond, width, lhs, rhs, .. } => {
                let comparison = self.step(&mut state, at).comparison(cond, width, lhs, rhs);
                let comparison = comparison.map_err(|finding| fault(finding, &state))?;
                self.observe_branch(visit, id, &comparison, &state);
                comparison.outcomes(state)
            }
            Insn::Exit => {
                self.step(&mut state, at).exit().map_err(|finding| fault(finding, &state))?;
                return self.return_from(visit, state, at);
            }
            _ => {
                self.facts.insns[at].reached = true;
                [Some(state), None]
            }
        };
        self.facts.insns[at].jumps |= outcomes[0].is_some();
        self.facts.insns[at].falls |= outcomes[1].is_some();
        for (state, target) in outcomes.into_iter().zip([block.taken, block.next]) {
            if let (Some(state), Some(target)) = (state, target) {
                self.follow(visit, Some(id), target, state)?;
            }
        }
        Ok(())
    }

    /// Takes an edge. It keeps one counter in the state for each loop that the state is in.
    fn follow(
        &mut self,
        visit: &mut Visit,
        from: Option<BlockId>,
        to: BlockId,
        mut state: State,
    ) -> Result<()> {
        let flow = visit.flow;
        let is_in = |block, around: LoopId| flow.loops[around].blocks.contains(&block);
        let around_source = from.into_iter().flat_map(|from| flow.loops_around(from));
        let left = around_source.take_while(|&around| !is_in(to, around)).count();
        let entered = flow
            .loops_around(to)
            .take_while(|&around| from.is_none_or(|from| !is_in(from, around)));
        state.rounds.truncate(state.rounds.len() - left);
        state.rounds.extend(entered.map(|_| Number::constant(0)));
        if from.is_some_and(|from| to <= from) {
            loops::count_round(&mut state);
        }
        let live = self.subject.functions[visit.function].liveness.at(to);
        state.drop_dead(live, !self.strategy.is_exhaustive());
        let at = flow.blocks[to].first;
        if visit.waiting.block_count() * state.weight() > MAX_WAITING {
            let message =
                "the analysis would pass its limit on memory: too many branches are open at once";
            return Err(failure(Finding::new(ErrorCode::Limit, at, message), true));
        }
        self.gather(visit.waiting.at(to), state, at)
    }

    fn call(&mut self, callee: FuncId, mut state: State, at: InsnId) -> Result<Vec<State>> {
        self.facts.insns[at].reached = true;
        let is_recursive = state.frames.iter().any(|frame| frame.function == callee);
        if is_recursive || state.frames.len() == MAX_FRAMES {
            let message = match is_recursive {
                true => "this call is recursive".into(),
                false => format!("calls nest more than {MAX_FRAMES} frames deep"),
            };
            return Err(fault(Finding::new(ErrorCode::CallDepth, at, message), &state));
        }
        let mut frame =
            Frame::new(callee, state.frames.len(), self.subject.code.functions()[callee].start);
        for (reg, is_pointer) in
            Reg::ARGS.into_iter().zip(&mut self.facts.frames[callee].pointer_arguments)
        {
            *is_pointer |= state[reg].pointer().is_some();
            frame.regs[reg.index()] = std::mem::replace(&mut state[reg], Value::Unset);
        }
        state[Reg::R0] = Value::Unset;
        state.frames.push(frame);
        self.function(callee, state).map_err(|failed| {
            Box::new(Failure {
                finding: failed.finding.note(at, "in the function called here"),
                ..*failed
            })
        })
    }

    fn return_from(&mut self, visit: &mut Visit, mut state: State, at: InsnId) -> Result<()> {
        let ended = Region::Stack(state.depth() as u8);
        if state.depth() == 0 {
            return Ok(());
        }
        let result = state[Reg::R0];
        state.frames.pop();
        state[Reg::R0] = result;
        state.void(Voided::FrameEnded(at), |pointer| pointer.region == ended);
        self.gather(&mut visit.returned, state, at)
    }
}

/// Whether the engine, rather than a transfer function, decides what runs next.
fn ends_run(insn: &Insn) -> bool {
    matches!(insn, Insn::Jump { .. } | Insn::Branch { .. } | Insn::CallLocal(_) | Insn::Exit)
}
