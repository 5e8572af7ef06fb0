//! Reads an eBPF object as libbpf does.

mod file;
mod globals;
mod legacy;
mod link;
mod maps;
mod special;

use std::sync::Arc;

use kopsc_btf::{Btf, Ext};

use self::file::File;
use self::link::Linker;
use crate::{Kernel, KernelLink, Object};

/// The largest file that is read.
pub const MAX_FILE_BYTES: u64 = 256 << 20;
/// The most global data that an object may have.
pub const MAX_DATA_BYTES: u64 = 256 << 20;
/// The most instructions that an object's programs may have together, once each has its own copy
/// of the functions that it calls.
pub const MAX_LINKED_INSNS: usize = 16_000_000;

/// A file that is not a usable eBPF object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReadError {
    #[error("the file is empty")]
    Empty,
    #[error("this is not an ELF file; build an eBPF object with `clang -O2 -g -target bpf -c`")]
    NotElf,
    #[error("this ELF file is for {0}, not for eBPF; build with `clang -O2 -g -target bpf -c`")]
    WrongMachine(String),
    #[error("this eBPF object is big-endian, which is not supported; build with `-target bpfel`")]
    BigEndian,
    #[error("the file is truncated: it has {size} bytes, but its contents run to byte {needed}")]
    Truncated { size: u64, needed: u64 },
    #[error("the object is damaged: {0}")]
    Damaged(String),
    #[error("the object's BTF is damaged: {0}")]
    Btf(#[from] kopsc_btf::Error),
    #[error("the object declares maps in `.maps` but has no BTF for them; build with `-g`")]
    MapsWithoutBtf,
    #[error("map `{name}`: {problem}")]
    BadMap { name: String, problem: String },
    #[error("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    FileTooLarge,
    #[error("the object has more global data than the limit of {} MiB", MAX_DATA_BYTES >> 20)]
    TooMuchData,
    #[error("the object's programs have more than the limit of {MAX_LINKED_INSNS} instructions")]
    TooMuchCode,
}

type Result<T> = std::result::Result<T, ReadError>;

impl Object {
    /// Reads and links an eBPF ELF object for a kernel.
    pub fn read_for(bytes: &[u8], kernel: Arc<dyn Kernel>) -> Result<Self> {
        Ok(Self { kernel: KernelLink::new(kernel), ..Self::read(bytes)? })
    }

    /// Reads and links an eBPF ELF object, with no kernel at hand.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let file = File::parse(bytes)?;
        let raw_btf = file.section_named(".BTF").map(|section| section.bytes);
        let btf = raw_btf.map(Btf::parse).transpose()?;
        let ext = match (&btf, file.section_named(".BTF.ext")) {
            (Some(btf), Some(ext)) => Ext::parse(ext.bytes, btf)?,
            _ => Ext::default(),
        };
        let mut maps = maps::Maps::declared(&file, btf.as_ref())?;
        legacy::add_maps(&mut maps, &file)?;
        globals::add_sections(&mut maps, &file, btf.as_ref())?;
        let programs = Linker::new(&file, &maps, btf.as_ref(), &ext)?.programs()?;
        let license = file.section_named("license").map_or(&[][..], |section| section.bytes);
        let license = license.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(Self {
            programs,
            maps: maps.list,
            license: String::from_utf8_lossy(license).into_owned(),
            types: btf.unwrap_or_default(),
            ..Self::default()
        })
    }
}
