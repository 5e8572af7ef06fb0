//! All that a dump needs beside the machine code. A module holds it as JSON, which
//! `docs/module-format.md` describes, and an object is dumped through it too.

use kopsc_elf::MAX_LINKED_INSNS;
use kopsc_lower::sealing::{PADS, POLL};
use serde::{Deserialize, Serialize};

use super::{CancelPoint, IdiomSite, InspectError};

pub(super) const VERSION: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Listing {
    pub version: u32,
    pub level: Option<u8>,
    pub cpu: Option<String>,
    /// The paths and the texts of source lines.
    pub strings: Vec<String>,
    pub programs: Vec<ProgramListing>,
    /// The functions of machine code, ascending.
    pub routines: Vec<Routine>,
    /// Offset, ELF type, symbol and addend, ascending.
    pub relocations: Vec<(u32, u32, String, i64)>,
    /// The offset of each run of machine code and the bytecode that it stands for, ascending.
    pub origins: Vec<(u32, Option<u32>)>,
}

/// Each table starts with an instruction's index, and ascends by it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ProgramListing {
    pub name: String,
    pub section: Option<String>,
    /// The text of each slot. The second of a 64-bit load has none.
    pub bytecode: Vec<String>,
    /// Each one's name.
    pub functions: Vec<(u32, String)>,
    /// For each run: the index of its path in `strings`, its line, and the index of its text.
    pub lines: Vec<(u32, u32, u32, u32)>,
    /// The end of each run that cannot be reached.
    pub dead: Vec<(u32, u32)>,
    /// For each division by a register: whether that may be 0, and whether it may be -1.
    pub divisions: Vec<(u32, bool, bool)>,
    pub sites: Vec<(u32, IdiomSite)>,
    #[serde(default)]
    pub points: Vec<(u32, CancelPoint)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Routine {
    pub offset: u32,
    pub size: u32,
    pub program: usize,
    /// The start of the function of bytecode that it was made of.
    pub insn: u32,
    /// What to call it instead, if it is a program's poll or its pads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<String>,
}

impl Routine {
    /// The [`part`](Self::part) of a function whose symbol is a gate's with this suffix.
    pub fn part(suffix: &str) -> Option<String> {
        [POLL, PADS].contains(&suffix).then(|| format!("<{suffix}>"))
    }
}

impl Listing {
    /// Reads the listing of `text_bytes` of code. Every index of the result is in range.
    pub fn parse(json: &[u8], text_bytes: usize) -> Result<Self, InspectError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error: &dyn std::fmt::Display| {
            InspectError::Damaged(format!(
                "its listing cannot be read ({error}); `objcopy -R {}` leaves plain machine code",
                kopsc_elf::LISTING_SECTION
            ))
        };
        match serde_json::from_slice(json).map_err(|error| damaged(&error))? {
            Versioned { version: VERSION } => {}
            Versioned { version } => return Err(InspectError::Version(version)),
        }
        let listing: Self = serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        match listing.first_fault(text_bytes) {
            Some(table) => Err(damaged(&format_args!("`{table}` is out of range or of order"))),
            None => Ok(listing),
        }
    }

    fn first_fault(&self, text_bytes: usize) -> Option<&'static str> {
        let end = |routine: &Routine| u64::from(routine.offset) + u64::from(routine.size);
        let fits = |routine: &Routine| {
            let program = self.programs.get(routine.program);
            end(routine) <= text_bytes as u64
                && program.is_some_and(|it| (routine.insn as usize) < it.bytecode.len())
        };
        let slots: usize = self.programs.iter().map(|program| program.bytecode.len()).sum();
        let checks = [
            ("programs", slots <= MAX_LINKED_INSNS),
            ("routines", self.routines.is_sorted_by(|a, b| end(a) <= b.offset.into())),
            ("routines", self.routines.iter().all(fits)),
            ("relocations", self.relocations.is_sorted_by_key(|row| row.0)),
            ("origins", self.origins.is_sorted_by_key(|row| row.0)),
        ];
        let each = self.programs.iter().flat_map(|program| program.checks(self.strings.len()));
        checks.into_iter().chain(each).find(|check| !check.1).map(|check| check.0)
    }
}

impl ProgramListing {
    fn checks(&self, strings: usize) -> [(&'static str, bool); 7] {
        let ascends = |mut starts: Vec<u32>| {
            starts.push(self.bytecode.len() as u32);
            starts.is_sorted_by(|a, b| a < b)
        };
        [
            ("functions", self.functions.first().is_some_and(|row| row.0 == 0)),
            ("functions", ascends(self.functions.iter().map(|row| row.0).collect())),
            ("lines", ascends(self.lines.iter().map(|row| row.0).collect())),
            ("lines", self.lines.iter().all(|row| (row.1.max(row.3) as usize) < strings)),
            ("divisions", ascends(self.divisions.iter().map(|row| row.0).collect())),
            ("sites", self.sites.is_sorted_by_key(|row| row.0)),
            ("points", self.points.is_sorted_by_key(|row| row.0)),
        ]
    }
}
