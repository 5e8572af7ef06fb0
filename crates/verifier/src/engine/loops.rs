//! Finds a loop's invariant, and proves that the loop ends.
//!
//! Each state counts the rounds of the loops that it is in, as it would a variable. So a loop is
//! proven to end exactly when its invariant bounds that count, and needs no other argument.
//! A round that uses up a step of something finite, such as an iterator, sets the count back to 0.
//! In a program that can be cancelled, a count that turns out to have no bound is dropped.

use kopsc_isa::{AluOp, BlockId, Insn, InsnId, Live, LoopId, Operand, Width};

use super::open::Wild;
use super::waiting::Waiting;
use super::{Engine, Failure, Result, Visit, failure};
use crate::domain::{Scalar, View};
use crate::limits::{MAX_PACKET, MAX_ROUNDS, PACKET_ROUNDS};
use crate::state::{Merge, Number, State, Widening};
use crate::transfer::Comparison;
use crate::{ErrorCode, Finding};

/// How often a loop's body is visited in search of its invariant.
const MAX_PASSES: usize = 40;

/// After this many, the search stops making guesses that could go on for ever.
const PASSES_BEFORE_SETTLING: usize = 12;

/// How many rounds are followed one by one where the kernel bounds the loop, and not the program.
const MAX_PAID_ROUNDS: u64 = 128;

/// The same for a loop that seems to have no bound, and needs none. It may yet shift out 64 bits.
const MAX_OPEN_ROUNDS: u64 = 65;

/// How many states of an earlier round are kept, to notice that unrolling gets nowhere.
const MAX_REMEMBERED: usize = 8;

/// A loop whose body is being visited from one state of its invariant.
pub(super) struct Running {
    depth: usize,
    blocks: std::ops::Range<BlockId>,
    widening: Widening,
}

/// The states at a loop's head. One has a widening once a later round has been merged into it.
#[derive(Default)]
struct Invariant {
    states: Vec<State>,
    widenings: Vec<Option<Widening>>,
}

/// Counts a round, or else says that it was paid for.
pub(super) fn count_round(state: &mut State) -> bool {
    let is_paid = state.take_payment();
    let count = state.rounds.last_mut().expect("an edge goes back only inside a loop");
    let scalar = Scalar::alu(AluOp::Add, Width::W64, &count.scalar, &Scalar::constant(1));
    let next = Number { scalar, form: count.form.and_then(|form| form.plus(1)), ..Number::ANY };
    *count = if is_paid { Number::constant(0) } else { next };
    !is_paid
}

/// The most rounds that the innermost loop has made, and what they count as among nested loops.
fn rounds(state: &State) -> (i128, i128) {
    let count = state.rounds.last().expect("a loop's head is inside it");
    let bounds = state.bounds(count);
    let most = if bounds.lo < 0 { i128::MAX } else { bounds.hi };
    let beyond_packet = || state.exact(count, View::S64)?.sub(&state.packet_end.form?);
    let follows_packet = most > PACKET_ROUNDS
        && most <= MAX_PACKET + PACKET_ROUNDS
        && beyond_packet().is_some_and(|excess| state.relations.max(&excess) <= PACKET_ROUNDS);
    (most, if follows_packet { PACKET_ROUNDS } else { most })
}

fn unbounded(at: InsnId, message: &str) -> Finding {
    Finding::new(ErrorCode::Unbounded, at, message)
        .help("make every round advance a counter, and leave when it reaches a constant; or use `bpf_for` or `bpf_loop`")
}

impl<'a> Engine<'a> {
    /// Runs a loop until nothing waits inside it.
    pub(super) fn run_loop(&mut self, visit: &mut Visit<'a>, id: LoopId) -> Result<()> {
        let blocks = visit.flow.loops[id].blocks.clone();
        let (head, at) = (blocks.start, visit.flow.blocks[blocks.start].first);
        let outer = (self.nested, std::mem::replace(&mut self.heaviest, 1));
        // Paths that enter in the middle make a round that no counter sees.
        let uncounted = visit.waiting.first_in(&(BlockId(head.0 + 1)..blocks.end)).is_some();
        if uncounted {
            self.round(visit, id, Vec::new())?;
        }
        let (unrolled, entries) = self.unroll(visit, id)?;
        let (most, weight) = match entries.is_empty() {
            true => (i128::from(unrolled) + i128::from(uncounted) - 1, i128::from(unrolled) - 1),
            false => self.solve(visit, id, entries)?,
        };
        let mut counted = 1;
        if !self.is_repeat(visit, id) {
            self.facts.see_rounds(at, most);
            counted = weight.saturating_add(1 + i128::from(uncounted));
        }
        let own = counted.saturating_mul(self.heaviest);
        (self.nested, self.heaviest) = outer;
        self.add_rounds(own, at)
    }

    pub(super) fn add_rounds(&mut self, rounds: i128, at: InsnId) -> Result<()> {
        self.nested = self.nested.saturating_add(rounds);
        if self.nested <= MAX_ROUNDS || self.subject.object.cancels() {
            return Ok(());
        }
        let message = format!(
            "with the loops inside and before it, this loop may take {} rounds",
            self.nested
        );
        let finding = Finding::new(ErrorCode::Unbounded, at, message);
        Err(failure(
            self.offer_cancel(finding.help(format!("the limit is {MAX_ROUNDS}")), &[]),
            false,
        ))
    }

    /// A loop with no bound, and the branches that could have given it one.
    fn endless(&self, visit: &Visit, id: LoopId) -> Finding {
        let (flow, blocks) = (visit.flow, &visit.flow.loops[id].blocks);
        let inside = (blocks.start.0..blocks.end.0).map(|block| &flow.blocks[BlockId(block)]);
        let exits = inside.filter(|block| block.successors().any(|next| !blocks.contains(&next)));
        let exits: Vec<_> = exits.map(|block| block.last).take(3).collect();
        let message = if exits.is_empty() {
            "this loop never ends"
        } else {
            "cannot prove that this loop ends"
        };
        let finding = unbounded(flow.blocks[blocks.start].first, message);
        let why = "nothing shows that this exit is taken soon enough";
        exits.into_iter().fold(finding, |finding, exit| finding.note(exit, why))
    }

    /// Whether a loop is a call that repeats a callback, which the kernel bounds.
    fn is_repeat(&self, visit: &Visit, id: LoopId) -> bool {
        let head = &visit.flow.blocks[visit.flow.loops[id].blocks.start];
        head.taken.is_some() && self.subject.code[head.last].target().is_none()
    }

    /// Follows rounds one by one, while the strategy allows and the values still change. Returns
    /// how many, and the states that are left at the head.
    fn unroll(&mut self, visit: &mut Visit<'a>, id: LoopId) -> Result<(u64, Vec<State>)> {
        let head = visit.flow.loops[id].blocks.start;
        let mut earlier: Vec<State> = Vec::new();
        let mut rounds = 0;
        loop {
            let states = visit.waiting.take(head);
            let is_old = |state: &State| {
                let mut alike = earlier.iter().filter(|old| old.is_like(state));
                alike.any(|old| old.difference(state, Live::ALL, true).is_none())
            };
            let was_paid =
                |state: &State| self.is_repeat(visit, id) || self::rounds(state).0 < rounds.into();
            if rounds == self.strategy.unrolled
                || rounds >= MAX_PAID_ROUNDS && states.iter().all(was_paid)
                || rounds >= MAX_OPEN_ROUNDS
                    && self.focus.open.contains(&visit.flow.blocks[head].first)
                || states.iter().all(is_old)
            {
                return Ok((rounds, states));
            }
            if rounds.is_power_of_two() {
                earlier = states.iter().take(MAX_REMEMBERED).cloned().collect();
            }
            self.round(visit, id, states)?;
            rounds += 1;
        }
    }

    fn round(&mut self, visit: &mut Visit<'a>, id: LoopId, states: Vec<State>) -> Result<()> {
        let blocks = visit.flow.loops[id].blocks.clone();
        self.nested = 0;
        for state in states {
            self.block(visit, blocks.start, state)?;
        }
        self.blocks(visit, BlockId(blocks.start.0 + 1)..blocks.end, Some(id))?;
        self.heaviest = self.heaviest.max(self.nested);
        Ok(())
    }

    /// Grows the states at the head until a pass over the body adds nothing to them. That pass
    /// covers every round, so only its exits are kept. Returns what [`rounds`] does.
    fn solve(
        &mut self,
        visit: &mut Visit<'a>,
        id: LoopId,
        entries: Vec<State>,
    ) -> Result<(i128, i128)> {
        let head = visit.flow.loops[id].blocks.start;
        let at = visit.flow.blocks[head].first;
        self.trail.widened = true;
        let mut invariant = Invariant::default();
        for mut state in entries {
            state.share_all(&mut self.names);
            if let Some(wild) = self.open.get(&at) {
                wild.apply(&mut state);
                state = self.settled(&state, &state);
            }
            invariant.states.push(state);
            invariant.widenings.push(None);
        }
        let entry = self.subject.object.cancels().then(|| invariant.states[0].clone());
        for passes in 0..MAX_PASSES {
            if passes >= PASSES_BEFORE_SETTLING {
                invariant.widenings.iter_mut().flatten().for_each(Widening::settle);
            }
            let mut pass = Visit { waiting: Waiting::default(), returned: Vec::new(), ..*visit };
            let arrivals = self.pass(&mut pass, id, &mut invariant)?;
            let mut has_grown = false;
            for (source, state) in arrivals {
                has_grown |= self.absorb(&mut invariant, source, state, at)?;
            }
            let bounds = invariant.states.iter().map(rounds);
            let (most, weight) =
                bounds.fold((0, 0), |all, one| (all.0.max(one.0), all.1.max(one.1)));
            let mut weight = weight;
            let is_open = most > MAX_ROUNDS && !self.is_repeat(visit, id);
            if let Some(entry) = entry.as_ref().filter(|_| is_open) {
                self.give_up_bound(&mut invariant, entry, has_grown, at);
            } else if is_open {
                self.trail.latest = at;
                let finding = self.offer_cancel(self.endless(visit, id), &invariant.states[0].held);
                if !self.subject.reported.excuses(self.subject.program, &finding, false) {
                    let history = invariant.states[0].history;
                    return Err(Box::new(Failure { finding, is_final: false, history }));
                }
                weight = 1;
            }
            if !has_grown {
                self.hand_over(&mut pass, visit)?;
                return Ok((most, weight));
            }
        }
        Err(failure(unbounded(at, "cannot find what holds in every round of this loop"), false))
    }

    /// Stops seeking a loop's bound. A patient strategy still keeps the forms of its numbers.
    fn give_up_bound(
        &mut self,
        invariant: &mut Invariant,
        entry: &State,
        has_grown: bool,
        at: InsnId,
    ) {
        let wild = match self.strategy.patient {
            true => Wild::default(),
            false => Wild::of(entry, &invariant.states[0]),
        };
        for state in invariant.states.iter_mut().filter(|_| has_grown) {
            wild.apply(state);
            *state = self.settled(state, state);
        }
        if !self.strategy.patient {
            self.open.insert(at, wild);
        }
    }

    /// A merge that tries no new inequality, so that it is `old` itself if that holds `new`.
    fn settled(&mut self, old: &State, new: &State) -> State {
        let mut widening = Widening::new(false);
        widening.settle();
        old.join(new, Merge::Round(Some(&widening)), &mut self.names).0
    }

    /// Visits the body from each state at the head. Returns the states that come round again,
    /// each with the index of the one that it set out from.
    fn pass(
        &mut self,
        pass: &mut Visit<'a>,
        id: LoopId,
        invariant: &mut Invariant,
    ) -> Result<Vec<(usize, State)>> {
        let blocks = pass.flow.loops[id].blocks.clone();
        let mut arrivals = Vec::new();
        for (index, (state, widening)) in
            invariant.states.iter().zip(&mut invariant.widenings).enumerate()
        {
            let own = widening.clone().unwrap_or_default();
            self.running.push(Running {
                depth: state.depth(),
                blocks: blocks.clone(),
                widening: own,
            });
            self.round(pass, id, vec![state.clone()])?;
            let observed = self.running.pop().map(|running| running.widening);
            *widening = observed.filter(|_| widening.is_some());
            arrivals
                .extend(pass.waiting.take(blocks.start).into_iter().map(|state| (index, state)));
        }
        Ok(arrivals)
    }

    /// Makes the invariant hold a state, and says whether it had to grow.
    fn absorb(
        &mut self,
        invariant: &mut Invariant,
        source: usize,
        state: State,
        at: InsnId,
    ) -> Result<bool> {
        // A state that holds it already loses nothing by the merge.
        let holds = |old: &State| {
            old.is_like(&state) && old.difference(&state, Live::ALL, true).left_holds_right()
        };
        let holder = self.strategy.patient.then(|| invariant.states.iter().position(holds));
        let partner = match holder.flatten() {
            Some(holder) => Some(holder),
            None if invariant.states[source].is_like(&state) => Some(source),
            None => self.partner(&invariant.states, &state, None, at)?.map(|found| found.0),
        };
        let Some(index) = partner else {
            invariant.states.push(state);
            invariant.widenings.push(None);
            return Ok(true);
        };
        self.spend_on_merge(&state, at)?;
        let is_fresh = invariant.widenings[index].is_none() && self.open.contains_key(&at);
        if is_fresh && self.settled(&invariant.states[index], &state) == invariant.states[index] {
            return Ok(false);
        }
        let (old, widening) = (&mut invariant.states[index], &mut invariant.widenings[index]);
        let (joined, varying) = old.join(&state, Merge::Round(widening.as_ref()), &mut self.names);
        widening.get_or_insert_with(|| Widening::new(self.strategy.patient)).advance(varying);
        let has_grown = joined != *old;
        *old = State { history: if has_grown { state.history } else { old.history }, ..joined };
        Ok(has_grown)
    }

    fn hand_over(&mut self, from: &mut Visit, to: &mut Visit) -> Result<()> {
        let all = BlockId(0)..BlockId(u32::MAX);
        while let Some(block) = from.waiting.first_in(&all) {
            for state in from.waiting.take(block) {
                self.gather(
                    to.waiting.at(block),
                    state,
                    self.focus.at(to.function, block),
                    to.flow.blocks[block].first,
                )?;
            }
        }
        Ok(())
    }

    /// Tells each running loop where a branch changes its outcome. Unless the strategy is patient,
    /// only a branch that can leave the loop counts.
    pub(super) fn observe_branch(
        &mut self,
        visit: &Visit,
        block: BlockId,
        comparison: &Comparison,
        state: &State,
    ) {
        for running in &mut self.running {
            let mut successors = visit.flow.blocks[block].successors();
            let can_leave = running.depth == state.depth()
                && successors.any(|next| !running.blocks.contains(&next));
            if let Some(difference) =
                (can_leave || self.strategy.patient).then(|| comparison.difference(state)).flatten()
            {
                running.widening.observe(&difference, state);
                if can_leave && self.subject.object.cancels() {
                    running.widening.observe_exit(&difference);
                }
            }
        }
    }

    /// The same for a mask or a remainder that is about to make a counter wrap.
    pub(super) fn observe_mask(&mut self, state: &State, at: InsnId) {
        let Some(&Insn::Alu { op: AluOp::And | AluOp::Mod, dst, src: Operand::Imm(limit), .. }) =
            self.subject.code.insns().get(at)
        else {
            return;
        };
        let limit = i128::from(limit);
        for excess in
            [1 - limit, -limit].map(|shift| state[dst].bits().form?.plus(shift)).iter().flatten()
        {
            self.running.iter_mut().for_each(|running| running.widening.observe(excess, state));
        }
    }
}
