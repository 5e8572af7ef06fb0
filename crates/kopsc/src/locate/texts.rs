//! The text of source lines: what the object holds, or else the file that plainly is its source.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use kopsc_elf::SourceMap;
use md5::{Digest, Md5};

const SOURCE_EXTENSIONS: [&str; 8] = ["c", "h", "cc", "cpp", "hpp", "rs", "s", "S"];
const MAX_SOURCE_BYTES: u64 = 4 << 20;
/// BTF's lines are cut at this length too.
const MAX_LINE_BYTES: usize = 1024;
/// With no checksum, the object must hold this much of a file's text to vouch for it.
const MIN_MATCHING_BYTES: usize = 64;

type Lines = BTreeMap<u32, Arc<str>>;

pub struct Texts<'a> {
    sources: &'a SourceMap,
    /// By [`key`]: the object's spelling of the path, and the lines that it holds.
    held: HashMap<PathBuf, (Arc<str>, Lines)>,
    /// By [`key`]: the file's lines, or none if it is not the source.
    read: HashMap<PathBuf, Lines>,
}

/// BTF and DWARF differ in the `./` that they keep.
fn key(path: &str) -> PathBuf {
    Path::new(path).components().filter(|part| *part != Component::CurDir).collect()
}

impl<'a> Texts<'a> {
    pub fn new(sources: &'a SourceMap) -> Self {
        let mut by_name: BTreeMap<&Arc<str>, Lines> = BTreeMap::new();
        for source in sources.all() {
            let lines = by_name.entry(&source.file).or_default();
            lines.extend((!source.text.is_empty()).then(|| (source.line, source.text.clone())));
        }
        let held = by_name.into_iter().map(|(name, lines)| (key(name), (name.clone(), lines)));
        Self { sources, held: held.collect(), read: HashMap::new() }
    }

    /// One spelling for each file.
    pub fn name(&self, file: &str) -> String {
        let name = self.held.get(&key(file)).map_or(file, |held| &held.0);
        Path::new(name).components().collect::<PathBuf>().to_string_lossy().into()
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<String> {
        let path = key(file);
        let held = self.held.get(&path).map(|held| &held.1);
        let text = held.and_then(|lines| lines.get(&line)).or_else(|| {
            let read = self.read.entry(path);
            read.or_insert_with_key(|path| {
                read_matching(path, held, self.sources).unwrap_or_default()
            })
            .get(&line)
        })?;
        let end = (0..=MAX_LINE_BYTES.min(text.len())).rfind(|&end| text.is_char_boundary(end))?;
        Some(text[..end].trim_end().into())
    }
}

fn read_source(path: &Path) -> Option<Vec<u8>> {
    let real = fs::canonicalize(path).ok()?;
    let (metadata, extension) = (fs::metadata(&real).ok()?, real.extension()?.to_str()?);
    let is_modest = metadata.is_file() && metadata.len() <= MAX_SOURCE_BYTES;
    if !is_modest || !SOURCE_EXTENSIONS.contains(&extension) {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(real).ok()?.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// An object can name any file, so only one that it proves to know is shown.
fn read_matching(path: &Path, held: Option<&Lines>, sources: &SourceMap) -> Option<Lines> {
    let bytes = crate::header::at_path(path).map(Vec::from).or_else(|| read_source(path))?;
    let lines: Lines = (1..).zip(String::from_utf8_lossy(&bytes).lines().map(Arc::from)).collect();
    let mut named = sources.files().iter().filter(|file| key(&file.path) == path);
    let is_same = match named.find_map(|file| file.checksum) {
        Some(checksum) => Md5::digest(&bytes)[..] == checksum,
        None => {
            let size: usize = held?.values().map(|text| text.trim().len()).sum();
            size >= MIN_MATCHING_BYTES && held?.iter().all(|(n, text)| lines.get(n) == Some(text))
        }
    };
    is_same.then_some(lines)
}
