//! What is known of symbols: a range for each, and a few linear inequalities between them.
//!
//! A [`Relations`] stands for every assignment of integers to symbols that satisfies all of it.

use super::linear::gcd;
use super::{Linear, Range, Sym, View};

/// No assignment satisfies what was assumed, so the path cannot be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Infeasible;

/// How many inequalities one proof may chain.
const PROOF_DEPTH: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Relations {
    /// By ascending symbol. One that is missing may be any signed 64-bit number.
    ranges: Vec<(Sym, i64, i64)>,
    /// Each is at most zero, has two terms or more, and differs from the others in its terms.
    bounds: Vec<Linear>,
    /// Whether to spend more on finding and using inequalities than most programs need.
    pub is_thorough: bool,
}

impl Relations {
    pub fn new(is_thorough: bool) -> Self {
        Self { is_thorough, ..Self::default() }
    }

    pub fn symbol_count(&self) -> usize {
        self.ranges.len()
    }

    pub fn bounds(&self) -> &[Linear] {
        &self.bounds
    }

    fn ends(&self, symbol: Sym) -> (i64, i64) {
        match self.ranges.binary_search_by_key(&symbol, |entry| entry.0) {
            Ok(at) => (self.ranges[at].1, self.ranges[at].2),
            Err(_) => (i64::MIN, i64::MAX),
        }
    }

    pub fn range(&self, symbol: Sym) -> Range {
        let (lo, hi) = self.ends(symbol);
        Range::new(lo.into(), hi.into())
    }

    /// Narrows a symbol's range, and says whether that changed it.
    pub fn restrict(&mut self, symbol: Sym, to: Range) -> Result<bool, Infeasible> {
        let old = self.range(symbol);
        let new = old.meet(to).ok_or(Infeasible)?;
        let entry = (symbol, new.lo as i64, new.hi as i64);
        match self.ranges.binary_search_by_key(&symbol, |entry| entry.0) {
            _ if new == old => return Ok(false),
            Ok(at) => self.ranges[at] = entry,
            Err(at) => self.ranges.insert(at, entry),
        }
        Ok(true)
    }

    /// Forgets the symbols that `keep` refuses, and every inequality that has one.
    pub fn retain(&mut self, keep: impl Fn(Sym) -> bool) {
        self.ranges.retain(|entry| keep(entry.0));
        self.bounds.retain(|bound| bound.terms().all(|term| keep(term.0)));
    }

    /// Forgets all but `most` inequalities: first those that are not `precious`, oldest first.
    pub fn shed(&mut self, most: usize, precious: impl Fn(&Linear) -> bool) {
        while self.bounds.len() > most {
            self.bounds.remove(self.bounds.iter().position(|bound| !precious(bound)).unwrap_or(0));
        }
    }

    /// The values of an expression, by its symbols' ranges alone.
    pub fn interval(&self, expr: &Linear) -> Range {
        // Factors are so small that nothing here can overflow.
        let (mut lo, mut hi) = (i128::from(expr.constant), i128::from(expr.constant));
        for (symbol, factor) in expr.terms() {
            let (least, most) = self.ends(symbol);
            let (least, most) = if factor > 0 { (least, most) } else { (most, least) };
            lo += i128::from(least) * i128::from(factor);
            hi += i128::from(most) * i128::from(factor);
        }
        Range::new(lo, hi)
    }

    /// The values of an expression, by all that is known. Contradictions are not reported.
    pub fn values(&self, expr: &Linear) -> Range {
        let plain = self.interval(expr);
        if self.bounds.is_empty() || plain.lo == plain.hi {
            return plain;
        }
        let lo = expr.scale(-1).map_or(plain.lo, |negated| -self.max(&negated));
        Range::checked(lo, self.max(expr)).unwrap_or(plain)
    }

    /// An upper bound of an expression.
    pub fn max(&self, expr: &Linear) -> i128 {
        self.search(expr, PROOF_DEPTH, i128::MIN)
    }

    /// Whether `expr <= 0` always holds.
    pub fn proves(&self, expr: &Linear) -> bool {
        self.search(expr, PROOF_DEPTH, 0) <= 0
    }

    /// Subtracting a multiple of something that is at most zero can only raise an expression,
    /// so each inequality that cancels one of its symbols gives another upper bound.
    fn search(&self, expr: &Linear, depth: u32, enough: i128) -> i128 {
        let mut best = self.interval(expr).hi;
        for bound in self.bounds.iter().take_while(|_| depth > 0) {
            for (symbol, factor) in expr.terms() {
                let theirs = bound.factor(symbol);
                if best <= enough {
                    return best;
                } else if theirs.signum() != factor.signum() {
                    continue;
                }
                let common = gcd(theirs.unsigned_abs(), factor.unsigned_abs()) as i64;
                let (scale, times) = (theirs.abs() / common, factor.abs() / common);
                if let Some(rest) = expr.scale(scale).and_then(|e| e.add_scaled(bound, -times)) {
                    best = best.min(self.search(&rest, depth - 1, enough).div_euclid(scale.into()));
                }
            }
        }
        best
    }

    /// The bound on an expression that one inequality states outright.
    pub fn stated_max(&self, expr: &Linear) -> Option<i128> {
        let (reduced, divisor) = reduce(&expr.with_constant(0))?;
        let bound = self.bounds.iter().find(|bound| bound.same_terms(&reduced))?;
        Some(i128::from(expr.constant) - i128::from(bound.constant) * i128::from(divisor))
    }

    /// Adds that `expr <= 0`, without looking at what follows from it.
    pub fn state(&mut self, expr: &Linear) {
        let Some((expr, _)) = reduce(expr).filter(|_| expr.len() > 1) else { return };
        match self.bounds.iter_mut().find(|bound| bound.same_terms(&expr)) {
            Some(bound) => bound.constant = bound.constant.max(expr.constant),
            None => self.bounds.push(expr),
        }
    }

    /// Adds that `expr <= 0`, and appends the symbols whose ranges that narrows to `narrowed`.
    pub fn assume(&mut self, expr: &Linear, narrowed: &mut Vec<Sym>) -> Result<(), Infeasible> {
        let opposite = expr.scale(-1).and_then(|negated| negated.plus(1));
        if opposite.is_some_and(|opposite| self.proves(&opposite)) {
            return Err(Infeasible);
        }
        self.tighten(expr, narrowed)?;
        self.state(expr);
        // What that narrows may narrow others in turn.
        let count = if self.is_thorough { self.bounds.len() } else { 0 };
        for index in (0..count).rev() {
            let bound = self.bounds[index];
            if bound.terms().any(|term| narrowed.contains(&term.0)) {
                self.tighten(&bound, narrowed)?;
            }
        }
        Ok(())
    }

    /// Narrows each symbol of `expr` by the ranges of the others, given that `expr <= 0`.
    fn tighten(&mut self, expr: &Linear, narrowed: &mut Vec<Sym>) -> Result<(), Infeasible> {
        let full = View::S64.full();
        for (symbol, factor) in expr.terms() {
            let rest = expr.select(|other, _| other != symbol).with_constant(expr.constant);
            let limit = (-self.interval(&rest).lo).div_euclid(factor.abs().into());
            let range = if factor > 0 {
                Range::checked(full.lo, limit)
            } else {
                Range::checked(-limit, full.hi)
            };
            if self.restrict(symbol, range.ok_or(Infeasible)?)? {
                narrowed.push(symbol);
            }
        }
        Ok(())
    }

    /// Given a number in `range` that equals `form` modulo `2^bits`, an expression that equals it
    /// outright, if only one multiple of the modulus can lie between them.
    pub fn exact(&self, form: &Linear, range: Range, bits: u32) -> Option<Linear> {
        let only_lap = |values: Range| {
            let excess = values.sub(range);
            let (fewest, most) = (-(-excess.lo >> bits), excess.hi >> bits);
            (fewest == most).then_some(most)
        };
        let related = || self.is_thorough.then(|| only_lap(self.values(form)))?;
        form.plus(-(only_lap(self.interval(form)).or_else(related)? << bits))
    }

    /// The expression with every symbol that has only one value replaced by it.
    pub fn simplify(&self, expr: &Linear) -> Linear {
        let is_fixed = |symbol| self.range(symbol).single().is_some();
        if !expr.terms().any(|term| is_fixed(term.0)) {
            return *expr;
        }
        let fixed = self.interval(&expr.select(|symbol, _| is_fixed(symbol))).lo;
        let free = expr.select(|symbol, _| !is_fixed(symbol)).with_constant(expr.constant);
        free.plus(fixed).unwrap_or(*expr)
    }
}

/// The same inequality over the integers, with no common divisor in its factors; and that divisor.
fn reduce(expr: &Linear) -> Option<(Linear, i64)> {
    let divisor = expr.divisor(0) as i64;
    let terms = expr.with_constant(0).divide(divisor)?;
    Some((terms.plus(-(-i128::from(expr.constant)).div_euclid(divisor.into()))?, divisor))
}
