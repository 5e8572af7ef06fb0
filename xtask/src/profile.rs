//! Writes the built-in kernel profile from the test kernel.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::host;
use crate::kernel::{Args, Kernel};

const FILE: &str = "crates/platform/src/profile.json";

pub fn run(args: &Args) -> Result<ExitCode> {
    let profile = kopsc::kernel::profile(&Kernel::get(args)?.root)?;
    let json = serde_json::to_string_pretty(&profile)? + "\n";
    std::fs::write(host::workspace().join(FILE), json).context(FILE)?;
    eprintln!("wrote {FILE} for Linux {}", profile.release);
    Ok(ExitCode::SUCCESS)
}
