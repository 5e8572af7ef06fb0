//! Profiles: how the branches of programs went on some traffic. docs/profiles.md has the format.

use std::collections::BTreeMap;

use kopsc_elf::{BranchCounts, Object, Program};
use kopsc_isa::{InsnId, Slot};
use kopsc_runtime::BranchCounter;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// What some runs have shown of the branches of an object's programs.
///
/// ```
/// # use kopsc::{BranchProfile, Object};
/// # use kopsc_runtime::{BranchCounter, Interpreter, Machine};
/// let text = "call get_prandom_u32\n jlt %r0, 9, +1\n mov %r0, 2\n exit";
/// let mut object = Object::from_text("chance.s", text)?;
/// let mut machine = Machine::new(&object)?;
/// machine.branches = Some(BranchCounter::default());
/// Interpreter::new(&object.programs[0])?.repeat(&mut machine, 100)?;
///
/// let json = BranchProfile::new(&object, &machine.branches.unwrap()).to_json();
/// assert!(BranchProfile::from_json(&json)?.apply(&mut object).is_empty());
/// assert_eq!(object.programs[0].branches.values().next().unwrap().runs(), 100);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BranchProfile {
    version: u32,
    programs: Vec<Profiled>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Profiled {
    name: String,
    /// Its [`fingerprint`].
    code: String,
    branches: Vec<Branch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Branch {
    insn: u32,
    taken: u64,
    not_taken: u64,
    missed: u64,
}

/// A text is no profile that this release can read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum BadProfile {
    #[error("it is not a profile, as `kopsc run --profile-out` writes one: {0}")]
    Malformed(String),
    #[error("it is a profile of version {0}, and this kopsc reads version {VERSION}")]
    Version(u64),
}

/// Why a part of a profile is ignored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum StaleProfile {
    #[error("`{0}` has changed since the profile was taken, so its counts are ignored")]
    Changed(String),
    #[error("the profile is of none of the object's programs, so it is ignored")]
    Foreign,
}

impl BranchProfile {
    /// Of the runs on a machine that was made for this object.
    pub fn new(object: &Object, counter: &BranchCounter) -> Self {
        let branch = |(at, BranchCounts { taken, not_taken, missed }): (InsnId, _)| Branch {
            insn: at.0,
            taken,
            not_taken,
            missed,
        };
        let programs = object.programs.iter().enumerate().map(|(place, program)| Profiled {
            name: program.name.clone(),
            code: fingerprint(program),
            branches: counter.of(place).into_iter().map(branch).collect(),
        });
        Self { version: VERSION, programs: programs.collect() }
    }

    /// Reads what [`to_json`](Self::to_json) has written.
    pub fn from_json(text: &str) -> Result<Self, BadProfile> {
        #[derive(Deserialize)]
        struct Heading {
            version: u64,
        }
        let malformed = |error: serde_json::Error| BadProfile::Malformed(error.to_string());
        match serde_json::from_str(text).map_err(malformed)? {
            Heading { version } if version != u64::from(VERSION) => {
                Err(BadProfile::Version(version))
            }
            _ => serde_json::from_str(text).map_err(malformed),
        }
    }

    /// The text of its file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has no maps") + "\n"
    }

    /// Adds its counts to those that the object's programs have. It returns what does not fit.
    pub fn apply(&self, object: &mut Object) -> Vec<StaleProfile> {
        let mut by_name =
            BTreeMap::from_iter(object.programs.iter_mut().map(|program| {
                (program.name.clone(), (fingerprint(program), &mut program.branches))
            }));
        let (mut stale, mut is_foreign) = (Vec::new(), true);
        for profiled in &self.programs {
            let Some((code, branches)) = by_name.get_mut(&profiled.name) else { continue };
            is_foreign = false;
            if *code != profiled.code {
                stale.push(StaleProfile::Changed(profiled.name.clone()));
                continue;
            }
            for &Branch { insn, taken, not_taken, missed } in &profiled.branches {
                let counts = branches.entry(InsnId(insn)).or_default();
                *counts = counts.plus(BranchCounts { taken, not_taken, missed });
            }
        }
        stale.extend(is_foreign.then_some(StaleProfile::Foreign));
        stale
    }
}

/// A hash of the instructions, without what depends on the kernel, on the heap's address or on the
/// order of the object's maps.
fn fingerprint(program: &Program) -> String {
    let (mut hash, mut is_linked) = (Md5::new(), false);
    for (at, &slot) in (0..).map(InsnId).zip(&program.slots) {
        // The second half of a wide load has the opcode 0.
        is_linked = match slot.opcode {
            0 => is_linked,
            Slot::LOAD_WIDE | Slot::CALL if slot.src != 0 => true,
            _ => program.heap_addresses.contains(&at) || program.relocated.contains(&at),
        };
        hash.update(if is_linked { [0xff; Slot::BYTES] } else { slot.to_le_bytes() });
    }
    hex::encode(hash.finalize())
}
