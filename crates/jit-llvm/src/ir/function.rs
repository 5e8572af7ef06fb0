//! One function: its signature, frame and control flow.

use std::collections::HashSet;

use kopsc_isa::{
    Block, Cond, FRAME_SIZE, FuncId, IdVec, Insn, InsnId, Operand, Reg, Size, Wide, Width,
};
use kopsc_lower::{Frame, LargeBulk, Table};
use kopsc_platform::MissingField;
use kopsc_recognizer::{EInsn, Recognized};
use kopsc_verifier::{InsnFacts, Verified};

use super::Uses;
use super::builder::{Builder, Val, def, int, put};
use super::regs::{Kind, Regs};
use crate::Settings;

pub(super) struct Function<'a, 'v> {
    recognized: &'a Recognized<'v>,
    pub program: &'a Verified<'v>,
    pub id: FuncId,
    pub signatures: &'a IdVec<FuncId, Signature>,
    pub settings: Settings<'a>,
    pub uses: &'a mut Uses,
    pub frame: Frame,
    /// The 64-bit operations whose upper half nothing reads.
    narrow: HashSet<InsnId>,
    pub out: Builder,
    pub regs: Regs,
}

/// A function's symbol, and the kinds of its arguments and result.
pub(super) struct Signature {
    pub symbol: String,
    pub arguments: Vec<Kind>,
    pub result: Kind,
}

impl Signature {
    pub fn of(program: &Verified, id: FuncId, symbol: String) -> Self {
        if id == FuncId::ENTRY {
            return Self { symbol, arguments: vec![Kind::Ptr], result: Kind::Int };
        }
        let facts = program.facts();
        let arguments =
            facts.frames[id].pointer_arguments.into_iter().take(program.argument_count(id));
        let mut exits =
            program.code().functions()[id].insns().filter(|&at| program.code()[at] == Insn::Exit);
        let result = exits.any(|at| facts.insns[at].pointers.one() == Some([true, false]));
        Self { symbol, arguments: arguments.map(Kind::of).collect(), result: Kind::of(result) }
    }
}

impl<'a, 'v> Function<'a, 'v> {
    pub fn new(
        recognized: &'a Recognized<'v>,
        id: FuncId,
        signatures: &'a IdVec<FuncId, Signature>,
        settings: Settings<'a>,
        uses: &'a mut Uses,
    ) -> Self {
        let program = recognized.lowered();
        let frame = Frame::new(program, id);
        Self {
            recognized,
            program,
            id,
            signatures,
            settings,
            uses,
            narrow: kopsc_lower::narrow_operations(program, id, &frame),
            frame,
            out: Builder::default(),
            regs: Regs::default(),
        }
    }

    pub fn translate(mut self) -> Result<String, MissingField> {
        let signature = &self.signatures[self.id];
        self.out.scope = self.uses.lines.scope(&signature.symbol);
        let mut parameters = Vec::new();
        for (reg, &kind) in Reg::ARGS.into_iter().zip(&signature.arguments) {
            let value = Val::Temp(self.out.fresh());
            parameters.push(format!("{} {value}", kind.ty()));
            self.regs.set(reg, kind, value);
        }
        self.prologue();
        let tables = kopsc_lower::tables(self.program, self.id);
        for (id, block) in self.program.flow(self.id).blocks.iter() {
            put!(self.out, "b{id}:");
            self.block(block, tables.get(&id), signature.result)?;
        }
        let linkage = if self.id == FuncId::ENTRY { "hidden" } else { "internal" };
        let (result, symbol, parameters) =
            (signature.result.ty(), &signature.symbol, parameters.join(", "));
        Ok(format!(
            "define {linkage} {result} @{symbol}({parameters}) #0 !dbg !{} {{\n{}}}\n\n",
            self.out.scope, self.out.text
        ))
    }

    /// The private bytes get an allocation that never escapes, so LLVM turns them into values.
    /// `r10` points to where the top of the frame would be, seen from the shared bytes.
    fn prologue(&mut self) {
        let memory = self.frame.memory.clone();
        Regs::declare(&mut self.out);
        put!(self.out, "%private = alloca [{FRAME_SIZE} x i8], align 8");
        put!(self.out, "%shared = alloca [{} x i8], align 8", memory.len());
        self.uses.declarations.insert("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)".into());
        put!(
            self.out,
            "call void @llvm.memset.p0.i64(ptr %private, i8 0, i64 {FRAME_SIZE}, i1 false)"
        );
        for run in self.frame.zeroed.clone() {
            let start = self.frame_address(run.start);
            put!(
                self.out,
                "call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {}, i1 false)",
                run.len()
            );
        }
        let top = def!(self.out, "getelementptr i8, ptr %shared, i64 {}", -memory.start);
        self.regs.set(Reg::FP, Kind::Ptr, top);
        self.regs.flush(&mut self.out);
        put!(self.out, "br label %b0");
    }

    pub fn facts(&self, at: InsnId) -> &'a InsnFacts {
        &self.program.facts().insns[at]
    }

    /// Which operands are pointers on every path.
    pub fn kinds(&self, at: InsnId) -> [Kind; 2] {
        self.facts(at).pointers.one().unwrap_or_default().map(Kind::of)
    }

    pub fn get(&mut self, reg: Reg, kind: Kind) -> Val {
        self.regs.get(&mut self.out, reg, kind)
    }

    /// The low bytes of an operand.
    pub fn read(&mut self, operand: Operand, size: Size) -> Val {
        let value = self.regs.int(&mut self.out, operand);
        self.out.narrow(value, size)
    }

    /// Sets a register to a value of some size, zero-extended.
    pub fn write(&mut self, reg: Reg, size: Size, value: Val) {
        let value = self.out.widen(value, size, false);
        self.regs.set(reg, Kind::Int, value);
    }

    fn block(
        &mut self,
        block: &Block,
        table: Option<&Table>,
        result: Kind,
    ) -> Result<(), MissingField> {
        let program = self.program;
        let mut resume = block.first;
        for at in block.insns().take_while(|&at| program.facts().insns[at].reached) {
            self.out.source_line = self.recognized.origin(at).0 + 1;
            let region = self.recognized.region_at(at);
            if let Some(EInsn::Prefetch(prefetch)) = region.map(|region| region.einsn) {
                self.prefetch(prefetch.address);
            }
            if let Some(bulk) =
                region.and_then(|region| LargeBulk::new(program, &self.frame, region))
            {
                self.bulk(bulk);
                resume = bulk.end;
            } else if at >= resume {
                self.instruction(at)?;
            }
        }
        if let Some(table) = table {
            self.look_up(table);
        }
        let facts = self.facts(block.last);
        let (taken, next) = match self.program.code()[block.last] {
            _ if !facts.reached => (None, None),
            Insn::Branch { .. } => {
                (block.taken.filter(|_| facts.jumps), block.next.filter(|_| facts.falls))
            }
            _ => (block.taken, block.next),
        };
        match (self.program.code()[block.last], taken, next) {
            (Insn::Branch { cond, width, lhs, rhs, .. }, Some(taken), Some(next)) => {
                let holds = self.compare(block.last, cond, width, lhs, rhs);
                self.regs.flush(&mut self.out);
                put!(self.out, "br i1 {holds}, label %b{taken}, label %b{next}");
            }
            (_, Some(only), _) | (_, _, Some(only)) => {
                self.regs.flush(&mut self.out);
                put!(self.out, "br label %b{only}");
            }
            // Where nothing can arrive, this returns too: `unreachable` would run off the function.
            (_, None, None) => {
                let value = self.get(Reg::R0, result);
                self.regs = Regs::default();
                put!(self.out, "ret {} {value}", result.ty());
            }
        }
        Ok(())
    }

    fn instruction(&mut self, at: InsnId) -> Result<(), MissingField> {
        match self.program.code()[at] {
            Insn::Alu { op, dst, src, .. } if self.narrow.contains(&at) => {
                self.alu(at, op, Width::W32, dst, src)
            }
            Insn::Alu { op, width, dst, src } => self.alu(at, op, width, dst, src),
            Insn::Unary { op, dst, src } => self.unary(op, dst, src),
            Insn::Set { dst, value: Wide::Const(value) } => {
                self.regs.set(dst, Kind::Int, Val::Int(value as i64))
            }
            Insn::Set { dst, value: Wide::Map(map) } => self.map_address(dst, map),
            Insn::Set { dst, value: Wide::MapValue(map, offset) } => {
                self.global_address(dst, map, offset)
            }
            Insn::Load { size, signed, dst, address } => {
                self.load(at, size, signed, dst, address)?
            }
            Insn::Store { size, address, src } => self.store(at, size, address, src),
            Insn::Atomic { op, width, address, src } => self.atomic(at, op, width, address, src),
            Insn::CallHelper(id) => self.call_helper(at, id),
            Insn::CallLocal(callee) => self.call_local(callee),
            Insn::Filler | Insn::Jump { .. } | Insn::Branch { .. } | Insn::Exit => {}
            insn @ (Insn::Set { value: Wide::Extern(_) | Wide::Function(_), .. }
            | Insn::LoadPacket { .. }
            | Insn::MayGoto { .. }
            | Insn::CallKernel(_)
            | Insn::Unmodelled(_)) => unreachable!("`{insn}` is refused before it gets here"),
        }
        Ok(())
    }

    fn compare(&mut self, at: InsnId, cond: Cond, width: Width, lhs: Reg, rhs: Operand) -> Val {
        let predicate = match cond {
            Cond::Eq => "eq",
            Cond::Ne | Cond::Set => "ne",
            Cond::Gt => "ugt",
            Cond::Ge => "uge",
            Cond::Lt => "ult",
            Cond::Le => "ule",
            Cond::SGt => "sgt",
            Cond::SGe => "sge",
            Cond::SLt => "slt",
            Cond::SLe => "sle",
        };
        if width == Width::W64
            && cond != Cond::Set
            && self.kinds(at)[0] == Kind::Ptr
            && let Some(b) = rhs
                .reg()
                .map(|reg| self.get(reg, Kind::Ptr))
                .or((rhs == Operand::Imm(0)).then_some(Val::Null))
        {
            let a = self.get(lhs, Kind::Ptr);
            return def!(self.out, "icmp {predicate} ptr {a}, {b}");
        }
        let ty = int(width.size());
        let (mut a, mut b) =
            (self.read(Operand::Reg(lhs), width.size()), self.read(rhs, width.size()));
        if cond == Cond::Set {
            (a, b) = (def!(self.out, "and {ty} {a}, {b}"), Val::Int(0));
        }
        def!(self.out, "icmp {predicate} {ty} {a}, {b}")
    }
}
