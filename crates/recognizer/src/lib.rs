//! Recovers hardware idioms from bytecode.
//!
//! [`recognize`] replaces each site that it takes by the *proof sequence* of an [`EInsn`], and has
//! the result verified again. A back end may then put its own code in the place of each [`Region`].
//!
//! | Module | Its job |
//! | --- | --- |
//! | `ops` | Each operation: its proof sequence, its cost and its matcher. |
//! | `values` | Which bits come from where, and what each block does to memory. |
//! | `needs` | Which registers and spill slots still matter. |
//! | `merge` | When loads or stores may become one access. |
//! | `search` | Offers each instruction to the matchers, and decides. |
//! | `plan` | Gives a match its registers. |
//! | `draft`, `rewrite` | Make the new program, have it verified, and undo what is refused. |
//! | `check` | The form of each region. Safety rests on this and the verifier alone. |

mod body;
mod check;
mod cost;
mod draft;
mod idiom;
mod merge;
mod needs;
mod ops;
mod plan;
mod rewrite;
mod scene;
mod search;
mod site;
mod values;

use kopsc_elf::BranchCounts;
use kopsc_isa::{IdVec, Insn, InsnId};
use kopsc_platform::Cpu;
use kopsc_verifier::Verified;

pub use idiom::{BadPolicy, Choice, Idiom, Policy};
pub use ops::*;
pub use site::{Outcome, Site};

/// What sites are chosen for.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The target.
    pub cpu: Cpu,
    /// Which idioms are wanted.
    pub policy: Policy,
    /// Whether LLVM comes afterwards, which finds some idioms better by itself.
    pub is_optimised: bool,
}

/// Instructions of the lowered program that are the proof sequence of one operation.
///
/// Control enters only at `start` and leaves only to `end`. The registers that the sequence writes,
/// but for the operation's result, are dead at `end`. Its two stretches of memory, if it has two,
/// never overlap.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Region {
    pub start: InsnId,
    pub end: InsnId,
    pub einsn: EInsn,
}

/// A verified program, with the sites that were taken.
#[derive(Debug)]
pub struct Recognized<'a> {
    original: &'a Verified<'a>,
    /// Absent if nothing was rewritten.
    lowered: Option<(Verified<'a>, IdVec<InsnId, InsnId>)>,
    regions: Vec<Region>,
    sites: Vec<Site>,
}

/// Finds the idioms of a program of any type, and rewrites those that the settings want.
pub fn recognize<'a>(original: &'a Verified<'a>, settings: Settings) -> Recognized<'a> {
    rewrite::rewrite(original, settings)
}

impl<'a> Recognized<'a> {
    /// A program in which no idiom was looked for.
    pub fn unchanged(original: &'a Verified<'a>) -> Self {
        Self { original, lowered: None, regions: Vec::new(), sites: Vec::new() }
    }

    /// The program as the object has it.
    pub fn original(&self) -> &'a Verified<'a> {
        self.original
    }

    /// The program with proof sequences in the place of the sites. This is what is compiled.
    pub fn lowered(&self) -> &Verified<'a> {
        self.lowered.as_ref().map_or(self.original, |lowered| &lowered.0)
    }

    /// The original instruction that one of the lowered program stands for.
    pub fn origin(&self, at: InsnId) -> InsnId {
        self.lowered.as_ref().map_or(at, |lowered| lowered.1[at])
    }

    /// What the profile says of a branch of the lowered program. That of a select's proof sequence
    /// has the sense of the original.
    pub fn counts(&self, at: InsnId) -> Option<BranchCounts> {
        let is_branch = matches!(self.lowered().code()[at], Insn::Branch { .. });
        self.original.program().branches.get(&self.origin(at)).copied().filter(|_| is_branch)
    }

    /// The regions of the lowered program, in order. The target may have no emit for some.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The region that starts at an instruction of the lowered program.
    pub fn region_at(&self, start: InsnId) -> Option<Region> {
        let found = self.regions.binary_search_by_key(&start, |region| region.start);
        found.ok().map(|index| self.regions[index])
    }

    /// Every site that was found, taken or not, in order.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }
}
