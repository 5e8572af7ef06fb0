//! What DWARF adds to an object's lines: inlined calls, variables and checksums.
//!
//! It is parsed when it is first asked for, which only a report does. No verdict rests on it, so
//! damaged DWARF only says less.
//!
//! An address here has its section's index in its upper half, and a byte offset in its lower.

mod parse;
mod sections;
mod types;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use kopsc_isa::Reg;

pub use self::types::Layout;

/// A source file that DWARF names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    /// Its path, from the folder that the compiler ran in if the object names that.
    pub path: Arc<str>,
    /// The MD5 sum of its contents.
    pub checksum: Option<[u8; 16]>,
}

/// A call that the compiler replaced with the function's code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InlinedCall {
    /// The function that is called.
    pub function: Arc<str>,
    /// The file of the call.
    pub file: Arc<str>,
    /// Its line, from 1, or 0 if unknown.
    pub line: u32,
    /// Its column in bytes, from 1, or 0 if unknown.
    pub column: u32,
}

/// Where a variable is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// Its value is that of a register, plus a constant.
    Register(Reg, i64),
    /// It lies on the stack. LLVM counts the offset up from the bottom of the frame; a negative one
    /// is from the frame pointer.
    Frame(i64),
}

/// A local variable or a parameter.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name.
    pub name: Arc<str>,
    /// Its type.
    pub layout: Arc<Layout>,
    homes: Vec<(Range<u64>, Home)>,
}

/// A function, an inlined copy of one, or a block.
#[derive(Debug, Default)]
struct Scope {
    ranges: Vec<Range<u64>>,
    call: Option<InlinedCall>,
    variables: Vec<Variable>,
    /// The index after those of the scopes inside it.
    end: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Info {
    pub files: Vec<SourceFile>,
    /// Whether the code from each address on has a line.
    has_line: BTreeMap<u64, bool>,
    /// Each scope is followed by those inside it.
    scopes: Vec<Scope>,
}

impl Info {
    /// The scopes around an address, the innermost first.
    fn scopes(&self, address: u64) -> Vec<&Scope> {
        let (mut found, mut rest) = (Vec::new(), 0..self.scopes.len());
        while !rest.is_empty() {
            let scope = &self.scopes[rest.start];
            rest.start += 1;
            if scope.ranges.iter().any(|range| range.contains(&address)) {
                found.push(scope);
                rest.end = scope.end;
            } else {
                rest.start = rest.start.max(scope.end);
            }
        }
        found.reverse();
        found
    }

    pub fn lacks_line(&self, address: u64) -> bool {
        self.has_line.range(..=address).next_back().is_some_and(|(_, has_line)| !has_line)
    }

    pub fn inlined(&self, address: u64) -> Vec<&InlinedCall> {
        self.scopes(address).into_iter().filter_map(|scope| scope.call.as_ref()).collect()
    }

    pub fn variables(&self, address: u64) -> Vec<(&Variable, Home)> {
        let variables = self.scopes(address).into_iter().flat_map(|s| s.variables.iter().rev());
        let placed = variables.filter_map(|variable| {
            let home = variable.homes.iter().find(|(range, _)| range.contains(&address))?;
            Some((variable, home.1))
        });
        placed.collect()
    }
}

/// An object's file, kept for its DWARF.
#[derive(Default)]
pub(crate) struct Dwarf {
    pub file: Vec<u8>,
    info: OnceLock<Info>,
}

impl Dwarf {
    pub fn new(file: Vec<u8>) -> Self {
        Self { file, info: OnceLock::new() }
    }

    pub fn info(&self) -> &Info {
        self.info.get_or_init(|| parse::info(&self.file))
    }
}

impl fmt::Debug for Dwarf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dwarf").finish_non_exhaustive()
    }
}

pub(crate) fn address(section: usize, offset: u64) -> u64 {
    (section as u64) << 32 | offset & 0xffff_ffff
}
