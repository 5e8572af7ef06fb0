//! The machine code of the kernel's JIT, from the kernel itself or from bpftool.

mod addresses;
mod bpftool;
mod json;
mod loaded;
mod plain;
mod printed;

use std::collections::BTreeMap;

use kopsc_platform::Arch;

use super::dump::Destination;
use super::{Dump, FunctionDump, Line, Machine, Maker, ProgramDump, SourceLine, disassemble};

/// A function. Offsets count from its own start.
struct Jited {
    name: String,
    code: Vec<Machine>,
    /// The start of each run of code that has a line.
    lines: BTreeMap<u32, SourceLine>,
}

/// Decodes a function that lies at `start` in its program. `outside` names what lies at an offset
/// from the function's start.
fn decode<'a>(
    arch: Arch,
    code: &[u8],
    start: u32,
    outside: impl Fn(i64) -> Destination<'a>,
) -> Vec<Machine> {
    let each = |decoded: kopsc_elf::Instruction| {
        let bytes = &code[(decoded.offset - start) as usize..][..decoded.size as usize];
        Machine::new(decoded, bytes, |to| match to - i64::from(start) {
            offset if (0..code.len() as i64).contains(&offset) => Destination::Offset(to as u32),
            offset => outside(offset),
        })
    };
    disassemble(arch, code, start, &[]).into_iter().map(each).collect()
}

/// A line as the kernel has it. Line 0 is what the compiler gave no line.
fn source(file: Option<&str>, line: Option<u32>, text: &str) -> Option<SourceLine> {
    let is_known = line.map_or(!text.trim().is_empty(), |line| line != 0);
    let file = file.map(|file| SourceLine::clip(file).into());
    is_known.then(|| SourceLine { file, line, text: SourceLine::clip(text).into() })
}

/// The first function is the entry, and names the program.
fn dump(arch: Arch, functions: Vec<Jited>) -> Dump {
    let functions: Vec<_> = functions.into_iter().map(|it| by_line(arch, it)).collect();
    let name = functions.first().map(|entry| entry.name.clone()).unwrap_or_default();
    Dump::new(arch, Maker::Kernel, vec![ProgramDump::new(name, functions)])
}

fn by_line(arch: Arch, Jited { name, mut code, lines: sources }: Jited) -> FunctionDump {
    addresses::mask(arch, &mut code);
    let start = code.first().map_or(0, |machine| machine.offset);
    let mut lines = Vec::<Line>::new();
    for machine in code {
        let source = sources.range(..=machine.offset - start).next_back().map(|entry| entry.1);
        match lines.last_mut() {
            Some(line) if line.source.as_ref() == source => line.code.push(machine),
            _ => {
                lines.push(Line { source: source.cloned(), code: vec![machine], ..Line::default() })
            }
        }
    }
    FunctionDump { name, lines }
}
