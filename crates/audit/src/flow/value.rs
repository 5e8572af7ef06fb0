//! What a register or a word of the frame holds, on every path to an instruction.
//!
//! It is one of up to three things, since LLVM lets one instruction serve several kinds of memory: a
//! plain number, the heap's address plus a number, or the record's plus a number. A pointer of any
//! other kind is a plain number. The remaining fields are true whichever it is.

use super::op::Binary;
use super::span::Span;
use crate::sealed::step::Reg;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exact {
    /// What a register held at the function's start, plus an offset.
    Start(Reg, i64),
    /// The same, where a register has given a part of the offset. Branches do not narrow an index, so
    /// this may be known on a path that a check keeps every run from.
    Indexed(Reg, i64),
    /// The page of a symbol.
    Page(i64),
}

impl Exact {
    /// The register and the offset, with or without an index.
    pub fn based(self) -> Option<(Reg, i64)> {
        match self {
            Self::Start(register, offset) | Self::Indexed(register, offset) => {
                Some((register, offset))
            }
            Self::Page(_) => None,
        }
    }

    fn plus(self, bytes: i64) -> Option<Self> {
        match self {
            Self::Start(register, offset) => {
                Some(Self::Start(register, offset.checked_add(bytes)?))
            }
            Self::Indexed(register, offset) => {
                Some(Self::Indexed(register, offset.checked_add(bytes)?))
            }
            Self::Page(_) => None,
        }
    }

    fn join(self, other: Self) -> Option<Self> {
        if self == other {
            return Some(self);
        }
        let (register, offset) = self.based().filter(|&it| other.based() == Some(it))?;
        Some(Self::Indexed(register, offset))
    }
}

/// How a value compares with the *allowance*: a number that no code holds, which starts as the
/// record's countdown, and falls by 1 each time that a [check](super::state::State::pass_check) is
/// passed. It is then never negative, so only finitely many checks are passed between two polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Countdown {
    /// It is at most an earlier allowance.
    Stale,
    /// It is at least this far below the allowance.
    Below(u8),
}

impl Countdown {
    /// More is not told apart, so that loops settle.
    const MAX_BELOW: i64 = 3;

    fn less(self, amount: i64) -> Self {
        match self {
            Self::Stale => self,
            Self::Below(by) => {
                Self::Below(amount.saturating_add(by.into()).min(Self::MAX_BELOW) as u8)
            }
        }
    }

    pub fn after_check(self) -> Self {
        if let Self::Below(by @ 1..) = self { Self::Below(by - 1) } else { Self::Stale }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value {
    pub plain: Option<Span>,
    pub heap: Option<Span>,
    pub record: Option<Span>,
    pub exact: Option<Exact>,
    pub countdown: Option<Countdown>,
    /// Whether its low byte is 0 or 1.
    pub is_flag: bool,
    /// Whether its bounds hold only if a word of the frame was left alone, while a pointer into that
    /// frame was about.
    pub was_spilled: bool,
}

fn either(a: Option<Span>, b: Option<Span>, join: impl Fn(Span, Span) -> Span) -> Option<Span> {
    a.zip(b).map(|(a, b)| join(a, b)).or(a).or(b)
}

fn sum(a: Option<Span>, b: Option<Span>) -> Option<Span> {
    Some(a?.add(b?))
}

impl Value {
    pub const ANY: Self = Self::number(Span::ANY);
    pub const HEAP: Self = Self { plain: None, heap: Some(Span::ZERO), ..Self::ANY };
    pub const RECORD: Self = Self { plain: None, record: Some(Span::ZERO), ..Self::ANY };

    pub const fn number(span: Span) -> Self {
        let (heap, record, exact, countdown) = (None, None, None, None);
        Self {
            plain: Some(span),
            heap,
            record,
            exact,
            countdown,
            is_flag: false,
            was_spilled: false,
        }
    }

    pub fn is_plain(&self) -> bool {
        self.heap.is_none() && self.record.is_none()
    }

    /// Its offset from the record, if that is all it can be.
    pub fn in_record(&self) -> Option<i64> {
        self.record.filter(|_| self.plain.is_none() && self.heap.is_none())?.constant()
    }

    /// The bounds that hold whatever was done to the frame.
    pub fn sure(&self) -> Span {
        self.plain.filter(|_| self.is_plain() && !self.was_spilled).unwrap_or(Span::ANY)
    }

    /// It widens if there are `stops`. The record is small, and its offsets stay exact.
    pub fn join(&self, other: &Self, stops: Option<&[i64]>) -> Self {
        const RECORD_BYTES: i64 = 1 << 11;
        let join = |a: Span, b| stops.map_or(a.join(b), |stops| a.widen(b, stops));
        let in_record = |a: Span, b| match a.join(b) {
            near @ Span::Within(0.., ..RECORD_BYTES) => near,
            _ => join(a, b),
        };
        Self {
            plain: either(self.plain, other.plain, join),
            heap: either(self.heap, other.heap, join),
            record: either(self.record, other.record, in_record),
            exact: self.exact.zip(other.exact).and_then(|(a, b)| a.join(b)),
            countdown: self.countdown.min(other.countdown),
            is_flag: self.is_flag && other.is_flag,
            was_spilled: self.was_spilled || other.was_spilled,
        }
        .tidied()
    }

    /// Without bounds, nothing rests on the frame.
    fn tidied(mut self) -> Self {
        let is_bounded = |span: &Option<Span>| matches!(span, Some(Span::Within(..)));
        self.was_spilled &= [self.plain, self.heap, self.record].iter().any(is_bounded);
        self
    }

    pub fn apply(&self, op: Binary, other: &Self) -> Self {
        let plain = |it: &Self| it.plain.filter(|_| it.is_plain()).unwrap_or(Span::ANY);
        let was_spilled = self.was_spilled || other.was_spilled;
        match op {
            Binary::Either => self.join(other, None),
            Binary::Add => self.add(other),
            Binary::Sub => {
                let negated = Self::number(Span::ZERO.apply(op, plain(other)));
                match other.is_plain() {
                    true => self.add(&Self { was_spilled: other.was_spilled, ..negated }),
                    false => Self::ANY,
                }
            }
            Binary::Mul | Binary::ShiftLeft => {
                Self { was_spilled, ..Self::number(plain(self).apply(op, plain(other))) }.tidied()
            }
            Binary::ZeroExtend if self.is_flag && other.sure().constant() == Some(8) => {
                Self::number(Span::Within(0, 1))
            }
            _ => {
                let is_bit = matches!(other.sure(), Span::Within(0.., ..=1));
                let is_flag = matches!(op, Binary::Insert(_)) && is_bit;
                Self { is_flag, ..Self::number(self.sure().apply(op, other.sure())) }
            }
        }
    }

    fn add(&self, other: &Self) -> Self {
        let based = |pick: fn(&Self) -> Option<Span>| {
            either(sum(pick(self), other.plain), sum(self.plain, pick(other)), Span::join)
        };
        // The sum of two addresses is no address.
        let garbage = (!self.is_plain() && !other.is_plain()).then_some(Span::ANY);
        let exact = |a: &Self, b: &Self| a.exact?.plus(b.sure().constant()?);
        // A weight has 31 bits, so no countdown wraps round.
        let countdown = |a: &Self, b: &Self| match b.plain.filter(|_| b.is_plain())? {
            Span::Within(-0x8000_0000.., most @ ..=0) => Some(a.countdown?.less(-most)),
            _ => None,
        };
        Self {
            plain: either(sum(self.plain, other.plain), garbage, Span::join),
            heap: based(|it| it.heap),
            record: based(|it| it.record),
            exact: exact(self, other).or(exact(other, self)),
            countdown: countdown(self, other).or(countdown(other, self)),
            is_flag: false,
            was_spilled: self.was_spilled || other.was_spilled,
        }
        .tidied()
    }
}
