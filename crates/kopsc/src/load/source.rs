//! The loader's source, which the binary carries.

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../../loader/", $name)))),*] };
}

/// The name and text of each file of `kops.ko`, for Kbuild or DKMS.
pub const LOADER_SOURCE: &[(&str, &str)] = files![
    "Kbuild",
    "LICENSE-GPL",
    "admit.c",
    "arena.c",
    "bind.c",
    "cancel.c",
    "device.c",
    "dkms.conf",
    "headroom.c",
    "heap.c",
    "heap.h",
    "kops.h",
    "pages.c",
    "table.h",
    "unit.c",
    "unit.h"
];
