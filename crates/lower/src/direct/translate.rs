//! From the lowered bytecode of one function, with its facts, to blocks of operations.

use std::collections::HashMap;

use kopsc_isa::{
    Address, AluOp, BlockId, Cond, FuncId, Insn, InsnId, MapId, Operand, Reg, RegSet, Size, Wide,
    Width,
};
use kopsc_platform::{ContextField, Cpu, FieldValue, Import, Layouts, MissingField, Storage};
use kopsc_recognizer::{Bulk, Contents, EInsn, Recognized, Region, Transfer};
use kopsc_verifier::{InsnFacts, Memory, Verified};

use super::graph::{self, Blocks};
use super::{Block, Callee, Constants, End, Op, Place, Source, Step, facts};
use crate::HelperCall;

/// Holds the value of `r10` for one operation.
const TEMPORARY: Reg = Reg::spare(0);
/// The most steps between an array lookup and the test of its result that are copied to skip it.
const MAX_COPIED: usize = 4;

/// One function, and what it is compiled against.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub recognized: &'a Recognized<'a>,
    pub function: FuncId,
    pub layouts: &'a Layouts,
    /// The routine of each function of the program.
    pub callees: &'a HashMap<FuncId, usize>,
}

/// The last write of a register in the open block.
#[derive(Clone, Copy)]
struct Definition {
    step: usize,
    at: InsnId,
    is_read: bool,
}

/// An array lookup's two outcomes, which both lead to the rest of its block.
struct Lookup {
    present: BlockId,
    absent: BlockId,
    rest: BlockId,
}

struct Translator<'a> {
    unit: Unit<'a>,
    program: &'a Verified<'a>,
    constants: &'a mut Constants,
    blocks: Blocks,
    /// The block that starts at an instruction.
    labels: HashMap<InsnId, BlockId>,
    /// The blocks that have been opened. The last is being filled.
    order: Vec<BlockId>,
    lookups: Vec<Lookup>,
    definitions: [Option<Definition>; Reg::COUNT],
    at: InsnId,
}

pub(super) fn translate(
    unit: Unit,
    cpu: Cpu,
    constants: &mut Constants,
) -> Result<Blocks, MissingField> {
    let program = unit.recognized.lowered();
    let flow = program.flow(unit.function);
    let mut blocks = Blocks::from(vec![Block::empty(0)]);
    let label = |(id, block): (BlockId, &kopsc_isa::Block)| {
        (block.first, blocks.push(Block::empty(flow.loops_around(id).count() as u32)))
    };
    let labels = flow.blocks.iter().map(label).collect();
    let function = program.code().functions()[unit.function];
    let mut translator = Translator {
        unit,
        program,
        constants,
        blocks,
        labels,
        order: vec![graph::ENTRY],
        lookups: Vec::new(),
        definitions: [None; Reg::COUNT],
        at: function.start,
    };
    translator.zero_frame();
    translator.body(function.end, cpu)?;
    Ok(translator.finish())
}

impl<'a> Translator<'a> {
    fn facts(&self, at: InsnId) -> &'a InsnFacts {
        &self.program.facts().insns[at]
    }

    fn open_block(&mut self) -> &mut Block {
        &mut self.blocks[*self.order.last().expect("the entry is opened first")]
    }

    fn open(&mut self, block: BlockId) {
        self.order.push(block);
        self.definitions = [None; Reg::COUNT];
    }

    fn close(&mut self, end: End) {
        let origin = self.unit.recognized.origin(self.at);
        let block = self.open_block();
        (block.end, block.end_origin) = (end, Some(origin));
    }

    fn push(&mut self, op: Op) {
        let origin = Some(self.unit.recognized.origin(self.at));
        let steps = &mut self.open_block().steps;
        steps.push(Step { op, origin, live: RegSet::NONE });
        let definition = Definition { step: steps.len() - 1, at: self.at, is_read: false };
        for reg in op.reads().intersection(RegSet::ALL).iter() {
            self.definitions[reg.index()].iter_mut().for_each(|last| last.is_read = true);
        }
        if matches!(op, Op::Call { .. }) {
            Reg::ARGS.into_iter().for_each(|reg| self.definitions[reg.index()] = None);
        }
        for reg in op.results().intersection(RegSet::ALL).iter() {
            self.definitions[reg.index()] = Some(definition);
        }
    }

    /// What may be read before it is written starts as zero, as it does at the other levels.
    fn zero_frame(&mut self) {
        for run in self.program.facts().frames[self.unit.function].read_first.runs() {
            let (start, end) = (run.start & !7, (run.end + 7) & !7);
            let op = match (end - start) as u32 {
                8 => Op::Store {
                    size: Size::B8,
                    to: Place::at(Reg::FP, start),
                    src: Operand::Imm(0),
                },
                bytes => {
                    let to = Address { base: Reg::FP, offset: start as i16 };
                    Op::EInsn(EInsn::Bulk(Bulk { to, contents: Contents::Fill(0), bytes }))
                }
            };
            self.open_block().steps.push(Step { op, origin: None, live: RegSet::NONE });
        }
    }

    /// A block that is left open returns. Nothing arrives there, but it must not run on.
    fn body(&mut self, end: InsnId, cpu: Cpu) -> Result<(), MissingField> {
        let mut falls = true;
        while self.at < end {
            let at = self.at;
            if let Some(&block) = self.labels.get(&at) {
                if falls {
                    self.open_block().end = End::Jump(block);
                }
                self.open(block);
            }
            let region = self.unit.recognized.region_at(at);
            let emitted = region.and_then(|region| Some((self.emit_of(region, cpu)?, region.end)));
            let insn = self.program.code()[at];
            (falls, self.at) = match emitted {
                Some((op, after)) => {
                    self.push(op);
                    (true, after)
                }
                None if insn == Insn::Filler => (falls, at.next()),
                None if !self.facts(at).reached => (false, at.next()),
                None => {
                    self.instruction(insn)?;
                    (insn.falls_through() && insn.target().is_none(), at.next())
                }
            };
        }
        Ok(())
    }

    /// The one operation for a region, unless its proof sequence must run or is simpler.
    fn emit_of(&self, region: Region, cpu: Cpu) -> Option<Op> {
        region.einsn.has_emit(cpu).then_some(())?;
        let op = match region.einsn {
            EInsn::Wide(wide) if !wide.big_endian => {
                let (size, place) = (wide.size, wide.address.into());
                match wide.transfer {
                    Transfer::Load => Op::Load { size, signed: false, dst: wide.reg, from: place },
                    Transfer::Store => Op::Store { size, to: place, src: Operand::Reg(wide.reg) },
                }
            }
            einsn => Op::EInsn(einsn),
        };
        // For loads and for stores, the offset from `r10` that their base has, if it is fixed.
        let mut bases = [None; 2];
        for at in (region.start.0..region.end.0).map(InsnId) {
            let facts = self.facts(at);
            let (address, is_store) = match self.program.code()[at] {
                Insn::Filler => continue,
                _ if !facts.reached => return None,
                Insn::Branch { .. } if !(facts.jumps && facts.falls) => return None,
                Insn::Load { address, .. } => (address, false),
                Insn::Store { address, .. } => (address, true),
                _ => continue,
            };
            let base = match facts.memory.one() {
                Some(Memory::Context(_)) => return None,
                Some(Memory::Frame { offset, .. }) => Some(offset - i32::from(address.offset)),
                _ => None,
            };
            (*bases[usize::from(is_store)].get_or_insert(base) == base).then_some(())?;
        }
        op.accesses()
            .all(|access| access.bytes != 0 || access.place.base != Reg::FP)
            .then_some(())?;
        op.map_places(|access| match bases[usize::from(access.writes)].flatten() {
            Some(base) => Place::at(Reg::FP, base + access.place.offset),
            None => access.place,
        })
    }

    fn instruction(&mut self, insn: Insn) -> Result<(), MissingField> {
        let facts = self.facts(self.at);
        let op = match insn {
            Insn::Alu { op, width, dst, src } => self.alu(op, width, dst, src),
            Insn::Unary { op, dst, src } => {
                facts::unary(op, dst, self.value(src), facts.possible[0])
            }
            Insn::Set { dst, value: Wide::Const(value) } => Op::Const { dst, value },
            Insn::Set { dst, value: Wide::Map(map) } => Op::Cell { dst, import: Import::Map(map) },
            Insn::Set { dst, value: Wide::MapValue(map, offset) } => self.global(dst, map, offset),
            Insn::Load { size, signed, dst, address } => match facts.memory.one() {
                Some(Memory::Context(field)) => {
                    return self.context_field(field, signed, dst, address);
                }
                _ => Op::Load { size, signed, dst, from: self.place(address) },
            },
            Insn::Store { size, address, src } => {
                Op::Store { size, to: self.place(address), src: self.operand(src) }
            }
            Insn::Atomic { op, width, address, src } => {
                Op::Atomic { op, width, at: self.place(address), src: self.value(src) }
            }
            Insn::CallHelper(id) => match HelperCall::new(self.program, self.at, id) {
                HelperCall::ArrayLookup { map, storage } => {
                    self.array_lookup(map, storage);
                    return Ok(());
                }
                HelperCall::Call { import, helper } => {
                    Op::Call { callee: Callee::Import(import), arguments: helper.args.len() }
                }
            },
            Insn::CallLocal(callee) => Op::Call {
                callee: Callee::Routine(self.unit.callees[&callee]),
                arguments: self.program.argument_count(callee),
            },
            Insn::Jump { .. } | Insn::Branch { .. } | Insn::Exit => {
                let end = self.end(insn);
                self.close(end);
                return Ok(());
            }
            Insn::Set { value: Wide::Extern(_) | Wide::Function(_), .. }
            | Insn::Filler
            | Insn::LoadPacket { .. }
            | Insn::MayGoto { .. }
            | Insn::CallKernel(_)
            | Insn::Unmodelled(_) => unreachable!("`{insn}` is refused before it gets here"),
        };
        self.push(op);
        Ok(())
    }

    fn end(&mut self, insn: Insn) -> End {
        let facts = self.facts(self.at);
        match insn {
            Insn::Branch { cond, width, lhs, rhs, target } if facts.jumps && facts.falls => {
                let (cond, width) = facts::comparison(cond, width, rhs, facts);
                let (then, otherwise) = (self.labels[&target], self.labels[&self.at.next()]);
                End::Branch {
                    cond,
                    width,
                    lhs: self.value(lhs),
                    rhs: self.operand(rhs),
                    then,
                    otherwise,
                }
            }
            Insn::Branch { .. } if facts.falls => End::Jump(self.labels[&self.at.next()]),
            Insn::Branch { target, .. } | Insn::Jump { target } => End::Jump(self.labels[&target]),
            _ => End::Return,
        }
    }

    /// A register that holds the value of `reg`, and is not `r10`.
    fn value(&mut self, reg: Reg) -> Reg {
        if reg != Reg::FP {
            return reg;
        }
        self.push(Op::FrameAddress { dst: TEMPORARY, offset: 0 });
        TEMPORARY
    }

    fn operand(&mut self, operand: Operand) -> Operand {
        operand.reg().map_or(operand, |reg| Operand::Reg(self.value(reg)))
    }

    fn place(&self, address: Address) -> Place {
        match self.facts(self.at).memory.one() {
            Some(Memory::Frame { offset, .. }) => Place::at(Reg::FP, offset),
            _ => address.into(),
        }
    }

    fn alu(&mut self, op: AluOp, width: Width, dst: Reg, src: Operand) -> Op {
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
    fn global(&mut self, dst: Reg, map: MapId, offset: u32) -> Op {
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
        Op::Binary { op: AluOp::Add, width: Width::W64, dst, lhs: dst, rhs: Source::Reg(TEMPORARY) }
    }

    fn context_field(
        &mut self,
        field: &ContextField,
        signed: bool,
        dst: Reg,
        address: Address,
    ) -> Result<(), MissingField> {
        let mut record = Place::at(address.base, i32::from(address.offset) - field.offset as i32);
        for (offset, size) in crate::context_loads(field, self.unit.layouts)? {
            let signed = signed && size != Size::B8 && field.value == FieldValue::Number;
            let from = Place::at(record.base, record.offset + offset as i32);
            self.push(Op::Load { size, signed, dst, from });
            record = Place::at(dst, 0);
        }
        Ok(())
    }

    /// The argument registers are free here, since a call would spoil them.
    fn array_lookup(&mut self, map: MapId, storage: Storage) {
        let (def, [_, key, stride, ..]) = (&self.program.object().maps[map].def, Reg::ARGS);
        let depth = self.open_block().depth;
        let [present, absent, rest] = [(); 3].map(|()| self.blocks.push(Block::empty(depth)));
        let from = self.place(Address { base: key, offset: 0 });
        self.push(Op::Load { size: Size::B4, signed: false, dst: key, from });
        let (cond, rhs) = (Cond::Ge, Operand::Imm(def.max_entries as i32));
        self.close(End::Branch {
            cond,
            width: Width::W32,
            lhs: key,
            rhs,
            then: absent,
            otherwise: present,
        });

        self.open(absent);
        self.push(Op::Const { dst: Reg::R0, value: 0 });
        self.close(End::Jump(rest));
        self.order.pop();

        self.open(present);
        let apply = |op, dst, src| Op::Binary {
            op,
            width: Width::W64,
            dst,
            lhs: dst,
            rhs: Source::Reg(src),
        };
        let value = if storage == Storage::Flat { def.stride() } else { 8 };
        self.push(Op::Const { dst: stride, value });
        self.push(apply(AluOp::Mul, key, stride));
        self.push(Op::Cell { dst: Reg::R0, import: Import::Storage(map) });
        self.push(apply(AluOp::Add, Reg::R0, key));
        if storage == Storage::PerCpu {
            self.push(Op::Load {
                size: Size::B8,
                signed: false,
                dst: Reg::R0,
                from: Place::at(Reg::R0, 0),
            });
            self.push(Op::AddCpuOffset { reg: Reg::R0 });
        }
        self.close(End::Jump(rest));
        self.open(rest);
        self.lookups.push(Lookup { present, absent, rest });
    }

    /// Where a lookup's result is tested at once, each outcome goes straight on.
    fn skip_test(&mut self, &Lookup { present, absent, rest }: &Lookup) {
        let Block { ref steps, end, .. } = self.blocks[rest];
        let End::Branch {
            cond,
            width: Width::W64,
            lhs: Reg::R0,
            rhs: Operand::Imm(0),
            then,
            otherwise,
        } = end
        else {
            return;
        };
        let targets = match cond {
            _ if steps.len() > MAX_COPIED => return,
            _ if steps.iter().any(|step| step.op.results().contains(Reg::R0)) => return,
            Cond::Eq => [(absent, then), (present, otherwise)],
            Cond::Ne => [(present, then), (absent, otherwise)],
            _ => return,
        };
        let steps = steps.clone();
        for (outcome, target) in targets {
            self.blocks[outcome].steps.extend(&steps);
            self.blocks[outcome].end = End::Jump(target);
        }
    }

    /// A key outside its array is rare, so those blocks come last.
    fn finish(mut self) -> Blocks {
        for lookup in std::mem::take(&mut self.lookups) {
            self.skip_test(&lookup);
            self.order.push(lookup.absent);
        }
        graph::reorder(&mut self.blocks, &self.order);
        self.blocks
    }
}
