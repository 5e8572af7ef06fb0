//! `kopsc run`: runs a program on packets, in user space.

mod maps;
mod packets;
mod programs;
mod report;
mod runner;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::kernel::LazyKernel;
use kopsc::{Arch, BranchProfile, Object, ProgramReport, Verdict, printable};
use kopsc_elf::Program;
use kopsc_platform::{Layouts, MapType};
use kopsc_runtime::{BadScenario, BranchCounter, Lacking, Machine, Socket, check_packet_for};
use kopsc_scenario::{Framing, Scenario};

use self::maps::{Dump, MapArgs, Preload};
use self::report::Report;
use self::runner::Runner;
use super::cancel::CancelArgs;
use super::codegen::{self, TuningArgs};
use super::common::{Format, ObjectArgs, Outcome, ensure_known, ensure_read, note, verify};
use super::failure::with_causes;
use super::verdicts::{self, ObjectReport};
use super::{output, text_file};

/// The length of the packet of zeros that stands in when none is given.
const DEFAULT_PACKET: usize = 64;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The eBPF object, or its C source
    #[arg(value_name = "OBJECT")]
    path: PathBuf,

    /// 0 interprets any program and checks every access; 1 and 2 run the code that a module would hold
    #[arg(short = 'O', value_name = "LEVEL", default_value = codegen::DEFAULT_LEVEL, value_parser = level)]
    level: Level,

    /// The architecture of the code, which must be this machine's
    #[arg(long, value_name = "ARCH")]
    target: Option<Arch>,

    #[command(flatten)]
    tuning: TuningArgs,

    /// Run on the Ethernet frame that is the whole of this file; for sk_skb, on its bytes as a stream's
    #[arg(long = "packet", value_name = "FILE")]
    packets: Vec<PathBuf>,

    /// Run on every packet of this pcap or pcapng capture, after those of --packet
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Take the packet, the context, entries of maps and results of calls from this JSON file
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,

    /// The same, with the JSON itself as the argument
    #[arg(long, value_name = "JSON", conflicts_with = "scenario")]
    scenario_text: Option<String>,

    #[command(flatten)]
    maps: MapArgs,

    /// Run this often on each packet, without restoring it in between
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,

    /// Give lookups a socket to find, such as udp:11211 or tcp:80
    #[arg(long = "socket", value_name = "PROTOCOL:PORT")]
    sockets: Vec<Socket>,

    #[command(flatten)]
    cancel: CancelArgs,

    /// Count the branches of one more, interpreted run on each packet, and write that for `--profile`
    #[arg(long, value_name = "FILE")]
    profile_out: Option<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    object: ObjectArgs,
}

#[derive(Clone, Copy, Debug)]
enum Level {
    Interpreted,
    Native(kopsc::Level),
}

fn level(text: &str) -> Result<Level, &'static str> {
    match text {
        "0" => Ok(Level::Interpreted),
        _ => codegen::level(text).map(Level::Native).or(Err("the levels are -O0, -O1 and -O2")),
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    if let (Some(arch), Level::Native(_)) = (args.target, args.level) {
        ensure!(Arch::HOST == Some(arch), "{}; `-O0` runs anywhere", Lacking::Host(arch));
    }
    args.profile_out.iter().try_for_each(|path| args.ensure_free(path))?;
    let kernel = Arc::new(args.object.kernel()?);
    let mut object = args.object.open_with(&args.path, &kernel, None)?;
    let preload = args.maps.read(&object)?;
    preload.link(&mut object)?;
    programs::keep_reachable(&mut object, args.object.program.as_deref())
        .with_context(|| args.path.display().to_string())?;
    args.tuning.guide(&mut object)?;
    let program = &object.programs[0];
    let scenario = args.scenario()?;
    let inputs = args.inputs(program, &scenario)?;
    let fitness = object.fit_to_run();
    ensure_known(&args.path, fitness.clone())?;
    let job = Job { args, object: &object, program, kernel: &kernel, scenario, preload, inputs };
    let outcome = match args.level {
        Level::Interpreted if fitness.is_ok() => job.interpret(),
        Level::Interpreted => job.run_native(kopsc::Level::default()),
        Level::Native(level) => job.run_native(level),
    }?;
    if let Some(path) = args.profile_out.as_deref().filter(|_| outcome == Outcome::Fine) {
        output::write(path, job.profile()?.to_json().as_bytes())?;
    }
    Ok(outcome)
}

/// What the user gave does not fit the maps. That says nothing of the program.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

impl BadInput {
    fn of(error: anyhow::Error) -> Self {
        Self(with_causes(&error))
    }
}

/// All that the command line gave.
struct Job<'a> {
    args: &'a Args,
    object: &'a Object,
    program: &'a Program,
    kernel: &'a LazyKernel,
    scenario: Scenario,
    preload: Preload,
    inputs: Vec<Vec<u8>>,
}

impl Job<'_> {
    fn run_native(&self, level: kopsc::Level) -> Result<Outcome> {
        let Self { args, object, program, .. } = *self;
        let Some(verified) = verify(&args.path, object, self.kernel, args.format)? else {
            return Ok(Outcome::Refused);
        };
        let hint = "`-O0` takes programs of any type, and the results of calls from a scenario";
        verified
            .fit_for_user_space()
            .map_err(|why| anyhow!("{}: {why}; {hint}", args.path.display()))?;
        let mut options = args.tuning.options(Arch::HOST.unwrap_or_default(), level)?;
        // A module knows only the slots that its object declares.
        let is_slots = |name: &str| {
            object
                .maps
                .values()
                .iter()
                .any(|it| it.name == name && it.def.map_type == MapType::PROG_ARRAY)
        };
        options.direct_tail_calls &= !self.preload.names().any(is_slots);
        let runner = self
            .machine(options.layouts.clone())
            .and_then(|machine| Runner::native(object, program, machine, &verified, &options));
        self.print(&self.run_all(runner)?)
    }

    fn interpret(&self) -> Result<Outcome> {
        let reports = kopsc::check(self.object);
        ensure_read(self.kernel)?;
        if reports.iter().any(|report| report.verdict == Verdict::Unsupported) {
            return self.refuse(reports);
        }
        let rejected = reports.iter().find(|report| report.verdict == Verdict::Rejected);
        let (is_rejected, name) = (rejected.is_some(), rejected.map(|report| report.name.clone()));
        let runner = self.machine(Layouts::built_in()).and_then(|machine| {
            Runner::interpreted(self.object, self.program, machine, &self.scenario, is_rejected)
        });
        match self.run_all(runner) {
            Ok(report) if is_rejected => {
                if report.fault.is_none() {
                    let name = name.unwrap_or_default();
                    note(format!(
                        "no run faulted, but `{name}` is rejected; `kopsc check` says why"
                    ));
                }
                self.print(&report).map(|_| Outcome::Refused)
            }
            Err(error) if is_rejected && !error.is::<BadScenario>() && !error.is::<BadInput>() => {
                note(format!("the run could not go on: {}", with_causes(&error)));
                self.refuse(reports)
            }
            report => self.print(&report?),
        }
    }

    /// Repeats would teach the predictor each packet, so there are none.
    fn profile(&self) -> Result<BranchProfile> {
        let mut machine = self.machine(Layouts::built_in())?;
        machine.on_trace(|_| {});
        machine.branches = Some(BranchCounter::default());
        let runner = Runner::interpreted(self.object, self.program, machine, &self.scenario, false);
        let mut runner = self.prepared(runner)?;
        runner.run_all(&self.inputs, 1)?;
        Ok(BranchProfile::new(self.object, &runner.machine.branches.unwrap_or_default()))
    }

    /// It has only the maps that matter to this run.
    fn machine(&self, layouts: Layouts) -> Result<Machine> {
        let scripted = self.scenario.maps.iter().map(|entry| entry.map.as_str());
        let names: Vec<_> =
            scripted.chain(self.preload.names()).chain(self.args.maps.names()).collect();
        let in_use = programs::maps_in_use(self.object, &names);
        let mut machine = Machine::with_maps(self.object, layouts, |map| in_use.contains(&map))?;
        machine.on_trace(|line| drop(writeln!(io::stderr(), "trace: {}", printable(line))));
        Ok(machine)
    }

    fn prepared<'r>(&self, runner: Result<Runner<'r>>) -> Result<Runner<'r>> {
        let mut runner = runner.with_context(|| self.args.path.display().to_string())?;
        runner.prepare(&self.scenario, &self.args.sockets, self.args.cancel)?;
        self.preload.fill(&mut runner.machine).map_err(BadInput::of)?;
        Ok(runner)
    }

    fn run_all(&self, runner: Result<Runner>) -> Result<Report> {
        let mut runner = self.prepared(runner)?;
        let maps =
            self.args.maps.to_print(self.object, &mut runner.machine).map_err(BadInput::of)?;
        let report = runner.run_all(&self.inputs, self.args.repeat)?;
        Ok(Report {
            maps: maps.map(|maps| Dump::new(self.object, &maps, &mut runner.machine)),
            ..report
        })
    }

    fn refuse(&self, reports: Vec<ProgramReport>) -> Result<Outcome> {
        let report = ObjectReport::new(&self.args.path, self.object, reports);
        match self.args.format {
            Format::Human => report.print()?,
            Format::Json => verdicts::print_json(&[report])?,
        }
        Ok(Outcome::Refused)
    }

    fn print(&self, report: &Report) -> Result<Outcome> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        match self.args.format {
            Format::Human => report.write_human(&mut out, &self.inputs)?,
            Format::Json => report.write_json(&mut out)?,
        }
        out.flush()?;
        Ok(if report.fault.is_some() { Outcome::Refused } else { Outcome::Fine })
    }
}

impl Args {
    /// Fails if a profile cannot go there without a loss.
    fn ensure_free(&self, path: &Path) -> Result<()> {
        ensure!(
            !output::is_stdout(path),
            "the report has standard output; give a file for the profile"
        );
        let mut inputs = [&self.path]
            .into_iter()
            .chain(&self.packets)
            .chain(&self.pcap)
            .chain(&self.scenario)
            .chain(self.maps.files());
        let replaces = inputs.any(|input| output::is_same_file(input, path));
        ensure!(!replaces, "{}: the profile would replace an input", path.display());
        Ok(())
    }

    fn scenario(&self) -> Result<Scenario> {
        let (text, name) = match (&self.scenario, &self.scenario_text) {
            (Some(path), _) => (text_file::read(path), path.display().to_string()),
            (_, Some(text)) => (Ok(text.clone()), "--scenario-text".into()),
            _ => return Ok(Scenario::default()),
        };
        let scenario = Scenario::parse(&text.context(name.clone())?).context(name)?;
        ensure!(
            matches!(self.level, Level::Interpreted)
                || scenario.context.is_empty() && scenario.calls.is_empty(),
            "a scenario with `context` or `calls` runs only in the interpreter; add `-O0`"
        );
        Ok(scenario)
    }

    /// Every packet is read before any runs, so that a bad one gives no partial report.
    fn inputs(&self, program: &Program, scenario: &Scenario) -> Result<Vec<Vec<u8>>> {
        let (mut inputs, framing) = (Vec::new(), program.hook.and_then(Framing::of));
        if let Some(packet) = &scenario.packet {
            check_packet_for(framing, &packet.0).context("in the scenario")?;
            inputs.push(packet.0.clone());
        }
        for path in &self.packets {
            inputs.push(
                packets::read_packet(path, framing).with_context(|| path.display().to_string())?,
            );
        }
        if let Some(path) = &self.pcap {
            ensure!(
                framing != Some(Framing::Stream),
                "an sk_skb program sees the bytes of a stream, and no frames; give them to `--packet`"
            );
            inputs.extend(packets::read_capture(path).with_context(|| path.display().to_string())?);
        }
        if inputs.is_empty() {
            if program.hook.is_some_and(|hook| hook.packet().is_some() || hook.has_legacy_loads()) {
                note(format!(
                    "no --packet or --pcap, so the packet is {DEFAULT_PACKET} zero bytes"
                ));
            }
            inputs.push(vec![0; DEFAULT_PACKET]);
        }
        Ok(inputs)
    }
}
