//! `cargo xtask soak`: the tests in guests that take too long for `make test`.

use std::process::ExitCode;

use anyhow::Result;

use crate::host;

pub fn run() -> Result<ExitCode> {
    let mut cargo = host::cargo();
    // The other tests that are ignored are for a guest to run.
    cargo.args(["test", "--workspace", "--test=guest", "--", "--ignored", "--skip=inside_a_guest"]);
    Ok(if cargo.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
