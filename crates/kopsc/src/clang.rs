//! Runs clang on C input. Its own messages go to standard error.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{InputError, header};

/// What clang is told, beyond `-O2 -g -target bpf -mcpu=v3` and where `kflex.h` is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Clang {
    /// The values of `-I`.
    pub include_folders: Vec<PathBuf>,
    /// The values of `-D`, each `NAME` or `NAME=VALUE`.
    pub macros: Vec<OsString>,
}

impl Clang {
    /// The first of these on the `PATH` is run.
    pub const NAMES: [&str; 5] = ["clang", "clang-19", "clang-20", "clang-21", "clang-22"];

    /// Whether a path is that of a C file.
    pub fn takes(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "c") && path.is_file()
    }

    /// The eBPF object of a C file.
    pub fn compile(&self, path: &Path) -> Result<Vec<u8>, InputError> {
        Ok(self.run(&["-c", "-o", "-"], path)?.0)
    }

    /// A C file and all that it includes, but for the headers that kopsc carries.
    pub fn sources(&self, path: &Path) -> Result<Vec<PathBuf>, InputError> {
        let (rule, own) = self.run(&["-M", "-w", "-MT", "rule"], path)?;
        let is_own = |path: &PathBuf| own.as_ref().is_some_and(|own| path.starts_with(own));
        Ok(words(&rule).into_iter().skip(1).filter(|path| !is_own(path)).collect())
    }

    /// Gives clang's output, and the folder in which kopsc's headers were.
    fn run(&self, action: &[&str], path: &Path) -> Result<(Vec<u8>, Option<PathBuf>), InputError> {
        let headers = header::write_out();
        let folder = headers.as_ref().ok().map(|folder| folder.path());
        for name in Self::NAMES {
            let mut command = self.command(name, folder);
            let output = command.args(action).arg(operand(path)).stdin(Stdio::null()).output();
            match output.inspect(|output| pass_on(&output.stderr, folder)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
                Ok(output) if output.status.success() => {
                    return Ok((output.stdout, folder.map(Into::into)));
                }
                Ok(_) => {
                    return Err(headers.map_or_else(InputError::NoHeaders, |_| InputError::Clang));
                }
            }
        }
        Err(InputError::NoClang)
    }

    fn command(&self, name: &str, headers: Option<&Path>) -> Command {
        let mut command = Command::new(name);
        command.args(["-O2", "-g", "-target", "bpf", "-mcpu=v3", "-fdebug-compilation-dir=."]);
        for folder in &self.include_folders {
            command.arg("-I").arg(operand(folder));
        }
        for definition in &self.macros {
            command.arg(OsString::from_iter(["--define-macro=".as_ref(), definition.as_os_str()]));
        }
        if let Some(folder) = headers {
            // The object must not depend on the folder's random name.
            let renaming = ["-fdebug-prefix-map=".as_ref(), folder.as_os_str(), "=".as_ref()];
            let renaming = renaming.into_iter().chain([header::FOLDER.as_ref()]);
            command.arg("-isystem").arg(folder).arg(OsString::from_iter(renaming));
        }
        // Debian keeps <asm/types.h> where clang looks only when it compiles for the host.
        command.arg("-idirafter").arg(format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH));
        command
    }
}

/// clang reads a leading `-` as an option, `@` as a file of options and `=` as its system root.
fn operand(path: &Path) -> PathBuf {
    let is_special =
        path.as_os_str().as_encoded_bytes().first().is_some_and(|c| b"-@=".contains(c));
    if is_special { Path::new(".").join(path) } else { path.into() }
}

/// The messages quote the source, and those of several files must not mix.
fn pass_on(messages: &[u8], headers: Option<&Path>) {
    let headers = headers.and_then(Path::to_str).unwrap_or(header::FOLDER);
    let mut out = io::stderr().lock();
    for line in String::from_utf8_lossy(messages).replace(headers, header::FOLDER).lines() {
        let _ = writeln!(out, "{}", crate::printable(line));
    }
}

/// Those of a rule of make, as clang escapes them.
fn words(mut rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    while let [first, rest @ ..] = rule {
        let (byte, length) = match (first, rest.first()) {
            (b'\\', Some(&next @ (b' ' | b'#'))) | (b'$', Some(&next @ b'$')) => (Some(next), 2),
            (b'\\', Some(b'\n')) | (b' ' | b'\n', _) => (None, 1),
            _ => (Some(*first), 1),
        };
        match byte {
            Some(byte) => words.last_mut().expect("there is a word").push(byte),
            None => words.push(Vec::new()),
        }
        rule = &rule[length..];
    }
    words
        .into_iter()
        .filter(|word| !word.is_empty())
        .map(|it| OsString::from_vec(it).into())
        .collect()
}
