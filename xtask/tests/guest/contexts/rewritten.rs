//! Runs a formula and the kernel's own rewriting of an access on the same made-up memory. That
//! reaches the values that no event in a guest gives, such as a count of lost segments.

use std::collections::{BTreeMap, HashMap};

use kopsc_isa::{Code, Insn, InsnId, Operand, Size, Slot, UnaryOp, Width, eval};
use kopsc_platform::{FieldValue, Formula, Layouts, members};

use super::programs::{Form, IMMEDIATE, Step};

const ROUNDS: u64 = 64;
const RECORD: u64 = 0xffff_8880_1234_5000;
/// What the registers hold that an access has no business with.
const BYSTANDER: u64 = 0xb5b5_b5b5_b5b5_b5b5;
/// The kernel's hidden register, and one that stands in for it.
const AX: (u8, u8) = (11, 4);

#[derive(Clone)]
struct Memory {
    seed: u64,
    /// `CONFIG_NR_CPUS`.
    processors: u64,
    written: BTreeMap<u64, u8>,
}

impl Memory {
    /// Mostly the values at which a rewriting branches.
    fn word(&self, address: u64) -> u64 {
        let mut random = fastrand::Rng::with_seed(address ^ self.seed.rotate_right(16));
        match random.u8(..8) {
            0 => 0,
            1 => u64::MAX,
            2 | 3 => (self.processors + random.u64(..2)) * 0x1_0000_0001,
            _ => random.u64(..),
        }
    }

    fn load(&self, address: u64, size: Size) -> u64 {
        let first = |at: u64| self.word(at & !7).to_le_bytes()[at as usize % 8];
        let byte = |at| self.written.get(&at).copied().unwrap_or_else(|| first(at));
        let places = (0..size.bytes()).map(|index| address.wrapping_add(index.into()));
        places.rfold(0, |value, at| value << 8 | u64::from(byte(at)))
    }

    fn store(&mut self, address: u64, size: Size, value: u64) {
        let places = (0..size.bytes()).map(|index| address.wrapping_add(index.into()));
        self.written.extend(places.zip(value.to_le_bytes()));
    }

    fn evaluate(&mut self, formula: &Formula, vars: &mut BTreeMap<u8, u64>) -> u64 {
        let mut value = |memory: &mut Self, operand| memory.evaluate(operand, vars);
        let at = |base: u64, offset: i32| base.wrapping_add_signed(offset.into());
        match formula {
            Formula::Const(number) => *number as u64,
            Formula::Var(var) => vars[&var.0],
            Formula::Load(size, base, offset) => {
                let base = value(self, base);
                self.load(at(base, *offset), *size)
            }
            Formula::Store(size, base, offset, stored) => {
                let (base, stored) = (value(self, base), value(self, stored));
                self.store(at(base, *offset), *size, stored);
                0
            }
            Formula::Alu(op, a, b) => eval::alu(*op, Width::W64, value(self, a), value(self, b)),
            Formula::Unary(op, operand) => eval::unary(*op, value(self, operand)),
            Formula::If(cond, parts) => {
                let (a, b) = (value(self, &parts[0]), value(self, &parts[1]));
                value(self, &parts[if eval::compare(*cond, Width::W64, a, b) { 2 } else { 3 }])
            }
            Formula::Let(var, bound, body) => {
                let bound = value(self, bound);
                vars.insert(var.0, bound);
                self.evaluate(body, vars)
            }
            other => panic!("no field needs {other:?}"),
        }
    }

    /// The record is in `r1`, what is stored in `r2`, and what is loaded ends in `r0`.
    fn execute(&mut self, code: &Code, stored: u64) -> u64 {
        let (mut regs, mut next) = ([BYSTANDER; 11], 0);
        (regs[1], regs[2]) = (RECORD, stored);
        loop {
            let operand = |src| match src {
                Operand::Reg(reg) => regs[reg.index()],
                Operand::Imm(number) => i64::from(number) as u64,
            };
            let place = |at: kopsc_isa::Address| {
                regs[at.base.index()].wrapping_add_signed(at.offset.into())
            };
            next += 1;
            match code[InsnId(next - 1)] {
                Insn::Alu { op, width, dst, src } => {
                    regs[dst.index()] = eval::alu(op, width, regs[dst.index()], operand(src));
                }
                Insn::Unary { op, dst, src } => {
                    regs[dst.index()] = eval::unary(op, regs[src.index()])
                }
                Insn::Set { dst, value: kopsc_isa::Wide::Const(value) } => {
                    regs[dst.index()] = value
                }
                Insn::Load { size, signed, dst, address } => {
                    let value = self.load(place(address), size);
                    regs[dst.index()] = if signed { size.sign_extend(value) as u64 } else { value };
                }
                Insn::Store { size, address, src } => {
                    self.store(place(address), size, operand(src))
                }
                Insn::Jump { target } => next = target.0,
                Insn::Branch { cond, width, lhs, rhs, target } => {
                    if eval::compare(cond, width, regs[lhs.index()], operand(rhs)) {
                        next = target.0;
                    }
                }
                Insn::Exit => return regs[0],
                other => panic!("no field needs {other:?}"),
            }
        }
    }
}

fn decode(words: &[u64]) -> Code {
    const EXIT: u64 = 0x95;
    let rename = |reg| if reg == AX.0 { AX.1 } else { reg };
    let slots = words.iter().chain(&[EXIT]).map(|word| Slot::from_le_bytes(word.to_le_bytes()));
    let slots = slots.map(|slot| Slot { dst: rename(slot.dst), src: rename(slot.src), ..slot });
    Code::decode(&slots.collect::<Vec<_>>()).unwrap()
}

fn formula(step: &Step, layouts: &Layouts) -> Formula {
    let (size, offset) = (step.access.size, step.access.offset as i32);
    let formula = match step.field.filter(|owner| owner.1.is_rewritten()) {
        Some((_, field)) => field.formula(step.access, layouts).unwrap(),
        None if step.access.writes => Formula::RECORD.store(size, offset, Formula::STORED),
        None => Formula::RECORD.load(size, offset),
    };
    if step.form == Form::Signed {
        formula.unary(UnaryOp::SignExtend(size, Width::W64))
    } else {
        formula
    }
}

/// Compares accesses, each of which may come in many programs.
pub struct Comparison<'a> {
    layouts: &'a Layouts,
    agreed: HashMap<Vec<u64>, Formula>,
}

impl<'a> Comparison<'a> {
    pub fn new(layouts: &'a Layouts) -> Self {
        Self { layouts, agreed: HashMap::new() }
    }

    /// How an access differs from the kernel's instructions for it, if it does.
    pub fn difference(&mut self, step: &Step, words: &[u64]) -> Option<String> {
        let formula = formula(step, self.layouts);
        if self.agreed.get(words) == Some(&formula) {
            return None;
        }
        let (code, processors) =
            (decode(words), self.layouts.get(members::NR_CPUS).unwrap().into());
        let memory = |seed| Memory { seed, processors, written: BTreeMap::new() };
        if let Some(seed) = (0..ROUNDS).find(|&seed| !agree(step, &formula, &code, memory(seed))) {
            return Some(format!(
                "{:?}, round {seed}: {formula:?} for {:?}",
                step.access,
                code.insns()
            ));
        }
        self.agreed.insert(words.into(), formula);
        None
    }
}

fn agree(step: &Step, formula: &Formula, code: &Code, mut ours: Memory) -> bool {
    let (size, mut kernels) = (step.access.size, ours.clone());
    let stored = match step.form {
        Form::Immediate => IMMEDIATE,
        _ => [0xfffe, 0xffff, 0x1_0000, ours.word(0)][ours.seed as usize % 4],
    };
    let mut expected = kernels.execute(code, size.truncate(stored));
    if step.form == Form::Plain
        && step.field.is_some_and(|owner| owner.1.value == FieldValue::Number)
    {
        expected = size.truncate(expected);
    }
    let found = ours.evaluate(formula, &mut [(0, RECORD), (1, stored)].into());
    // The kernel parks a register in the context to get one for its own use.
    let meant =
        kernels.written.iter().filter(|(at, _)| kernels.load(*at & !7, Size::B8) != BYSTANDER);
    meant.eq(&ours.written) && (step.access.writes || found == expected)
}
