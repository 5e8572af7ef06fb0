//! The [`Point`] that unwinding carries to a gate, and so what a cancellation is blamed on.

use kopsc_elf::Native;
use kopsc_platform::cancel::{Cause, Point};

use crate::{Problem, holder};

pub(crate) const WRONG_POINT: Problem = "unwinds with another point than its own";

/// Holds a code against the instruction at `site`. Without origins only the cause is known.
/// A jump to a pad, unlike an access, does not show whether it stands for a fault or for a panic.
pub(crate) fn check(native: &Native, site: u32, cause: Cause, code: u32) -> Result<(), Problem> {
    let may_panic = cause == Cause::Fault
        && native.faults.binary_search_by_key(&site, |fault| fault.offset).is_err();
    let fits = |it| it == cause || may_panic && matches!(it, Cause::Panic | Cause::Stack);
    let start = holder(native, site.into()).map_or(0, |index| native.functions[index].offset);
    let earlier = &native.origins[..native.origins.partition_point(|it| it.offset <= site)];
    let insn = earlier.last().filter(|it| it.offset >= start).and_then(|it| it.insn);
    let is_own = |it: Point| fits(it.cause) && (it.insn == insn || native.origins.is_empty());
    Point::decode(code).is_some_and(is_own).then_some(()).ok_or(WRONG_POINT)
}
