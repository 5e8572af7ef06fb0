//! `kopsc probe`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use kopsc::printable;
use kopsc::probe::{self, Line, Lines, PointKind, Report, Session, Settings};

use super::common::{Format, Outcome, note};
use super::interrupt;

/// How often the end is looked for.
const PERIOD: Duration = Duration::from_millis(20);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The name of a loaded module that was compiled with --probe-pads. --list also takes its file
    module: String,

    /// FILE, FILE:N or FILE:N-M; `FILE:` can be left out where that is clear [default: all lines]
    lines: Vec<Lines>,

    /// Only show the lines and their points
    #[arg(long, conflicts_with_all = ["handler", "duration", "allow_traps", "command"])]
    list: bool,

    /// Run this pinned SEC("kprobe") program at each hit, with the line's number as its cookie
    #[arg(long, value_name = "PIN")]
    handler: Option<PathBuf>,

    /// Stop after this long, such as `10s` [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "command")]
    duration: Option<humantime::Duration>,

    /// Go on if the kernel leaves a kprobe a trap
    #[arg(long)]
    allow_traps: bool,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Run this once the probes count, and stop when it ends
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let name = args.module.strip_suffix(".ko").unwrap_or(&args.module);
    if args.list {
        let file = Some(Path::new(&args.module)).filter(|path| path.is_file());
        let report = match file {
            Some(path) => {
                let list = || anyhow::Ok(probe::list_file(&kopsc::read_file(path)?, &args.lines)?);
                list().with_context(|| path.display().to_string())?
            }
            None => probe::list(name, &args.lines)?,
        };
        return print(args.format, &report).map(|()| Outcome::Fine);
    }
    let mut settings = Settings::default();
    (settings.lines, settings.handler) = (args.lines.clone(), args.handler.clone());
    settings.allow_traps = args.allow_traps;
    let session = Session::start(name, &settings)?;
    let status = interrupt::held_off(|| args.wait(session.lines()))?;
    print(args.format, &session.finish()?)?;
    match status.filter(|status| !status.success()) {
        Some(status) => bail!("the command has failed ({status})"),
        None => Ok(Outcome::Fine),
    }
}

impl Args {
    /// Until a signal comes, the time is up or the command ends. Returns the status of the last.
    fn wait(&self, probed: &Report) -> anyhow::Result<Option<ExitStatus>> {
        let spawn = |(program, arguments): (&OsString, &[OsString])| {
            let mut command = Command::new(program);
            if self.format == Format::Json {
                command.stdout(io::stderr());
            }
            let child = command.args(arguments).spawn();
            child.with_context(|| format!("cannot run {}", program.display()))
        };
        let (mut child, start) =
            (self.command.split_first().map(spawn).transpose()?, Instant::now());
        if child.is_none() && self.duration.is_none() {
            note(format_args!("probing {}; Ctrl-C prints the counts", probed.module));
        }
        while !interrupt::take_signal() && self.duration.is_none_or(|it| start.elapsed() < *it) {
            if let Some(status) = child.as_mut().map(|it| it.try_wait()).transpose()?.flatten() {
                return Ok(Some(status).filter(|_| !interrupt::take_signal()));
            }
            std::thread::sleep(PERIOD);
        }
        Ok(None)
    }
}

fn print(format: Format, report: &Report) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    if format == Format::Json {
        let json = serde_json::to_string(report)?;
        return Ok(writeln!(out, "{}", kopsc::printable_json(&json))?);
    }
    let rows = Vec::from_iter(report.lines.iter().map(|line| (figure(line), line.place(), line)));
    let figures = rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
    let places = rows.iter().map(|row| row.1.chars().count()).max().unwrap_or(0);
    for (figure, place, line) in rows {
        let row = format!("{figure:>figures$}  {place:places$}  {}", line.text);
        writeln!(out, "{}", printable(row.trim_end()))?;
    }
    Ok(writeln!(out, "{}", summary(report))?)
}

/// Its hits, or in a list the kinds of its points.
fn figure(line: &Line) -> String {
    let pads = line.points.iter().filter(|point| point.kind == PointKind::Pad).count();
    match (line.hits, line.missed) {
        _ if line.points.is_empty() => "-".into(),
        (Some(hits), Some(missed @ 1..)) => format!("{hits} ({missed} missed)"),
        (Some(hits), _) => hits.to_string(),
        _ if pads == 0 => "window".into(),
        _ if pads == line.points.len() => "pad".into(),
        _ => "both".into(),
    }
}

fn summary(report: &Report) -> String {
    let points = report.lines.iter().flat_map(|line| &line.points);
    let points = BTreeMap::from_iter(points.map(|point| (point.offset, point)));
    let pads = points.values().filter(|point| point.kind == PointKind::Pad).count();
    let traps = points.values().filter(|point| point.trapless == Some(false)).count();
    let is_probed = points.values().any(|point| point.trapless.is_some());
    let with_code = report.lines.iter().filter(|line| !line.points.is_empty()).count();
    format!(
        "lines with machine code: {with_code} of {}; windows: {}; pads: {pads}{}",
        report.lines.len(),
        points.len() - pads,
        if is_probed { format!("; traps: {traps}") } else { String::new() },
    )
}
