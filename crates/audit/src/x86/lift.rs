//! An x86-64 instruction of a gate, a poll or a pad, as a [`Step`].

use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use kopsc_elf::NativeFunction;

use super::insn::{self, Transfer};
use crate::Problem;
use crate::auditor::Auditor;
use crate::sealed::step::{Convention, Effect, Flow, Place, Reg, Source, Step};

const SP: Reg = 4;

pub(crate) const CONVENTION: Convention = Convention {
    sp: SP,
    stack_align: 8,
    result: 0,
    first_argument: 7,
    fourth_argument: 1,
    record: 13,
    point: 0,
    // rbx, rbp, and r12 to r15.
    saved: 0xf028,
    kept_by_poll: 0xffff,
    frame_record: None,
};

pub(crate) fn lift(
    auditor: &mut Auditor,
    function: &NativeFunction,
    at: u32,
) -> Result<Step, Problem> {
    let insn = insn::decode(auditor, function, at)?;
    let flow = insn::transfer(auditor.native, &insn)?.flow();
    if let Some(step) = test_for_zero(auditor, function, &insn) {
        return Ok(step);
    }
    let effects = match flow {
        Flow::Call(_) | Flow::Import(_) => Vec::new(),
        _ => exactly(&insn).unwrap_or_else(|| roughly(&insn)),
    };
    Ok(Step {
        size: insn.len() as u32,
        is_landing_pad: insn.code() == Code::Endbr64,
        effects,
        flow,
    })
}

/// A `test` of a whole register with itself and the `je` or `jne` after it, as one step.
fn test_for_zero(
    auditor: &mut Auditor,
    function: &NativeFunction,
    test: &Instruction,
) -> Option<Step> {
    (test.code() == Code::Test_rm64_r64 && test.op0_register() == test.op1_register())
        .then_some(())?;
    let jump = insn::decode(auditor, function, test.next_ip() as u32).ok()?;
    let Ok(Transfer::Branch(to)) = insn::transfer(auditor.native, &jump) else { return None };
    matches!(jump.mnemonic(), Mnemonic::Je | Mnemonic::Jne).then(|| Step {
        size: (test.len() + jump.len()) as u32,
        is_landing_pad: false,
        effects: Vec::new(),
        flow: Flow::Branch {
            to,
            on_zero: Some((test.op1_register().number(), jump.mnemonic() == Mnemonic::Je)),
        },
    })
}

fn place(base: Register, index: Register, offset: u64) -> Option<Place> {
    let is_plain = base.is_gpr64() && index == Register::None;
    is_plain.then(|| Place { base: base.number(), offset: offset as i64 })
}

fn has_segment(insn: &Instruction) -> bool {
    insn.segment_prefix() != Register::None
}

/// The moves of whole words, and the sums with constants.
fn exactly(insn: &Instruction) -> Option<Vec<Effect>> {
    let register = |operand| {
        let is_register = insn.op_kind(operand) == OpKind::Register;
        Some(insn.op_register(operand))
            .filter(|it| is_register && it.is_gpr64())
            .map(|it| it.number())
    };
    let number = |operand| insn.try_immediate(operand).ok();
    let source =
        |operand| register(operand).map(Source::Reg).or(number(operand).map(Source::Number));
    let memory = place(insn.memory_base(), insn.memory_index(), insn.memory_displacement64());
    let memory = memory.filter(|_| !has_segment(insn));
    let add = |to, from, amount| Effect::Add { to, from, amount };
    let top = Some(Place { base: SP, offset: 0 });
    Some(match insn.code() {
        Code::Push_r64 | Code::Pushq_imm8 | Code::Pop_r64 if register(0) == Some(SP) => {
            return None;
        }
        Code::Push_r64 | Code::Pushq_imm8 => {
            vec![add(SP, SP, -8), Effect::Store { to: top, bytes: 8, from: source(0) }]
        }
        Code::Pop_r64 => vec![Effect::Load { to: register(0), from: top }, add(SP, SP, 8)],
        Code::Mov_r32_imm32 => {
            vec![Effect::Set { to: insn.op0_register().number(), number: number(1) }]
        }
        Code::Mov_r64_rm64 | Code::Mov_rm64_r64 | Code::Mov_rm64_imm32 => {
            vec![match (register(0), insn.op1_kind()) {
                (None, _) => Effect::Store { to: memory, bytes: 8, from: source(1) },
                (to, OpKind::Memory) => Effect::Load { to, from: memory },
                (Some(to), _) => add(to, register(1)?, 0),
            }]
        }
        Code::Lea_r64_m => vec![add(register(0)?, memory?.base, memory?.offset)],
        _ => {
            let amount = match insn.mnemonic() {
                Mnemonic::Add => number(1)? as i64,
                Mnemonic::Sub => -(number(1)? as i64),
                _ => return None,
            };
            vec![add(register(0)?, register(0)?, amount)]
        }
    })
}

/// Whatever it writes becomes unknown.
fn roughly(insn: &Instruction) -> Vec<Effect> {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(insn);
    let memory = info.used_memory().iter().filter(|used| used.access() != OpAccess::NoMemAccess);
    let accesses = memory.map(|used| {
        let at = place(used.base(), used.index(), used.displacement());
        let at = at.filter(|_| !has_segment(insn) && !insn.is_string_instruction());
        match insn::is_write(used.access()) {
            true => Effect::Store { to: at, bytes: used.memory_size().size() as u32, from: None },
            false => Effect::Load { to: None, from: at },
        }
    });
    let results = insn::written(info).map(|to| Effect::Set { to: to.number(), number: None });
    accesses.chain(results).collect()
}
