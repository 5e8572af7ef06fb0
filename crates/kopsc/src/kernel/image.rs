//! Reads a profile out of a boot image, which has all that the kernel's headers would tell.

use std::collections::BTreeMap;
use std::ffi::CStr;

use bytes::Bytes;
use goblin::elf::Elf;
use goblin::elf::header::{ELFMAG, EM_AARCH64, EM_X86_64};
use kopsc_btf::Btf;
use kopsc_platform::{Arch, Profile, Unserved};
use memchr::{memchr, memmem, memrchr};

use super::file::read_all;
use super::{Problem, flat};

/// The symbols that modules may use, each with any CRC.
pub(super) type Exports<'a> = BTreeMap<&'a str, Option<u32>>;

pub(super) fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

pub(super) fn text(bytes: &[u8]) -> Option<&str> {
    CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()
}

/// The offsets in a bzImage are those of the x86 boot protocol.
const SECTOR: usize = 512;

fn is_bzimage(image: &[u8]) -> bool {
    image.get(0x202..0x206).is_some_and(|magic| magic == b"HdrS")
}

/// Whether it is an ARM64 `Image`, by its magic number and its flag for the byte order.
pub(super) fn is_flat(image: &[u8]) -> bool {
    image.get(56..60) == Some(b"ARMd") && image[24] & 1 == 0
}

/// Whether it is an EFI program that unpacks a kernel, as `CONFIG_EFI_ZBOOT` makes.
fn is_zboot(image: &[u8]) -> bool {
    image.starts_with(b"MZ\0\0zimg")
}

const GZIP: &[u8] = &[0x1f, 0x8b];

/// The compressed kernel in an image. All but gzip's is followed by its size.
fn payload(image: &[u8]) -> Option<&[u8]> {
    if is_zboot(image) {
        let rest = image.get(word(image, 8)? as usize..)?;
        return rest.get(..word(image, 12)? as usize + if rest.starts_with(GZIP) { 0 } else { 4 });
    }
    if !is_bzimage(image) {
        return image.starts_with(GZIP).then_some(image);
    }
    let start = (usize::from(image[0x1f1]) + 1) * SECTOR + word(image, 0x248)? as usize;
    image.get(start..)?.get(..word(image, 0x24c)? as usize)
}

/// The architecture that an image's first bytes show.
pub(super) fn arch(image: &[u8]) -> Option<Arch> {
    match Elf::parse_header(image).map(|header| header.e_machine) {
        Ok(EM_X86_64) => Some(Arch::X86_64),
        Ok(EM_AARCH64) => Some(Arch::Aarch64),
        Ok(_) => None,
        Err(_) if is_flat(image) || is_zboot(image) => Some(Arch::Aarch64),
        Err(_) if is_bzimage(image) => Some(Arch::X86_64),
        Err(_) => image.starts_with(GZIP).then_some(Arch::Aarch64),
    }
}

/// `RELEASE (BUILDER) VERSION`, which a bzImage keeps outside its compressed part.
pub(super) fn banner(image: &[u8]) -> Option<&str> {
    let offset = image.get(0x20e..)?.first_chunk().filter(|_| is_bzimage(image))?;
    text(image.get(SECTOR + usize::from(u16::from_le_bytes(*offset))..)?)
}

/// The kernel's ELF file or flat image, from a compressed image or from itself.
pub(super) fn unpack(image: Bytes) -> Result<Bytes, Problem> {
    if image.starts_with(ELFMAG) || is_flat(&image) {
        return Ok(image);
    }
    decompress(payload(&image).ok_or(Problem::NotAKernel)?)
}

pub(super) fn decompress(payload: &[u8]) -> Result<Bytes, Problem> {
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

pub(super) struct Vmlinux<'a> {
    elf: Elf<'a>,
    bytes: &'a [u8],
}

impl<'a> Vmlinux<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Problem> {
        let elf = Elf::parse(bytes).ok().filter(|elf| elf.little_endian);
        let vmlinux = elf.map(|elf| Self { elf, bytes });
        vmlinux.filter(|file| file.section(".init.text").is_some()).ok_or(Problem::NotAKernel)
    }

    /// A section's address and contents.
    pub(super) fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let mut headers = self.elf.section_headers.iter();
        let header = headers.find(|h| self.elf.shdr_strtab.get_at(h.sh_name) == Some(name))?;
        Some((header.sh_addr, self.bytes.get(header.file_range()?)?))
    }

    /// The second word of each export is the distance to its name.
    fn exports(&self) -> Option<Exports<'a>> {
        const ENTRY: usize = flat::EXPORT_BYTES;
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

/// The kernel holds the text that it compares with a module's, and no symbol names it.
fn vermagic(constants: &[u8]) -> Option<&str> {
    /// Far more than a release and all the words after it take.
    const REACH: usize = 512;
    memmem::find_iter(constants, " mod_unload ").find_map(|at| {
        let near = at.saturating_sub(REACH);
        let rest = &constants[near + memrchr(0, &constants[near..at])? + 1..];
        let text = str::from_utf8(&rest[..memchr(0, &rest[..rest.len().min(REACH)])?]).ok();
        text.filter(|text| text.starts_with(char::is_numeric))
    })
}

/// Reads what [`unpack`] gave.
pub(super) fn profile(kernel: &[u8]) -> Result<Profile, Problem> {
    let (exports, constants, btf) = if is_flat(kernel) {
        (Some(flat::exports(kernel).ok_or(Problem::NoExports)?), Some(kernel), flat::btf(kernel))
    } else {
        let vmlinux = Vmlinux::parse(kernel)?;
        let contents = |name| Some(vmlinux.section(name)?.1);
        (vmlinux.exports(), contents(".rodata"), contents(".BTF"))
    };
    let arch = arch(kernel).ok_or(Problem::NotAKernel)?;
    let exports = exports.ok_or(Unserved::Lacks("CONFIG_MODULES"))?;
    let vermagic = constants.and_then(vermagic).ok_or(Unserved::Lacks("CONFIG_MODULE_UNLOAD"))?;
    let btf = Btf::parse(btf.ok_or(Unserved::Lacks("CONFIG_DEBUG_INFO_BTF"))?)?;
    Ok(Profile::new(arch, vermagic, &btf, &exports)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_arm64_image_may_be_plain_compressed_or_an_efi_program() {
        let plain = [&[0; 56][..], b"ARMd and the rest"].concat();
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&plain).unwrap();
        let gzip = encoder.finish().unwrap();
        let place = [16, gzip.len() as u32].map(u32::to_le_bytes);
        let zboot = [b"MZ\0\0zimg", place.as_flattened(), &gzip].concat();
        for image in [plain.clone(), gzip, zboot.clone()] {
            assert_eq!(arch(&image), Some(Arch::Aarch64));
            assert_eq!(unpack(image.into()).unwrap(), plain);
        }
        assert!((0..zboot.len()).all(|len| unpack(zboot[..len].to_vec().into()).is_err()));
    }
}
