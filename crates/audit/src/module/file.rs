//! The sections that the kernel would load, with their relocations.

use std::collections::HashMap;

use goblin::elf::header::{EM_AARCH64, EM_X86_64, ET_REL};
use goblin::elf::section_header::{
    SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHN_UNDEF, SHT_PROGBITS, SHT_REL, SHT_SYMTAB,
};
use goblin::elf::{Elf, SectionHeader, Sym};
use kopsc_elf::{Claims, NotAModule};
use kopsc_platform::Arch;

use super::Refusal;
use crate::{Problem, Violation};

pub(super) const TEXT: &str = ".text";
pub(super) const IMPORTS: &str = ".kops.imports";
pub(super) const THIS_MODULE: &str = ".gnu.linkonce.this_module";
pub(super) const BAD_RELOCATION: Problem = "has a relocation that a module may not";

const CODE: u32 = SHF_ALLOC | SHF_EXECINSTR;
const CONSTANTS: u32 = SHF_ALLOC;
const DATA: u32 = SHF_ALLOC | SHF_WRITE;

/// The flags of a section that a module may load, and whether it may have relocations. The kernel
/// acts on many other names, and so no other is allowed.
fn shape(arch: Arch, name: &str) -> Option<(u32, bool)> {
    Some(match (name, arch) {
        (TEXT | ".init.text" | ".exit.text", _) => (CODE, true),
        (".rodata" | ".modinfo" | "__versions" | ".kops.stubs" | ".kops.maps", _) => {
            (CONSTANTS, false)
        }
        ("__ex_table" | ".kops.table" | ".kops.programs", _) => (CONSTANTS, true),
        (THIS_MODULE | "_kprobe_blacklist", _) => (DATA, true),
        (IMPORTS, _) => (DATA, false),
        (".kops.guard", Arch::X86_64) => (CODE, false),
        (".orc_unwind", Arch::X86_64) => (CONSTANTS, false),
        (".return_sites" | ".call_sites" | ".ibt_endbr_seal" | ".orc_unwind_ip", Arch::X86_64) => {
            (CONSTANTS, true)
        }
        (".static_call_sites", Arch::X86_64) => (DATA, true),
        (".kops.text", Arch::Aarch64) => (CODE, true),
        (".altinstructions", Arch::Aarch64) => (CONSTANTS, true),
        (
            ".plt" | ".init.plt" | ".text.ftrace_trampoline" | ".init.text.ftrace_trampoline",
            Arch::Aarch64,
        ) => (CODE, false),
        _ => return None,
    })
}

/// An address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place<'a> {
    /// An offset from the start of a section.
    In(&'a str, i64),
    /// One from a symbol that the module leaves undefined.
    Export(&'a str, i64),
}

/// A relocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link<'a> {
    pub offset: u32,
    pub r_type: u32,
    pub to: Place<'a>,
}

#[derive(Default)]
pub(super) struct Section<'a> {
    pub bytes: &'a [u8],
    /// By ascending offset.
    pub links: Vec<Link<'a>>,
}

pub(super) struct Symbol<'a> {
    pub name: &'a str,
    /// Empty if it lies in none.
    pub section: &'a str,
    pub is_function: bool,
    pub offset: u64,
    pub size: u64,
}

pub(super) struct File<'a> {
    pub arch: Arch,
    pub claims: Option<&'a [u8]>,
    pub symbols: Vec<Symbol<'a>>,
    sections: HashMap<&'a str, Section<'a>>,
    absent: Section<'a>,
}

fn damaged(why: impl ToString) -> Refusal {
    NotAModule::Damaged(why.to_string()).into()
}

fn name<'a>(elf: &Elf<'a>, header: &SectionHeader) -> &'a str {
    elf.shdr_strtab.get_at(header.sh_name).unwrap_or_default()
}

/// The name of a section that the kernel loads.
fn loaded<'a>(elf: &Elf<'a>, index: usize) -> Option<&'a str> {
    let header = elf.section_headers.get(index)?;
    (header.sh_flags & u64::from(SHF_ALLOC) != 0).then(|| name(elf, header))
}

fn symbol<'a>(elf: &Elf<'a>, symbol: &Sym) -> Symbol<'a> {
    Symbol {
        name: elf.strtab.get_at(symbol.st_name).unwrap_or_default(),
        section: loaded(elf, symbol.st_shndx).unwrap_or_default(),
        is_function: symbol.is_function(),
        offset: symbol.st_value,
        size: symbol.st_size,
    }
}

fn link<'a>(elf: &Elf<'a>, reloc: goblin::elf::Reloc) -> Option<Link<'a>> {
    let raw = elf.syms.get(reloc.r_sym)?;
    let (target, addend) = (symbol(elf, &raw), i64::from(i32::try_from(reloc.r_addend?).ok()?));
    let to = match raw.st_shndx == SHN_UNDEF as usize {
        true => Place::Export(target.name, addend),
        false => Place::In(target.section, i64::from(u32::try_from(target.offset).ok()?) + addend),
    };
    let offset = u32::try_from(i32::try_from(reloc.r_offset).ok()?).ok()?;
    Some(Link { offset, r_type: reloc.r_type, to })
}

impl<'a> File<'a> {
    /// `arch` is that of its description.
    pub fn parse(bytes: &'a [u8], arch: Arch) -> Result<Self, Refusal> {
        let elf = Elf::parse(bytes).map_err(damaged)?;
        let machine = if arch == Arch::X86_64 { EM_X86_64 } else { EM_AARCH64 };
        let is_plain = elf.is_64 && elf.little_endian && elf.header.e_type == ET_REL;
        if !is_plain || elf.header.e_machine != machine || i32::try_from(bytes.len()).is_err() {
            return Err(damaged(format!("it is no relocatable file for {arch} of under 2 GiB")));
        }
        let count = |kind| elf.section_headers.iter().filter(|it| it.sh_type == kind).count();
        if (count(SHT_SYMTAB), count(SHT_REL)) != (1, 0) {
            return Err(damaged("it needs one table of symbols, and relocations with addends"));
        }
        let symbols = elf.syms.iter().map(|raw| symbol(&elf, &raw)).collect();
        let (sections, absent) = Default::default();
        let mut file = Self { arch, claims: None, symbols, sections, absent };
        for header in &elf.section_headers {
            file.add_section(name(&elf, header), header, bytes)?;
        }
        for (index, table) in &elf.shdr_relocs {
            let Some(name) = loaded(&elf, elf.section_headers[*index].sh_info as usize) else {
                continue;
            };
            let bad = || Violation::outside(name, 0, BAD_RELOCATION);
            let may_link = shape(arch, name).is_some_and(|shape| shape.1);
            let section = file.sections.get_mut(name).filter(|it| may_link && it.links.is_empty());
            let section = section.ok_or_else(bad)?;
            let links: Option<_> = table.iter().map(|reloc| link(&elf, reloc)).collect();
            section.links = links.ok_or_else(bad)?;
            section.links.sort_by_key(|link| link.offset);
        }
        Ok(file)
    }

    fn add_section(
        &mut self,
        name: &'a str,
        header: &SectionHeader,
        file: &'a [u8],
    ) -> Result<(), Refusal> {
        let bytes = || {
            let bytes = file.get(header.file_range().unwrap_or_default());
            bytes.ok_or_else(|| damaged("it is cut short"))
        };
        if name == Claims::SECTION {
            self.claims = Some(bytes()?);
        }
        if header.sh_flags & u64::from(SHF_ALLOC) == 0 {
            return Ok(());
        }
        let is_known = shape(self.arch, name).is_some_and(|it| header.sh_flags == u64::from(it.0));
        let is_new =
            self.sections.insert(name, Section { bytes: bytes()?, links: vec![] }).is_none();
        match is_known && is_new && header.sh_type == SHT_PROGBITS {
            true => Ok(()),
            false => {
                Err(Violation::outside(name, 0, "is no section that a module may load").into())
            }
        }
    }

    /// One that the module lacks is empty.
    pub fn section(&self, name: &str) -> &Section<'a> {
        self.sections.get(name).unwrap_or(&self.absent)
    }

    /// Checks that a section has these bytes and relocations.
    pub fn expect(
        &self,
        name: &str,
        (bytes, links): (&[u8], &[Link]),
        problem: Problem,
    ) -> Result<(), Violation> {
        let found = self.section(name);
        if (found.bytes, &found.links[..]) == (bytes, links) {
            return Ok(());
        }
        let same = found.bytes.iter().zip(bytes).take_while(|(a, b)| a == b).count() as u32;
        let linked = found.links.iter().zip(links).take_while(|(a, b)| a == b).count();
        let strays = [found.links.get(linked), links.get(linked)].into_iter().flatten();
        Err(Violation::outside(name, strays.fold(same, |at, link| at.min(link.offset)), problem))
    }
}

/// Little-endian bytes.
pub(super) fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
