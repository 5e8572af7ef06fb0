//! Instructions of which bpftool gave only the text.

use kopsc_platform::Arch;

use super::bpftool::Row;
use crate::inspect::Machine;
use crate::inspect::diff::number;

/// Whether an instruction of either target may end with the address that it goes to.
pub(super) fn is_branch(mnemonic: &str) -> bool {
    is_conditional(mnemonic) || matches!(mnemonic, "jmp" | "jmpq" | "call" | "callq" | "b" | "bl")
}

fn is_conditional(mnemonic: &str) -> bool {
    (mnemonic.starts_with('j') && !mnemonic.starts_with("jmp"))
        || mnemonic.starts_with("b.")
        || matches!(mnemonic, "cbz" | "cbnz" | "tbz" | "tbnz")
}

/// The instructions of a function that lies at `start` in its program. Its rows ascend.
pub(super) fn instructions(arch: Arch, rows: &[Row], start: u32) -> Vec<Machine> {
    let mut code = Vec::<Machine>::new();
    for (index, row) in rows.iter().enumerate() {
        let size = rows.get(index + 1).map_or(last_size(arch, &row.text), |next| next.pc - row.pc);
        match code.last_mut() {
            // LLVM prints a prefix as an instruction.
            Some(last) if matches!(last.text.as_str(), "lock" | "rep" | "cs") => {
                last.text = format!("{} {}", last.text, row.text);
                last.size += size;
            }
            _ => code.push(Machine {
                offset: start + row.pc,
                size,
                bytes: None,
                text: row.text.clone(),
                target: None,
                insn: None,
                masked: None,
                beside: 0,
            }),
        }
    }
    resolve(&mut code, start);
    code
}

/// No next offset tells this. A jump at the end is to the return thunk.
fn last_size(arch: Arch, text: &str) -> u32 {
    match arch {
        Arch::Aarch64 => 4,
        Arch::X86_64 if text.starts_with("jmp") => 5,
        Arch::X86_64 if text == "ud2" => 2,
        Arch::X86_64 => 1,
    }
}

/// The text of a branch or of a load of a literal before its address, and the address.
fn split(machine: &Machine) -> Option<(&str, u64)> {
    let is_literal = machine.mnemonic() == "ldr" && !machine.text.contains('[');
    let has_address = is_literal || is_branch(machine.mnemonic());
    let (stem, last) = machine.text.rsplit_once(' ').filter(|_| has_address)?;
    Some((stem, number(last.trim_start_matches('#'))?))
}

/// Gives each branch its target, if the function's own address can be told.
fn resolve(code: &mut [Machine], start: u32) {
    let offsets: Vec<u64> = code.iter().map(|machine| (machine.offset - start).into()).collect();
    let base = base(code, &offsets);
    for machine in code {
        let Some((stem, address)) = split(machine) else { continue };
        let offset = base.map(|base| address.wrapping_sub(base));
        let offset = offset.filter(|offset| offsets.binary_search(offset).is_ok());
        let (masked, target) =
            (format!("{stem} {}", Machine::ADDRESS), offset.map(|it| start + it as u32));
        if let Some(target) = target {
            machine.text = format!("{stem} {target:#x}");
        }
        (machine.masked, machine.target) = (Some(masked), target);
    }
}

/// Up to 7.5, bpftool takes a function to lie at 0. Later ones use its address and do not print it.
///
/// On ARM64 a function ends with a load of the word just behind it, whose address libbfd prints.
/// Otherwise it is the one from which all conditional and short branches land on instructions, if there is
/// only one, or only one with the JIT's alignment.
fn base(code: &[Machine], offsets: &[u64]) -> Option<u64> {
    if let ([.., load, jump], [.., offset, _]) = (code, offsets)
        && (load.mnemonic(), jump.mnemonic()) == ("ldr", "br")
        && let Some((_, literal)) = split(load).filter(|_| !load.text.contains('#'))
    {
        return Some(literal.wrapping_sub(offset + 8));
    }
    let branches = code.iter().filter(|it| is_conditional(it.mnemonic()) || it.size == 2);
    let mut targets: Vec<u64> = branches.filter_map(|machine| Some(split(machine)?.1)).collect();
    targets.sort_unstable();
    let lands = |base: u64, to: &u64| offsets.binary_search(&to.wrapping_sub(base)).is_ok();
    // The farthest target rules out the most.
    let fits = |&base: &u64| targets.iter().rev().all(|to| lands(base, to));
    if fits(&0) {
        return Some(0);
    }
    let only = |align: u64| {
        let bases = offsets.iter().map(|offset| targets[0].wrapping_sub(*offset));
        let mut bases = bases.filter(|base| base % align == 0).filter(fits);
        bases.next().filter(|_| bases.next().is_none())
    };
    only(1).or_else(|| only(4))
}

/// Whether an instruction is a branch whose target could not be told.
pub(super) fn is_lost(machine: &Machine) -> bool {
    machine.target.is_none() && is_conditional(machine.mnemonic())
}
