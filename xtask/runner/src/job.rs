//! Native code with several programs, each of which has maps and inputs of its own.

use anyhow::{Context, Result};
use kopsc_elf::{Native, Object};
use kopsc_platform::Layouts;
use kopsc_runtime::{Image, Machine};
use serde::{Deserialize, Serialize};

use crate::{Input, Interruption, Outcome, Setup};

/// A program of an object, and the maps that are its own. Those follow each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Member {
    /// What the names of all these start with. Inputs and outcomes have the names without it.
    pub prefix: String,
    /// Those of its runs.
    pub inputs: Vec<Input>,
}

/// Code to run. Its members share one machine.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Job<'a> {
    pub setup: &'a Setup,
    pub object: &'a Object,
    pub native: &'a Native,
    pub layouts: &'a Layouts,
    pub members: &'a [Member],
}

impl Job<'_> {
    /// Runs it in this process.
    ///
    /// # Safety
    ///
    /// As for [`execute`](crate::execute).
    pub(crate) unsafe fn run(self) -> Result<Vec<Vec<Outcome>>> {
        let Self { setup, object, native, layouts, members } = self;
        let mut machine = Machine::with_layouts(object, layouts.clone())?;
        // SAFETY: this function's contract.
        let (mut image, mut trapped) = (unsafe { Image::load(native, &machine) }?, None);
        setup.apply(&mut machine)?;
        let each = members.iter().map(|Member { prefix, inputs }| {
            let program = object.programs.iter().find(|program| program.name.starts_with(prefix));
            let program = &program.context("it has no program")?.name;
            setup.observe_member(object, prefix, &mut machine, inputs, |machine, input| {
                let site = match input.interruption {
                    Some(Interruption::Fault(site)) => Some(site),
                    _ => None,
                };
                if std::mem::replace(&mut trapped, site) != site {
                    image.trap(site)?;
                }
                Ok(image.run(program, machine)?)
            })
        });
        each.collect()
    }
}
