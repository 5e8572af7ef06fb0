//! Counts the rounds that loops really make, against the most that the verifier gives.

use std::collections::HashMap;

use kopsc_isa::{BlockId, FuncId, Insn, InsnId, LoopId};
use kopsc_verifier::Verified;

/// Watches one run. No function is called again while it runs.
pub struct Rounds<'a> {
    verified: &'a Verified<'a>,
    /// By its first instruction.
    blocks: HashMap<InsnId, (FuncId, BlockId)>,
    /// The latest block of each function that is running.
    latest: HashMap<FuncId, BlockId>,
    counts: HashMap<(FuncId, LoopId), u32>,
}

impl<'a> Rounds<'a> {
    pub fn new(verified: &'a Verified<'a>) -> Self {
        let blocks = verified.code().functions().ids().flat_map(|function| {
            let blocks = verified.flow(function).blocks.iter();
            blocks.map(move |(id, block)| (block.first, (function, id)))
        });
        let (latest, counts) = Default::default();
        Self { verified, blocks: blocks.collect(), latest, counts }
    }

    /// Notes that an instruction is about to run.
    pub fn see(&mut self, at: InsnId) {
        if let Some(&(function, block)) = self.blocks.get(&at) {
            self.enter(function, block);
        }
        if self.verified.code()[at] == Insn::Exit {
            let mut functions = self.verified.code().functions().iter();
            let (own, _) = functions.find(|(_, own)| (own.start..own.end).contains(&at)).unwrap();
            self.latest.remove(&own);
        }
    }

    fn enter(&mut self, function: FuncId, block: BlockId) {
        let (flow, from) = (self.verified.flow(function), self.latest.insert(function, block));
        for id in flow.loops_around(block) {
            let (blocks, count) =
                (&flow.loops[id].blocks, self.counts.entry((function, id)).or_default());
            let is_inside = from.is_some_and(|from| blocks.contains(&from));
            *count = if is_inside { *count + u32::from(block == blocks.start) } else { 0 };
            let head = flow.blocks[blocks.start].first;
            let most = self.verified.facts().insns[head].rounds;
            assert!(*count <= most, "the loop at {head} makes more than {most} rounds");
        }
    }
}
