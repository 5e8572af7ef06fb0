//! Inputs that are past a limit, one for each.

use std::fs;
use std::path::Path;

use anyhow::Result;
use kopsc_elf::{MAX_DATA_BYTES, MAX_FILE_BYTES, MAX_LINKED_INSNS};
use kopsc_isa::{MAX_FRAMES, MAX_INSNS, MAX_LOOP_DEPTH};
use object::{SectionKind, SymbolKind, SymbolScope};

use super::elf::{self, File};

const PASS: &str = "mov %r0, 2\nexit\n";

pub struct Excess {
    pub name: &'static str,
    /// What the refusal must say, to name the limit. Commas in it do not count.
    pub words: fn() -> String,
    pub write: fn(&Path) -> Result<()>,
}

pub const EXCESSES: [Excess; 7] = [
    Excess {
        name: "file-size",
        words: || format!("{} MiB", MAX_FILE_BYTES >> 20),
        write: |path| {
            save(path, elf::write(PASS, 1)?)?;
            Ok(fs::File::options().write(true).open(path)?.set_len(MAX_FILE_BYTES + 1)?)
        },
    },
    Excess {
        name: "global-data",
        words: || format!("{} MiB", MAX_DATA_BYTES >> 20),
        write: |path| {
            let mut file = elf::write(PASS, 1)?;
            let zeros = elf::section(&mut file, ".bss", SectionKind::UninitializedData, &[]);
            let symbol = elf::define(&mut file, "zeros", SymbolKind::Data, SymbolScope::Dynamic);
            file.add_symbol_bss(symbol, zeros, MAX_DATA_BYTES + 1, 8);
            save(path, file)
        },
    },
    Excess {
        name: "instructions",
        words: || MAX_INSNS.to_string(),
        write: |path| save(path, elf::write(&straight(MAX_INSNS + 1), 1)?),
    },
    Excess {
        name: "all-instructions",
        words: || MAX_LINKED_INSNS.to_string(),
        write: |path| {
            let text = format!("call local f\nexit\nf:\n{}", straight(MAX_INSNS - 2));
            save(path, elf::write(&text, MAX_LINKED_INSNS / MAX_INSNS + 1)?)
        },
    },
    Excess {
        name: "type-depth",
        words: || kopsc_btf::MAX_TYPE_DEPTH.to_string(),
        write: |path| save(path, deep_map(kopsc_btf::MAX_TYPE_DEPTH as u32 + 1)?),
    },
    Excess {
        name: "loop-depth",
        words: || MAX_LOOP_DEPTH.to_string(),
        write: |path| save(path, elf::write(&nested_loops(MAX_LOOP_DEPTH + 1), 1)?),
    },
    Excess {
        name: "analysis",
        words: || "budget".into(),
        write: |path| save(path, elf::write(&call_tree(), 1)?),
    },
];

fn save(path: &Path, file: File) -> Result<()> {
    Ok(fs::write(path, file.write()?)?)
}

fn straight(slots: usize) -> String {
    "mov %r0, 0\n".repeat(slots - 2) + PASS
}

fn nested_loops(depth: usize) -> String {
    let counter = |level| format!("[%r10-{}]", 8 + 8 * level);
    let enter = |level| format!("stdw {}, 0\nl{level}:\n", counter(level));
    let repeat = |level| {
        let at = counter(level);
        format!("ldxdw %r1, {at}\nadd %r1, 1\nstxdw {at}, %r1\njlt %r1, 1, l{level}\n")
    };
    (0..depth).map(enter).chain((0..depth).rev().map(repeat)).collect::<String>() + PASS
}

/// Each function calls the next 30 times, and each call gets a number that no other does.
fn call_tree() -> String {
    let caller = |level| {
        let call = format!("mov %r1, %r0\ncall local f{level}\n");
        format!("{}exit\nf{level}:\nmov %r0, %r1\n", call.repeat(30))
    };
    format!("mov %r0, 0\n{}add %r0, 1\nexit\n", (1..MAX_FRAMES).map(caller).collect::<String>())
}

/// An object with a map whose declaration lies behind `depth` typedefs.
fn deep_map(depth: u32) -> Result<File> {
    const STRUCT: u32 = 4 << 24;
    const TYPEDEF: u32 = 8 << 24;
    const VARIABLE: u32 = 14 << 24;
    const SECTION: u32 = 15 << 24;
    let (strings, map, maps) = (b"\0deep\0.maps\0", 1, 6);
    let mut types = vec![0, STRUCT, 8];
    types.extend((1..=depth).flat_map(|inner| [map, TYPEDEF, inner]));
    types.extend([map, VARIABLE, depth + 1, 1]);
    types.extend([maps, SECTION | 1, 8, depth + 2, 0, 8]);
    let size = 4 * types.len() as u32;
    let header = [0x01_eb9f, 24, 0, size, size, strings.len() as u32];
    let btf: Vec<u8> =
        header.into_iter().chain(types).flat_map(u32::to_le_bytes).chain(*strings).collect();

    let mut file = elf::write(PASS, 1)?;
    elf::section(&mut file, ".BTF", SectionKind::Other, &btf);
    let section = elf::section(&mut file, ".maps", SectionKind::Data, &[]);
    let symbol = elf::define(&mut file, "deep", SymbolKind::Data, SymbolScope::Dynamic);
    file.add_symbol_data(symbol, section, &[0; 8], 8);
    Ok(file)
}

#[cfg(test)]
mod tests {
    use kopsc::{Object, Verdict};

    #[test]
    fn nesting_is_refused_only_past_its_limit() {
        let verdict = |depth| {
            let object = Object::from_text("loops.s", &super::nested_loops(depth)).unwrap();
            kopsc::check(&object)[0].verdict
        };
        assert_eq!(verdict(3), Verdict::Accepted);
        assert_eq!(verdict(super::MAX_LOOP_DEPTH + 1), Verdict::Unsupported);
        let is_too_deep = |depth| {
            let read = Object::read(&super::deep_map(depth).unwrap().write().unwrap());
            read.is_err_and(|error| error.to_string().contains("nest"))
        };
        assert!(!is_too_deep(3));
        assert!(is_too_deep(kopsc_btf::MAX_TYPE_DEPTH as u32 + 1));
    }
}
