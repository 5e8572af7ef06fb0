//! The points at which `kops_probe` may patch the code.

use kopsc_elf::{Description, PointKind, ProbePoint};
use kopsc_platform::Arch;

use crate::Violation;
use crate::auditor::Auditor;

/// A call takes the place of a pad unseen. The kernel itself judges a kprobe.
pub(super) fn check(auditor: &Auditor, module: &Description) -> Result<(), Violation> {
    let native = auditor.native;
    let is_sound = |point: &&ProbePoint| {
        let at = point.offset as usize;
        native.arch == Arch::X86_64
            && auditor.boundaries.get(at) == Some(&true)
            && (point.kind != PointKind::Pad || native.text[at..].starts_with(&ProbePoint::PAD))
    };
    match module.probes.iter().flat_map(|it| &it.points).find(|it| !is_sound(it)) {
        Some(point) => Err(Violation::at(native, point.offset, "is not what its probe expects")),
        None => Ok(()),
    }
}
