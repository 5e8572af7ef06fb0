//! The verdict and verification time of this machine's kernel.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kopsc::ProgramReport;

use super::Answer;
use crate::libbpf::{self, OpenObject};

/// Fails if no program could be loaded.
#[allow(unsafe_code)]
pub fn prepare() -> Result<()> {
    // SAFETY: it has no preconditions.
    ensure!(unsafe { libc::geteuid() } == 0, "loading programs needs root");
    libbpf::silence()
}

/// Loads one program of an object, alone, up to `rounds` times. A rejection has no time: one that
/// uses up the kernel's budget would flatter kopsc.
pub fn verify(file: &[u8], program: &ProgramReport, rounds: u32) -> Answer {
    let mut least = Duration::MAX;
    for _ in 0..rounds {
        match load(file, program) {
            Ok(time) => least = least.min(time),
            Err(error) => return Answer::Absent(format!("{error:#}")),
        }
    }
    Answer::Accepted(least)
}

fn load(file: &[u8], program: &ProgramReport) -> Result<Duration> {
    let mut object = OpenObject::new(file.to_vec())?;
    object.fill_in_sizes()?;
    object.pick(&program.name, &program.section)?;
    let loaded = object.load();
    match (loaded, statistics(&object.log())) {
        (Ok(()), Some((_, time))) => Ok(time),
        (Ok(()), None) => bail!("the kernel's log has no verification time"),
        (Err(_), Some((complaint, _))) if !complaint.is_empty() => {
            bail!("rejected: {}", complaint.lines().next_back().unwrap_or_default())
        }
        (Err(error), _) => Err(error.context("libbpf cannot load it")),
    }
}

/// What a log says before the verification time, and that time.
fn statistics(log: &str) -> Option<(&str, Duration)> {
    let (before, after) = log.rsplit_once("verification time ")?;
    Some((before, Duration::from_micros(after.split_once(" usec")?.0.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::{Duration, statistics};

    #[test]
    fn the_time_is_taken_from_the_log() {
        let log = "R0 !read_ok\nverification time 41 usec\nstack depth 0\nprocessed 1 insns";
        assert_eq!(statistics(log), Some(("R0 !read_ok\n", Duration::from_micros(41))));
        assert_eq!(statistics("processed 1 insns"), None);
    }
}
