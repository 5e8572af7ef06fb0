//! What has happened to a loaded module's programs and heap.

use std::path::PathBuf;
use std::{fs, io};

use kopsc_elf::SourceLines;
use kopsc_platform::cancel::{Cause, Point};
use serde::{Deserialize, Serialize};

use super::bpf::{self, Kind};
use super::error::Doing;
use super::loader::{Loader, State};
use super::record::Record;
use super::{LoadError, Loaded, OnCancel, Pinned, Runs, users};

/// The switch of the kernel's statistics, for all BPF programs.
const STATISTICS: &str = "/proc/sys/kernel/bpf_stats_enabled";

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
    fn new(state: &State, lines: &SourceLines) -> Self {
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

/// Every module that kopsc wrote and that is in the kernel, by name.
pub fn status() -> Result<Vec<Loaded>, LoadError> {
    let loader = Loader::open_alone()?;
    let refreshed = |mut record| refresh(&mut record, &loader).map(|()| record.loaded);
    Record::all(&loader)?.into_iter().map(refreshed).collect()
}

/// Turns the kernel's counting of runs on or off. It makes each run of every BPF program read the
/// clock twice.
pub fn count_runs(is_on: bool) -> Result<(), LoadError> {
    fs::write(STATISTICS, if is_on { "1" } else { "0" }).doing(format_args!("write {STATISTICS}"))
}

/// Fills in what the kernel and the loader know now.
pub(super) fn refresh(record: &mut Record, loader: &Loader) -> Result<(), LoadError> {
    let Record { module, loaded, programs, .. } = record;
    let is_counting = fs::read(STATISTICS).is_ok_and(|text| text.starts_with(b"1"));
    for (program, facts) in loaded.programs.iter_mut().zip(programs) {
        let state = loader.state(module, facts.index);
        let state = state.doing(format_args!("ask the loader about `{module}`"))?;
        program.cancel = facts.lines.as_ref().map(|lines| CancelStatus::new(&state, lines));
        if let Some(heap) = &mut loaded.heap {
            (heap.used, heap.supplied) = (state.used, state.supplied);
            heap.starved = state.is_starved != 0;
        }
        let usage = usage(program, loader);
        let (users, runs) = usage.doing(format_args!("examine the program `{}`", program.name))?;
        program.users = Some(users);
        program.runs = Some(runs).filter(|runs| is_counting || runs.count > 0);
    }
    Ok(())
}

fn usage(program: &Pinned, loader: &Loader) -> io::Result<(usize, Runs)> {
    let Some(stub) = Kind::Program.by_id(program.id)? else {
        return Ok((0, Runs { count: 0, time_ns: 0 }));
    };
    let runs =
        Runs { count: bpf::fact(&stub, "run_cnt")?, time_ns: bpf::fact(&stub, "run_time_ns")? };
    Ok((users::count(program, &stub, loader)?, runs))
}
