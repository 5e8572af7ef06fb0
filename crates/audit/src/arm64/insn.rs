//! What one ARM64 instruction does to registers, memory and control. Only those that are listed
//! here pass.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode as O, Operand, SizeCode};

use crate::{BAD_TRANSFER, Problem};

/// A register's number. The zero register is none.
pub(super) type Register = u16;

const SHADOW_STACK: Register = 18;
pub(super) const RECORD: Register = 28;
pub(super) const FP: Register = 29;
pub(super) const LR: Register = 30;
pub(super) const SP: Register = 31;

pub(super) const BTI_C: u32 = 0xd503_245f;
pub(super) const PACIASP: u32 = 0xd503_233f;
const NOP: u32 = 0xd503_201f;
const YIELD: u32 = 0xd503_203f;
const RET: u32 = 0xd65f_03c0;
/// `mrs x0, tpidr_el1`.
pub(super) const READ_CPU_OFFSET: u32 = 0xd538_d080;

const NOT_GENERAL: Problem = "is not a general-purpose instruction";

/// Distances are from the instruction's own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Writes its results, and goes on.
    Compute,
    /// `adrp`.
    Page,
    /// `to = from + amount`, in 64 bits.
    Add {
        to: Register,
        from: Register,
        amount: i64,
    },
    Access(Access),
    Sign,
    Authenticate,
    Jump(i64),
    Branch(i64),
    Call(i64),
    Return,
}

/// A load, a store or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub base: Register,
    /// From the base as it was before. It is unknown if a register holds it.
    pub offset: Option<i64>,
    /// What is added to the base.
    pub step: Option<i64>,
    /// How many bytes it may write.
    pub stored: u32,
    /// Whether it moves `x29` and `x30`, as a pair.
    pub is_record: bool,
    /// A prefetch never faults.
    pub is_prefetch: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Insn {
    pub action: Action,
    /// The registers that it sets, other than by write-back.
    pub results: [Option<Register>; 2],
    /// Whether it is one of the Large System Extensions.
    pub is_lse: bool,
    /// Whether [`RECORD`] is among its operands.
    pub names_record: bool,
}

fn register(operand: Operand) -> Option<Register> {
    match operand {
        Operand::Register(_, number) | Operand::RegShift(_, _, _, number) if number != SP => {
            Some(number)
        }
        Operand::RegisterOrSP(_, number) => Some(number),
        _ => None,
    }
}

/// Returns whether it names [`RECORD`].
fn check_operand(operand: Operand) -> Result<bool, Problem> {
    let registers = match operand {
        Operand::Register(_, one)
        | Operand::RegisterOrSP(_, one)
        | Operand::RegShift(_, _, _, one)
        | Operand::RegPreIndex(one, ..)
        | Operand::RegPostIndex(one, _) => [one, one],
        Operand::RegRegOffset(base, index, ..) => [base, index],
        Operand::Nothing
        | Operand::ConditionCode(_)
        | Operand::PCOffset(_)
        | Operand::Immediate(_)
        | Operand::Imm64(_)
        | Operand::Imm16(_)
        | Operand::ImmShift(..)
        | Operand::PrefetchOp(_)
        | Operand::SystemReg(_)
        | Operand::ControlReg(_)
        | Operand::PstateField(_) => return Ok(false),
        _ => return Err(NOT_GENERAL),
    };
    if registers.contains(&SHADOW_STACK) {
        return Err("uses x18, which is the kernel's");
    }
    Ok(registers.contains(&RECORD))
}

pub(super) fn parse(word: u32) -> Result<Instruction, Problem> {
    InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())).or(Err("is invalid"))
}

pub(super) fn decode(word: u32) -> Result<Insn, Problem> {
    let insn = parse(word)?;
    let mut names_record = false;
    for operand in insn.operands {
        names_record |= check_operand(operand)?;
    }
    let first = register(insn.operands[0]);
    let distance = || {
        let mut operands = insn.operands.into_iter();
        let found = operands.find_map(|operand| match operand {
            Operand::PCOffset(distance) => Some(distance),
            _ => None,
        });
        found.ok_or(BAD_TRANSFER)
    };
    #[rustfmt::skip]
    let (action, result) = match insn.opcode {
        O::ADD | O::SUB => (sum(&insn).unwrap_or(Action::Compute), first),
        O::MOVN | O::MOVK | O::MOVZ | O::ADDS | O::SUBS | O::ADC | O::ADCS | O::SBC | O::SBCS
        | O::AND | O::ANDS | O::ORR | O::ORN | O::EOR | O::EON | O::BIC | O::BICS
        | O::BFM | O::UBFM | O::SBFM | O::EXTR | O::LSLV | O::LSRV | O::ASRV | O::RORV
        | O::CSEL | O::CSNEG | O::CSINC | O::CSINV
        | O::RBIT | O::REV16 | O::REV | O::REV32 | O::CLZ | O::CLS
        | O::MADD | O::MSUB | O::SMADDL | O::SMSUBL | O::SMULH | O::UMADDL | O::UMSUBL | O::UMULH
        | O::UDIV | O::SDIV => (Action::Compute, first),
        O::CCMN | O::CCMP | O::DMB(_) | O::CLREX => (Action::Compute, None),
        O::HINT if matches!(word, NOP | YIELD | BTI_C) => (Action::Compute, None),
        O::MRS if word & !31 == READ_CPU_OFFSET => (Action::Compute, first),
        O::ADRP => (Action::Page, first),
        O::PACIASP => (Action::Sign, None),
        O::AUTIASP => (Action::Authenticate, None),
        O::B => (Action::Jump(distance()?), None),
        O::Bcc(_) | O::CBZ | O::CBNZ | O::TBZ | O::TBNZ => (Action::Branch(distance()?), None),
        O::BL => (Action::Call(distance()?), None),
        O::RET if word == RET => (Action::Return, None),
        O::RET | O::RETAA | O::RETAB | O::BR | O::BLR | O::BRK | O::UDF => return Err(BAD_TRANSFER),
        O::MRS | O::MSR | O::SYS(_) | O::SYSL(_) | O::SVC | O::HVC | O::SMC | O::HLT | O::ERET
        | O::HINT => return Err("is a system instruction"),
        _ => return access(&insn, names_record),
    };
    Ok(Insn { action, results: [result, None], is_lse: false, names_record })
}

/// An `add` or a `sub` of a constant, in 64 bits.
fn sum(insn: &Instruction) -> Option<Action> {
    let [Operand::RegisterOrSP(SizeCode::X, to), Operand::RegisterOrSP(_, from), amount, _] =
        insn.operands
    else {
        return None;
    };
    let amount = match amount {
        Operand::Immediate(amount) => i64::from(amount),
        Operand::ImmShift(amount, shift) => i64::from(amount) << shift,
        _ => return None,
    };
    Some(Action::Add { to, from, amount: if insn.opcode == O::SUB { -amount } else { amount } })
}

/// The base, the offset and the step.
fn address(operand: Operand) -> Option<(Register, Option<i64>, Option<i64>)> {
    Some(match operand {
        Operand::RegPreIndex(base, offset, moves) => {
            (base, Some(offset.into()), moves.then_some(offset.into()))
        }
        Operand::RegPostIndex(base, step) => (base, Some(0), Some(step.into())),
        Operand::RegRegOffset(base, ..) => (base, None, None),
        _ => return None,
    })
}

fn access(insn: &Instruction, names_record: bool) -> Result<Insn, Problem> {
    let [first, second, ..] = insn.operands;
    let bytes = |operand| if let Operand::Register(SizeCode::X, _) = operand { 8 } else { 4 };
    let [a, b] = [first, second].map(register);
    #[rustfmt::skip]
    let (results, stored, is_lse) = match insn.opcode {
        O::PRFM | O::PRFUM => ([None, None], 0, false),
        O::LDR | O::LDRB | O::LDRH | O::LDRSB | O::LDRSH | O::LDRSW
        | O::LDUR | O::LDURB | O::LDURH | O::LDURSB | O::LDURSH | O::LDURSW
        | O::LDAR | O::LDXR | O::LDAXR => ([a, None], 0, false),
        O::LDP | O::LDPSW => ([a, b], 0, false),
        O::STRB | O::STURB => ([None, None], 1, false),
        O::STRH | O::STURH => ([None, None], 2, false),
        O::STRW => ([None, None], 4, false),
        O::STR | O::STUR | O::STLR => ([None, None], bytes(first), false),
        O::STP => ([None, None], 2 * bytes(first), false),
        O::STXR | O::STLXR => ([a, None], bytes(second), false),
        O::CAS(_) => ([a, None], bytes(first), true),
        O::SWP(_) | O::LDADD(_) | O::LDCLR(_) | O::LDEOR(_) | O::LDSET(_) => {
            ([b, None], bytes(first), true)
        }
        O::ADR => return Err("takes an address in the code"),
        _ => return Err(NOT_GENERAL),
    };
    let place = insn.operands.into_iter().find_map(address);
    let (base, offset, step) = place.ok_or("reads the code as data")?;
    let is_base = |register: Option<Register>| register == Some(base);
    let clashes = match insn.opcode {
        O::LDP | O::LDPSW if first == second => true,
        O::STXR | O::STLXR => is_base(a) || a == b,
        _ => step.is_some() && (is_base(a) || is_base(b)),
    };
    if clashes {
        return Err("uses one register twice, with an unpredictable result");
    }
    let is_record = matches!(insn.opcode, O::LDP | O::STP)
        && [first, second] == [FP, LR].map(|number| Operand::Register(SizeCode::X, number));
    let is_prefetch = matches!(insn.opcode, O::PRFM | O::PRFUM);
    let action = Action::Access(Access { base, offset, step, stored, is_record, is_prefetch });
    Ok(Insn { action, results, is_lse, names_record })
}
