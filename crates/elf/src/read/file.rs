//! The ELF container: sections, symbols and relocations, each checked against the file.

use std::collections::{BTreeMap, BTreeSet};

use goblin::elf::header::{self, EM_BPF, EM_NONE, ET_REL};
use goblin::elf::section_header::{SHF_EXECINSTR, SHT_NOBITS};
use goblin::elf::sym::{
    STB_LOCAL, STB_WEAK, STT_FUNC, STT_NOTYPE, STT_OBJECT, STT_SECTION, STV_HIDDEN, STV_INTERNAL,
};
use goblin::elf::{Elf, SectionHeader, Sym};
use kopsc_isa::Slot;

use super::{MAX_FILE_BYTES, MAX_SYMBOL_LEN, ReadError, Result};

/// A section's index in the file. 0 holds undefined symbols.
pub(super) type SectionIndex = usize;

/// A section, and a byte offset in it.
pub(super) type Place = (SectionIndex, u64);

pub(super) struct Section<'a> {
    pub index: SectionIndex,
    pub name: &'a str,
    /// Its contents. A section like `.bss` has none, whatever its size.
    pub bytes: &'a [u8],
    pub size: u64,
    pub align: u64,
    pub is_code: bool,
    /// The symbol that each relocated byte offset refers to.
    pub relocations: BTreeMap<u64, usize>,
    /// The ELF types of those.
    pub relocation_types: BTreeSet<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Symbol<'a> {
    pub name: &'a str,
    pub section: SectionIndex,
    pub offset: u64,
    pub size: u64,
    pub is_function: bool,
    pub is_variable: bool,
    pub is_section: bool,
    pub is_local: bool,
    pub is_weak: bool,
    pub is_hidden: bool,
}

impl<'a> Symbol<'a> {
    fn new(elf: &Elf<'a>, symbol: Sym) -> Result<Self> {
        Ok(Self {
            name: short(elf.strtab.get_at(symbol.st_name).unwrap_or_default())?,
            section: symbol.st_shndx,
            offset: symbol.st_value,
            size: symbol.st_size,
            // Old compilers and assemblers give their symbols no type.
            is_function: symbol.st_type() == STT_FUNC
                || symbol.st_type() == STT_NOTYPE && symbol.st_bind() != STB_LOCAL,
            is_variable: symbol.st_type() == STT_OBJECT,
            is_section: symbol.st_type() == STT_SECTION,
            is_local: symbol.st_bind() == STB_LOCAL,
            is_weak: symbol.st_bind() == STB_WEAK,
            is_hidden: matches!(symbol.st_visibility(), STV_HIDDEN | STV_INTERNAL),
        })
    }

    pub fn place(&self) -> Place {
        (self.section, self.offset)
    }
}

impl Section<'_> {
    /// Whether its name is `family` or `family.SOMETHING`.
    pub fn belongs_to(&self, family: &str) -> bool {
        self.name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Its name without the `?` that tells libbpf not to load it by default.
    pub fn plain_name(&self) -> &str {
        self.name.strip_prefix('?').unwrap_or(self.name)
    }
}

fn short(name: &str) -> Result<&str> {
    if name.len() > MAX_SYMBOL_LEN { Err(ReadError::LongName) } else { Ok(name) }
}

pub(super) struct File<'a> {
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Symbol<'a>>,
    pub big_endian: bool,
}

pub(super) fn damaged(what: impl ToString) -> ReadError {
    ReadError::Damaged(what.to_string())
}

impl<'a> File<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        check_header(bytes)?;
        let elf = Elf::parse(bytes).map_err(damaged)?;
        let headers = elf.section_headers.iter().enumerate();
        let sections = headers.map(|(index, header)| section(&elf, bytes, index, header));
        let mut sections = sections.collect::<Result<Vec<_>>>()?;
        let symbols = elf.syms.iter().map(|symbol| Symbol::new(&elf, symbol));
        let symbols = symbols.collect::<Result<Vec<_>>>()?;
        let mut room = bytes.len() as u64;
        for (index, table) in &elf.shdr_relocs {
            let header = &elf.section_headers[*index];
            room =
                room.checked_sub(header.sh_size).ok_or_else(|| damaged("its sections overlap"))?;
            let Some(target) = sections.get_mut(header.sh_info as usize) else {
                return Err(damaged("it has relocations for a section that does not exist"));
            };
            let is_debug = target.name.starts_with(".debug") && target.name != ".debug_line";
            if is_debug || target.name == ".eh_frame" || target.name.starts_with(".BTF") {
                continue;
            }
            for relocation in table {
                let has_addend = relocation.r_addend.is_some_and(|addend| addend != 0);
                if target.name == ".debug_line" && (has_addend || relocation.r_sym >= symbols.len())
                {
                    continue;
                }
                if relocation.r_sym >= symbols.len() {
                    return Err(damaged("a relocation names a symbol that does not exist"));
                }
                // Old LLVM wrote tables with addends, but kept each in the instruction.
                if has_addend {
                    return Err(damaged(
                        "it has relocations with addends, which eBPF does not use",
                    ));
                }
                target.relocations.insert(relocation.r_offset, relocation.r_sym);
                target.relocation_types.insert(relocation.r_type);
            }
        }
        Ok(Self { sections, symbols, big_endian: !elf.little_endian })
    }

    pub fn section_named(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub fn word(&self, bytes: [u8; 4]) -> u32 {
        if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    /// A big-endian slot also has its two registers the other way round.
    pub fn slot(&self, bytes: [u8; Slot::BYTES]) -> Slot {
        let [opcode, regs, o0, o1, i0, i1, i2, i3] = bytes;
        let swapped = [opcode, regs.rotate_left(4), o1, o0, i3, i2, i1, i0];
        Slot::from_le_bytes(if self.big_endian { swapped } else { bytes })
    }

    /// Each pointer in a section of data: its offset, and the place that it points to.
    pub fn pointers<'s>(&'s self, section: &'s Section) -> impl Iterator<Item = (u64, Place)> + 's {
        section.relocations.iter().filter_map(|(&at, &symbol)| {
            let (symbol, bytes) = (self.symbols[symbol], section.bytes.get(at as usize..)?);
            let bytes = *bytes.first_chunk()?;
            // Only the symbol of a section takes an addend here.
            let addend = match (symbol.is_section, self.big_endian) {
                (false, _) => 0,
                (true, false) => u64::from_le_bytes(bytes),
                (true, true) => u64::from_be_bytes(bytes),
            };
            Some((at, (symbol.section, symbol.offset.wrapping_add(addend))))
        })
    }
}

/// Names the usual ways to be the wrong file, before a parser can give a vaguer reason.
fn check_header(bytes: &[u8]) -> Result<()> {
    let size = bytes.len() as u64;
    let whole =
        |needed| if needed > size { Err(ReadError::Truncated { size, needed }) } else { Ok(()) };
    if bytes.is_empty() {
        return Err(ReadError::Empty);
    }
    if !bytes.starts_with(&header::ELFMAG[..bytes.len().min(header::SELFMAG)]) {
        return Err(ReadError::NotElf);
    }
    if size > MAX_FILE_BYTES {
        return Err(ReadError::FileTooLarge);
    }
    whole(header::header64::SIZEOF_EHDR as u64)?;
    let header = Elf::parse_header(bytes).map_err(damaged)?;
    // LLVM named no machine before eBPF had a number.
    if ![EM_BPF, EM_NONE].contains(&header.e_machine) {
        let machine = header::machine_to_str(header.e_machine).trim_start_matches("EM_");
        return Err(ReadError::WrongMachine(machine.to_lowercase()));
    }
    if header.e_ident[header::EI_CLASS] != header::ELFCLASS64 || header.e_type != ET_REL {
        return Err(damaged("it is not a 64-bit relocatable file"));
    }
    whole(header.e_shoff.saturating_add(u64::from(header.e_shnum) * u64::from(header.e_shentsize)))
}

fn section<'a>(
    elf: &Elf<'a>,
    file: &'a [u8],
    index: SectionIndex,
    header: &SectionHeader,
) -> Result<Section<'a>> {
    let name = elf.shdr_strtab.get_at(header.sh_name);
    let name = short(name.ok_or_else(|| damaged(format!("section {index} has no name")))?)?;
    let needed = header.sh_offset.saturating_add(header.sh_size);
    let bytes = if header.sh_type == SHT_NOBITS {
        &[]
    } else {
        let range = header.sh_offset as usize..needed as usize;
        file.get(range).ok_or(ReadError::Truncated { size: file.len() as u64, needed })?
    };
    let is_code = header.sh_flags & u64::from(SHF_EXECINSTR) != 0;
    let (size, align, relocations) = (header.sh_size, header.sh_addralign, BTreeMap::new());
    Ok(Section {
        index,
        name,
        bytes,
        size,
        align,
        is_code,
        relocations,
        relocation_types: BTreeSet::new(),
    })
}
