//! Finds the calls that a filter allows whatever their arguments and its state, and without a trace.
//! Seccomp can then let those pass without running it.

use std::collections::BTreeSet;

use kopsc_isa::{Code, Insn, InsnId, Operand, Reg, Size, UnaryOp, Wide, eval};

use super::classic::NATIVE;
use super::turns::Side;
use crate::{Object, Verified};

/// No native call has a higher number.
const CALLS: u32 = 1024;
const MAX_STEPS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value<'a> {
    Number(u64),
    /// An address, with the bytes there that are known. A load through it has no effect.
    Memory {
        known: &'a [u8],
        offset: u64,
    },
    /// An address in the stack, of whose bytes nothing is known.
    Stack,
    Unknown,
}

/// For an object with one filter.
pub(super) fn always_allowed(verified: &Verified) -> BTreeSet<u32> {
    let [program] = &verified.object.programs[..] else { return BTreeSet::new() };
    let Ok(code) = program.code() else { return BTreeSet::new() };
    let is_allowed =
        |&call: &u32| verdict(verified.object, &code, call) == Some(libc::SECCOMP_RET_ALLOW);
    (0..CALLS).filter(is_allowed).collect()
}

/// Whether a program has a constant that is a verdict which serialises.
pub(super) fn mentions_turns(object: &Object) -> bool {
    let is_turn = |number: u32| {
        number & !0xffff == libc::SECCOMP_RET_ALLOW && Side::new(number as u16).is_some()
    };
    object.programs.iter().flat_map(|program| &program.slots).any(|slot| is_turn(slot.imm as u32))
}

/// The verdict, if one path gives it for every call with this number and changes only the stack.
fn verdict(object: &Object, code: &Code, call: u32) -> Option<u32> {
    use Value::{Memory, Number, Stack, Unknown};
    let context = [call, NATIVE].map(u32::to_le_bytes);
    let mut regs = [Unknown; 11];
    regs[Reg::ARGS[0].index()] = Memory { known: context.as_flattened(), offset: 0 };
    regs[Reg::FP.index()] = Stack;
    let (mut next, mut callers) = (InsnId(0), Vec::new());
    for _ in 0..MAX_STEPS {
        let (insn, before) = (*code.insns().get(next)?, regs);
        let value = |reg: Reg| before[reg.index()];
        let operand = |operand| match operand {
            Operand::Reg(reg) => value(reg),
            Operand::Imm(number) => Number(i64::from(number) as u64),
        };
        next = next.next();
        match insn {
            Insn::Alu { op, width, dst, src } => {
                let moves = (op, width) == (kopsc_isa::AluOp::Add, kopsc_isa::Width::W64);
                regs[dst.index()] = match (value(dst), operand(src)) {
                    (Number(a), Number(b)) => Number(eval::alu(op, width, a, b)),
                    (Memory { known, offset }, Number(by)) if moves => {
                        Memory { known, offset: offset.wrapping_add(by) }
                    }
                    (Stack, Number(_)) if moves => Stack,
                    _ => Unknown,
                };
            }
            Insn::Unary { op, dst, src } => {
                regs[dst.index()] = match value(src) {
                    Number(number) => Number(eval::unary(op, number)),
                    same if op == UnaryOp::ZeroExtend(Size::B8) => same,
                    _ => Unknown,
                };
            }
            Insn::Set { dst, value } => {
                regs[dst.index()] = match value {
                    Wide::Const(number) => Number(number),
                    // A load from a heap can cancel the run.
                    Wide::MapValue(map, offset) if object.heap.is_none() => {
                        let known = object.maps.get(map)?.constants().unwrap_or_default();
                        Memory { known, offset: offset.into() }
                    }
                    _ => Unknown,
                };
            }
            Insn::Load { size, signed, dst, address } => {
                regs[dst.index()] = match value(address.base) {
                    Memory { known, offset } => {
                        let start = offset.wrapping_add_signed(address.offset.into());
                        load(known, start, size, signed).map_or(Unknown, Number)
                    }
                    Stack => Unknown,
                    Number(_) | Unknown => return None,
                };
            }
            Insn::Store { address, .. } if value(address.base) == Stack => {}
            Insn::Filler => {}
            Insn::Jump { target } => next = target,
            Insn::Branch { cond, width, lhs, rhs, target } => {
                let (Number(a), Number(b)) = (value(lhs), operand(rhs)) else { return None };
                next = if eval::compare(cond, width, a, b) { target } else { next };
            }
            Insn::CallLocal(function) => {
                callers.push((next, regs));
                next = code.functions().get(function)?.start;
            }
            Insn::Exit => match (callers.pop(), value(Reg::R0)) {
                (Some(caller), result) => {
                    (next, regs) = caller;
                    regs[Reg::R0.index()] = result;
                    Reg::ARGS.iter().for_each(|reg| regs[reg.index()] = Unknown);
                }
                (None, Number(verdict)) => return Some(verdict as u32),
                (None, _) => return None,
            },
            _ => return None,
        }
    }
    None
}

fn load(known: &[u8], start: u64, size: Size, signed: bool) -> Option<u64> {
    let bytes = known.get(usize::try_from(start).ok()?..)?.get(..size.bytes() as usize)?;
    let number = bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let spare = if signed { 64 - 8 * size.bytes() } else { 0 };
    Some(((number << spare) as i64 >> spare) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether call 5 needs no run, if the filter does this for it before it allows it.
    fn is_constant(work: &str) -> bool {
        let text = format!(
            "mov %r6, %r1\n ldxw %r2, [%r1+0]\n mov %r0, 0\n jne %r2, 5, out\n {work}
             mov %r0, 0x7fff0000\n out:\n exit\n own:\n mov %r6, 0\n mov %r0, %r1\n exit"
        );
        let object = Object::from_text("filter.s", &text).unwrap();
        let code = object.programs[0].code().unwrap();
        assert_eq!(verdict(&object, &code, 4), Some(0));
        verdict(&object, &code, 5) == Some(libc::SECCOMP_RET_ALLOW)
    }

    #[test]
    fn a_call_is_constant_unless_it_decides_on_an_unknown_or_has_an_effect() {
        let after_call = "call local own\n ldxw %r2, [%r6+0]\n jne %r2, 5, out";
        for work in ["", "ldxdw %r3, [%r1+16]\n stxdw [%r10-8], %r3", after_call] {
            assert!(is_constant(work), "{work}");
        }
        for work in [
            "ldxdw %r3, [%r1+16]\n jeq %r3, 1, out",
            "ldxdw %r3, [%r1+4]\n jeq %r3, 1, out",
            "stdw [%r10-8], 0\n ldxdw %r3, [%r10-8]\n jeq %r3, 1, out",
            "call 5",
            "stw [%r2+0], 0",
            "ldxw %r3, [%r2+0]",
            "again:\n ja again",
        ] {
            assert!(!is_constant(work), "{work}");
        }
    }
}
