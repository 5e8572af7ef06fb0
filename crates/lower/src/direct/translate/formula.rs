//! [Formulas](Formula), as operations. Each value passes through [`TEMPORARY`], and waits in a word
//! of the frame. The passes turn those words into registers.

use std::collections::HashMap;

use kopsc_isa::{FRAME_SIZE, FuncId, Insn, Operand, Reg, Size, Width};
use kopsc_platform::{Formula, Var};
use kopsc_verifier::{FrameBytes, Memory, Verified};

use super::calls::Added;
use super::{ADDRESS, TEMPORARY, Translator, binary};
use crate::Frame;
use crate::direct::{Callee, End, Op, Place};

/// The words of a frame that its function never touches.
pub(super) struct Words {
    idle: Vec<i32>,
    /// How many the formula at hand has taken.
    taken: usize,
}

impl Words {
    pub fn new(program: &Verified, function: FuncId) -> Self {
        let mut used = FrameBytes::of(Frame::new(program, function).memory);
        for at in program.code().functions()[function].insns() {
            if let Some(Memory::Frame { offset, size }) = program.facts().insns[at].memory.one() {
                used.insert(offset..offset + size);
            }
        }
        let all = (-(FRAME_SIZE as i32)..0).step_by(8);
        Self { idle: all.filter(|&word| !used.overlaps(word..word + 8)).collect(), taken: 0 }
    }

    /// Those below the frame are slower, since no pass follows them.
    fn take(&mut self) -> Place {
        self.taken += 1;
        match self.idle.get(self.taken - 1) {
            Some(&offset) => Place::at(Reg::FP, offset),
            None => Added::below(self.taken - self.idle.len()),
        }
    }
}

/// Where a value waits.
#[derive(Clone, Copy)]
enum Home {
    Number(i64),
    /// Only for an input that nothing overwrites.
    Reg(Reg),
    Word(Place),
}

type Homes = HashMap<Var, Home>;

impl Translator<'_> {
    /// A load or a store that the kernel would rewrite.
    pub fn field(&mut self, insn: Insn, formula: &Formula) {
        self.words.taken = 0;
        let (base, stored, dst) = match insn {
            Insn::Load { dst, address, .. } => (address.base, Operand::Imm(0), dst),
            Insn::Store { address, src, .. } => (address.base, self.operand(src), TEMPORARY),
            _ => unreachable!("only loads and stores have fields"),
        };
        let stored = match stored {
            Operand::Imm(number) => Home::Number(number.into()),
            Operand::Reg(TEMPORARY) => self.put_aside(TEMPORARY),
            Operand::Reg(reg) => Home::Reg(reg),
        };
        self.evaluate(formula, &Homes::from([(Var(0), Home::Reg(base)), (Var(1), stored)]), dst);
    }

    /// Sets a register to a formula that has no input and calls nothing.
    pub fn set_to(&mut self, dst: Reg, formula: &Formula) {
        self.words.taken = 0;
        self.evaluate(formula, &Homes::new(), dst);
    }

    /// Sets `r0` to a formula of the argument registers, which it spoils.
    pub fn call_formula(&mut self, formula: &Formula) {
        if let (Some(import), Formula::Call(_, arguments)) = (formula.as_plain_call(), formula) {
            return self.call_import(import, arguments.len());
        }
        self.words.taken = 0;
        let inputs = (0..).map(Var).zip(Reg::ARGS);
        let inputs = inputs.filter(|&(var, _)| formula.any(&|part| *part == Formula::Var(var)));
        let homes = inputs.map(|(var, reg)| (var, self.put_aside(reg))).collect();
        self.evaluate(formula, &homes, Reg::R0);
    }

    fn put_aside(&mut self, reg: Reg) -> Home {
        let word = self.words.take();
        self.store(word, Operand::Reg(reg));
        Home::Word(word)
    }

    fn home(&mut self, formula: &Formula, homes: &Homes) -> Home {
        match *formula {
            Formula::Const(number) => Home::Number(number),
            Formula::Var(var) => homes[&var],
            _ => {
                self.evaluate(formula, homes, TEMPORARY);
                self.put_aside(TEMPORARY)
            }
        }
    }

    fn fetch(&mut self, dst: Reg, home: Home) {
        match home {
            Home::Number(number) => self.push(Op::Const { dst, value: number as u64 }),
            Home::Reg(src) => self.push(Op::copy(dst, src)),
            Home::Word(word) => self.load(dst, word),
        }
    }

    /// A register with the value.
    fn held(&mut self, formula: &Formula, homes: &Homes) -> Reg {
        if let Formula::Var(var) = formula
            && let Home::Reg(reg) = homes[var]
        {
            return reg;
        }
        self.evaluate(formula, homes, TEMPORARY);
        TEMPORARY
    }

    fn pair(&mut self, first: &Formula, second: &Formula, homes: &Homes) -> (Reg, Operand) {
        if !matches!(second, Formula::Const(_) | Formula::Var(_)) {
            let first = self.home(first, homes);
            let second = self.held(second, homes);
            self.fetch(ADDRESS, first);
            return (ADDRESS, Operand::Reg(second));
        }
        let first = self.held(first, homes);
        let second = match self.home(second, homes) {
            Home::Number(number) if i32::try_from(number).is_ok() => Operand::Imm(number as i32),
            Home::Reg(reg) => Operand::Reg(reg),
            home => {
                self.fetch(ADDRESS, home);
                Operand::Reg(ADDRESS)
            }
        };
        (first, second)
    }

    /// On each path, `dst` is written last.
    fn evaluate(&mut self, formula: &Formula, homes: &Homes, dst: Reg) {
        match *formula {
            Formula::Const(_) | Formula::Var(_) => {
                let home = self.home(formula, homes);
                self.fetch(dst, home);
            }
            Formula::Cell(import) => self.push(Op::Cell { dst, import }),
            Formula::Load(size, ref address, offset) => {
                let from = Place::at(self.held(address, homes), offset);
                self.push(Op::Load { size, signed: false, dst, from });
            }
            Formula::Store(size, ref address, offset, ref value) => {
                let (base, src) = self.pair(address, value, homes);
                self.push(Op::Store { size, to: Place::at(base, offset), src });
                self.push(Op::Const { dst, value: 0 });
            }
            Formula::Alu(op, ref lhs, ref rhs) => {
                let (lhs, rhs) = self.pair(lhs, rhs, homes);
                self.push(binary(op, dst, lhs, rhs));
            }
            Formula::Unary(op, ref operand) => {
                let src = self.held(operand, homes);
                self.push(Op::Unary { op, dst, src });
            }
            Formula::ThisCpu(ref pointer) => {
                self.evaluate(pointer, homes, dst);
                self.push(Op::AddCpuOffset { reg: dst });
            }
            Formula::NonNull(ref address) => self.evaluate(address, homes, dst),
            Formula::If(cond, ref parts) => {
                let (lhs, rhs) = self.pair(&parts[0], &parts[1], homes);
                let [then, otherwise, rest] = self.new_blocks();
                self.close(End::Branch { cond, width: Width::W64, lhs, rhs, then, otherwise });
                for (block, part) in [(then, &parts[2]), (otherwise, &parts[3])] {
                    self.open(block);
                    self.evaluate(part, homes, dst);
                    self.close(End::Jump(rest));
                }
                self.open(rest);
            }
            Formula::Let(var, ref value, ref body) => {
                let mut inner = homes.clone();
                inner.insert(var, self.home(value, homes));
                self.evaluate(body, &inner, dst);
            }
            Formula::Call(import, ref arguments) => {
                let arguments = Vec::from_iter(arguments.iter().map(|it| self.home(it, homes)));
                Reg::ARGS.into_iter().zip(&arguments).for_each(|(reg, &it)| self.fetch(reg, it));
                self.push(Op::Call { callee: Callee::Import(import), arguments: arguments.len() });
                self.push(Op::extend(Size::B8, false, dst, Reg::R0));
            }
        }
    }
}
