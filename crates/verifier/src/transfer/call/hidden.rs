//! Notes what the rewrite of a call depends on.

use kopsc_isa::{FuncId, Reg};
use kopsc_platform::rewrite::Rewrite;
use kopsc_platform::{Arg, Helper};

use super::Call;
use crate::state::Region;
use crate::transfer::Step;

impl Step<'_> {
    pub(super) fn see_hidden(&mut self, row: &Helper, call: &Call) {
        if !matches!(row.rewrite, Rewrite::Hides(..) | Rewrite::PerCpu) {
            return;
        }
        let first = self.state[Reg::ARGS[0]].pointer().map(|pointer| pointer.region);
        let object = match (row.args[0], call.element, call.result.or(first)) {
            (Arg::Root(_), Some((ty, _)), _) | (_, _, Some(Region::Object { ty, .. })) => Some(ty),
            _ => None,
        };
        let is_managed = |&ty: &_| self.subject.types.fields(ty).is_ok_and(|all| !all.is_empty());
        let (managed, may_sleep) = (object.filter(is_managed), self.is_known_to_sleep());
        let seen = self.facts.calls.entry(self.at).or_default();
        object.into_iter().for_each(|ty| seen.object.see(ty));
        call.element.into_iter().for_each(|(_, offset)| seen.node_offset.see(offset));
        seen.managed.see(managed);
        seen.is_allocation.see(matches!(first, Some(Region::Object { .. })));
        seen.may_sleep.see(may_sleep);
    }

    /// A function that is verified by its signature does not know what its callers hold.
    fn is_known_to_sleep(&self) -> bool {
        let is_outermost =
            self.state.frames[0].function == FuncId::ENTRY || self.scope.is_after_run;
        let is_atomic = self.state.held.iter().any(|held| held.forbids_sleep() || held.is_claim());
        self.scope.sleepable && is_outermost && !is_atomic
    }
}
