//! `kopsc status`, whose report `load` and `unload` share.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::HumanBytes;
use kopsc::load::{CancelStatus, Cause, LoadError, Loaded, Pinned};
use kopsc::printable;

use super::common::{Format, Outcome, note};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// First turn the kernel's counting of runs on or off. It slows every BPF program a little
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new())]
    count_runs: Option<bool>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    args.count_runs.map(kopsc::load::count_runs).transpose()?;
    let modules = match kopsc::load::status() {
        // No module can be in the kernel without it.
        Err(error @ LoadError::NoLoader) => {
            note(error);
            Vec::new()
        }
        modules => modules?,
    };
    let mut programs = modules.iter().flat_map(|module| &module.programs);
    if args.format == Format::Human && programs.any(|program| program.runs.is_none()) {
        note("the kernel counts runs only after `kopsc status --count-runs on`");
    }
    report(args.format, &modules)
}

pub fn report(format: Format, modules: &[Loaded]) -> anyhow::Result<Outcome> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        version: u32,
        modules: &'a [Loaded],
    }
    let mut out = io::stdout().lock();
    match format {
        Format::Json => {
            writeln!(out, "{}", serde_json::to_string(&Report { version: 1, modules })?)?
        }
        Format::Human if modules.is_empty() => writeln!(out, "no modules are loaded")?,
        Format::Human => modules.iter().try_for_each(|module| describe(&mut out, module))?,
    }
    Ok(Outcome::Fine)
}

fn describe(out: &mut impl Write, module: &Loaded) -> io::Result<()> {
    let state =
        if !module.incomplete { "" } else { " (inserted, but not by a complete `kopsc load`)" };
    writeln!(out, "{}{state}", printable(&module.name))?;
    for (kind, list) in [("program", &module.programs), ("map", &module.maps)] {
        for Pinned { name, id, pin, users, link, runs, cancel, .. } in list {
            let usage = if users.is_some_and(|users| users > 0) { ", in use" } else { "" };
            let line = format!("{kind:7} {name} (id {id}{usage}) at {}", pin.display());
            writeln!(out, "  {}", printable(&line))?;
            if let Some(Pinned { name, id, pin, .. }) = link.as_deref() {
                let line = format!("attached as {name} by link {id} at {}", pin.display());
                writeln!(out, "          {}", printable(&line))?;
            }
            if let Some(runs) = runs {
                let each = runs.time_ns.checked_div(runs.count).map(|ns| format!(", {ns} ns each"));
                let plural = if runs.count == 1 { "" } else { "s" };
                writeln!(out, "          {} run{plural}{}", runs.count, each.unwrap_or_default())?;
            }
            if let Some(cancel) = cancel {
                writeln!(out, "          {}", printable(&cancellations(cancel)))?;
            }
        }
    }
    if let Some(heap) = &module.heap {
        let [size, used, supplied] = [heap.size, heap.used, heap.supplied].map(HumanBytes);
        let starved = if heap.starved { "; there was no memory for more" } else { "" };
        let address = heap.address;
        writeln!(
            out,
            "  heap    {size} at {address:#x}: {used} used, {supplied} supplied{starved}"
        )?;
    }
    module.moved.iter().try_for_each(|line| writeln!(out, "  moved   {}", printable(line)))
}

fn cancellations(status: &CancelStatus) -> String {
    let limit = Duration::from_nanos(status.time_limit_ns);
    let count = match status.count {
        0 => "never cancelled".into(),
        1 => "cancelled once".into(),
        count => format!("cancelled {count} times"),
    };
    let Some(last) = &status.last else {
        return match status.stopped {
            true => format!("{count}; stopped with another program of its heap"),
            false => format!("{count}; the time limit is {limit:?}"),
        };
    };
    let cause = match last.cause {
        Cause::Time => format!("ran for more than {limit:?}"),
        Cause::Fault => "touched a part of the heap that has no memory".into(),
        Cause::Panic => "panicked".into(),
        Cause::Stack => "recursed too deeply for its stack".into(),
    };
    let place = match (last.file.as_ref().zip(last.line), last.insn) {
        (Some((file, line)), _) => format!(", at {file}:{line}"),
        (None, Some(insn)) => format!(", at instruction {insn}"),
        (None, None) => String::new(),
    };
    let outcome = if status.stopped { "stopped, since it" } else { "still running; last it" };
    format!("{count}; {outcome} {cause}{place}")
}
