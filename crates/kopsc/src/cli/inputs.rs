//! From files, folders and `@list`s to the files to check.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use goblin::elf::header::{EM_BPF, EM_NONE, header64};

use super::common::note;
use super::config::Config;
use super::{paths, text_file};

/// A file to check, or a folder or a list with the reason why it gave none.
#[derive(Debug)]
pub struct Input {
    pub path: PathBuf,
    pub problem: Option<String>,
}

impl Input {
    fn bad(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: Some(problem.to_string()) }
    }
}

/// One of several parts of the inputs. A file's part depends on its own name alone.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = |(index, count): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text.split_once('/').and_then(numbers);
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("expected I/N with I from 1 to N, such as 2/4")
    }
}

impl Shard {
    pub fn holds(self, input: &Input) -> bool {
        let name = paths::local(&input.path);
        paths::stable_hash(&[name.as_os_str().as_bytes()]) % self.count + 1 == self.index
    }
}

/// The inputs in the order given, each once. A folder's go by name.
pub fn expand(arguments: &[PathBuf], config: &Config) -> Vec<Input> {
    let mut found = Vec::new();
    for argument in arguments {
        let Some(list) = argument.as_os_str().as_bytes().strip_prefix(b"@") else {
            add(argument, config, &mut found);
            continue;
        };
        match text_file::entries(OsStr::from_bytes(list).as_ref()) {
            Err(error) => found.push(Input::bad(argument, error)),
            Ok(entries) => {
                entries.iter().for_each(|(_, path)| add(path.as_ref(), config, &mut found))
            }
        }
    }
    // Behind a link, `..` can lead two paths that look alike to different files.
    let mut seen = HashSet::new();
    found.retain(|input| seen.insert((paths::local(&input.path), input.path.canonicalize().ok())));
    found
}

fn add(path: &Path, config: &Config, found: &mut Vec<Input>) {
    if config.excludes(path) {
        return note(format!("{} excludes {}", config.path.display(), path.display()));
    }
    if !path.is_dir() {
        return found.push(Input { path: path.into(), problem: None });
    }
    let before = found.len();
    if !search(path, config, found) && found.len() == before {
        found.push(Input::bad(path, "this folder holds no eBPF object named `*.o`"));
    }
}

/// Follows no link to a folder, so that it ends. Tells whether it left anything out as excluded.
fn search(folder: &Path, config: &Config, found: &mut Vec<Input>) -> bool {
    let mut entries = match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(error) => {
            found.push(Input::bad(folder, error));
            return false;
        }
    };
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut has_excluded = false;
    for entry in entries {
        let (path, is_folder) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
        if !(is_folder || path.extension().is_some_and(|e| e == "o") && path.is_file()) {
            continue;
        }
        if config.excludes(&path) {
            has_excluded = true;
        } else if is_folder {
            has_excluded |= search(&path, config, found);
        } else if !is_for_another_machine(&path) {
            found.push(Input { path, problem: None });
        }
    }
    has_excluded
}

/// A build folder has host objects too. A damaged file is not one of them, and is reported.
pub fn is_for_another_machine(path: &Path) -> bool {
    let mut header = [0; header64::SIZEOF_EHDR];
    path.is_file()
        && fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && goblin::elf::Elf::parse_header(&header)
            .is_ok_and(|header| ![EM_BPF, EM_NONE].contains(&header.e_machine))
}
