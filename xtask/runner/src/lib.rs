//! Runs a program on some inputs, and tells all that each run left behind, so that engines can be
//! compared.
//!
//! Code for another architecture goes to this crate's own command, which is built for it and runs
//! under QEMU. So it meets the same runtime as code for this machine.

#![allow(unsafe_code)]

pub mod cross;
mod remote;

use std::collections::BTreeMap;
use std::sync::mpsc::channel;

use anyhow::{Context, Result};
use kopsc_elf::{Native, Object};
use kopsc_platform::{Arch, Layouts};
use kopsc_runtime::{Image, Interpreter, Machine};
pub use kopsc_scenario::Hex;
pub use remote::serve;
use serde::{Deserialize, Serialize};

/// What one run starts from, besides the maps as the run before left them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Input {
    /// The packet.
    pub packet: Hex,
    /// What is put into maps first: the map's name, a key and a value.
    pub entries: Vec<(String, Hex, Hex)>,
}

impl Input {
    /// Only a packet.
    pub fn packet(bytes: impl Into<Vec<u8>>) -> Self {
        Self { packet: Hex(bytes.into()), entries: Vec::new() }
    }

    /// Gives it to a machine.
    pub fn apply(&self, machine: &mut Machine) -> Result<()> {
        for (name, key, value) in &self.entries {
            let map = machine.map(name).with_context(|| format!("there is no map `{name}`"))?;
            map.update(&key.0, &value.0, 0)?;
        }
        Ok(machine.set_packet(&self.packet.0)?)
    }
}

/// All that a run leaves behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Outcome {
    /// All of `r0`.
    pub result: u64,
    pub packet: Hex,
    pub metadata: Hex,
    /// The keys and values of each map that the runtime can hold, by its name.
    pub maps: BTreeMap<String, Vec<(Hex, Hex)>>,
    /// Each with the index of its map.
    pub records: Vec<(u32, Hex)>,
    pub messages: Vec<String>,
    /// How many records and locks are still held.
    pub leaked: u64,
}

/// Runs the object's first program in the interpreter.
pub fn interpret(object: &Object, inputs: &[Input]) -> Result<Vec<Outcome>> {
    let interpreter = Interpreter::new(object.programs.first().context("it has no program")?)?;
    observe(object, Machine::new(object)?, inputs, |machine| Ok(interpreter.run(machine)?))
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
    let program = &object.programs.first().context("it has no program")?.name;
    if Arch::HOST != Some(native.arch) {
        return remote::execute(object, program, native, layouts, inputs);
    }
    let machine = Machine::with_layouts(object, layouts.clone())?;
    // SAFETY: this function's contract.
    let image = unsafe { Image::load(native, &machine) }?;
    observe(object, machine, inputs, |machine| Ok(image.run(program, machine)?))
}

/// Calls `run` for each input, on a new machine for the object.
pub fn observe(
    object: &Object,
    mut machine: Machine,
    inputs: &[Input],
    mut run: impl FnMut(&mut Machine) -> Result<u64>,
) -> Result<Vec<Outcome>> {
    let (sender, trace) = channel();
    machine.on_trace(move |message| drop(sender.send(message.into())));
    machine.seed(1);
    let outcomes = inputs.iter().map(|input| {
        input.apply(&mut machine)?;
        let result = run(&mut machine)?;
        let maps = object.maps.values().iter().filter_map(|map| {
            let entries = machine.map(&map.name)?.entries().into_iter();
            Some((map.name.clone(), entries.map(|(key, value)| (Hex(key), Hex(value))).collect()))
        });
        let maps = maps.collect();
        let records = machine.drain_records().into_iter();
        Ok(Outcome {
            result,
            packet: Hex(machine.packet().into()),
            metadata: Hex(machine.metadata().into()),
            maps,
            records: records.map(|record| (record.map.0, Hex(record.bytes))).collect(),
            messages: trace.try_iter().collect(),
            leaked: machine.leaked(),
        })
    });
    outcomes.collect()
}
