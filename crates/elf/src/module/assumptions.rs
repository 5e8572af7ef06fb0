//! What an object took from the kernel that it was read for, beyond the layouts of contexts.

use std::collections::BTreeMap;

use kopsc_btf::Btf;
use serde::{Deserialize, Serialize};

use crate::{Kernel, Object};

/// What must be the same in the kernel that a module is loaded into.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assumptions {
    /// The [digest](Self::digest) of its BTF, if anything was looked up there.
    pub types: Option<String>,
    /// The text of each setting that became a constant, or "" if it was not set.
    pub settings: BTreeMap<String, String>,
}

impl Assumptions {
    pub(super) fn of(object: &Object) -> Self {
        let names =
            object.maps.values().iter().filter_map(|map| map.name.strip_prefix(".kconfig."));
        let settings =
            names.filter_map(|name| Some((name.to_owned(), Self::setting(&object.kernel, name)?)));
        let types = object.kernel.was_asked().then(|| object.kernel_types()).flatten();
        Self { types: types.map(Self::digest), settings: settings.collect() }
    }

    /// It tells apart the builds of a kernel, and is no defence against a forgery.
    pub fn digest(types: &Btf) -> String {
        format!("{:016x}", twox_hash::XxHash64::oneshot(0, types.without_padding()))
    }

    /// What a kernel says of a `__kconfig` name, if that is known and its BTF does not decide it.
    pub fn setting(kernel: &dyn Kernel, name: &str) -> Option<String> {
        if name == "LINUX_KERNEL_VERSION" {
            return kernel.version().map(|version| format!("{version:#x}"));
        }
        let mut lines = name.starts_with("CONFIG_").then(|| kernel.config()).flatten()?.lines();
        Some(lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or("").into())
    }
}
