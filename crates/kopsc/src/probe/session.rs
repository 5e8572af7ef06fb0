//! Finds a loaded module's points, places probes there, and collects their counts.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use kopsc_elf::{Module, PointKind, ProbePoints};

use super::device::{Entry, Probes, Reading};
use super::select::select;
use super::{Lines, ProbeError, Report};
use crate::load::LoadError;
use crate::load::image::{pinned_program, program_by_id};
use crate::load::loader::Loader;
use crate::load::record::Record;

/// The kernel makes a kprobe a jump only after a grace period, and only if this is 1.
const OPTIMISATION: &str = "/proc/sys/debug/kprobes-optimization";
const WAIT_FOR_JUMPS: Duration = Duration::from_secs(10);

/// What to probe, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The lines. None means all.
    pub lines: Vec<Lines>,
    /// The pin of a `SEC("kprobe")` program to run at each hit. Its cookie is the line's number.
    pub handler: Option<PathBuf>,
    /// Whether a kprobe will do that the kernel leaves a trap.
    pub allow_traps: bool,
}

/// Probes that are counting. Dropping this takes them away.
#[derive(Debug)]
pub struct Session {
    probes: Probes,
    report: Report,
    /// For each entry, the index of its line in the report, and of its point there.
    places: Vec<(usize, usize)>,
    /// While they are held, `unload` changes nothing.
    _stubs: Vec<OwnedFd>,
}

/// The lines and points of a loaded module.
pub fn list(module: &str, lines: &[Lines]) -> Result<Report, ProbeError> {
    let record = find(module, &Loader::open_alone()?)?;
    plan(&record.loaded.name, record.probes.as_ref(), lines)
}

/// Those of a module's file. This needs no privilege.
pub fn list_file(bytes: &[u8], lines: &[Lines]) -> Result<Report, ProbeError> {
    let description = Module::read(bytes)?.description;
    plan(&description.name, description.probes.as_ref(), lines)
}

fn find(module: &str, loader: &Loader) -> Result<Record, LoadError> {
    let name = kopsc_elf::module_name(module);
    let is_meant = |it: &Record| it.loaded.name == name && !it.loaded.incomplete;
    Record::all(loader)?.into_iter().find(is_meant).ok_or(LoadError::NotLoaded(name))
}

fn plan(name: &str, all: Option<&ProbePoints>, lines: &[Lines]) -> Result<Report, ProbeError> {
    let all = all.ok_or_else(|| ProbeError::NoPoints(name.into()))?;
    Ok(Report::new(name, all, &select(all, lines)?))
}

fn open_handler(pin: &Path) -> Result<OwnedFd, ProbeError> {
    let opened = pinned_program(pin).map_err(ProbeError::system(format!("open {}", pin.display())));
    opened?.ok_or_else(|| ProbeError::NoHandler(pin.into()))
}

impl Session {
    /// Places the probes, waits until none is a trap, and then starts them all at once.
    pub fn start(module: &str, settings: &Settings) -> Result<Self, ProbeError> {
        let mut session = Self::place(module, settings)?;
        let is_optimising = !fs::read(OPTIMISATION).is_ok_and(|text| text.starts_with(b"0"));
        let deadline = Instant::now() + WAIT_FOR_JUMPS;
        let is_due = |it: &Reading| is_optimising && !it.is_off() && !it.is_trapless();
        while session.probes.read()?.iter().any(is_due) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        session.collect()?;
        let mut lines = session.report.lines.iter().filter(|_| !settings.allow_traps);
        match lines.find(|line| line.points.iter().any(|it| it.trapless == Some(false))) {
            Some(line) => Err(ProbeError::Traps(line.place())),
            None => session.probes.switch(true).map(|()| session),
        }
    }

    /// No other module can take the name meanwhile, since the loader is locked.
    fn place(module: &str, settings: &Settings) -> Result<Self, ProbeError> {
        let loader = Loader::open_alone()?;
        let record = find(module, &loader)?;
        let report = plan(&record.loaded.name, record.probes.as_ref(), &settings.lines)?;
        let handler = settings.handler.as_deref().map(open_handler).transpose()?;
        let stubs = record.loaded.programs.iter().filter_map(|it| program_by_id(it.id).transpose());
        let stubs = stubs.collect::<Result<_, _>>();
        let _stubs = stubs.map_err(ProbeError::system("hold the module's programs"))?;
        let lines = report.lines.iter().enumerate();
        let mut places = Vec::from_iter(
            lines.flat_map(|(index, line)| (0..line.points.len()).map(move |it| (index, it))),
        );
        if places.is_empty() {
            return Err(ProbeError::NoCode(report.module));
        }
        places.sort_by_key(|&(line, point)| report.lines[line].points[point].offset);
        let entries = Vec::from_iter(places.iter().map(|&(line, point)| {
            let (line, point) = (&report.lines[line], &report.lines[line].points[point]);
            let is_pad = u32::from(point.kind == PointKind::Pad);
            Entry { offset: point.offset, is_pad, cookie: line.line.into() }
        }));
        let probes = Probes::place(&record.module, &entries, handler.as_ref())?;
        Ok(Self { probes, report, places, _stubs })
    }

    /// The lines that are probed, before any hit.
    pub fn lines(&self) -> &Report {
        &self.report
    }

    /// Stops the probes, takes them away, and tells what they have seen.
    pub fn finish(mut self) -> Result<Report, ProbeError> {
        self.probes.switch(false)?;
        self.collect().map(|()| self.report)
    }

    fn collect(&mut self) -> Result<(), ProbeError> {
        self.report.lines.iter_mut().for_each(|line| (line.hits, line.missed) = (None, None));
        for (&(line, point), reading) in self.places.iter().zip(self.probes.read()?) {
            let line = &mut self.report.lines[line];
            if reading.is_off() {
                return Err(ProbeError::Disarmed(line.place()));
            }
            *line.hits.get_or_insert(0) += reading.hits;
            *line.missed.get_or_insert(0) += reading.missed;
            let point = &mut line.points[point];
            point.hits = Some(reading.hits);
            *point.trapless.get_or_insert(true) &= reading.is_trapless();
        }
        Ok(())
    }
}
