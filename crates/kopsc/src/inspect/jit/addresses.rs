//! Finds the addresses that the kernel's JIT has built into instructions. They differ from one load
//! to the next. Nothing marks them, so they are known by their values.

use std::ops::Range;

use kopsc_platform::Arch;

use crate::inspect::Machine;
use crate::inspect::diff::number;

/// Where x86-64 has its direct map and its vmalloc area, with four levels of paging or five.
const X86_DATA: Range<u64> = 0xff11_0000_0000_0000..0xffff_fe00_0000_0000;
/// Where ARM64 has them, and its code, with addresses of 48 bits or 52.
const ARM64_KERNEL: Range<u64> = 0xfff0_0000_0000_0000..0xffff_fe00_0000_0000;

pub(super) fn mask(arch: Arch, code: &mut [Machine]) {
    match arch {
        Arch::X86_64 => code.iter_mut().for_each(mask_x86),
        Arch::Aarch64 => (0..code.len()).for_each(|start| mask_arm64(&mut code[start..])),
    }
}

/// A mask such as `0xffff000000000000` lies in the range too, but no object does.
fn is_address(value: u64, range: Range<u64>) -> bool {
    range.contains(&value) && !matches!(value as u32, 0 | u32::MAX)
}

fn mask_x86(machine: &mut Machine) {
    let text = &machine.text;
    let address = if machine.mnemonic().starts_with("movabs") {
        let operand = text.split(['$', ',']).nth(1);
        operand.filter(|it| number(it).is_some_and(|value| is_address(value, X86_DATA)))
    } else {
        let before =
            text.split_once("%rip").map(|(before, _)| before.trim_end_matches(['(', ',', ' ']));
        before.and_then(|it| it.rsplit([' ', ':', ',']).next()).filter(|it| number(it).is_some())
    };
    if let Some((head, tail)) = address.and_then(|address| text.rsplit_once(address)) {
        machine.masked = Some(format!("{head}{}{tail}", Machine::ADDRESS));
    }
}

/// The register and the numbers of a move with this mnemonic.
fn operands<'a>(machine: &'a Machine, mnemonic: &str) -> Option<(&'a str, u64, u64)> {
    let operands = machine.text.strip_prefix(mnemonic)?.strip_prefix(' ')?;
    let mut words = operands.split([' ', ',', '#']).filter(|word| !matches!(*word, "" | "lsl"));
    let (register, value) = (words.next()?, number(words.next()?)?);
    Some((register, value, words.next().and_then(number).unwrap_or(0)))
}

/// An address is a `mov`, and then a `movk` for each other 16 bits.
fn mask_arm64(code: &mut [Machine]) {
    let Some((register, mut value, _)) = operands(&code[0], "mov") else { return };
    let parts = code[1..].iter().take(3).map_while(|machine| operands(machine, "movk"));
    let mut length = 1;
    for (_, part, shift) in parts.take_while(|part| part.0 == register && part.2 <= 48) {
        value = value & !(0xffff << shift) | part << shift;
        length += 1;
    }
    if length > 1 && is_address(value, ARM64_KERNEL) {
        let register = register.to_owned();
        for machine in &mut code[..length] {
            machine.masked =
                Some(format!("{} {register}, {}", machine.mnemonic(), Machine::ADDRESS));
        }
    }
}
