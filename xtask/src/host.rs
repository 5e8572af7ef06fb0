//! The workspace, and the programs of the machine that it is on.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The root of the repository.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Cargo's folder for what it builds.
pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Finds a program on the PATH, or among the administrator's.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// Finds a program that the Debian package `package` provides.
pub fn program(name: &str, package: &str) -> Result<PathBuf> {
    on_path(name).with_context(|| format!("`{name}` is missing; Debian has it in `{package}`"))
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed ({}):\n{}", output.status, errors.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Cargo, in the workspace.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace());
    cargo
}

/// Builds the `kopsc` command in the profile of this program, and returns its path.
pub fn build_kopsc() -> Result<PathBuf> {
    // Asking for a test gives each crate the features that `make test` does, so that none is built twice.
    let for_tests = ["test", "--no-run", "--workspace", "--test=cli"];
    let mut cargo = cargo();
    cargo.args(if cfg!(debug_assertions) { &for_tests[..] } else { &["build", "--release"] });
    let messages = output(cargo.arg("--message-format=json-render-diagnostics"))?;
    let messages = messages.lines().filter_map(|line| line.parse::<serde_json::Value>().ok());
    let mut built = messages.filter(|message| message["target"]["name"] == "kopsc");
    let path = built.find_map(|message| message["executable"].as_str().map(PathBuf::from));
    path.context("cargo built no `kopsc` command")
}

/// Copies a program for a guest. Its debugging information would take most of a small one's memory.
pub fn copy_stripped(from: &Path, to: &Path) -> Result<()> {
    let mut strip = Command::new(program("llvm-strip-19", "llvm-19")?);
    output(strip.arg("--strip-debug").arg(from).arg("-o").arg(to)).map(drop)
}

/// Makes `folder` with `fill`, unless it exists. It appears whole or not at all, so an interrupted
/// or concurrent task never sees half of it.
pub fn make_once(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    let parent = folder.parent().context("the folder has no parent")?;
    std::fs::create_dir_all(parent).with_context(|| parent.display().to_string())?;
    let draft = tempfile::Builder::new().prefix("draft").tempdir_in(parent)?;
    fill(draft.path())?;
    match std::fs::rename(draft.path(), folder) {
        Err(error) if !folder.exists() => Err(error).context(folder.display().to_string()),
        _ => Ok(()),
    }
}
