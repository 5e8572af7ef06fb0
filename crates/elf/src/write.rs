//! Native code as a relocatable ELF file. A module is such a file with more sections.

use std::collections::BTreeMap;

use kopsc_platform::{Arch, Export, Import};
use object::elf::{R_AARCH64_ABS64, R_X86_64_64, R_X86_64_PLT32};
use object::write::{Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope,
};

use crate::{Native, Reloc, RelocKind, Section, Target};

pub(crate) const RETURN_THUNK: Import = Import::Export(Export::ReturnThunk);

/// An ELF file in the making, which starts with the two sections of some native code.
pub(crate) struct Writer {
    file: object::write::Object<'static>,
    arch: Arch,
    pub text: SectionId,
    rodata: SectionId,
    /// The symbols that the file uses and does not define.
    pub undefined: BTreeMap<String, SymbolId>,
}

/// An offset in a section.
pub(crate) type Place = (SectionId, u64);

impl Writer {
    /// `guard` is code that lies just before the native code.
    pub fn new(native: &Native, guard: &[u8]) -> Self {
        let architecture = match native.arch {
            Arch::X86_64 => Architecture::X86_64,
            Arch::Aarch64 => Architecture::Aarch64,
        };
        let mut file =
            object::write::Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
        let mut add = |name, kind, bytes| add_section(&mut file, name, kind, bytes, Native::ALIGN);
        if !guard.is_empty() {
            add(".kops.guard", SectionKind::Text, guard);
        }
        let text = add(".text", SectionKind::Text, &native.text);
        let rodata = add(".rodata", SectionKind::ReadOnlyData, &native.rodata);
        // Without it, linkers take the code to need an executable stack.
        add(".note.GNU-stack", SectionKind::Other, &[]);
        Self { file, arch: native.arch, text, rodata, undefined: BTreeMap::new() }
    }

    pub fn section(
        &mut self,
        name: &str,
        kind: SectionKind,
        bytes: &[u8],
        align: usize,
    ) -> SectionId {
        add_section(&mut self.file, name, kind, bytes, align)
    }

    /// Defines a function or a variable, as suits the section.
    pub fn define(
        &mut self,
        name: &str,
        (section, value): Place,
        size: u64,
        scope: SymbolScope,
    ) -> SymbolId {
        let is_code = self.file.section(section).name().is_some_and(|name| name.ends_with(".text"));
        let kind = if is_code { SymbolKind::Text } else { SymbolKind::Data };
        let section = SymbolSection::Section(section);
        self.file.add_symbol(Symbol { value, size, kind, scope, section, ..undefined(name) })
    }

    pub fn import(&mut self, name: &str) -> SymbolId {
        *self.undefined.entry(name.into()).or_insert_with(|| self.file.add_symbol(undefined(name)))
    }

    pub fn relocate(
        &mut self,
        (section, offset): Place,
        r_type: u32,
        symbol: SymbolId,
        addend: i64,
    ) {
        let relocation =
            Relocation { offset, symbol, addend, flags: RelocationFlags::Elf { r_type } };
        self.file.add_relocation(section, relocation).expect("ELF keeps addends beside the code");
    }

    /// Makes the code or the four bytes at `from` refer to `to`, plus `addend`.
    pub fn refer(&mut self, from: Place, kind: RelocKind, to: Place, addend: i64) {
        let symbol = self.file.section_symbol(to.0);
        self.relocate(from, kind.to_elf(), symbol, to.1 as i64 + addend);
    }

    pub fn section_symbol(&mut self, section: SectionId) -> SymbolId {
        self.file.section_symbol(section)
    }

    /// Makes the eight bytes at `from` hold the address of a place.
    pub fn pointer(&mut self, from: Place, (to, offset): Place) {
        let symbol = self.file.section_symbol(to);
        let r_type = if self.arch == Arch::X86_64 { R_X86_64_64 } else { R_AARCH64_ABS64 };
        self.relocate(from, r_type, symbol, offset as i64);
    }

    /// Adds a relocation of the native code. An import becomes an undefined symbol.
    pub fn native_reloc(&mut self, &Reloc { offset, kind, target, addend }: &Reloc) {
        let from = (self.text, offset.into());
        match target {
            Target::Section(Section::Text) => self.refer(from, kind, (self.text, 0), addend),
            Target::Section(Section::Rodata) => self.refer(from, kind, (self.rodata, 0), addend),
            Target::Import(import) => {
                let is_branch = import.is_function() || import == RETURN_THUNK;
                let is_x86_branch = is_branch && kind == RelocKind::Relative32;
                let r_type = if is_x86_branch { R_X86_64_PLT32 } else { kind.to_elf() };
                let symbol = self.import(&import.to_string());
                self.relocate(from, r_type, symbol, addend);
            }
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.file.write().expect("every section and symbol is of a kind that ELF has")
    }
}

fn add_section(
    file: &mut object::write::Object,
    name: &str,
    kind: SectionKind,
    bytes: &[u8],
    align: usize,
) -> SectionId {
    let section = file.add_section(Vec::new(), name.into(), kind);
    file.set_section_data(section, bytes.to_vec(), align as u64);
    section
}

fn undefined(name: &str) -> Symbol {
    Symbol {
        name: name.into(),
        value: 0,
        size: 0,
        kind: SymbolKind::Unknown,
        scope: SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Undefined,
        flags: SymbolFlags::None,
    }
}

/// Writes native code as a plain relocatable object. Its entries are global symbols, and its
/// imports undefined ones.
pub fn write_object(native: &Native) -> Vec<u8> {
    let mut writer = Writer::new(native, &[]);
    for function in &native.functions {
        let is_entry = function.entry_of.is_some();
        let scope = if is_entry { SymbolScope::Dynamic } else { SymbolScope::Compilation };
        let place = (writer.text, function.offset.into());
        writer.define(&function.name, place, function.size.into(), scope);
    }
    native.relocs.iter().for_each(|reloc| writer.native_reloc(reloc));
    writer.finish()
}
