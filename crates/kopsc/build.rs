//! Lists the pages in `docs/errors` and the sources of the kernel modules, so that the binary holds
//! them and a new one needs no Rust.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let page = |name: &str| {
        let (code, text) = (name.strip_suffix(".md")?, included("docs/errors", name));
        Some(format!("Page {{ code: {code:?}, text: {text} }}"))
    };
    write("pages.rs", &list("docs/errors", page)?)?;
    write("loader.rs", &sources("loader")?)?;
    let optional = |name: &str| {
        let files = sources(&format!("modules/{name}")).ok()?;
        Some(format!("({:?}, {files})", name.strip_prefix("kops_")?))
    };
    write("optional.rs", &list("modules", optional)?)
}

/// Without what a build in that folder has left there.
fn sources(folder: &str) -> io::Result<String> {
    list(folder, |name| {
        let is_code = matches!(name.split_once('.'), Some((_, "c" | "h")));
        let is_source = is_code || ["Kbuild", "dkms.conf", "LICENSE-GPL"].contains(&name);
        is_source.then(|| format!("({name:?}, {})", included(folder, name)))
    })
}

/// A slice with an element for some of the names in a folder of the workspace.
fn list(folder: &str, element: impl Fn(&str) -> Option<String>) -> io::Result<String> {
    let folder = format!("../../{folder}");
    println!("cargo::rerun-if-changed={folder}");
    let mut elements = Vec::new();
    for entry in fs::read_dir(folder)? {
        elements.extend(entry?.file_name().to_str().and_then(&element));
    }
    elements.sort();
    Ok(format!("&[\n{}]", elements.join(",\n")))
}

fn included(folder: &str, name: &str) -> String {
    let path = format!("/../../{folder}/{name}");
    format!("include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))")
}

fn write(name: &str, text: &str) -> io::Result<()> {
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&out).join(name), text)
}
