//! Links what only a program that can be cancelled may have: panics, recursion, and checks of
//! packet accesses at run time.
//!
//! All become calls of helpers that end the run. The verifier checks the result like any other
//! program, so no safety rests on this.

mod bodies;
mod checks;
mod panics;
mod recursion;
mod zeros;

use self::bodies::Bodies;
pub use self::checks::{CHECK_BYTES, Unproven};
use crate::{Object, Program};

/// An object with a section of this name is safe Rust: it is read as if `--cancel` were given, and
/// [has its packet accesses checked](Object::is_safe_rust).
pub(crate) const SECTION: &str = "kflex_cancel";

impl Object {
    /// Lets its programs be cancelled, so that they may have open loops, traps and recursion.
    pub fn allow_cancellation(&mut self) {
        self.allows_open_loops = true;
        self.link_cancellations();
    }

    /// Whether it has the code by which Rust panics.
    pub(crate) fn has_rust_panics(&self) -> bool {
        let mut functions = self.programs.iter().flat_map(|program| &program.sources.functions);
        functions.any(|(_, name)| panics::is_rusts(name))
    }

    /// A program that would grow too much stays as it is, for the verifier to refuse.
    pub(crate) fn link_cancellations(&mut self) {
        let mut room = crate::MAX_LINKED_INSNS;
        for program in &mut self.programs {
            if let Some(new) = linked(program).filter(|new| new.slots.len() <= room) {
                room -= new.slots.len();
                *program = new;
            }
        }
    }
}

fn linked(program: &Program) -> Option<Program> {
    let mut bodies = Bodies::of(program).filter(|_| program.as_written.is_none())?;
    let has_panics = panics::link(&mut bodies);
    let recurses = recursion::link(&mut bodies)?;
    let new = (has_panics || recurses).then(|| bodies.into_program())??;
    Some(Program { as_written: Some(Box::new(program.clone())), ..new })
}
