//! Moves sections into the heap, and links the pointers that data starts with.

use std::collections::HashMap;

use kopsc_btf::Btf;

use super::file::{File, Section, SectionIndex, damaged};
use super::locks::Locks;
use super::maps::Maps;
use super::variables::Variables;
use super::{Result, gas};
use crate::heap::Part;
use crate::{Global, Heap, HeapError, HeapPointer};

/// The relocation types of a pointer in data: old LLVM's, `R_BPF_64_ABS64`, and old binutils'.
const POINTER_TYPES: [u32; 3] = [1, 2, gas::OLD_POINTER_TYPE];

/// A heap, and where relocations find what is in it.
pub(super) struct Linked {
    pub heap: Heap,
    pub pointers: Vec<HeapPointer>,
    /// The offset of each section that it holds.
    starts: HashMap<SectionIndex, u64>,
}

impl Linked {
    pub fn new(
        mut heap: Heap,
        mut sections: Vec<(&Section, Vec<Global>)>,
        maps: &mut Maps,
        btf: &Btf,
        variables: &Variables,
    ) -> Result<Self> {
        // With the zeros last, the first contents lie close together.
        sections.sort_by_key(|(section, _)| section.bytes.is_empty());
        let (sections, globals): (Vec<_>, Vec<_>) = sections.into_iter().unzip();
        let parts = sections.iter().zip(globals).map(|(section, own)| part(section, own, maps));
        let starts = heap.fill(parts.collect::<Result<_>>()?)?;
        let mut locks = Locks::new(btf);
        for (section, &start) in sections.iter().zip(&starts) {
            for variable in variables.of(section)?.unwrap_or_default() {
                locks.add(variable.ty, start + u64::from(variable.offset), start + section.size)?;
            }
        }
        heap.locks = locks.found;
        let starts = sections.iter().map(|section| section.index).zip(starts).collect();
        Ok(Self { heap, pointers: Vec::new(), starts })
    }

    /// The value of a pointer to a section's first byte, if that is in the heap.
    pub fn address_of(&self, section: SectionIndex) -> Option<u64> {
        Some(self.heap.base + self.starts.get(&section)?)
    }

    pub fn relocate_data(&mut self, file: &File, maps: &mut Maps) -> Result<()> {
        for section in file.sections.iter().filter(|section| !section.relocations.is_empty()) {
            let outside = section
                .relocations
                .iter()
                .find(|&(_, &symbol)| !self.starts.contains_key(&file.symbols[symbol].section));
            match (self.starts.get(&section.index), maps.data.get(&section.index), outside) {
                (Some(_), _, Some((&at, &symbol))) => {
                    return Err(points_outside(file, section, at, symbol).into());
                }
                (Some(&start), ..) => {
                    for (at, value) in self.values(file, section)? {
                        self.heap.write(start + at, &value.to_le_bytes());
                        self.pointers.push(HeapPointer::InHeap(start + at));
                    }
                }
                (None, Some(&map), None) => {
                    let Some(data) = &mut maps.list[map].data else { continue };
                    for (at, value) in self.values(file, section)? {
                        data.bytes[at as usize..][..8].copy_from_slice(&value.to_le_bytes());
                        self.pointers.push(HeapPointer::InData(map, at));
                    }
                    data.addresses.clear();
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The offset and the value of each pointer in a section, all of which lead into the heap.
    fn values(&self, file: &File, section: &Section) -> Result<Vec<(u64, u64)>> {
        let doubled = gas::counts_pointers_twice(section);
        let values = section.relocations.iter().map(|(&at, &symbol)| {
            let symbol = file.symbols[symbol];
            let addend = u64::from_le_bytes(*section.bytes.get(at as usize..)?.first_chunk()?);
            let offset = addend.wrapping_add(if doubled { 0 } else { symbol.offset });
            Some((at, self.address_of(symbol.section)?.wrapping_add(offset)))
        });
        let are_pointers = section.relocation_types.iter().all(|ty| POINTER_TYPES.contains(ty));
        let values = values.collect::<Option<_>>().filter(|_| are_pointers);
        values.ok_or_else(|| damaged(format!("a relocation of `{}` is no pointer", section.name)))
    }
}

fn part(section: &Section, globals: Vec<Global>, maps: &mut Maps) -> Result<Part> {
    for global in &globals {
        if u64::from(global.offset) + u64::from(global.size) > section.size {
            return Err(damaged(format!("`{}` lies outside its section", global.name)));
        }
        maps.charge(global.name.len() as u64)?;
    }
    maps.charge(section.bytes.len() as u64)?;
    // A compiler writes out the zeros of a section that it does not know to be like `.bss`.
    let is_zero = section.relocations.is_empty() && section.bytes.iter().all(|&byte| byte == 0);
    let bytes = if is_zero { Vec::new() } else { section.bytes.into() };
    Ok(Part { bytes, size: section.size, align: section.align, globals })
}

fn points_outside(file: &File, section: &Section, at: u64, symbol: usize) -> HeapError {
    let holder = file.symbols.iter().find(|symbol| {
        let inside = at.checked_sub(symbol.offset).is_some_and(|inside| inside < symbol.size);
        symbol.is_variable && symbol.section == section.index && inside
    });
    let target = file.symbols[symbol];
    let home = file.sections.get(target.section).filter(|_| target.is_section);
    HeapError::PointsOutside {
        from: holder.map_or(section.name, |symbol| symbol.name).into(),
        to: home.map_or(target.name, |section| section.name).into(),
    }
}
