//! Probes the source lines of a loaded module without traps, as `docs/probes.md` describes.
//!
//! [`Options::probe_pads`](crate::Options::probe_pads) gives a module its points, and a [`Session`]
//! places probes at them through `kops_probe.ko`.

mod device;
mod error;
mod points;
mod report;
mod select;
mod session;

pub use error::ProbeError;
pub use kopsc_elf::PointKind;
pub(crate) use points::{add_points, check};
pub use report::{Line, Point, Report};
pub use select::{BadLines, Lines};
pub use session::{Session, Settings, list, list_file};
