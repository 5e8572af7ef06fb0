//! When a run is cancelled, and what follows.

use std::io;
use std::time::Duration;

use kopsc_elf::Object;
use kopsc_platform::cancel::Point;
use libc::{CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID};

use crate::clock::clock;
use crate::pages::Pages;

/// The time that a run may take, unless it is given another limit.
pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_millis(10);

/// The least and the most work between two polls, as in the kernel.
const LEAST_QUANTUM: u64 = 64;
const QUANTUM: u64 = 1 << 17;
/// A process pays for each page at its first use, which a kernel does not. So a run gets this part
/// of the quantum until one has been seen to be fast, and again when the heap grows.
const WARY_PART: u64 = 4;
/// Polls are at most this part of the limit apart. The first such part is not charged, so that a
/// short run never asks for its processor time, which takes a system call.
const STEPS: u64 = 16;

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// The program returned.
    #[default]
    Returned,
    /// It was cancelled here.
    Cancelled(Point),
    /// It did not start, since an earlier cancellation has stopped the program.
    Skipped,
}

/// What the polls of the current run have seen.
#[derive(Debug, Default)]
struct Pace {
    polled_at: u64,
    countdown: i64,
    /// The thread's processor time from which the run is charged.
    charged_from: Option<u64>,
}

/// What a machine keeps of the programs of its object, each by its place there.
#[derive(Debug)]
pub(crate) struct Watch {
    names: Vec<String>,
    /// The word that each one's [`Import::Control`](kopsc_platform::Import::Control) points to.
    words: Pages,
    /// Whether a cancellation stops it.
    stops: Vec<bool>,
    share_a_heap: bool,
    limit_ns: u64,
    /// The polls that may pass, if a test counts them.
    polls_left: Option<u64>,
    pace: Pace,
    is_wary: bool,
    pub ending: Ending,
    pub cancellations: u64,
}

impl Watch {
    pub fn new(object: &Object) -> io::Result<Self> {
        let programs = object.programs.iter();
        let mut watch = Self {
            names: programs.clone().map(|program| program.name.clone()).collect(),
            words: Pages::new(8 * object.programs.len())?,
            stops: programs.map(|it| it.hook.is_none_or(|it| it.stops_when_cancelled())).collect(),
            share_a_heap: object.heap.is_some(),
            limit_ns: 0,
            polls_left: None,
            pace: Pace::default(),
            is_wary: true,
            ending: Ending::Returned,
            cancellations: 0,
        };
        watch.set_limit(DEFAULT_TIME_LIMIT);
        Ok(watch)
    }

    pub fn place_of(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|other| other == name)
    }

    pub fn name(&self, program: usize) -> &str {
        &self.names[program]
    }

    pub fn control(&self, program: usize) -> Option<*mut u8> {
        (program < self.names.len()).then(|| self.words.at(8 * program))
    }

    /// The inverse of [`control`](Self::control).
    pub fn program_at(&self, control: u64) -> usize {
        (control as usize - self.words.at(0).addr()) / 8
    }

    pub fn is_stopped(&self, program: usize) -> bool {
        i64::from_ne_bytes(self.words.read(8 * program)) < 0
    }

    pub fn limit_ns(&self) -> u64 {
        self.limit_ns
    }

    pub fn set_limit(&mut self, limit: Duration) {
        self.limit_ns = limit.as_nanos().min(1 << 62) as u64;
        self.publish_quantum();
    }

    pub fn set_stops(&mut self, stops: bool) {
        self.stops.fill(stops);
    }

    pub fn count_polls(&mut self, polls_left: Option<u64>) {
        self.polls_left = polls_left;
        self.publish_quantum();
    }

    /// A unit of work takes about a nanosecond, and a hundred times as long if it waits for memory.
    fn quantum(&self) -> i64 {
        if self.polls_left.is_some() {
            0
        } else {
            let whole = (self.limit_ns / 64).min(QUANTUM);
            (whole / if self.is_wary { WARY_PART } else { 1 }).max(LEAST_QUANTUM) as i64
        }
    }

    pub fn set_wary(&mut self, is_wary: bool) {
        if std::mem::replace(&mut self.is_wary, is_wary) != is_wary {
            self.publish_quantum();
        }
    }

    fn publish_quantum(&mut self) {
        for program in 0..self.names.len() {
            if !self.is_stopped(program) {
                self.words.write(8 * program, &self.quantum().to_ne_bytes());
            }
        }
    }

    /// If a test counts polls, counts one and says whether it cancels the run.
    pub fn counted_poll(&mut self) -> Option<bool> {
        let left = self.polls_left?.checked_sub(1);
        match left {
            Some(_) => self.polls_left = left,
            None => self.count_polls(None),
        }
        Some(left.is_none())
    }

    /// The next countdown, unless the run has had its time. `deadline` is the run's own, and says
    /// when that can next be so.
    pub fn poll(&mut self, deadline: &mut u64) -> Option<i64> {
        if let Some(cancels) = self.counted_poll() {
            return (!cancels).then_some(0);
        }
        let (now, step) = (clock(CLOCK_MONOTONIC), self.limit_ns / STEPS);
        if *deadline == 0 {
            *deadline = now + step;
            self.pace = Pace { polled_at: now, countdown: self.quantum() / 8, charged_from: None };
            return Some(self.pace.countdown);
        }
        if now >= *deadline {
            let spent = clock(CLOCK_THREAD_CPUTIME_ID);
            let charged = spent - *self.pace.charged_from.get_or_insert(spent);
            *deadline = now + self.limit_ns.checked_sub(charged)?;
        }
        // Work that touches new pages is far slower than its weight says.
        let took = now - std::mem::replace(&mut self.pace.polled_at, now);
        let scaled = (self.pace.countdown as u64).saturating_mul(step) / took.max(1);
        self.set_wary(scaled < QUANTUM);
        self.pace.countdown = scaled.clamp(LEAST_QUANTUM, self.quantum() as u64) as i64;
        Some(self.pace.countdown)
    }

    /// Notes that a run was cancelled. `program` is `None` for one that the object does not have.
    pub fn cancelled(&mut self, program: Option<usize>, point: Point) {
        self.ending = Ending::Cancelled(point);
        self.cancellations += 1;
        if let Some(program) = program.filter(|&program| self.stops[program]) {
            let stopped =
                if self.share_a_heap { 0..self.names.len() } else { program..program + 1 };
            stopped.for_each(|program| self.words.write(8 * program, &(-1_i64).to_ne_bytes()));
        }
    }
}
