//! BTF in the form that the kernel takes.

use std::collections::{HashMap, HashSet};

use kopsc_btf::{Btf, Kind, TypeId};

use super::words;
use crate::{Map, Object};

/// The numbers of the kinds of type.
pub(super) mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const ENUM64: u32 = 19;
}

/// BTF in the making.
#[derive(Default)]
pub(super) struct RawBtf {
    types: Vec<u32>,
    strings: Vec<u8>,
    last_id: u32,
    /// How many bytes of strings belong to the BTF that this extends.
    base_strings: u32,
}

impl RawBtf {
    pub fn new() -> Self {
        Self { strings: vec![0], ..Self::default() }
    }

    /// Split BTF, whose ids and string offsets go on from those of `self`.
    pub fn extension(&self) -> Self {
        Self { last_id: self.last_id, base_strings: self.strings.len() as u32, ..Self::default() }
    }

    pub fn string(&mut self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let offset = self.base_strings + self.strings.len() as u32;
        self.strings.extend(text.bytes().chain([0]));
        offset
    }

    /// Adds a type, and returns its id. `rest` is its record from the third word on.
    pub fn add(&mut self, name: &str, kind: u32, count: u32, rest: &[u32]) -> u32 {
        let name = self.string(name);
        self.types.extend([name, kind << 24 | count].iter().chain(rest));
        self.last_id += 1;
        self.last_id
    }

    pub fn int(&mut self) -> u32 {
        const SIGNED: u32 = 1 << 24;
        self.add("int", kind::INT, 0, &[4, SIGNED | 32])
    }

    pub fn finish(&self) -> Vec<u8> {
        const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
        let (types, strings) = (4 * self.types.len() as u32, self.strings.len() as u32);
        let header = [MAGIC_AND_VERSION, 24, 0, types, types, strings];
        [words(&header), words(&self.types), self.strings.clone()].concat()
    }
}

/// An object's types, fit to describe its maps to the kernel.
#[derive(Default)]
pub(super) struct MapTypes {
    pub btf: Vec<u8>,
    /// The type of each section of global data.
    pub sections: HashMap<String, TypeId>,
    /// A function that takes nothing and returns an `int`.
    pub function: Option<TypeId>,
}

impl MapTypes {
    /// The kernel refuses BTF as a compiler leaves it: sections have no sizes or offsets, and there
    /// are `extern`s. So sections of data are completed, and what no map needs becomes `void *`,
    /// which keeps every id. An object with no usable BTF gives nothing.
    pub fn of(object: &Object) -> Option<Self> {
        const EXTERN: u32 = 2;
        let btf = Some(&object.types).filter(|btf| !btf.is_empty())?;
        let (types, strings) = tables(btf.bytes())?;
        let data = object.maps.values().iter().filter(|map| map.data.is_some());
        let data: HashMap<&str, &Map> = data.map(|map| (map.name.as_str(), map)).collect();
        let mut out = RawBtf { strings: strings.to_vec(), ..RawBtf::default() };
        let (mut sections, mut rest) = (HashMap::new(), types.as_slice());
        let records =
            btf.ids().map(|id| Some((id, rest.split_off(..record_words(*rest.get(1)?))?)));
        let records: Vec<(TypeId, &[u32])> = records.collect::<Option<_>>()?;
        let is_extern =
            |record: &[u32]| record[1] >> 24 & 0x1f == kind::VARIABLE && record[3] == EXTERN;
        let externs: HashSet<TypeId> =
            records.iter().filter(|(_, record)| is_extern(record)).map(|&(id, _)| id).collect();
        let is_kept = |id| match btf.get(id) {
            Ok(ty) if matches!(ty.kind, Kind::Variable(_)) => !externs.contains(&id),
            ty => ty.is_ok_and(|ty| ty.kind.is_record()),
        };
        for (id, record) in records {
            let ty = btf.get(id).ok()?;
            match (ty.kind, data.get(ty.name)) {
                (Kind::Section { .. }, Some(map)) => {
                    out.types.extend(section(btf, record, map)?);
                    sections.insert(ty.name.into(), id);
                }
                (Kind::Variable(_), _) if is_kept(id) => out.types.extend(record),
                // Such a tag says what a list or a tree holds.
                (Kind::DeclTag(on), _) if is_kept(on) => out.types.extend(record),
                (
                    Kind::Section { .. } | Kind::Variable(_) | Kind::Function(_) | Kind::DeclTag(_),
                    _,
                ) => {
                    out.types.extend([0, kind::POINTER << 24, 0]);
                }
                _ => out.types.extend(record),
            }
        }
        out.last_id = btf.len() as u32;
        let int = out.int();
        let prototype = out.add("", kind::PROTOTYPE, 0, &[int]);
        let function = Some(TypeId(out.add("kops", kind::FUNCTION, 0, &[prototype])));
        Some(Self { btf: out.finish(), sections, function })
    }
}

/// The words of the type table, and the strings.
fn tables(btf: &[u8]) -> Option<(Vec<u32>, &[u8])> {
    let to_words = |bytes: &[u8]| -> Vec<u32> {
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    };
    let header = to_words(btf.get(..24)?);
    let body = btf.get(header[1] as usize..)?;
    let part = |at: usize| body.get(header[at] as usize..)?.get(..header[at + 1] as usize);
    Some((to_words(part(2)?), part(4)?))
}

/// The length of a type's record, from its second word.
fn record_words(info: u32) -> usize {
    let count = info as usize & 0xffff;
    3 + match info >> 24 & 0x1f {
        kind::INT | kind::VARIABLE | kind::DECL_TAG => 1,
        kind::ARRAY => 3,
        kind::ENUM | kind::PROTOTYPE => 2 * count,
        kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 3 * count,
        _ => 0,
    }
}

/// The record of a section, with its variables where the symbols put them and in that order.
fn section(btf: &Btf, record: &[u32], map: &Map) -> Option<Vec<u32>> {
    let globals = map.data.as_ref()?.globals.iter().filter(|global| global.size > 0);
    let globals: HashMap<_, _> = globals.map(|global| (global.name.as_str(), global)).collect();
    let variables = record[3..].chunks_exact(3).filter_map(|entry| {
        let global = globals.get(btf.get(TypeId(entry[0])).ok()?.name)?;
        Some([entry[0], global.offset, global.size])
    });
    let mut variables: Vec<_> = variables.collect();
    variables.sort_by_key(|variable| variable[1]);
    let head = [record[0], kind::SECTION << 24 | variables.len() as u32, map.def.value_size];
    Some([head].iter().chain(&variables).flatten().copied().collect())
}
