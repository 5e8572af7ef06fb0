//! The type and string tables.

use std::ffi::CStr;

use crate::Error;
use crate::bytes::{part, word};

/// A type's number. 0 is `void`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct TypeId(pub u32);

/// What a type is, with what it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Void,
    Int {
        size: u32,
    },
    Float {
        size: u32,
    },
    Enum {
        size: u32,
    },
    Pointer(TypeId),
    Array {
        element: TypeId,
        len: u32,
    },
    Struct {
        size: u32,
    },
    Union {
        size: u32,
    },
    Forward,
    Typedef(TypeId),
    /// `const`, `volatile` or `restrict`.
    Qualifier(TypeId),
    TypeTag(TypeId),
    DeclTag(TypeId),
    Function(TypeId),
    Prototype {
        returns: TypeId,
    },
    Variable(TypeId),
    /// An ELF section and its variables.
    Section {
        size: u32,
    },
}

/// One record of the type table.
#[derive(Clone, Copy, Debug)]
pub struct Type<'a> {
    /// Its name, or "" if it has none.
    pub name: &'a str,
    /// What it is.
    pub kind: Kind,
    /// The record's second word: its kind, its count and a flag.
    info: u32,
    /// What follows the three fixed words.
    tail: &'a [u8],
}

impl Type<'_> {
    /// The value of an enum's first member.
    pub fn first_enumerator(&self) -> Option<u64> {
        let Kind::Enum { .. } = self.kind else { return None };
        let is_wide = self.info >> 24 & 0x1f == 19;
        let high = if is_wide { word(self.tail, 2).ok()? } else { 0 };
        Some(u64::from(high) << 32 | u64::from(word(self.tail, 1).ok()?))
    }
}

/// A field of a struct or union.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Its name, or "" for an anonymous struct or union.
    pub name: &'a str,
    /// Its type.
    pub ty: TypeId,
    /// Its offset in bits.
    pub bit_offset: u32,
}

/// A variable of a [`Kind::Section`], or a function that `.ksyms` declares.
#[derive(Clone, Copy, Debug)]
pub struct Variable<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its type.
    pub ty: TypeId,
}

/// The contents of a `.BTF` section.
#[derive(Clone, Debug)]
pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type from 1 on starts in `types`.
    starts: Vec<u32>,
}

const FIXED_BYTES: usize = 12;

/// The kind's number and the length of the tail, from a record's second word.
fn shape(info: u32) -> Result<(u32, usize), Error> {
    let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
    let tail = match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * count,
        4 | 5 | 15 | 19 => 12 * count,
        _ => return Err(Error::UnknownKind(kind)),
    };
    Ok((kind, tail))
}

impl<'a> Btf<'a> {
    /// Indexes the types of a `.BTF` section.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let (types, strings) = (part(bytes, 0)?, part(bytes, 1)?);
        let mut starts = Vec::new();
        let mut at = 0;
        while at < types.len() {
            starts.push(at as u32);
            at += FIXED_BYTES + shape(word(&types[at..], 1)?)?.1;
        }
        if at > types.len() {
            return Err(Error::Truncated);
        }
        Ok(Self { types, strings, starts })
    }

    /// The number of every type but `void`.
    pub fn ids(&self) -> impl Iterator<Item = TypeId> + use<> {
        (1..=self.starts.len() as u32).map(TypeId)
    }

    /// The bytes of the string at `offset`. Source text need not be UTF-8.
    pub fn raw_string(&self, offset: u32) -> Result<&'a [u8], Error> {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).map(CStr::to_bytes).map_err(|_| Error::BadString(offset))
    }

    /// The name at `offset`.
    pub fn string(&self, offset: u32) -> Result<&'a str, Error> {
        str::from_utf8(self.raw_string(offset)?).map_err(|_| Error::BadString(offset))
    }

    /// The type with this number.
    pub fn get(&self, id: TypeId) -> Result<Type<'a>, Error> {
        let Some(index) = (id.0 as usize).checked_sub(1) else {
            return Ok(Type { name: "", kind: Kind::Void, info: 0, tail: &[] });
        };
        let start = *self.starts.get(index).ok_or(Error::NoSuchType(id.0))? as usize;
        let record = &self.types[start..];
        let (info, size) = (word(record, 1)?, word(record, 2)?);
        let (number, tail_len) = shape(info)?;
        let tail = &record[FIXED_BYTES..][..tail_len];
        let target = TypeId(size);
        let kind = match number {
            1 => Kind::Int { size },
            2 => Kind::Pointer(target),
            3 => Kind::Array { element: TypeId(word(tail, 0)?), len: word(tail, 2)? },
            4 => Kind::Struct { size },
            5 => Kind::Union { size },
            6 | 19 => Kind::Enum { size },
            7 => Kind::Forward,
            8 => Kind::Typedef(target),
            9..=11 => Kind::Qualifier(target),
            12 => Kind::Function(target),
            13 => Kind::Prototype { returns: target },
            14 => Kind::Variable(target),
            15 => Kind::Section { size },
            16 => Kind::Float { size },
            17 => Kind::DeclTag(target),
            18 => Kind::TypeTag(target),
            _ => return Err(Error::UnknownKind(number)),
        };
        let name = self.string(word(record, 0)?)?;
        Ok(Type { name, kind, info, tail })
    }

    /// The fields of a struct or union. Other types have none.
    pub fn members(&self, ty: &Type<'a>) -> Result<Vec<Member<'a>>, Error> {
        let is_record = matches!(ty.kind, Kind::Struct { .. } | Kind::Union { .. });
        // With the flag set, the top byte of an offset is the size of a bit field.
        let mask = if ty.info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        let entries = ty.tail.chunks_exact(12).filter(|_| is_record);
        let members = entries.map(|entry| {
            let name = self.string(word(entry, 0)?)?;
            Ok(Member { name, ty: TypeId(word(entry, 1)?), bit_offset: word(entry, 2)? & mask })
        });
        members.collect()
    }

    /// The variables of a section. Other types have none.
    pub fn variables(&self, section: &Type<'a>) -> Result<Vec<Variable<'a>>, Error> {
        let mut variables = Vec::new();
        if matches!(section.kind, Kind::Section { .. }) {
            for entry in section.tail.chunks_exact(12) {
                let entry = self.get(TypeId(word(entry, 0)?))?;
                if let Kind::Variable(ty) | Kind::Function(ty) = entry.kind {
                    variables.push(Variable { name: entry.name, ty });
                }
            }
        }
        Ok(variables)
    }
}
