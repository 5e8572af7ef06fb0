//! Tail calls, which native code [asks its stub for](kopsc_platform::stub).
//!
//! Before it asks, the entry saves what the rest of the program may read. If the call fails, the
//! stub enters it again at the same depth, so that even pointers into its frame are still right.

use kopsc_isa::{Block, BlockId, FuncId, IdVec, Insn, InsnId, Reg, RegSet, Size, Wide};
use kopsc_platform::stub::{MAX_TRIES, TailCall};
use kopsc_platform::{Arg, Effect, MapType};
use kopsc_verifier::{Agreed, FrameBytes, Memory, Verified};

use crate::Frame;

const WORD: u32 = 8;

/// The tail calls of a program's entry function.
#[derive(Clone, Debug, Default)]
pub struct TailCalls {
    /// Those that can succeed, in order.
    pub sites: Vec<TailSite>,
    /// What they ask for.
    pub requests: Vec<TailCall>,
    /// Whether a run may come to more of them than a stub tries.
    pub may_run_out: bool,
}

/// One tail call.
#[derive(Clone, Debug)]
pub struct TailSite {
    /// Its instruction.
    pub at: InsnId,
    /// What it may ask for, with the upper half of each request.
    pub choices: Vec<(TailCall, u32)>,
    /// Whether its map varies, and so must be compared with that of each choice.
    pub has_many_maps: bool,
    /// What it saves, with the offsets in the state.
    pub saved: Vec<(Saved, u32)>,
}

/// A part of the state.
#[derive(Clone, Copy, Debug)]
pub enum Saved {
    /// A word with the index of the site, if there are several. It comes first.
    Site(u32),
    /// A register.
    Reg(Reg),
    /// Aligned bytes of the frame, which are all shared or all private.
    Bytes(i32, Size),
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Live {
    regs: RegSet,
    bytes: FrameBytes,
}

pub(crate) fn is_tail_call(program: &Verified, at: InsnId) -> bool {
    let is_call = matches!(program.code()[at], Insn::CallHelper(_));
    is_call && program.row(at).is_some_and(|row| row.effect == Effect::TailCall)
}

impl TailCalls {
    /// Finds them, and what is live across each.
    pub fn new(program: &Verified) -> Self {
        let mut tails = Self::default();
        let (flow, facts) = (program.flow(FuncId::ENTRY), &program.facts().insns);
        let insns = program.code().functions()[FuncId::ENTRY].insns();
        for at in insns.filter(|&at| facts[at].reached && is_tail_call(program, at)) {
            let choices = Vec::from_iter(choices(program, at).map(|it| (it, tails.number(it))));
            let site = TailSite {
                at,
                choices,
                has_many_maps: facts[at].map.one().is_none(),
                saved: Vec::new(),
            };
            tails.sites.extend(Some(site).filter(|site| !site.choices.is_empty()));
        }
        if tails.sites.is_empty() {
            return tails;
        }
        let (readers, count) = (Readers::new(program), tails.sites.len());
        tails.may_run_out = count > MAX_TRIES as usize;
        let starts = readers.solve();
        for (id, block) in flow.blocks.iter() {
            readers.through(block, &starts, |at, live| {
                let Ok(index) = tails.sites.binary_search_by_key(&at, |site| site.at) else {
                    return;
                };
                tails.may_run_out |= flow.loops_around(id).next().is_some();
                tails.sites[index].saved = readers.lay_out((count > 1).then_some(index), live);
            });
        }
        tails
    }

    fn number(&mut self, request: TailCall) -> u32 {
        if !self.requests.contains(&request) {
            self.requests.push(request);
        }
        self.requests.iter().take_while(|&&it| it != request).count() as u32 + 1
    }

    /// The site at an instruction, with its index. One that always fails has none.
    pub fn at(&self, at: InsnId) -> Option<(usize, &TailSite)> {
        self.sites.iter().enumerate().find(|site| site.1.at == at)
    }

    /// The most that a site saves. The state's address also tells whether tries are left.
    pub fn state_bytes(&self) -> u32 {
        let least = if self.may_run_out { WORD } else { 0 };
        self.sites.iter().map(TailSite::state_bytes).fold(least, u32::max)
    }
}

impl TailSite {
    /// The size of what it saves.
    pub fn state_bytes(&self) -> u32 {
        self.saved.last().map_or(0, |last| (last.1 + 1).next_multiple_of(WORD))
    }
}

/// No map of maps can hold program arrays, so a map that varies is one that the program names.
fn choices<'a>(program: &'a Verified, at: InsnId) -> impl Iterator<Item = TailCall> + 'a {
    let facts = &program.facts().insns[at];
    let index = facts.tail_index.one();
    program.object().maps.iter().filter_map(move |(id, map)| {
        let names_it =
            |insn: &Insn| matches!(*insn, Insn::Set { value: Wide::Map(it), .. } if it == id);
        let is_named = || program.code().insns().values().iter().any(names_it);
        let is_array = map.def.map_type == MapType::PROG_ARRAY;
        let is_it = is_array && facts.map.one().map_or_else(is_named, |own| own == id);
        let has_slot = index.unwrap_or(0) < map.def.max_entries;
        (is_it && has_slot).then_some(TailCall { map: id, index })
    })
}

/// What the instructions of the entry function read.
struct Readers<'a> {
    program: &'a Verified<'a>,
    frame: Frame,
    /// The bytes of the frame that other functions read.
    by_callees: FrameBytes,
    /// Those that any call may read, since they may be a dynptr's or an iterator's, or their address
    /// has been given away.
    by_calls: FrameBytes,
}

impl<'a> Readers<'a> {
    fn new(program: &'a Verified) -> Self {
        let (frame, facts) = (Frame::new(program, FuncId::ENTRY), program.facts());
        let elsewhere = facts.entry_reads.range(program.code().functions()[FuncId::ENTRY].end..);
        let by_callees = elsewhere.fold(FrameBytes::default(), |all, read| all.union(read.1));
        let mut args = program.code().insns().ids().filter_map(|at| program.row(at));
        let lodges = |arg: &Arg| matches!(arg, Arg::NewDynptr(_) | Arg::NewIterator(_));
        let has_residents = args.any(|row| row.args.iter().any(lodges));
        let by_calls = if has_residents { frame.shared } else { FrameBytes::default() };
        let gives_away = |at| {
            matches!(
                program.code()[at],
                Insn::Store { .. } | Insn::Atomic { .. } | Insn::Alu { .. }
            )
        };
        let given = facts.entry_reads.iter().filter(|read| gives_away(*read.0));
        let by_calls = given.fold(by_calls, |all, read| all.union(read.1));
        Self { program, frame, by_callees, by_calls }
    }

    /// What is live at the start of each block.
    fn solve(&self) -> IdVec<BlockId, Live> {
        let blocks = &self.program.flow(FuncId::ENTRY).blocks;
        let mut starts: IdVec<BlockId, Live> = vec![Live::default(); blocks.len()].into();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (id, block) in blocks.iter().rev() {
                let start = self.through(block, &starts, |_, _| {});
                has_changed |= std::mem::replace(&mut starts[id], start) != start;
            }
        }
        starts
    }

    /// Goes back through a block, and shows what is live after each instruction.
    fn through(
        &self,
        block: &Block,
        starts: &IdVec<BlockId, Live>,
        mut show: impl FnMut(InsnId, Live),
    ) -> Live {
        let mut live = block.successors().fold(Live::default(), |all, next| Live {
            regs: all.regs.union(starts[next].regs),
            bytes: all.bytes.union(&starts[next].bytes),
        });
        for at in block.insns().rev() {
            show(at, live);
            let is_reached = self.program.facts().insns[at].reached;
            live = if is_reached { self.before(at, live) } else { Live::default() };
        }
        live
    }

    fn before(&self, at: InsnId, Live { regs, mut bytes }: Live) -> Live {
        let (insn, facts) = (self.program.code()[at], self.program.facts());
        let own = &facts.insns[at];
        match (insn, own.memory) {
            (Insn::Store { .. }, Agreed::One(Memory::Frame { offset, size })) => {
                bytes = bytes.without(&FrameBytes::of(offset..offset + size));
            }
            (Insn::Store { .. }, _) => {}
            (_, Agreed::One(Memory::Frame { offset, size })) => bytes.insert(offset..offset + size),
            (_, Agreed::Several) => bytes = bytes.union(&self.frame.shared),
            _ => {}
        }
        bytes = facts.entry_reads.get(&at).map_or(bytes, |read| bytes.union(read));
        if matches!(insn, Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_)) {
            bytes = bytes.union(&self.by_calls);
        }
        if matches!(insn, Insn::CallLocal(_)) || own.callback != Agreed::Nothing {
            bytes = bytes.union(&self.by_callees);
        }
        Live { regs: regs.without(insn.writes()).union(insn.reads()), bytes }
    }

    /// Each word of the frame that has live bytes gets a word of the state.
    fn lay_out(&self, site: Option<usize>, live: Live) -> Vec<(Saved, u32)> {
        let regs = Reg::SAVED.into_iter().filter(|&reg| live.regs.contains(reg)).map(Saved::Reg);
        let words = site.map(|index| Saved::Site(index as u32)).into_iter().chain(regs);
        let mut saved = Vec::from_iter(words.zip((0..).step_by(WORD as usize)));
        let shared = &self.frame.shared;
        let mut runs = [live.bytes.intersection(shared), live.bytes.without(shared)]
            .map(|it| it.runs())
            .concat();
        runs.sort_by_key(|run| run.start);
        let (mut end, mut word) = (saved.len() as u32 * WORD, None);
        for mut run in runs {
            while let Some(size) = Size::ALL.into_iter().filter(|size| fits(*size, &run)).max() {
                if word.replace(run.start >> 3) != Some(run.start >> 3) {
                    end += WORD;
                }
                saved.push((Saved::Bytes(run.start, size), end - WORD + (run.start & 7) as u32));
                run.start += size.bytes() as i32;
            }
        }
        saved
    }
}

fn fits(size: Size, run: &std::ops::Range<i32>) -> bool {
    run.start % size.bytes() as i32 == 0 && size.bytes() as usize <= run.len()
}
