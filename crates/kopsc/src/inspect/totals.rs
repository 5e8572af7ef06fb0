//! Counts of instructions, bytes, guards and idioms.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;

use kopsc_recognizer::Idiom;
use serde::Serialize;

use super::{FunctionDump, Machine, SiteOutcome};

/// An amount of machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Size {
    pub instructions: u64,
    pub bytes: u64,
}

/// What some programs hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// Their eBPF instructions. A 64-bit load counts once.
    pub bytecode: u64,
    /// Their machine code.
    #[serde(flatten)]
    pub code: Size,
    /// The eBPF instructions that have a guard.
    pub guards: u64,
    /// By name. Each idiom is there, found or not.
    pub idioms: BTreeMap<String, IdiomTotals>,
}

/// The sites of one idiom: all, and by their [`SiteOutcome`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct IdiomTotals {
    pub found: u64,
    pub applied: u64,
    pub proof: u64,
    pub left: u64,
    /// Those that were left, by the reason.
    pub reasons: BTreeMap<String, u64>,
}

impl Default for Totals {
    fn default() -> Self {
        let idioms = Idiom::ALL.map(|idiom| (idiom.name().into(), IdiomTotals::default()));
        Self { bytecode: 0, code: Size::default(), guards: 0, idioms: idioms.into() }
    }
}

impl Totals {
    pub(super) fn of(functions: &[FunctionDump]) -> Self {
        let mut totals =
            Self { code: functions.iter().map(FunctionDump::size).sum(), ..Self::default() };
        let lines = functions.iter().flat_map(|function| &function.lines);
        for bytecode in lines.flat_map(|line| &line.bytecode) {
            totals.bytecode += 1;
            totals.guards += u64::from(bytecode.guard.is_some());
            for site in &bytecode.idioms {
                let idiom = totals.idioms.entry(site.idiom.clone()).or_default();
                idiom.found += 1;
                match site.outcome {
                    SiteOutcome::Applied => idiom.applied += 1,
                    SiteOutcome::Proof => idiom.proof += 1,
                    SiteOutcome::Left => idiom.left += 1,
                }
                if let Some(reason) = &site.reason {
                    *idiom.reasons.entry(reason.clone()).or_default() += 1;
                }
            }
        }
        totals
    }
}

impl<'a> Sum<&'a Self> for Totals {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.bytecode += part.bytecode;
            all.code = [all.code, part.code].into_iter().sum();
            all.guards += part.guards;
            part.idioms.iter().for_each(|(name, idiom)| {
                all.idioms.entry(name.clone()).or_default().add(idiom);
            });
        }
        all
    }
}

impl IdiomTotals {
    pub(super) fn add(&mut self, other: &Self) {
        self.found += other.found;
        self.applied += other.applied;
        self.proof += other.proof;
        self.left += other.left;
        for (reason, count) in &other.reasons {
            *self.reasons.entry(reason.clone()).or_default() += count;
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            instructions: all.instructions + part.instructions,
            bytes: all.bytes + part.bytes,
        })
    }
}

impl<'a> Sum<&'a Machine> for Size {
    fn sum<I: Iterator<Item = &'a Machine>>(code: I) -> Self {
        code.map(|machine| Self { instructions: 1, bytes: machine.size.into() }).sum()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", count(self.instructions, "instruction"), count(self.bytes, "byte"))
    }
}

/// A number and its noun.
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
