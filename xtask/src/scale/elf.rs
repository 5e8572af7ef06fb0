//! A program's text as an eBPF object, laid out as clang would.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kopsc_isa::Slot;
use kopsc_platform::MapType;
use object::elf::{R_BPF_64_32, R_BPF_64_64};
use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope,
};

/// How many maps each object has. They are hash maps from 4 bytes to 8.
pub const MAPS: usize = 8;

pub type File = Object<'static>;

/// The entry function goes into section `xdp`, as that many `programs`, and the rest into `.text`.
pub fn write(text: &str, programs: usize) -> Result<File> {
    let slots = kopsc_isa::text::assemble(text, &kopsc::Object::default())?.slots;
    let mut file = File::new(BinaryFormat::Elf, Architecture::Bpf, Endianness::Little);
    section(&mut file, "license", SectionKind::Data, b"GPL\0");
    let maps = declare_maps(&mut file);

    let callee = |at: usize| (at as i64 + 1 + i64::from(slots[at].imm)) as usize;
    let calls = (0..slots.len()).filter(|&at| slots[at].is_local_call());
    let bounds: BTreeSet<usize> = calls.map(callee).chain([0, slots.len()]).collect();
    let mut functions: Vec<_> = bounds.iter().zip(bounds.iter().skip(1)).collect();
    functions.splice(..1, vec![functions[0]; programs]);

    let [entries, rest] =
        ["xdp", ".text"].map(|name| section(&mut file, name, SectionKind::Text, &[]));
    let (mut symbols, mut places) = (BTreeMap::new(), Vec::new());
    for (number, (&start, &end)) in functions.into_iter().enumerate() {
        let (section, scope) = if start == 0 {
            (entries, SymbolScope::Dynamic)
        } else {
            (rest, SymbolScope::Compilation)
        };
        let bytes: Vec<u8> = slots[start..end].iter().flat_map(|&slot| unlinked(slot)).collect();
        let symbol = define(&mut file, &format!("f{number}"), SymbolKind::Text, scope);
        let offset = file.add_symbol_data(symbol, section, &bytes, 8);
        symbols.insert(start, symbol);
        places.push((start..end, section, offset));
    }
    for (range, section, base) in places {
        for (at, offset) in range.zip((base..).step_by(Slot::BYTES)) {
            let (r_type, symbol) = match slots[at] {
                slot if slot.is_local_call() => (R_BPF_64_32, symbols[&callee(at)]),
                slot if is_map(slot) => (R_BPF_64_64, maps[slot.imm as usize]),
                _ => continue,
            };
            let flags = RelocationFlags::Elf { r_type };
            file.add_relocation(section, Relocation { offset, symbol, addend: 0, flags })?;
        }
    }
    Ok(file)
}

fn is_map(slot: Slot) -> bool {
    slot.opcode == Slot::LOAD_WIDE && slot.src == Slot::SRC_MAP
}

/// A slot as it is before its relocation is applied.
fn unlinked(slot: Slot) -> [u8; Slot::BYTES] {
    match slot {
        _ if slot.is_local_call() => Slot { imm: -1, ..slot },
        _ if is_map(slot) => Slot { src: 0, imm: 0, ..slot },
        _ => slot,
    }
    .to_le_bytes()
}

/// They are in the legacy form, which needs no BTF.
fn declare_maps(file: &mut File) -> [SymbolId; MAPS] {
    let maps = section(file, "maps", SectionKind::Data, &[]);
    let declaration = [MapType::HASH.0, 4, 8, 64, 0].map(u32::to_le_bytes).concat();
    std::array::from_fn(|number| {
        let symbol = define(file, &format!("map{number}"), SymbolKind::Data, SymbolScope::Dynamic);
        file.add_symbol_data(symbol, maps, &declaration, 4);
        symbol
    })
}

pub fn section(file: &mut File, name: &str, kind: SectionKind, bytes: &[u8]) -> SectionId {
    let section = file.add_section(Vec::new(), name.into(), kind);
    if !bytes.is_empty() {
        file.append_section_data(section, bytes, 8);
    }
    section
}

/// A symbol that has no place yet.
pub fn define(file: &mut File, name: &str, kind: SymbolKind, scope: SymbolScope) -> SymbolId {
    let (section, flags) = (SymbolSection::Undefined, SymbolFlags::None);
    let name = name.into();
    file.add_symbol(Symbol { name, value: 0, size: 0, kind, scope, weak: false, section, flags })
}
