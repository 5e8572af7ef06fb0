//! The source line of each instruction: from `.BTF.ext`, or from DWARF where that has none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use gimli::{AttributeValue, DebugLine, DebugLineOffset, DebugLineStr, EndianSlice, RunTimeEndian};
use kopsc_btf::Ext;
use kopsc_isa::Slot;

use super::MAX_SYMBOL_LEN;
use super::code::Code;
use super::file::{File, SectionIndex};
use crate::{Source, debug};

type Bytes<'a> = EndianSlice<'a, RunTimeEndian>;

pub(super) fn add(code: &mut Code, file: &File, ext: &Ext) {
    // Many records share a string, so each is converted once, and found by its address.
    let mut strings: HashMap<*const u8, Arc<str>> = HashMap::new();
    let mut string = |bytes: &[u8]| {
        let entry = strings.entry(bytes.as_ptr());
        entry.or_insert_with(|| String::from_utf8_lossy(bytes).into()).clone()
    };
    let mut pending: HashMap<_, _> = ext.sections.iter().map(|(&n, i)| (n, &i.lines)).collect();
    for (&index, section) in code.iter_mut() {
        let lines = pending.remove(file.sections[index].name).into_iter().flatten();
        let lines = lines.filter(|info| info.line != 0).map(|info| {
            let (file, text) = (string(info.file), string(info.text));
            let source = Source { file, line: info.line, column: info.column, text };
            (info.offset as usize / Slot::BYTES, source)
        });
        section.lines = BTreeMap::from_iter(lines);
    }
    if code.values().all(|section| section.lines.is_empty()) {
        // No verdict rests on a line, so damaged DWARF only gives fewer.
        let _ = add_dwarf(code, file);
    }
}

/// Reads each line program in `.debug_line`. Each section is given the addresses whose upper half
/// is its index.
fn add_dwarf(code: &mut Code, file: &File) -> Option<()> {
    let order = if file.big_endian { RunTimeEndian::Big } else { RunTimeEndian::Little };
    let section = file.section_named(".debug_line")?;
    let mut bytes = section.bytes.to_vec();
    for (at, (index, offset)) in file.pointers(section).filter(|p| code.contains_key(&p.1.0)) {
        let address = debug::address(index, offset);
        let address = if file.big_endian { address.to_be_bytes() } else { address.to_le_bytes() };
        *bytes.get_mut(at as usize..)?.first_chunk_mut()? = address;
    }
    let names = file.section_named(".debug_line_str").map_or(&[][..], |section| section.bytes);
    let (programs, names) = (DebugLine::new(&bytes, order), DebugLineStr::new(names, order));
    let (mut start, no_text) = (0, Arc::<str>::from(""));
    while start < bytes.len() {
        let mut rows = programs.program(DebugLineOffset(start), 8, None, None).ok()?.rows();
        start +=
            rows.header().unit_length() + usize::from(rows.header().format().initial_length_size());
        let mut paths = HashMap::new();
        while let Some((header, row)) = rows.next_row().ok()? {
            let section = code.get_mut(&((row.address() >> 32) as SectionIndex));
            let slot = row.address() as u32 as usize / Slot::BYTES;
            let section = section.filter(|section| slot < section.slots.len());
            let (Some(section), Some(line), false) = (section, row.line(), row.end_sequence())
            else {
                continue;
            };
            let path = paths.entry(row.file_index()).or_insert_with(|| path(header, row, &names));
            let (file, line) = (path.clone()?, line.get().try_into().ok()?);
            let column = match row.column() {
                gimli::ColumnType::Column(column) => column.get().try_into().ok()?,
                gimli::ColumnType::LeftEdge => 0,
            };
            section.lines.insert(slot, Source { file, line, column, text: no_text.clone() });
        }
    }
    Some(())
}

fn path(
    header: &gimli::LineProgramHeader<Bytes>,
    row: &gimli::LineRow,
    names: &DebugLineStr<Bytes>,
) -> Option<Arc<str>> {
    let text = |value| {
        let bytes = match value {
            AttributeValue::String(bytes) => bytes,
            AttributeValue::DebugLineStrRef(offset) => names.get_str(offset).ok()?,
            _ => return None,
        };
        (bytes.len() <= MAX_SYMBOL_LEN).then(|| bytes.to_string_lossy().into_owned())
    };
    let file = row.file(header)?;
    let name = text(file.path_name())?;
    Some(match file.directory(header).and_then(text) {
        Some(folder) if !name.starts_with('/') => format!("{folder}/{name}").into(),
        _ => name.into(),
    })
}
