//! What `kopsc run` prints.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kopsc::{printable, printable_json};
use kopsc_platform::cancel::Cause;
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub struct Report {
    pub version: u32,
    pub ns_per_run: f64,
    pub runs: Vec<Run>,
    /// What stopped the run after the last of `runs`.
    pub fault: Option<Fault>,
    /// How many runs were cancelled, in all repeats.
    pub cancellations: u64,
    /// Whether the program is stopped after the last of them.
    pub stopped: bool,
    /// Whether results are XDP's actions.
    #[serde(skip)]
    pub is_xdp: bool,
}

/// An unsafe step that the interpreter did not take.
#[derive(Serialize)]
pub struct Fault {
    /// The number of the packet, from 1.
    pub run: usize,
    pub message: String,
    #[serde(flatten)]
    pub place: Place,
}

/// Why and where a run was cancelled.
#[derive(Serialize)]
pub struct Cancellation {
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Place,
    /// Whether that stopped the program.
    pub stopped: bool,
}

/// An instruction and its source, as far as they are known.
#[derive(Serialize)]
pub struct Place {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub insn: Option<u32>,
    /// The line's text.
    #[serde(skip)]
    pub text: String,
}

impl Fault {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "packet {}: fault: {}", self.run, printable(&self.message))?;
        self.place.write(out)
    }
}

impl Cancellation {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let why = match self.cause {
            Cause::Time => "it passed the time limit",
            Cause::Fault => "it touched a part of the heap that has no memory",
        };
        writeln!(out, "  cancelled: {why}")?;
        self.place.write(out)?;
        if self.stopped {
            writeln!(out, "  the program is stopped; `--on-cancel continue` ends only the run")?;
        }
        Ok(())
    }
}

impl Place {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Some(insn) = self.insn else { return Ok(()) };
        let place =
            self.file.as_ref().zip(self.line).map(|(file, line)| format!("{file}:{line}, "));
        writeln!(out, "  at {}instruction {insn}", printable(&place.unwrap_or_default()))?;
        match self.text.trim() {
            "" => Ok(()),
            text => writeln!(out, "  | {}", printable(text)),
        }
    }
}

/// The first run on one packet.
#[derive(Serialize)]
pub struct Run {
    #[serde(rename = "return")]
    pub action: u32,
    #[serde(serialize_with = "as_hex")]
    pub packet: Vec<u8>,
    pub cancelled: bool,
    pub leaked: u64,
    #[serde(serialize_with = "as_hex")]
    pub metadata: Vec<u8>,
    pub records: Vec<Record>,
    pub cancellation: Option<Cancellation>,
    /// Whether the program was stopped already, and did not run.
    pub skipped: bool,
}

#[derive(Serialize)]
pub struct Record {
    pub map: String,
    #[serde(serialize_with = "as_hex")]
    pub data: Vec<u8>,
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

fn as_hex<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex(bytes))
}

fn action_name(action: u32, is_xdp: bool) -> String {
    if !is_xdp {
        return format!("returning {}", action.cast_signed());
    }
    const NAMES: [&str; 5] = ["XDP_ABORTED", "XDP_DROP", "XDP_PASS", "XDP_TX", "XDP_REDIRECT"];
    let invalid = || format!("{} (not an XDP action)", action.cast_signed());
    NAMES.get(action as usize).map_or_else(invalid, |&name| name.into())
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Report {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", printable_json(&serde_json::to_string(self)?))
    }

    /// `inputs` are the packets as they were before their runs.
    pub fn write_human(&self, out: &mut impl Write, inputs: &[Vec<u8>]) -> io::Result<()> {
        let mut totals = BTreeMap::<u32, usize>::new();
        for (number, (run, input)) in (1..).zip(self.runs.iter().zip(inputs)) {
            *totals.entry(run.action).or_default() += 1;
            writeln!(
                out,
                "packet {number}: {}, {}",
                action_name(run.action, self.is_xdp),
                run.change(input)
            )?;
            if let Some(cancellation) = &run.cancellation {
                cancellation.write(out)?;
            }
            if !run.metadata.is_empty() {
                writeln!(out, "  metadata: {}", hex(&run.metadata))?;
            }
            for record in &run.records {
                writeln!(out, "  record in {}: {}", printable(&record.map), hex(&record.data))?;
            }
            if run.leaked > 0 {
                writeln!(out, "  records, references and locks still held: {}", run.leaked)?;
            }
        }
        if let Some(fault) = &self.fault {
            return fault.write(out);
        }
        let totals = totals
            .iter()
            .map(|(&action, total)| format!("{total} {}", action_name(action, self.is_xdp)));
        let (packets, totals) = (count(self.runs.len(), "packet"), totals.collect::<Vec<_>>());
        write!(out, "{packets}: {}; ", totals.join(", "))?;
        if self.cancellations > 0 {
            let stopped = if self.stopped { ", and the program stopped" } else { "" };
            write!(out, "{} cancelled{stopped}; ", count(self.cancellations as usize, "run"))?;
        }
        writeln!(out, "{:.1} ns per run", self.ns_per_run)
    }
}

impl Run {
    fn change(&self, input: &[u8]) -> String {
        let changed = input.iter().zip(&self.packet).filter(|(old, new)| old != new).count();
        match (input.len(), self.packet.len()) {
            _ if self.skipped => "not run, since the program is stopped".into(),
            (old, new) if old != new => format!("{old} bytes, now {new}"),
            (len, _) if changed > 0 => format!("{len} bytes, {changed} changed"),
            (len, _) => format!("{len} bytes"),
        }
    }
}
