//! Which memory may be touched, and how.
//!
//! A proof sequence stays inside the stretches that its operation declares. These never overlap, and
//! none lies below the stack pointer. An emit touches the same bytes in the same ways. So no two
//! names in [`State`](super::state::State) are one byte, and none is a byte that was pushed.

use std::collections::BTreeMap;

use super::state::{Access, Location};

/// Memory that an operation declares.
pub(super) struct Stretch {
    pub start: Location,
    pub bytes: u32,
    pub is_written: bool,
}

/// How an emit's accesses differ from those of a proof sequence.
pub(super) enum Mismatch {
    /// This one of the emit has a byte that the sequence does not touch that way, or not as often.
    Extra(Access),
    /// This one of the sequence is not part of any one of the emit.
    Lost(Access),
}

fn contains(start: Location, bytes: u32, inner: &Access) -> bool {
    let inside = i128::from(inner.at.offset) - i128::from(start.offset);
    inner.at.root == start.root
        && inside >= 0
        && inside + i128::from(inner.size.bytes()) <= bytes.into()
}

/// The first access that no stretch allows.
pub(super) fn undeclared(accesses: &[Access], stretches: &[Stretch]) -> Option<Access> {
    let allows = |stretch: &Stretch, access: &Access| {
        stretch.is_written == access.is_write && contains(stretch.start, stretch.bytes, access)
    };
    accesses.iter().copied().find(|access| !stretches.iter().any(|stretch| allows(stretch, access)))
}

/// Others may write the memory meanwhile, so an emit must neither read a byte twice nor tear a word.
/// It may join and reorder accesses.
pub(super) fn compare(sequence: &[Access], emit: &[Access]) -> Option<Mismatch> {
    if sequence == emit {
        return None;
    }
    // For each byte and way, the accesses of the sequence that are not matched yet.
    let mut open = BTreeMap::<(Location, bool), Vec<&Access>>::new();
    for access in sequence {
        for at in access.at.bytes(access.size.bytes()) {
            open.entry((at, access.is_write)).or_default().push(access);
        }
    }
    for access in emit {
        for at in access.at.bytes(access.size.bytes()) {
            match open.get_mut(&(at, access.is_write)).and_then(Vec::pop) {
                None => return Some(Mismatch::Extra(*access)),
                Some(&piece) if !contains(access.at, access.size.bytes(), &piece) => {
                    return Some(Mismatch::Lost(piece));
                }
                Some(_) => {}
            }
        }
    }
    open.into_values().flatten().next().map(|&piece| Mismatch::Lost(piece))
}
