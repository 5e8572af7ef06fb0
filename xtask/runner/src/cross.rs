//! Builds a command of this workspace for another architecture.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kopsc_platform::Arch;

/// Changes to the `dev` profile. These commands do little, so the build is what must be quick. Only
/// a kernel's BTF is much work to read. A profile of their own would build every macro again.
const PROFILE: [&str; 4] =
    ["opt-level=0", "debug=false", "strip=true", "package.kopsc-btf.opt-level=1"];

/// Builds the command that has its package's name, and returns its path.
pub fn build(package: &str, arch: Arch) -> Result<PathBuf> {
    let target = format!("{arch}-unknown-linux-gnu");
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo.args(["build", "--quiet", "--package", package, "--target", &target]);
    cargo.arg(format!("--config=target.{target}.linker='{arch}-linux-gnu-gcc'"));
    cargo.args(PROFILE.map(|setting| format!("--config=profile.dev.{setting}")));
    let output = cargo.arg("--message-format=json-render-diagnostics").output();
    let output = output.context("cannot run cargo")?;
    ensure!(
        output.status.success(),
        "cannot build {package} for {arch}, for which `make test` installs the tools:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    let messages = String::from_utf8_lossy(&output.stdout);
    let messages = messages.lines().filter_map(|line| line.parse::<serde_json::Value>().ok());
    let mut built =
        messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    built.next_back().with_context(|| format!("cargo built no `{package}` command"))
}
