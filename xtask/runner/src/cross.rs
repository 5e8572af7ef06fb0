//! Builds a command of this workspace for another architecture.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kopsc_platform::Arch;

/// Builds a command, and returns its path.
///
/// These commands do little, so the build is what must be quick: only the reading of BTF is
/// optimised. Naming the whole workspace gives each crate the same features for every command, so
/// that it is built only once.
pub fn build(name: &str, arch: Arch) -> Result<PathBuf> {
    build_in("dev", name, arch)
}

/// The same in one of Cargo's profiles. `release` is for a command that has much to do.
pub fn build_in(profile: &str, name: &str, arch: Arch) -> Result<PathBuf> {
    let target = format!("{arch}-unknown-linux-gnu");
    let settings = [
        "profile.dev.opt-level=0".into(),
        "profile.dev.package.kopsc-btf.opt-level=1".into(),
        format!("target.{target}.linker='{arch}-linux-gnu-gcc'"),
        format!("target.{target}.rustflags=['-Cdebuginfo=0', '-Cstrip=symbols']"),
    ];
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo.args(["build", "--quiet", "--workspace", "--bin", name, "--target", &target]);
    cargo.args(["--profile", profile]).args(settings.map(|setting| format!("--config={setting}")));
    let output = cargo.arg("--message-format=json-render-diagnostics").output();
    let output = output.context("cannot run cargo")?;
    ensure!(
        output.status.success(),
        "cannot build {name} for {arch}, for which `make test` installs the tools:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    let messages = String::from_utf8_lossy(&output.stdout);
    let messages = messages.lines().filter_map(|line| line.parse::<serde_json::Value>().ok());
    let mut built =
        messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    built.next_back().with_context(|| format!("cargo built no `{name}` command"))
}
