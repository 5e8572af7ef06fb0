//! Walks each block backwards, offers every instruction to the matchers, and takes what pays.
//!
//! Going backwards, the largest match of a tree is met first, and its inner ones have fallen idle by
//! the time that they are reached. What matters after a site is also final by then.

use std::collections::BTreeSet;

use kopsc_isa::{BlockId, Flow, Id, IdVec, InsnId, Reg};

use crate::body::Body;
use crate::draft::{Draft, Edit, Piece};
use crate::needs::{Liveness, Needs};
use crate::plan::Plan;
use crate::scene::{Match, Scene};
use crate::values::{Registers, Tracer};
use crate::{Choice, Idiom, Outcome, Settings, Site, cost};

/// The sites that the verifier would not have.
pub(crate) type Refused = BTreeSet<InsnId>;

pub(crate) const REFUSED: &str = "the verifier could not follow the result";

/// If a site with no more accesses than this gets no registers, its parts are tried on their own.
const RETRIED: usize = 16;

/// Drafts the rewriting of one function, and gives its sites.
pub(crate) fn search(
    body: Body,
    settings: Settings,
    refused: &Refused,
    draft: &mut Draft,
) -> Vec<Site> {
    let mut may_narrow = true;
    loop {
        let (sites, narrowed) = Search::new(body, settings, refused, draft, may_narrow).run();
        let is_rewritten = sites.iter().any(Site::is_taken);
        if is_rewritten {
            // A site in another block may have come to read an upper half that nothing did before.
            let liveness = Liveness::prune(body, draft);
            if narrowed.iter().all(|&(at, reg)| !liveness.upper_after(at).contains(reg)) {
                return sites;
            }
        }
        body.insns().for_each(|at| draft[at] = Edit::default());
        if !is_rewritten {
            return sites;
        }
        may_narrow = false;
    }
}

struct Search<'a, 'b> {
    body: Body<'a>,
    settings: Settings,
    refused: &'b Refused,
    may_narrow: bool,
    draft: &'b mut Draft,
    /// Of the original function. Sites read no register that this calls dead at their block's start.
    liveness: Liveness,
    ways_in: IdVec<BlockId, u32>,
    tracer: Tracer<'a>,
    /// The first instruction of the block in hand.
    first: InsnId,
    /// For each of its instructions, the registers right before it, as the draft has them.
    registers: Vec<Registers>,
    /// For each, a bit for each idiom that has a site, not taken, which it is a part of.
    reported: Vec<u32>,
    sites: Vec<Site>,
    narrowed: Vec<(InsnId, Reg)>,
}

impl<'a, 'b> Search<'a, 'b> {
    fn new(
        body: Body<'a>,
        settings: Settings,
        refused: &'b Refused,
        draft: &'b mut Draft,
        may_narrow: bool,
    ) -> Self {
        let blocks = &body.flow().blocks;
        let mut ways_in: IdVec<BlockId, u32> = vec![0; blocks.len()].into();
        let edges = blocks.values().iter().flat_map(|block| block.successors());
        edges.chain([Flow::ENTRY]).for_each(|to| ways_in[to] += 1);
        Self {
            liveness: Liveness::prune(body, draft),
            tracer: Tracer::new(body),
            first: InsnId(0),
            registers: Vec::new(),
            reported: Vec::new(),
            sites: Vec::new(),
            narrowed: Vec::new(),
            body,
            settings,
            refused,
            may_narrow,
            draft,
            ways_in,
        }
    }

    fn run(mut self) -> (Vec<Site>, Vec<(InsnId, Reg)>) {
        for (id, block) in self.body.flow().blocks.iter() {
            self.tracer.run(id, self.liveness.before(id).regs);
            let count = self.tracer.trace.results.len();
            self.first = block.first;
            self.reported.clear();
            self.reported.resize(count, 0);
            self.registers.clear();
            self.registers.resize(count, self.tracer.trace.entry);
            self.replay(block.first, block.last);
            let mut needs = self.liveness.after(self.body, id);
            for at in block.insns().rev() {
                let edit = &mut self.draft[at];
                edit.is_removed = edit.is_removed || needs.is_idle(self.body, at);
                self.visit(id, at, &mut needs);
                if !self.draft[at].is_removed {
                    needs.pass(self.body, at);
                }
                needs.pass_inserted(&self.draft[at]);
            }
        }
        (self.sites, self.narrowed)
    }

    fn index(&self, at: InsnId) -> usize {
        at.index() - self.first.index()
    }

    /// Brings `registers` up to date from one instruction to another.
    fn replay(&mut self, from: InsnId, to: InsnId) {
        let mut registers = self.registers[self.index(from)];
        for at in (from.0..=to.0).map(InsnId) {
            let (edit, index) = (&self.draft[at], self.index(at));
            let spoilt = edit.inserted.iter().flat_map(|(_, piece)| piece.writes().iter());
            spoilt.for_each(|reg| registers[reg.index()] = None);
            self.registers[index] = registers;
            for reg in self.body.insn(at).writes().iter().filter(|_| !edit.is_removed) {
                registers[reg.index()] = self.tracer.trace.results[index];
            }
        }
    }

    fn visit(&mut self, block: BlockId, at: InsnId, needs: &mut Needs) {
        let mut idioms = Idiom::ALL.into_iter();
        let is_open = |own: &Self| !own.draft[at].is_removed && own.body.facts(at).reached;
        while is_open(self) {
            let (scene, reported) = (self.scene(block, at, needs), self.reported[self.index(at)]);
            let found = idioms.find_map(|idiom| {
                let found = (reported >> idiom as u32 & 1 == 0).then(|| idiom.find(&scene))??;
                (self.may_narrow || found.narrowed.is_none()).then_some((idiom, found))
            });
            let Some((idiom, found)) = found else { return };
            match Plan::new(&scene, &found, |at| &self.registers[self.index(at)]) {
                Ok(plan) => self.decide(idiom, at, found, plan, needs),
                Err(why) => {
                    let outcome = Outcome::Left(found.obstacle.unwrap_or(why));
                    self.sites.push(Site { idiom, at, einsn: None, outcome });
                    if found.absorbed.len() > RETRIED {
                        self.pass_over(idiom, found.absorbed);
                    }
                }
            }
        }
    }

    fn scene<'s>(&'s self, block: BlockId, at: InsnId, after: &'s Needs) -> Scene<'s> {
        let Tracer { values, trace, .. } = &self.tracer;
        let value = trace.results[self.index(at)].filter(|&value| values[value].at == Some(at));
        Scene {
            body: self.body,
            settings: self.settings,
            values,
            accesses: &trace.accesses,
            liveness: &self.liveness,
            draft: self.draft,
            ways_in: &self.ways_in,
            block,
            exit: &trace.exit,
            at,
            result: value
                .and_then(|value| Some((self.body.insn(at).writes().iter().next()?, value))),
            after,
        }
    }

    fn decide(&mut self, idiom: Idiom, at: InsnId, found: Match, plan: Plan, needs: &mut Needs) {
        let einsn = plan.pieces.iter().rev().find_map(|(_, piece)| match piece {
            Piece::Operation { einsn, .. } => Some(*einsn),
            Piece::Plain(_) => None,
        });
        let outcome = match self.objection(idiom, at, &found, &plan) {
            Some(why) => Outcome::Left(why),
            None if einsn.is_some_and(|einsn| einsn.has_emit(self.settings.cpu)) => {
                Outcome::Applied
            }
            None => Outcome::Proof,
        };
        self.sites.push(Site { idiom, at, einsn, outcome });
        if let Outcome::Left(_) = outcome {
            self.pass_over(idiom, plan.removed);
        } else {
            *needs = plan.after;
            self.take(at, found, plan);
        }
    }

    /// Keeps the parts of a site that is not taken from becoming sites of the same idiom.
    fn pass_over(&mut self, idiom: Idiom, parts: Vec<InsnId>) {
        for part in parts {
            let index = self.index(part);
            self.reported[index] |= 1 << idiom as u32;
        }
    }

    fn objection(
        &self,
        idiom: Idiom,
        at: InsnId,
        found: &Match,
        plan: &Plan,
    ) -> Option<&'static str> {
        let Settings { cpu, policy, is_optimised } = self.settings;
        let gone = plan.removed.iter().copied().chain((!found.is_addition).then_some(at));
        let saved: u32 = gone.map(|at| cost::of_insn(self.body.insn(at), cpu)).sum();
        let spent: u32 = plan.pieces.iter().map(|(_, piece)| cost::of_piece(piece, cpu)).sum();
        match policy.choice(idiom) {
            _ if found.obstacle.is_some() => found.obstacle,
            _ if self.refused.contains(&at) => Some(REFUSED),
            Choice::Never => Some("it is turned off"),
            Choice::Always => None,
            Choice::Auto if is_optimised && !idiom.helps_llvm() => Some("it is left to LLVM"),
            Choice::Auto if found.doubt.is_some() => found.doubt,
            Choice::Auto => (saved + found.credit <= spent).then_some(cost::NO_GAIN),
        }
    }

    fn take(&mut self, at: InsnId, found: Match, plan: Plan) {
        let blocks = &self.body.flow().blocks;
        let arms = found.arms.iter().flat_map(|arms| &arms.0).flat_map(|&arm| blocks[arm].insns());
        let own = (!found.is_addition).then_some(at);
        for gone in plan.removed.into_iter().chain(arms).chain(own) {
            self.draft[gone].is_removed = true;
        }
        for (before, piece) in plan.pieces {
            let inserted = &mut self.draft[before].inserted;
            inserted.insert(if before > at { 0 } else { inserted.len() }, (at, piece));
        }
        self.narrowed.extend(found.narrowed.map(|reg| (at, reg)));
        self.replay(plan.start, at);
    }
}
