//! Writes the built-in kernel profile from the test kernel.

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::host;
use crate::kernel::{Args, Kernel};

pub fn run(args: &Args) -> Result<ExitCode> {
    let profile = kopsc::kernel::profile(&Kernel::get(args)?.root)?;
    let file = format!("crates/platform/src/profiles/{}.json", profile.arch);
    let (path, json) =
        (host::workspace().join(&file), serde_json::to_string_pretty(&profile)? + "\n");
    // Writing it makes cargo build nearly everything again.
    if fs::read_to_string(&path).is_ok_and(|old| old == json) {
        eprintln!("{file} describes Linux {} already", profile.release);
    } else {
        fs::write(path, json).with_context(|| file.clone())?;
        eprintln!("wrote {file} for Linux {}", profile.release);
    }
    Ok(ExitCode::SUCCESS)
}
