//! The file systems that this process sees.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::load::attach::about;

const TABLE: &str = "/proc/self/mountinfo";

/// The places where a type of file system is mounted, with a root that starts with `root`.
pub fn points(file_system: &str, root: &str) -> io::Result<Vec<PathBuf>> {
    Ok(parse(&fs::read(TABLE).map_err(about(TABLE))?, file_system, root))
}

fn parse(table: &[u8], file_system: &str, root: &str) -> Vec<PathBuf> {
    let point = |line: &[u8]| {
        let words: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
        let kind = words.iter().skip(6).skip_while(|&&word| word != b"-").nth(1)?;
        let is_wanted = *kind == file_system.as_bytes() && words[3].starts_with(root.as_bytes());
        is_wanted.then(|| unescape(words[4]))
    };
    table.split(|&byte| byte == b'\n').filter_map(point).collect()
}

/// Each backslash starts three octal digits.
fn unescape(word: &[u8]) -> PathBuf {
    let mut parts = word.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// All the folders, or else all the files, in the file systems of a type.
pub fn tree(file_system: &str, wants_folders: bool) -> io::Result<Vec<PathBuf>> {
    let (mut pending, mut found) = (points(file_system, "")?, Vec::new());
    while let Some(folder) = pending.pop() {
        // It may have gone since it was listed.
        let (Ok(own), Ok(entries)) = (folder.metadata(), folder.read_dir()) else { continue };
        for entry in entries.flatten() {
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                found.extend((!wants_folders).then(|| entry.path()));
            } else if entry.metadata().is_ok_and(|inner| inner.dev() == own.dev()) {
                pending.push(entry.path());
            }
        }
        found.extend(wants_folders.then_some(folder));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    #[test]
    fn mount_points_are_picked_by_type_and_root_and_unescaped() {
        let table = b"1 0 0:4 net:[7] /run/a\\040b\\134 rw shared:2 - nsfs nsfs rw\n\
                      2 0 0:4 mnt:[8] /run/m rw - nsfs nsfs rw\n\
                      3 0 0:5 net: /run/t rw - tmpfs nsfs rw\n";
        assert_eq!(super::parse(table, "nsfs", "net:"), [std::path::Path::new("/run/a b\\")]);
    }
}
