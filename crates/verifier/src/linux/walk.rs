//! Walks every path of a function, depth first, in the order in which Linux does.

use kopsc_elf::{Param, Signature};
use kopsc_isa::{FuncId, IdVec, Insn, InsnId, Operand, Wide};
use kopsc_platform::{Linux, Returns};

use super::call_graph::CallGraph;
use super::history::History;
use super::memory::Rewrite;
use super::path::{Path, Tag};
use super::points::{self, Point};
use super::prune::Kept;
use super::{INSN_LIMIT, Usage};
use crate::state::{Frame, Names, State, Value};
use crate::subject::Subject;
use crate::transfer::{Scope, Step};
use crate::{Facts, Finding};

pub(super) type Result<T> = std::result::Result<T, Finding>;

/// The most paths that may wait for their turn.
pub(super) const MOST_PENDING: usize = 8192;

/// Where a path goes from an instruction.
pub(super) enum Onward {
    Next,
    /// To where it now says that it is.
    Jumped,
    Ended,
}

pub(super) struct Walk<'a> {
    pub subject: &'a Subject<'a>,
    pub linux: Linux,
    pub points: IdVec<InsnId, Point>,
    pub calls: CallGraph,
    pub usage: Usage,
    /// The most instructions that it may visit.
    pub budget: u32,
    pub names: Names,
    pub scope: Scope,
    pub history: History,
    /// Oldest first.
    pub kept: IdVec<InsnId, Vec<Kept>>,
    pub rewrites: IdVec<InsnId, Option<Rewrite>>,
    /// The bytes of its frame that each function has used.
    pub depths: IdVec<FuncId, u32>,
    /// Whether a path has called each global function.
    pub is_called: IdVec<FuncId, bool>,
    /// The jumps, calls and returns so far.
    pub jumps: u32,
    /// The jumps and the instructions up to the latest checkpoint.
    pub last_checkpoint: (u32, u32),
    /// Whether the current instruction gets an entry in the record of jumps and spills.
    pub records: bool,
    /// The function that is being verified by itself.
    pub root: FuncId,
    /// The shared rules fill these in. They hold on Linux's paths only, and nothing reads them.
    facts: Facts,
    pending: Vec<Path>,
}

impl<'a> Walk<'a> {
    pub fn new(subject: &'a Subject<'a>, linux: Linux) -> Self {
        let (insns, functions) = (subject.code.insns(), subject.code.functions().len());
        Self {
            subject,
            linux,
            points: points::points(subject, linux),
            calls: CallGraph::new(subject),
            usage: Usage::default(),
            budget: INSN_LIMIT,
            names: Names::default(),
            scope: Scope::new("program", subject.hook.sleepable, subject.returns),
            history: History::new(),
            kept: insns.ids().map(|_| Vec::new()).collect(),
            rewrites: vec![None; insns.len()].into(),
            depths: vec![0; functions].into(),
            is_called: vec![linux < Linux::V6_12; functions].into(),
            jumps: 0,
            last_checkpoint: (0, 0),
            records: false,
            root: FuncId::ENTRY,
            facts: Facts::new(&subject.code),
            pending: Vec::new(),
        }
    }

    /// Verifies the program, its global functions, and the functions that it has the kernel call.
    pub fn program(&mut self) -> Result<()> {
        let (subject, scope) = (self.subject, self.scope.clone());
        self.check_program()?;
        let context = Signature { params: vec![Param::Context(String::new())], is_void: false };
        self.by_signature(
            FuncId::ENTRY,
            scope.clone(),
            subject.signature(FuncId::ENTRY).unwrap_or(&context),
        )?;
        let mut done: IdVec<FuncId, bool> =
            subject.code.functions().ids().map(|id| id == FuncId::ENTRY).collect();
        let handler = subject.program.exception_callback.filter(|_| self.linux >= Linux::V6_12);
        if let Some(handler) = handler.and_then(|start| subject.code.function_at(start)) {
            let cookie = Signature { params: vec![Param::Number], is_void: false };
            self.by_signature(
                handler,
                Scope { noun: "exception callback", is_deferred: true, ..scope.clone() },
                &cookie,
            )?;
            done[handler] = true;
        }
        let mut later = Vec::new();
        loop {
            let before = self.usage.insns_processed;
            for (id, function) in subject.code.functions().iter() {
                if self.is_called[id]
                    && !std::mem::replace(&mut done[id], true)
                    && let Some(signature) = self.signature(id, function.start)?
                {
                    self.by_signature(
                        id,
                        Scope::new("function", scope.sleepable, Returns::Any),
                        &signature,
                    )?;
                }
            }
            while let Some(&deferred) = self.scope.effects.deferred.get(later.len()) {
                let scope = Scope::new("callback", deferred.sleepable, deferred.callback.returns);
                self.by_itself(deferred.function, Scope { is_deferred: true, ..scope }, |step| {
                    step.begin_deferred(&deferred)
                })?;
                later.push(deferred.function);
            }
            if self.usage.insns_processed == before {
                self.root = FuncId::ENTRY;
                return self.check_chains(&later);
            }
        }
    }

    fn by_signature(
        &mut self,
        function: FuncId,
        scope: Scope,
        signature: &Signature,
    ) -> Result<()> {
        self.by_itself(function, scope, |step| {
            step.begin_global(signature);
            Ok(())
        })
    }

    fn by_itself(
        &mut self,
        function: FuncId,
        scope: Scope,
        begin: impl FnOnce(&mut Step) -> Result<()>,
    ) -> Result<()> {
        self.scope = Scope { effects: std::mem::take(&mut self.scope.effects), ..scope };
        self.root = function;
        let start = self.subject.code.functions()[function].start;
        let frame = Frame::new(function, 0, start, self.subject.object.big_endian);
        let mut path = Path::new(start, State::entry(frame, false, &mut self.names));
        begin(&mut self.step(&mut path))?;
        let mut visited = Vec::new();
        self.pending.push(path);
        while let Some(mut path) = self.pending.pop() {
            self.follow(&mut path, &mut visited)?;
            self.history.end(&path);
        }
        visited.into_iter().for_each(|at| self.kept[at].clear());
        self.history = History::new();
        Ok(())
    }

    /// Follows a path to its end, and adds to `visited` each instruction that gets its first checkpoint.
    fn follow(&mut self, path: &mut Path, visited: &mut Vec<InsnId>) -> Result<()> {
        loop {
            self.usage.insns_processed += 1;
            if self.usage.insns_processed > self.budget {
                return Err(self.too_long(path.at));
            }
            let point = self.points[path.at];
            if point.prunes {
                let was_new = self.kept[path.at].is_empty();
                if self.is_covered(path)? {
                    return Ok(());
                }
                visited.extend((was_new && !self.kept[path.at].is_empty()).then_some(path.at));
            }
            self.records = point.is_target;
            let onward = self.instruction(path)?;
            path.lineage.entries += u32::from(self.records);
            match onward {
                Onward::Next => path.at = path.at.next(),
                Onward::Jumped => {}
                Onward::Ended => return Ok(()),
            }
        }
    }

    fn instruction(&mut self, path: &mut Path) -> Result<Onward> {
        let insn = self.subject.code[path.at];
        self.check_operation(path.at, &insn)?;
        match insn {
            Insn::Alu { op, width, dst, src } => self.alu(path, (op, width), dst, src)?,
            Insn::Unary { op, dst, src } => self.unary(path, op, dst, src)?,
            Insn::Set { dst, value } => {
                match value {
                    Wide::Const(value) => path.state[dst] = Value::constant(value),
                    _ => drop(self.step(path).execute()?),
                }
                path.write_fresh(dst, path.state[dst]);
                if self.subject.code.insns().get(path.at.next()) == Some(&Insn::Filler) {
                    path.at = path.at.next();
                }
            }
            Insn::Load { size, signed, dst, address } => {
                self.load(path, size, signed, dst, address)?
            }
            Insn::Store { size, address, src } => self.store(path, size, address, src)?,
            Insn::Atomic { width, address, .. } => self.atomic(path, width.size(), address)?,
            Insn::LoadPacket { .. } => self.load_packet(path, insn)?,
            Insn::Filler | Insn::Unmodelled(_) => drop(self.step(path).execute()?),
            _ => return self.control(path, insn),
        }
        Ok(Onward::Next)
    }

    fn control(&mut self, path: &mut Path, insn: Insn) -> Result<Onward> {
        self.jumps += 1;
        match insn {
            Insn::Jump { target } => path.at = target,
            Insn::Branch { cond, width, lhs, rhs, target } => {
                self.branch(path, (cond, width), (lhs, rhs), target)?
            }
            Insn::MayGoto { target } => {
                let mut going_on = Path { laps: path.laps + 1, ..path.clone() };
                self.widen(&mut going_on, path.at, path.lineage.parent);
                self.postpone(going_on, path.at.next())?;
                path.at = target;
            }
            Insn::CallLocal(callee) => return self.call_local(path, callee),
            Insn::Exit => return self.exit(path),
            _ => return self.call_kernel(path),
        }
        Ok(Onward::Jumped)
    }

    /// Leaves a path for later, from `start` on.
    pub fn postpone(&mut self, mut path: Path, start: InsnId) -> Result<()> {
        if self.pending.len() >= MOST_PENDING {
            return Err(self.too_many_branches(path.at));
        }
        self.history.fork(&path);
        path.lineage.entries += u32::from(self.records);
        path.at = start;
        self.pending.push(path);
        Ok(())
    }

    pub fn step<'s>(&'s mut self, path: &'s mut Path) -> Step<'s> {
        let Self { subject, facts, names, scope, .. } = self;
        Step { subject, facts, names, scope, state: &mut path.state, at: path.at }
    }

    pub fn read(&mut self, path: &Path, operand: Operand) -> Result<(Value, Tag)> {
        let reg = match operand {
            Operand::Imm(imm) => {
                return Ok((Value::constant(i64::from(imm) as u64), Tag::default()));
            }
            Operand::Reg(reg) => reg,
        };
        if matches!(path.state[reg], Value::Unset) {
            return Err(crate::transfer::unset(path.at, reg));
        }
        self.history.read(path, path.place(reg));
        Ok((path.state[reg], path.tag(path.place(reg))))
    }
}
