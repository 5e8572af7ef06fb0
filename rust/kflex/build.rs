//! Turns the allocator and the locks of `kflex.h` into assembly, so that programs in Rust and C, and
//! the processes that share their heaps, all run one implementation.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=src/heap.c");
    println!("cargo::rerun-if-changed=../../include");
    println!("cargo::rerun-if-env-changed=CLANG");
    if env::var_os("CARGO_FEATURE_HEAP").is_none() {
        return Ok(());
    }
    let flags =
        ["--target=bpfel", "-mcpu=v3", "-O2", "-Wall", "-Werror", "-fno-addrsig", "-S", "-o-"];
    let run = |clang: &String| {
        Command::new(clang).args(flags).args(["-I../../include", "src/heap.c"]).output().ok()
    };
    let usual = ["clang-19", "clang"].map(String::from).to_vec();
    let names = env::var("CLANG").map_or(usual, |name| vec![name]);
    let output = names.iter().find_map(run).ok_or_else(|| {
        format!("the feature `heap` needs {}; install it, or set `CLANG`", names.join(" or "))
    })?;
    if !output.status.success() {
        return Err(format!("clang has failed: {}", String::from_utf8_lossy(&output.stderr)));
    }
    // The program's own code is in the same file, with labels of the same names.
    let text = String::from_utf8_lossy(&output.stdout).replace(".LBB", "LBB");
    let text = text.replace("LBB", ".Lkflex_block").replace(".Lfunc_", ".Lkflex_function_");
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(".file"));
    let path = Path::new(&env::var_os("OUT_DIR").ok_or("run this through Cargo")?).join("heap.s");
    let text = String::from_iter(lines.flat_map(|line| [line, "\n"]));
    fs::write(&path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))
}
