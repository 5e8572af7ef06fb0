//! The kernel's functions that native code calls by name.

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::kfuncs;
use crate::rewrite::{CURRENT_TASK, Element, PACKET_LOADS, Rewrite};

/// A kfunc, or a function that a rewrite calls. The kernel's BTF or a module's lists each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct KernelFunction(&'static str);

impl KernelFunction {
    /// Every one that the tables have. Some come more than once.
    pub fn all() -> impl Iterator<Item = Self> {
        let others = kfuncs::all().filter_map(|row| match row.rewrite {
            Rewrite::Instead(name) => Some(name),
            _ => None,
        });
        let others = others.chain(PACKET_LOADS).chain([Element::FINDER, CURRENT_TASK]);
        kfuncs::all().map(|row| row.c_name()).chain(others).map(Self)
    }

    /// The one with this name, if the tables have it.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|known| known.0 == name)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.0
    }
}

impl<'de> Deserialize<'de> for KernelFunction {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| de::Error::custom(format!("`{name}` is not known")))
    }
}
