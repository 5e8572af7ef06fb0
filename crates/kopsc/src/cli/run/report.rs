//! What `kopsc run` prints.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kopsc::{printable, printable_json};
use kopsc_platform::cancel::Cause;
use kopsc_scenario::{Framing, Hex};
use serde::{Serialize, Serializer};

use super::maps::Dump;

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
    /// Their entries at the end, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maps: Option<Dump>,
    /// It tells what results mean.
    #[serde(skip)]
    pub framing: Option<Framing>,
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
    /// The program, if a tail call has entered it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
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
            Cause::Panic => "it panicked",
            Cause::Stack => "it recursed too deeply for its stack",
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
        let program = self.program.as_ref().map_or(String::new(), |name| format!(" of `{name}`"));
        let place = place.unwrap_or_default();
        writeln!(out, "  at {}instruction {insn}{}", printable(&place), printable(&program))?;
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
    /// The programs that it entered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tail_calls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub redirects: Vec<Redirect>,
    /// The fields of its socket buffer that it has set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub skb: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub struct Redirect {
    #[serde(flatten)]
    to: Destination,
    way: &'static str,
    copy: Option<Hex>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Destination {
    Ifindex(u32),
    Socket(String),
}

impl From<&kopsc_runtime::Redirect> for Redirect {
    fn from(it: &kopsc_runtime::Redirect) -> Self {
        let to = match &it.to {
            kopsc_runtime::Destination::Device(ifindex) => Destination::Ifindex(*ifindex),
            kopsc_runtime::Destination::Socket(name) => Destination::Socket(name.clone()),
        };
        Self { to, way: it.way.name(), copy: it.copy.clone().map(Hex) }
    }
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

fn action_name(action: u32, framing: Option<Framing>) -> String {
    const XDP: [&str; 5] = ["ABORTED", "DROP", "PASS", "TX", "REDIRECT"];
    #[rustfmt::skip]
    const TC: [&str; 10] =
        ["UNSPEC", "OK", "RECLASSIFY", "SHOT", "PIPE", "STOLEN", "QUEUED", "REPEAT", "REDIRECT", "TRAP"];
    let number = action.cast_signed();
    match (framing, XDP.get(action as usize), TC.get(action.wrapping_add(1) as usize)) {
        (Some(Framing::Xdp), Some(name), _) => format!("XDP_{name}"),
        (Some(Framing::Xdp), None, _) => format!("{number} (not an XDP action)"),
        (Some(Framing::Link), _, Some(name)) => format!("TC_ACT_{name}"),
        _ => format!("returning {number}"),
    }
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
                action_name(run.action, self.framing),
                run.change(input)
            )?;
            run.write_details(out)?;
        }
        match &self.fault {
            Some(fault) => fault.write(out)?,
            None => self.write_totals(out, &totals)?,
        }
        self.maps.iter().try_for_each(|maps| maps.write(out))
    }

    fn write_totals(&self, out: &mut impl Write, totals: &BTreeMap<u32, usize>) -> io::Result<()> {
        let totals = totals
            .iter()
            .map(|(&action, total)| format!("{total} {}", action_name(action, self.framing)));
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
    fn write_details(&self, out: &mut impl Write) -> io::Result<()> {
        if !self.tail_calls.is_empty() {
            writeln!(out, "  tail calls: {}", printable(&self.tail_calls.join(", ")))?;
        }
        if let Some(cancellation) = &self.cancellation {
            cancellation.write(out)?;
        }
        if !self.metadata.is_empty() {
            writeln!(out, "  metadata: {}", hex(&self.metadata))?;
        }
        if !self.skb.is_empty() {
            let fields: Vec<_> =
                self.skb.iter().map(|(name, value)| format!("{name} {value}")).collect();
            writeln!(out, "  set: {}", fields.join(", "))?;
        }
        for Redirect { to, way, copy } in &self.redirects {
            let to = match to {
                Destination::Ifindex(ifindex) => format!("device {ifindex}"),
                Destination::Socket(name) => format!("socket `{}`", printable(name)),
            };
            match copy {
                Some(bytes) => writeln!(out, "  copy to {to} ({way}): {bytes}")?,
                None => writeln!(out, "  redirected to {to} ({way})")?,
            }
        }
        for record in &self.records {
            writeln!(out, "  record in {}: {}", printable(&record.map), hex(&record.data))?;
        }
        if self.leaked > 0 {
            writeln!(out, "  records, references and locks still held: {}", self.leaked)?;
        }
        Ok(())
    }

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
