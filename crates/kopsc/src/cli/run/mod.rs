//! `kopsc run`: runs a program on packets, in user space.

mod packets;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use kopsc::{Object, Options, Verified};
use kopsc_elf::Program;
use kopsc_runtime::{Fault, Image, Interpreter, Machine, Timed};

use self::report::{Record, Report, Run};
use super::common::{Format, ObjectArgs, Outcome, ensure_known, verify};

/// The length of the packet of zeros that stands in when none is given.
const DEFAULT_PACKET: usize = 64;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The eBPF object, or its C source
    #[arg(value_name = "OBJECT")]
    path: PathBuf,

    /// 0 interprets and checks every access; 2 runs the code that a module would hold
    #[arg(short = 'O', value_name = "LEVEL", default_value = "2", value_parser = level)]
    level: Level,

    /// The CPU to compile for, or `native` [default: the architecture's baseline]
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,

    /// Run on the Ethernet frame that is the whole of this file
    #[arg(long = "packet", value_name = "FILE")]
    packets: Vec<PathBuf>,

    /// Run on every packet of this pcap or pcapng capture, after those of --packet
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Run this often on each packet, without restoring it in between
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    object: ObjectArgs,
}

#[derive(Clone, Copy, Debug)]
enum Level {
    Interpreted,
    Optimised,
}

fn level(text: &str) -> Result<Level, &'static str> {
    match text {
        "0" => Ok(Level::Interpreted),
        "2" => Ok(Level::Optimised),
        "1" => Err("-O1 is not supported; use -O0 or -O2"),
        _ => Err("the levels are -O0 and -O2"),
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let kernel = Arc::new(args.object.kernel()?);
    let object = args.object.open(&args.path, &kernel)?;
    let named = || args.path.display().to_string();
    let program = only_program(&object).with_context(named)?;
    let inputs = args.inputs()?;
    ensure_known(&args.path, object.fit_to_run())?;
    let Some(verified) = verify(&args.path, &object, &kernel, args.format)? else {
        return Ok(Outcome::Refused);
    };
    let mut runner = Runner::new(args, &object, program, &verified).with_context(named)?;
    let report = runner.run_all(&inputs, args.repeat)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    match args.format {
        Format::Human => report.write_human(&mut out, &inputs)?,
        Format::Json => report.write_json(&mut out)?,
    }
    out.flush()?;
    Ok(Outcome::Fine)
}

fn only_program(object: &Object) -> Result<&Program> {
    let [program] = &object.programs[..] else {
        let names: Vec<_> = object.programs.iter().map(|program| program.name.as_str()).collect();
        bail!("the object has several programs; pick one with `--program`: {}", names.join(", "));
    };
    Ok(program)
}

impl Args {
    /// Every packet is read before any runs, so that a bad one gives no partial report.
    fn inputs(&self) -> Result<Vec<Vec<u8>>> {
        let mut inputs = Vec::new();
        for path in &self.packets {
            inputs.push(packets::read_packet(path).with_context(|| path.display().to_string())?);
        }
        if let Some(path) = &self.pcap {
            inputs.extend(packets::read_capture(path).with_context(|| path.display().to_string())?);
        }
        if inputs.is_empty() {
            eprintln!("note: no --packet or --pcap, so the packet is {DEFAULT_PACKET} zero bytes");
            inputs.push(vec![0; DEFAULT_PACKET]);
        }
        Ok(inputs)
    }
}

enum Engine {
    Interpreter(Interpreter),
    Native(Image),
}

struct Runner<'a> {
    object: &'a Object,
    program: &'a Program,
    engine: Engine,
    machine: Machine,
}

impl<'a> Runner<'a> {
    #[allow(unsafe_code)]
    fn new(
        args: &Args,
        object: &'a Object,
        program: &'a Program,
        verified: &Verified,
    ) -> Result<Self> {
        let mut options = Options::default();
        options.cpu = args.cpu.clone().unwrap_or(options.cpu);
        let mut machine = Machine::with_layouts(object, options.layouts.clone())?;
        machine.on_trace(|line| drop(writeln!(io::stderr(), "trace: {}", kopsc::printable(line))));
        let engine = match args.level {
            Level::Interpreted => Engine::Interpreter(Interpreter::new(program)?),
            Level::Optimised => {
                let compiled = kopsc::codegen(verified, &options)?;
                compiled.check_host_cpu()?;
                // SAFETY: the compiler has just made this code for this object, these layouts and
                // this CPU.
                Engine::Native(unsafe { Image::load(&compiled.native, &machine) }?)
            }
        };
        Ok(Self { object, program, engine, machine })
    }

    fn run_all(&mut self, inputs: &[Vec<u8>], repeat: u32) -> Result<Report> {
        let (mut runs, mut elapsed, mut later_records) = (Vec::new(), Duration::ZERO, 0);
        for (number, input) in (1..).zip(inputs) {
            let place = || format!("packet {number}");
            self.machine.set_packet(input)?;
            let first = self.repeat(1).with_context(place)?;
            elapsed += first.elapsed;
            runs.push(self.outcome(first.result));
            if repeat > 1 {
                elapsed += self.repeat(repeat - 1).with_context(place)?.elapsed;
                later_records += self.machine.drain_records().len();
            }
        }
        if later_records > 0 {
            eprintln!("note: the report leaves out the {later_records} records of later repeats");
        }
        let ns = elapsed.as_nanos() as f64 / (inputs.len() as f64 * f64::from(repeat));
        Ok(Report { version: 1, ns_per_run: (ns * 10.0).round() / 10.0, runs })
    }

    fn repeat(&mut self, count: u32) -> Result<Timed> {
        match &self.engine {
            Engine::Native(image) => {
                Ok(image.repeat(&self.program.name, &mut self.machine, count)?)
            }
            Engine::Interpreter(interpreter) => {
                let start = Instant::now();
                let result = (0..count).try_fold(0, |_, _| interpreter.run(&mut self.machine));
                let elapsed = start.elapsed();
                Ok(Timed { result: result.map_err(|fault| self.locate(fault))?, elapsed })
            }
        }
    }

    fn locate(&self, fault: Fault) -> anyhow::Error {
        match self.program.sources.source(fault.at) {
            Some(source) => anyhow!(fault).context(format!("{}:{}", source.file, source.line)),
            None => fault.into(),
        }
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
