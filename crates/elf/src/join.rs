//! Joins native code that was made for each program alone.

use std::collections::BTreeMap;

use kopsc_platform::{Arch, Import};

use crate::{FaultSite, Native, NativeFunction, Object, Origin, Reloc, Section, Target};

impl Native {
    /// The parts in this order. Each has only functions, relocations, origins and exception entries, and
    /// names frozen data of the object by its [`Import::Storage`]. The whole gets one copy of that.
    pub fn join(arch: Arch, parts: Vec<Self>, object: &Object) -> Self {
        let mut whole = Self { arch, ..Self::default() };
        parts.into_iter().for_each(|part| whole.append(part));
        let mut starts = BTreeMap::new();
        for reloc in &mut whole.relocs {
            let Target::Import(Import::Storage(map)) = reloc.target else { continue };
            let Some(bytes) = object.maps[map].constants() else { continue };
            let start = *starts.entry(map).or_insert_with(|| place(&mut whole.rodata, bytes, 0));
            reloc.target = Target::Section(Section::Rodata);
            reloc.addend += i64::from(start);
        }
        whole
    }

    fn append(&mut self, part: Self) {
        let text = place(&mut self.text, &part.text, Self::trap(self.arch));
        let rodata = place(&mut self.rodata, &part.rodata, 0);
        let function = |it: NativeFunction| NativeFunction { offset: text + it.offset, ..it };
        self.functions.extend(part.functions.into_iter().map(function));
        self.origins
            .extend(part.origins.iter().map(|&it| Origin { offset: text + it.offset, ..it }));
        let fault = |it: &FaultSite| FaultSite { offset: text + it.offset, fixup: text + it.fixup };
        self.faults.extend(part.faults.iter().map(fault));
        self.relocs.extend(part.relocs.iter().map(|&reloc| {
            let start = match reloc.target {
                Target::Section(Section::Text) => text,
                Target::Section(Section::Rodata) => rodata,
                Target::Import(_) => 0,
            };
            Reloc { offset: text + reloc.offset, addend: reloc.addend + i64::from(start), ..reloc }
        }));
    }
}

/// Adds bytes to a section where their alignment is kept, and gives their offset.
fn place(section: &mut Vec<u8>, bytes: &[u8], padding: u8) -> u32 {
    if !bytes.is_empty() {
        section.resize(section.len().next_multiple_of(Native::ALIGN), padding);
    }
    section.extend(bytes);
    (section.len() - bytes.len()) as u32
}
