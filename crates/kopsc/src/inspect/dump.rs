//! Programs line by line, in the shape that the JSON has.

use std::fmt;
use std::sync::Arc;

use kopsc_platform::Arch;
use serde::{Deserialize, Serialize, Serializer};

use super::{CancelPoint, InspectError, Size, Totals};
use crate::Verdict;

/// The programs of an object, of a module or of the kernel's JIT.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Dump {
    /// The instruction set.
    pub arch: Arch,
    /// What made the code.
    #[serde(flatten)]
    pub maker: Maker,
    /// What the input could not tell.
    pub notes: Vec<String>,
    /// In the input's order.
    pub programs: Vec<ProgramDump>,
    /// Of all the programs.
    pub totals: Totals,
    /// The constants that the code refers to, if they are known.
    #[serde(skip)]
    pub(super) constants: Option<Vec<u8>>,
    #[serde(skip)]
    pub(super) fidelity: Fidelity,
}

/// What made some machine code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "maker", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Maker {
    /// This compiler.
    Kopsc {
        /// The number after `-O`, unless a module has lost it.
        level: Option<u8>,
        /// The name after `--cpu`, likewise.
        cpu: Option<String>,
    },
    /// The kernel's JIT.
    Kernel,
}

/// How much the text of instructions tells, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fidelity {
    /// It is our disassembler's.
    Exact,
    /// The same, but what is called has no name.
    Nameless,
    /// It is another disassembler's.
    Foreign,
    /// The same, without parentheses.
    Words,
}

/// A program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ProgramDump {
    /// Its name.
    pub name: String,
    /// Its section, if that is known.
    pub section: Option<String>,
    /// The verifier's verdict.
    pub verdict: Verdict,
    /// Why it has no machine code, if it has none.
    pub no_code: Option<String>,
    /// Of all its functions.
    pub totals: Totals,
    /// Its functions of bytecode, the entry first. Behind a gate, `<pads>` and `<poll>` may follow.
    pub functions: Vec<FunctionDump>,
}

/// A function of bytecode. Its machine code includes the copies that were inlined into others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FunctionDump {
    /// Its name.
    pub name: String,
    /// In the order of the bytecode, so one line of source may come several times.
    pub lines: Vec<Line>,
}

/// A run of bytecode that comes from one line of source, and what it became.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Line {
    /// The line, if it is known.
    pub source: Option<SourceLine>,
    /// The bytecode, if it is known.
    pub bytecode: Vec<Bytecode>,
    /// The machine code, by ascending offset. Other code may lie between.
    pub code: Vec<Machine>,
}

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SourceLine {
    /// Its file, as the compiler named it.
    #[serde(serialize_with = "optional_text")]
    pub file: Option<Arc<str>>,
    /// Its number, from 1.
    pub line: Option<u32>,
    /// Its text without the space around it, or "" if that is not known.
    #[serde(serialize_with = "text")]
    pub text: Arc<str>,
}

fn text<S: Serializer>(text: &Arc<str>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

fn optional_text<S: Serializer>(text: &Option<Arc<str>>, serializer: S) -> Result<S::Ok, S::Error> {
    text.as_deref().serialize(serializer)
}

/// An eBPF instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Bytecode {
    /// Its index in the linked program.
    pub insn: u32,
    /// Its text.
    pub text: String,
    /// Whether the verifier proved that it never runs.
    pub dead: bool,
    /// The idioms that it completes.
    pub idioms: Vec<IdiomSite>,
    /// The check that its machine code makes at run time, if any.
    pub guard: Option<Guard>,
    /// The ways in which a run can be cancelled there.
    pub cancellation: Vec<CancelPoint>,
}

/// One occurrence of an idiom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IdiomSite {
    /// Its name in `--einsn`.
    pub idiom: String,
    /// The operation, if its operands were given registers.
    pub operation: Option<String>,
    /// What became of it.
    pub outcome: SiteOutcome,
    /// Why it was left, if it was.
    pub reason: Option<String>,
}

/// What became of an [`IdiomSite`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SiteOutcome {
    /// It is rewritten, and the target has code for it.
    Applied,
    /// It is rewritten, and its proof sequence runs, for want of such code.
    Proof,
    /// It is as it was.
    Left,
}

/// A check that machine code makes at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Guard {
    /// Of a divisor. The fields say what the verifier could not rule out.
    #[allow(missing_docs)]
    Division { may_be_zero: bool, may_be_minus_one: bool },
    /// Of an address in the heap.
    Heap,
}

/// A machine instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Machine {
    /// Its offset in the module's `.text`, or in the kernel's functions laid end to end.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// Its bytes in hexadecimal, if they are known. A field that the loader fills holds zero.
    pub bytes: Option<String>,
    /// Its text.
    pub text: String,
    /// The offset that it branches to or calls, if that is in the program.
    pub target: Option<u32>,
    /// The bytecode that it stands for. Prologues, spills and the like have none.
    pub insn: Option<u32>,
    /// `text` without its address, if it has one.
    #[serde(skip)]
    pub(super) masked: Option<String>,
    /// The bytecode that it is shown with.
    #[serde(skip)]
    pub(super) beside: u32,
}

impl Dump {
    pub(super) fn new(arch: Arch, maker: Maker, programs: Vec<ProgramDump>) -> Self {
        let totals = programs.iter().map(|program| &program.totals).sum();
        let (notes, fidelity) = (Vec::new(), Fidelity::Exact);
        Self { arch, maker, notes, programs, totals, constants: None, fidelity }
    }

    /// Drops all programs but one.
    pub fn select(&mut self, wanted: &str) -> Result<(), InspectError> {
        let Some(program) = self.programs.iter().find(|program| program.name == wanted) else {
            let present = self.programs.iter().map(|program| program.name.clone()).collect();
            return Err(InspectError::NoSuchProgram { wanted: wanted.into(), present });
        };
        (self.totals, self.programs) = (program.totals.clone(), vec![program.clone()]);
        Ok(())
    }

    /// The target and the maker, in a few words.
    pub fn describe(&self) -> String {
        match &self.maker {
            Maker::Kernel => format!("{}, the kernel's JIT", self.arch),
            Maker::Kopsc { level: Some(level), cpu: Some(cpu) } => {
                format!("{}, -O{level} --cpu {cpu}", self.arch)
            }
            Maker::Kopsc { .. } => self.arch.to_string(),
        }
    }
}

impl ProgramDump {
    pub(super) fn new(name: String, functions: Vec<FunctionDump>) -> Self {
        let totals = Totals::of(&functions);
        Self { name, section: None, verdict: Verdict::Accepted, no_code: None, totals, functions }
    }

    /// Its machine code, by ascending offset.
    pub fn code(&self) -> Vec<&Machine> {
        by_offset(self.functions.iter().flat_map(|function| &function.lines))
    }
}

impl FunctionDump {
    /// Of its machine code.
    pub fn size(&self) -> Size {
        self.lines.iter().flat_map(|line| &line.code).sum()
    }
}

pub(super) fn by_offset<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Vec<&'a Machine> {
    let mut code: Vec<_> = lines.into_iter().flat_map(|line| &line.code).collect();
    code.sort_by_key(|machine| machine.offset);
    code
}

impl SourceLine {
    /// Longer texts and paths are cut.
    const MAX_BYTES: usize = 1024;

    /// As much of a text or a path as is kept.
    pub(crate) fn clip(text: &str) -> &str {
        let text = text.trim();
        let mut ends = 0..=text.len().min(Self::MAX_BYTES);
        &text[..ends.rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)]
    }

    /// `FILE:LINE`, with no folders, or "".
    pub fn place(&self) -> String {
        let name = self.file.as_deref().and_then(|file| file.rsplit('/').next());
        name.zip(self.line).map(|(name, line)| format!("{name}:{line}")).unwrap_or_default()
    }
}

impl Machine {
    /// What stands for an address in text that is compared.
    pub(super) const ADDRESS: &str = "<address>";

    /// `bytes` are its own. `name` gives the text of a target, and its offset if it is in the program.
    pub(super) fn new<'a>(
        decoded: kopsc_elf::Instruction,
        bytes: &[u8],
        name: impl FnOnce(i64) -> Destination<'a>,
    ) -> Self {
        let kopsc_elf::Instruction { offset, size, text: stem, target, rest } = decoded;
        let masked = || Some(format!("{stem}{}{rest}", Self::ADDRESS));
        let (masked, text, target) = match target.map(name) {
            None => (None, stem, None),
            // Before `(%rip)`, a bare number would read as a distance.
            Some(Destination::Offset(to)) if !rest.is_empty() => {
                (masked(), format!("{stem}.text+{to:#x}{rest}"), Some(to))
            }
            Some(Destination::Offset(to)) => (masked(), format!("{stem}{to:#x}{rest}"), Some(to)),
            Some(Destination::Function(to, name)) => {
                (masked(), format!("{stem}{name}{rest}"), Some(to))
            }
            Some(Destination::Symbol(name)) => (None, format!("{stem}{name}{rest}"), None),
            Some(Destination::Address(to)) => (masked(), format!("{stem}{to:#x}{rest}"), None),
            Some(Destination::Unknown) => (None, format!("{stem}{}{rest}", Self::ADDRESS), None),
        };
        let bytes = Some(hex::encode(bytes));
        Self { offset, size, bytes, text, target, insn: None, masked, beside: 0 }
    }

    pub(super) fn mnemonic(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }
}

/// Where a branch or a call leads.
pub(super) enum Destination<'a> {
    Offset(u32),
    /// The start of one of the program's functions.
    Function(u32, &'a str),
    Symbol(&'a str),
    Address(u64),
    Unknown,
}

impl fmt::Display for IdiomSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.idiom)?;
        self.operation.iter().try_for_each(|operation| write!(f, " ({operation})"))?;
        match self.outcome {
            SiteOutcome::Applied => f.write_str(": applied"),
            SiteOutcome::Proof => f.write_str(": its proof sequence runs, as this CPU has no emit"),
            SiteOutcome::Left => {
                write!(f, ": not applied: {}", self.reason.as_deref().unwrap_or(""))
            }
        }
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Division { may_be_zero, may_be_minus_one } = *self else {
            return f.write_str("the address may be outside the heap");
        };
        f.write_str(match (may_be_zero, may_be_minus_one) {
            (true, true) => "the divisor may be 0 or -1",
            (true, false) => "the divisor may be 0",
            (false, true) => "the divisor may be -1",
            (false, false) => "the back end tests the divisor, though it is proven safe",
        })
    }
}
