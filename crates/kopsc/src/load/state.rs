//! What has happened to a loaded module's programs and heap.

use std::path::PathBuf;

use kopsc_elf::SourceLines;
use kopsc_platform::cancel::{Cause, Point};
use serde::{Deserialize, Serialize};

use super::error::Doing;
use super::loader::{Loader, ProgramState};
use super::pins::Record;
use super::{LoadError, OnCancel};

/// The cancellations of a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CancelStatus {
    /// How long one run may take.
    pub time_limit_ns: u64,
    /// What follows a cancellation.
    pub on_cancel: OnCancel,
    /// How many runs were cancelled. Those that a stopped program did not start are not counted.
    pub count: u64,
    /// Whether it no longer runs. Without a `last`, another program of its heap was cancelled.
    pub stopped: bool,
    /// The cancellation that stopped it, or else the latest.
    pub last: Option<Cancellation>,
}

/// Why and where a run was cancelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Cancellation {
    pub cause: Cause,
    pub insn: Option<u32>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// The heap of a loaded module. Amounts are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeapStatus {
    /// The pin of its map, for [`Heap::open`](super::Heap::open).
    pub pin: PathBuf,
    /// Where processes map it.
    pub address: u64,
    /// As it was declared.
    pub size: u64,
    /// The most that the allocator has asked for and got. In an arena, the pages that are allocated.
    pub used: u64,
    /// The memory that the loader has given it. Pages that a process touched first are not counted.
    pub supplied: u64,
    /// Whether the loader found no memory when it last tried to add some.
    pub starved: bool,
}

impl CancelStatus {
    fn new(state: &ProgramState, lines: &SourceLines) -> Self {
        let last = Point::decode(state.point).map(|Point { cause, insn }| {
            let (file, line) = insn.and_then(|at| lines.find(at)).unzip();
            Cancellation { cause, insn: insn.map(|at| at.0), file: file.map(Into::into), line }
        });
        let stops = state.on_cancel == OnCancel::Stop as u16;
        Self {
            time_limit_ns: state.time_limit_ns,
            on_cancel: if stops { OnCancel::Stop } else { OnCancel::Continue },
            count: state.cancellations,
            stopped: state.is_stopped != 0,
            last,
        }
    }
}

/// Fills in what the loader knows now of a module that is bound.
pub(super) fn refresh(record: &mut Record, loader: &Loader) -> Result<(), LoadError> {
    let Record { loaded, lines, .. } = record;
    let (heap, programs) = loader
        .state(&loaded.name, loaded.programs.len())
        .doing(format_args!("ask the loader about `{}`", loaded.name))?;
    for ((program, state), lines) in loaded.programs.iter_mut().zip(&programs).zip(lines) {
        program.cancel = lines.as_ref().map(|lines| CancelStatus::new(state, lines));
    }
    if let Some(status) = &mut loaded.heap {
        (status.used, status.supplied) = (heap.used, heap.supplied);
        status.starved = heap.is_starved != 0;
    }
    Ok(())
}
