//! The disassembler, in the syntax of the GNU assembler.

use kopsc_elf::{Instruction, Reference, RelocKind};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::Operand::{Register, RegisterOrSP};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand, ShiftStyle, SizeCode};

/// Words that the decoder knows only by their numbers.
const NAMED: [(u32, &str); 6] = [
    (0xd503_233f, "paciasp"),
    (0xd503_23bf, "autiasp"),
    (0xd503_241f, "bti"),
    (0xd503_245f, "bti c"),
    (0xd503_249f, "bti j"),
    (0xd503_24df, "bti jc"),
];

/// Likewise, system registers.
const SYSTEM_REGISTERS: [(&str, &str); 3] =
    [("s3_0_c13_c0_4", "tpidr_el1"), ("s3_4_c13_c0_2", "tpidr_el2"), ("s3_0_c4_c1_0", "sp_el0")];

/// Decodes `code`, which lies at the offset `start`. `references` ascend.
///
/// A word that is no instruction is `.inst`, and what is left of one at the end is `.byte`.
pub fn disassemble(code: &[u8], start: u32, references: &[Reference]) -> Vec<Instruction> {
    let each = |(index, bytes): (usize, &[u8])| {
        let offset = start.wrapping_add(4 * index as u32);
        let Ok(word) = bytes.try_into().map(u32::from_le_bytes) else {
            return Instruction::data(offset, bytes);
        };
        let (text, distance) = describe(word, Reference::within(references, offset, 4));
        let target = distance.map(|distance| i64::from(offset) + distance);
        Instruction { offset, size: 4, text, target, rest: String::new() }
    };
    code.chunks(4).enumerate().map(each).collect()
}

/// The text, and the distance to the target.
fn describe(word: u32, reference: Option<&Reference>) -> (String, Option<i64>) {
    if let Some((_, name)) = NAMED.iter().find(|row| row.0 == word) {
        return (name.to_string(), None);
    }
    let decoded = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())).ok();
    let Some(decoded) = decoded.filter(|decoded| decoded.opcode != Opcode::Invalid) else {
        return (format!(".inst {word:#010x}"), None);
    };
    let text = spell(decoded);
    let distance = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) => Some(*distance),
        _ => None,
    });
    if let Some(text) = reference.and_then(|reference| with_symbol(&text, reference)) {
        return (text, None);
    }
    match (text.split_once('$'), distance) {
        // This one counts from its page, so an offset alone does not give its target.
        (Some(_), _) if decoded.opcode == Opcode::ADRP => (text.replacen('$', ".", 1), None),
        (Some((head, _)), Some(distance)) => (head.into(), Some(distance)),
        _ => (text, None),
    }
}

/// Mends what an assembler would refuse, or take for another instruction.
fn spell(mut decoded: a64::Instruction) -> String {
    // A narrow register is extended for a wide operation, which `lsl` does not say.
    if let [Register(SizeCode::X, _) | RegisterOrSP(SizeCode::X, _), _, last, _] =
        &mut decoded.operands
        && let Operand::RegShift(style @ ShiftStyle::LSL, _, SizeCode::W, _) = last
    {
        *style = ShiftStyle::UXTW;
    }
    let text = decoded.to_string();
    match decoded.opcode {
        Opcode::MRS | Opcode::MSR => {
            SYSTEM_REGISTERS.iter().fold(text, |text, (number, name)| text.replace(number, name))
        }
        _ => text.replace("sxtw #0]", "sxtw]"),
    }
}

/// Puts a symbol in the place of the field that a relocation fills, which is zero.
fn with_symbol(text: &str, reference: &Reference) -> Option<String> {
    let symbol = reference.expression(0);
    Some(match reference.kind {
        RelocKind::AddLow12 => format!("{}:lo12:{symbol}", text.strip_suffix("#0x0")?),
        RelocKind::LoadLow12 { .. } => format!("{}, :lo12:{symbol}]", text.strip_suffix(']')?),
        _ => format!("{}{symbol}", text.strip_suffix("$+0x0")?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(word: u32, reference: Option<(RelocKind, i64)>) -> (String, Option<i64>) {
        let reference = reference.map(|(kind, addend)| Reference {
            offset: 0x10,
            kind,
            symbol: "cell".into(),
            addend,
        });
        let instruction = disassemble(&word.to_le_bytes(), 0x10, reference.as_slice()).remove(0);
        (instruction.text, instruction.target)
    }

    /// The words are those of `llvm-mc`.
    #[test]
    fn branches_have_targets() {
        assert_eq!(one(0x97ff_fffe, None), ("bl ".into(), Some(8)));
        assert_eq!(one(0x5400_0041, None), ("b.ne ".into(), Some(0x18)));
        assert_eq!(one(0xb400_0061, None), ("cbz x1, ".into(), Some(0x1c)));
        assert_eq!(one(0x3718_0042, None), ("tbnz w2, #0x3, ".into(), Some(0x18)));
    }

    #[test]
    fn relocations_become_symbols() {
        let text = |word, kind, addend| one(word, Some((kind, addend)));
        assert_eq!(text(0x9400_0000, RelocKind::Call26, 0), ("bl cell".into(), None));
        assert_eq!(text(0x9000_0001, RelocKind::Page21, 16).0, "adrp x1, cell+0x10");
        assert_eq!(text(0x9100_0021, RelocKind::AddLow12, 0).0, "add x1, x1, :lo12:cell");
        let load = RelocKind::LoadLow12 { shift: 3 };
        assert_eq!(text(0xf940_0021, load, 8).0, "ldr x1, [x1, :lo12:cell+0x8]");
    }

    #[test]
    fn the_kernels_own_words_have_names() {
        assert_eq!(one(0xd538_d081, None).0, "mrs x1, tpidr_el1");
        assert_eq!(one(0xd503_233f, None).0, "paciasp");
    }

    #[test]
    fn extended_registers_say_so() {
        assert_eq!(one(0x8b20_4231, None).0, "add x17, x17, w0, uxtw");
        assert_eq!(one(0x8b22_4c20, None).0, "add x0, x1, w2, uxtw #3");
        assert_eq!(one(0x3862_c820, None).0, "ldrb w0, [x1, w2, sxtw]");
    }

    #[test]
    fn any_bytes_give_text() {
        assert_eq!(one(0xffff_ffff, None).0, ".inst 0xffffffff");
        let words = (0..200_000u32).map(|index| index.wrapping_mul(0x9e37_79b1));
        let code: Vec<u8> = words.flat_map(u32::to_le_bytes).chain([1]).collect();
        let instructions = disassemble(&code, 0, &[]);
        assert_eq!(instructions.iter().map(|it| it.size as usize).sum::<usize>(), code.len());
        assert_eq!(instructions[200_000].text, ".byte 0x01");
        assert!(instructions.iter().all(|it| !it.text.is_empty() && !it.text.contains('$')));
    }
}
