//! What became of each program, and the totals.

use std::fmt;

use kopsc::printable;

use super::Subject;

/// The percentage of programs that must compile and load.
const TARGET: usize = 95;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Uncompiled,
    Unloaded,
    /// The comparison or the unloading failed, or the guest's kernel warned or died.
    Broken,
    Differs,
    /// It loads, and the kernel has no test run for it.
    Unrun,
    Agrees,
}

pub struct Report {
    lists_all: bool,
    outcomes: Vec<Outcome>,
}

impl Report {
    pub fn new(lists_all: bool) -> Self {
        Self { lists_all, outcomes: Vec::new() }
    }

    /// Counts a program once for each file that has it, and prints its line.
    pub fn add(&mut self, subject: &Subject, program: &str, outcome: Outcome, detail: &str) {
        let label = match outcome {
            Outcome::Uncompiled => "FAILED to compile",
            Outcome::Unloaded => "FAILED to load",
            Outcome::Broken => "FAILED in the guest",
            Outcome::Differs => "FAILED to agree",
            Outcome::Unrun => "loads",
            Outcome::Agrees => "agrees",
        };
        for path in &subject.paths {
            self.outcomes.push(outcome);
            if self.lists_all || !matches!(outcome, Outcome::Unrun | Outcome::Agrees) {
                let line = format!("{label}: {} {program}: {}", path.display(), detail.trim());
                println!("{}", printable(&line));
            }
        }
    }

    fn count(&self, kinds: &[Outcome]) -> usize {
        self.outcomes.iter().filter(|outcome| kinds.contains(outcome)).count()
    }

    fn loaded(&self) -> usize {
        self.count(&[Outcome::Unrun, Outcome::Agrees, Outcome::Differs])
    }

    pub fn is_good(&self) -> bool {
        self.loaded() * 100 >= self.outcomes.len() * TARGET
            && self.count(&[Outcome::Broken, Outcome::Differs]) == 0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (loaded, total) = (self.loaded(), self.outcomes.len());
        let share = 100.0 * loaded as f64 / total as f64;
        let [agreed, differ, broken] =
            [Outcome::Agrees, Outcome::Differs, Outcome::Broken].map(|kind| self.count(&[kind]));
        write!(f, "{loaded} of {total} programs compile and load ({share:.1}%); ")?;
        write!(f, "{} were run, {agreed} agree, {differ} differ; ", agreed + differ)?;
        write!(f, "{broken} failed in the guest")
    }
}
