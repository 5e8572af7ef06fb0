//! What a module tells `kopsc audit`. Neither the kernel nor the loader reads it.

use kopsc_platform::Import;
use object::SectionKind;
use serde::{Deserialize, Serialize};

use super::Description;
use crate::Native;
use crate::write::Writer;

/// What the audit cannot read off the code. A place is an offset in the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The places where `ret` stands for a jump to the return thunk, which the kernel lacks.
    pub plain_returns: Vec<u32>,
    /// One for each entry's gate.
    pub tables: Vec<ObjectTable>,
    /// What is said of single instructions and loops.
    #[serde(flatten)]
    pub code: CodeClaims,
}

/// The slots of the record of one gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ObjectTable {
    pub gate: u32,
    pub slots: Vec<Slot>,
}

/// A part of a record that holds something to release, unless its first word is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    /// Its offset in the record.
    pub offset: u32,
    /// The function that takes its word. A debt has none, and a second word.
    pub release: Option<Import>,
}

impl Slot {
    /// The offset of the next.
    pub fn end(self) -> u32 {
        self.offset.saturating_add(if self.release.is_some() { 8 } else { 16 })
    }
}

/// What the safety of the code rests on, beyond the code itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeClaims {
    /// The loads through a pointer that the verifier has checked.
    pub pointer_loads: Vec<u32>,
    /// Likewise, the stores.
    pub pointer_stores: Vec<u32>,
    /// The loads from the kernel's memory that a fault skips.
    pub probes: Vec<u32>,
    /// The heap accesses whose offset the verifier has bounded, each with the number of terms of that
    /// sum which the code does not bound at all.
    pub bounded: Vec<(u32, u8)>,
    /// The heap accesses whose guard's result has been in the frame, where no pointer reaches it.
    pub spilled: Vec<u32>,
    /// The loops that end without a poll, each as the starts and the ends of its runs of code.
    pub loops: Vec<Vec<(u32, u32)>>,
    /// The branches that go to the poll once the countdown has run out.
    pub polls: Vec<u32>,
    /// The instructions that read a slot or take its address, each with the start and the end of the
    /// part of the record that it may mean.
    pub slot_reads: Vec<(u32, u32, u32)>,
    /// Likewise, the stores. They keep the slots true to what the run holds.
    pub slot_stores: Vec<(u32, u32, u32)>,
}

impl CodeClaims {
    /// Makes each list ascend, with no item twice.
    pub fn sort(&mut self) {
        fn sort<T: Ord>(list: &mut Vec<T>) {
            list.sort_unstable();
            list.dedup();
        }
        let Self { pointer_loads, pointer_stores, probes, spilled, polls, .. } = self;
        [pointer_loads, pointer_stores, probes, spilled, polls].into_iter().for_each(sort);
        [&mut self.slot_reads, &mut self.slot_stores].into_iter().for_each(sort);
        sort(&mut self.bounded);
        sort(&mut self.loops);
    }
}

/// The contents of [`Claims::SECTION`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ClaimsSection {
    pub version: u32,
    /// The place and the name of each entry that is no program's, but a callback that runs later.
    pub later: Vec<(u32, String)>,
    #[serde(flatten)]
    pub claims: Claims,
}

impl Claims {
    /// The section of a module that has them.
    pub const SECTION: &str = ".kops.claims";
    /// The version of its contents.
    pub const VERSION: u32 = 1;
}

pub(super) fn write(writer: &mut Writer, description: &Description, native: &Native) {
    let is_program = |name: &String| description.programs.iter().any(|it| it.name == *name);
    let entries = native.functions.iter().filter_map(|it| Some((it.offset, it.entry_of.clone()?)));
    let later = entries.filter(|(_, name)| !is_program(name)).collect();
    let section = ClaimsSection { version: Claims::VERSION, later, claims: native.claims.clone() };
    let json = serde_json::to_vec(&section).expect("all its keys are strings");
    writer.section(Claims::SECTION, SectionKind::Other, &json, 1);
}
