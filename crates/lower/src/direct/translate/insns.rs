//! The operations of single instructions.

use kopsc_isa::{Address, AluOp, FuncId, Insn, MapId, Operand, Reg, Size, Wide, Width};
use kopsc_platform::{Import, MissingField};
use kopsc_verifier::Memory;

use super::{Definition, TEMPORARY, Translator, binary};
use crate::direct::{Callee, End, Op, Place, facts};
use crate::{field_formula, replaced};

impl Translator<'_> {
    pub(super) fn instruction(&mut self, insn: Insn) -> Result<(), MissingField> {
        if let Some(formula) = field_formula(self.program, self.at, self.unit.layouts)? {
            self.field(insn, &formula);
            return Ok(());
        }
        let facts = self.facts(self.at);
        let op = match insn {
            Insn::Alu { op, width, dst, src } => self.alu(op, width, dst, src),
            Insn::Unary { op, dst, src } => {
                facts::unary(op, dst, self.value(src), facts.possible[0])
            }
            Insn::Set { dst, value: Wide::Const(value) } => Op::Const { dst, value },
            // Each call knows its callback, so all that matters is that this is not NULL.
            Insn::Set { dst, value: Wide::Function(_) } => Op::Const { dst, value: u64::MAX },
            Insn::Set { dst, value: Wide::Map(map) } => Op::Cell { dst, import: Import::Map(map) },
            Insn::Set { dst, value: Wide::MapValue(map, offset) } => self.global(dst, map, offset),
            Insn::Set { dst, value: Wide::Extern(id) } => {
                Op::Cell { dst, import: Import::Symbol(id) }
            }
            Insn::Set { dst, value: Wide::Replaced(map, key) } => {
                self.set_to(dst, &replaced(self.program.object(), map, key, self.unit.layouts)?);
                return Ok(());
            }
            Insn::Load { size, signed, dst, address } if facts.may_fault => Op::Probe {
                size,
                signed,
                dst,
                base: self.value(address.base),
                offset: address.offset,
            },
            Insn::Load { size, signed, dst, address } => {
                Op::Load { size, signed, dst, from: self.place(address, size) }
            }
            Insn::Store { size, address, src } => {
                Op::Store { size, to: self.place(address, size), src: self.operand(src) }
            }
            Insn::Atomic { op, width, address, src } => Op::Atomic {
                op,
                width,
                at: self.place(address, width.size()),
                src: self.value(src),
            },
            Insn::CallHelper(_) | Insn::CallKernel(_) => return self.call_helper(),
            Insn::LoadPacket { size, index, offset } => {
                return self.load_packet(size, index, offset);
            }
            Insn::CallLocal(callee) => {
                self.call_local(callee);
                return Ok(());
            }
            Insn::Jump { .. } | Insn::Branch { .. } | Insn::MayGoto { .. } | Insn::Exit => {
                let end = self.end(insn);
                self.close(end);
                return Ok(());
            }
            Insn::Filler | Insn::Unmodelled(_) => {
                unreachable!("`{insn}` is refused before it gets here")
            }
        };
        self.push(op);
        Ok(())
    }

    pub(super) fn local_call(&self, callee: FuncId) -> Op {
        let arguments = self.program.argument_count(callee);
        Op::Call { callee: Callee::Routine(self.unit.callees[&callee]), arguments }
    }

    pub(super) fn end(&mut self, insn: Insn) -> End {
        let facts = self.facts(self.at);
        match insn {
            Insn::Branch { cond, width, lhs, rhs, target } if facts.jumps && facts.falls => {
                let (cond, width) = facts::comparison(cond, width, rhs, facts);
                let (then, otherwise) = (self.edge(target), self.edge(self.at.next()));
                End::Branch {
                    cond,
                    width,
                    lhs: self.value(lhs),
                    rhs: self.operand(rhs),
                    then,
                    otherwise,
                }
            }
            Insn::Branch { .. } if facts.falls => End::Jump(self.edge(self.at.next())),
            Insn::Branch { target, .. } | Insn::Jump { target } => End::Jump(self.edge(target)),
            Insn::MayGoto { target } => self.may_goto(target),
            _ => self.leave(),
        }
    }

    /// A verdict must not look like the request for a tail call.
    pub(super) fn leave(&mut self) -> End {
        if !self.tails.sites.is_empty() {
            self.narrow_result();
        }
        End::Return
    }

    pub(super) fn narrow_result(&mut self) {
        self.push(Op::extend(Size::B4, false, Reg::R0, Reg::R0));
    }

    /// A register that holds the value of `reg`, and is not `r10`.
    pub(super) fn value(&mut self, reg: Reg) -> Reg {
        if reg != Reg::FP {
            return reg;
        }
        self.push(Op::FrameAddress { dst: TEMPORARY, offset: 0 });
        TEMPORARY
    }

    pub(super) fn operand(&mut self, operand: Operand) -> Operand {
        operand.reg().map_or(operand, |reg| Operand::Reg(self.value(reg)))
    }

    pub(super) fn place(&mut self, address: Address, size: Size) -> Place {
        match self.facts(self.at).memory.one() {
            Some(Memory::Heap) => self.heap_place(address, size, self.guard()),
            Some(Memory::Frame { offset, .. }) => Place::at(Reg::FP, offset),
            _ => address.into(),
        }
    }

    pub(super) fn alu(&mut self, op: AluOp, width: Width, dst: Reg, src: Operand) -> Op {
        if let (AluOp::Rsh | AluOp::Arsh, Operand::Imm(right)) = (op, src)
            && let Some(Definition { step, at, is_read: false }) = self.definitions[dst.index()]
            && let Insn::Alu { op: AluOp::Lsh, width: first, src: Operand::Imm(left), .. } =
                self.program.code()[at]
            && first == width
            && let Op::Binary { op: AluOp::Lsh, .. } = self.open_block().steps[step].op
            && let counts = [left, right].map(|count| count as u32 & (width.bits() - 1))
            && let Some(both) =
                facts::shift_pair(op, width, dst, counts, self.facts(at).possible[0])
        {
            self.open_block().steps[step].op = Op::copy(dst, dst);
            return both;
        }
        let constant = match src {
            Operand::Imm(imm) => Some(i64::from(imm) as u64),
            Operand::Reg(reg) => self.definitions[reg.index()].and_then(|definition| {
                let Op::Const { value, .. } = self.open_block().steps[definition.step].op else {
                    return None;
                };
                Some(value)
            }),
        };
        facts::alu(op, width, dst, self.operand(src), constant, self.facts(self.at))
    }

    /// An offset outside the data is added by code, since no relocation may reach that far.
    pub(super) fn global(&mut self, dst: Reg, map: MapId, offset: u32) -> Op {
        let start = match self.program.object().maps[map].constants() {
            Some(contents) => {
                let first = self.constants.start_of(map, contents);
                if offset as usize <= contents.len() {
                    return Op::ConstantAddress { dst, offset: first + offset };
                }
                Op::ConstantAddress { dst, offset: first }
            }
            None => Op::Cell { dst, import: Import::Storage(map) },
        };
        self.push(start);
        self.push(Op::Const { dst: TEMPORARY, value: offset.into() });
        binary(AluOp::Add, dst, dst, Operand::Reg(TEMPORARY))
    }
}
