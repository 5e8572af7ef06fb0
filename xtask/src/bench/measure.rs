//! Times every program on every engine, in interleaved rounds.

use std::io;

use anyhow::{Context, Result};

use super::engine::Engine;
use super::subject::Subject;

/// How long one batch of runs takes. Most batches of this length are not interrupted.
const BATCH_NS: f64 = 1e6;
const TRIAL_RUNS: u32 = 200;

/// Keeps this thread on the CPU that it is on.
#[allow(unsafe_code)]
pub fn pin() -> Result<()> {
    // SAFETY: zeros are an empty set, and the kernel reads only the set.
    let status = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().max(0) as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    (status == 0).then_some(()).ok_or_else(io::Error::last_os_error).context("cannot pin to a CPU")
}

struct Series {
    subject: usize,
    engine: Engine,
    repeat: u32,
    samples: Vec<f64>,
}

/// For each subject and engine, the median time of a run in nanoseconds, with the cost of the
/// engine's loop.
pub fn times(subjects: &mut [Subject], engines: &[Engine], rounds: u32) -> Result<Vec<Vec<f64>>> {
    let mut all: Vec<Series> = Vec::new();
    for (index, subject) in subjects.iter_mut().enumerate() {
        for &engine in engines {
            let engine = subject.stand_in(engine);
            if all.iter().any(|series| (series.subject, series.engine) == (index, engine)) {
                continue;
            }
            let trial = subject.time(engine, TRIAL_RUNS)?.min(subject.time(engine, TRIAL_RUNS)?);
            let repeat = ((BATCH_NS / trial.max(1.0)) as u32).max(2);
            all.push(Series { subject: index, engine, repeat, samples: Vec::new() });
        }
    }
    for round in 0..rounds as usize {
        for group in all.chunk_by_mut(|a, b| a.subject == b.subject) {
            // The engines take turns to go first.
            for turn in 0..group.len() {
                let series = &mut group[(round + turn) % group.len()];
                series.samples.push(subjects[series.subject].time(series.engine, series.repeat)?);
            }
        }
    }
    all.iter_mut().for_each(|series| series.samples.sort_by(f64::total_cmp));
    let row = |group: &[Series]| {
        let median = |&engine| {
            let engine = subjects[group[0].subject].stand_in(engine);
            group
                .iter()
                .find(|series| series.engine == engine)
                .map(|s| s.samples[s.samples.len() / 2])
        };
        engines.iter().filter_map(median).collect()
    };
    Ok(all.chunk_by(|a, b| a.subject == b.subject).map(row).collect())
}
