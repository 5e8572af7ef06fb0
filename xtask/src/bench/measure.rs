//! Times every program on every engine, in interleaved rounds.

use std::io;

use anyhow::{Context, Result};

use super::subject::{Engine, Subject};

/// How long one batch of runs takes. Most batches of this length are not interrupted.
const BATCH_NS: f64 = 1e6;
const TRIAL_RUNS: u32 = 200;

/// One figure for each engine that ran, in the order of [`Engine::ALL`].
pub type Figures = [Option<f64>; 3];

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

/// The median time of a run of each subject in nanoseconds, with the cost of the engine's loop.
pub fn times(subjects: &mut [Subject], rounds: u32) -> Result<Vec<Figures>> {
    let mut all = Vec::new();
    for (index, subject) in subjects.iter_mut().enumerate() {
        for engine in subject.engines() {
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
    let mut figures = vec![[None; 3]; subjects.len()];
    for mut series in all {
        series.samples.sort_by(f64::total_cmp);
        let median = series.samples.get(series.samples.len() / 2).copied();
        figures[series.subject][series.engine as usize] = median;
    }
    Ok(figures)
}
