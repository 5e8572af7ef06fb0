//! The kernel functions that Linux 6.12 on x86-64 lets programs call by name.

use crate::{Helper, Hook};

const TABLES: &[&[Helper]] = &[];

/// Why a kfunc has no row for a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    /// Linux has it, but not for this program.
    NotForHook,
    /// It has no model.
    Unmodelled,
}

fn rows(name: &str) -> impl Iterator<Item = &'static Helper> {
    TABLES.iter().copied().flatten().filter(move |row| row.c_name == name)
}

/// The row of a kfunc for a program on `hook` that is attached to `target`.
pub fn find(hook: Hook, _target: &str, name: &str) -> Result<&'static Helper, Absent> {
    let absent = if is_known(name) { Absent::NotForHook } else { Absent::Unmodelled };
    rows(name).find(|row| hook.is_in(row.hooks)).ok_or(absent)
}

/// Whether Linux 6.12 has a kfunc with this name.
pub fn is_known(name: &str) -> bool {
    rows(name).next().is_some()
}

/// Whether a kfunc may be in a module, so that the BTF of the kernel itself need not have it.
pub fn is_in_module(_name: &str) -> bool {
    false
}
