//! Watches an interpreted run for the bits of an address getting into a number, a branch or memory.
//!
//! A privileged program may do that, and a shrinker that deletes lines soon makes one that does.
//! The watch errs on the side of seeing a leak.

use kopsc::Object;
use kopsc_isa::{
    Address, AluOp, Code, Cond, Insn, InsnId, Operand, Reg, Size, UnaryOp, Wide, Width,
};
use kopsc_platform::{Arg, Helper, helpers, kfuncs};
use kopsc_runtime::{Interpreter, Region, Registers};

/// How a value depends on addresses: it is the start of `base`, or else 0, plus a number that is the
/// same on every engine.
#[derive(Clone, Copy, PartialEq)]
struct Taint {
    base: Option<(Region, u32)>,
    /// If not, that is true only of the low half.
    is_whole: bool,
}

const NUMBER: Taint = Taint { base: None, is_whole: true };

/// By register. One that a call or the context has set has none, and goes by its bits.
type Taints = [Option<Taint>; Reg::COUNT];

pub struct Leak;

fn require(is_harmless: bool) -> Result<(), Leak> {
    if is_harmless { Ok(()) } else { Err(Leak) }
}

/// For one run.
pub struct Watch<'a> {
    object: &'a Object,
    code: &'a Code,
    regs: Registers,
    taints: Taints,
    /// The frame pointer of each function that has called, and its taints then.
    callers: Vec<(u64, Taints)>,
    /// The addresses of the stack's words that hold no number. One that is partly overwritten has no taint.
    spills: Vec<(u64, Option<Taint>)>,
}

impl<'a> Watch<'a> {
    pub fn new(object: &'a Object, code: &'a Code) -> Self {
        let (regs, taints, callers, spills) = Default::default();
        Self { object, code, regs, taints, callers, spills }
    }

    /// Takes the instruction that is about to run.
    pub fn step(&mut self, at: InsnId, regs: &Registers) -> Result<(), Leak> {
        self.follow_frames(regs);
        let insn = self.code[at];
        let result = match insn {
            Insn::Alu { op, width, dst, src } => Some(self.alu(op, width, dst, src)?),
            Insn::Unary { op, src, .. } => Some(self.unary(op, src)?),
            Insn::Set { value, .. } => matches!(value, Wide::Const(_)).then_some(NUMBER),
            Insn::Load { size, address, .. } => self.load(size, address)?,
            Insn::Store { size, address, src } => return self.store(size, address, src),
            Insn::Atomic { width, address, .. } => {
                require(self.load(width.size(), address)? == Some(NUMBER))?;
                let operands = insn.reads().without(address.base.into());
                Some(require(operands.iter().all(|reg| self.of(reg) == NUMBER)).map(|()| NUMBER)?)
            }
            Insn::Branch { cond, width, lhs, rhs, .. } => {
                return self.branch(cond, width, lhs, rhs);
            }
            Insn::CallHelper(_) | Insn::CallKernel(_) => self.call(insn).map(|()| None)?,
            Insn::Exit => return self.exit(),
            Insn::LoadPacket { index, .. } => {
                require(index.is_none_or(|reg| self.of(reg) == NUMBER)).map(|()| None)?
            }
            _ => return Ok(()),
        };
        insn.writes().iter().for_each(|reg| self.taints[reg.index()] = result);
        Ok(())
    }

    /// Each call of a function, by the program or by a helper, has a frame pointer of its own.
    fn follow_frames(&mut self, regs: &Registers) {
        let (old, new) = (std::mem::replace(&mut self.regs, *regs)[Reg::FP], regs[Reg::FP]);
        if let Some(place) = self.callers.iter().position(|caller| caller.0 == new) {
            let saved = self.callers.split_off(place)[0].1;
            Reg::SAVED.into_iter().for_each(|reg| self.taints[reg.index()] = saved[reg.index()]);
        } else if old != new {
            self.callers.push((old, self.taints));
        }
    }

    fn of(&self, reg: Reg) -> Taint {
        let base = Interpreter::as_address(self.regs[reg]).map(|(region, id, _)| (region, id));
        self.taints[reg.index()].unwrap_or(Taint { base, is_whole: true })
    }

    fn operand(&self, operand: Operand) -> Taint {
        operand.reg().map_or(NUMBER, |reg| self.of(reg))
    }

    fn alu(&self, op: AluOp, width: Width, dst: Reg, src: Operand) -> Result<Taint, Leak> {
        let (left, right) = (self.of(dst), self.operand(src));
        let base = match (op, left.base, right.base) {
            (AluOp::Add | AluOp::Sub, base, None) | (AluOp::Add, None, base) => base,
            (AluOp::Sub, left, right) if left == right => None,
            _ => return require(left == NUMBER && right == NUMBER).map(|()| NUMBER),
        };
        let is_whole = match width {
            Width::W32 => base.is_none(),
            Width::W64 => left.is_whole && right.is_whole,
        };
        Ok(Taint { base, is_whole })
    }

    fn unary(&self, op: UnaryOp, src: Reg) -> Result<Taint, Leak> {
        let taint = self.of(src);
        match op {
            UnaryOp::ZeroExtend(Size::B8) => Ok(taint),
            UnaryOp::ZeroExtend(Size::B4) | UnaryOp::SignExtend(Size::B4, _) => {
                Ok(Taint { is_whole: taint.base.is_none(), ..taint })
            }
            _ => require(taint == NUMBER).map(|()| NUMBER),
        }
    }

    fn branch(&self, cond: Cond, width: Width, lhs: Reg, rhs: Operand) -> Result<(), Leak> {
        let (left, right) = (self.of(lhs), self.operand(rhs));
        let is_equality = matches!(cond, Cond::Eq | Cond::Ne);
        let is_whole = left.is_whole && right.is_whole;
        require(match width {
            Width::W32 => left.base == right.base && (is_equality || left.base.is_none()),
            Width::W64 if left.base != right.base => {
                is_whole && is_equality && rhs == Operand::Imm(0)
            }
            Width::W64 => is_whole && (cond != Cond::Set || left == NUMBER),
        })
    }

    /// The first byte's address, and its kind of region unless that is the heap.
    fn locate(&self, address: Address) -> Result<(u64, Option<Region>), Leak> {
        let (base, taint) = (self.regs[address.base], self.of(address.base));
        let start = base.wrapping_add_signed(address.offset.into());
        require(taint.is_whole).map(|()| (start, taint.base.map(|base| base.0)))
    }

    fn load(&self, size: Size, address: Address) -> Result<Option<Taint>, Leak> {
        let (start, region) = self.locate(address)?;
        let spill = self.spills.iter().find(|spill| overlaps(spill.0, start, size.bytes().into()));
        match (region, spill) {
            (Some(Region::Context), _) => Ok(None),
            (Some(Region::Stack), Some(&(word, taint))) => {
                require(word == start && size == Size::B8 && taint.is_some()).map(|()| taint)
            }
            _ => Ok(Some(NUMBER)),
        }
    }

    fn store(&mut self, size: Size, address: Address, src: Operand) -> Result<(), Leak> {
        let ((start, region), taint) = (self.locate(address)?, self.operand(src));
        if region != Some(Region::Stack) {
            return require(taint == NUMBER);
        }
        self.spills.retain(|spill| spill.0 != start || size != Size::B8);
        let spoiled =
            self.spills.iter_mut().filter(|it| overlaps(it.0, start, size.bytes().into()));
        spoiled.for_each(|spill| spill.1 = None);
        if taint != NUMBER {
            self.spills.push((start, Some(taint).filter(|_| size == Size::B8)));
        }
        Ok(())
    }

    fn row(&self, insn: Insn) -> Option<&'static Helper> {
        let program = &self.object.programs[0];
        let hook = program.hook?;
        match insn {
            Insn::CallHelper(id) => helpers::find(hook, id),
            Insn::CallKernel(id) => {
                kfuncs::find(hook, &program.target, self.object.externs[id].name()).ok()
            }
            _ => None,
        }
    }

    fn call(&self, insn: Insn) -> Result<(), Leak> {
        let mut args = self.row(insn).ok_or(Leak)?.args.iter().zip(Reg::ARGS);
        require(args.all(|(arg, reg)| match arg {
            Arg::Number | Arg::Size(_) | Arg::RecordSize | Arg::HeapValue => self.of(reg) == NUMBER,
            Arg::Unused | Arg::CallbackData => true,
            Arg::Optional if shows_host(self.regs[reg]) => false,
            _ => self.of(reg).is_whole && !self.has_spills_from(self.regs[reg]),
        }))
    }

    /// Whether a buffer that starts there, and ends with its frame, holds any.
    fn has_spills_from(&self, start: u64) -> bool {
        let Some((Region::Stack, _, offset)) = Interpreter::as_address(start) else { return false };
        self.spills.iter().any(|spill| overlaps(spill.0, start, offset.unsigned_abs()))
    }

    fn exit(&mut self) -> Result<(), Leak> {
        require(self.of(Reg::R0) == NUMBER)?;
        Reg::ARGS.into_iter().for_each(|reg| self.taints[reg.index()] = None);
        self.taints[Reg::R0.index()] = Some(NUMBER);
        Ok(())
    }
}

/// Whether a format that prints four bytes from there shows the host's own: a context, or what lies
/// past a frame.
fn shows_host(start: u64) -> bool {
    matches!(Interpreter::as_address(start), Some((Region::Context, ..) | (Region::Stack, _, -3..)))
}

fn overlaps(word: u64, start: u64, bytes: u64) -> bool {
    word < start.saturating_add(bytes) && start < word + 8
}
