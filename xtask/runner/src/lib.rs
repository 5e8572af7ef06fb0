//! Runs a program on some inputs, and tells all that each run left behind, so that engines can be
//! compared.
//!
//! Code for another architecture goes to this crate's own command, which is built for it and runs
//! under QEMU. So it meets the same runtime as code for this machine. A [`Runner`] keeps any code
//! in another process, and so outlives a crash.

#![allow(unsafe_code)]

mod canaries;
pub mod cross;
mod input;
mod job;
mod outcome;
mod remote;
mod request;

use std::sync::mpsc::channel;

use anyhow::{Context, Result};
pub use canaries::CANARIES;
use canaries::Canaries;
pub use input::{Input, Interruption, Setup};
pub use job::{Job, Member};
use kopsc_elf::{Native, Object};
use kopsc_platform::{Arch, Layouts};
use kopsc_runtime::{Interpreter, Machine};
pub use kopsc_scenario::Hex;
use kopsc_scenario::Scenario;
pub use outcome::{Outcome, digest};
pub use remote::{Answer, Runner, serve};

/// Runs the object's first program in the interpreter.
pub fn interpret(object: &Object, inputs: &[Input]) -> Result<Vec<Outcome>> {
    Setup::default().interpret(object, inputs)
}

/// Runs the object's first program as native code of any architecture.
///
/// # Safety
///
/// The code came from the verifying compiler, for this object and these layouts. If it is for this
/// machine's architecture, it is for a CPU whose features this machine has.
pub unsafe fn execute(
    object: &Object,
    native: &Native,
    layouts: &Layouts,
    inputs: &[Input],
) -> Result<Vec<Outcome>> {
    // SAFETY: this function's contract.
    unsafe { Setup::default().execute(object, native, layouts, inputs) }
}

/// Calls `run` for each input, on a new machine for the object.
pub fn observe(
    object: &Object,
    machine: Machine,
    inputs: &[Input],
    mut run: impl FnMut(&mut Machine) -> Result<u64>,
) -> Result<Vec<Outcome>> {
    Setup::default().observe(object, machine, inputs, |machine, _| run(machine))
}

impl Setup {
    /// As [`interpret`].
    pub fn interpret(&self, object: &Object, inputs: &[Input]) -> Result<Vec<Outcome>> {
        let program = object.programs.first().context("it has no program")?;
        let interpreter = Interpreter::with_scenario(object, program, &Scenario::default())?;
        self.observe(object, Machine::new(object)?, inputs, |machine, _| {
            Ok(interpreter.run(machine)?)
        })
    }

    /// As [`execute`].
    ///
    /// # Safety
    ///
    /// As there.
    pub unsafe fn execute(
        &self,
        object: &Object,
        native: &Native,
        layouts: &Layouts,
        inputs: &[Input],
    ) -> Result<Vec<Outcome>> {
        let members = &[Member { prefix: String::new(), inputs: inputs.into() }];
        let job = Job { setup: self, object, native, layouts, members };
        let outcomes = match Arch::HOST == Some(native.arch) {
            // SAFETY: this function's contract.
            true => unsafe { job.run() },
            false => remote::emulate(job),
        };
        Ok(outcomes?.into_iter().flatten().collect())
    }

    /// As [`observe`]. A run with a heap fails if it changes a canary.
    pub fn observe(
        &self,
        object: &Object,
        mut machine: Machine,
        inputs: &[Input],
        run: impl FnMut(&mut Machine, &Input) -> Result<u64>,
    ) -> Result<Vec<Outcome>> {
        self.apply(&mut machine)?;
        self.observe_member(object, "", &mut machine, inputs, run)
    }

    /// The same for one [`Member`], on a machine that has this setup.
    fn observe_member(
        &self,
        object: &Object,
        prefix: &str,
        machine: &mut Machine,
        inputs: &[Input],
        mut run: impl FnMut(&mut Machine, &Input) -> Result<u64>,
    ) -> Result<Vec<Outcome>> {
        let (sender, trace) = channel();
        machine.on_trace(move |message| drop(sender.send(message.into())));
        machine.seed(1);
        let canaries = object.heap.as_ref().map(|_| Canaries::plant(machine)).transpose()?;
        let outcomes = inputs.iter().map(|input| {
            input.apply_under(prefix, machine)?;
            if input.tells_addresses {
                let addresses =
                    canaries.as_ref().context("there is no heap")?.addresses(machine)?;
                let bytes = addresses.into_iter().flat_map(u64::to_le_bytes);
                machine.set_packet(&Vec::from_iter(input.packet.0.iter().copied().chain(bytes)))?;
            }
            let result = run(machine, input)?;
            canaries.iter().try_for_each(|canaries| canaries.check(machine))?;
            let heap = machine.heap().map(|heap| outcome::words(heap, self));
            let (messages, heap) = (trace.try_iter().collect(), heap.unwrap_or_default());
            Ok(Outcome { messages, heap, ..Outcome::of(object, prefix, machine, result) })
        });
        outcomes.collect()
    }
}
