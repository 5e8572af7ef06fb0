//! Runs one path, instruction by instruction.

use std::collections::BTreeMap;

use kopsc_isa::{
    Address, AluOp, AtomicOp, Cond, FuncId, Insn, InsnId, MAX_FRAMES, Operand, Reg, Size, UnaryOp,
    Wide, Width,
};
use kopsc_platform::Access;

use super::inputs::Inputs;
use super::maps::Entry;
use super::memory::Memory;
use super::path::{Path, Result, Stop};
use super::region::{FAR, Kind, Life, Packet, Region, RegionId, Value};
use super::resident::Resident;
use super::{Hazard, Subject};
use crate::Term;

pub(super) const CONTEXT: RegionId = RegionId(0);

/// An address with a constant offset.
pub(super) type Spot = (RegionId, i64);

pub(super) struct Run<'a> {
    pub subject: &'a Subject<'a>,
    pub path: Path<'a>,
    pub regions: Vec<Region<'a>>,
    pub packet: Packet<'a>,
    pub inputs: Inputs,
    pub entries: Vec<Entry>,
    pub residents: BTreeMap<Spot, Resident>,
    /// The pointers that fields have given so far.
    pub pointers: BTreeMap<Spot, Value>,
    /// What must be given back, and where it was taken.
    pub held: BTreeMap<Spot, InsnId>,
    pub lock: Option<Spot>,
    /// What is owed to words of the heap.
    pub debts: BTreeMap<Spot, Term>,
    /// Unset registers hold nothing.
    regs: [Option<Value>; Reg::COUNT],
    depth: usize,
    /// Whether the goal can be reached after the current function returns.
    is_goal_outside: bool,
}

impl<'a> Run<'a> {
    pub fn new(subject: &'a Subject<'a>, mut path: Path<'a>) -> Self {
        let inputs = Inputs::new(&mut path.terms, subject.hook);
        let memory = Memory::new(&[], Some(inputs.packet));
        let packet = Packet { region: CONTEXT, memory, start: Term::ZERO, length: inputs.length };
        let (regions, entries, residents, pointers, held, lock, regs, depth) = Default::default();
        #[rustfmt::skip]
        let mut run = Self {
            subject, path, regions, packet, inputs, entries, residents, pointers, held, lock, regs,
            depth, debts: BTreeMap::new(), is_goal_outside: false,
        };
        run.add_region(Kind::Context, Memory::new(&[], Some(run.inputs.context)));
        run.packet.region = run.add_region(Kind::Packet, Memory::default());
        run
    }

    pub fn explore(&mut self) -> Stop {
        self.regs[Reg::ARGS[0].index()] = Some(CONTEXT.into());
        let goal = self.subject.goal;
        match self.call_function(FuncId::ENTRY, None) {
            Err(stop) => stop,
            // The interpreter reports the leak that comes first in the code.
            Ok(_) if self.is_leaking() && self.held.values().min() == Some(&goal.at) => Stop::Found,
            Ok(_) => Stop::Dead,
        }
    }

    fn is_leaking(&self) -> bool {
        let goal = self.subject.goal;
        goal.hazards.contains(&Hazard::Leak) && self.held.values().any(|&at| at == goal.at)
    }

    pub fn is_goal(&self, hazard: Hazard) -> bool {
        let goal = self.subject.goal;
        self.path.at == goal.at && goal.hazards.contains(&hazard) && !self.path.is_repeating()
    }

    /// The end of a path that surely faults here.
    pub fn fault(&self, hazard: Hazard) -> Stop {
        if self.is_goal(hazard) { Stop::Found } else { Stop::Dead }
    }

    /// Ends the search if this fault is the goal and its condition can hold.
    pub fn offer(&mut self, condition: Term, hazard: Hazard) -> Result<()> {
        let is_found = self.is_goal(hazard) && self.path.attempt(condition)?;
        if is_found { Err(Stop::Found) } else { Ok(()) }
    }

    /// Goes on where a fault does not happen. If that is not known, the replay will tell.
    pub fn rule_out(&mut self, condition: Term) -> Result<()> {
        let opposite = self.path.terms.not(condition);
        if self.path.terms.is_opaque(condition) { Ok(()) } else { self.path.assume(opposite) }
    }

    /// A fault that happens under a condition.
    pub fn forbid(&mut self, condition: Term, hazard: Hazard) -> Result<()> {
        self.offer(condition, hazard)?;
        self.rule_out(condition)
    }

    pub fn get(&self, reg: Reg) -> Result<Value> {
        self.regs[reg.index()].ok_or_else(|| self.fault(Hazard::Unset))
    }

    fn set(&mut self, reg: Reg, value: impl Into<Value>) {
        self.regs[reg.index()] = Some(value.into());
    }

    /// Leaves the registers as a call does, and then sets the first arguments of the next one.
    pub fn give(&mut self, result: Option<Value>, arguments: &[Value]) {
        self.regs[Reg::R0.index()] = result;
        for (index, reg) in Reg::ARGS.into_iter().enumerate() {
            self.regs[reg.index()] = arguments.get(index).copied();
        }
    }

    /// Runs a function to its end. `resume` is the caller's next instruction.
    pub fn call_function(
        &mut self,
        function: FuncId,
        resume: Option<InsnId>,
    ) -> Result<Option<Value>> {
        if self.depth == MAX_FRAMES {
            return Err(Stop::Dead);
        }
        let outer = (self.regs, self.depth, self.is_goal_outside, self.path.at);
        let frame = self.add_region(Kind::Stack, Memory::default());
        for reg in Reg::SAVED.into_iter().chain([Reg::R0]) {
            self.regs[reg.index()] = None;
        }
        self.set(Reg::FP, frame);
        self.depth += 1;
        self.is_goal_outside |= resume.and_then(|at| self.subject.distances.to_goal(at)).is_some();
        let mut next = Some(self.subject.code.functions()[function].start);
        while let Some(at) = next {
            self.path.at = at;
            self.path.spend(1)?;
            next = self.step(at)?;
        }
        let result = self.regs[Reg::R0.index()];
        self.region(frame).life = Life::Gone;
        self.residents.retain(|spot, _| spot.0 != frame);
        (self.regs, self.depth, self.is_goal_outside, self.path.at) = outer;
        Ok(result)
    }

    /// Returns the next instruction, unless the function ends.
    fn step(&mut self, at: InsnId) -> Result<Option<InsnId>> {
        match self.subject.code[at] {
            Insn::Alu { op, width, dst, src } => {
                let value = self.alu(op, width, self.get(dst)?, self.operand(src)?);
                self.set(dst, value);
            }
            Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, src } => {
                self.set(dst, self.get(src)?)
            }
            Insn::Unary { op, dst, src } => {
                let number = self.get(src)?.number(&mut self.path.terms);
                let value = self.path.terms.unary(op, number);
                self.set(dst, value);
            }
            Insn::Set { dst, value } => {
                let value = self.wide(value)?;
                self.set(dst, value);
            }
            Insn::Filler | Insn::MayGoto { .. } => {}
            Insn::Load { size, signed, dst, address } => {
                let pointer = self.locate(address)?;
                let value = self.load(pointer, size, signed)?;
                self.set(dst, value);
            }
            Insn::LoadPacket { size, index, offset } => {
                let value = self.load_packet(size, index, offset)?;
                self.give(value.or(Some(Value::NULL)), &[]);
                return Ok(value.map(|_| at.next()));
            }
            Insn::Store { size, address, src } => {
                let (pointer, value) = (self.locate(address)?, self.operand(src)?);
                self.store(pointer, size, value)?;
            }
            Insn::Atomic { op, width, address, src } => self.atomic(op, width, address, src)?,
            Insn::Jump { target } => return Ok(Some(target)),
            Insn::Branch { cond, width, lhs, rhs, target } => {
                let condition = self.compare(cond, width, self.get(lhs)?, self.operand(rhs)?)?;
                return self.branch(condition, [at.next(), target]).map(Some);
            }
            Insn::CallHelper(id) => self.call_helper(id)?,
            Insn::CallKernel(id) => self.call_kernel(id)?,
            Insn::CallLocal(function) => {
                let result = self.call_function(function, Some(at.next()))?;
                self.give(result, &[]);
            }
            Insn::Exit if self.depth > 1 || self.subject.hook.has_typed_context() => {
                return Ok(None);
            }
            Insn::Exit => return self.get(Reg::R0).map(|_| None),
            Insn::Unmodelled(_) => return Err(Stop::Dead),
        }
        Ok(Some(at.next()))
    }

    /// How good it is to go on at `at`: the less the better, and nothing if that is in vain.
    fn remoteness(&self, at: InsnId) -> Option<(bool, u32)> {
        let (distances, is_leaking) = (&self.subject.distances, self.is_leaking());
        let inside = distances.to_goal(at).filter(|_| !is_leaking).map(|steps| (false, steps));
        let outside = distances.to_exit(at).filter(|_| self.is_goal_outside || is_leaking);
        inside.or(outside.map(|steps| (true, steps)))
    }

    fn branch(&mut self, condition: Term, sides: [InsnId; 2]) -> Result<InsnId> {
        let taken = match sides.map(|at| self.remoteness(at)) {
            [None, None] => return Err(Stop::Dead),
            [Some(next), Some(target)] => self.path.decide(condition, target < next)?,
            [None, Some(_)] => self.path.assume(condition).map(|()| true)?,
            [Some(_), None] => {
                let opposite = self.path.terms.not(condition);
                self.path.assume(opposite).map(|()| false)?
            }
        };
        Ok(sides[usize::from(taken)])
    }

    fn operand(&self, operand: Operand) -> Result<Value> {
        match operand {
            Operand::Reg(reg) => self.get(reg),
            Operand::Imm(imm) => Ok(Term::signed(imm.into()).into()),
        }
    }

    fn locate(&mut self, address: Address) -> Result<Value> {
        Ok(self
            .guarded(self.get(address.base)?)
            .plus(&mut self.path.terms, Term::signed(address.offset.into())))
    }

    fn alu(&mut self, op: AluOp, width: Width, a: Value, b: Value) -> Value {
        let terms = &mut self.path.terms;
        let region = match (op, width, a.region, b.region) {
            (.., None, None) => None,
            (AluOp::Add | AluOp::Sub, Width::W64, region, None)
            | (AluOp::Add, Width::W64, None, region) => region,
            (AluOp::Sub, _, first, second) if first == second => None,
            _ => {
                let (a, b) = (a.number(terms), b.number(terms));
                return terms.alu(op, width, a, b).into();
            }
        };
        Value { region, term: terms.alu(op, width, a.term, b.term) }
    }

    /// Pointers compare only where the outcome is the same wherever their regions lie.
    fn compare(&mut self, cond: Cond, width: Width, a: Value, b: Value) -> Result<Term> {
        if a.region.is_none() && b.region.is_none() {
            return Ok(self.path.terms.compare(cond, width, a.term, b.term));
        }
        let has_null = a == Value::NULL || b == Value::NULL;
        let is_known = a.region == b.region || has_null && matches!(cond, Cond::Eq | Cond::Ne);
        if !is_known || width == Width::W32 || cond == Cond::Set {
            return Ok(self.path.terms.address());
        }
        let [a, b] = [a, b].map(|value| match value.region {
            Some(_) => self.path.terms.wide(AluOp::Add, value.term, Term::signed(2 * FAR)),
            None => value.term,
        });
        for moved in [a, b].into_iter().filter(|&moved| !has_null || moved != Term::ZERO) {
            let is_near = self.is_within(moved, FAR, 3 * FAR);
            self.path.assume(is_near)?;
        }
        Ok(self.path.terms.is(a, cond, b))
    }

    fn wide(&mut self, value: Wide) -> Result<Value> {
        Ok(match value {
            Wide::Const(number) => Term::Const(number).into(),
            Wide::Map(id) => self.map_pointer(id)?,
            Wide::MapValue(id, offset) => {
                Value { region: Some(self.only_value(id)?), term: Term::Const(offset.into()) }
            }
            Wide::Function(id) => self.add_region(Kind::Function(id), Memory::default()).into(),
            Wide::Extern(_) | Wide::Replaced(..) => return Err(Stop::Dead),
        })
    }

    fn atomic(&mut self, op: AtomicOp, width: Width, at: Address, src: Reg) -> Result<()> {
        let (pointer, size) = (self.locate(at)?, width.size());
        let operand = self.get(src)?.number(&mut self.path.terms);
        let expected =
            if op == AtomicOp::CompareExchange { self.get(Reg::R0)? } else { Value::NULL };
        let place = self.place(pointer, Term::Const(size.bytes().into()), Access::ReadWrite)?;
        let low_bits =
            self.path.terms.wide(AluOp::And, place.offset, Term::Const((size.bytes() - 1).into()));
        self.forbid(low_bits, Hazard::Misaligned)?;
        let old = self.read(place, size)?;
        let terms = &mut self.path.terms;
        let (number, expected) = (old.number(terms), expected.number(terms));
        let new = match op {
            AtomicOp::Modify { op, .. } => terms.alu(op, width, number, operand),
            AtomicOp::Exchange => operand,
            AtomicOp::CompareExchange => {
                let is_expected = terms.compare(Cond::Eq, width, number, expected);
                terms.select(is_expected, operand, number)
            }
        };
        self.write(place, size, new.into());
        op.result(src).into_iter().for_each(|reg| self.set(reg, old));
        Ok(())
    }
}
