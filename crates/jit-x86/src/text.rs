//! The disassembler, in the syntax of the GNU assembler.

use iced_x86::{
    Code, Decoder, DecoderOptions, Formatter, GasFormatter, Mnemonic, OpKind, Register,
};
use kopsc_elf::{Instruction, Reference};

/// Decodes `code`, which lies at the offset `start`. `references` ascend.
///
/// Padding of any length is `nop`, and a byte that starts no instruction is `.byte`.
pub fn disassemble(code: &[u8], start: u32, references: &[Reference]) -> Vec<Instruction> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let (mut formatter, mut instructions, mut at) = (formatter(), Vec::new(), 0);
    while at < code.len() && decoder.set_position(at).is_ok() {
        let offset = start.wrapping_add(at as u32);
        decoder.set_ip(offset.into());
        let decoded = decoder.decode();
        let instruction = match decoded.code() {
            Code::INVALID => Instruction::data(offset, &code[at..=at]),
            _ => describe(&mut formatter, &decoded, references),
        };
        at += instruction.size as usize;
        instructions.push(instruction);
    }
    instructions
}

fn formatter() -> GasFormatter {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_show_branch_size(false);
    formatter
}

fn describe(
    formatter: &mut GasFormatter,
    decoded: &iced_x86::Instruction,
    references: &[Reference],
) -> Instruction {
    let (offset, size) = (decoded.ip() as u32, decoded.len() as u32);
    // A relocation counts from its own field, and the CPU from the instruction's end.
    let symbol = Reference::within(references, offset, size)
        .map(|reference| reference.expression((size - (reference.offset - offset)).into()));
    let (mut text, mut target, mut rest) = (String::new(), None, String::new());
    if decoded.mnemonic() == Mnemonic::Nop {
        text += "nop";
    } else if decoded.op0_kind() == OpKind::NearBranch64 {
        formatter.format_mnemonic(decoded, &mut text);
        text.push(' ');
        match symbol {
            Some(symbol) => text += &symbol,
            None => target = Some(decoded.near_branch64() as i64),
        }
    } else if decoded.code() == Code::Lea_r64_m
        && decoded.memory_base() == Register::RIP
        && symbol.is_none()
    {
        (text, target) = ("lea ".into(), Some(decoded.ip_rel_memory_address() as i64));
        rest = format!("(%rip), {}", formatter.format_register(decoded.op0_register()));
    } else {
        let is_signed = decoded.op_kinds().any(is_sign_extended);
        formatter.options_mut().set_signed_immediate_operands(is_signed);
        formatter.format(decoded, &mut text);
        if let Some(symbol) =
            symbol.filter(|_| decoded.memory_displacement64() == decoded.next_ip())
        {
            text = text.replacen("(%rip)", &format!("{symbol}(%rip)"), 1);
        }
    }
    Instruction { offset, size, text, target, rest }
}

fn is_sign_extended(kind: OpKind) -> bool {
    use OpKind::{Immediate8to16, Immediate8to32, Immediate8to64, Immediate32to64};
    matches!(kind, Immediate8to16 | Immediate8to32 | Immediate8to64 | Immediate32to64)
}

#[cfg(test)]
mod tests {
    use kopsc_elf::RelocKind;

    use super::*;

    fn one(code: &[u8], reference: Option<(u32, i64)>) -> (String, Option<i64>) {
        let references = reference.map(|(offset, addend)| Reference {
            offset: 0x10 + offset,
            kind: RelocKind::Relative32,
            symbol: "cell".into(),
            addend,
        });
        let [instruction] = &disassemble(code, 0x10, references.as_slice())[..] else {
            panic!("{code:x?} is not one instruction");
        };
        assert_eq!((instruction.offset, instruction.size as usize), (0x10, code.len()));
        (instruction.text.clone(), instruction.target)
    }

    #[test]
    fn immediates_are_signed_where_the_cpu_extends_them() {
        assert_eq!(one(&[0x48, 0x83, 0xe0, 0xf8], None).0, "and $-8, %rax");
        assert_eq!(one(&[0xb8, 0xff, 0xff, 0xff, 0xff], None).0, "mov $0xffffffff, %eax");
        assert_eq!(one(&[0x0f, 0x1f, 0x44, 0, 0], None).0, "nop");
    }

    #[test]
    fn a_branch_has_a_target_or_a_symbol() {
        assert_eq!(one(&[0x75, 0xfe], None), ("jne ".into(), Some(0x10)));
        assert_eq!(one(&[0xe8, 0, 0xff, 0xff, 0xff], None), ("call ".into(), Some(0x15 - 0x100)));
        assert_eq!(one(&[0xe8, 0, 0, 0, 0], Some((1, -4))), ("call cell".into(), None));
    }

    #[test]
    fn an_address_in_the_code_is_a_target() {
        let lea = disassemble(&[0x48, 0x8d, 0x0d, 0xf0, 0xff, 0xff, 0xff], 0x10, &[]).remove(0);
        assert_eq!((&*lea.text, lea.target, &*lea.rest), ("lea ", Some(7), "(%rip), %rcx"));
    }

    #[test]
    fn an_addend_allows_for_the_immediate_behind_it() {
        assert_eq!(one(&[0x48, 0x83, 0x3d, 0, 0, 0, 0, 7], Some((3, -5))).0, "cmpq $7, cell(%rip)");
        let per_cpu = [0x65, 0x48, 0x03, 0x05, 0, 0, 0, 0];
        assert_eq!(one(&per_cpu, Some((4, 12))).0, "add %gs:cell+0x10(%rip), %rax");
    }

    #[test]
    fn bytes_that_are_no_instruction_are_data() {
        let texts = disassemble(&[0x06, 0xc3, 0xe8], 0, &[]).into_iter().map(|it| it.text);
        assert_eq!(texts.collect::<Vec<_>>(), [".byte 0x06", "ret", ".byte 0xe8"]);
    }
}
