//! When Linux keeps a checkpoint, when it drops one, and when a path ends at one.
//!
//! The numbers here are Linux's heuristics. They decide how many instructions a program costs.

use kopsc_platform::Linux;

use super::cover::Match;
use super::history::CheckpointId;
use super::path::{Path, Tag, number};
use super::points::Repeat;
use super::walk::{Result, Walk};
use crate::domain::Scalar;

/// A checkpoint that later states are compared with.
pub(super) struct Kept {
    id: CheckpointId,
    path: Box<Path>,
    hits: u32,
    misses: u32,
}

/// The jumps and the instructions that must pass between checkpoints, and the same inside a loop.
const SPACING: (u32, u32) = (2, 8);
const LOOP_SPACING: (u32, u32) = (20, 100);
/// A longer record of jumps and spills forces a checkpoint.
const MOST_ENTRIES: u32 = 40;

impl Walk<'_> {
    /// Whether a checkpoint covers the path. If none does, it may become one.
    pub(super) fn is_covered(&mut self, path: &mut Path) -> Result<bool> {
        let mut kept = std::mem::take(&mut self.kept[path.at]);
        let outcome = self.compare_all(&mut kept, path);
        self.kept[path.at] = kept;
        outcome
    }

    fn compare_all(&mut self, kept: &mut Vec<Kept>, path: &mut Path) -> Result<bool> {
        let repeats = self.points[path.at].repeat.is_some();
        let is_forced =
            repeats || self.linux >= Linux::V6_12 && path.lineage.entries > MOST_ENTRIES;
        let jumps = self.jumps - self.last_checkpoint.0;
        let insns = self.usage.insns_processed - self.last_checkpoint.1;
        let mut adds = is_forced || jumps >= SPACING.0 && insns >= SPACING.1;
        let mut count = 0;
        for index in (0..kept.len()).rev() {
            let old = &mut kept[index];
            if old.path.call_site() != path.call_site() {
                continue;
            }
            count += 1;
            if self.ends_at(old, path)? {
                old.hits += 1;
                self.history.inherit(path, old.id, &old.path);
                return Ok(true);
            }
            let is_open = self.history.is_open(old.id);
            adds &= !is_open || is_forced || jumps >= LOOP_SPACING.0 || insns >= LOOP_SPACING.1;
            old.misses += u32::from(adds);
            let patience = if repeats && is_open { 64 } else { 3 };
            if old.misses > (old.hits + 1) * patience {
                let is_freed = !is_open && self.history.open_loop(old.id).is_none();
                self.usage.peak_states -= u32::from(is_freed);
                kept.remove(index);
            }
        }
        self.usage.max_states_per_insn = self.usage.max_states_per_insn.max(count);
        if adds {
            self.usage.total_states += 1;
            self.usage.peak_states += 1;
            self.last_checkpoint = (self.jumps, self.usage.insns_processed);
            let (id, state) = self.history.checkpoint(path);
            kept.push(Kept { id, path: state.into(), hits: 0, misses: 0 });
        }
        Ok(false)
    }

    fn ends_at(&self, old: &Kept, path: &mut Path) -> Result<bool> {
        let covers = |how| self.covers(old.id, &old.path, path, how);
        let entry = match (self.history.is_open(old.id), self.points[path.at].repeat) {
            (true, Some(Repeat::Callback)) => return Ok(covers(Match::Within)),
            (true, Some(Repeat::Iterator | Repeat::MayGoto)) if old.path.laps != path.laps => {
                old.id
            }
            (true, Some(Repeat::Iterator)) => return Ok(false),
            (true, _) if old.path.laps == path.laps && self.is_stuck(old, path) => {
                return Err(self.endless(path.at));
            }
            (true, _) => return Ok(false),
            (false, _) => match self.history.open_loop(old.id) {
                Some(entry) => entry,
                None => return Ok(covers(Match::Needed)),
            },
        };
        let is_covered = covers(Match::Within);
        if is_covered {
            self.history.come_round(path, entry);
        }
        Ok(is_covered)
    }

    /// Whether a path has come round to one of its own checkpoints with nothing changed.
    fn is_stuck(&self, old: &Kept, path: &Path) -> bool {
        let is_unchanged = |reg| {
            let (was, is) = (&old.path.state[reg], &path.state[reg]);
            was.part().map(|part| &part.scalar) == is.part().map(|part| &part.scalar)
                && was.pointer().map(|p| (p.region, p.nullable.then_some(p.identity)))
                    == is.pointer().map(|p| (p.region, p.nullable.then_some(p.identity)))
                && old.path.tag(old.path.place(reg)).link == path.tag(path.place(reg)).link
        };
        let how = if self.linux >= Linux::V6_12 { Match::Exact } else { Match::Needed };
        kopsc_isa::Reg::all().all(is_unchanged) && self.covers(old.id, &old.path, path, how)
    }

    /// Forgets the numbers that have changed since the path was last here and that nothing has
    /// needed, so that a loop converges. `skipped` is the checkpoint of this very visit.
    pub(super) fn widen(
        &self,
        path: &mut Path,
        at: kopsc_isa::InsnId,
        skipped: Option<CheckpointId>,
    ) {
        let is_earlier = |old: &&Kept| {
            Some(old.id) != skipped && self.history.is_open(old.id) && old.path.has_calls_of(path)
        };
        let Some(old) = self.kept[at].iter().rev().find(is_earlier) else { return };
        for (place, value) in old.path.contents() {
            let now = path.content(place).and_then(|(size, value)| Some((size, number(value)?)));
            let Some((was, (size, is))) = number(value).zip(now) else { continue };
            if was != is && !self.history.is_precise(old.id, old.path.tag(place).source) {
                path.replace(place, Scalar::of_bytes(size as u32).into());
                let tag = path.tag_mut(place);
                *tag = Tag { source: tag.source, zeros: tag.zeros, ..Tag::default() };
            }
        }
    }
}
