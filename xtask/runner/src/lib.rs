//! Runs a program on some inputs, and tells all that each run left behind, so that engines can be
//! compared.
//!
//! Code for another architecture goes to this crate's own command, which is built for it and runs
//! under QEMU. So it meets the same runtime as code for this machine.

#![allow(unsafe_code)]

mod canaries;
pub mod cross;
mod input;
mod outcome;
mod remote;

use std::sync::mpsc::channel;

use anyhow::{Context, Result};
pub use canaries::CANARIES;
use canaries::Canaries;
pub use input::{Input, Interruption, Setup};
use kopsc_elf::{Native, Object};
use kopsc_platform::{Arch, Layouts};
use kopsc_runtime::{Image, Interpreter, Machine};
pub use kopsc_scenario::Hex;
use kopsc_scenario::Scenario;
pub use outcome::Outcome;
pub use remote::serve;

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
        let program = &object.programs.first().context("it has no program")?.name;
        if Arch::HOST != Some(native.arch) {
            return remote::execute(self, object, native, layouts, inputs);
        }
        let machine = Machine::with_layouts(object, layouts.clone())?;
        // SAFETY: this function's contract.
        let (mut image, mut trapped) = (unsafe { Image::load(native, &machine) }?, None);
        self.observe(object, machine, inputs, |machine, input| {
            let site = match input.interruption {
                Some(Interruption::Fault(site)) => Some(site),
                _ => None,
            };
            if std::mem::replace(&mut trapped, site) != site {
                image.trap(site)?;
            }
            Ok(image.run(program, machine)?)
        })
    }

    /// As [`observe`]. A run with a heap fails if it changes a canary.
    pub fn observe(
        &self,
        object: &Object,
        mut machine: Machine,
        inputs: &[Input],
        mut run: impl FnMut(&mut Machine, &Input) -> Result<u64>,
    ) -> Result<Vec<Outcome>> {
        let (sender, trace) = channel();
        machine.on_trace(move |message| drop(sender.send(message.into())));
        machine.seed(1);
        self.apply(&mut machine)?;
        let canaries = object.heap.as_ref().map(|_| Canaries::plant(&mut machine)).transpose()?;
        let outcomes = inputs.iter().map(|input| {
            input.apply(&mut machine)?;
            if input.tells_addresses {
                let addresses =
                    canaries.as_ref().context("there is no heap")?.addresses(&mut machine)?;
                let bytes = addresses.into_iter().flat_map(u64::to_le_bytes);
                machine.set_packet(&Vec::from_iter(input.packet.0.iter().copied().chain(bytes)))?;
            }
            let result = run(&mut machine, input)?;
            canaries.iter().try_for_each(|canaries| canaries.check(&mut machine))?;
            let heap = machine.heap().map(|heap| outcome::words(heap, self));
            let (messages, heap) = (trace.try_iter().collect(), heap.unwrap_or_default());
            Ok(Outcome { messages, heap, ..Outcome::of(object, &mut machine, result) })
        });
        outcomes.collect()
    }
}
