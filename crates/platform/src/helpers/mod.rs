//! The helpers of Linux 6.12, as a privileged loader gets them.
//!
//! A helper has several rows where hooks differ in its prototype. No hook has two of them.

mod generic;
mod native;

use std::sync::LazyLock;

use kopsc_isa::HelperId;

pub use self::native::*;
use crate::{Helper, Hook};

/// One name a line, from helper 0 on.
const NAMES: &str = include_str!("names.txt");

const TABLES: &[&[Helper]] = &[generic::ROWS];

/// The rows of each helper, by its number.
static ROWS: LazyLock<Vec<Vec<&Helper>>> = LazyLock::new(|| {
    let mut rows = vec![Vec::new(); NAMES.lines().count()];
    TABLES.iter().copied().flatten().for_each(|row| rows[row.id.0 as usize].push(row));
    rows
});

/// The name of a helper, without `bpf_`, if Linux 6.12 has it.
pub fn name(id: HelperId) -> Option<&'static str> {
    NAMES.lines().nth(id.0 as usize).filter(|_| id.0 != 0)
}

/// The number of the helper with this name, without `bpf_`.
pub fn by_name(name: &str) -> Option<HelperId> {
    (0..).zip(NAMES.lines()).skip(1).find(|row| row.1 == name).map(|row| HelperId(row.0))
}

/// Every helper that programs on a hook may call, by ascending number.
pub fn all(hook: Hook) -> impl Iterator<Item = &'static Helper> {
    ROWS.iter().flatten().copied().filter(move |row| hook.is_in(row.hooks))
}

/// The row of a helper, if programs on this hook may call it.
pub fn find(hook: Hook, id: HelperId) -> Option<&'static Helper> {
    ROWS.get(id.0 as usize)?.iter().copied().find(|row| hook.is_in(row.hooks))
}

/// Section names whose programs may call a helper: one for each program type.
pub fn hooks_with(id: HelperId) -> Vec<&'static str> {
    let mut sections: Vec<_> = Hook::sections().filter(|row| find(row.1, id).is_some()).collect();
    sections.dedup_by_key(|row| row.1.program_type);
    sections.into_iter().map(|row| row.0).collect()
}
