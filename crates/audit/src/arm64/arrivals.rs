//! Where the escapes behind an ARM64 gate go on, once their pads have set the point.

use kopsc_elf::Native;
use kopsc_platform::cancel::Cause;

use super::lift::{lift, point};
use crate::auditor::{Auditor, Role};
use crate::sealed::point::check;
use crate::sealed::step::Flow;
use crate::sealed::{Arrival, Escape};
use crate::summary::Site;
use crate::{Problem, Violation};

/// A poll is entered by a pad, and its own walk shows that it keeps the point.
pub(crate) fn arrivals(
    auditor: &mut Auditor,
    functions: &[usize],
    escapes: &[Escape],
) -> Result<Vec<Arrival>, Violation> {
    let native = auditor.native;
    let at = |site: Site| move |problem| Violation::at(native, site.offset, problem);
    let calls = functions.iter().flat_map(|&index| auditor.summary(index).calls());
    for (_, site) in Vec::from_iter(calls.filter(|call| auditor.role(call.0) == Role::Poll)) {
        if let Flow::Call(pad) = lift(auditor, site.offset).map_err(at(site))?.flow {
            past(native, site, Cause::Time, pad).map_err(at(site))?;
        }
    }
    let arrive = |&Escape { function, site, to }: &Escape| {
        let place = match auditor.role(function) {
            Role::Poll => to.into(),
            _ => past(native, site, Cause::Fault, to.into()).map_err(at(site))?,
        };
        Ok(Arrival { at: place, depth: None })
    };
    escapes.iter().map(arrive).collect()
}

fn past(native: &Native, site: Site, cause: Cause, pad: i64) -> Result<i64, Problem> {
    let (code, rest) = point(native, pad)?;
    check(native, site.offset, cause, code).map(|()| rest)
}
