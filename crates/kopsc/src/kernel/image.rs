//! Reads a profile out of a boot image, which has all that the kernel's headers would tell.

use std::collections::BTreeMap;
use std::ffi::CStr;

use bytes::Bytes;
use goblin::elf::Elf;
use goblin::elf::header::{ELFMAG, EM_X86_64};
use kopsc_btf::Btf;
use kopsc_platform::{Profile, Unserved};

use super::Problem;
use super::file::read_all;

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn text(bytes: &[u8]) -> Option<&str> {
    CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()
}

/// The offsets in a bzImage are those of the x86 boot protocol.
const SECTOR: usize = 512;

fn is_bzimage(image: &[u8]) -> bool {
    image.get(0x202..0x206).is_some_and(|magic| magic == b"HdrS")
}

/// The compressed kernel in a bzImage.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let setup_sectors = is_bzimage(image).then(|| usize::from(image[0x1f1]))?;
    let start = (setup_sectors + 1) * SECTOR + word(image, 0x248)? as usize;
    image.get(start..)?.get(..word(image, 0x24c)? as usize)
}

/// `RELEASE (BUILDER) VERSION`, which a bzImage keeps outside its compressed part.
pub(super) fn banner(image: &[u8]) -> Option<&str> {
    let offset = image.get(0x20e..)?.first_chunk().filter(|_| is_bzimage(image))?;
    text(image.get(SECTOR + usize::from(u16::from_le_bytes(*offset))..)?)
}

/// The kernel's ELF file, from a bzImage or from itself.
pub(super) fn unpack(image: Bytes) -> Result<Bytes, Problem> {
    if image.starts_with(ELFMAG) {
        return Ok(image);
    }
    let payload = payload(&image).ok_or(Problem::NotAKernel)?;
    let unpacked = match payload {
        [0x1f, 0x8b, ..] => read_all(flate2::read::GzDecoder::new(payload), 0),
        [0xfd, b'7', b'z', ..] => read_all(lzma_rust2::XzReader::new(payload, false), 0),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => match ruzstd::decoding::StreamingDecoder::new(payload) {
            Ok(decoder) => read_all(decoder, 0),
            Err(error) => Err(Problem::Damaged(error.to_string())),
        },
        // The size of the whole follows the last block, and would be read as that of another.
        [0x02, 0x21, 0x4c, 0x18, ..] => {
            read_all(lz4_flex::frame::FrameDecoder::new(&payload[..payload.len() - 4]), 0)
        }
        _ => Err(Problem::Compression),
    };
    unpacked.map_err(|problem| match problem {
        Problem::Io(error) => Problem::Damaged(error.to_string()),
        problem => problem,
    })
}

struct Vmlinux<'a> {
    elf: Elf<'a>,
    bytes: &'a [u8],
}

impl<'a> Vmlinux<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Problem> {
        let elf = Elf::parse(bytes).ok().filter(|elf| elf.header.e_machine == EM_X86_64);
        let vmlinux = elf.map(|elf| Self { elf, bytes });
        vmlinux.filter(|file| file.section(".init.text").is_some()).ok_or(Problem::NotAKernel)
    }

    /// A section's address and contents.
    fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let mut headers = self.elf.section_headers.iter();
        let header = headers.find(|h| self.elf.shdr_strtab.get_at(h.sh_name) == Some(name))?;
        Some((header.sh_addr, self.bytes.get(header.file_range()?)?))
    }

    fn btf(&self) -> Result<&'a [u8], Problem> {
        Ok(self.section(".BTF").ok_or(Unserved::Lacks("CONFIG_DEBUG_INFO_BTF"))?.1)
    }

    /// The kernel holds the text that it compares with a module's, and no symbol names it.
    fn vermagic(&self) -> Option<&'a str> {
        let strings = self.section(".rodata")?.1.split(|&byte| byte == 0);
        let mut texts = strings.filter_map(|bytes| str::from_utf8(bytes).ok());
        texts.find(|text| text.starts_with(char::is_numeric) && text.contains(" mod_unload "))
    }

    /// The symbols that any module may use. Each has three words, of which the second is the
    /// distance to its name.
    fn exports(&self) -> Option<BTreeMap<&'a str, Option<u32>>> {
        const ENTRY: usize = 12;
        let (table_address, table) = self.section("__ksymtab")?;
        let (names_address, names) = self.section("__ksymtab_strings")?;
        let crcs = self.section("__kcrctab").unwrap_or_default().1;
        let exports = (0..table.len() / ENTRY).map(|index| {
            let field = index * ENTRY + 4;
            let name = table_address.wrapping_add(field as u64).wrapping_sub(names_address);
            let name = name.wrapping_add_signed((word(table, field)? as i32).into());
            Some((text(names.get(name as usize..)?)?, word(crcs, index * 4)))
        });
        exports.collect()
    }
}

pub(super) fn profile(vmlinux: &[u8]) -> Result<Profile, Problem> {
    let vmlinux = Vmlinux::parse(vmlinux)?;
    let exports = vmlinux.exports().ok_or(Unserved::Lacks("CONFIG_MODULES"))?;
    let vermagic = vmlinux.vermagic().ok_or(Unserved::Lacks("CONFIG_MODULE_UNLOAD"))?;
    Ok(Profile::new(vermagic, &Btf::parse(vmlinux.btf()?)?, &exports)?)
}
