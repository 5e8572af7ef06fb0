//! What each instruction requires of a state, and what it does to it. All strategies share this.

mod alu;
mod branch;
mod helper;
mod load_store;
mod memory;

use kopsc_elf::Unlinked;
use kopsc_isa::{FuncId, Insn, InsnId, Operand, Reg, Unmodelled, Wide};

pub(crate) use self::branch::Comparison;
use crate::state::{Names, Number, Pointer, Region, State, Value};
use crate::subject::Subject;
use crate::{ErrorCode, Facts, Finding};

type Result<T> = std::result::Result<T, Finding>;

/// One visit to one instruction.
pub(crate) struct Step<'a> {
    pub subject: &'a Subject<'a>,
    pub facts: &'a mut Facts,
    pub names: &'a mut Names,
    pub state: &'a mut State,
    pub at: InsnId,
}

impl Step<'_> {
    /// Runs an instruction that goes on to the next.
    pub fn execute(&mut self) -> Result<()> {
        match self.subject.code[self.at] {
            Insn::Alu { op, width, dst, src } => self.alu(op, width, dst, src),
            Insn::Unary { op, dst, src } => self.unary(op, dst, src),
            Insn::Set { dst, value } => self.wide(value).map(|value| self.state[dst] = value),
            Insn::Filler => Ok(()),
            Insn::Load { size, signed, dst, address } => self.load(size, signed, dst, address),
            Insn::Store { size, address, src } => self.store(size, address, src),
            Insn::Atomic { op, width, address, src } => self.atomic(op, width, address, src),
            Insn::CallHelper(id) => self.call_helper(id),
            insn @ (Insn::LoadPacket { .. } | Insn::MayGoto { .. } | Insn::CallKernel(_)) => {
                Err(Finding::unsupported(self.at, insn))
            }
            Insn::Unmodelled(what) => Err(self.unmodelled(what)),
            Insn::Jump { .. } | Insn::Branch { .. } | Insn::CallLocal(_) | Insn::Exit => {
                unreachable!("the engine runs control flow")
            }
        }
    }

    /// Checks a return. A function may return anything or nothing; a program must give a number
    /// and hold nothing.
    pub fn exit(&mut self) -> Result<()> {
        self.see_pointers([&self.state[Reg::R0].clone(), &Value::Unset]);
        if self.state.depth() > 0 {
            return Ok(());
        }
        if let Some(held) = self.state.held.first() {
            let (message, help) = match held.is_lock() {
                true => (
                    "this lock is not released on every path",
                    "call `bpf_spin_unlock` before each return",
                ),
                false => (
                    "this ring-buffer record is not given back on every path",
                    "call `bpf_ringbuf_submit` or `bpf_ringbuf_discard` before each return",
                ),
            };
            let finding = Finding::new(ErrorCode::Leak, held.since, message);
            return Err(finding
                .note(self.at, "the program returns here and still holds it")
                .help(help));
        }
        match self.state[Reg::R0] {
            Value::Unset => {
                Err(self.error(ErrorCode::Unset, "the program may return without a value"))
            }
            _ => Ok(()),
        }
    }

    fn error(&self, code: ErrorCode, message: impl Into<String>) -> Finding {
        Finding::new(code, self.at, message)
    }

    fn function(&self) -> FuncId {
        self.state.frames[self.state.depth()].function
    }

    fn read(&self, reg: Reg) -> Result<Value> {
        match self.state[reg] {
            Value::Unset => {
                Err(self.error(ErrorCode::Unset, format!("{reg} may be read before it is written")))
            }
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
        self.facts.insns[self.at].pointers.see(values.map(|value| value.pointer().is_some()));
    }

    fn wide(&self, value: Wide) -> Result<Value> {
        let (id, offset) = match value {
            Wide::Const(value) => return Ok(Value::constant(value)),
            Wide::Map(id) => (id, None),
            Wide::MapValue(id, offset) => (id, Some(offset)),
            Wide::Extern(_) | Wide::Function(_) => {
                return Err(Finding::unsupported(self.at, self.subject.code[self.at]));
            }
        };
        // Only global data has a value at a fixed address, and native code has no map for it.
        let map =
            self.subject.object.maps.get(id).filter(|map| map.data.is_some() == offset.is_some());
        map.ok_or_else(|| {
            self.error(ErrorCode::Undefined, format!("the object has no such map {id}"))
        })?;
        let region = if offset.is_some() { Region::Value(id) } else { Region::Map(id) };
        Ok(Value::Pointer(Pointer::to(
            region,
            Number::constant(offset.unwrap_or(0).into()),
            self.at,
        )))
    }

    fn unmodelled(&self, what: Unmodelled) -> Finding {
        match self.subject.program.unlinked.get(&self.at) {
            Some(Unlinked::Undefined(name)) => self
                .error(ErrorCode::Undefined, format!("`{name}` is not defined"))
                .help("define it, or link in the object that does with `bpftool gen object`"),
            Some(Unlinked::Unsupported(what)) => Finding::unsupported(self.at, what),
            Some(Unlinked::Missing { message, help }) => {
                self.error(ErrorCode::Undefined, message.clone()).help(help.clone())
            }
            None => Finding::unsupported(self.at, what),
        }
    }
}
