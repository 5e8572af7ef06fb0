//! The checks of sealed code, against [the contract](kopsc_platform::cancel).
//!
//! A gate's *body* is what its first call runs, in the order of the text. The functions that the
//! body reaches by calls are *behind* the gate, and they *escape* by an exception entry or by a jump
//! to another function. Only they may, and every escape is followed for every gate that it is
//! behind: on x86-64 through the frames that it drops, and then together with the gate's own paths.
//! Those must all return with the stack balanced and the caller's registers as they were, where a
//! call of the body spoils every register that anything behind the gate writes. A path that came by
//! an escape must also have called [`Service::Cancelled`], or return 1 from a callback's gate. It
//! enters the gate at its *landing*, just after its first return, with the point of its own site.
//!
//! An exception entry that only skips its instruction is no escape, and may be anywhere.
//!
//! A poll is walked in the same way, and keeps nearly every register.
//!
//! [`Service::Cancelled`]: kopsc_platform::cancel::Service::Cancelled

pub(crate) mod point;
mod state;
pub(crate) mod step;
mod table;
mod walk;

use std::collections::HashSet;

use kopsc_elf::Native;

pub(crate) use self::table::table;
pub(crate) use self::walk::check;
use crate::auditor::{Auditor, Role};
use crate::summary::{Site, SiteKind, reached};
use crate::{OUTSIDE, Problem, Violation, holder};

pub(crate) const MAY_FAULT: Problem = "may fault, yet has no exception entry";

/// What the walks of all gates have found.
#[derive(Default)]
pub(crate) struct Findings {
    /// The functions that escapes lead through.
    pub pads: HashSet<usize>,
    /// The functions that are behind some gate.
    behind: HashSet<usize>,
    /// The functions other than bodies that gates call.
    verdicts: Vec<usize>,
    /// The instructions whose exception entries were followed.
    followed: HashSet<u32>,
}

/// A way out of a function behind a gate.
pub(crate) struct Escape {
    pub function: usize,
    pub site: Site,
    /// The offset in the text at which it goes on.
    pub to: u32,
}

/// The place from which an escape is walked with the gate.
pub(crate) struct Arrival {
    pub at: i64,
    /// How far the stack pointer is below that of the gate's start, if that is known.
    pub depth: Option<u32>,
}

pub(crate) fn fixup(native: &Native, offset: u32) -> Option<u32> {
    let found = native.faults.binary_search_by_key(&offset, |fault| fault.offset);
    found.ok().map(|index| native.faults[index].fixup)
}

fn escapes<'a>(auditor: &'a Auditor, function: usize) -> impl Iterator<Item = Escape> + 'a {
    auditor.summary(function).sites.iter().filter_map(move |&site| {
        let to = match site.kind {
            SiteKind::Exit(to) => to,
            SiteKind::Access => fixup(auditor.native, site.offset).filter(|&to| to != site.end)?,
            _ => return None,
        };
        Some(Escape { function, site, to })
    })
}

/// The function that has a place which the unwinding of `gate` comes to.
pub(crate) fn pad_function(auditor: &mut Auditor, gate: usize, at: i64) -> Result<usize, Problem> {
    let functions = &auditor.native.functions;
    let index = holder(auditor.native, at).ok_or(OUTSIDE)?;
    if index != gate {
        let is_foreign = functions[index].program() != functions[gate].program();
        if is_foreign || auditor.role(index) != Role::Ordinary {
            return Err("is reached from behind a gate that is not its own");
        }
        auditor.findings.pads.insert(index);
    }
    Ok(index)
}

/// Checks that nothing escapes but from behind a gate, and that the exception entries are complete.
pub(crate) fn check_whole(auditor: &Auditor) -> Result<(), Violation> {
    check_ungated(auditor)?;
    let Auditor { native, findings, .. } = auditor;
    let sites = auditor.summaries().flat_map(|it| &it.1.sites);
    let skips = |site: &&Site| {
        site.kind == SiteKind::Access && fixup(native, site.offset) == Some(site.end)
    };
    let skipped = HashSet::<u32>::from_iter(sites.filter(skips).map(|site| site.offset));
    let mut last = None;
    for fault in &native.faults {
        if last.replace(fault.offset) >= Some(fault.offset) {
            return Err(Violation::at(native, fault.offset, "has an exception entry out of order"));
        }
        if !findings.followed.contains(&fault.offset) && !skipped.contains(&fault.offset) {
            let problem = "has an exception entry, but is no access behind a gate";
            return Err(Violation::at(native, fault.offset, problem));
        }
    }
    // Only their values tell which accesses are the heap's, so if one may fault, all may.
    let behind = auditor.summaries().filter(|(index, _)| findings.behind.contains(index));
    let accesses = behind
        .flat_map(|it| &it.1.sites)
        .filter(|site| site.kind == SiteKind::Access && !skipped.contains(&site.offset));
    let (covered, bare): (Vec<&Site>, _) =
        accesses.partition(|site| findings.followed.contains(&site.offset));
    match bare.first().filter(|_| !covered.is_empty()) {
        Some(site) => Err(Violation::at(native, site.offset, MAY_FAULT)),
        None => Ok(()),
    }
}

fn check_ungated(auditor: &Auditor) -> Result<(), Violation> {
    let Auditor { native, findings, .. } = auditor;
    let reach = |root| reached(root, |index| auditor.summary(index));
    let ungated = auditor.summaries().flat_map(|(index, _)| match auditor.role(index) {
        Role::EntryGate | Role::CallbackGate => Vec::new(),
        _ if native.functions[index].entry_of.is_some() => reach(index),
        _ if findings.behind.contains(&index) => Vec::new(),
        _ => vec![index],
    });
    let plain = ungated.flat_map(|index| escapes(auditor, index));
    // The verifier keeps the function that changes a verdict away from the heap. It may share
    // functions with the body, whose exception entries are then idle.
    let verdicts = findings.verdicts.iter().copied().flat_map(reach);
    let jumps = verdicts.flat_map(|index| escapes(auditor, index));
    match plain.chain(jumps.filter(|escape| escape.site.kind != SiteKind::Access)).next() {
        Some(escape) => {
            Err(Violation::at(native, escape.site.offset, "leaves its function with no gate below"))
        }
        None => Ok(()),
    }
}
