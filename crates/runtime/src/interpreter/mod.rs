//! The checking interpreter. It runs any bytecode, verified or not, and stops at the first step
//! that would be unsafe in the kernel.

mod call;
mod memory;

use std::ops::{ControlFlow, Index, IndexMut};

use kopsc_elf::Program;
use kopsc_isa::{
    Address, AtomicOp, Code, FuncId, Insn, InsnId, MapId, Operand, Reg, Size, Wide, Width, eval,
};
use kopsc_platform::{Access, FieldValue, Hook, MapType};

use self::memory::{Memory, Pointer, address};
use crate::{Error, Fault, FaultKind, Lacking, Machine, Region, context};

/// What a call leaves in a register that may not be read. It is no address.
const GARBAGE: u64 = 0x0bad_c0de_0bad_c0de;

/// The eleven registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(pub [u64; Reg::COUNT]);

impl Index<Reg> for Registers {
    type Output = u64;

    fn index(&self, reg: Reg) -> &u64 {
        &self.0[reg.index()]
    }
}

impl IndexMut<Reg> for Registers {
    fn index_mut(&mut self, reg: Reg) -> &mut u64 {
        &mut self.0[reg.index()]
    }
}

/// One program, ready to be interpreted.
#[derive(Clone, Debug)]
pub struct Interpreter {
    code: Code,
    hook: Hook,
    step_limit: u64,
}

impl Interpreter {
    /// How many instructions one run may execute, unless it is given another limit.
    pub const STEP_LIMIT: u64 = 1 << 30;

    /// Decodes a program.
    pub fn new(program: &Program) -> Result<Self, Error> {
        let hook = program.hook.ok_or_else(|| Lacking::Section(program.section.clone()))?;
        Ok(Self { code: program.code()?, hook, step_limit: Self::STEP_LIMIT })
    }

    /// Sets how many instructions one run may execute.
    pub fn with_step_limit(self, step_limit: u64) -> Self {
        Self { step_limit, ..self }
    }

    /// Runs the program on the machine's packet, and returns all of `r0`.
    pub fn run(&self, machine: &mut Machine) -> Result<u64, Fault> {
        self.observe(machine, |_, _| {})
    }

    /// As [`run`](Self::run), and shows `observer` the registers before each instruction. It does
    /// not see the second slot of a wide load.
    pub fn observe(
        &self,
        machine: &mut Machine,
        mut observer: impl FnMut(InsnId, &Registers),
    ) -> Result<u64, Fault> {
        let mut at = self.code.functions()[FuncId::ENTRY].start;
        let mut run = Run::new(self, machine).map_err(|kind| Fault { at, kind })?;
        for _ in 0..self.step_limit {
            observer(at, &run.regs);
            match run.step(at).map_err(|kind| Fault { at, kind })? {
                ControlFlow::Continue(next) => at = next,
                ControlFlow::Break(()) => return Ok(run.regs[Reg::R0]),
            }
        }
        Err(Fault { at, kind: FaultKind::StepLimit(self.step_limit) })
    }
}

/// The state of one run.
struct Run<'a> {
    code: &'a Code,
    hook: Hook,
    machine: &'a mut Machine,
    regs: Registers,
    memory: Memory,
    /// Where each open call returns to, and its caller's registers.
    callers: Vec<(InsnId, Registers)>,
    /// The address of the spin lock that is held.
    lock: Option<u64>,
}

impl<'a> Run<'a> {
    fn new(program: &'a Interpreter, machine: &'a mut Machine) -> Result<Self, FaultKind> {
        let (mut regs, mut memory) = (Registers::default(), Memory::default());
        regs[Reg::ARGS[0]] = address(Region::Context, 0, 0);
        regs[Reg::FP] = memory.enter()?;
        machine.held = 0;
        let (code, hook) = (&program.code, program.hook);
        Ok(Self { code, hook, machine, regs, memory, callers: Vec::new(), lock: None })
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
                let value = self.load(self.locate(address), size, signed)?;
                self.regs[dst] = if signed { size.sign_extend(value) as u64 } else { value };
            }
            Insn::Store { size, address, src } => {
                let value = self.operand(src);
                write(self.bytes(self.locate(address), size, Access::Write)?, value);
            }
            Insn::Atomic { op, width, address, src } => self.atomic(op, width, address, src)?,
            Insn::Jump { target } => next = target,
            Insn::Branch { cond, width, lhs, rhs, target } => {
                if eval::compare(cond, width, self.regs[lhs], self.operand(rhs)) {
                    next = target;
                }
            }
            Insn::CallHelper(id) => self.call_helper(id)?,
            Insn::CallLocal(function) => {
                self.callers.push((next, self.regs));
                self.regs[Reg::FP] = self.memory.enter()?;
                next = self.code.functions()[function].start;
            }
            Insn::Exit => return Ok(self.exit()),
            insn @ (Insn::LoadPacket { .. }
            | Insn::MayGoto { .. }
            | Insn::CallKernel(_)
            | Insn::Unmodelled(_)) => return Err(Lacking::Insn(insn).into()),
        }
        Ok(ControlFlow::Continue(next))
    }

    fn exit(&mut self) -> ControlFlow<(), InsnId> {
        let Some((next, caller)) = self.callers.pop() else { return ControlFlow::Break(()) };
        let result = self.regs[Reg::R0];
        self.regs = caller;
        self.regs[Reg::R0] = result;
        self.spoil_arguments();
        self.memory.leave();
        ControlFlow::Continue(next)
    }

    fn spoil_arguments(&mut self) {
        for reg in Reg::ARGS {
            self.regs[reg] = GARBAGE;
        }
    }

    fn operand(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Reg(reg) => self.regs[reg],
            Operand::Imm(imm) => i64::from(imm) as u64,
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
            Wide::Extern(_) | Wide::Function(_) => {
                Err(Lacking::Insn(Insn::Set { dst, value }).into())
            }
        }
    }

    fn only_value(&mut self, id: MapId) -> Result<u64, FaultKind> {
        let map = self.machine.usable_map(id).ok_or(FaultKind::BadMap(id))??;
        if map.def().map_type != MapType::ARRAY || map.def().max_entries != 1 {
            return Err(FaultKind::BadMap(id));
        }
        Ok(self.memory.grant_value(map.address(0), id, map.def()))
    }

    fn bytes(&mut self, address: u64, size: Size, access: Access) -> Result<&mut [u8], FaultKind> {
        let host = self.memory.resolve(self.machine, address, size.bytes().into(), access)?;
        // SAFETY: `resolve` found the bytes, and nothing else reaches them while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(host, size.bytes() as usize) })
    }

    fn load(&mut self, address: u64, size: Size, signed: bool) -> Result<u64, FaultKind> {
        let Some(Pointer { region: Region::Context, number: 0, offset }) = Pointer::of(address)
        else {
            return self.bytes(address, size, Access::Read).map(|bytes| read(bytes));
        };
        let mut fields = self.hook.context().fields.iter().filter(|_| self.hook.is_native());
        let field = fields.find(|field| i64::from(field.offset) == offset && field.size == size);
        match field.filter(|field| field.exists_on(self.hook)) {
            Some(field) if field.value == FieldValue::Number => {
                Ok(context::number(field.path).into())
            }
            Some(field) if !signed => Ok(self.memory.packet_pointer(self.machine, field.value)),
            _ => Err(FaultKind::Forbidden(Region::Context)),
        }
    }

    fn atomic(
        &mut self,
        op: AtomicOp,
        width: Width,
        at: Address,
        src: Reg,
    ) -> Result<(), FaultKind> {
        let (operand, r0) = (self.regs[src], self.regs[Reg::R0]);
        let bytes = self.bytes(self.locate(at), width.size(), Access::ReadWrite)?;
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

fn read(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn write(bytes: &mut [u8], value: u64) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}
