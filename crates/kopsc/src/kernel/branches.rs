//! Finds the indirect calls and jumps in a kernel's image, and in a module's file.
//!
//! On x86-64 each is a direct branch to the thunk of its register, which `.retpoline_sites` lists.
//! On ARM64 each is a `blr` or a `br`.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use goblin::elf::header::{ELFMAG, ET_REL};
use goblin::elf::{Elf, SectionHeader};
use kopsc_platform::Arch;
use memchr::memmem;

use super::image::{self, Vmlinux, word};
use super::{KernelError, Problem, at, file, find_image};

/// By the numbers that instructions give them.
pub const X86_REGISTERS: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
/// A thunk's symbol is this and its register.
pub const THUNK_PREFIX: &str = "__x86_indirect_thunk_";
const SITES: &str = ".retpoline_sites";

/// An indirect call or jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// From the start of the image, or of its section in a module.
    pub offset: u64,
    pub register: u8,
}

/// What only the running kernel tells of its image. Offsets are from `_text`.
pub struct Text<'a> {
    pub build_id: &'a [u8],
    /// The code that stays after the boot.
    pub resident: Range<u64>,
    /// On x86-64, the thunk of each register.
    pub thunks: Vec<u64>,
}

/// Those of the only kernel under a root folder, or of a kernel's image.
pub fn branches(root: &Path, text: &Text) -> Result<Vec<Branch>, KernelError> {
    at(&at(root, find_image)?, |path| {
        let kernel = image::unpack(file::read(path)?)?;
        memmem::find(&kernel, text.build_id).ok_or(Problem::OtherBuild)?;
        let mut found = match image::arch(&kernel) {
            Some(Arch::X86_64) => listed(&Vmlinux::parse(&kernel)?, text)?,
            Some(Arch::Aarch64) if image::is_flat(&kernel) => {
                scanned(kernel.get(..text.resident.end as usize).ok_or(Problem::NotAKernel)?)
            }
            Some(Arch::Aarch64) => scanned_elf(&Vmlinux::parse(&kernel)?, text)?,
            None => return Err(Problem::NotAKernel),
        };
        found.retain(|branch| text.resident.contains(&branch.offset));
        Ok(found)
    })
}

fn listed(vmlinux: &Vmlinux, text: &Text) -> Result<Vec<Branch>, Problem> {
    let (start, code) = vmlinux.section(".text").ok_or(Problem::NotAKernel)?;
    let (table, entries) = vmlinux.section(SITES).ok_or(Problem::NoSites)?;
    let offsets = (0u64..).step_by(4).zip(entries.as_chunks().0).map(|(at, &distance)| {
        let entry = table.wrapping_add(at).wrapping_sub(start);
        entry.wrapping_add_signed(i32::from_le_bytes(distance).into())
    });
    let branch = |offset: u64| {
        let field = distance_field(code, offset as usize)?;
        let thunk = (field as u64 + 4).wrapping_add_signed((word(code, field)? as i32).into());
        let register = text.thunks.iter().position(|&it| it == thunk)? as u8;
        Some(Branch { offset, register })
    };
    let resident = offsets.filter(|offset| text.resident.contains(offset));
    resident.map(branch).collect::<Option<_>>().ok_or(Problem::StraySite)
}

/// Where the direct branch of x86-64 at `site` has its distance.
fn distance_field(code: &[u8], site: usize) -> Option<usize> {
    match code.get(site..)? {
        [0xe8 | 0xe9, ..] => Some(site + 1),
        [0x2e, 0xe8 | 0xe9, ..] | [0x0f, 0x80..=0x8f, ..] => Some(site + 2),
        _ => None,
    }
}

fn scanned(code: &[u8]) -> Vec<Branch> {
    const BR: u32 = 0xd61f_0000;
    const LINK_AND_REGISTER: u32 = 1 << 21 | 31 << 5;
    // Both have this last byte, which is far faster to look for than to decode each word.
    let candidates = memchr::memchr_iter(0xd6, code).filter(|at| at % 4 == 3).map(|at| at - 3);
    let branch = |offset: usize| {
        let word = word(code, offset).filter(|word| word & !LINK_AND_REGISTER == BR)?;
        let register = (word >> 5 & 31) as u8;
        (register < 31).then_some(Branch { offset: offset as u64, register })
    };
    candidates.filter_map(branch).collect()
}

fn scanned_elf(vmlinux: &Vmlinux, text: &Text) -> Result<Vec<Branch>, Problem> {
    let (_, code) = vmlinux.section(".text").ok_or(Problem::NotAKernel)?;
    let moved = |it: Branch| Branch { offset: it.offset + text.resident.start, ..it };
    Ok(scanned(code).into_iter().map(moved).collect())
}

/// What a module's file tells.
pub struct ModuleFile {
    pub name: String,
    /// The note with its build id, which the kernel shows too.
    pub build_note: Vec<u8>,
    /// Each section that stays after the module's start and has branches, by its name.
    pub sections: Vec<(String, Vec<Branch>)>,
}

impl ModuleFile {
    /// The file may be compressed.
    pub fn read(path: &Path) -> Result<Self, KernelError> {
        at(path, |path| Self::parse(&unpack(file::read(path)?)?))
    }

    fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let elf =
            Elf::parse(bytes).ok().filter(|it| it.little_endian && it.header.e_type == ET_REL);
        let (elf, arch) = elf.zip(image::arch(bytes)).ok_or(Problem::NotAModule)?;
        let object = Relocatable { elf, bytes };
        let contents = |name| object.contents(object.find(name)?.1);
        let mut facts = contents(".modinfo").unwrap_or_default().split(|&byte| byte == 0);
        let name = facts.find_map(|fact| fact.strip_prefix(b"name=")).ok_or(Problem::NotAModule)?;
        let mut listed = if arch == Arch::X86_64 { object.listed()? } else { HashMap::new() };
        let sections =
            object.elf.section_headers.iter().enumerate().filter_map(|(index, header)| {
                let name = object.name(header).filter(|name| !name.starts_with(".init"))?;
                let branches = match arch {
                    _ if !header.is_executable() || name.starts_with(".altinstr") => return None,
                    Arch::X86_64 => listed.remove(&index)?,
                    Arch::Aarch64 => scanned(object.contents(header)?),
                };
                (!branches.is_empty()).then(|| (name.into(), branches))
            });
        Ok(Self {
            name: String::from_utf8_lossy(name).into(),
            build_note: contents(".note.gnu.build-id").unwrap_or_default().into(),
            sections: sections.collect(),
        })
    }
}

fn unpack(file: Bytes) -> Result<Bytes, Problem> {
    match file.starts_with(ELFMAG) {
        true => Ok(file),
        false => image::decompress(&file).map_err(|problem| match problem {
            Problem::Compression => Problem::NotAModule,
            problem => problem,
        }),
    }
}

struct Relocatable<'a> {
    elf: Elf<'a>,
    bytes: &'a [u8],
}

impl<'a> Relocatable<'a> {
    fn name(&self, header: &SectionHeader) -> Option<&'a str> {
        self.elf.shdr_strtab.get_at(header.sh_name)
    }

    fn contents(&self, header: &SectionHeader) -> Option<&'a [u8]> {
        self.bytes.get(header.file_range()?)
    }

    fn find(&self, name: &str) -> Option<(usize, &SectionHeader)> {
        self.elf.section_headers.iter().enumerate().find(|it| self.name(it.1) == Some(name))
    }

    /// The branches of x86-64, by the index of their section.
    fn listed(&self) -> Result<HashMap<usize, Vec<Branch>>, Problem> {
        let table = self.find(SITES).map(|(index, _)| index);
        let (mut sites, mut thunks) = (Vec::new(), HashMap::new());
        for (index, relocs) in &self.elf.shdr_relocs {
            let section = self.elf.section_headers[*index].sh_info as usize;
            for reloc in relocs {
                let symbol = self.elf.syms.get(reloc.r_sym).ok_or(Problem::NotAModule)?;
                let name = self.elf.strtab.get_at(symbol.st_name).unwrap_or_default();
                if Some(section) == table {
                    let offset = symbol.st_value.wrapping_add_signed(reloc.r_addend.unwrap_or(0));
                    sites.push((symbol.st_shndx, offset));
                } else if let Some(register) = name.strip_prefix(THUNK_PREFIX) {
                    let register = X86_REGISTERS.iter().position(|&it| it == register);
                    thunks.insert((section, reloc.r_offset as usize), register);
                }
            }
        }
        let mut found = HashMap::<_, Vec<_>>::new();
        for (section, offset) in sites {
            let register = || {
                let code = self.contents(self.elf.section_headers.get(section)?)?;
                *thunks.get(&(section, distance_field(code, offset as usize)?))?
            };
            let register = register().ok_or(Problem::StraySite)? as u8;
            found.entry(section).or_default().push(Branch { offset, register });
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_arm64s_branches_through_a_register_only_returns_are_left_out() {
        // `blr x3`, `ret`, `br x16`, `eret`, and a `blr` that straddles two words.
        let words = [0xd63f_0060_u32, 0xd65f_03c0, 0xd61f_0200, 0xd69f_03e0, 0x0060_0000, 0xd63f];
        let found = scanned(words.map(u32::to_le_bytes).as_flattened());
        assert_eq!(found, [Branch { offset: 0, register: 3 }, Branch { offset: 8, register: 16 }]);
    }

    #[test]
    fn other_files_are_no_modules() {
        for bytes in [&b""[..], b"\x7fELF", b"\x02\x21\x4c\x18", b"text"] {
            assert!(unpack(bytes.to_vec().into()).and_then(|it| ModuleFile::parse(&it)).is_err());
        }
    }
}
