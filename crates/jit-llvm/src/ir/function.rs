//! One function: its signature, frame and control flow.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use kopsc_elf::BranchCounts;
use kopsc_isa::{
    BlockId, Cond, FRAME_SIZE, Flow, FuncId, IdVec, Insn, InsnId, Operand, Reg, RegSet, Size, Wide,
    Width,
};
use kopsc_lower::copy_loop::{CopyLoop, copy_loops};
use kopsc_lower::{CopyRun, Frame, LargeBulk, Table, TailCalls, field_formula, replaced};
use kopsc_platform::{Arch, Import, MissingField};
use kopsc_recognizer::EInsn;
use kopsc_sfi::Confined;
use kopsc_verifier::{InsnFacts, Memory, Verified};

use super::Uses;
use super::builder::{Builder, Val, def, int, put};
use super::cuts::{END, Position, cuts};
use super::pieces::Piece;
use super::regs::{Kind, Regs};
use crate::Settings;

/// A larger function with an open loop stays a call, as its compiler left it. Inlined, a slow path
/// such as the allocator's takes the registers of the loops around it.
const MAX_INLINED_POLLER: usize = 32;

/// The most instructions that a path gets a copy of.
const MAX_UNSHARED: usize = 16;

/// One program, and what it is compiled against.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a, 'v> {
    pub confined: &'a Confined<'v>,
    /// Its place in the object.
    pub index: usize,
    pub signatures: &'a IdVec<FuncId, Signature>,
    pub settings: Settings<'a>,
    /// Whether no loop may become a `memcpy`.
    pub keeps_loops: bool,
}

pub(super) struct Function<'a, 'v> {
    pub confined: &'a Confined<'v>,
    pub index: usize,
    pub program: &'a Verified<'v>,
    pub id: FuncId,
    pub signatures: &'a IdVec<FuncId, Signature>,
    pub settings: Settings<'a>,
    keeps_loops: bool,
    pub uses: &'a mut Uses,
    pub frame: Frame,
    /// The 64-bit operations whose upper half nothing reads.
    narrow: HashSet<InsnId>,
    /// By their heads.
    copy_loops: HashMap<BlockId, CopyLoop>,
    tables: HashMap<BlockId, Table>,
    /// Set while a piece of it is written.
    pub piece: Option<Piece>,
    /// The offset from `r10` at which `%private` starts.
    pub private: i32,
    pub out: Builder,
    pub regs: Regs,
    /// Whether it keeps the run's countdown in a variable.
    pub counts: bool,
    /// The parameter with the run's record, where there is one.
    pub record: Option<Val>,
    /// Empty but in the program's entry.
    pub tails: TailCalls,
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
    pub fn new(unit: Unit<'a, 'v>, id: FuncId, uses: &'a mut Uses) -> Self {
        let Unit { confined, index, signatures, settings, keeps_loops } = unit;
        let program = confined.lowered();
        let frame = Frame::new(program, id);
        Self {
            confined,
            index,
            program,
            id,
            signatures,
            settings,
            keeps_loops,
            uses,
            narrow: kopsc_lower::narrow_operations(program, id, &frame),
            frame,
            tables: kopsc_lower::tables(confined, id),
            piece: None,
            private: -(FRAME_SIZE as i32),
            copy_loops: copy_loops(confined, id),
            out: Builder::default(),
            regs: Regs::default(),
            counts: confined.polls.counts(id),
            record: None,
            tails: if id == FuncId::ENTRY { TailCalls::new(program) } else { TailCalls::default() },
        }
    }

    pub fn translate(mut self) -> Result<String, MissingField> {
        let signature = &self.signatures[self.id];
        let of_stub = if self.tails.sites.is_empty() { &[][..] } else { &[Kind::Ptr, Kind::Int] };
        let kinds = [&signature.arguments, of_stub].concat();
        let (arguments, parameters) = self.begin(&signature.symbol, &kinds, true);
        for ((reg, &kind), &value) in
            Reg::ARGS.into_iter().zip(&signature.arguments).zip(&arguments)
        {
            self.regs.set(reg, kind, value);
        }
        let may_cut = self.tails.sites.is_empty() && !self.settings.small_frames;
        let cuts = if may_cut { cuts(self.confined, self.id) } else { Vec::new() };
        if !cuts.is_empty() {
            self.private = self.private_words(self.first(), END)[0].first().map_or(0, |&word| word);
        }
        self.prologue(&arguments[signature.arguments.len()..]);
        let pieces = if cuts.is_empty() { self.in_one()? } else { self.in_pieces(&cuts)? };
        let is_entry = self.id == FuncId::ENTRY;
        let linkage = if is_entry { "hidden" } else { "internal" };
        let head =
            format!("{linkage} {} @{}({parameters})", signature.result.ty(), signature.symbol);
        let is_body = is_entry && self.confined.is_gated();
        Ok(self.finish(&head, is_body) + &pieces)
    }

    pub fn first(&self) -> Position {
        (Flow::ENTRY, self.program.flow(self.id).blocks[Flow::ENTRY].first)
    }

    fn in_one(&mut self) -> Result<String, MissingField> {
        let is_polled = self.confined.polls.back_to(self.first().1).is_some();
        put!(self.out, "br label %{}0", if is_polled { "enter" } else { "b" });
        self.blocks(self.first()..END).map(|()| String::new())
    }

    /// Writes these instructions. The rest of a block that starts before them has the label `rest`.
    pub fn blocks(&mut self, Range { start, end }: Range<Position>) -> Result<(), MissingField> {
        let blocks = &self.program.flow(self.id).blocks;
        let ids = (start.0.0..blocks.len() as u32).map(BlockId);
        for id in ids.take_while(|&id| (id, blocks[id].first) < end) {
            let block = &blocks[id];
            if (id, block.first) < start {
                put!(self.out, "rest:");
            } else {
                self.ways_into(id);
                put!(self.out, "b{id}:");
            }
            self.instructions(id, &(start..end))?;
            match ((id, block.last) >= end).then(|| self.exit_to(end)).flatten() {
                Some(label) => {
                    self.regs.flush(&mut self.out);
                    put!(self.out, "br label {label}");
                }
                None => self.unshare(id, &(start..end)).map(|last| self.leave(last))?,
            }
        }
        Ok(())
    }

    fn ways_into(&mut self, id: BlockId) {
        let first = self.program.flow(self.id).blocks[id].first;
        self.confined.polls.back_to(first).into_iter().for_each(|poll| self.loop_head(id, poll));
        self.copy_loops.get(&id).cloned().into_iter().for_each(|copy| self.run_ahead(id, &copy));
    }

    /// Starts a definition. Gives the values of its arguments, and the text of its parameters.
    pub fn begin(&mut self, symbol: &str, kinds: &[Kind], has_record: bool) -> (Vec<Val>, String) {
        self.out.scope = self.uses.lines.scope(symbol);
        let values: Vec<_> = kinds.iter().map(|_| Val::Temp(self.out.fresh())).collect();
        self.record = has_record.then(|| Val::Temp(self.out.fresh()));
        let each = kinds.iter().zip(&values).map(|(kind, value)| format!("{} {value}", kind.ty()));
        let parameters = each.chain(self.record_argument().filter(|_| has_record));
        let parameters = parameters.collect::<Vec<_>>().join(", ");
        (values, parameters)
    }

    /// The whole definition. The gate of one that `is_body` saves its registers, and is the only one
    /// to call it.
    pub fn finish(self, head: &str, is_body: bool) -> String {
        let is_x86 = self.settings.cpu.arch() == Arch::X86_64;
        let own = if is_body && is_x86 { r#" nocf_check "no_callee_saved_registers""# } else { "" };
        let size = self.program.code().functions()[self.id].insns().count();
        let apart = if self.counts && size > MAX_INLINED_POLLER { " noinline" } else { "" };
        self.definition(head, &[own, apart].concat())
    }

    pub fn definition(&self, head: &str, attributes: &str) -> String {
        let loops =
            if self.keeps_loops { r#" "no-builtin-memcpy" "no-builtin-memmove""# } else { "" };
        let Builder { scope, text, .. } = &self.out;
        format!("define {head} #0{attributes}{loops} !dbg !{scope} {{\n{text}}}\n\n")
    }

    /// The private bytes get an allocation that never escapes, so LLVM turns them into values.
    /// `r10` points to where the top of the frame would be, seen from the shared bytes.
    fn prologue(&mut self, of_stub: &[Val]) {
        let memory = self.frame.memory.clone();
        let function = self.program.code().functions()[self.id];
        let guards = self.confined.guards.as_ref().filter(|guards| guards.carries_within(function));
        let heap = guards.map(|it| (self.cell(Import::Storage(it.heap.map)), it.heap.mask));
        self.regs.declare(&mut self.out, heap);
        self.declare_counters();
        let private = -self.private;
        put!(self.out, "%private = alloca [{private} x i8], align 8");
        let shared = def!(self.out, "alloca [{} x i8], align 8", memory.len());
        let shared = self.pin(Kind::Ptr, shared);
        put!(self.out, "%shared = getelementptr i8, ptr {shared}, i64 0");
        self.uses.declarations.insert("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)".into());
        put!(
            self.out,
            "call void @llvm.memset.p0.i64(ptr %private, i8 0, i64 {private}, i1 false)"
        );
        for run in self.frame.zeroed.clone() {
            let start = self.frame_address(run.start);
            put!(
                self.out,
                "call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {}, i1 false)",
                run.len()
            );
        }
        self.point_to_frame();
        if let &[state, entering] = of_stub {
            self.start_or_resume(state, entering);
        }
    }

    pub fn point_to_frame(&mut self) {
        let top = def!(self.out, "getelementptr i8, ptr %shared, i64 {}", -self.frame.memory.start);
        self.regs.set(Reg::FP, Kind::Ptr, top);
        self.regs.flush(&mut self.out);
    }

    /// The same value. Where the code [is pinned](Settings::is_pinned), LLVM knows nothing of it.
    pub fn pin(&mut self, kind: Kind, value: Val) -> Val {
        if !self.settings.is_pinned {
            return value;
        }
        let ty = kind.ty();
        def!(self.out, r#"call {ty} asm sideeffect "", "=r,0"({ty} {value}) nounwind"#)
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

    /// Writes those of a block that lie in a range.
    fn instructions(&mut self, id: BlockId, wanted: &Range<Position>) -> Result<(), MissingField> {
        let (program, guards) = (self.program, self.confined.guards.as_ref());
        let block = &program.flow(self.id).blocks[id];
        self.regs.carried = guards.map_or(RegSet::NONE, |guards| guards.carried_into(block.first));
        let mut at = if wanted.start.0 == id { wanted.start.1 } else { block.first };
        let end = if wanted.end.0 == id { wanted.end.1 } else { block.last.next() };
        while at < end && self.facts(at).reached {
            self.confined.polls.before(at).into_iter().for_each(|poll| self.poll(poll));
            self.stand_for(at);
            at = match self.several(id, at..end) {
                Some(after) => after,
                None => self.instruction(at).map(|()| at.next())?,
            };
        }
        Ok(())
    }

    /// Writes one operation for the first few of these instructions, if there is one, and gives the next.
    fn several(&mut self, block: BlockId, Range { start, end }: Range<InsnId>) -> Option<InsnId> {
        let (program, polls) = (self.program, &self.confined.polls);
        let has_no_poll =
            |end: InsnId| (start.0 + 1..end.0).all(|at| polls.before(InsnId(at)).is_none());
        let Some(region) = self.confined.region_at(start) else {
            let run = CopyRun::new(program, self.id, block, start);
            let run = run.filter(|run| run.end <= end && has_no_poll(run.end))?;
            self.copy_run(run);
            return Some(run.end);
        };
        has_no_poll(region.end).then_some(())?;
        match region.einsn {
            EInsn::Prefetch(prefetch) => {
                self.prefetch(prefetch.address);
                return None;
            }
            EInsn::Rotate(rotate) => self.rotate(rotate),
            _ => self.bulk(LargeBulk::new(program, &self.frame, region)?),
        }
        Some(region.end)
    }

    /// The compiler of the bytecode lets paths share their last instructions, and so may part a rotate
    /// or a sum from its operands. Each path gets them back: this writes the few that follow a block, and
    /// gives the block whose end is then reached.
    fn unshare(
        &mut self,
        mut id: BlockId,
        wanted: &Range<Position>,
    ) -> Result<BlockId, MissingField> {
        let (program, mut room) = (self.program, MAX_UNSHARED);
        let blocks = &program.flow(self.id).blocks;
        let only_next = |id: BlockId| match program.code()[blocks[id].last] {
            Insn::CallHelper(_) | Insn::CallKernel(_) => None,
            _ if !program.facts().insns[blocks[id].last].reached => None,
            _ => blocks[id].taken.xor(blocks[id].next).filter(|&next| next > id),
        };
        let is_plain = |at| match program.code()[at] {
            Insn::Alu { .. }
            | Insn::Unary { .. }
            | Insn::Set { .. }
            | Insn::Jump { .. }
            | Insn::Filler => true,
            Insn::Load { .. } => {
                matches!(program.facts().insns[at].memory.one(), Some(Memory::Frame { .. }))
            }
            _ => false,
        };
        while let Some(next) = only_next(id).filter(|_| !self.confined.is_gated()) {
            let (block, size) = (&blocks[next], blocks[next].insns().take(room + 1).count());
            let is_inside =
                block.inside == blocks[id].inside && wanted.contains(&(next, block.last));
            let is_tail = is_inside && only_next(next).is_some();
            if !(is_tail && size <= room && block.insns().all(is_plain)) {
                break;
            }
            self.instructions(next, wanted)?;
            (id, room) = (next, room - size);
        }
        Ok(id)
    }

    fn leave(&mut self, id: BlockId) {
        let block = &self.program.flow(self.id).blocks[id];
        if let Some(table) = self.tables.remove(&id) {
            let exit = self.label(id, table.exit);
            self.look_up(&table, &exit);
        }
        let (insn, facts) = (self.program.code()[block.last], self.facts(block.last));
        let ways = match insn {
            _ if !facts.reached => [None, None],
            Insn::Branch { .. } => {
                [block.taken.filter(|_| facts.jumps), block.next.filter(|_| facts.falls)]
            }
            // A call that repeats a callback has done so by now.
            Insn::CallHelper(_) | Insn::CallKernel(_) => [None, block.next],
            _ => [block.taken, block.next],
        };
        match ways.map(|way| way.map(|to| self.label(id, to))) {
            [Some(taken), Some(next)] => {
                let holds = match insn {
                    Insn::Branch { cond, width, lhs, rhs, .. } => {
                        self.compare(block.last, cond, width, lhs, rhs)
                    }
                    _ => self.may_goto(),
                };
                self.regs.flush(&mut self.out);
                let odds = self.confined.counts(block.last).map(odds).unwrap_or_default();
                put!(self.out, "br i1 {holds}, label {taken}, label {next}{odds}");
            }
            [Some(only), _] | [_, Some(only)] => {
                self.regs.flush(&mut self.out);
                put!(self.out, "br label {only}");
            }
            // Where nothing can arrive, this returns too: `unreachable` would run off the function.
            [None, None] => {
                let value = self.get(Reg::R0, self.signatures[self.id].result);
                self.regs.forget();
                self.ret(value);
            }
        }
    }

    /// Returns a value of the result's kind. A verdict must not look like the request for a tail call.
    pub fn ret(&mut self, mut value: Val) {
        if self.piece.is_some() {
            return self.ret_from_piece(value);
        } else if self.id != FuncId::ENTRY {
            self.store_countdown();
        } else if !self.tails.sites.is_empty() {
            value = self.out.low_half(value);
        }
        put!(self.out, "ret {} {value}", self.signatures[self.id].result.ty());
    }

    /// The label that an edge leads to.
    pub fn label(&mut self, from: BlockId, to: BlockId) -> String {
        let head = self.program.flow(self.id).blocks[to].first;
        if let Some(exit) = self.exit_to((to, head)) {
            return exit;
        }
        match self.confined.polls.back_to(head) {
            Some(_) if to <= from => format!("%back{to}"),
            Some(_) => format!("%enter{to}"),
            None if self.copy_loops.get(&to).is_some_and(|it| !it.blocks.contains(&from)) => {
                format!("%ahead{to}")
            }
            None => format!("%b{to}"),
        }
    }

    /// What is written next is the code of this instruction.
    pub fn stand_for(&mut self, at: InsnId) {
        self.out.source_line = self.confined.origin(at).0 + 1;
    }

    fn instruction(&mut self, at: InsnId) -> Result<(), MissingField> {
        if let Some(formula) = field_formula(self.program, at, self.settings.layouts)? {
            self.field(at, &formula);
            return Ok(());
        }
        let twin = self.twin_of_sum(at);
        match self.program.code()[at] {
            Insn::Alu { op, dst, src, .. } if self.narrow.contains(&at) => {
                self.alu(at, op, Width::W32, dst, src)
            }
            Insn::Alu { op, width, dst, src } => self.alu(at, op, width, dst, src),
            Insn::Unary { op, dst, src } => self.unary(op, dst, src),
            Insn::Set { dst, value: Wide::Const(value) } => {
                self.regs.set(dst, Kind::Int, Val::Int(value as i64))
            }
            // Each call knows its callback, so all that matters is that this is not NULL.
            Insn::Set { dst, value: Wide::Function(_) } => {
                self.regs.set(dst, Kind::Int, Val::Int(-1))
            }
            Insn::Set { dst, value: Wide::Map(map) } => self.map_address(dst, map),
            Insn::Set { dst, value: Wide::MapValue(map, offset) } => {
                self.global_address(dst, map, offset)
            }
            Insn::Load { size, signed, dst, address } => self.load(at, size, signed, dst, address),
            Insn::Store { size, address, src } => self.store(at, size, address, src),
            Insn::Atomic { op, width, address, src } => self.atomic(at, op, width, address, src),
            Insn::Set { dst, value: Wide::Extern(id) } => {
                let address = self.cell(Import::Symbol(id));
                self.regs.set(dst, Kind::Ptr, address);
            }
            Insn::Set { dst, value: Wide::Replaced(map, key) } => {
                let formula = replaced(self.program.object(), map, key, self.settings.layouts)?;
                let value = self.formula(&formula, &[], None, Kind::Int);
                self.regs.set(dst, Kind::Int, value);
            }
            Insn::CallHelper(_) | Insn::CallKernel(_) => self.call_helper(at)?,
            Insn::LoadPacket { size, index, offset } => self.load_packet(size, index, offset)?,
            Insn::CallLocal(callee) => self.call_local(callee),
            Insn::Filler
            | Insn::Jump { .. }
            | Insn::Branch { .. }
            | Insn::MayGoto { .. }
            | Insn::Exit => {}
            insn @ Insn::Unmodelled(_) => unreachable!("`{insn}` is refused before it gets here"),
        }
        twin.into_iter().for_each(|(reg, twin)| self.regs.set_twin(reg, twin));
        Ok(())
    }

    fn compare(&mut self, at: InsnId, cond: Cond, width: Width, lhs: Reg, rhs: Operand) -> Val {
        let predicate = predicate(cond);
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

/// What a branch's instruction ends with. Weights have 32 bits, and a way that was never seen is rare.
fn odds(counts: BranchCounts) -> String {
    let scale = counts.runs() / (1 << 24) + 1;
    let [taken, next] = [counts.taken, counts.not_taken].map(|count| count / scale * 16 + 1);
    let erratic = if counts.is_erratic() { ", !unpredictable !{}" } else { "" };
    format!(r#", !prof !{{!"branch_weights", i32 {taken}, i32 {next}}}{erratic}"#)
}

/// That of [`Cond::Set`] compares the shared bits with 0.
pub(super) fn predicate(cond: Cond) -> &'static str {
    match cond {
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
    }
}
