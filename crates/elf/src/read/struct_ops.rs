//! Which member of which struct each struct_ops program implements.

use std::collections::{BTreeSet, HashMap};

use kopsc_btf::{Btf, without_flavour};

use super::file::{File, Place, damaged};
use super::variables::Variables;
use super::{ReadError, Result};

/// For the start of each function, every `struct.member` that points to it.
pub(super) type Members = HashMap<Place, BTreeSet<String>>;

pub(super) fn members(file: &File, btf: &Btf, variables: &Variables) -> Result<Members> {
    let mut found = Members::new();
    for section in &file.sections {
        if !matches!(section.plain_name(), ".struct_ops" | ".struct_ops.link") {
            continue;
        }
        let variables = variables.of(section)?.ok_or(ReadError::StructOpsWithoutBtf)?;
        for (at, function) in file.pointers(section) {
            let misplaced = || damaged(format!("a pointer in `{}` is in no member", section.name));
            let before = variables.partition_point(|variable| u64::from(variable.offset) <= at);
            let variable = variables[..before].last().ok_or_else(misplaced)?;
            let record = btf.resolve(variable.ty)?;
            let bit_offset = (at - u64::from(variable.offset)) * 8;
            let member = record.places().find(|place| u64::from(place.bit_offset) == bit_offset);
            let member = btf.string(member.ok_or_else(misplaced)?.name)?;
            let target = format!("{}.{member}", without_flavour(record.name));
            found.entry(function).or_default().insert(target);
        }
    }
    Ok(found)
}
