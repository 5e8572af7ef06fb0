//! What each instruction requires of a state, and what it does to it. All strategies share this.

mod alu;
mod bounds;
mod branch;
mod call;
mod derive;
mod describe;
mod exit;
mod fields;
mod heap;
mod load_store;
mod memory;
mod recover;
mod scope;
mod taint;

use kopsc_elf::{Extern, Unlinked};
use kopsc_isa::{ExternId, FuncId, Insn, InsnId, MapId, Operand, Reg, Unmodelled, Wide};
use kopsc_platform::typed::Trust;

pub(crate) use self::branch::Comparison;
pub(crate) use self::call::{Given, Round};
pub(crate) use self::scope::{Deferred, Effects, Scope};
use crate::state::{Names, Number, Pointer, Region, Slice, State, Value};
use crate::subject::Subject;
use crate::{ErrorCode, Facts, Finding};

type Result<T> = std::result::Result<T, Finding>;

/// Where the paths go from an instruction that does not jump.
pub(crate) enum Next {
    Instruction,
    /// Some go on to the next instruction in this state instead.
    Twice(Box<State>),
    /// Some return from the function in this state instead.
    OrReturn(Box<State>),
    Nothing,
}

/// One visit to one instruction.
pub(crate) struct Step<'a> {
    pub subject: &'a Subject<'a>,
    pub facts: &'a mut Facts,
    pub names: &'a mut Names,
    pub scope: &'a mut Scope,
    pub state: &'a mut State,
    pub at: InsnId,
}

pub(crate) fn unset(at: InsnId, reg: Reg) -> Finding {
    Finding::new(ErrorCode::Unset, at, format!("{reg} may be read before it is written"))
        .about(at, reg)
        .help(
            "give the variable a value on every path, and pass every argument that the call takes",
        )
}

impl Step<'_> {
    /// Runs an instruction that does not jump.
    pub fn execute(&mut self) -> Result<Next> {
        match self.subject.code[self.at] {
            Insn::Alu { op, width, dst, src } => self.alu(op, width, dst, src)?,
            Insn::Unary { op, dst, src } => self.unary(op, dst, src)?,
            Insn::Set { dst, value } => self.state[dst] = self.wide(value)?,
            Insn::Filler => {}
            Insn::Load { size, signed, dst, address } => {
                self.load(size, signed, dst, address)
                    .map_err(|f| f.about(self.at, address.base))?;
            }
            Insn::Store { size, address, src } => {
                self.store(size, address, src).map_err(|f| f.about(self.at, address.base))?;
            }
            Insn::Atomic { op, width, address, src } => {
                self.atomic(op, width, address, src).map_err(|f| f.about(self.at, address.base))?;
            }
            Insn::LoadPacket { size, index, .. } => return self.load_packet(size, index),
            Insn::CallHelper(_) | Insn::CallKernel(_) => return self.call(),
            Insn::Unmodelled(what) => return Err(self.unmodelled(what)),
            Insn::Jump { .. }
            | Insn::Branch { .. }
            | Insn::MayGoto { .. }
            | Insn::CallLocal(_)
            | Insn::Exit => unreachable!("the engine runs control flow"),
        }
        Ok(Next::Instruction)
    }

    fn error(&self, code: ErrorCode, message: impl Into<String>) -> Finding {
        Finding::new(code, self.at, message)
    }

    fn function(&self) -> FuncId {
        self.state.frames[self.state.depth()].function
    }

    fn read(&self, reg: Reg) -> Result<Value> {
        match self.state[reg] {
            Value::Unset => Err(unset(self.at, reg)),
            value => Ok(value),
        }
    }

    /// As [`read`](Self::read), for a value that is about to be copied or compared.
    fn read_shared(&mut self, operand: Operand) -> Result<Value> {
        match operand {
            Operand::Reg(reg) => self.read(reg).map(|_| self.state.share(reg, self.names)),
            Operand::Imm(_) => self.operand(operand),
        }
    }

    fn operand(&self, operand: Operand) -> Result<Value> {
        match operand {
            Operand::Reg(reg) => self.read(reg),
            Operand::Imm(imm) => Ok(Value::constant(i64::from(imm) as u64)),
        }
    }

    fn see_pointers(&mut self, values: [&Value; 2]) {
        self.facts.insns[self.at].pointers.see(values.map(Value::is_address));
    }

    fn see_bits(&mut self, operands: &[&Value]) {
        for (possible, value) in self.facts.insns[self.at].possible.iter_mut().zip(operands) {
            *possible |= value.bits().scalar.bits().possible();
        }
    }

    fn wide(&mut self, value: Wide) -> Result<Value> {
        let (region, offset) = match value {
            Wide::Const(value) => return Ok(Value::constant(value)),
            Wide::Extern(id) => return self.external(id),
            Wide::Replaced(id, _) => {
                return self.usable_map(id, false).map(|_| Value::Number(Number::ANY));
            }
            Wide::Function(function) => (Region::Function(function), 0),
            Wide::Map(id) => (Region::Map(self.usable_map(id, false)?), 0),
            Wide::MapValue(id, offset) => (Region::Value(self.usable_map(id, true)?), offset),
        };
        Ok(Value::Pointer(Pointer::to(region, Number::constant(offset.into()), self.at)))
    }

    /// Only global data has a value at a fixed address, and native code has no map for it.
    fn usable_map(&self, id: MapId, is_data: bool) -> Result<MapId> {
        let map = self.subject.object.maps.get(id);
        let map = map.filter(|map| map.data.is_some() == is_data && !map.is_template);
        let map = map.ok_or_else(|| {
            self.error(ErrorCode::Undefined, format!("the object has no such map {id}"))
        })?;
        let refusal =
            |code, why: &str| self.error(code, format!("cannot use `{}`: {why}", map.name));
        map.fields.as_ref().map_err(|why| {
            refusal(ErrorCode::Managed, why)
                .help("change the type of its value, which the kernel would refuse")
        })?;
        let allowed = self.hook().may_use_map(map.def.map_type);
        allowed.map(|()| id).map_err(|why| refusal(ErrorCode::Forbidden, why))
    }

    fn external(&mut self, id: ExternId) -> Result<Value> {
        let (ty, per_cpu) = match self.subject.object.externs.get(id) {
            Some(&Extern::Variable { ty, per_cpu, .. }) => (ty, per_cpu),
            Some(Extern::Function(_)) => {
                return Ok(self.new_pointer(Region::Slice(Slice::plain(0, false)), false));
            }
            Some(Extern::Address { .. }) => return Ok(self.of_kernel(Value::Number(Number::ANY))),
            None => {
                return Err(
                    self.error(ErrorCode::Undefined, format!("the object has no extern {id}"))
                );
            }
        };
        let btf = self.subject.types.btf();
        let region = match (btf.strip(ty), btf.size_of(ty).unwrap_or(0)) {
            (Ok((ty, kind)), _) if kind.is_record() => {
                Region::Kernel { ty, trust: if per_cpu { Trust::PerCpu } else { Trust::Walked } }
            }
            (_, size) if per_cpu => Region::PerCpu(size),
            (_, size) => Region::Slice(Slice::plain(size, false)),
        };
        Ok(self.new_pointer(region, false))
    }

    fn trap(&self) -> Finding {
        self.error(
            ErrorCode::Missing,
            "this may reach a trap, and Linux 6.12 has no kfunc `__bpf_trap`",
        )
        .because_of("trap")
        .help(format!("return instead{}", crate::engine::OFFER_FOR_TRAP))
    }

    fn unmodelled(&self, what: Unmodelled) -> Finding {
        match self.subject.program.unlinked.get(&self.at) {
            Some(Unlinked::Trap) => self.trap(),
            Some(Unlinked::Undefined(name)) => self
                .error(ErrorCode::Undefined, format!("`{name}` is not defined"))
                .because_of(name)
                .help("define it, or link in the object that does with `bpftool gen object`"),
            Some(Unlinked::Unsupported(what)) => Finding::unsupported(self.at, what),
            Some(Unlinked::Missing { message, help }) => self
                .error(ErrorCode::Missing, message.clone())
                .because_of(message)
                .help(help.clone()),
            None if what == Unmodelled::IndirectCall => Finding::unsupported(self.at, what).help(
                "build with `-O2`, without which even a helper is called through a register, and call no function pointer",
            ),
            None => Finding::unsupported(self.at, what),
        }
    }
}
