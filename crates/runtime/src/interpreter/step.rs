//! A run, one instruction at a time.

use std::ops::ControlFlow;

use kopsc_isa::{
    Address, AtomicOp, FuncId, Insn, InsnId, MapId, Operand, Reg, RegSet, Size, Wide, Width, eval,
};
use kopsc_platform::cancel::Cause;
use kopsc_platform::{Access, MapType};
use kopsc_scenario::Outcome;

use super::fields::Context;
use super::memory::{Memory, address};
use super::script::Turns;
use super::{Decoded, Interpreter, Registers, Run, read, write};
use crate::{Fault, FaultKind, Lacking, Machine, Region};

impl<'a> Run<'a> {
    pub(super) fn new(
        settings: &'a Interpreter,
        program: &'a Decoded,
        machine: &'a mut Machine,
    ) -> Result<Self, FaultKind> {
        let (mut regs, mut memory) = (Registers::default(), Memory::default());
        regs[Reg::ARGS[0]] = address(Region::Context, 0, 0);
        regs[Reg::FP] = memory.enter()?;
        memory.is_deep = machine.cancels;
        memory.is_packet_read_only = program.hook.packet() != Some(Access::ReadWrite);
        Ok(Self {
            settings,
            program,
            place: machine.branches.as_ref().and_then(|_| machine.watch.place_of(&program.name)),
            steps_left: settings.steps_allowed(machine),
            callee_fault: None,
            code: &program.code,
            hook: program.hook,
            has_heap: machine.heap.is_some(),
            pointers: RegSet::from_iter([Reg::ARGS[0], Reg::FP]),
            debts: Vec::new(),
            is_cancellable: machine.cancels,
            charged_ns: 0,
            machine,
            regs,
            written: RegSet::from_iter([Reg::ARGS[0], Reg::FP]),
            memory,
            context: Context::new(&settings.script),
            turns: Turns::new(&settings.script),
            callers: Vec::new(),
            rounds: 0,
            lock: None,
        })
    }

    /// Runs the program to its end.
    pub(super) fn complete(
        &mut self,
        observer: &mut impl FnMut(InsnId, &Registers),
    ) -> Result<u64, Fault> {
        let mut at = self.code.functions()[FuncId::ENTRY].start;
        while let Some(left) = self.steps_left.checked_sub(1) {
            self.steps_left = left;
            observer(at, &self.regs);
            match self.advance(at) {
                Ok(ControlFlow::Continue(next)) => at = next,
                Ok(ControlFlow::Break(())) => return self.finish(),
                Err(kind) => return Err(Fault { at: self.callee_fault.unwrap_or(at), kind }),
            }
        }
        Err(Fault { at, kind: FaultKind::StepLimit(self.settings.steps_allowed(self.machine)) })
    }

    fn track_registers(&mut self, at: InsnId) -> Result<(), FaultKind> {
        let insn = self.code[at];
        // A function, or a program that the kernel's types describe, may return nothing.
        if insn == Insn::Exit && (!self.callers.is_empty() || self.hook.has_typed_context()) {
            return Ok(());
        }
        self.ensure_written(insn.reads())?;
        if !matches!(insn, Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_)) {
            self.written = self.written.union(insn.writes());
        }
        Ok(())
    }

    pub(super) fn ensure_written(&self, regs: RegSet) -> Result<(), FaultKind> {
        let unset = regs.without(self.written);
        if !self.settings.is_strict || unset == RegSet::NONE {
            return Ok(());
        }
        Reg::all().find(|&reg| unset.contains(reg)).map(FaultKind::Unset).map_or(Ok(()), Err)
    }

    fn finish(&self) -> Result<u64, Fault> {
        let claims = self.debts.iter().map(|debt| (debt.claimed_at, "lock of the heap"));
        let held = self.memory.held.values().copied().chain(claims);
        match held.min().filter(|_| self.settings.is_strict) {
            Some((at, what)) => Err(Fault { at, kind: FaultKind::Leaked(what) }),
            None => Ok(self.regs[Reg::R0]),
        }
    }

    /// Takes a step, and cancels the run if that faults or goes back too late.
    #[inline]
    fn advance(&mut self, at: InsnId) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        if self.settings.is_strict {
            self.track_registers(at)?;
        }
        if !self.is_cancellable {
            return self.tracked_step(at);
        }
        self.charged_ns += 1;
        let depth = self.callers.len();
        let cause = match self.tracked_step(at) {
            // At the same depth, an exit has started the next round of a callback.
            Ok(ControlFlow::Continue(next))
                if next <= at && self.callers.len() == depth && self.poll() =>
            {
                Cause::Time
            }
            Err(FaultKind::NoMemory(_)) => Cause::Fault,
            other => return other,
        };
        Ok(self.cancel(cause, at)?.map_or(ControlFlow::Break(()), ControlFlow::Continue))
    }

    #[inline]
    fn tracked_step(&mut self, at: InsnId) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        let insn = self.code[at];
        let address = match insn {
            _ if !self.has_heap => return self.step(at),
            Insn::Load { address, .. } | Insn::Store { address, .. } => self.locate(address),
            _ => 0,
        };
        self.step(at).inspect(|_| self.track_pointers(insn, address))
    }

    #[inline]
    fn step(&mut self, at: InsnId) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        let mut next = at.next();
        match self.code[at] {
            Insn::Alu { op, width, dst, src } => {
                self.regs[dst] = eval::alu(op, width, self.regs[dst], self.operand(src));
            }
            Insn::Unary { op, dst, src } => self.regs[dst] = eval::unary(op, self.regs[src]),
            Insn::Set { dst, value } => {
                self.regs[dst] = self.wide(dst, value)?;
                if self.code[next] == Insn::Filler {
                    next = next.next();
                }
            }
            Insn::Filler => {}
            Insn::Load { size, signed, dst, address } => {
                let value = if self.reaches_heap(address.base) {
                    read(self.heap_bytes(self.guarded(address), size)?)
                } else {
                    self.load(self.locate(address), size, signed)?
                };
                self.regs[dst] = if signed { size.sign_extend(value) as u64 } else { value };
            }
            Insn::Store { size, address, src } if self.reaches_heap(address.base) => {
                let value = self.number(src)?;
                write(self.heap_bytes(self.guarded(address), size)?, value);
            }
            Insn::Store { size, address, src } => {
                self.store(self.locate(address), size, self.operand(src))?;
            }
            Insn::Atomic { op, width, address, src } => self.atomic(op, width, address, src)?,
            Insn::Jump { target } => next = target,
            Insn::Branch { cond, width, lhs, rhs, target } => {
                let is_taken = eval::compare(cond, width, self.regs[lhs], self.operand(rhs));
                if let Some((counter, place)) = self.machine.branches.as_mut().zip(self.place) {
                    counter.see(place, at, is_taken);
                }
                if is_taken {
                    next = target;
                }
            }
            Insn::MayGoto { target } if self.rounds == Outcome::MAX_ROUNDS => next = target,
            Insn::MayGoto { .. } => self.rounds += 1,
            Insn::CallHelper(id) => return self.call_helper(at, id),
            Insn::CallKernel(id) => return self.call_kernel(at, id),
            Insn::CallLocal(function) => next = self.enter(function, next, None)?,
            Insn::LoadPacket { size, index, offset } => {
                let value = self.load_packet(size, index, offset)?;
                self.give(Some(value.unwrap_or(0)));
                if value.is_none() {
                    return self.exit();
                }
            }
            Insn::Exit => return self.exit(),
            insn @ Insn::Unmodelled(_) => return Err(Lacking::Insn(insn).into()),
        }
        Ok(ControlFlow::Continue(next))
    }

    /// A legacy load. It gives nothing if the packet is too short.
    fn load_packet(
        &self,
        size: Size,
        index: Option<Reg>,
        offset: i32,
    ) -> Result<Option<u64>, FaultKind> {
        let has_loads = self.hook.has_legacy_loads() && self.machine.framing.is_some();
        if !has_loads || self.regs[Reg::R6] != address(Region::Context, 0, 0) {
            return Err(FaultKind::Forbidden(Region::Context));
        }
        let start = offset.wrapping_add(index.map_or(0, |reg| self.regs[reg] as i32));
        Ok(self.machine.skb.load(&self.machine.packet, start, size))
    }

    fn operand(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Reg(reg) => self.regs[reg],
            Operand::Imm(imm) => i64::from(imm) as u64,
        }
    }

    /// An operand that goes into the heap.
    fn number(&self, operand: Operand) -> Result<u64, FaultKind> {
        if self.is_pointer(operand) {
            Err(FaultKind::PointerInHeap)
        } else {
            Ok(self.operand(operand))
        }
    }

    fn locate(&self, address: Address) -> u64 {
        self.regs[address.base].wrapping_add_signed(address.offset.into())
    }

    fn wide(&mut self, dst: Reg, value: Wide) -> Result<u64, FaultKind> {
        match value {
            Wide::Const(number) => Ok(number),
            Wide::Map(id) if self.machine.maps.get(id).is_none() => Err(FaultKind::BadMap(id)),
            Wide::Map(id) => Ok(address(Region::Map, id.0, 0)),
            Wide::MapValue(id, offset) => Ok(self.only_value(id)? + u64::from(offset)),
            Wide::Function(function) => Ok(address(Region::Function, function.0, 0)),
            // The tail call that follows enters the same program.
            Wide::Replaced(..) => Ok(1),
            Wide::Extern(_) => Err(Lacking::Insn(Insn::Set { dst, value }).into()),
        }
    }

    fn only_value(&mut self, id: MapId) -> Result<u64, FaultKind> {
        let map = self.machine.usable_map(id).ok_or(FaultKind::BadMap(id))??;
        if map.def().map_type != MapType::ARRAY || map.def().max_entries != 1 {
            return Err(FaultKind::BadMap(id));
        }
        Ok(self.memory.grant_value(map.address(0), id, map.def()))
    }

    pub(super) fn bytes(
        &mut self,
        address: u64,
        size: Size,
        access: Access,
    ) -> Result<&mut [u8], FaultKind> {
        let host = self.memory.resolve(self.machine, address, size.bytes().into(), access)?;
        // SAFETY: `resolve` found the bytes, and nothing else reaches them while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(host, size.bytes() as usize) })
    }

    fn atomic(
        &mut self,
        op: AtomicOp,
        width: Width,
        at: Address,
        src: Reg,
    ) -> Result<(), FaultKind> {
        let (operand, r0) = (self.regs[src], self.regs[Reg::R0]);
        let bytes = if self.reaches_heap(at.base) {
            self.number(Operand::Reg(src))?;
            self.heap_bytes(self.aligned(self.locate(at), width.size()), width.size())?
        } else {
            self.bytes(self.locate(at), width.size(), Access::ReadWrite)?
        };
        if !bytes.as_ptr().addr().is_multiple_of(bytes.len()) {
            return Err(FaultKind::Misaligned);
        }
        let old = read(bytes);
        write(bytes, eval::atomic(op, width, old, operand, r0));
        if let Some(reg) = op.result(src) {
            self.regs[reg] = old;
        }
        Ok(())
    }
}
