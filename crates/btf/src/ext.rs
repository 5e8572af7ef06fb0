//! `.BTF.ext`: functions, source lines and CO-RE relocations, by ELF section and byte offset.

use std::collections::BTreeMap;

use crate::bytes::Order;
use crate::{Btf, Error, TypeId};

/// The source of the instructions from `offset` up to the next record's.
#[derive(Clone, Copy, Debug)]
pub struct LineInfo<'a> {
    /// The first instruction's byte offset in its section.
    pub offset: u32,
    /// The source file's path, as the compiler saw it.
    pub file: &'a [u8],
    /// The text of the line, or nothing if the compiler could not read it.
    pub text: &'a [u8],
    /// The line, from 1. 0 marks code that belongs to no line.
    pub line: u32,
    /// The column, from 1, or 0 if unknown.
    pub column: u32,
}

/// The type of the function that starts at `offset`.
#[derive(Clone, Copy, Debug)]
pub struct FunctionInfo {
    /// The first instruction's byte offset in its section.
    pub offset: u32,
    /// Its [`Kind::Function`](crate::Kind::Function).
    pub ty: TypeId,
}

/// What a CO-RE relocation asks of the kernel's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CoreKind {
    FieldOffset,
    FieldSize,
    FieldExists,
    FieldSigned,
    FieldLeftShift,
    FieldRightShift,
    LocalTypeId,
    TargetTypeId,
    TypeExists,
    TypeSize,
    EnumeratorExists,
    EnumeratorValue,
    TypeMatches,
}

impl CoreKind {
    /// Each kind, at the index that the format gives it.
    pub const ALL: [Self; 13] = {
        use CoreKind::*;
        [
            FieldOffset,
            FieldSize,
            FieldExists,
            FieldSigned,
            FieldLeftShift,
            FieldRightShift,
            LocalTypeId,
            TargetTypeId,
            TypeExists,
            TypeSize,
            EnumeratorExists,
            EnumeratorValue,
            TypeMatches,
        ]
    };

    /// Whether it asks about a field of a struct or union.
    pub fn is_of_field(self) -> bool {
        self as u8 <= Self::FieldRightShift as u8
    }
}

/// A CO-RE relocation: an instruction whose constant depends on the kernel's types.
#[derive(Clone, Copy, Debug)]
pub struct CoreRecord<'a> {
    /// The instruction's byte offset in its section.
    pub offset: u32,
    /// The object's own type that the access starts from.
    pub ty: TypeId,
    /// The indexes of the elements and members on the way, such as `0:2:1`.
    pub access: &'a str,
    /// What it asks.
    pub kind: CoreKind,
}

/// What is known of one ELF section's instructions.
#[derive(Clone, Debug, Default)]
pub struct SectionInfo<'a> {
    /// Source lines, by ascending offset.
    pub lines: Vec<LineInfo<'a>>,
    /// Functions, by ascending offset.
    pub functions: Vec<FunctionInfo>,
    /// CO-RE relocations, by ascending offset.
    pub relocations: Vec<CoreRecord<'a>>,
}

/// The contents of a `.BTF.ext` section.
#[derive(Clone, Debug, Default)]
pub struct Ext<'a> {
    /// By the name of the ELF section.
    pub sections: BTreeMap<&'a str, SectionInfo<'a>>,
}

impl<'a> Ext<'a> {
    /// Reads a `.BTF.ext` section, whose strings are in `btf`.
    pub fn parse(bytes: &[u8], btf: &'a Btf) -> Result<Self, Error> {
        let mut sections: BTreeMap<_, SectionInfo> = BTreeMap::new();
        for (section, [offset, ty]) in records(bytes, 0, btf)? {
            let function = FunctionInfo { offset, ty: TypeId(ty) };
            sections.entry(section).or_default().functions.push(function);
        }
        // No verdict rests on a line, so damage to them only gives fewer.
        for (section, [offset, file, text, position]) in records(bytes, 1, btf).unwrap_or_default()
        {
            let Ok(file) = btf.raw_string(file) else { continue };
            sections.entry(section).or_default().lines.push(LineInfo {
                offset,
                file,
                text: btf.raw_string(text).unwrap_or_default(),
                line: position >> 10,
                column: position & 0x3ff,
            });
        }
        for (section, [offset, ty, access, kind]) in records(bytes, 2, btf)? {
            let kind = *CoreKind::ALL.get(kind as usize).ok_or(Error::UnknownRelocation(kind))?;
            let record = CoreRecord { offset, ty: TypeId(ty), access: btf.string(access)?, kind };
            sections.entry(section).or_default().relocations.push(record);
        }
        for info in sections.values_mut() {
            info.functions.sort_by_key(|function| function.offset);
            info.lines.sort_by_key(|line| line.offset);
            info.relocations.sort_by_key(|record| record.offset);
        }
        Ok(Self { sections })
    }
}

/// The first `N` words of each record of the `index`th table, with the name of its ELF section.
fn records<'a, const N: usize>(
    bytes: &[u8],
    index: usize,
    btf: &'a Btf,
) -> Result<Vec<(&'a str, [u32; N])>, Error> {
    let order = Order::of(bytes)?;
    let table = &bytes[order.part(bytes, index)?];
    let mut records = Vec::new();
    if table.is_empty() {
        return Ok(records);
    }
    let size = order.word(table, 0)? as usize;
    if size < N * 4 {
        return Err(Error::Truncated);
    }
    let mut rest = &table[4..];
    while !rest.is_empty() {
        let (section, count) = (btf.string(order.word(rest, 0)?)?, order.word(rest, 1)? as usize);
        let len = count.checked_mul(size).ok_or(Error::Truncated)?;
        let group;
        (group, rest) = rest[8..].split_at_checked(len).ok_or(Error::Truncated)?;
        for record in group.chunks_exact(size) {
            let mut words = [0; N];
            for (index, word) in words.iter_mut().enumerate() {
                *word = order.word(record, index)?;
            }
            records.push((section, words));
        }
    }
    Ok(records)
}
