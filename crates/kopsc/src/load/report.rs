//! What a caller is told of a module.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CancelStatus, HeapStatus};

/// A module that is in the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loaded {
    /// Its name.
    pub name: String,
    /// The folder of its pins. A module that was inserted but never bound has none.
    pub pin: Option<PathBuf>,
    /// Whether its load has not finished, so that some of its pins may be missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
    /// The stub of each program.
    pub programs: Vec<Pinned>,
    /// Its maps.
    pub maps: Vec<Pinned>,
    /// Its heap, which is one of those maps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heap: Option<HeapStatus>,
    /// From a load that replaces a module: a line of text for each attachment that it has moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<String>,
}

/// A program, a link or a map of a loaded module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pinned {
    /// Its name in the object.
    pub name: String,
    /// The kernel's id for it.
    pub id: u32,
    /// Where it was pinned.
    pub pin: PathBuf,
    /// For a program, how many attachments, links, maps, timers, other pins and descriptors hold it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<usize>,
    /// For a program that the load has attached. It has the name of the program's section.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Box<Self>>,
    /// For a program, if the kernel counts runs or has counted some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<Runs>,
    /// For a program that can be cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancel: Option<CancelStatus>,
}

/// The runs of a program while the kernel's statistics were on. Those that a tail call starts count
/// for the first program of their chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Runs {
    /// How many there were.
    pub count: u64,
    /// How long they took in all.
    pub time_ns: u64,
}
