//! Makes and removes the pins that a record lists.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::bpf::{self, Kind};
use super::error::Doing;
use super::record::Record;
use super::{LoadError, Pinned};

/// A pin is made here and renamed, to take the place of another at once. No object's pin has this name.
const DRAFT: &str = "~draft";

/// A folder for pins, in the form in which records have it.
pub fn absolute(folder: &Path) -> Result<PathBuf, LoadError> {
    let folder = std::path::absolute(folder).doing("find the folder for pins")?;
    folder.to_str().ok_or_else(|| LoadError::NotText(folder.clone()))?;
    Ok(folder)
}

/// What is to be made for a folder to exist, outermost first.
fn missing_folders(folder: &Path) -> Result<Vec<PathBuf>, LoadError> {
    let mut missing =
        Vec::from_iter(folder.ancestors().take_while(|it| !it.exists()).map(PathBuf::from));
    missing.reverse();
    let existing = missing.first().and_then(|first| first.parent()).unwrap_or(folder);
    match bpf::is_bpffs(existing).doing(format_args!("examine {}", existing.display()))? {
        true => Ok(missing),
        false => Err(LoadError::NotBpffs(folder.into())),
    }
}

impl Record {
    /// Checks that its pins are free or the predecessor's, and notes the folders that they need.
    pub fn claim(&mut self, predecessor: Option<&Self>) -> Result<(), LoadError> {
        let parents = self.pins().filter_map(|(pinned, _)| pinned.pin.parent());
        let (mut taken, mut folders) = (HashSet::new(), self.folders.clone());
        for folder in
            self.loaded.pin.as_deref().into_iter().chain(parents).filter(|&it| taken.insert(it))
        {
            folders.extend(missing_folders(folder)?);
        }
        for (Pinned { pin, .. }, _) in self.pins() {
            let mut olds = predecessor.into_iter().flat_map(Self::pins);
            if !taken.insert(pin) {
                return Err(LoadError::PinTwice(pin.clone()));
            } else if pin.symlink_metadata().is_ok()
                && !olds.any(|(old, kind)| old.pin == *pin && old.is_in_place(kind))
            {
                return Err(LoadError::PinTaken(pin.clone()));
            }
        }
        folders.sort();
        folders.dedup();
        self.folders = folders;
        Ok(())
    }

    /// Makes those of its pins that are not in place. With `overwrites` they take the places of others.
    pub fn pin(&self, overwrites: bool) -> Result<(), LoadError> {
        for folder in &self.folders {
            let note =
                if folder.to_string_lossy().contains('.') { " (bpffs forbids dots)" } else { "" };
            fs::create_dir_all(folder).map_err(|error| LoadError::System {
                action: format!("make {}{note}", folder.display()),
                error,
            })?;
        }
        let draft = self.draft().filter(|_| overwrites);
        let mut missing = self.pins().filter(|(pinned, kind)| !pinned.is_in_place(*kind));
        missing.try_for_each(|(pinned, kind)| pinned.make(kind, draft.as_deref()))
    }

    fn draft(&self) -> Option<PathBuf> {
        self.loaded.pin.as_ref().map(|folder| folder.join(DRAFT))
    }

    /// Removes the pin that a killed replacement has made but not yet renamed, if there is one.
    pub fn discard_draft(&self) {
        self.draft().iter().for_each(|draft| _ = fs::remove_file(draft));
    }

    /// Removes the pins that are still its own and none of the `others`', and the folders that are
    /// then empty.
    pub fn unpin(&self, others: &[&Self]) -> Result<(), LoadError> {
        let is_shared = |own: &Pinned| {
            let mut pins = others.iter().flat_map(|other| other.pins());
            pins.any(|(other, _)| (&other.pin, other.id) == (&own.pin, own.id))
        };
        self.pins()
            .rev()
            .filter(|(it, _)| !is_shared(it))
            .try_for_each(|(it, kind)| it.remove(kind))?;
        self.discard_draft();
        // A folder that holds something else stays.
        self.folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
        Ok(())
    }
}

impl Pinned {
    /// Whether its pin exists, and has not been replaced by something else.
    pub(super) fn is_in_place(&self, kind: Kind) -> bool {
        let is_same = |fd: OwnedFd| -> io::Result<bool> {
            Ok(kind.is_of(&fd)? && bpf::type_and_id(&fd)?.1 == self.id)
        };
        bpf::pinned(&self.pin).ok().flatten().is_some_and(|fd| is_same(fd).unwrap_or(false))
    }

    pub(super) fn make(&self, kind: Kind, draft: Option<&Path>) -> Result<(), LoadError> {
        let make = || {
            let fd = kind.by_id(self.id)?.ok_or(io::ErrorKind::NotFound)?;
            match draft.filter(|_| self.pin.symlink_metadata().is_ok()) {
                Some(draft) => bpf::pin(&fd, draft).and_then(|()| fs::rename(draft, &self.pin)),
                None => bpf::pin(&fd, &self.pin),
            }
        };
        make().doing(format_args!("pin {}", self.pin.display()))
    }

    pub(super) fn remove(&self, kind: Kind) -> Result<(), LoadError> {
        let removed = if self.is_in_place(kind) { fs::remove_file(&self.pin) } else { Ok(()) };
        removed.doing(format_args!("remove {}", self.pin.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_folder_is_refused_and_left_alone() {
        let root = tempfile::tempdir().unwrap();
        let missing = missing_folders(&root.path().join("new"));
        assert!(matches!(missing, Err(LoadError::NotBpffs(_))), "{missing:?}");
        assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
    }
}
