//! Linear expressions over symbols, in true integers. What does not fit gives `None`.

/// A name for one unknown integer that fits in 64 signed bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sym(pub u32);

const MAX_TERMS: usize = 4;
/// Keeps every sum of terms far inside an `i128`.
const MAX_FACTOR: u64 = 1 << 40;

/// `constant + Σ factor × symbol`. Terms ascend by symbol, and unused places are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Linear {
    symbols: [Sym; MAX_TERMS],
    factors: [i64; MAX_TERMS],
    pub constant: i64,
}

pub(super) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Linear {
    pub fn constant(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }

    pub fn symbol(symbol: Sym) -> Self {
        let mut linear = Self::default();
        (linear.symbols[0], linear.factors[0]) = (symbol, 1);
        linear
    }

    pub fn len(&self) -> usize {
        self.factors.iter().filter(|&&factor| factor != 0).count()
    }

    pub fn terms(&self) -> impl Iterator<Item = (Sym, i64)> {
        (0..self.len()).map(|at| (self.symbols[at], self.factors[at]))
    }

    /// The symbol, if this is one plus a constant.
    pub fn lone_symbol(&self) -> Option<Sym> {
        (self.factors[..2] == [1, 0]).then_some(self.symbols[0])
    }

    pub fn factor(&self, symbol: Sym) -> i64 {
        self.terms().find(|term| term.0 == symbol).map_or(0, |term| term.1)
    }

    pub fn same_terms(&self, other: &Self) -> bool {
        self.symbols == other.symbols && self.factors == other.factors
    }

    /// The terms that `keep` accepts, without the constant.
    pub fn select(&self, keep: impl Fn(Sym, i64) -> bool) -> Self {
        let mut out = Self::default();
        for (place, term) in self.terms().filter(|term| keep(term.0, term.1)).enumerate() {
            (out.symbols[place], out.factors[place]) = term;
        }
        out
    }

    pub fn with_constant(&self, constant: i64) -> Self {
        Self { constant, ..*self }
    }

    pub fn plus(&self, constant: i128) -> Option<Self> {
        Some(self.with_constant((i128::from(self.constant) + constant).try_into().ok()?))
    }

    pub fn scale(&self, by: i64) -> Option<Self> {
        Self::default().add_scaled(self, by)
    }

    pub fn add(&self, other: &Self) -> Option<Self> {
        self.add_scaled(other, 1)
    }

    pub fn sub(&self, other: &Self) -> Option<Self> {
        self.add_scaled(other, -1)
    }

    /// `self + by × other`.
    pub fn add_scaled(&self, other: &Self, by: i64) -> Option<Self> {
        let mut out = Self::constant(self.constant.checked_add(other.constant.checked_mul(by)?)?);
        if other.factors[0] == 0 {
            return Some(self.with_constant(out.constant));
        }
        let next =
            |of: &Self, at: usize| (at < MAX_TERMS && of.factors[at] != 0).then(|| of.symbols[at]);
        let (mut left, mut right, mut len) = (0, 0, 0);
        loop {
            let (ours, theirs) = (next(self, left), next(other, right));
            let symbol = match (ours, theirs) {
                (Some(ours), Some(theirs)) => ours.min(theirs),
                (Some(symbol), None) | (None, Some(symbol)) => symbol,
                (None, None) => return Some(out),
            };
            let mut factor = 0;
            if ours == Some(symbol) {
                (factor, left) = (self.factors[left], left + 1);
            }
            if theirs == Some(symbol) {
                (factor, right) =
                    (factor.checked_add(other.factors[right].checked_mul(by)?)?, right + 1);
            }
            if factor != 0 {
                if len == MAX_TERMS || factor.unsigned_abs() > MAX_FACTOR {
                    return None;
                }
                (out.symbols[len], out.factors[len]) = (symbol, factor);
                len += 1;
            }
        }
    }

    /// The greatest common divisor of the factors and of `with`.
    pub fn divisor(&self, with: u64) -> u64 {
        self.terms().fold(with, |all, term| gcd(all, term.1.unsigned_abs()))
    }

    /// The quotient, if every factor and the constant divide exactly.
    pub fn divide(&self, by: i64) -> Option<Self> {
        let exact = |value: i64| value.checked_div(by).filter(|_| value % by == 0);
        let mut out = self.with_constant(exact(self.constant)?);
        for factor in &mut out.factors {
            *factor = exact(*factor)?;
        }
        Some(out)
    }
}
