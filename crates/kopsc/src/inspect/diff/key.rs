//! What counts when two instructions or two lines are compared.

use std::collections::HashMap;

use kopsc_platform::Arch;

use crate::inspect::dump::Fidelity;
use crate::inspect::record::CONSTANTS;
use crate::inspect::{Machine, SourceLine};

/// The x86-64 mnemonics that one disassembler gives a suffix for their size, and another none.
const SIZED: &str = "adc add and andn bextr blsi blsr bsf bsr bswap bt btc btr bts bzhi call cmp \
    cmpxchg dec div idiv imul inc jmp lea leave lzcnt mov movabs movbe mul mulx neg nop not or pop \
    popcnt push ret rol ror rorx sar sarx sbb shl shld shlx shr shrd shrx sub test tzcnt xadd xchg xor";
const CONDITIONS: [&str; 16] =
    ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"];

/// Two spellings of one ARM64 instruction, or of how it starts.
const ARM64_ALIASES: [(&str, &str); 8] = [
    ("b.cs ", "b.hs "),
    ("b.cc ", "b.lo "),
    ("hint #25", "paciasp"),
    ("hint #29", "autiasp"),
    ("hint #32", "bti"),
    ("hint #34", "bti c"),
    ("hint #36", "bti j"),
    ("hint #38", "bti jc"),
];

/// Gives equal numbers to what counts as equal.
pub(super) struct Keys {
    fidelity: Fidelity,
    /// If they do, an offset in them is only an address.
    constants_differ: bool,
    numbers: HashMap<String, u32>,
}

impl Keys {
    pub fn new(fidelity: Fidelity, constants_differ: bool) -> Self {
        Self { fidelity, constants_differ, numbers: HashMap::new() }
    }

    pub fn of_line(&mut self, source: Option<&SourceLine>, by_text: bool) -> u32 {
        match source {
            Some(source) if by_text && !source.text.is_empty() => self.number(&source.text),
            _ => self.number(&source.map(SourceLine::place).unwrap_or_default()),
        }
    }

    pub fn of_instruction(&mut self, arch: Arch, machine: &Machine) -> u32 {
        let mut text = machine.masked.as_deref().unwrap_or(&machine.text);
        if self.fidelity > Fidelity::Exact && !text.contains('*') {
            match machine.mnemonic() {
                "call" | "callq" | "bl" => text = "call",
                // This one goes to the return thunk, if it has no target.
                "jmp" | "jmpq" => text = "jmp",
                _ => {}
            }
        }
        let unplaced = self.constants_differ.then(|| without_constant(text)).flatten();
        let text = unplaced.as_deref().unwrap_or(text);
        match self.fidelity {
            Fidelity::Exact | Fidelity::Nameless => self.number(text),
            Fidelity::Foreign | Fidelity::Words => {
                let (text, has_parentheses) =
                    (text.to_lowercase(), self.fidelity != Fidelity::Words);
                let words =
                    if arch == Arch::X86_64 { x86(&text, has_parentheses) } else { arm64(&text) };
                self.number(&words.join(" "))
            }
        }
    }

    fn number(&mut self, key: &str) -> u32 {
        self.numbers.get(key).copied().unwrap_or_else(|| {
            let number = self.numbers.len() as u32;
            self.numbers.insert(key.into(), number);
            number
        })
    }
}

fn without_constant(text: &str) -> Option<String> {
    let (head, tail) = text.split_once(CONSTANTS)?;
    let tail = tail.trim_start_matches(|c: char| c.is_ascii_hexdigit() || "+-x".contains(c));
    Some(format!("{head}{CONSTANTS}{tail}"))
}

/// A decimal or hexadecimal number, modulo 2^64.
pub(in crate::inspect) fn number(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let value = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if digits.len() < text.len() { value.wrapping_neg() } else { value })
}

/// The words of some text. Each bracket is one.
fn words(text: &str) -> Vec<&str> {
    let (mut words, mut start) = (Vec::new(), 0);
    for (at, mark) in text.match_indices([' ', ',', '#', '(', ')', '[', ']']) {
        words.extend([&text[start..at], mark.trim_matches([' ', ',', '#'])]);
        start = at + 1;
    }
    words.push(&text[start..]);
    words.retain(|word| !word.is_empty());
    words
}

fn low_bits(value: u64, bits: u32) -> String {
    format!("{:#x}", value & u64::MAX >> (64 - bits))
}

fn arm64(text: &str) -> Vec<String> {
    let alias =
        ARM64_ALIASES.iter().find_map(|(other, ours)| Some((ours, text.strip_prefix(other)?)));
    let text = alias.map_or(text.into(), |(ours, rest)| format!("{ours}{rest}"));
    let words = words(&text);
    let bits = if words.get(1).is_some_and(|word| word.starts_with('w')) { 32 } else { 64 };
    let word = |word: &&str| match *word {
        "cs" => "hs".into(),
        "cc" => "lo".into(),
        _ => number(word).map_or(word.to_string(), |value| low_bits(value, bits)),
    };
    words.iter().map(word).collect()
}

fn x86(text: &str, has_parentheses: bool) -> Vec<String> {
    let words = words(text);
    let prefixes =
        words.iter().take_while(|word| matches!(**word, "lock" | "cs" | "data16")).count();
    let Some((mnemonic, operands)) = words[prefixes..].split_first() else {
        return vec![text.into()];
    };
    let (stem, suffix) = split_size(mnemonic);
    if stem == "nop" || (stem, operands) == ("xchg", &["%ax", "%ax"]) {
        return vec!["nop".into()];
    }
    let operands = match operands {
        [factor, from, to] if stem == "imul" && factor.starts_with('$') && from == to => {
            &operands[..2]
        }
        _ => operands,
    };
    let register = operands.last().and_then(|last| register_bits(last));
    let bits = suffix.or(register).unwrap_or(64);
    let mut key: Vec<String> =
        words[..prefixes].iter().chain([&stem]).map(|it| it.to_string()).collect();
    if has_parentheses
        && operands.contains(&"(")
        && operands[0].starts_with('$')
        && register.is_none()
    {
        key.push(bits.to_string());
    }
    for (index, &word) in operands.iter().enumerate() {
        let is_shift = matches!(stem, "shl" | "shr" | "sar" | "rol" | "ror");
        key.extend(match (word.strip_prefix('$').and_then(number), number(word)) {
            (Some(1), _) if is_shift => None,
            (Some(value), _) => Some(format!("${}", low_bits(value, bits))),
            (_, Some(0)) if operands.get(index + 1) == Some(&"(") => None,
            (_, Some(1)) if operands.get(index + 1) == Some(&")") => None,
            (_, Some(value)) => Some(low_bits(value, 64)),
            _ if matches!(word, "(" | ")") => has_parentheses.then(|| word.into()),
            _ => Some(with_plain_number(word)),
        });
    }
    key
}

/// A word such as `%gs:0x10`.
fn with_plain_number(word: &str) -> String {
    let parts = word.split_once(':').and_then(|(segment, at)| Some((segment, number(at)?)));
    parts.map_or(word.into(), |(segment, at)| format!("{segment}:{}", low_bits(at, 32)))
}

/// A mnemonic without its suffix, and the bits that the suffix stands for.
fn split_size(mnemonic: &str) -> (&str, Option<u32>) {
    let is_sized = |stem: &str| match stem.strip_prefix("cmov") {
        Some(condition) => CONDITIONS.contains(&condition),
        None => SIZED.split(' ').any(|sized| sized == stem),
    };
    let mut sizes = [('b', 8), ('w', 16), ('l', 32), ('q', 64)].into_iter();
    let split = sizes.find_map(|(suffix, bits)| Some((mnemonic.strip_suffix(suffix)?, Some(bits))));
    split.filter(|(stem, _)| !is_sized(mnemonic) && is_sized(stem)).unwrap_or((mnemonic, None))
}

fn register_bits(word: &str) -> Option<u32> {
    Some(match word.strip_prefix('%').filter(|name| !name.contains(':'))?.as_bytes() {
        [b'e', ..] | [b'r', .., b'd'] => 32,
        [b'r', .., b'w'] => 16,
        [.., b'l' | b'h' | b'b'] => 8,
        [b'r', ..] => 64,
        _ => 16,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ours, libbfd's and LLVM's.
    #[test]
    fn spellings_of_one_instruction_agree_and_no_others() {
        let x86_rows = [
            ["mov 8(%rdi), %rdx", "mov 0x8(%rdi),%rdx", "movq 8(%rdi), %rdx"],
            ["mov (%r13), %rdx", "mov 0x0(%r13),%rdx", "movq (%r13), %rdx"],
            ["mov %r13, %rdx", "mov %r13,%rdx", "movq %r13, %rdx"],
            ["and $-8, %eax", "and $0xfffffff8,%eax", "andl $-8, %eax"],
            ["and $-8, %rax", "and $0xfffffffffffffff8,%rax", "andq $-8, %rax"],
            ["movb $0xff, 1(%rax,%rcx)", "movb $0xff,0x1(%rax,%rcx,1)", "movb $-1, 1(%rax,%rcx)"],
            ["movw $0xff, 1(%rax,%rcx)", "movw $0xff,0x1(%rax,%rcx,1)", "movw $255, 1(%rax,%rcx)"],
            ["imul $7, %rbx", "imul $0x7,%rbx,%rbx", "imulq $7, %rbx, %rbx"],
            ["shl $1, %r8d", "shl %r8d", "shll %r8d"],
            ["cmovl %eax, %ebx", "cmovl %eax,%ebx", "cmovll %eax, %ebx"],
            ["cmovb %eax, %ebx", "cmovb %eax,%ebx", "cmovbl %eax, %ebx"],
            ["nop", "xchg %ax,%ax", "nopl (%rax,%rax)"],
        ];
        let arm64_rows = [
            ["mov w7, #0xfffffffe", "mov w7, #0xfffffffe", "mov w7, #-2"],
            ["ldp x1, x2, [sp], #0x10", "ldp x1, x2, [sp], #16", "ldp x1, x2, [sp], #16"],
            ["ldp x1, x2, [sp, #0x10]", "ldp x1, x2, [sp, #16]", "ldp x1, x2, [sp, #16]"],
            ["b.hs <address>", "b.cs <address>", "b.hs <address>"],
            ["bti c", "bti c", "hint #34"],
        ];
        let rows = x86_rows.map(|row| row.map(|text| x86(text, true))).into_iter();
        let rows: Vec<_> = rows.chain(arm64_rows.map(|row| row.map(arm64))).collect();
        for (index, [ours, bfd, llvm]) in rows.iter().enumerate() {
            assert_eq!([ours, ours], [bfd, llvm]);
            assert!(rows[..index].iter().all(|earlier| earlier[0] != *ours), "{ours:?}");
        }
    }
}
