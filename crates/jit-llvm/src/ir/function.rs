//! One function: its signature, its frame and the choice of code for each instruction.

use std::collections::{HashMap, HashSet};

use kopsc_isa::{
    BlockId, FRAME_SIZE, Flow, FuncId, IdVec, Insn, InsnId, Operand, Reg, Size, Wide, Width,
};
use kopsc_lower::copy_loop::{CopyLoop, copy_loops};
use kopsc_lower::{Frame, Table, TailCalls, field_formula, replaced};
use kopsc_platform::{Arch, Import, MissingField};
use kopsc_sfi::Confined;
use kopsc_verifier::{InsnFacts, Verified};

use super::Uses;
use super::builder::{Builder, Val, def, put};
use super::cuts::{END, Position, cuts};
use super::pieces::Piece;
use super::regs::{Kind, Regs};
use crate::Settings;

/// A larger function with an open loop stays a call, as its compiler left it. Inlined, a slow path
/// such as the allocator's takes the registers of the loops around it.
const MAX_INLINED_POLLER: usize = 32;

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
    pub copy_loops: HashMap<BlockId, CopyLoop>,
    pub tables: HashMap<BlockId, Table>,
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
            copy_loops: if settings.merges_copies {
                copy_loops(confined, id)
            } else {
                HashMap::new()
            },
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
        let [words, _] = self.private_words(self.first(), END);
        let cuts = if may_cut { cuts(self.confined, self.id, words.len()) } else { Vec::new() };
        if !cuts.is_empty() {
            self.private = words.first().map_or(0, |&word| word);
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

    /// What is written next is the code of this instruction.
    pub fn stand_for(&mut self, at: InsnId) {
        self.out.source_line = self.confined.origin(at).0 + 1;
    }

    pub fn instruction(&mut self, at: InsnId) -> Result<(), MissingField> {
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
}
