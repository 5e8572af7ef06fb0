//! The checking interpreter. It runs any bytecode, verified or not, and stops at the first step
//! that would be unsafe in the kernel.

mod arguments;
mod call;
mod fields;
mod frames;
mod loan;
mod memory;
mod resident;
mod results;
mod script;

use std::ops::{ControlFlow, Index, IndexMut};
use std::time::{Duration, Instant};

use kopsc_elf::{Extern, KernelLink, Object, Program};
use kopsc_isa::{
    Address, AtomicOp, Code, ExternId, FuncId, IdVec, Insn, InsnId, MapId, Operand, Reg, RegSet,
    Size, Wide, Width, eval,
};
use kopsc_platform::{Access, Hook, MapType, ProgramType};
use kopsc_scenario::{Outcome, Scenario};

use self::fields::Context;
use self::frames::Caller;
use self::memory::{Memory, address};
use self::script::{Script, Turns};
use crate::{Ending, Error, Fault, FaultKind, Lacking, Machine, Region, Timed};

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
    name: String,
    code: Code,
    hook: Hook,
    step_limit: u64,
    is_strict: bool,
    script: Script,
    target: String,
    externs: IdVec<ExternId, Extern>,
    /// The shape of the maps in each map of maps.
    inner_maps: IdVec<MapId, Option<MapId>>,
    kernel: KernelLink,
}

impl Interpreter {
    /// How many instructions one run may execute, unless it is given another limit.
    pub const STEP_LIMIT: u64 = 1 << 30;

    /// Decodes a program that needs nothing of the kernel but what a [`Machine`] has.
    pub fn new(program: &Program) -> Result<Self, Error> {
        Self::with_scenario(&Object::default(), program, &Scenario::default())
    }

    /// Decodes a program of any type. Each run starts with the scenario's context and calls. Its
    /// packet and its maps are for the [`Machine`].
    pub fn with_scenario(
        object: &Object,
        program: &Program,
        scenario: &Scenario,
    ) -> Result<Self, Error> {
        let hook = program.hook.filter(|hook| hook.program_type != ProgramType::Ext);
        let hook = hook.ok_or_else(|| Lacking::Section(program.section.clone()))?;
        Ok(Self {
            name: program.name.clone(),
            code: program.code()?,
            hook,
            step_limit: Self::STEP_LIMIT,
            is_strict: false,
            script: Script::new(object, program, hook, scenario)?,
            target: program.target.clone(),
            externs: object.externs.clone(),
            inner_maps: object.maps.values().iter().map(|map| map.inner).collect(),
            kernel: object.kernel.clone(),
        })
    }

    /// Runs a rewriting of the program in its place.
    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// Makes two more things faults: to read a register that was not written, and to end while
    /// holding a reference, a record or a lock.
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Sets how many instructions one run may execute.
    pub fn with_step_limit(self, step_limit: u64) -> Self {
        Self { step_limit, ..self }
    }

    /// Runs the program on the machine's packet, and returns all of `r0`.
    pub fn run(&self, machine: &mut Machine) -> Result<u64, Fault> {
        self.observe(machine, |_, _| {})
    }

    /// As [`Image::repeat`](crate::Image::repeat).
    pub fn repeat(&self, machine: &mut Machine, count: u32) -> Result<Timed, Fault> {
        let (start, mut runs, mut ending) = (Instant::now(), 0, Ending::Returned);
        loop {
            let result = self.run(machine)?;
            match machine.ending() {
                Ending::Skipped => return Ok(Timed { result, elapsed: Duration::ZERO, runs }),
                Ending::Returned => machine.watch.ending = ending,
                cancelled => ending = cancelled,
            }
            runs += 1;
            if runs >= count || machine.is_stopped(&self.name) {
                return Ok(Timed { result, elapsed: start.elapsed(), runs });
            }
        }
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
            if self.is_strict {
                run.track_registers(at).map_err(|kind| Fault { at, kind })?;
            }
            match run.step(at).map_err(|kind| Fault { at, kind })? {
                ControlFlow::Continue(next) => at = next,
                ControlFlow::Break(()) => return run.finish(),
            }
        }
        Err(Fault { at, kind: FaultKind::StepLimit(self.step_limit) })
    }
}

/// The state of one run.
struct Run<'a> {
    program: &'a Interpreter,
    code: &'a Code,
    hook: Hook,
    machine: &'a mut Machine,
    regs: Registers,
    /// The registers that may be read. Only a strict run keeps it up.
    written: RegSet,
    memory: Memory,
    context: Context,
    turns: Turns<'a>,
    callers: Vec<Caller>,
    /// How often `may_goto` has fallen through in the current call.
    rounds: u64,
    /// The address of the spin lock that is held.
    lock: Option<u64>,
}

impl<'a> Run<'a> {
    fn new(program: &'a Interpreter, machine: &'a mut Machine) -> Result<Self, FaultKind> {
        let (mut regs, mut memory) = (Registers::default(), Memory::default());
        regs[Reg::ARGS[0]] = address(Region::Context, 0, 0);
        regs[Reg::FP] = memory.enter()?;
        memory.is_packet_read_only = program.hook.packet() != Some(Access::ReadWrite);
        machine.begin();
        Ok(Self {
            program,
            code: &program.code,
            hook: program.hook,
            machine,
            regs,
            written: RegSet::from_iter([Reg::ARGS[0], Reg::FP]),
            memory,
            context: Context::new(&program.script),
            turns: Turns::new(&program.script),
            callers: Vec::new(),
            rounds: 0,
            lock: None,
        })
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

    fn ensure_written(&self, regs: RegSet) -> Result<(), FaultKind> {
        let unset = regs.without(self.written);
        if !self.program.is_strict || unset == RegSet::NONE {
            return Ok(());
        }
        Reg::all().find(|&reg| unset.contains(reg)).map(FaultKind::Unset).map_or(Ok(()), Err)
    }

    fn finish(&self) -> Result<u64, Fault> {
        match self.memory.held.values().min().filter(|_| self.program.is_strict) {
            Some(&(at, what)) => Err(Fault { at, kind: FaultKind::Leaked(what) }),
            None => Ok(self.regs[Reg::R0]),
        }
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
                self.store(self.locate(address), size, self.operand(src))?;
            }
            Insn::Atomic { op, width, address, src } => self.atomic(op, width, address, src)?,
            Insn::Jump { target } => next = target,
            Insn::Branch { cond, width, lhs, rhs, target } => {
                if eval::compare(cond, width, self.regs[lhs], self.operand(rhs)) {
                    next = target;
                }
            }
            Insn::MayGoto { target } if self.rounds == Outcome::MAX_ROUNDS => next = target,
            Insn::MayGoto { .. } => self.rounds += 1,
            Insn::CallHelper(id) => next = self.call_helper(at, id)?,
            Insn::CallKernel(id) => next = self.call_kernel(at, id)?,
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
        if !self.hook.has_legacy_loads() || self.regs[Reg::R6] != address(Region::Context, 0, 0) {
            return Err(FaultKind::Forbidden(Region::Context));
        }
        let start = offset.wrapping_add(index.map_or(0, |reg| self.regs[reg] as i32));
        let start = usize::try_from(start)
            .map_err(|_| Lacking::Model("a legacy load at a negative offset".into()))?;
        let bytes = self.machine.packet().get(start..start + size.bytes() as usize);
        Ok(bytes.map(|bytes| read(bytes).swap_bytes() >> (64 - size.bits())))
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
            Wide::Function(function) => Ok(address(Region::Function, function.0, 0)),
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

    fn bytes(&mut self, address: u64, size: Size, access: Access) -> Result<&mut [u8], FaultKind> {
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
