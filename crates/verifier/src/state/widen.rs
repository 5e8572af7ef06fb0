//! The guesses of a merge: which inequalities are worth trying, and how far a range should jump.
//!
//! A poor guess costs precision, never soundness. [`Joiner::keep`] is the only place that adds an
//! inequality, and it proves it of both inputs first.

use super::State;
use super::join::{Joiner, Merge};
use crate::domain::{Linear, Range, Sym};

/// Where a growing symbol stops when the program suggests nothing nearer.
const FAR: i128 = 1 << 62;

/// What the rounds of one loop have shown so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Widening {
    /// The symbols at the loop's head that stand for values that change from round to round.
    pub varying: Vec<Sym>,
    /// Values at which a symbol changes the outcome of something in the loop.
    thresholds: Vec<(Sym, i128)>,
    /// What the loop's exits have compared in its second round. Each may bound the rounds after it.
    exits: Vec<Linear>,
    /// How many rounds have been merged into the head.
    merges: usize,
    /// Whether to try many small steps instead of a few large ones.
    patient: bool,
    /// Whether ranges now go straight to their limits, and inequalities only ever go.
    settling: bool,
}

impl Widening {
    pub fn new(patient: bool) -> Self {
        Self { patient, ..Self::default() }
    }

    pub fn settle(&mut self) {
        (self.settling, self.patient) = (true, false);
        self.thresholds.clear();
    }

    /// Notes a merge, and the symbols for what differed in it.
    pub fn advance(&mut self, varying: Vec<Sym>) {
        (self.varying, self.merges) = (varying, self.merges + 1);
        self.exits.clear();
    }

    /// Notes that the loop may end where `expr` crosses zero. The first rounds need not show that as
    /// a slope: a slice may be known to be longer than they reach.
    pub fn observe_exit(&mut self, expr: &Linear) {
        const MOST: usize = 4;
        let is_new = self.exits.len() < MOST && !self.exits.iter().any(|it| it.same_terms(expr));
        if self.merges == 1 && is_new && expr.terms().any(|term| self.varies(term.0)) {
            self.exits.push(*expr);
        }
    }

    pub fn varies(&self, symbol: Sym) -> bool {
        self.varying.contains(&symbol)
    }

    /// Where the range of a number without a form may stop.
    pub fn stops(&self) -> &'static [i128] {
        const U32: i128 = u32::MAX as i128;
        if self.patient {
            &[-(1 << 31), -1, 0, 1, 255, 65535, (1 << 31) - 1, U32]
        } else {
            &[0, U32]
        }
    }

    /// Notes that something changes where `expr` crosses zero.
    pub fn observe(&mut self, expr: &Linear, state: &State) {
        const MOST: usize = 256;
        for (symbol, factor) in expr.terms() {
            if self.settling || !self.varies(symbol) || self.thresholds.len() >= MOST {
                continue;
            }
            let rest = expr.select(|other, _| other != symbol).with_constant(expr.constant);
            let rest = state.relations.interval(&rest);
            for end in [rest.lo, rest.hi] {
                let crossing = (symbol, (-end).div_euclid(factor.into()));
                if !self.thresholds.contains(&crossing) {
                    self.thresholds.push(crossing);
                }
            }
        }
    }

    /// A range that holds `old` and `new`, for the symbol that was `left`.
    pub(super) fn range(&self, left: &Linear, old: Range, new: Range) -> Range {
        let own = self.thresholds.iter().filter(|known| Linear::symbol(known.0) == *left);
        let ups = own.clone().flat_map(|known| [known.1, known.1 + 1]).chain([FAR]);
        let downs = own.flat_map(|known| [known.1, known.1 - 1]).chain([0, -FAR]);
        let lo = downs.filter(|&stop| stop <= new.lo).max().unwrap_or(i128::MIN);
        let hi = ups.filter(|&stop| stop >= new.hi).min().unwrap_or(i128::MAX);
        Range::new(
            if new.lo < old.lo { lo } else { old.lo },
            if new.hi > old.hi { hi } else { old.hi },
        )
    }
}

impl Joiner<'_> {
    /// Finds the inequalities of the result.
    pub(super) fn relate(&mut self, joined: &State) {
        let mut candidates = self.carried(0);
        if self.widening().is_none_or(|widening| self.is_reshaped && !widening.settling) {
            candidates.extend(self.carried(1));
            candidates.extend(Self::packet_gaps(joined));
            let slopes = self.slopes(joined, &candidates);
            candidates.extend(slopes);
            if self.relations.is_thorough {
                candidates.extend(self.slice_gaps(joined));
            }
        }
        let exits = self.widening().into_iter().flat_map(|widening| &widening.exits);
        let exits = exits.flat_map(|exit| [Some(*exit), exit.scale(-1)]).flatten();
        let holds = |exit: &Linear| {
            let is_met =
                |side: usize| Some(self.inputs[side].proves(&self.on_side(exit, side)?.plus(-1)?));
            is_met(0) == Some(true) && is_met(1) == Some(true)
        };
        candidates.extend(exits.filter(holds));
        let mut tried: Vec<Linear> = Vec::new();
        for candidate in candidates.into_iter().filter(|candidate| candidate.len() > 1) {
            if !tried.iter().any(|other| other.same_terms(&candidate)) {
                tried.push(candidate);
                self.keep(&candidate.with_constant(0));
            }
        }
    }

    /// Adds the tightest bound on `expr` that holds of both inputs, if it is worth having.
    fn keep(&mut self, expr: &Linear) -> Option<()> {
        let sides = [self.on_side(expr, 0)?, self.on_side(expr, 1)?];
        let stated = self.widening().and_then(|_| self.inputs[0].stated_max(&sides[0]));
        let left = stated.unwrap_or_else(|| self.inputs[0].max(&sides[0]));
        let max = if sides[1].plus(-left).is_some_and(|excess| self.inputs[1].proves(&excess)) {
            left
        } else if self.widening().is_some_and(|widening| widening.settling) {
            return None;
        } else if self.widening().is_some() && !self.is_reshaped {
            // A bound that slips may go on slipping, unless a check in the loop holds it.
            self.inputs[1].stated_max(&sides[1])?.max(left)
        } else {
            self.inputs[1].max(&sides[1]).max(left)
        };
        // In a loop the ranges are still growing, so what they imply now may be needed later.
        if matches!(self.merge, Merge::Round(_)) || max < self.relations.interval(expr).hi {
            self.relations.state(&expr.plus(-max)?);
        }
        Some(())
    }

    /// One input's inequalities, restated over the result's symbols where that can be done.
    fn carried(&self, side: usize) -> Vec<Linear> {
        let restate = |bound: &Linear| {
            let (mut rest, mut out) = (bound.with_constant(0), Linear::default());
            let by_length = |longest: bool| {
                self.definitions.iter().filter(move |d| (d.sides[side].len() > 1) == longest)
            };
            for definition in by_length(true).chain(by_length(false)) {
                let value = definition.sides[side].with_constant(0);
                let Some((symbol, unit)) = value.terms().next() else { continue };
                let times = rest.factor(symbol) / unit;
                if times != 0
                    && value.terms().all(|(s, f)| Some(rest.factor(s)) == f.checked_mul(times))
                {
                    rest = rest.add_scaled(&value, -times)?;
                    out = out.add_scaled(&Linear::symbol(definition.symbol), times)?;
                }
            }
            Some(out)
        };
        self.inputs[side].bounds().iter().filter_map(restate).collect()
    }

    /// Where a symbol is 0 on the left and 1 on the right, and a bound differs between them: the
    /// line through both. That ties a loop's count to its progress, and a flag to its check.
    fn slopes(&self, joined: &State, candidates: &[Linear]) -> Vec<Linear> {
        let step = [Linear::constant(0), Linear::constant(1)];
        let Some(switch) = self.definitions.iter().find(|known| known.sides == step) else {
            return Vec::new();
        };
        let mut bases: Vec<Linear> =
            joined.packet_end.form.and_then(|end| end.scale(-1)).into_iter().collect();
        if matches!(self.merge, Merge::Round(_)) {
            let symbols = self.definitions.iter().map(|known| Linear::symbol(known.symbol));
            bases.extend(symbols.flat_map(|symbol| [Some(symbol), symbol.scale(-1)]).flatten());
            bases.extend(candidates);
        } else if let Some((end, _)) = joined.packet_end.form.and_then(|end| end.terms().next()) {
            bases.extend(candidates.iter().filter(|candidate| candidate.factor(end) < 0));
        }
        let line = |base: &Linear| {
            let [left, right] =
                [0, 1].map(|side| Some(self.inputs[side].max(&self.on_side(base, side)?)));
            let slope = i64::try_from(left? - right?).ok().filter(|&slope| slope != 0)?;
            // What shrinks by less in each round still shrinks by 1.
            let least = (slope > 1 && self.relations.is_thorough).then_some(1);
            let slopes = [slope].into_iter().chain(least);
            Some(
                slopes
                    .filter_map(|slope| base.add_scaled(&Linear::symbol(switch.symbol), slope))
                    .collect::<Vec<_>>(),
            )
        };
        bases
            .iter()
            .filter(|base| base.factor(switch.symbol) == 0)
            .filter_map(line)
            .flatten()
            .collect()
    }

    /// Pulls widened ranges back to what the inequalities allow, and returns their symbols.
    pub(super) fn narrow(&mut self) -> Vec<Sym> {
        let mut widened = std::mem::take(&mut self.widened);
        widened.retain(|&symbol| {
            let range = self.relations.values(&Linear::symbol(symbol));
            self.relations.restrict(symbol, range) == Ok(true)
        });
        widened
    }
}
