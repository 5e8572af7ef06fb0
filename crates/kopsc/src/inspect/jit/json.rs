//! bpftool's JSON: a list of functions, or on old kernels one of instructions.

use serde::Deserialize;

use super::bpftool::{Function, Row, bad, tidy};
use super::source;
use crate::inspect::InspectError;
use crate::inspect::diff::number;
use crate::inspect::dump::Fidelity;

/// A function, one of several programs, an instruction, or a failure.
#[derive(Deserialize)]
struct Entry {
    error: Option<String>,
    id: Option<u32>,
    disasm: Option<String>,
    proto: Option<String>,
    name: Option<String>,
    insns: Option<Vec<Entry>>,
    src: Option<String>,
    file: Option<String>,
    line_num: Option<u32>,
    pc: Option<String>,
    operation: Option<String>,
    #[serde(default)]
    operands: Vec<Option<String>>,
    opcodes: Option<Vec<String>>,
}

pub(super) fn parse(output: &str) -> Result<(Vec<Function>, Fidelity), InspectError> {
    let entries: Vec<Entry> = match output.trim_start().starts_with('{') {
        true => serde_json::from_str(output).map(|entry| vec![entry]),
        false => serde_json::from_str(output),
    }
    .map_err(bad)?;
    let mut fidelity = Fidelity::Foreign;
    let mut rows = |insns: &[Entry]| -> Result<Vec<Row>, InspectError> {
        insns.iter().map(|insn| insn.row(&mut fidelity)).collect()
    };
    let functions = if entries.iter().any(|entry| entry.id.is_some()) {
        return Err(bad("it has several programs, or no code; dump one, by its id"));
    } else if entries.iter().all(|entry| entry.insns.is_some()) {
        let function = |entry: Entry| {
            let rows = rows(&entry.insns.unwrap_or_default())?;
            Ok(Function { prototype: entry.proto, symbol: entry.name, rows })
        };
        entries.into_iter().map(function).collect::<Result<_, InspectError>>()?
    } else {
        vec![Function { rows: rows(&entries)?, ..Function::default() }]
    };
    Ok((functions, fidelity))
}

impl Entry {
    fn row(&self, fidelity: &mut Fidelity) -> Result<Row, InspectError> {
        if let Some(error) = &self.error {
            return Err(bad(format!("it only says `{error}`")));
        } else if self.disasm.is_some() {
            return Err(bad("it is bytecode, from `dump xlated`"));
        }
        let pc = self.pc.as_deref().ok_or(InspectError::NotJited)?;
        let pc = number(pc)
            .and_then(|pc| pc.try_into().ok())
            .ok_or_else(|| bad("a `pc` is no offset"))?;
        let byte = |text: &String| number(text).and_then(|byte| byte.try_into().ok());
        let bytes = self.opcodes.as_ref().map(|opcodes| {
            opcodes
                .iter()
                .map(byte)
                .collect::<Option<_>>()
                .ok_or_else(|| bad("an opcode is no byte"))
        });
        let line = self.line_num.or(self.file.as_ref().map(|_| 0));
        let source = self.src.as_deref().and_then(|text| source(self.file.as_deref(), line, text));
        Ok(Row { pc, text: self.text(fidelity), bytes: bytes.transpose()?, source })
    }

    /// libbfd gives each piece that it prints, from the space after the mnemonic on. LLVM's text is
    /// split at commas and parentheses, which are lost.
    fn text(&self, fidelity: &mut Fidelity) -> String {
        let pieces: Vec<&str> = self.operands.iter().flatten().map(String::as_str).collect();
        let is_blank = |piece: &&str| piece.is_empty() || piece.starts_with(char::is_whitespace);
        let operands = if pieces.len() <= 1 && self.is_branch() || pieces.iter().any(is_blank) {
            pieces.iter().map(|&piece| if piece.is_empty() { " " } else { piece }).collect()
        } else {
            if !pieces.is_empty() {
                *fidelity = Fidelity::Words;
            }
            pieces.join(", ")
        };
        tidy(&format!("{} {operands}", self.operation.as_deref().unwrap_or_default()))
    }

    fn is_branch(&self) -> bool {
        self.operation.as_deref().is_some_and(super::printed::is_branch)
    }
}
