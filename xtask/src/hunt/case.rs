//! A program with its inputs: that of a seed, or that of a fixture.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use kopsc::{Object, printable};
use kopsc_generator::{Family, Shape, Style};
use kopsc_runner::Input;

/// How many inputs a generated program gets.
const RUNS: u64 = 12;
/// With their shares. A heap is slow to reserve under QEMU, and needs a module of its own.
const FAMILIES: [(Family, usize); 5] = [
    (Family::Mixed, 11),
    (Family::Tangle, 10),
    (Family::Idioms, 7),
    (Family::Leaving, 2),
    (Family::Wild, 2),
];
/// What starts a line of a fixture that is for the hunt. To an assembler it is a comment.
const MARK: &str = "#!";

#[derive(Clone, Debug)]
pub struct Case {
    /// The family and the seed, or the file.
    pub name: String,
    /// What the summary counts it as.
    pub family: &'static str,
    pub text: String,
    pub inputs: Vec<Input>,
    /// Whether pointers into a heap are addresses.
    pub translates: bool,
    /// Whether Linux has a fair chance of accepting it.
    pub is_for_linux: bool,
}

impl Case {
    pub fn of_seed(seed: u64) -> Result<Self> {
        // Generators draw on the seed itself.
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..));
        let shares = FAMILIES.map(|(family, share)| vec![family; share]).concat();
        let family = shares[rng.usize(..shares.len())];
        let is_for_linux = family == Family::Tangle || family != Family::Wild && rng.bool();
        let mut case = Self {
            name: format!("{}_{seed}", family.name()),
            family: family.name(),
            text: family.program(seed, if is_for_linux { Style::Linux } else { Style::Plain }),
            inputs: Vec::new(),
            translates: family != Family::Wild || Shape::of(seed).translates,
            is_for_linux,
        };
        let object = case.object().with_context(|| format!("{} is malformed", case.name))?;
        case.inputs = (0..RUNS).map(|run| family.input(&object, seed, run)).collect();
        Ok(case)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let name = printable(&path.to_string_lossy()).into_owned();
        let read = || Self::parse(name.clone(), String::from_utf8(kopsc::read_file(path)?)?);
        read().with_context(|| name.clone())
    }

    fn parse(name: String, text: String) -> Result<Self> {
        let (mut inputs, mut translates) = (Vec::new(), true);
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let Some(line) = line.trim().strip_prefix(MARK).map(str::trim) else { continue };
            match line.strip_prefix("input") {
                Some(json) => inputs
                    .push(serde_json::from_str(json).with_context(|| format!("line {number}"))?),
                None if line == "no-translate" => translates = false,
                None => bail!("line {number}: after `{MARK}` comes `input` or `no-translate`"),
            }
        }
        ensure!(!inputs.is_empty(), "it has no line `{MARK} input {{\"packet\": \"...\"}}`");
        let case = Self { name, family: "fixtures", text, inputs, translates, is_for_linux: true };
        case.object().map(|_| case)
    }

    pub fn object(&self) -> Result<Object> {
        let mut object = Object::from_text("hunted.s", &self.text)?;
        object.place_heap(None, self.translates)?;
        Ok(object)
    }

    /// What [`read`](Self::read) takes.
    pub fn fixture(&self, comments: &[&str]) -> Result<String> {
        let mut text = String::new();
        comments.iter().try_for_each(|comment| writeln!(text, "# {}", printable(comment)))?;
        if !self.translates {
            writeln!(text, "{MARK} no-translate")?;
        }
        for input in &self.inputs {
            writeln!(text, "{MARK} input {}", serde_json::to_string(input)?)?;
        }
        for line in self.text.lines() {
            writeln!(text, "{}{line}", if is_instruction(line) { "    " } else { "" })?;
        }
        Ok(text)
    }
}

/// Whether a line that a generator wrote is neither a declaration nor a label.
pub fn is_instruction(line: &str) -> bool {
    !(line.is_empty() || line.starts_with('.') || line.ends_with(':'))
}
