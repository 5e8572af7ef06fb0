//! The eBPF objects under a folder.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use goblin::elf::Elf;
use goblin::elf::header::{EM_BPF, EM_NONE, header64};

/// A file of this name keeps all that is under its folder away from this machine's kernel.
const NO_KERNEL: &str = ".no-kernel";

pub struct Found {
    pub path: PathBuf,
    /// The top-level folder that it is under, or the searched one if it lies right there.
    pub group: PathBuf,
    pub may_load: bool,
}

pub fn objects(dir: &Path) -> Result<Vec<Found>> {
    let mut paths = Vec::new();
    search(dir, &mut paths)?;
    ensure!(!paths.is_empty(), "this folder holds no eBPF object named `*.o`");
    paths.sort();
    let describe = |path: PathBuf| {
        let top = path.parent().and_then(|folder| folder.strip_prefix(dir).ok()?.iter().next());
        let group = dir.components().map(|part| part.as_os_str()).chain(top).collect();
        let is_marked = |path: &Path| path.ancestors().any(|up| up.join(NO_KERNEL).exists());
        let may_load = !is_marked(&path) && !is_marked(&path.canonicalize()?);
        Ok(Found { path, group, may_load })
    };
    paths.into_iter().map(describe).collect()
}

/// Follows no link to a folder, so that it ends.
fn search(folder: &Path, paths: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            search(&path, paths)?;
        } else if path.extension().is_some_and(|e| e == "o") && path.is_file() && !is_native(&path)
        {
            paths.push(path);
        }
    }
    Ok(())
}

/// Old compilers name no machine in an eBPF object.
fn is_native(path: &Path) -> bool {
    let mut header = [0; header64::SIZEOF_EHDR];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && Elf::parse_header(&header)
            .is_ok_and(|header| ![EM_BPF, EM_NONE].contains(&header.e_machine))
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn objects_are_grouped_and_marks_reach_down() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["a/x.o", "a/x.c", "b/.no-kernel", "b/deep/y.o", "z.o"] {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let seen = |folder: &str| {
            let found = super::objects(&dir.path().join(folder)).unwrap();
            let group =
                |f: &super::Found| f.group.strip_prefix(&dir).unwrap().display().to_string();
            found.iter().map(|f| format!("{} {}", group(f), f.may_load)).collect::<Vec<_>>()
        };
        assert_eq!(seen(""), ["a true", "b false", " true"]);
        assert_eq!(seen("b/deep"), ["b/deep false"]);
    }

    #[test]
    fn only_objects_of_other_machines_are_left_out() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (machine, is_native) in [(0_u16, false), (247, false), (62, true)] {
            let mut header = [0; 64];
            header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
            header[18..20].copy_from_slice(&machine.to_le_bytes());
            fs::write(&file, header).unwrap();
            assert_eq!(super::is_native(file.path()), is_native, "{machine}");
        }
    }
}
