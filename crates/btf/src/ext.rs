//! `.BTF.ext`: source lines and CO-RE relocations, by ELF section and byte offset.

use std::collections::BTreeMap;

use crate::bytes::{part, word};
use crate::{Btf, Error};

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

/// What is known of one ELF section's instructions.
#[derive(Clone, Debug, Default)]
pub struct SectionInfo<'a> {
    /// Source lines, by ascending offset.
    pub lines: Vec<LineInfo<'a>>,
    /// The byte offsets of instructions that have a CO-RE relocation, ascending.
    pub relocated: Vec<u32>,
}

/// The contents of a `.BTF.ext` section.
#[derive(Clone, Debug, Default)]
pub struct Ext<'a> {
    /// By the name of the ELF section.
    pub sections: BTreeMap<&'a str, SectionInfo<'a>>,
}

impl<'a> Ext<'a> {
    /// Reads a `.BTF.ext` section, whose strings are in `btf`.
    pub fn parse(bytes: &'a [u8], btf: &Btf<'a>) -> Result<Self, Error> {
        let mut sections: BTreeMap<_, SectionInfo> = BTreeMap::new();
        for (section, record) in records(part(bytes, 1)?, btf)? {
            let position = word(record, 3)?;
            sections.entry(section).or_default().lines.push(LineInfo {
                offset: word(record, 0)?,
                file: btf.raw_string(word(record, 1)?)?,
                text: btf.raw_string(word(record, 2)?)?,
                line: position >> 10,
                column: position & 0x3ff,
            });
        }
        for (section, record) in records(part(bytes, 2)?, btf)? {
            sections.entry(section).or_default().relocated.push(word(record, 0)?);
        }
        for info in sections.values_mut() {
            info.lines.sort_by_key(|line| line.offset);
            info.relocated.sort_unstable();
        }
        Ok(Self { sections })
    }
}

/// The records of one table, each with the name of its ELF section.
fn records<'a>(table: &'a [u8], btf: &Btf<'a>) -> Result<Vec<(&'a str, &'a [u8])>, Error> {
    const SMALLEST_RECORD: usize = 16;
    let mut records = Vec::new();
    if table.is_empty() {
        return Ok(records);
    }
    let size = word(table, 0)? as usize;
    if size < SMALLEST_RECORD {
        return Err(Error::Truncated);
    }
    let mut rest = &table[4..];
    while !rest.is_empty() {
        let (section, count) = (btf.string(word(rest, 0)?)?, word(rest, 1)? as usize);
        let group;
        (group, rest) = rest[8..].split_at_checked(count * size).ok_or(Error::Truncated)?;
        records.extend(group.chunks_exact(size).map(|record| (section, record)));
    }
    Ok(records)
}
