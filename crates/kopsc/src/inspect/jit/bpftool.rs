//! The output of `bpftool prog dump jited`, whatever its form.

use std::collections::BTreeMap;

use kopsc_platform::Arch;

use super::{Jited, decode, json, plain, printed};
use crate::inspect::dump::{Destination, Fidelity};
use crate::inspect::{Dump, InspectError, SourceLine};

const NAMELESS: &str = "bpftool does not name what is called, so all calls count as alike";
const NO_OPCODES: &str =
    "without `opcodes`, bpftool's text is compared loosely; `opcodes linum` gives the most";
const NO_TARGETS: &str = "it does not tell where some branches lead, so that is not compared";

/// A function, as bpftool printed it.
#[derive(Default)]
pub(super) struct Function {
    pub prototype: Option<String>,
    pub symbol: Option<String>,
    pub rows: Vec<Row>,
}

/// An instruction, likewise.
pub(super) struct Row {
    pub pc: u32,
    pub text: String,
    pub bytes: Option<Vec<u8>>,
    /// The line that starts here.
    pub source: Option<SourceLine>,
}

pub(super) fn bad(what: impl ToString) -> InspectError {
    InspectError::BadJited(what.to_string())
}

impl Dump {
    /// Reads the output of `bpftool prog dump jited` for one program: plain or JSON, with or
    /// without `opcodes` and `linum`, from libbfd or from LLVM.
    pub fn of_bpftool(output: &str) -> Result<Self, InspectError> {
        let output = output.trim_start_matches('\u{feff}');
        let (functions, spelling) = match output.trim_start().starts_with(['[', '{']) {
            true => json::parse(output)?,
            false => (plain::parse(output)?, Fidelity::Foreign),
        };
        let rows = || functions.iter().flat_map(|function| &function.rows);
        let arch = arch(rows())?;
        let has_bytes = rows().any(|row| row.bytes.is_some());
        let (mut jited, mut start) = (Vec::new(), 0u32);
        for (index, function) in functions.iter().enumerate() {
            let name = function.name().map_or_else(|| format!("F{index}"), Into::into);
            function.check(has_bytes, start).map_err(|what| bad(format!("`{name}` {what}")))?;
            let code = if has_bytes {
                let bytes = function.rows.iter().flat_map(|row| row.bytes.iter().flatten());
                decode(arch, &Vec::from_iter(bytes.copied()), start, |_| Destination::Unknown)
            } else {
                printed::instructions(arch, &function.rows, start)
            };
            start = code.last().map_or(start, |last| last.offset + last.size);
            jited.push(Jited { name, code, lines: function.lines() });
        }
        let is_lost = jited.iter().flat_map(|function| &function.code).any(printed::is_lost);
        let notes = [(true, NAMELESS), (!has_bytes, NO_OPCODES), (is_lost, NO_TARGETS)];
        let mut dump = super::dump(arch, jited);
        dump.fidelity = if has_bytes { Fidelity::Nameless } else { spelling };
        dump.notes = notes.iter().filter(|note| note.0).map(|note| note.1.into()).collect();
        Ok(dump)
    }
}

/// Every function of either JIT sets up its frame pointer or returns a value.
fn arch<'a>(rows: impl Iterator<Item = &'a Row>) -> Result<Arch, InspectError> {
    let mut rows = rows.peekable();
    rows.peek().ok_or(InspectError::NotJited)?;
    let mut words = rows.flat_map(|row| row.text.split([' ', ',', '(', ')']));
    let found = words.find_map(|word| match word {
        "%rbp" | "%rsp" | "%rax" | "%eax" => Some(Arch::X86_64),
        "x29" | "x30" | "x0" | "x7" => Some(Arch::Aarch64),
        _ => None,
    });
    found.ok_or_else(|| bad("it is for neither x86-64 nor ARM64"))
}

impl Function {
    /// The symbol is `bpf_prog_TAG_NAME`, and its name may be cut short.
    fn name(&self) -> Option<&str> {
        let declared = self.prototype.as_deref().and_then(|prototype| {
            prototype.split('(').next()?.trim_end().rsplit([' ', '*']).next()
        });
        let symbol = || Some(self.symbol.as_deref()?.strip_prefix("bpf_prog_")?.split_once('_')?.1);
        declared.or_else(symbol).filter(|name| !matches!(*name, "" | "F"))
    }

    fn lines(&self) -> BTreeMap<u32, SourceLine> {
        self.rows.iter().filter_map(|row| Some((row.pc, row.source.clone()?))).collect()
    }

    /// bpftool stops without a word at an instruction that its disassembler does not know.
    fn check(&self, has_bytes: bool, start: u32) -> Result<(), String> {
        const MAX_BYTES: u32 = 1 << 30;
        const LONGEST: u32 = 15;
        const ENDS: [&str; 9] = ["ret", "retq", "jmp", "jmpq", "int3", "ud2", "b", "br", "brk"];
        let mut due = 0..=0;
        for row in &self.rows {
            let size = row.bytes.as_ref().map(|bytes| bytes.len().min(LONGEST as usize + 1) as u32);
            if !due.contains(&row.pc) || start + row.pc > MAX_BYTES {
                return Err(format!("lacks or repeats instructions before {:#x}", row.pc));
            }
            due = match size {
                Some(size @ 1..=LONGEST) => row.pc + size..=row.pc + size,
                None if !has_bytes => row.pc + 1..=row.pc + LONGEST,
                _ => return Err(format!("lacks the opcodes of the instruction at {:#x}", row.pc)),
            };
        }
        match self.rows.last() {
            Some(last) if ENDS.contains(&last.text.split(' ').next().unwrap_or_default()) => Ok(()),
            last => Err(format!(
                "stops short at {:#x}; if bpftool could not decode that, give the program's id instead",
                last.map_or(0, |last| last.pc)
            )),
        }
    }
}

/// The text of an instruction, with single spaces and no comment.
pub(super) fn tidy(text: &str) -> String {
    let text =
        ["//", " # "].iter().fold(text, |text, mark| text.split(mark).next().unwrap_or(text));
    SourceLine::clip(text).split_whitespace().collect::<Vec<_>>().join(" ")
}
