//! The DWARF sections of a file, with their relocations applied.

use std::collections::HashMap;

use gimli::RunTimeEndian;
use goblin::elf::section_header::SHF_COMPRESSED;
use goblin::elf::sym::STT_SECTION;
use goblin::elf::{Elf, Reloc};

/// `R_BPF_64_64`, which old compilers used for data too, and `R_BPF_64_ABS64`. The others that
/// DWARF has are 4 bytes wide.
const WIDE_RELOCATIONS: [u32; 2] = [1, 2];

pub(super) struct Sections {
    pub order: RunTimeEndian,
    pub by_name: HashMap<String, Vec<u8>>,
}

impl Sections {
    pub fn read(file: &[u8]) -> Option<Self> {
        let elf = Elf::parse(file).ok()?;
        let order = if elf.little_endian { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let tables: HashMap<_, _> = (elf.shdr_relocs.iter())
            .map(|(index, table)| (elf.section_headers[*index].sh_info as usize, table))
            .collect();
        let (mut by_name, mut room) = (HashMap::new(), file.len());
        for (index, header) in elf.section_headers.iter().enumerate() {
            let name = elf.shdr_strtab.get_at(header.sh_name)?;
            if !name.starts_with(".debug_") || header.sh_flags & u64::from(SHF_COMPRESSED) != 0 {
                continue;
            }
            let bytes = file.get(header.file_range()?)?;
            room = room.checked_sub(bytes.len())?;
            let mut bytes = bytes.to_vec();
            for relocation in tables.get(&index).into_iter().copied().flatten() {
                relocate(&elf, &mut bytes, relocation);
            }
            by_name.entry(name.into()).or_insert(bytes);
        }
        Some(Self { order, by_name })
    }
}

fn relocate(elf: &Elf, bytes: &mut [u8], relocation: Reloc) -> Option<()> {
    let symbol = elf.syms.get(relocation.r_sym)?;
    let width = if WIDE_RELOCATIONS.contains(&relocation.r_type) { 8 } else { 4 };
    let field = bytes.get_mut(relocation.r_offset as usize..)?.get_mut(..width)?;
    let swap = |field: &mut [u8]| (!elf.little_endian).then(|| field.reverse());
    let mut value = [0; 8];
    // Only the symbol of a section takes an addend from the field.
    if symbol.st_type() == STT_SECTION {
        swap(field);
        value[..width].copy_from_slice(field);
    }
    let offset = u64::from_le_bytes(value).wrapping_add(symbol.st_value);
    let offset = offset.wrapping_add_signed(relocation.r_addend.unwrap_or(0));
    let is_code = elf.section_headers.get(symbol.st_shndx)?.is_executable();
    let value = if is_code { super::address(symbol.st_shndx, offset) } else { offset };
    field.copy_from_slice(&value.to_le_bytes()[..width]);
    swap(field);
    Some(())
}
