//! The record of what a load has pinned. The loader keeps it as the module's note, and gets it
//! before the first pin is made, so that `unload` can clear a load that was killed half way.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use kopsc_elf::SourceLines;
use serde::{Deserialize, Serialize};

use super::error::Doing;
use super::{CancelStatus, HeapStatus, LoadError, bpf};

/// A module that is in the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loaded {
    /// Its name.
    pub name: String,
    /// The folder of its pins. A module that was inserted but never bound has none.
    pub pin: Option<PathBuf>,
    /// The stub of each program.
    pub programs: Vec<Pinned>,
    /// Its maps.
    pub maps: Vec<Pinned>,
    /// Its heap, which is one of those maps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heap: Option<HeapStatus>,
}

/// A program or a map of a loaded module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pinned {
    /// Its name in the object.
    pub name: String,
    /// The kernel's id for it.
    pub id: u32,
    /// Where it was pinned.
    pub pin: PathBuf,
    /// For a program, how many attachments, links, maps, other pins and descriptors hold it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<usize>,
    /// For a program that can be cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancel: Option<CancelStatus>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub loaded: Loaded,
    /// The folders that the load made, outermost first.
    pub folders: Vec<PathBuf>,
    /// Of each program that can be cancelled.
    pub lines: Vec<Option<SourceLines>>,
}

/// How the kernel names the descriptors of each kind of object.
pub(super) const PROGRAM: &str = "anon_inode:bpf-prog";
pub(super) const MAP: &str = "anon_inode:bpf-map";

pub(super) fn is_of_kind(fd: &OwnedFd, kind: &str) -> io::Result<bool> {
    Ok(fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()))? == Path::new(kind))
}

/// bpffs forbids dots, and a name must not lead out of its folder.
fn file_name(name: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-$".contains(c);
    name.chars().map(|c| if is_plain(c) { c } else { '_' }).collect()
}

impl Record {
    /// Chooses the pins, and checks that they are free. The ids are still to be filled.
    pub fn plan(
        module: &str,
        folder: &Path,
        programs: &[&str],
        maps: &[&str],
    ) -> Result<Self, LoadError> {
        let folder = std::path::absolute(folder).doing("find the folder for pins")?;
        folder.to_str().ok_or_else(|| LoadError::NotText(folder.clone()))?;
        let map_folder = folder.join("maps");
        let deepest = if maps.is_empty() { &folder } else { &map_folder };
        let missing = deepest.ancestors().take_while(|folder| !folder.exists());
        let mut folders: Vec<PathBuf> = missing.map(Into::into).collect();
        folders.reverse();
        let existing = folders.first().and_then(|first| first.parent()).unwrap_or(deepest);
        if !bpf::is_bpffs(existing).doing(format_args!("examine {}", existing.display()))? {
            return Err(LoadError::NotBpffs(folder));
        }
        let mut taken = HashSet::from([deepest.clone()]);
        let mut place = |folder: &Path, name: &str| match folder.join(file_name(name)) {
            pin if !taken.insert(pin.clone()) => Err(LoadError::PinTwice(pin)),
            pin if pin.symlink_metadata().is_ok() => Err(LoadError::PinTaken(pin)),
            pin => Ok(Pinned { name: name.into(), id: 0, pin, users: None, cancel: None }),
        };
        let programs =
            programs.iter().map(|name| place(&folder, name)).collect::<Result<_, _>>()?;
        let maps = maps.iter().map(|name| place(&map_folder, name)).collect::<Result<_, _>>()?;
        let loaded = Loaded { name: module.into(), pin: Some(folder), programs, maps, heap: None };
        Ok(Self { loaded, folders, lines: Vec::new() })
    }

    /// Takes the maps' descriptors and then the programs', so that whoever sees a program finds
    /// its maps.
    pub fn pin(&self, descriptors: &[&OwnedFd]) -> Result<(), LoadError> {
        for folder in &self.folders {
            let note =
                if folder.to_string_lossy().contains('.') { " (bpffs forbids dots)" } else { "" };
            fs::create_dir_all(folder).map_err(|error| LoadError::System {
                action: format!("make {}{note}", folder.display()),
                error,
            })?;
        }
        let mut pins = self.loaded.maps.iter().chain(&self.loaded.programs).zip(descriptors);
        pins.try_for_each(|(Pinned { pin, .. }, fd)| {
            bpf::pin(fd, pin).doing(format_args!("pin {}", pin.display()))
        })
    }

    /// Removes the pins that are still this module's, and the folders that are then empty.
    pub fn unpin(&self) -> Result<(), LoadError> {
        let programs = self.loaded.programs.iter().map(|program| (program, PROGRAM));
        for (pinned, kind) in programs.chain(self.loaded.maps.iter().map(|map| (map, MAP))) {
            if pinned.is_in_place(kind) {
                fs::remove_file(&pinned.pin)
                    .doing(format_args!("remove {}", pinned.pin.display()))?;
            }
        }
        // A folder that holds something else stays.
        self.folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
        Ok(())
    }
}

impl Pinned {
    /// Whether its pin exists, and has not been replaced by something else.
    pub(super) fn is_in_place(&self, kind: &str) -> bool {
        let is_same = |fd: OwnedFd| -> io::Result<bool> {
            Ok(is_of_kind(&fd, kind)? && bpf::type_and_id(&fd)?.1 == self.id)
        };
        bpf::pinned(&self.pin).ok().flatten().is_some_and(|fd| is_same(fd).unwrap_or(false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_in_its_folder_and_has_no_dot() {
        let names = [".rodata.str1.1", "../../x", "/x", "a\n\x1b"].map(file_name);
        assert_eq!(names, ["_rodata_str1_1", "______x", "_x", "a__"]);
    }

    #[test]
    fn an_ordinary_folder_is_refused_and_left_alone() {
        let root = tempfile::tempdir().unwrap();
        let plan = Record::plan("m", &root.path().join("new"), &["p"], &["m"]);
        assert!(matches!(plan, Err(LoadError::NotBpffs(_))), "{plan:?}");
        assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
    }
}
