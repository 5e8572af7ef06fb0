//! A program that is in the running kernel.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use kopsc_btf::{Btf, TypeId};
use kopsc_platform::Arch;

use super::{Jited, decode, source};
use crate::inspect::dump::Destination;
use crate::inspect::{Dump, InspectError, SourceLine};
use crate::load::image::{self, Image};

impl Dump {
    /// The machine code of the loaded program with this id. It takes `CAP_SYS_ADMIN`.
    pub fn of_program_id(id: u32) -> Result<Self, InspectError> {
        of_program(image::program_by_id(id))
    }

    /// The same, for the program that is pinned at a path.
    pub fn of_pinned(path: &Path) -> Result<Self, InspectError> {
        of_program(image::pinned_program(path))
    }

    /// Whether a path lies in a BPF file system, and so is for [`of_pinned`](Self::of_pinned).
    pub fn is_pin(path: &Path) -> bool {
        image::is_bpffs(path).unwrap_or(false)
    }
}

fn of_program(program: io::Result<Option<OwnedFd>>) -> Result<Dump, InspectError> {
    let failure = |error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => InspectError::Hidden("it takes root, or CAP_SYS_ADMIN"),
        _ => InspectError::Kernel(error),
    };
    let program = program.map_err(failure)?.ok_or(InspectError::NotLoaded)?;
    let image = Image::of(&program).map_err(failure)?;
    let arch = Arch::HOST.filter(|_| !image.is_offloaded);
    let arch = arch.ok_or(InspectError::Hidden("it is for neither x86-64 nor ARM64"))?;
    if image.code.is_empty() {
        return Err(InspectError::Hidden(
            "see net.core.bpf_jit_enable and kernel.kptr_restrict, and run as root",
        ));
    }
    Ok(of_image(arch, &image, &std::fs::read_to_string("/proc/kallsyms").unwrap_or_default()))
}

fn of_image(arch: Arch, image: &Image, kallsyms: &str) -> Dump {
    let btf = Btf::parse(&image.btf).unwrap_or_default();
    let name = |index: usize| {
        let id = image.function_types.get(index).map(|record| TypeId(record[1]));
        match id.and_then(|id| btf.get(id).ok()) {
            Some(function) => function.name.to_owned(),
            None if index == 0 => image.name.clone(),
            None => format!("F{index}"),
        }
    };
    let (mut functions, mut start) = (Vec::new(), 0);
    for (index, (&address, &size)) in image.addresses.iter().zip(&image.sizes).enumerate() {
        functions.push((address, start, size, name(index)));
        start += size;
    }
    let symbols = symbols(kallsyms);
    let jited = functions.iter().map(|(address, start, size, name)| {
        let outside = |offset| {
            let to = address.wrapping_add_signed(offset);
            match (functions.iter().find(|function| function.0 == to), symbols.get(&to)) {
                (Some((_, start, _, name)), _) => Destination::Function(*start, name),
                (None, Some(name)) => Destination::Symbol(name),
                (None, None) => Destination::Address(to),
            }
        };
        let code = image.code.get(*start as usize..(start + size) as usize).unwrap_or_default();
        let lines = lines(image, &btf, *address, *size);
        Jited { name: name.clone(), code: decode(arch, code, *start, outside), lines }
    });
    super::dump(arch, jited.collect())
}

fn lines(image: &Image, btf: &Btf, start: u64, size: u32) -> BTreeMap<u32, SourceLine> {
    /// The lower bits of a record's last word are the column.
    const COLUMN_BITS: u32 = 10;
    let text = |offset| String::from_utf8_lossy(btf.raw_string(offset).unwrap_or_default());
    let line = |(&address, &[_, file, line, place]): (&u64, &[u32; 4])| {
        let offset = address.checked_sub(start).filter(|&offset| offset < size.into())?;
        Some((offset as u32, source(Some(&text(file)), Some(place >> COLUMN_BITS), &text(line))?))
    };
    image.line_addresses.iter().zip(&image.lines).filter_map(line).collect()
}

/// The first name of each address.
fn symbols(kallsyms: &str) -> HashMap<u64, &str> {
    let symbols = kallsyms.lines().rev().filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        Some((u64::from_str_radix(words.next()?, 16).ok()?, words.nth(1)?))
    });
    symbols.collect()
}
