//! Counts the ways that branches go, and how often a processor would guess them wrong.
//!
//! The predictor is a small TAGE. A branch has a counter of its own, and gets one for a longer stretch
//! of history each time that it is missed. The one with the longest history decides.

use std::collections::BTreeMap;

use kopsc_elf::BranchCounts;
use kopsc_isa::{Id, InsnId};

/// How many of the latest outcomes each table looks at. Real predictors see further back, so a long
/// loop's last round is missed here and not there.
const HISTORIES: [u32; 4] = [6, 16, 40, 120];
const TABLE_BITS: u32 = 11;

/// What the interpreted runs on one machine have done.
#[derive(Clone, Debug)]
pub struct BranchCounter {
    /// By the program's place in its object, and by instruction.
    programs: Vec<Vec<Site>>,
    tables: Vec<[Entry; 1 << TABLE_BITS]>,
    history: u128,
}

#[derive(Clone, Copy, Debug, Default)]
struct Site {
    counts: BranchCounts,
    bias: i8,
}

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    tag: u32,
    /// From -4 to 3. It predicts a jump unless it is negative.
    bias: i8,
}

impl Default for BranchCounter {
    fn default() -> Self {
        let tables = vec![[Entry::default(); 1 << TABLE_BITS]; HISTORIES.len()];
        Self { programs: Vec::new(), tables, history: 0 }
    }
}

impl BranchCounter {
    pub(crate) fn see(&mut self, program: usize, at: InsnId, is_taken: bool) {
        let keys = HISTORIES.map(|length| {
            let history = self.history & ((1 << length) - 1);
            let words = [program as u64, at.0.into(), history as u64, (history >> 64) as u64];
            let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(GOLDEN);
            let hash = words.into_iter().fold(length.into(), mix);
            ((hash >> (64 - TABLE_BITS)) as usize, (hash >> 16) as u32)
        });
        let site = grown(grown(&mut self.programs, program), at.index());
        let mut tables = (0..HISTORIES.len()).rev();
        let longest = tables.find(|&table| self.tables[table][keys[table].0].tag == keys[table].1);
        let bias = match longest {
            Some(table) => &mut self.tables[table][keys[table].0].bias,
            None => &mut site.bias,
        };
        let is_missed = (*bias >= 0) != is_taken;
        *bias = (*bias + if is_taken { 1 } else { -1 }).clamp(-4, 3);
        let next = longest.map_or(0, |table| table + 1);
        if let Some(&(index, tag)) = keys.get(next).filter(|_| is_missed) {
            self.tables[next][index] = Entry { tag, bias: if is_taken { 0 } else { -1 } };
        }
        let (taken, not_taken, missed) = (is_taken.into(), (!is_taken).into(), is_missed.into());
        site.counts = site.counts.plus(BranchCounts { taken, not_taken, missed });
        self.history = self.history << 1 | u128::from(is_taken);
    }

    /// The branches that have run in the program with this place in the object.
    pub fn of(&self, program: usize) -> BTreeMap<InsnId, BranchCounts> {
        let sites = (0..).map(InsnId).zip(self.programs.get(program).into_iter().flatten());
        sites.filter(|(_, site)| site.counts.runs() > 0).map(|(at, it)| (at, it.counts)).collect()
    }
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

fn grown<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    list.resize_with(list.len().max(index + 1), T::default);
    &mut list[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(outcome: impl FnMut(u64) -> bool) -> BranchCounts {
        let mut counter = BranchCounter::default();
        (0..3000).map(outcome).for_each(|is_taken| counter.see(1, InsnId(7), is_taken));
        assert!(counter.of(0).is_empty());
        counter.of(1)[&InsnId(7)]
    }

    #[test]
    fn a_pattern_is_learned_and_chance_is_not() {
        let pattern = counts(|round| round % 3 == 0);
        assert_eq!((pattern.taken, pattern.not_taken), (1000, 2000));
        assert!(!pattern.is_erratic() && !pattern.is_steady(), "{pattern:?}");
        assert!(counts(|round| round != 5).is_steady());
        let mut state = 1_u64;
        let chance = counts(|_| {
            state = state.wrapping_mul(GOLDEN).wrapping_add(1);
            state >> 63 == 0
        });
        assert!(chance.is_erratic() && chance.missed > 1200, "{chance:?}");
    }
}
