//! One `kopsc check`, as a process of its own.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::child::{self, Finished};

const LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub wall: Duration,
    pub cpu: Duration,
    peak_bytes: u64,
}

impl Cost {
    pub fn mebibytes(self) -> f64 {
        self.peak_bytes as f64 / f64::from(1 << 20)
    }

    /// How many times another's time and memory this is.
    pub fn over(self, other: Self) -> [f64; 2] {
        [self.cpu.div_duration_f64(other.cpu), self.mebibytes() / other.mebibytes()]
    }
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    /// With kopsc's reason.
    Refused(String),
    /// It crashed, or ran out of time.
    Failed(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted => write!(f, "accepted"),
            Self::Refused(reason) | Self::Failed(reason) => write!(f, "{reason}"),
        }
    }
}

pub struct Kopsc(pub PathBuf);

impl Kopsc {
    /// The least cost of some rounds.
    pub fn check(&self, object: &Path, rounds: u32) -> Result<(Cost, Outcome)> {
        let mut command = Command::new(&self.0);
        command.args(["check", "--format=json", "-j2", "--"]).arg(object);
        let mut cost = Cost { wall: Duration::MAX, cpu: Duration::MAX, peak_bytes: u64::MAX };
        let mut last = Outcome::Failed("it was not run".into());
        for _ in 0..rounds {
            let done = child::run(&mut command, LIMIT)?;
            cost.wall = cost.wall.min(done.wall);
            cost.cpu = cost.cpu.min(done.cpu);
            cost.peak_bytes = cost.peak_bytes.min(done.peak_bytes);
            last = outcome(&done);
            if let Outcome::Failed(_) = last {
                break;
            }
        }
        Ok((cost, last))
    }
}

fn outcome(done: &Finished) -> Outcome {
    let Some(status) = done.status else {
        return Outcome::Failed(format!("no answer in {LIMIT:?}"));
    };
    let report: Value = done.output.parse().unwrap_or_default();
    let (object, program) = (&report["objects"][0], &report["objects"][0]["programs"][0]);
    match object["error"].as_str().or(program["diagnostics"][0]["message"].as_str()) {
        _ if status.success() && program["verdict"] == "accepted" => Outcome::Accepted,
        Some(reason) if matches!(status.code(), Some(1 | 2)) => Outcome::Refused(reason.into()),
        _ => Outcome::Failed(format!("no report ({status})")),
    }
}
