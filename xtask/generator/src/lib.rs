//! Writes XDP programs as [text](kopsc_elf::Object::from_text), and inputs for them. A seed always
//! gives the same, until a generator changes.

mod access;
mod assembly;
mod halves;
mod helpers;
mod idioms;
mod inputs;
mod leaving;
mod lengths;
mod loops;
mod program;
mod switch;
mod tangle;
mod wild;
mod wrapping;
mod writer;

pub use inputs::RUNS;
use kopsc_elf::Object;
use kopsc_runner::Input;
pub use leaving::may_leave;
pub use program::{CONDITIONS, OPERATIONS, PROBE};
pub use wild::Shape;
use writer::Writer;

/// A kind of program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Loops, calls, spills, maps and the packet, behind checks that are right or nearly so.
    Mixed,
    /// Always safe, and dense in what the back ends rewrite.
    Tangle,
    /// Always safe, and rich in idioms and near misses.
    Idioms,
    /// As `Mixed`, with tail calls and exceptions.
    Leaving,
    /// As `Mixed`, with wild pointers into a heap of some [`Shape`].
    Wild,
}

/// What a program is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// The verifier: it has slips, and [probes](PROBE) of what the verifier believes.
    Probed,
    /// The back ends: it has slips and no probes, and also callbacks and `may_goto`.
    Plain,
    /// Linux too: it has no slips or callbacks, aligns its stack, and seldom needs a relation for its proof.
    Linux,
}

impl Family {
    /// The word for it in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mixed => "mixed",
            Self::Tangle => "tangle",
            Self::Idioms => "idioms",
            Self::Leaving => "leaving",
            Self::Wild => "wild",
        }
    }

    /// The text of the program that a seed stands for.
    pub fn program(self, seed: u64, style: Style) -> String {
        match self {
            Self::Mixed => Writer::new(seed, style).program(),
            Self::Tangle => tangle::generate(seed),
            Self::Idioms => idioms::generate(seed, style),
            Self::Leaving => leaving::generate(seed, style),
            Self::Wild => wild::generate(seed, style),
        }
    }

    /// What one of the runs of that program starts from. The object's heap has its place already.
    pub fn input(self, object: &Object, seed: u64, run: u64) -> Input {
        let input = match self {
            Self::Mixed | Self::Tangle | Self::Leaving => inputs::numbers(seed, run),
            Self::Idioms => inputs::long_packet(seed, run),
            Self::Wild => inputs::pointers(object, seed, run),
        };
        leaving::linked(object, input)
    }
}
