//! Runs one program on each packet, on either engine.

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kopsc::{Object, Options, Verified};
use kopsc_elf::Program;
use kopsc_isa::InsnId;
use kopsc_runtime::{
    self as runtime, Ending, FaultKind, Image, Interpreter, Machine, Socket, Timed,
};
use kopsc_scenario::{Framing, Scenario};

use super::report::{Cancellation, Fault, Place, Record, Redirect, Report, Run};
use crate::cli::cancel::CancelArgs;
use crate::cli::common::note;

/// A rejected program may never end, so it gets fewer steps.
const REJECTED_STEP_LIMIT: u64 = 1 << 26;

enum Engine {
    Interpreter(Box<Interpreter>),
    Native(Image),
}

/// The first instruction of each run of code, with its file and line.
type Lines<'a> = Vec<(InsnId, &'a str, u32)>;

pub struct Runner<'a> {
    object: &'a Object,
    program: &'a Program,
    engine: Engine,
    pub machine: Machine,
    /// Those of each program.
    lines: Vec<OnceCell<Lines<'a>>>,
}

impl<'a> Runner<'a> {
    pub fn interpreted(
        object: &'a Object,
        program: &'a Program,
        machine: Machine,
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
        Ok(Self {
            object,
            program,
            engine,
            machine,
            lines: vec![OnceCell::new(); object.programs.len()],
        })
    }

    /// The machine is for this object, and has the layouts of the options.
    #[allow(unsafe_code)]
    pub fn native(
        object: &'a Object,
        program: &'a Program,
        machine: Machine,
        verified: &Verified,
        options: &Options,
    ) -> Result<Self> {
        let compiled = kopsc::codegen(verified, options)?;
        compiled.check_host_cpu()?;
        // SAFETY: the compiler has just made this code for this object, these layouts and this CPU.
        let engine = Engine::Native(unsafe { Image::load(&compiled.native, &machine) }?);
        Ok(Self {
            object,
            program,
            engine,
            machine,
            lines: vec![OnceCell::new(); object.programs.len()],
        })
    }

    pub fn prepare(
        &mut self,
        scenario: &Scenario,
        sockets: &[Socket],
        cancel: CancelArgs,
    ) -> Result<()> {
        sockets.iter().try_for_each(|&socket| self.machine.add_socket(socket))?;
        self.machine.set_time_limit(cancel.time_limit);
        if let Some(hook) = self.program.hook {
            self.machine.stop_when_cancelled(cancel.stops(hook));
        }
        Ok(self.machine.fill_maps(scenario)?)
    }

    /// Stops at the first fault.
    pub fn run_all(&mut self, inputs: &[Vec<u8>], repeat: u32) -> Result<Report> {
        let (mut runs, mut elapsed, mut later_records) = (Vec::new(), Duration::ZERO, 0);
        let (mut fault, mut count) = (None, 0_u64);
        for (number, input) in (1..).zip(inputs) {
            self.machine.set_packet(input)?;
            match self.run_one(repeat) {
                Ok((run, timed)) => {
                    runs.push(run);
                    elapsed += timed.elapsed;
                    count += u64::from(timed.runs);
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
            note(format!("the report leaves out the {later_records} records of later repeats"));
        }
        let ns = elapsed.as_nanos() as f64 / count.max(1) as f64;
        let framing = self.program.hook.and_then(Framing::of);
        let (ns_per_run, cancellations) =
            ((ns * 10.0).round() / 10.0, self.machine.cancellations());
        let stopped = self.machine.is_stopped(&self.program.name);
        Ok(Report {
            version: 1,
            ns_per_run,
            runs,
            fault,
            cancellations,
            stopped,
            maps: None,
            framing,
        })
    }

    /// What the first repeat did, and the time of all.
    fn run_one(&mut self, repeat: u32) -> Result<(Run, Timed)> {
        let mut all = self.repeat(1)?;
        let run = self.outcome(all.result);
        if repeat > 1 {
            let rest = self.repeat(repeat - 1)?;
            (all.elapsed, all.runs) = (all.elapsed + rest.elapsed, all.runs + rest.runs);
        }
        Ok((run, all))
    }

    fn repeat(&mut self, count: u32) -> Result<Timed> {
        match &self.engine {
            Engine::Native(image) => {
                Ok(image.repeat(&self.program.name, &mut self.machine, count)?)
            }
            Engine::Interpreter(interpreter) => Ok(interpreter.repeat(&mut self.machine, count)?),
        }
    }

    /// A fault of the program, or else an error that says where the interpreter could not go on.
    fn locate(&self, fault: runtime::Fault, run: usize) -> Result<Fault> {
        let (source, insn) = (self.last_program().1.sources.source(fault.at), fault.at.0);
        let error = match fault.kind {
            kind if kind.is_unsafe() => {
                let place = self.place(Some(fault.at));
                return Ok(Fault { run, message: kind.to_string(), place });
            }
            FaultKind::Scenario(error) => anyhow!(error),
            kind => anyhow!(kind),
        };
        let line = source.map(|source| format!("{}:{}: ", source.file, source.line));
        Err(error.context(format!("{}instruction {insn}", line.unwrap_or_default())))
    }

    /// The program in which the last run ended, and its place in the object.
    fn last_program(&self) -> (usize, &'a Program) {
        let name = self.machine.last_callee().unwrap_or(&self.program.name);
        let mut programs = self.object.programs.iter().enumerate();
        programs.find(|(_, program)| program.name == name).unwrap_or((0, self.program))
    }

    /// Code of `kflex.h` is shown by the line that calls it.
    fn place(&self, insn: Option<InsnId>) -> Place {
        let (index, program) = self.last_program();
        let lines = self.lines[index].get_or_init(|| program.users_lines());
        let run = insn.and_then(|insn| lines[..lines.partition_point(|run| run.0 <= insn)].last());
        let (file, line) = run.map(|&(_, file, line)| (file, line)).unzip();
        let mut sources = program.sources.all();
        let source = sources.find(|it| Some(it.line) == line && Some(&*it.file) == file);
        let text = source.map(|source| source.text.to_string()).unwrap_or_default();
        Place {
            program: self.machine.last_callee().map(String::from),
            file: file.map(String::from),
            line,
            insn: insn.map(|insn| insn.0),
            text,
        }
    }

    fn outcome(&mut self, result: u64) -> Run {
        let cancellation = match self.machine.ending() {
            Ending::Cancelled(point) => Some(Cancellation {
                cause: point.cause,
                place: self.place(point.insn),
                stopped: self.machine.is_stopped(&self.last_program().1.name),
            }),
            Ending::Returned | Ending::Skipped => None,
        };
        let records = self.machine.drain_records().into_iter();
        let named = |record: kopsc_runtime::Record| Record {
            map: self.object.maps[record.map].name.clone(),
            data: record.bytes,
        };
        Run {
            // The kernel takes only the low half of `r0`.
            action: result as u32,
            packet: self.machine.packet().into(),
            cancelled: cancellation.is_some(),
            cancellation,
            skipped: self.machine.ending() == Ending::Skipped,
            leaked: self.machine.leaked(),
            metadata: self.machine.metadata().into(),
            records: records.map(named).collect(),
            tail_calls: self.machine.tail_calls().map(String::from).collect(),
            redirects: self.machine.redirects(result).map(Redirect::from).collect(),
            skb: self.machine.annotations().into_iter().collect(),
        }
    }
}
