//! Gives each program a copy of the functions that it calls, and resolves its relocations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kopsc_btf::{Btf, Ext, Kind, SectionInfo};
use kopsc_isa::{Id, InsnId, Slot};

use super::file::{File, Section, SectionIndex, Symbol, damaged};
use super::maps::Maps;
use super::{MAX_LINKED_INSNS, ReadError, Result};
use crate::{Program, Source, Unlinked};

const SLOT: u64 = Slot::BYTES as u64;

/// A section, and a byte offset in it.
type Place = (SectionIndex, u64);

pub(super) struct Linker<'a> {
    file: &'a File<'a>,
    maps: &'a Maps,
    ext: &'a Ext<'a>,
    functions: BTreeMap<Place, Symbol<'a>>,
    /// The BTF section that lists each `extern` name, such as `.kconfig`.
    externs: HashMap<&'a str, &'a str>,
    /// Source text and paths, each converted once, by their address in the file.
    strings: HashMap<*const u8, Arc<str>>,
    room: usize,
}

/// A call whose distance is not yet known.
struct Call {
    at: InsnId,
    callee: Place,
}

impl<'a> Linker<'a> {
    pub fn new(file: &'a File, maps: &'a Maps, btf: Option<&'a Btf>, ext: &'a Ext) -> Result<Self> {
        let is_code = |index| file.sections.get(index).is_some_and(|s: &Section| s.is_code);
        let functions = file.symbols.iter().filter(|s| s.is_function && is_code(s.section));
        let mut externs = HashMap::new();
        for (btf, name) in btf.into_iter().flat_map(|btf| [(btf, ".kconfig"), (btf, ".ksyms")]) {
            if let Some((_, section)) = btf.find(name, |kind| matches!(kind, Kind::Section { .. }))
            {
                externs.extend(btf.variables(&section)?.iter().map(|entry| (entry.name, name)));
            }
        }
        let functions =
            functions.map(|&symbol| ((symbol.section, symbol.offset), symbol)).collect();
        Ok(Self {
            file,
            maps,
            ext,
            functions,
            externs,
            strings: HashMap::new(),
            room: MAX_LINKED_INSNS,
        })
    }

    /// Every function outside `.text` is a program, but for static ones that have company there.
    pub fn programs(mut self) -> Result<Vec<Program>> {
        let entries = self.functions.iter().filter(|&(&(section, offset), symbol)| {
            self.file.sections[section].name != ".text" && (!symbol.is_local || offset == 0)
        });
        let entries: Vec<Place> = entries.map(|(&place, _)| place).collect();
        entries.into_iter().map(|entry| self.program(entry)).collect()
    }

    /// Functions are appended depth first, as by libbpf, so that instruction numbers agree with
    /// those in the kernel's log.
    fn program(&mut self, entry: Place) -> Result<Program> {
        let section = self.file.sections[entry.0].name;
        let mut program = Program {
            name: self.functions[&entry].name.into(),
            section: section.into(),
            ..Program::default()
        };
        program.set_type(section);
        let mut starts = HashMap::from([(entry, 0)]);
        let mut calls = self.append(entry, &mut program)?;
        while let Some(Call { at, callee }) = calls.pop() {
            let start = *starts.entry(callee).or_insert(program.slots.len());
            if start == program.slots.len() {
                calls.extend(self.append(callee, &mut program)?);
            }
            program.slots[at.index()].imm = start as i32 - at.next().0 as i32;
        }
        Ok(program)
    }

    /// Appends a function, and returns its calls, last first.
    fn append(&mut self, place: Place, program: &mut Program) -> Result<Vec<Call>> {
        let (section, start) = (&self.file.sections[place.0], program.slots.len());
        let body = self.body(place)?;
        self.room = self.room.checked_sub(body.len()).ok_or(ReadError::TooMuchCode)?;
        program.slots.extend(body.iter().map(|&bytes| Slot::from_le_bytes(bytes)));
        program.sources.functions.push((InsnId::new(start), self.functions[&place].name.into()));
        let span = Span { offset: place.1, len: body.len(), start };
        let mut calls = Vec::new();
        for index in (0..span.len).rev() {
            let (at, offset) = (InsnId::new(start + index), place.1 + index as u64 * SLOT);
            let symbol = section.relocations.get(&offset).map(|&index| self.file.symbols[index]);
            let outcome = match (&mut program.slots[at.index()..], symbol) {
                ([slot, ..], _)
                    if slot.is_local_call() || slot.opcode == Slot::CALL && symbol.is_some() =>
                {
                    slot.src = Slot::SRC_LOCAL_CALL;
                    let callee = self.callee(slot.imm, (place.0, offset), symbol)?;
                    callee.map(|callee| calls.push(Call { at, callee }))
                }
                ([low, high, ..], Some(symbol)) if low.opcode == Slot::LOAD_WIDE => {
                    self.address(low, high, symbol)?
                }
                (_, Some(symbol)) => {
                    return Err(damaged(format!(
                        "`{}` is used by neither a call nor a load",
                        symbol.name
                    )));
                }
                (_, None) => Ok(()),
            };
            program.unlinked.extend(outcome.err().map(|why| (at, why)));
        }
        if let Some(info) = self.ext.sections.get(section.name) {
            self.annotate(info, span, program);
        }
        Ok(calls)
    }

    /// A function without a size, as gcc and assemblers write them, runs up to the next.
    fn body(&self, place: Place) -> Result<&'a [[u8; Slot::BYTES]]> {
        let (symbol, section) = (self.functions[&place], &self.file.sections[place.0]);
        let next = self.functions.range(place..=(place.0, u64::MAX)).nth(1);
        let end = match symbol.size {
            0 => next.map_or(section.size, |(next, _)| next.1),
            size => symbol.offset.saturating_add(size),
        };
        match section.bytes.get(symbol.offset as usize..end as usize).map(<[u8]>::as_chunks) {
            Some((slots @ [_, ..], [])) if symbol.offset % SLOT == 0 => Ok(slots),
            _ => Err(damaged(format!(
                "function `{}` is not made of whole instructions",
                symbol.name
            ))),
        }
    }

    fn callee(&self, imm: i32, from: Place, symbol: Option<Symbol>) -> Result<Linked<Place>> {
        let base = match symbol {
            Some(symbol) if symbol.section == 0 => {
                return Ok(Err(self.external(symbol, "function")));
            }
            Some(symbol) => (symbol.section, symbol.offset),
            None => from,
        };
        let callee = (base.0, base.1.wrapping_add_signed((i64::from(imm) + 1) * SLOT as i64));
        if !self.functions.contains_key(&callee) {
            return Err(damaged("a call does not lead to the start of a function"));
        }
        Ok(Ok(callee))
    }

    /// Points a 64-bit load at a map or a global variable.
    fn address(&self, low: &mut Slot, high: &mut Slot, symbol: Symbol) -> Result<Linked<()>> {
        if symbol.section == 0 {
            return Ok(Err(self.external(symbol, "variable")));
        }
        let Some(section) = self.file.sections.get(symbol.section) else {
            return Err(damaged(format!(
                "`{}` is in no section; build without `-fcommon`",
                symbol.name
            )));
        };
        let offset = symbol.offset.wrapping_add_signed(low.imm.into());
        if let Some(map) = self.maps.declared.get(&(section.index, offset)) {
            (low.src, low.imm, high.imm) = (Slot::SRC_MAP, map.0 as i32, 0);
            return Ok(Ok(()));
        }
        let unsupported = match self.maps.data.get(&section.index) {
            Some(_) if !section.relocations.is_empty() => {
                format!("section `{}`, whose first contents hold addresses", section.name)
            }
            Some(_) if offset > section.size => {
                return Err(damaged(format!("an address lies outside section `{}`", section.name)));
            }
            Some(map) => {
                (low.src, low.imm, high.imm) = (Slot::SRC_MAP_VALUE, map.0 as i32, offset as i32);
                return Ok(Ok(()));
            }
            None if section.is_code => "the address of a callback".into(),
            None => format!("data in section `{}`", section.name),
        };
        Ok(Err(Unlinked::Unsupported(unsupported)))
    }

    fn external(&self, symbol: Symbol, what: &str) -> Unlinked {
        let name = symbol.name;
        match self.externs.get(name).copied() {
            Some(".kconfig") => {
                Unlinked::Unsupported(format!("the kernel configuration value `{name}`"))
            }
            Some(_) => Unlinked::Unsupported(format!("the kernel {what} `{name}`")),
            None if symbol.is_weak => Unlinked::Unsupported(format!("the weak {what} `{name}`")),
            None => Unlinked::Undefined(name.into()),
        }
    }

    /// Carries over what `.BTF.ext` says of a function's instructions.
    fn annotate(&mut self, info: &SectionInfo<'a>, span: Span, program: &mut Program) {
        let is_before = |offset: u32| u64::from(offset) < span.offset;
        let first = info.relocations.partition_point(|record| is_before(record.offset));
        for at in info.relocations[first..].iter().map_while(|record| span.insn(record.offset)) {
            program.unlinked.insert(at, Unlinked::Unsupported("a CO-RE relocation".into()));
        }
        let lines = &info.lines[info.lines.partition_point(|line| is_before(line.offset))..];
        let mut string = |bytes: &[u8]| {
            let entry = self.strings.entry(bytes.as_ptr());
            entry.or_insert_with(|| String::from_utf8_lossy(bytes).into()).clone()
        };
        for (at, info) in lines.iter().map_while(|line| Some((span.insn(line.offset)?, line))) {
            if info.line != 0 {
                let (file, text) = (string(info.file), string(info.text));
                let source = Source { file, line: info.line, column: info.column, text };
                program.sources.lines.push((at, source));
            }
        }
    }
}

/// The outcome of linking one instruction in a sound file.
type Linked<T> = std::result::Result<T, Unlinked>;

/// Where a function lies in its section and in the linked program.
#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    len: usize,
    start: usize,
}

impl Span {
    /// The linked instruction that was at a byte offset of the section.
    fn insn(self, offset: u32) -> Option<InsnId> {
        let index = (u64::from(offset).checked_sub(self.offset)? / SLOT) as usize;
        (index < self.len).then(|| InsnId::new(self.start + index))
    }
}
