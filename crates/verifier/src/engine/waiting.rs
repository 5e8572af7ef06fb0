//! The states that wait at blocks, and the choice of which to merge.

use std::collections::BTreeMap;
use std::ops::Range;

use kopsc_isa::{BlockId, InsnId};

use super::{Engine, Result, failure};
use crate::limits::MAX_STATES;
use crate::state::{Merge, State};
use crate::strategy::REFINED_WIDTH;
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
        self.has_merged = true;
        self.spend(MERGE_WORK * state.weight(), at)
    }

    /// Adds a state to those at one instruction.
    pub(super) fn gather(
        &mut self,
        states: &mut Vec<State>,
        state: State,
        at: InsnId,
    ) -> Result<()> {
        let refined = if self.apart.contains(&at) { REFINED_WIDTH } else { 1 };
        match self.partner(states, &state, self.strategy.width.max(refined), at)? {
            Some(index) => {
                self.spend_on_merge(&state, at)?;
                states[index] = states[index].join(&state, Merge::Paths, &mut self.names).0;
                let merges = &mut states[index].merges;
                if !merges.contains(&Some(at)) && !self.apart.contains(&at) {
                    merges.rotate_right(1);
                    merges[0] = Some(at);
                }
            }
            None => states.push(state),
        }
        Ok(())
    }

    /// The one of `states` that `state` should be merged into, if any.
    pub(super) fn partner(
        &mut self,
        states: &[State],
        state: &State,
        width: usize,
        at: InsnId,
    ) -> Result<Option<usize>> {
        self.spend(states.len() * state.weight(), at)?;
        let mut alike = (0..states.len()).filter(|&index| states[index].is_like(state));
        let partner = if width == 1 {
            alike.next()
        } else {
            let distance =
                |index: usize| states[index].distance(state).min(state.distance(&states[index]));
            let distances: Vec<_> = alike.map(|index| (distance(index), index)).collect();
            let nearest =
                distances.iter().min().filter(|best| best.0 == 0 || distances.len() >= width);
            nearest.map(|best| best.1)
        };
        let is_crowded = states.len() >= width.saturating_add(MAX_SHAPES);
        let partner = partner
            .or_else(|| is_crowded.then(|| states.iter().rposition(|s| s.holds_same(state)))?);
        if partner.is_none() && states.len() >= MAX_STATES {
            let message = format!("more than {MAX_STATES} different states reach this instruction");
            return Err(failure(Finding::new(ErrorCode::Limit, at, message), false));
        }
        Ok(partner)
    }
}
