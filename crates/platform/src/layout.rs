//! Where one kernel keeps the fields that native code reads.

use std::collections::BTreeMap;

use kopsc_btf::Btf;
use serde::{Deserialize, Serialize};

use crate::{Arch, KernelField, Profile, ProgramType};

/// The offset of every [`KernelField`] that the context tables name, by `struct.member`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layouts(BTreeMap<String, u32>);

/// A kernel lacks a field that native code reads, or has it with another size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the kernel's `struct {}` has no {}-byte member `{}`", .0.record, .0.size.bytes(), .0.member)]
pub struct MissingField(pub KernelField);

fn key(field: KernelField) -> String {
    format!("{}.{}", field.record, field.member)
}

impl Layouts {
    /// Reads the offsets from a kernel's BTF.
    pub fn from_btf(btf: &Btf) -> Result<Self, MissingField> {
        let fields = ProgramType::NATIVE.context().fields.iter().flat_map(|f| f.path);
        let mut records = BTreeMap::new();
        let offsets = fields.map(|&field| {
            let record =
                *records.entry(field.record).or_insert_with(|| btf.find_struct(field.record));
            let found = record.and_then(|record| btf.field(record, field.member).ok().flatten());
            let sized = found.filter(|&(_, ty)| btf.size_of(ty) == Ok(field.size.bytes()));
            sized.map(|(offset, _)| (key(field), offset)).ok_or(MissingField(field))
        });
        offsets.collect::<Result<_, _>>().map(Self)
    }

    /// The layouts of the built-in kernel profile for this machine's architecture.
    pub fn built_in() -> Self {
        Profile::built_in(Arch::HOST.unwrap_or_default()).layouts
    }

    /// The first field, as `struct.member`, that `actual` lacks or keeps elsewhere.
    pub fn first_difference(&self, actual: &Self) -> Option<&str> {
        let differs = self.0.iter().find(|&(name, offset)| actual.0.get(name) != Some(offset));
        differs.map(|(name, _)| name.as_str())
    }

    /// The offset of a field in its struct.
    pub fn offset(&self, field: KernelField) -> Result<u32, MissingField> {
        self.0.get(&key(field)).copied().ok_or(MissingField(field))
    }
}
