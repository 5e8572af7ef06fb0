//! PREVAIL's verdict and time, from one process for each program.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use kopsc::{ProgramReport, printable};

use super::Answer;
use crate::{child, host};

const LIMIT: Duration = Duration::from_secs(15);
const INSTALL: &str = "cargo install prevail --version 0.2.6 --locked";

pub struct Prevail(PathBuf);

impl Prevail {
    /// One that is named must be there. Otherwise the task goes on without.
    pub fn find(named: Option<&Path>) -> Result<Option<Self>> {
        let Some(path) = named.map(Path::to_owned).or_else(|| host::on_path("prevail")) else {
            eprintln!("note: PREVAIL is left out, since it is not on the PATH; run `{INSTALL}`");
            return Ok(None);
        };
        let version = host::output(Command::new(&path).arg("--version"));
        let version = version.with_context(|| format!("`{INSTALL}` installs PREVAIL"))?;
        println!("PREVAIL is {}.", printable(version.trim()));
        Ok(Some(Self(path)))
    }

    pub fn verify(&self, object: &Path, program: &ProgramReport) -> Result<Answer> {
        let mut command = Command::new(&self.0);
        command.arg("--termination").arg(format!("--section={}", program.section));
        command.arg(format!("--function={}", program.name)).arg("--").arg(object);
        let done = child::run(&mut command, LIMIT)?;
        Ok(match done.status {
            None => Answer::OutOfTime(LIMIT),
            Some(status) if status.success() => Answer::Accepted(done.wall),
            Some(status) if status.code() == Some(1) => Answer::Rejected(done.wall),
            Some(status) => Answer::Absent(status.to_string()),
        })
    }
}
