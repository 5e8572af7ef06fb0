//! Visits the blocks of a program in order, and each callee at each of its calls.

mod calls;
mod cancel;
mod loops;
mod numeric;
mod open;
mod record;
mod trail;
mod waiting;

use std::collections::HashMap;
use std::ops::Range;

use kopsc_isa::{BlockId, Flow, FuncId, Insn, InsnId, LoopId};
use kopsc_platform::Returns;

use self::calls::Summary;
pub(crate) use self::cancel::{OFFER, OFFER_FOR_CALL, OFFER_FOR_TRAP};
use self::loops::Running;
use self::numeric::Numeric;
use self::open::Wild;
pub(crate) use self::record::{Event, Glimpse, Record};
pub(crate) use self::trail::Trail;
use self::waiting::Waiting;
use crate::focus::Focus;
use crate::limits::{BASE_BUDGET, BUDGET_PER_INSN, MAX_WAITING};
use crate::state::{Names, Number, State};
use crate::strategy::Strategy;
use crate::subject::Subject;
use crate::transfer::{Given, Next, Scope, Step};
use crate::{ErrorCode, Facts, Finding};

/// Why one strategy did not prove a program.
pub(crate) struct Failure {
    pub finding: Finding,
    /// Whether no other strategy would fare better.
    pub is_final: bool,
    /// The latest event on the path to it.
    pub history: Option<u32>,
}

/// One pass through a program.
pub(crate) struct Try {
    pub facts: Facts,
    pub trail: Trail,
    pub record: Record,
    pub spent: u64,
    pub failure: Option<Box<Failure>>,
}

type Result<T> = std::result::Result<T, Box<Failure>>;

fn failure(finding: Finding, is_final: bool) -> Box<Failure> {
    Box::new(Failure { finding, is_final, history: None })
}

/// A fault of an instruction in a state.
fn fault(finding: Finding, state: &State) -> Box<Failure> {
    Box::new(Failure { finding, is_final: !state.merged, history: state.history })
}

struct Engine<'a> {
    subject: &'a Subject<'a>,
    strategy: Strategy,
    focus: &'a Focus,
    names: Names,
    facts: Facts,
    budget: u64,
    spent: u64,
    trail: Trail,
    record: Record,
    /// The loops whose invariant is being sought, outermost first.
    running: Vec<Running>,
    /// The rounds, nested ones included, of the loops that have ended in the current round of the
    /// current loop, or else in the whole program.
    nested: i128,
    /// The most that `nested` has reached in any round of the current loop.
    heaviest: i128,
    scope: Scope,
    /// The functions that are running, outermost first.
    chain: Vec<FuncId>,
    /// The longest that `chain` has been in this scope.
    deepest: usize,
    /// By function, by whether it may sleep, and by what it is given.
    summaries: HashMap<(FuncId, bool, [Given; 5]), Summary>,
    /// By function, and by whether it may sleep. One with `None` is verified at each call.
    numeric: HashMap<(FuncId, bool), Option<Numeric>>,
    /// By the head of each loop that was found to have no bound.
    open: HashMap<InsnId, Wild>,
    /// What the function that is about to be visited must return, if it is a callback.
    callback_returns: Option<Returns>,
}

/// One call of a function.
struct Visit<'a> {
    function: FuncId,
    flow: &'a Flow,
    /// What it must return, if it is a callback.
    returns: Option<Returns>,
    waiting: Waiting,
    returned: Vec<State>,
}

/// Goes through a program once.
pub(crate) fn run(
    subject: &Subject,
    strategy: Strategy,
    focus: &Focus,
    budget: u64,
    record: Record,
) -> Try {
    let mut engine = Engine {
        subject,
        strategy,
        focus,
        names: Names::default(),
        facts: Facts::new(&subject.code),
        budget,
        spent: 0,
        record,
        trail: Trail::new(&subject.code),
        running: Vec::new(),
        nested: 0,
        heaviest: 0,
        scope: Scope::new("program", subject.hook.sleepable, subject.returns),
        chain: Vec::new(),
        deepest: 0,
        summaries: HashMap::new(),
        open: HashMap::new(),
        numeric: HashMap::new(),
        callback_returns: None,
    };
    let failure = engine.program().err();
    let Engine { mut facts, trail, record, spent, .. } = engine;
    facts.finish();
    Try { facts, trail, record, spent, failure }
}

impl<'a> Engine<'a> {
    fn spend(&mut self, work: usize, at: InsnId) -> Result<()> {
        self.spent += work as u64;
        if self.spent <= self.budget {
            return Ok(());
        }
        let message = "the analysis used up its budget of steps";
        Err(failure(
            Finding::new(ErrorCode::Limit, at, message).help(format!(
"the limit is {BASE_BUDGET}, and {BUDGET_PER_INSN} for each instruction; make the larger functions global, so that each is verified once")),
            !self.trail.merged && !self.trail.widened && self.focus.is_empty(),
        ))
    }

    fn step<'s>(&'s mut self, state: &'s mut State, at: InsnId) -> Step<'s> {
        self.facts.insns[at].reached = true;
        self.trail.latest = at;
        let Self { subject, facts, names, scope, .. } = self;
        Step { subject, facts, names, scope, state, at }
    }

    /// Runs a function whose frame is in place, and gives the states after its returns.
    fn function(&mut self, function: FuncId, entry: State) -> Result<Vec<State>> {
        let flow = &self.subject.functions[function].flow;
        let returns = self.callback_returns.take();
        let mut visit =
            Visit { function, flow, returns, waiting: Waiting::default(), returned: Vec::new() };
        self.chain.push(function);
        self.deepest = self.deepest.max(self.chain.len());
        self.follow(&mut visit, None, Flow::ENTRY, entry)?;
        self.blocks(&mut visit, Flow::ENTRY..BlockId(flow.blocks.len() as u32), None)?;
        self.chain.pop();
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
        let mut forks = Vec::new();
        self.run(visit, id, (block.first, state), &mut forks)?;
        while let Some(fork) = forks.pop() {
            self.run(visit, id, fork, &mut forks)?;
        }
        Ok(())
    }

    /// Runs a block from one of its instructions on.
    fn run(
        &mut self,
        visit: &mut Visit<'a>,
        id: BlockId,
        (mut at, mut state): (InsnId, State),
        forks: &mut Vec<(InsnId, State)>,
    ) -> Result<()> {
        let block = &visit.flow.blocks[id];
        self.spend(state.weight() - 1, at)?;
        while at <= block.last {
            self.spent += 1;
            if !state.held.is_empty() && self.subject.object.cancels() {
                self.facts.see_held(at, &state.held);
            }
            match self.subject.code[at] {
                Insn::Jump { .. } | Insn::Branch { .. } | Insn::MayGoto { .. } | Insn::Exit => {
                    return self.leave_block(visit, id, state);
                }
                Insn::CallHelper(_) | Insn::CallKernel(_)
                    if block.first == block.last && block.taken == Some(id) =>
                {
                    return self.repeat(visit, id, state);
                }
                Insn::CallLocal(callee) => {
                    forks.extend(
                        self.call(callee, state, at)?.into_iter().map(|state| (at.next(), state)),
                    );
                    return Ok(());
                }
                _ => {}
            }
            match self.execute(&mut state, at)? {
                Next::Instruction => {}
                Next::Twice(mut other) => {
                    self.record_event(&mut other, at, None, None);
                    forks.push((at.next(), *other));
                }
                Next::OrReturn(other) => {
                    self.return_from(visit, *other, visit.flow.loops_around(id).count(), at)?;
                }
                Next::Nothing => return Ok(()),
            }
            at = at.next();
            if self.strategy.patient {
                self.observe_mask(&state, at);
            }
        }
        block.next.map_or(Ok(()), |next| self.follow(visit, Some(id), next, state))
    }

    fn execute(&mut self, state: &mut State, at: InsnId) -> Result<Next> {
        if matches!(self.record, Record::Nothing) && self.subject.reported.is_empty() {
            return self.step(state, at).execute().map_err(|finding| fault(finding, state));
        }
        self.record_values(state, at);
        let slot = self.slot(state, at);
        let next =
            self.step(state, at).execute_leniently().map_err(|finding| fault(finding, state))?;
        self.record_event(state, at, slot, None);
        Ok(next)
    }

    /// Runs the jump, branch or return at the end of a block.
    fn leave_block(&mut self, visit: &mut Visit<'a>, id: BlockId, mut state: State) -> Result<()> {
        let block = &visit.flow.blocks[id];
        let at = block.last;
        self.facts.insns[at].reached = true;
        self.record_values(&state, at);
        let is_lenient = !self.subject.reported.is_empty();
        let mut outcomes = match self.subject.code[at] {
            Insn::Branch { .. } if is_lenient && self.step(&mut state, at).is_moot() => {
                return Ok(());
            }
            Insn::Branch { cond, width, lhs, rhs, .. } => {
                let comparison = self.step(&mut state, at).comparison(cond, width, lhs, rhs);
                let comparison = comparison.map_err(|finding| fault(finding, &state))?;
                self.observe_branch(visit, id, &comparison, &state);
                let is_merged = state.merged;
                let outcomes = comparison.outcomes(state);
                self.trail.see_branch(at, outcomes.iter().all(Option::is_some), is_merged);
                outcomes
            }
            // Its count belongs to this call of the function, so it bounds no loop of a caller.
            Insn::MayGoto { .. } => {
                let spent = state.clone();
                state.pay(state.rounds.len() - visit.flow.loops_around(id).count());
                [Some(spent), Some(state)]
            }
            Insn::Exit => {
                self.step(&mut state, at).exit().map_err(|finding| fault(finding, &state))?;
                self.record_event(&mut state, at, None, None);
                return self.return_from(visit, state, 0, at);
            }
            _ => [Some(state), None],
        };
        if self.is_recording() {
            let is_fork = outcomes.iter().all(Option::is_some);
            let is_choice = block.taken.is_some() && block.next.is_some();
            for (state, jumps) in outcomes.iter_mut().zip([true, false]) {
                let way = is_choice.then_some((jumps, is_fork));
                state.iter_mut().for_each(|state| self.record_event(state, at, None, way));
            }
        }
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
        state.leave_loops(left);
        state.rounds.extend(entered.map(|_| Number::constant(0)));
        let at = flow.blocks[to].first;
        if from.is_some_and(|from| to <= from) && !loops::count_round(&mut state) {
            self.facts.see_rounds(at, i128::MAX);
        }
        let live = self.subject.functions[visit.function].liveness.at(to);
        state.drop_dead(live, !self.strategy.is_exhaustive);
        if visit.waiting.block_count() * state.weight() > MAX_WAITING {
            let message =
                "the analysis would pass its limit on memory: too many branches are open at once";
            return Err(failure(Finding::new(ErrorCode::Limit, at, message), true));
        }
        self.gather(visit.waiting.at(to), state, self.focus.at(visit.function, to), at)
    }
}
