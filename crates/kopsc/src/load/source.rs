//! The sources of the loader and of the modules beside it, which the binary carries.

/// The name and text of each file of `kops.ko`, for Kbuild or DKMS.
pub const LOADER_SOURCE: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/loader.rs"));

/// The same for each optional module, by its name without `kops_`.
pub const OPTIONAL_SOURCES: &[(&str, &[(&str, &str)])] =
    include!(concat!(env!("OUT_DIR"), "/optional.rs"));
