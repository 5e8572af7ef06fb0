//! All that a module must know of the kernel that it is written for.

use std::collections::BTreeMap;

use kopsc_btf::{Btf, TypeId};
use serde::{Deserialize, Serialize};

use crate::{Arch, Export, Layouts, MissingField};

/// One build of Linux, with a configuration that native code can serve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Its architecture.
    #[serde(default)]
    pub arch: Arch,
    /// What `uname -r` prints.
    pub release: String,
    /// The text that a module must repeat in its `.modinfo`.
    pub vermagic: String,
    /// The shape of `struct module`.
    pub module: ModuleLayout,
    /// The CRC of each of [`Profile::symbols`], or none if the kernel has no symbol versions.
    pub crcs: BTreeMap<String, u32>,
    /// Whether it is for x86-64, and was built without return thunks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_plain_returns: bool,
    /// Where the fields of contexts are.
    pub layouts: Layouts,
}

/// The size of `struct module`, and the offsets of the members that a module's file fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ModuleLayout {
    pub size: u32,
    pub name: u32,
    pub init: u32,
    pub exit: u32,
}

/// Why no module can be written for a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unserved {
    #[error("it is Linux {0}, and only {SERIES} is supported")]
    Series(String),
    #[error("it was built without {0}, which native code needs")]
    Lacks(&'static str),
    #[error("it was built with CONFIG_CFI_CLANG (kCFI or FineIBT), which is not supported")]
    Cfi,
    #[error("it does not export `{0}`")]
    NoExport(&'static str),
    #[error("its `struct module` is not laid out as expected")]
    ModuleLayout,
    #[error(transparent)]
    Field(#[from] MissingField),
}

/// The series whose interface the tables of this crate describe.
const SERIES: &str = "6.12";

/// Members of `struct module` that exist only with an option that native code needs, and the
/// architectures where it does.
const NEEDED_MEMBERS: [(&str, &str, &[Arch]); 3] = [
    ("exit", "CONFIG_MODULE_UNLOAD", &Arch::ALL),
    ("static_call_sites", "CONFIG_HAVE_STATIC_CALL_INLINE", &[Arch::X86_64]),
    ("btf_base_data", "CONFIG_DEBUG_INFO_BTF_MODULES", &Arch::ALL),
];

impl Profile {
    /// The symbol whose CRC stands for the layout of `struct module`.
    pub const MODULE_LAYOUT: &str = "module_layout";

    /// Debian 12's 6.12 cloud kernel, as `cargo xtask profile` has described it.
    pub fn built_in(arch: Arch) -> Self {
        let json = match arch {
            Arch::X86_64 => include_str!("profiles/x86_64.json"),
            Arch::Aarch64 => include_str!("profiles/aarch64.json"),
        };
        serde_json::from_str(json).expect("a test reads the built-in profiles")
    }

    /// The kernel's symbols that a module may need.
    pub fn symbols(arch: Arch) -> impl Iterator<Item = &'static str> {
        Export::of(arch).iter().map(|export| export.symbol()).chain([Self::MODULE_LAYOUT])
    }

    /// Describes a kernel from its vermagic, its types and its exports, each with any CRC.
    pub fn new(
        arch: Arch,
        vermagic: &str,
        btf: &Btf,
        exports: &BTreeMap<&str, Option<u32>>,
    ) -> Result<Self, Unserved> {
        let release = vermagic.split(' ').next().unwrap_or_default();
        Self::check_release(release)?;
        let module = ModuleLayout::from_btf(arch, btf)?;
        let (mut crcs, mut has_plain_returns) = (BTreeMap::new(), false);
        for symbol in Self::symbols(arch) {
            match exports.get(symbol) {
                Some(crc) => crcs.extend(crc.map(|crc| (symbol.into(), crc))),
                None if symbol == Self::MODULE_LAYOUT && !vermagic.contains(" modversions") => {}
                None if symbol == Export::ReturnThunk.symbol() => has_plain_returns = true,
                None => return Err(Unserved::NoExport(symbol)),
            }
        }
        let layouts = Layouts::from_btf(btf)?;
        Ok(Self {
            arch,
            release: release.into(),
            vermagic: vermagic.into(),
            module,
            crcs,
            has_plain_returns,
            layouts,
        })
    }

    /// Refuses a release, as `uname -r` prints it, of a series that has no tables.
    pub fn check_release(release: &str) -> Result<(), Unserved> {
        match release.strip_prefix(SERIES) {
            Some(rest) if !rest.starts_with(|c: char| c.is_ascii_digit()) => Ok(()),
            _ => Err(Unserved::Series(release.into())),
        }
    }
}

impl ModuleLayout {
    /// The room for a module's name, with its NUL.
    pub const NAME_BYTES: usize = 56;
    /// Far more than any configuration makes of the struct.
    const MAX_SIZE: u32 = 1 << 16;

    fn from_btf(arch: Arch, btf: &Btf) -> Result<Self, Unserved> {
        let module: TypeId = btf.find_struct("module").ok_or(Unserved::Lacks("CONFIG_MODULES"))?;
        let member = |name| btf.field(module, name).ok().flatten();
        let mut needed = NEEDED_MEMBERS.iter().filter(|row| row.2.contains(&arch));
        if let Some((_, option, _)) = needed.find(|row| member(row.0).is_none()) {
            return Err(Unserved::Lacks(option));
        }
        // Only x86-64 lists its traps.
        if member("kcfi_traps").is_some() || btf.find_function("report_cfi_failure").is_some() {
            return Err(Unserved::Cfi);
        }
        let size = btf.size_of(module).ok().filter(|&size| size <= Self::MAX_SIZE);
        let size = size.ok_or(Unserved::ModuleLayout)?;
        let offset = |name, bytes: u32| match member(name) {
            Some((at, ty)) if btf.size_of(ty) == Ok(bytes) && at.saturating_add(bytes) <= size => {
                Ok(at)
            }
            _ => Err(Unserved::ModuleLayout),
        };
        let name = offset("name", Self::NAME_BYTES as u32)?;
        Ok(Self { size, name, init: offset("init", 8)?, exit: offset("exit", 8)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Quantity;
    use crate::rewrite::HOT_VARIABLE;

    #[test]
    fn the_built_in_profiles_have_every_symbol_and_field() {
        for arch in Arch::ALL {
            let profile = Profile::built_in(arch);
            let advice = format!("run `cargo xtask profile --arch {arch}`");
            assert_eq!(profile.arch, arch);
            assert!(Profile::symbols(arch).all(|name| profile.crcs.contains_key(name)), "{advice}");
            let is_x86s = |it: &Quantity| it.to_string().starts_with(HOT_VARIABLE);
            for quantity in
                Layouts::quantities().into_iter().filter(|it| arch == Arch::X86_64 || !is_x86s(it))
            {
                assert!(profile.layouts.get(quantity).is_ok(), "{quantity}: {advice}");
            }
        }
    }

    #[test]
    fn only_the_modelled_series_is_served() {
        for release in ["6.12", "6.12.9-amd64", "6.12-rc1"] {
            assert_eq!(Profile::check_release(release), Ok(()));
        }
        for release in ["6.1.0-18-amd64", "6.120.1", "6.13.0", ""] {
            assert_eq!(Profile::check_release(release), Err(Unserved::Series(release.into())));
        }
    }
}
