//! The blocks of a function, and the edges between them.

use std::ops::Range;

use kopsc_elf::BranchCounts;
use kopsc_isa::{BlockId, Cond, Insn, InsnId, Operand, Reg, RegSet, Width};
use kopsc_lower::{CopyRun, LargeBulk};
use kopsc_platform::MissingField;
use kopsc_recognizer::EInsn;
use kopsc_verifier::Memory;

use super::builder::{Val, def, int, put};
use super::cuts::Position;
use super::function::Function;
use super::regs::Kind;

/// The most instructions that a path gets a copy of.
const MAX_UNSHARED: usize = 16;

/// Odds beyond 4 to 1 make LLVM move the rarer way out of line.
const SELDOM: u64 = 7;

impl Function<'_, '_> {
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
            self.settings.merges_copies.then_some(())?;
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
                let odds = self.confined.counts(block.last).map(odds).or_else(|| self.guess(id));
                let odds = odds.unwrap_or_default();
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

    /// The odds of a branch that no profile has seen. A loop that skips each round which lacks one
    /// value seldom meets that value, which LLVM assumes only of 0.
    fn guess(&self, id: BlockId) -> Option<String> {
        let flow = self.program.flow(self.id);
        let (block, head) = (&flow.blocks[id], flow.loops[flow.blocks[id].inside?].blocks.start);
        let (differs, odds) = match self.program.code()[block.last] {
            Insn::Branch { cond: Cond::Eq, rhs: Operand::Imm(2..), .. } => {
                (block.next?, [1, SELDOM])
            }
            Insn::Branch { cond: Cond::Ne, rhs: Operand::Imm(2..), .. } => {
                (block.taken?, [SELDOM, 1])
            }
            _ => return None,
        };
        let is_in_chain = block.first == block.last;
        let skips = flow.blocks[differs].successors().any(|to| to == head);
        let stays = block.successors().all(|to| flow.blocks[to].inside == block.inside);
        (skips && stays && !is_in_chain).then(|| weights(odds[0], odds[1]))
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
    weights(taken, next) + erratic
}

fn weights(taken: u64, next: u64) -> String {
    format!(r#", !prof !{{!"branch_weights", i32 {taken}, i32 {next}}}"#)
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
