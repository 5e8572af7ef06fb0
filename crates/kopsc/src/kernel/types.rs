//! Reads a kernel's BTF from a file of it, an ELF file or a boot image.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use goblin::elf::Elf;
use kopsc_btf::Btf;

use super::{Problem, file, flat, image};

const MAGIC: u16 = 0xeb9f;

/// How to read the words of BTF that starts with these bytes.
fn byte_order(bytes: &[u8]) -> Option<fn([u8; 4]) -> u32> {
    match u16::from_le_bytes(*bytes.first_chunk()?) {
        MAGIC => Some(u32::from_le_bytes),
        other => (other.swap_bytes() == MAGIC).then_some(u32::from_be_bytes),
    }
}

pub(super) fn read(path: &Path) -> Result<Btf, Problem> {
    let bytes = file::read(path)?;
    if byte_order(&bytes).is_some() {
        return Ok(Btf::from_shared(bytes)?);
    }
    let bytes = image::unpack(bytes).map_err(|problem| match problem {
        Problem::NotAKernel => kopsc_btf::Error::BadMagic.into(),
        problem => problem,
    })?;
    if image::is_flat(&bytes) {
        return Ok(Btf::from_shared(bytes.slice_ref(flat::btf(&bytes).ok_or(Problem::NoTypes)?))?);
    }
    let elf = Elf::parse(&bytes).map_err(|error| Problem::Damaged(error.to_string()))?;
    let mut headers = elf.section_headers.iter();
    let header = headers.find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(".BTF"));
    let section = header.and_then(|header| bytes.get(header.file_range()?));
    Ok(Btf::from_shared(bytes.slice_ref(section.ok_or(Problem::NoTypes)?))?)
}

/// Whether a file has the header of BTF and the length that this gives, so that reading the rest
/// can wait.
pub(super) fn looks_whole(path: &Path) -> bool {
    let check = || {
        let size = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len();
        let mut header = [0; 24];
        File::open(path).ok()?.read_exact(&mut header).ok()?;
        let order = byte_order(&header)?;
        let word = |index: usize| u64::from(order(header.as_chunks().0[index]));
        Some(word(1) + word(4) + word(5) == size)
    };
    check().unwrap_or(false)
}
