//! Finds the functions in the sections of code, and which of them are programs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use kopsc_btf::{Btf, Ext, Linkage, TypeId};
use kopsc_isa::Slot;

use super::Result;
use super::code::{Code, SLOT};
use super::file::{File, Place, Section, Symbol, damaged};

pub(super) struct Function {
    pub name: String,
    /// Its slots in its section.
    pub slots: Range<usize>,
    /// Its [`Kind::Function`](kopsc_btf::Kind::Function).
    pub ty: Option<TypeId>,
    /// Whether Linux verifies it alone, by its prototype.
    pub is_global: bool,
    pub is_program: bool,
}

pub(super) struct Functions {
    pub by_start: BTreeMap<Place, Function>,
}

impl Functions {
    pub fn find(file: &File, code: &Code, btf: &Btf, ext: &Ext) -> Result<Self> {
        let callees = code.values().flat_map(|section| section.callees.values().copied());
        let called: HashSet<Place> = callees.collect();
        let starts = starts(file, code, &called);
        let is_text = |place: &Place| file.sections[place.0].belongs_to(".text");
        let has_only_text = starts.keys().all(is_text);
        let labels = labels(file);
        let mut by_start = BTreeMap::new();
        for (&place, symbol) in &starts {
            let section = &file.sections[place.0];
            let ty = function_type(ext, section, place.1).map(|ty| btf.get(ty)).transpose()?;
            let names = [symbol.map(|s| s.name), ty.map(|ty| ty.name), labels.get(&place).copied()];
            let name = match names.into_iter().flatten().find(|name| !name.is_empty()) {
                Some(name) => name.into(),
                _ if place.1 == 0 => section.plain_name().into(),
                _ => format!("{}+{}", section.plain_name(), place.1 / SLOT),
            };
            let next = starts.range(place..=(place.0, u64::MAX)).nth(1);
            let end = match symbol.map_or(0, |symbol| symbol.size) {
                0 => next.map_or(section.bytes.len() as u64, |(next, _)| next.1),
                size => place.1.saturating_add(size),
            };
            if (place.1 | end) % SLOT != 0 || place.1 >= end || end > section.bytes.len() as u64 {
                return Err(damaged(format!(
                    "function `{name}` is not made of whole instructions"
                )));
            }
            let is_local = symbol.map_or(place.1 != 0, |symbol| symbol.is_local);
            let is_program = match (is_text(&place), called.contains(&place)) {
                (true, is_called) => has_only_text && !is_local && !is_called,
                (false, is_called) => !(is_local && is_called),
            };
            let is_global = ty.is_some_and(|ty| ty.linkage() == Some(Linkage::Global))
                && !symbol.is_some_and(|symbol| symbol.is_hidden);
            let slots = place.1 as usize / Slot::BYTES..end as usize / Slot::BYTES;
            let ty = ty.map(|ty| ty.id);
            by_start.insert(place, Function { name, slots, ty, is_global, is_program });
        }
        Ok(Self { by_start })
    }

    pub fn program_at(&self, place: Place) -> Option<&Function> {
        self.by_start.get(&place).filter(|function| function.is_program)
    }
}

/// A function starts at each function symbol. Where those are missing, one starts at the top of
/// the section, and wherever a call leads.
fn starts<'a>(
    file: &File<'a>,
    code: &Code,
    called: &HashSet<Place>,
) -> BTreeMap<Place, Option<Symbol<'a>>> {
    let is_code = |place: Place| {
        code.get(&place.0).is_some_and(|section| place.1 / SLOT < section.slots.len() as u64)
    };
    // A function with an empty body, as clang leaves for undefined behaviour, has no start.
    let is_function = |s: &&Symbol| {
        s.is_function && code.contains_key(&s.section) && (s.size > 0 || is_code(s.place()))
    };
    let mut symbols: Vec<_> = file.symbols.iter().filter(is_function).collect();
    // Of several names for one place, the last counts.
    symbols.sort_by_key(|symbol| (symbol.size > 0, !symbol.is_local, !symbol.is_weak));
    let mut starts: BTreeMap<_, _> = symbols.into_iter().map(|s| (s.place(), Some(*s))).collect();
    let before = |place: Place| starts.range((place.0, 0)..=place).next_back();
    let tops = code.keys().filter(|&&index| before((index, u64::MAX)).is_none());
    let is_covered = |place: Place| {
        let size = |symbol: &Option<Symbol>| symbol.map_or(0, |symbol| symbol.size.max(1));
        before(place).is_some_and(|(start, symbol)| place.1 - start.1 < size(symbol))
    };
    let unnamed = tops.map(|&index| (index, 0)).chain(called.iter().copied());
    let unnamed: Vec<_> = unnamed.filter(|&place| is_code(place) && !is_covered(place)).collect();
    starts.extend(unnamed.into_iter().map(|place| (place, None)));
    starts
}

/// The local symbols of no type that may name a function, as in old objects.
fn labels<'a>(file: &File<'a>) -> HashMap<Place, &'a str> {
    let is_block = |name: &str| name.is_empty() || name.starts_with("LBB") || name.starts_with('.');
    let named =
        file.symbols.iter().filter(|s| !s.is_function && !s.is_section && !is_block(s.name));
    named.map(|symbol| (symbol.place(), symbol.name)).collect()
}

fn function_type(ext: &Ext, section: &Section, offset: u64) -> Option<TypeId> {
    let functions = &ext.sections.get(section.name)?.functions;
    let found = functions.binary_search_by_key(&offset, |function| function.offset.into());
    found.ok().map(|index| functions[index].ty)
}
