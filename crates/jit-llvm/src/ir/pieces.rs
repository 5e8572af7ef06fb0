//! A function that is [cut](super::cuts): it keeps the frame, and calls each piece that control reaches.
//!
//! Between pieces the registers and the frame's private bytes wait in memory. A piece is told
//! the number of the place at which to start, and returns that of the next, or 0 once `r0` is the result.

use std::collections::BTreeSet;

use kopsc_isa::{BlockId, Flow, Insn, Reg, RegSet};
use kopsc_platform::MissingField;
use kopsc_verifier::Memory;

use super::builder::{Val, def, put};
use super::cuts::{END, Position};
use super::function::Function;
use super::regs::Kind;

/// The piece that is being written.
pub(super) struct Piece {
    /// Where the next starts.
    pub end: Position,
    /// The places in later ones that it leads to.
    pub exits: BTreeSet<Position>,
}

/// Numbers rise with positions.
fn number((block, at): Position) -> u64 {
    u64::from(block.0) << 32 | u64::from(at.0 + 1)
}

impl Function<'_, '_> {
    /// The definitions of the pieces. The function's own is open, has its arguments, and gets the rest.
    pub fn in_pieces(&mut self, cuts: &[Position]) -> Result<String, MissingField> {
        let first = self.first();
        put!(self.out, "%registers = alloca [{} x i64]", Reg::COUNT);
        self.hand_over(first);
        let (mut wanted, mut text) = (BTreeSet::from([first]), String::new());
        let mut next = Val::Int(number(first) as i64);
        for (index, end) in cuts.iter().copied().chain([END]).enumerate() {
            let later = wanted.split_off(&end);
            let entrances = std::mem::replace(&mut wanted, later);
            let symbol = format!("{}.piece{index}", self.signatures[self.id].symbol);
            let start = index.checked_sub(1).map_or(first, |before| cuts[before]);
            let own = (std::mem::take(&mut self.out), std::mem::take(&mut self.regs));
            text += &self.write_piece(&symbol, start, end, &entrances, &mut wanted)?;
            (self.out, self.regs) = own;
            next = self.call_piece(&symbol, next, end);
        }
        put!(self.out, "br label %result");
        put!(self.out, "result:");
        let kind = self.signatures[self.id].result;
        let result = def!(self.out, "load {}, ptr %registers", kind.ty());
        self.ret(result);
        Ok(text)
    }

    /// Gives the number of the next place.
    fn call_piece(&mut self, symbol: &str, wanted: Val, end: Position) -> Val {
        let (label, end) = (self.out.fresh(), number(end));
        let is_inside = def!(self.out, "icmp ult i64 {wanted}, {end}");
        let before = self.out.next_block();
        put!(self.out, "br i1 {is_inside}, label %piece{label}, label %after{label}");
        put!(self.out, "piece{label}:");
        let arguments = "ptr %registers, ptr %private, ptr %shared";
        let next = def!(self.out, "call i64 @{symbol}(i64 {wanted}, {arguments})");
        let is_done = def!(self.out, "icmp eq i64 {next}, 0");
        put!(self.out, "br i1 {is_done}, label %result, label %after{label}");
        put!(self.out, "after{label}:");
        def!(self.out, "phi i64 [{wanted}, %{before}], [{next}, %piece{label}]")
    }

    fn write_piece(
        &mut self,
        symbol: &str,
        start: Position,
        end: Position,
        entrances: &BTreeSet<Position>,
        wanted: &mut BTreeSet<Position>,
    ) -> Result<String, MissingField> {
        self.out.scope = self.uses.lines.scope(symbol);
        self.piece = Some(Piece { end, exits: BTreeSet::new() });
        self.regs.declare(&mut self.out, None);
        let [touched, written] = self.private_words(start, end);
        put!(self.out, "%private = alloca [{} x i8], align 8", -self.private);
        self.copy_words(&touched, "waiting", "private");
        self.point_to_frame();
        let cases = entrances.iter().map(|&it| format!("i64 {0}, label %from{0} ", number(it)));
        let cases = String::from_iter(cases);
        put!(self.out, "switch i64 %start, label %nowhere [{cases}]");
        put!(self.out, "nowhere:");
        put!(self.out, "ret i64 0");
        entrances.iter().for_each(|&position| self.take_over(position));
        self.blocks(start..end)?;
        let exits = self.piece.take().map(|piece| piece.exits).unwrap_or_default();
        for &exit in &exits {
            put!(self.out, "to{}:", number(exit));
            self.hand_over(exit);
            put!(self.out, "br label %onward");
        }
        if !exits.is_empty() {
            let ways = Vec::from_iter(exits.iter().map(|&it| format!("[{0}, %to{0}]", number(it))));
            put!(self.out, "onward:");
            let next = def!(self.out, "phi i64 {}", ways.join(", "));
            self.copy_words(&written, "private", "waiting");
            put!(self.out, "ret i64 {next}");
        }
        wanted.extend(exits);
        let parameters = "i64 %start, ptr noalias %registers, ptr noalias %waiting, ptr %shared";
        Ok(self.definition(&format!("internal i64 @{symbol}({parameters})"), " noinline"))
    }

    /// The label by which the piece is left for a position, unless that is its own.
    pub fn exit_to(&mut self, position: Position) -> Option<String> {
        self.piece.as_mut().filter(|piece| position >= piece.end)?.exits.insert(position);
        Some(format!("%to{}", number(position)))
    }

    /// Ends the function from within a piece.
    pub fn ret_from_piece(&mut self, value: Val) {
        put!(self.out, "store {} {value}, ptr %registers", self.signatures[self.id].result.ty());
        put!(self.out, "ret i64 0");
    }

    /// Each register that may be read from a position on, with the place where it waits.
    fn waiting(&mut self, (id, at): Position) -> Vec<(Reg, Val)> {
        let is_first = at == self.program.flow(self.id).blocks[id].first;
        let live = if is_first { self.program.live_registers(self.id, id) } else { RegSet::ALL };
        let place = |reg: Reg| {
            (reg, def!(self.out, "getelementptr i64, ptr %registers, i64 {}", reg.index()))
        };
        live.without(Reg::FP.into()).iter().map(place).collect()
    }

    fn hand_over(&mut self, position: Position) {
        for (reg, place) in self.waiting(position) {
            let value = self.get(reg, Kind::Int);
            put!(self.out, "store i64 {value}, ptr {place}");
        }
        self.regs.forget();
    }

    fn take_over(&mut self, position @ (id, at): Position) {
        put!(self.out, "from{}:", number(position));
        for (reg, place) in self.waiting(position) {
            let value = def!(self.out, "load i64, ptr {place}");
            self.regs.set(reg, Kind::Int, value);
        }
        self.regs.flush(&mut self.out);
        let is_first = at == self.program.flow(self.id).blocks[id].first;
        let label = if is_first { self.label(Flow::ENTRY, id) } else { "%rest".into() };
        put!(self.out, "br label {label}");
    }

    /// The offsets from `r10` of the private words that some instructions touch, and that they write.
    pub fn private_words(&self, start: Position, end: Position) -> [BTreeSet<i32>; 2] {
        let (blocks, mut words) =
            (&self.program.flow(self.id).blocks, <[BTreeSet<_>; 2]>::default());
        let ids = (start.0.0..blocks.len() as u32).map(BlockId).take_while(|&id| id <= end.0);
        let positions = ids.flat_map(|id| blocks[id].insns().map(move |at| (id, at)));
        for (_, at) in positions.filter(|position| (start..end).contains(position)) {
            let Some(Memory::Frame { offset, size }) = self.facts(at).memory.one() else {
                continue;
            };
            let own = [offset & !7, (offset + size - 1) & !7].into_iter();
            let own = own.filter(|_| !self.frame.is_shared(offset));
            words[0].extend(own.clone());
            words[1].extend(own.filter(|_| !matches!(self.program.code()[at], Insn::Load { .. })));
        }
        words
    }

    fn copy_words(&mut self, words: &BTreeSet<i32>, from: &str, to: &str) {
        for offset in words.iter().map(|word| word - self.private) {
            let [from, to] =
                [from, to].map(|it| def!(self.out, "getelementptr i8, ptr %{it}, i64 {offset}"));
            let word = def!(self.out, "load i64, ptr {from}");
            put!(self.out, "store i64 {word}, ptr {to}");
        }
    }
}
