//! Chooses indirect branches of the running kernel, and finds their addresses.

use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::{Glob, GlobSet};
use kopsc_platform::Arch;

use super::CfiError;
use super::device::{MAX_SITES, Site};
use super::error::doing;
use super::symbols::Symbols;
use crate::kernel::{self, Branch, KernelError, ModuleFile, Problem, Text};

/// Which sites are meant.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scope {
    /// The running kernel's image, or a root with it. By default it is looked for in `/boot`.
    pub kernel: Option<PathBuf>,
    /// The files of loaded modules whose sites count too.
    pub modules: Vec<PathBuf>,
    /// Patterns as a shell has them, for a function's `NAME` or `MODULE:NAME`. Each must match one
    /// with a site. With none, all functions are meant.
    pub patterns: Vec<String>,
}

impl Scope {
    /// By ascending address.
    pub(super) fn sites(&self, symbols: &Symbols) -> Result<Vec<Site>, CfiError> {
        let (globs, mut sites) = (self.globs()?, Vec::new());
        for path in &self.modules {
            sites.extend(of_module(path)?);
        }
        let may_be_kernels =
            |pattern: &String| !pattern.contains(':') || pattern.contains(['{', '[']);
        if self.patterns.is_empty() || self.patterns.iter().any(may_be_kernels) {
            sites.extend(of_kernel(self.kernel.as_deref(), symbols)?);
        }
        sites.sort_by_key(|site| site.address);
        sites.dedup_by_key(|site| site.address);
        let mut is_matched = vec![false; self.patterns.len()];
        sites.retain(|site| {
            let names = symbols.names(site.address).iter().map(|it| match it.module {
                "" => it.name.into(),
                module => format!("{module}:{}", it.name),
            });
            let mut names = Vec::from_iter(names);
            names.resize(names.len().max(1), String::new());
            let matches = Vec::from_iter(names.iter().flat_map(|name| globs.matches(name)));
            matches.iter().for_each(|&pattern| is_matched[pattern] = true);
            globs.is_empty() || !matches.is_empty()
        });
        match is_matched.iter().position(|is_matched| !is_matched) {
            Some(idle) => Err(CfiError::NoMatch(self.patterns[idle].clone())),
            None if sites.len() > MAX_SITES => Err(CfiError::TooManySites(sites.len())),
            None => Ok(sites),
        }
    }

    fn globs(&self) -> Result<GlobSet, CfiError> {
        let globs = self.patterns.iter().map(|it| Glob::new(it)).collect::<Result<Vec<_>, _>>();
        globs.and_then(GlobSet::new).map_err(|error| CfiError::BadPattern {
            pattern: error.glob().unwrap_or_default().into(),
            why: error.kind().to_string(),
        })
    }
}

fn placed(branches: Vec<Branch>, start: u64) -> impl Iterator<Item = Site> {
    branches.into_iter().map(move |it| Site::new(start.wrapping_add(it.offset), it.register))
}

fn of_kernel(image: Option<&Path>, symbols: &Symbols) -> Result<Vec<Site>, CfiError> {
    let image = match image {
        Some(image) => image.into(),
        None => {
            let release = kernel::running_release().map_err(doing("read the kernel's release"))?;
            kernel::installed_image(&release).map_err(CfiError::NoImage)?
        }
    };
    let notes = fs::read("/sys/kernel/notes").map_err(doing("read /sys/kernel/notes"))?;
    let start = symbols.landmark("_text")?;
    let offset = |name: &str| symbols.landmark(name).map(|address| address.wrapping_sub(start));
    let registers = kernel::X86_REGISTERS.iter().filter(|_| Arch::HOST == Some(Arch::X86_64));
    let thunks = registers.map(|register| offset(&[kernel::THUNK_PREFIX, register].concat()));
    let text = Text {
        build_id: build_id(&notes).ok_or(CfiError::NoBuildId)?,
        resident: offset("_stext")?..offset("_etext")?,
        thunks: thunks.collect::<Result<_, _>>()?,
    };
    Ok(placed(kernel::branches(&image, &text)?, start).collect())
}

/// An ELF note is the sizes of its owner and its data, its type, and then those two, each padded.
fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let (header, rest) = notes.split_at_checked(12)?;
        let word = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]) as usize;
        let (owner, rest) = rest.split_at_checked(word(0).next_multiple_of(4))?;
        if owner == b"GNU\0" && word(2) == NT_GNU_BUILD_ID {
            return rest.get(..word(1)).filter(|id| !id.is_empty());
        }
        notes = rest.get(word(1).next_multiple_of(4)..)?;
    }
}

fn of_module(path: &Path) -> Result<Vec<Site>, CfiError> {
    let ModuleFile { name, build_note, sections } = ModuleFile::read(path)?;
    let folder = format!("/sys/module/{name}");
    if name.contains('/') || !Path::new(&folder).join("sections").exists() {
        return Err(CfiError::ModuleAbsent(name));
    }
    if fs::read(format!("{folder}/notes/.note.gnu.build-id")).unwrap_or_default() != build_note {
        return Err(KernelError { path: path.into(), problem: Problem::OtherBuild }.into());
    }
    let mut sites = Vec::new();
    for (section, branches) in sections {
        let file = format!("{folder}/sections/{section}");
        let start = fs::read_to_string(&file).and_then(|text| {
            u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).map_err(io::Error::other)
        });
        sites.extend(placed(branches, start.map_err(doing(format!("read {file}")))?));
    }
    Ok(sites)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_build_id_is_found_among_other_notes() {
        let note = |owner: &[u8], owner_size: u32, kind: u32, data: &[u8; 4]| {
            [[owner_size, 4, kind].map(u32::to_ne_bytes).as_flattened(), owner, data].concat()
        };
        let others = [note(b"Linux\0\0\0", 6, 3, b"salt"), note(b"GNU\0", 4, 5, b"prop")].concat();
        let notes = [others, note(b"GNU\0", 4, 3, b"this")].concat();
        assert_eq!(super::build_id(&notes), Some(&b"this"[..]));
        assert!((0..notes.len()).all(|len| super::build_id(&notes[..len]).is_none()));
    }
}
