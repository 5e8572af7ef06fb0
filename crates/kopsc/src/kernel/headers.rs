//! Debian's kernel headers hold the kernel's BTF as it is, which saves unpacking the boot image.

use std::path::Path;

use kopsc_btf::Btf;

use super::{file, image, types};

/// The types in the headers that are installed under the same root as the image
/// `ROOT/boot/vmlinuz-RELEASE`, if both come from one build.
pub(super) fn types_for(image: &Path) -> Option<Btf> {
    let release = image.file_name()?.to_str()?.strip_prefix("vmlinuz-")?;
    let headers = image.parent()?.parent()?.join(format!("usr/src/linux-headers-{release}"));
    // Builds can share a release. UTS_VERSION has the build's number and date.
    let definition = file::read(&headers.join("include/generated/utsversion.h")).ok()?;
    let build = str::from_utf8(&definition).ok()?.split('"').nth(1)?;
    let image = file::read(image).ok()?;
    let (its_release, builder_and_build) = image::banner(&image)?.split_once(" (")?;
    let is_same = its_release == release && builder_and_build.split_once(") ")?.1 == build;
    is_same.then(|| types::read(&headers.join("vmlinux")).ok())?
}
