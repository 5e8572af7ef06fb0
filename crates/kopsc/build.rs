//! Lists the pages in `docs/errors`, so that the binary holds them and a new one needs no Rust.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = "../../docs/errors";
    println!("cargo::rerun-if-changed={folder}");
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if let Some(code) = name.to_str().and_then(|name| name.strip_suffix(".md")) {
            let path = format!("/{folder}/{code}.md");
            let text = format!("include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))");
            entries.push(format!("Page {{ code: {code:?}, text: {text} }},\n"));
        }
    }
    entries.sort();
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&out).join("pages.rs"), format!("&[\n{}]", entries.concat()))
}
