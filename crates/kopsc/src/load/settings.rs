//! What is chosen when a module is loaded.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use kopsc_platform::heap::MAX_KERNEL_BYTES;
use serde::{Deserialize, Serialize};

use super::LoadError;

/// The time limits that a kernel takes. A run may keep a CPU's interrupts off for that long.
pub const TIME_LIMITS: RangeInclusive<Duration> =
    Duration::from_micros(10)..=Duration::from_secs(1);

/// What of a module is loaded, with which maps, and how it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// How long one run may take. The default is 10 ms.
    pub time_limit: Duration,
    /// What follows a cancellation. By default each program's hook decides.
    pub on_cancel: Option<OnCancel>,
    /// How many bytes of the heap get memory before they are asked for. By default that is 8 MiB,
    /// and grows with the heap's use.
    pub heap_reserve: Option<u64>,
    /// The programs to load. By default, and if there are none, all are.
    pub programs: Vec<String>,
    /// First values for writable global variables.
    pub globals: Vec<(String, i128)>,
    /// Maps that are not created, and the pins of those to use instead.
    pub reused_maps: Vec<(String, PathBuf)>,
    /// The folder of the maps that are pinned by name. The default is `/sys/fs/bpf`.
    pub pin_root: PathBuf,
    /// Whether to attach each program whose section names its target.
    pub attach: bool,
    /// Whether to take the place of the module whose pins are in the same folder.
    pub replace: bool,
    /// Maps that are created although the module that is replaced has them.
    pub renewed_maps: Vec<String>,
}

/// What follows a cancellation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnCancel {
    /// The program, and all that share its heap, give their default verdict from then on.
    Stop = 1,
    /// Only that run ends.
    Continue = 2,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            time_limit: Duration::from_millis(10),
            on_cancel: None,
            heap_reserve: None,
            programs: Vec::new(),
            globals: Vec::new(),
            reused_maps: Vec::new(),
            pin_root: "/sys/fs/bpf".into(),
            attach: false,
            replace: false,
            renewed_maps: Vec::new(),
        }
    }
}

impl Settings {
    pub(super) fn checked(&self) -> Result<Self, LoadError> {
        if !TIME_LIMITS.contains(&self.time_limit) {
            return Err(LoadError::TimeLimit(self.time_limit));
        }
        match self.heap_reserve {
            Some(reserve) if reserve > MAX_KERNEL_BYTES => Err(LoadError::Reserve(reserve)),
            _ => Ok(Self { pin_root: super::pins::absolute(&self.pin_root)?, ..self.clone() }),
        }
    }
}
