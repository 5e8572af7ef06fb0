//! Compiles the benchmarks' C, and keeps the results until a source or a flag changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::case::Case;
use crate::host;

pub struct Clang {
    program: PathBuf,
    pub version: String,
    /// Where the results go.
    pub cache: PathBuf,
    /// Whether a warning is an error, as it is in this repository's own programs.
    strict: bool,
}

impl Clang {
    pub fn new(cache: PathBuf, strict: bool) -> Result<Self> {
        let program = host::program("clang-19", "clang-19")
            .or_else(|_| host::program("clang", "clang-19"))?;
        let version = host::output(Command::new(&program).arg("-dumpversion"))?.trim().into();
        fs::create_dir_all(&cache).with_context(|| cache.display().to_string())?;
        Ok(Self { program, version, cache, strict })
    }

    /// Writes a file into the cache. One that is already right keeps its time.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<PathBuf> {
        let path = self.cache.join(name);
        if !fs::read(&path).is_ok_and(|old| old == contents) {
            fs::write(&path, contents).with_context(|| path.display().to_string())?;
        }
        Ok(path)
    }

    /// Compiles a case to bytecode, for clang's own `-mcpu` unless one is given.
    pub fn bytecode(&self, case: &Case, bpf_cpu: Option<&str>) -> Result<PathBuf> {
        let mcpu = bpf_cpu.map(|cpu| format!("-mcpu={cpu}"));
        let flags = ["-O2", "-g", "-target", "bpf"].into_iter().chain(mcpu.as_deref());
        self.compile(&case.source, &format!("{}.bpf.o", case.name), &Vec::from_iter(flags))
    }

    /// Compiles `source` to the object `name` in the cache, and returns its path.
    pub fn compile(&self, source: &Path, name: &str, flags: &[&str]) -> Result<PathBuf> {
        let object = self.cache.join(name);
        let (rule, stamp) = (object.with_extension("d"), object.with_extension("command"));
        let mut command = Command::new(&self.program);
        command.args(flags).args(if self.strict { &["-Wall", "-Werror"][..] } else { &[] });
        command.arg("-I").arg(host::workspace().join("include"));
        // Debian keeps <asm/types.h> where clang looks only when it compiles for the host.
        command.args([
            "-idirafter",
            "/usr/include/x86_64-linux-gnu",
            "-MD",
            "-MT",
            "object",
            "-MF",
        ]);
        command.arg(&rule).arg("-c").arg(source).arg("-o").arg(&object);
        let line = format!("{} {command:?}\n", self.version);
        let is_same = fs::read_to_string(&stamp).is_ok_and(|old| old == line);
        if !is_same || is_newest(&object, &rule) != Some(true) {
            fs::write(&stamp, "")?;
            host::output(&mut command)?;
            fs::write(&stamp, line)?;
        }
        Ok(object)
    }
}

/// Whether `object` is newer than every file that its make rule names.
fn is_newest(object: &Path, rule: &Path) -> Option<bool> {
    let changed = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let (built, rule) = (changed(object)?, fs::read_to_string(rule).ok()?);
    let rule = rule.replace("\\\n", " ").replace("\\ ", "\0");
    let mut sources = rule.split_whitespace().skip(1).map(|word| word.replace('\0', " "));
    Some(sources.all(|source| changed(source.as_ref()).is_some_and(|time| time < built)))
}
