//! Finds trees of comparisons that only pick constants, so that a table can stand for them.
//!
//! eBPF has no `switch`, so compilers turn one into a binary search. A table is found by running
//! the search on every key, and it is used only for those keys: the tree stays for all others.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kopsc_isa::{BlockId, Flow, FuncId, Insn, Operand, Reg, Wide, eval};
use kopsc_sfi::{Confined, Polls};
use kopsc_verifier::Verified;

/// The most keys that one table has.
const MAX_KEYS: u64 = 256;
/// A search that takes fewer branches than this for every key is as fast as a table.
const MIN_DEPTH: usize = 3;
/// A key's search is given up after this many instructions.
const MAX_STEPS: usize = 96;

/// What the branch that ends a block, and those after it, do for some values of one register.
#[derive(Clone, Debug)]
pub struct Table {
    /// The register.
    pub key: Reg,
    /// The values that the table covers, as 64-bit numbers.
    pub keys: RangeInclusive<u64>,
    /// Each register that changes and is still needed, with its new value for each key.
    pub columns: Vec<(Reg, Vec<u64>)>,
    /// Where all those keys lead.
    pub exit: BlockId,
}

/// The tables of a function, by the block at whose end each starts. None passes over a poll.
pub fn tables(confined: &Confined, function: FuncId) -> HashMap<BlockId, Table> {
    let (program, polls) = (confined.lowered(), &confined.polls);
    let search = Search { program, polls, function, flow: program.flow(function) };
    let mut tables = HashMap::new();
    let mut covered = vec![false; search.flow.blocks.len()];
    for root in search.flow.blocks.ids() {
        if let Some((table, inside)) =
            (!covered[root.0 as usize]).then(|| search.table(root)).flatten()
        {
            inside.into_iter().for_each(|block| covered[block.0 as usize] = true);
            tables.insert(root, table);
        }
    }
    tables
}

struct Search<'a> {
    program: &'a Verified<'a>,
    polls: &'a Polls,
    function: FuncId,
    flow: &'a Flow,
}

/// One key's way through the tree.
#[derive(Clone, Default)]
struct Run {
    known: [Option<u64>; Reg::COUNT],
    written: [bool; Reg::COUNT],
    /// The blocks that it went through.
    path: Vec<BlockId>,
    branches: usize,
}

impl Run {
    fn operand(&self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Reg(reg) => self.known[reg.index()],
            Operand::Imm(imm) => Some(i64::from(imm) as u64),
        }
    }

    /// Runs an instruction, if it has no effect but on registers and its operands are known.
    fn execute(&mut self, insn: &Insn) -> Option<()> {
        let (dst, value) = match *insn {
            Insn::Set { dst, value: Wide::Const(value) } => (dst, value),
            Insn::Unary { op, dst, src } => (dst, eval::unary(op, self.known[src.index()]?)),
            Insn::Alu { op, width, dst, src } => {
                (dst, eval::alu(op, width, self.known[dst.index()]?, self.operand(src)?))
            }
            Insn::Filler | Insn::Jump { .. } | Insn::Branch { .. } => return Some(()),
            _ => return None,
        };
        (self.known[dst.index()], self.written[dst.index()]) = (Some(value), true);
        Some(())
    }
}

impl Search<'_> {
    /// The table that starts at the end of `root`, and the blocks that it passes over.
    fn table(&self, root: BlockId) -> Option<(Table, Vec<BlockId>)> {
        let block = &self.flow.blocks[root];
        let Insn::Branch { lhs: key, rhs: Operand::Imm(pivot), .. } =
            self.program.code()[block.last]
        else {
            return None;
        };
        let facts = &self.program.facts().insns[block.last];
        let pivot = u64::try_from(pivot).ok().filter(|_| facts.jumps && facts.falls)?;
        let mut start = Run::default();
        for insn in block.insns().map(|at| &self.program.code()[at]) {
            if start.execute(insn).is_none() {
                Reg::all()
                    .filter(|&reg| insn.writes().contains(reg))
                    .for_each(|reg| start.known[reg.index()] = None);
            }
        }
        start.written = Default::default();
        let run = |value: u64| {
            let mut run = start.clone();
            run.known[key.index()] = Some(value);
            self.follow(root, run)
        };
        let (exit, _) = run(pivot).filter(|(_, run)| run.branches >= MIN_DEPTH)?;
        let keys = self.compared_keys(root, key, exit, pivot);
        let runs: Vec<Run> = keys
            .clone()
            .map(|key| run(key).filter(|end| end.0 == exit).map(|end| end.1))
            .collect::<Option<_>>()?;
        let live = self.program.live_registers(self.function, exit);
        let changed = Reg::all()
            .filter(|&reg| live.contains(reg) && runs.iter().any(|run| run.written[reg.index()]));
        let column = |reg: Reg| {
            Some((reg, runs.iter().map(|run| run.known[reg.index()]).collect::<Option<_>>()?))
        };
        let columns = changed.map(column).collect::<Option<_>>()?;
        let inside = runs.into_iter().flat_map(|run| run.path).collect();
        Some((Table { key, keys, columns, exit }, inside))
    }

    /// The span of the constants near `pivot` that `key` is compared with on the way to `exit`.
    fn compared_keys(
        &self,
        root: BlockId,
        key: Reg,
        exit: BlockId,
        pivot: u64,
    ) -> RangeInclusive<u64> {
        let blocks =
            (root.0..exit.0).take(4 * MAX_KEYS as usize).map(|id| &self.flow.blocks[BlockId(id)]);
        let constants = blocks.filter_map(|block| match self.program.code()[block.last] {
            Insn::Branch { lhs, rhs: Operand::Imm(imm), .. } if lhs == key => {
                u64::try_from(imm).ok()
            }
            _ => None,
        });
        constants.fold(pivot..=pivot, |keys, constant| {
            let (first, last) = (constant.min(*keys.start()), constant.max(*keys.end()));
            if last - first < MAX_KEYS { first..=last } else { keys }
        })
    }

    /// Goes forward from the branch that ends `root`, up to the first block that cannot be run.
    fn follow(&self, root: BlockId, mut run: Run) -> Option<(BlockId, Run)> {
        let mut at = self.successor(root, &mut run)?;
        let mut steps = 0;
        loop {
            let (block, mut further) = (&self.flow.blocks[at], run.clone());
            steps += block.insns().take(MAX_STEPS).count();
            let is_pure = steps < MAX_STEPS
                && block.insns().all(|insn| self.polls.before(insn).is_none())
                && block.insns().all(|insn| further.execute(&self.program.code()[insn]).is_some());
            let Some(next) = is_pure.then(|| self.successor(at, &mut further)).flatten() else {
                return Some((at, run));
            };
            further.path.push(at);
            (at, run) = (next, further);
        }
    }

    /// Where a block leads, if that is known and no loop goes round.
    fn successor(&self, id: BlockId, run: &mut Run) -> Option<BlockId> {
        let block = &self.flow.blocks[id];
        let next = match self.program.code()[block.last] {
            Insn::Branch { cond, width, lhs, rhs, .. } => {
                run.branches += 1;
                let holds = eval::compare(cond, width, run.known[lhs.index()]?, run.operand(rhs)?);
                if holds { block.taken } else { block.next }
            }
            _ => block.taken.or(block.next),
        };
        next.filter(|&next| next > id)
    }
}
