//! Reads an eBPF object as libbpf does.

mod code;
mod core;
mod externs;
mod fields;
mod file;
mod file_names;
mod functions;
mod gas;
mod globals;
mod heap;
mod kconfig;
mod legacy;
mod lines;
mod link;
mod locks;
mod maps;
mod signature;
mod struct_ops;
mod variables;

use std::sync::Arc;

use kopsc_btf::{Btf, Ext};

use self::externs::Externs;
use self::file::File;
use self::functions::Functions;
use self::link::Linker;
use self::maps::Maps;
use self::variables::Variables;
use crate::debug::Dwarf;
use crate::{Heap, HeapError, Kernel, KernelLink, Object};

/// The largest file that is read.
pub const MAX_FILE_BYTES: u64 = 256 << 20;
/// The most global data that an object may have.
pub const MAX_DATA_BYTES: u64 = 256 << 20;
/// The most instructions that an object's programs may have together, once each has its own copy
/// of the functions that it calls.
pub const MAX_LINKED_INSNS: usize = 16_000_000;
/// The longest name of a symbol or section.
pub const MAX_SYMBOL_LEN: usize = 4096;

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
    #[error("the file is truncated: it has {size} bytes, but its contents run to byte {needed}")]
    Truncated { size: u64, needed: u64 },
    #[error("the object is damaged: {0}")]
    Damaged(String),
    #[error("the object's BTF is damaged: {0}")]
    Btf(#[from] kopsc_btf::Error),
    #[error("the object declares maps in `.maps` but has no BTF for them; {BTF_REMEDY}")]
    MapsWithoutBtf,
    #[error("the object has `.BTF.ext` but has lost the `.BTF` that it refers to; {BTF_REMEDY}")]
    ExtWithoutBtf,
    #[error("the object has a `.struct_ops` section but no BTF for it; {BTF_REMEDY}")]
    StructOpsWithoutBtf,
    #[error("map `{name}`: {problem}")]
    BadMap { name: String, problem: String },
    #[error(transparent)]
    Heap(#[from] HeapError),
    #[error("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    FileTooLarge,
    #[error("the object has more global data than the limit of {} MiB", MAX_DATA_BYTES >> 20)]
    TooMuchData,
    #[error("the object's programs have more than the limit of {MAX_LINKED_INSNS} instructions")]
    TooMuchCode,
    #[error("{}", kopsc_btf::core::Failure::TooComplex)]
    TooManyRelocations,
    #[error("a symbol or section has a name longer than the limit of {MAX_SYMBOL_LEN} bytes")]
    LongName,
}

const BTF_REMEDY: &str = "build with `-g` (gcc: `-gbtf`), and strip only with `llvm-strip -g`";

type Result<T> = std::result::Result<T, ReadError>;

impl Object {
    /// Reads and links an eBPF ELF object, with no kernel at hand.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        Self::read_owned(bytes.into(), None)
    }

    /// Reads and links an eBPF ELF object for a kernel.
    pub fn read_for(bytes: &[u8], kernel: Arc<dyn Kernel>) -> Result<Self> {
        Self::read_owned(bytes.into(), Some(kernel))
    }

    /// As those two, but without a copy of the file, which an object keeps for its DWARF.
    pub fn read_owned(mut bytes: Vec<u8>, kernel: Option<Arc<dyn Kernel>>) -> Result<Self> {
        file_names::blank_file_names(&mut bytes);
        let dwarf = Arc::new(Dwarf::new(bytes));
        let mut object = read(&dwarf.file, kernel.map(KernelLink::new).unwrap_or_default())?;
        object.programs.iter_mut().for_each(|program| program.sources.dwarf = dwarf.clone());
        object.allows_open_loops |= object.has_rust_panics();
        if object.cancels() {
            object.link_cancellations();
        }
        object.split_paths();
        Ok(object)
    }
}

fn read(bytes: &[u8], kernel: KernelLink) -> Result<Object> {
    let file = File::parse(bytes)?;
    let contents = |name| file.section_named(name).map(|section| section.bytes);
    let types = contents(".BTF").map(Btf::parse).transpose()?;
    let ext = match (&types, contents(".BTF.ext")) {
        (Some(types), Some(ext)) => Ext::parse(ext, types)?,
        (None, Some(_)) => return Err(ReadError::ExtWithoutBtf),
        (_, None) => Ext::default(),
    };
    let no_types = Btf::default();
    let btf = types.as_ref().unwrap_or(&no_types);
    let variables = Variables::new(&file, btf);

    let mut maps = Maps::declared(&file, btf, &variables)?;
    legacy::add_maps(&mut maps, &file, btf)?;
    let heap = Heap::declared(&mut maps.list, file.big_endian)?;
    let kind = heap.as_ref().map(|heap| heap.kind);
    let for_heap = globals::add_sections(&mut maps, &file, btf, &variables, kind)?;
    let heap = heap.map(|heap| heap::Linked::new(heap, for_heap, &mut maps, btf, &variables));
    let mut heap = heap.transpose()?;
    heap.iter_mut().try_for_each(|heap| heap.relocate_data(&file, &mut maps))?;

    let mut externs = Externs::new(btf, &kernel, file.big_endian)?;
    let mut code = code::relocate(&file, &mut maps, &mut externs, heap.as_ref())?;
    core::relocate(&mut code, &file, btf, &ext, &kernel)?;
    lines::add(&mut code, &file, &ext);
    let functions = Functions::find(&file, &code, btf, &ext)?;
    maps.add_entries(&file, &functions)?;
    let members = struct_ops::members(&file, btf, &variables)?;
    let mut programs = Linker::new(&file, &code, &functions, btf, &members).programs()?;
    let (heap, heap_pointers) = heap.map(|linked| (linked.heap, linked.pointers)).unzip();
    let casts = heap.as_ref().map(|heap| heap.casts(&maps.list[heap.map].def));
    programs.iter_mut().for_each(|program| program.casts = casts);

    let is_safe_rust = contents(crate::cancel::SECTION).is_some();
    let license = contents("license").unwrap_or_default().split(|&byte| byte == 0).next();
    Ok(Object {
        heap,
        heap_pointers: heap_pointers.unwrap_or_default(),
        allows_open_loops: is_safe_rust,
        is_safe_rust,
        programs,
        maps: maps.list,
        externs: externs.list,
        license: String::from_utf8_lossy(license.unwrap_or_default()).into_owned(),
        big_endian: file.big_endian,
        types: types.unwrap_or_default(),
        kernel,
    })
}
