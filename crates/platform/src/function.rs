//! The kernel's functions that native code calls by name.

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::kfuncs;

/// Those that no program names, and that the kernel calls in the place of an instruction.
const INTERNAL: &[&str] = &[];

/// A kfunc, or a function that a rewrite calls. The kernel's BTF or a module's lists each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct KernelFunction(&'static str);

impl KernelFunction {
    /// The one with this name, if the tables have it.
    pub fn named(name: &str) -> Option<Self> {
        let mut names = kfuncs::all().map(|row| row.c_name()).chain(INTERNAL.iter().copied());
        names.find(|&known| known == name).map(Self)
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
