//! The meaning of the x86-64 instructions that compiled code uses, after Intel's manual. Where that leaves
//! any flag undefined, all are. The direction flag is clear, as the C convention has it.

mod atomic;
mod divide;
mod lift;
mod operand;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use iced_x86::{
    Code, ConditionCode, CpuidFeature, Decoder, DecoderOptions, Instruction, Mnemonic, Register,
};
use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width};
use kopsc_platform::{Cpu, Feature};

pub(super) use self::lift::lift;
use self::operand::size_of;
use super::Unmodelled;
use super::flags::Flags;
use super::state::{Number, State};
use crate::Term;

const RAX: Number = 0;
const RCX: Number = 1;
pub(super) const RSP: Number = 4;
const RSI: Number = 6;
const RDI: Number = 7;
/// The most rounds of a `rep` that are followed.
const MAX_ROUNDS: u64 = 4096;

pub(super) fn register_name(reg: Number) -> String {
    let named = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"].get(usize::from(reg));
    named.map_or_else(|| format!("r{reg}"), |&name| name.into())
}

/// An instruction that one of `cpus` lacks has no meaning.
pub(super) fn run(state: &mut State, code: &[u8], cpus: &[Cpu]) -> Result<(), Unmodelled> {
    Machine { state, flags: None, pushed: Vec::new() }.run(code, cpus)
}

fn has(cpu: Cpu, feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    match feature {
        INTEL8086 | INTEL186 | INTEL386 | INTEL486 | X64 | CMOV | SSE => true,
        BMI1 => cpu.has(Feature::Bmi1),
        BMI2 => cpu.has(Feature::Bmi2),
        MOVBE => cpu.has(Feature::Movbe),
        _ => false,
    }
}

struct Machine<'a> {
    state: &'a mut State,
    /// Absent while they are undefined.
    flags: Option<Flags>,
    /// What an emit has on the stack. Only `pop` reaches it, since no other access may go there.
    pushed: Vec<Term>,
}

impl Machine<'_> {
    fn run(&mut self, code: &[u8], cpus: &[Cpu]) -> Result<(), Unmodelled> {
        for insn in Decoder::new(64, code, DecoderOptions::NONE) {
            let exists = |&feature| cpus.iter().all(|&cpu| has(cpu, feature));
            let done = insn.cpuid_features().iter().all(exists).then(|| self.step(&insn));
            done.flatten().ok_or(Unmodelled { offset: insn.ip() as usize })?;
        }
        Ok(())
    }

    fn step(&mut self, insn: &Instruction) -> Option<()> {
        // In 64-bit mode, `ds` means nothing.
        let has_segment = !matches!(insn.segment_prefix(), Register::None | Register::DS);
        let has_prefix = insn.has_lock_prefix() || insn.has_repne_prefix() || has_segment;
        match (insn.code(), insn.has_rep_prefix()) {
            _ if has_prefix => None,
            (Code::Movsq_m64_m64 | Code::Stosq_m64_RAX, true) => self.repeat(insn),
            (_, true) => None,
            (Code::Push_r64 | Code::Pushq_imm8, _) => {
                self.read(insn, 0).map(|value| self.push(value))
            }
            (Code::Pop_r64, _) => self.pop(insn),
            (Code::Prefetcht0_m8, _) => Some(()),
            (Code::Cdq, _) => self.spread_sign(Width::W32),
            (Code::Cqo, _) => self.spread_sign(Width::W64),
            _ if matches!(insn.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) => self.divide(insn),
            _ => self.compute(insn, size_of(insn, 0)?),
        }
    }

    fn compute(&mut self, insn: &Instruction, size: Size) -> Option<()> {
        use Mnemonic::*;
        let value = match insn.mnemonic() {
            Mov => self.read(insn, 1)?,
            Movzx => self.unary(insn, 1, UnaryOp::ZeroExtend(size_of(insn, 1)?))?,
            Movsx | Movsxd => {
                self.unary(insn, 1, UnaryOp::SignExtend(size_of(insn, 1)?, Width::W64))?
            }
            Movbe => self.unary(insn, 1, UnaryOp::Swap(size))?,
            Bswap if size >= Size::B4 => self.unary(insn, 0, UnaryOp::Swap(size))?,
            Lea => self.address(insn)?,
            Xchg if insn.op0_register() != Register::None => {
                let (a, b) = (self.read(insn, 0)?, self.read(insn, 1)?);
                self.write(insn, 1, a)?;
                b
            }
            Not => {
                let a = self.read(insn, 0)?;
                self.state.terms.wide(AluOp::Xor, a, Term::Const(u64::MAX))
            }
            Neg => {
                let a = self.read(insn, 0)?;
                self.arithmetic(AluOp::Sub, size, Term::ZERO, a)
            }
            Inc | Dec => {
                let op = if insn.mnemonic() == Inc { AluOp::Add } else { AluOp::Sub };
                let (a, before) = (self.read(insn, 0)?, self.flags);
                let result = self.arithmetic(op, size, a, Term::ONE);
                self.flags =
                    before.zip(self.flags).map(|(old, new)| Flags { carry: old.carry, ..new });
                result
            }
            Imul if insn.op_count() > 1 => {
                let last = insn.op_count() - 1;
                let (a, b) = (self.read(insn, last - 1)?, self.read(insn, last)?);
                self.flags = None;
                self.state.terms.wide(AluOp::Mul, a, b)
            }
            Add => self.binary(insn, AluOp::Add, size)?,
            Sub => self.binary(insn, AluOp::Sub, size)?,
            And => self.binary(insn, AluOp::And, size)?,
            Or => self.binary(insn, AluOp::Or, size)?,
            Xor => self.binary(insn, AluOp::Xor, size)?,
            Cmp => return self.binary(insn, AluOp::Sub, size).map(drop),
            Test => return self.binary(insn, AluOp::And, size).map(drop),
            Shl | Shr | Sar | Rol | Ror => {
                self.flags = None;
                self.shift(insn, 0, size)?
            }
            Shlx | Shrx | Sarx | Rorx => self.shift(insn, 1, size)?,
            Bextr => self.bextr(insn, size)?,
            Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setl
            | Setge | Setle | Setg => self.holds(insn.condition_code())?,
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns
            | Cmovl | Cmovge | Cmovle | Cmovg => {
                let (old, new) = (self.read(insn, 0)?, self.read(insn, 1)?);
                let holds = self.holds(insn.condition_code())?;
                self.state.terms.select(holds, new, old)
            }
            _ => return None,
        };
        self.write(insn, 0, value)
    }

    fn unary(&mut self, insn: &Instruction, operand: u32, op: UnaryOp) -> Option<Term> {
        let a = self.read(insn, operand)?;
        Some(self.state.terms.unary(op, a))
    }

    fn binary(&mut self, insn: &Instruction, op: AluOp, size: Size) -> Option<Term> {
        let (a, b) = (self.read(insn, 0)?, self.read(insn, 1)?);
        Some(self.arithmetic(op, size, a, b))
    }

    fn arithmetic(&mut self, op: AluOp, size: Size, a: Term, b: Term) -> Term {
        let result = self.state.terms.wide(op, a, b);
        self.flags = Some(match op {
            AluOp::Add => Flags::sum(self.state, size, a, b),
            AluOp::Sub => Flags::difference(self.state, size, a, b),
            _ => Flags::logical(self.state, size, result),
        });
        result
    }

    /// The count follows the operand. It has 6 bits for 8 bytes, and 5 for any other size.
    fn shift(&mut self, insn: &Instruction, operand: u32, size: Size) -> Option<Term> {
        use Mnemonic::*;
        let (a, count) = (self.read(insn, operand)?, self.read(insn, operand + 1)?);
        let (op, extension) = match insn.mnemonic() {
            Ror | Rorx => return Some(self.state.rotate_right(size, a, count)),
            Rol => {
                let count = self.state.terms.wide(AluOp::Sub, Term::ZERO, count);
                return Some(self.state.rotate_right(size, a, count));
            }
            Shl | Shlx => (AluOp::Lsh, UnaryOp::ZeroExtend(size)),
            Shr | Shrx => (AluOp::Rsh, UnaryOp::ZeroExtend(size)),
            _ => (AluOp::Arsh, UnaryOp::SignExtend(size, Width::W64)),
        };
        let terms = &mut self.state.terms;
        let count =
            terms.wide(AluOp::And, count, Term::Const(if size == Size::B8 { 63 } else { 31 }));
        let a = terms.unary(extension, a);
        Some(terms.wide(op, a, count))
    }

    /// The control's low byte is the start, and the next the length. Bits past the size are 0.
    fn bextr(&mut self, insn: &Instruction, size: Size) -> Option<Term> {
        let (a, control) = (self.unary(insn, 1, UnaryOp::ZeroExtend(size))?, self.read(insn, 2)?);
        let terms = &mut self.state.terms;
        let [field, above] =
            [(AluOp::Rsh, a, 0), (AluOp::Lsh, Term::Const(u64::MAX), 1)].map(|(op, word, byte)| {
                let count = terms.byte_of(control, Term::Const(byte));
                let (is_inside, shifted) =
                    (terms.is(count, Cond::Lt, Term::Const(64)), terms.wide(op, word, count));
                terms.select(is_inside, shifted, Term::ZERO)
            });
        let mask = terms.wide(AluOp::Xor, above, Term::Const(u64::MAX));
        self.flags = None;
        Some(terms.wide(AluOp::And, field, mask))
    }

    fn holds(&mut self, code: ConditionCode) -> Option<Term> {
        use ConditionCode as C;
        let flags = *self.flags.get_or_insert_with(|| Flags::any(self.state));
        let holds = match code {
            C::o | C::no => flags.overflow,
            C::b | C::ae => flags.carry,
            C::e | C::ne => flags.zero,
            C::a | C::be => flags.is_above(self.state),
            C::s | C::ns => flags.sign,
            C::ge | C::l => flags.is_not_less(self.state),
            C::g | C::le => flags.is_greater(self.state),
            C::None | C::p | C::np => return None,
        };
        self.state.conditions.push(holds);
        let is_inverse = matches!(code, C::no | C::ae | C::ne | C::be | C::ns | C::l | C::le);
        Some(if is_inverse { self.state.terms.not(holds) } else { holds })
    }

    /// `rep movsq` or `rep stosq`, if the count is a constant and the addresses have 64 bits.
    fn repeat(&mut self, insn: &Instruction) -> Option<()> {
        let Term::Const(rounds @ 0..=MAX_ROUNDS) = self.state.get(RCX) else { return None };
        (insn.op0_kind() == iced_x86::OpKind::MemoryESRDI).then_some(())?;
        for _ in 0..rounds {
            let value = match insn.mnemonic() {
                Mnemonic::Movsq => {
                    let from = self.advance(RSI, 8);
                    self.state.load(from, Size::B8)
                }
                _ => self.state.get(RAX),
            };
            let to = self.advance(RDI, 8);
            self.state.store(to, Size::B8, value);
        }
        self.state.set(RCX, Term::ZERO);
        Some(())
    }
}
