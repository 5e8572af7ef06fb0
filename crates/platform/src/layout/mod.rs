//! Where one kernel keeps what native code reads.

pub mod members;
mod quantity;

use std::collections::{BTreeMap, BTreeSet};

use kopsc_btf::Btf;
use serde::{Deserialize, Serialize};

pub use self::quantity::{KernelBits, KernelField, Quantity};
use crate::{Arch, Profile, Record};

/// Each [`Quantity`] that a formula may need and that the kernel has, by its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layouts(BTreeMap<String, u32>);

/// A kernel lacks something that native code needs, or has it with another size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.absence())]
pub struct MissingField(pub Quantity);

impl Layouts {
    /// All that a formula may ask for.
    pub fn quantities() -> BTreeSet<Quantity> {
        let fields = Record::all().flat_map(|record| record.fields);
        let of_calls = members::FOR_CALLS.iter().map(|&member| member.into());
        let of_fields = fields.flat_map(|field| field.quantities());
        of_fields.chain(of_calls).chain([members::CONFIG_LIVEPATCH]).collect()
    }

    /// Reads a kernel's BTF. What that lacks fails only the programs that need it, unless it lacks
    /// everything, and so is no kernel's.
    pub fn from_btf(btf: &Btf) -> Result<Self, MissingField> {
        let found = |quantity: Quantity| Some((quantity.to_string(), quantity.find(btf)?));
        let all: BTreeMap<_, _> = Self::quantities().into_iter().filter_map(found).collect();
        if all.is_empty() { Err(MissingField(members::SKB_LEN.into())) } else { Ok(Self(all)) }
    }

    /// The layouts of the built-in kernel profile for this machine's architecture.
    pub fn built_in() -> Self {
        Profile::built_in(Arch::HOST.unwrap_or_default()).layouts
    }

    /// The first quantity, such as `struct.member`, that `actual` lacks or has otherwise.
    pub fn first_difference(&self, actual: &Self) -> Option<&str> {
        let differs = self.0.iter().find(|&(name, offset)| actual.0.get(name) != Some(offset));
        differs.map(|(name, _)| name.as_str())
    }

    /// The value of one of [`quantities`](Self::quantities).
    pub fn get(&self, quantity: impl Into<Quantity>) -> Result<u32, MissingField> {
        let quantity = quantity.into();
        self.0.get(&quantity.to_string()).copied().ok_or(MissingField(quantity))
    }

    /// The offset of a field in its struct.
    pub fn offset(&self, field: KernelField) -> Result<u32, MissingField> {
        self.get(field)
    }
}
