//! The states that wait at blocks, and the choice of which to merge.

use std::collections::BTreeMap;
use std::ops::Range;

use kopsc_isa::{BlockId, InsnId, Live};

use super::{Engine, Result, failure};
use crate::limits::MAX_STATES;
use crate::state::{Merge, State};
use crate::{ErrorCode, Finding};

/// How many states that differ in their kinds of pointers are kept apart, beyond a strategy's
/// width. Past that they are merged, and the pointers that differ are lost.
const MAX_SHAPES: usize = 16;

/// What a merge costs, in instructions, for each unit of weight.
const MERGE_WORK: usize = 8;

#[derive(Default)]
pub(super) struct Waiting(BTreeMap<BlockId, Vec<State>>);

impl Waiting {
    pub fn at(&mut self, block: BlockId) -> &mut Vec<State> {
        self.0.entry(block).or_default()
    }

    pub fn block_count(&self) -> usize {
        self.0.len()
    }

    pub fn first_in(&self, blocks: &Range<BlockId>) -> Option<BlockId> {
        self.0.range(blocks.clone()).next().map(|entry| *entry.0)
    }

    pub fn take(&mut self, block: BlockId) -> Vec<State> {
        self.0.remove(&block).unwrap_or_default()
    }
}

impl Engine<'_> {
    pub(super) fn spend_on_merge(&mut self, state: &State, at: InsnId) -> Result<()> {
        self.spend(MERGE_WORK * state.weight(), at)
    }

    /// Adds a state to those at one instruction, where the values in `focus` matter.
    pub(super) fn gather(
        &mut self,
        states: &mut Vec<State>,
        state: State,
        focus: Live,
        at: InsnId,
    ) -> Result<()> {
        if states.is_empty() {
            states.push(state);
            return Ok(());
        }
        let focus = if self.strategy.is_exhaustive { Live::ALL } else { focus };
        match self.partner(
            states,
            &state,
            (self.strategy.is_exhaustive || !self.focus.is_empty()).then_some(focus),
            at,
        )? {
            Some((index, is_lossless)) => {
                self.spend_on_merge(&state, at)?;
                self.trail.merged = true;
                self.trail.overflowed |= !is_lossless && !self.focus.is_empty();
                let was_merged = states[index].merged || state.merged;
                let history = self.history_of_wider(&states[index], &state, focus);
                states[index] = states[index].join(&state, Merge::Paths, &mut self.names).0;
                states[index].history = history;
                states[index].merged = was_merged || !is_lossless || !self.strategy.is_exhaustive;
            }
            None => states.push(state),
        }
        Ok(())
    }

    /// A fault after a merge is more likely to come of the side that allows more.
    fn history_of_wider(&self, old: &State, new: &State, focus: Live) -> Option<u32> {
        let is_new = self.is_recording()
            && !old.difference(new, focus, self.focus.packet).left_holds_right();
        if is_new { new.history } else { old.history }
    }

    /// The one of `states` that `state` should be merged into, if any, and whether that is known to
    /// lose nothing in `focus`.
    pub(super) fn partner(
        &mut self,
        states: &[State],
        state: &State,
        focus: Option<Live>,
        at: InsnId,
    ) -> Result<Option<(usize, bool)>> {
        self.spend(states.len() * state.weight(), at)?;
        let (mut nearest, mut alike) = (None, 0);
        for (index, other) in states.iter().enumerate().filter(|(_, other)| other.is_like(state)) {
            let Some(focus) = focus else { return Ok(Some((index, false))) };
            let loss = other
                .difference(state, focus, self.focus.packet || self.strategy.is_exhaustive)
                .loss();
            if loss == 0 {
                return Ok(Some((index, true)));
            }
            (nearest, alike) = (nearest.into_iter().chain([(loss, index)]).min(), alike + 1);
        }
        let width = if focus.is_some() { self.strategy.width } else { 1 };
        let is_crowded = states.len() >= width.saturating_add(MAX_SHAPES);
        let nearest = nearest.filter(|_| alike >= width || is_crowded).map(|nearest| nearest.1);
        let partner = nearest
            .or_else(|| is_crowded.then(|| states.iter().rposition(|s| s.holds_same(state)))?);
        if partner.is_none() && states.len() >= MAX_STATES {
            let message = format!("more than {MAX_STATES} different states reach this instruction");
            return Err(failure(Finding::new(ErrorCode::Limit, at, message), false));
        }
        Ok(partner.map(|index| (index, false)))
    }
}
