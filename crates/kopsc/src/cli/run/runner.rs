//! Runs one program on each packet, on either engine.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kopsc::{Object, Options, Verified};
use kopsc_elf::Program;
use kopsc_runtime::{self as runtime, FaultKind, Image, Interpreter, Machine, Timed};
use kopsc_scenario::Scenario;

use super::report::{Fault, Record, Report, Run};

/// A rejected program may never end, so it gets fewer steps.
const REJECTED_STEP_LIMIT: u64 = 1 << 26;

enum Engine {
    Interpreter(Box<Interpreter>),
    Native(Image),
}

pub struct Runner<'a> {
    object: &'a Object,
    program: &'a Program,
    engine: Engine,
    machine: Machine,
}

impl<'a> Runner<'a> {
    pub fn interpreted(
        object: &'a Object,
        program: &'a Program,
        scenario: &Scenario,
        is_rejected: bool,
    ) -> Result<Self> {
        let mut interpreter = match Interpreter::with_scenario(object, program, scenario) {
            Err(runtime::Error::Scenario(error)) => return Err(error.into()),
            other => other?,
        };
        if is_rejected {
            interpreter = interpreter.strict().with_step_limit(REJECTED_STEP_LIMIT);
        }
        let engine = Engine::Interpreter(interpreter.into());
        Ok(Self { object, program, engine, machine: machine(object, &Options::default())? })
    }

    #[allow(unsafe_code)]
    pub fn native(
        object: &'a Object,
        program: &'a Program,
        verified: &Verified,
        options: &Options,
    ) -> Result<Self> {
        let machine = machine(object, options)?;
        let compiled = kopsc::codegen(verified, options)?;
        compiled.check_host_cpu()?;
        // SAFETY: the compiler has just made this code for this object, these layouts and this CPU.
        let engine = Engine::Native(unsafe { Image::load(&compiled.native, &machine) }?);
        Ok(Self { object, program, engine, machine })
    }

    pub fn fill_maps(&mut self, scenario: &Scenario) -> Result<()> {
        Ok(self.machine.fill_maps(scenario)?)
    }

    /// Stops at the first fault.
    pub fn run_all(&mut self, inputs: &[Vec<u8>], repeat: u32) -> Result<Report> {
        let (mut runs, mut elapsed, mut later_records) = (Vec::new(), Duration::ZERO, 0);
        let mut fault = None;
        for (number, input) in (1..).zip(inputs) {
            self.machine.set_packet(input)?;
            match self.run_one(repeat) {
                Ok((run, time)) => {
                    runs.push(run);
                    elapsed += time;
                    later_records += self.machine.drain_records().len();
                }
                Err(error) => {
                    let found = self.locate(error.downcast()?, number);
                    fault = Some(found.with_context(|| format!("packet {number}"))?);
                    break;
                }
            }
        }
        if later_records > 0 {
            eprintln!("note: the report leaves out the {later_records} records of later repeats");
        }
        let ns = elapsed.as_nanos() as f64 / (runs.len().max(1) as f64 * f64::from(repeat));
        let is_xdp = self.program.hook.is_some_and(|hook| hook.is_native());
        Ok(Report { version: 1, ns_per_run: (ns * 10.0).round() / 10.0, runs, fault, is_xdp })
    }

    /// What the first repeat did, and the time of all.
    fn run_one(&mut self, repeat: u32) -> Result<(Run, Duration)> {
        let first = self.repeat(1)?;
        let run = self.outcome(first.result);
        let rest = if repeat > 1 { self.repeat(repeat - 1)?.elapsed } else { Duration::ZERO };
        Ok((run, first.elapsed + rest))
    }

    fn repeat(&mut self, count: u32) -> Result<Timed> {
        match &self.engine {
            Engine::Native(image) => {
                Ok(image.repeat(&self.program.name, &mut self.machine, count)?)
            }
            Engine::Interpreter(interpreter) => {
                let start = Instant::now();
                let result = (0..count).try_fold(0, |_, _| interpreter.run(&mut self.machine))?;
                Ok(Timed { result, elapsed: start.elapsed() })
            }
        }
    }

    /// A fault of the program, or else an error that says where the interpreter could not go on.
    fn locate(&self, fault: runtime::Fault, run: usize) -> Result<Fault> {
        let (source, insn) = (self.program.sources.source(fault.at), fault.at.0);
        let error = match fault.kind {
            kind if kind.is_unsafe() => {
                let (file, line) = source.map(|it| (it.file.to_string(), it.line)).unzip();
                let text = source.map(|source| source.text.to_string()).unwrap_or_default();
                return Ok(Fault { run, message: kind.to_string(), file, line, insn, text });
            }
            FaultKind::Scenario(error) => anyhow!(error),
            kind => anyhow!(kind),
        };
        let line = source.map(|source| format!("{}:{}: ", source.file, source.line));
        Err(error.context(format!("{}instruction {insn}", line.unwrap_or_default())))
    }

    fn outcome(&mut self, result: u64) -> Run {
        let records = self.machine.drain_records().into_iter();
        let named = |record: kopsc_runtime::Record| Record {
            map: self.object.maps[record.map].name.clone(),
            data: record.bytes,
        };
        Run {
            // The kernel takes only the low half of `r0`.
            action: result as u32,
            packet: self.machine.packet().into(),
            cancelled: false,
            leaked: self.machine.leaked(),
            metadata: self.machine.metadata().into(),
            records: records.map(named).collect(),
        }
    }
}

fn machine(object: &Object, options: &Options) -> Result<Machine> {
    let mut machine = Machine::with_layouts(object, options.layouts.clone())?;
    machine.on_trace(|line| drop(writeln!(io::stderr(), "trace: {}", kopsc::printable(line))));
    Ok(machine)
}
