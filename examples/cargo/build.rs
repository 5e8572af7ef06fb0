//! Compiles the filter with the `kopsc` command. `KOPSC` names another than that on the `PATH`, and
//! `KOPSC_KERNEL` the root of another kernel than the running one.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let (module, depfile) = (folder.join("filter.ko"), folder.join("filter.d"));
    let mut kopsc = Command::new(setting("KOPSC").unwrap_or("kopsc".into()));
    kopsc.arg("../make/filter.c").arg("-o").arg(module).arg("--depfile").arg(&depfile);
    kopsc.args(["--target", &env::var("CARGO_CFG_TARGET_ARCH")?]);
    kopsc.args(setting("KOPSC_KERNEL").map(|root| format!("--kernel={root}")));
    if !kopsc.status().map_err(|error| format!("cannot run kopsc: {error}"))?.success() {
        return Err("kopsc has not compiled the filter".into());
    }
    // Each source has a line of its own, which starts with two spaces.
    for source in fs::read_to_string(depfile)?.lines().filter_map(|line| line.strip_prefix("  ")) {
        let source = source.trim_end_matches(" \\").replace('\\', "").replace("$$", "$");
        println!("cargo::rerun-if-changed={source}");
    }
    Ok(())
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}
