//! Native code as text for an assembler.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use kopsc_elf::{Instruction, Native, NativeFunction, Reference, Section, Target};
use kopsc_platform::Arch;

use super::disassemble;

const CONSTANTS: &str = ".Lconstants";
const TEXT: &str = ".Ltext";

/// Text for the GNU assembler or LLVM's. Its symbols are those of `--emit obj`.
pub(crate) fn assembly(native: &Native) -> String {
    let mut out = String::new();
    write(&mut out, native).expect("a string takes any text");
    out
}

fn write(out: &mut String, native: &Native) -> fmt::Result {
    let references = references(native);
    let decode = |function: &NativeFunction| {
        let code = &native.text[function.offset as usize..][..function.size as usize];
        disassemble(native.arch, code, function.offset, &references)
    };
    let code: Vec<_> = native.functions.iter().map(decode).collect();
    let targets = code.iter().flatten().filter_map(|instruction| instruction.target);
    let mut labels: BTreeMap<_, _> = targets.map(|to| (to, format!(".L{to:x}"))).collect();
    labels.extend(native.functions.iter().map(|it| (it.offset.into(), it.name.clone())));
    if native.arch == Arch::Aarch64 {
        // Pointer authentication, landing pads and atomics, which the code may have.
        writeln!(out, "\t.arch armv8.5-a")?;
    }
    writeln!(out, "\t.text\n\t.balign {}\n{TEXT}:", Native::ALIGN)?;
    for (function, code) in native.functions.iter().zip(&code) {
        write_function(out, native.arch, function, code, &labels)?;
    }
    if !native.rodata.is_empty() {
        writeln!(out, "\n\t.section .rodata\n\t.balign {}\n{CONSTANTS}:", Native::ALIGN)?;
        for row in native.rodata.chunks(16) {
            writeln!(out, "\t{}", Instruction::data(0, row).text)?;
        }
    }
    writeln!(out, "\n\t.section .note.GNU-stack, \"\", %progbits")
}

fn references(native: &Native) -> Vec<Reference> {
    let references = native.relocs.iter().map(|reloc| {
        let symbol = match reloc.target {
            Target::Section(Section::Text) => TEXT.into(),
            Target::Section(Section::Rodata) => CONSTANTS.into(),
            Target::Import(import) => import.to_string(),
        };
        Reference { offset: reloc.offset, kind: reloc.kind, symbol, addend: reloc.addend }
    });
    let mut references: Vec<_> = references.collect();
    references.sort_by_key(|reference| reference.offset);
    references
}

fn write_function(
    out: &mut String,
    arch: Arch,
    function: &NativeFunction,
    code: &[Instruction],
    labels: &BTreeMap<i64, String>,
) -> fmt::Result {
    let name = &function.name;
    let align = function.offset.trailing_zeros().min(Native::ALIGN.ilog2());
    writeln!(out, "\n\t.p2align {align}, {}", if arch == Arch::X86_64 { "0xcc" } else { "0" })?;
    if function.entry_of.is_some() {
        writeln!(out, "\t.globl {name}")?;
    }
    writeln!(out, "\t.type {name}, %function")?;
    for Instruction { offset, size, text, target, rest } in code {
        labels.get(&i64::from(*offset)).iter().try_for_each(|label| writeln!(out, "{label}:"))?;
        match target {
            Some(target) => writeln!(out, "\t{text}{}{rest}", labels[target])?,
            None if text == "nop" && arch == Arch::X86_64 => writeln!(out, "\t.nops {size}")?,
            None => writeln!(out, "\t{text}")?,
        }
    }
    writeln!(out, "\t.size {name}, .-{name}")
}
