//! What the code rests on, against what its module declares.

use kopsc_elf::{Claims, ClaimsSection, CodeClaims, Native, NotAModule};

use super::file::File;
use crate::{Problem, Violation};

pub(super) fn read(file: &File) -> Result<ClaimsSection, NotAModule> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |why: String| NotAModule::Damaged(format!("`{}` {why}", Claims::SECTION));
    let unreadable = |error| damaged(format!("is unreadable: {error}"));
    let json = file.claims.ok_or_else(|| damaged("is missing".into()))?;
    let Versioned { version } = serde_json::from_slice(json).map_err(unreadable)?;
    if version != Claims::VERSION {
        let known = Claims::VERSION;
        return Err(damaged(format!("has version {version}, and only version {known} is known")));
    }
    let mut section: ClaimsSection = serde_json::from_slice(json).map_err(unreadable)?;
    section.claims.code.sort();
    Ok(section)
}

/// The first of `items` that `others` lacks. Both ascend.
fn stray<'a, T: Ord>(items: &'a [T], others: &[T]) -> Option<&'a T> {
    items.iter().find(|item| others.binary_search(item).is_err())
}

/// A claim that the code does not need is harmless. But it must have each poll and each use of a slot.
pub(super) fn check(native: &Native, found: &CodeClaims) -> Result<(), Violation> {
    const POINTER: Problem = "has an address that is neither confined nor claimed to be verified";
    const UNGUARDED: Problem = "touches the heap without a guard that confines it";
    let declared = &native.claims.code;
    let places = |pick: fn(&CodeClaims) -> &Vec<u32>| stray(pick(found), pick(declared)).copied();
    let uses = |pick: fn(&CodeClaims) -> &Vec<(u32, u32, u32)>| {
        let (found, declared) = (pick(found), pick(declared));
        stray(found, declared).or(stray(declared, found)).map(|it| it.0)
    };
    let is_unbounded = |&&(at, terms): &&(u32, u8)| {
        let next = declared.bounded.get(declared.bounded.partition_point(|&it| it < (at, terms)));
        next.is_none_or(|it| it.0 != at)
    };
    let strays = [
        (found.bounded.iter().find(is_unbounded).map(|it| it.0), UNGUARDED),
        (places(|it| &it.spilled), UNGUARDED),
        (places(|it| &it.pointer_loads), POINTER),
        (places(|it| &it.pointer_stores), POINTER),
        (places(|it| &it.probes), POINTER),
        (
            stray(&found.loops, &declared.loops).map(|runs| runs[0].0),
            "is in a cycle that has no cancellation point, and is not claimed to be bounded",
        ),
        (
            stray(&declared.polls, &found.polls).copied(),
            "does not go to the poll once the countdown has run out",
        ),
        (
            uses(|it| &it.slot_reads).or(uses(|it| &it.slot_stores)),
            "does not use the slots that are declared for it",
        ),
    ];
    match strays.into_iter().find_map(|(at, problem)| Some((at?, problem))) {
        Some((at, problem)) => Err(Violation::at(native, at, problem)),
        None => Ok(()),
    }
}
