//! The fixpoint of one function, and then the pass that judges each instruction by it.

use std::collections::BTreeSet;

use kopsc_elf::Slot;
use kopsc_platform::heap::GUARD_BYTES;

use super::access::{Access, Judge};
use super::graph::{Callee, Graph, Insn};
use super::op::{Binary, FIRST_TEMPORARY, Op, Source};
use super::span::Span;
use super::state::{State, WORD};
use super::value::{Countdown, Exact, Value};
use super::{Context, Evidence, Scene};
use crate::sealed::step::Reg;
use crate::summary::SiteKind;
use crate::{Problem, Violation};

/// Runs the operations of a block.
struct Machine<'a> {
    scene: &'a Scene<'a, 'a>,
    state: State,
    temporaries: Vec<Value>,
    /// Those of the last instruction.
    accesses: Vec<Access>,
    /// Whether no branch leads around the block, in its function or in those that call it.
    is_certain: bool,
}

/// Returns the functions that it calls or lends to helpers, with what each gets.
pub(super) fn check<'a>(
    scene: &Scene,
    function: usize,
    Context { mut state, slots, restores, is_certain }: Context<'a>,
    evidence: &mut Evidence,
) -> Result<Vec<(usize, Context<'a>)>, Violation> {
    let (graph, native) = (Graph::new(scene, function)?, scene.auditor.native);
    state.enter(scene.convention);
    let mut machine =
        Machine { scene, state, temporaries: Vec::new(), accesses: Vec::new(), is_certain };
    let certain = Vec::from_iter(graph.unavoidable().into_iter().map(|it| it && is_certain));
    let starts = machine.settle(&graph, &certain, slots.is_some());
    let mut judge = Judge { native, heap: scene.heap, slots: slots.unwrap_or_default(), evidence };
    let (mut calls, mut edges) = (lent(scene, function, slots), Vec::new());
    for (index, (block, start)) in graph.blocks.iter().zip(starts).enumerate() {
        machine.state = start.expect("the start leads to every block");
        machine.is_certain = certain[index];
        for insn in &graph.insns[block.insns.clone()] {
            if let Some(Callee::Own(callee)) = insn.callee {
                let (state, is_certain) = (machine.state.passed(), machine.is_certain);
                calls.push((callee, Context { state, slots, restores: true, is_certain }));
            }
            let outcome = machine.check_transfer(insn, restores).and_then(|()| {
                machine.step(&graph, insn);
                judge.instruction(&insn.bytes, &machine.accesses)
            });
            outcome.map_err(|problem| Violation::at(native, insn.bytes.start, problem))?;
        }
        // A cycle may pass through neither a call of the poll nor the high side of a check.
        let mut next =
            if graph.last(index).callee == Some(Callee::Poll) { [None; 2] } else { block.next };
        if let Some(high) = machine.high_side(graph.last(index)) {
            next[high] = None;
            if let Some(call) = next[1 - high].and_then(|low| graph.poll_after(low)) {
                judge.evidence.claims.polls.push(graph.last(index).bytes.start);
                judge.evidence.poll_calls.push(call);
            }
        }
        edges.push(next);
    }
    evidence.claims.loops.extend(graph.cycles(&edges));
    Ok(calls)
}

/// The gates of the callbacks whose addresses a function takes.
fn lent<'a>(
    scene: &Scene,
    function: usize,
    slots: Option<&'a [Slot]>,
) -> Vec<(usize, Context<'a>)> {
    let gates = scene.auditor.summary(function).sites.iter().filter_map(|site| match site.kind {
        SiteKind::Callback(gate) => Some((gate, Context { slots, ..Context::plain() })),
        _ => None,
    });
    gates.collect()
}

impl Machine<'_> {
    /// The state at the start of each block. Numbers matter only in a function that `is_gated`.
    fn settle(&mut self, graph: &Graph, certain: &[bool], is_gated: bool) -> Vec<Option<State>> {
        let most = self.scene.heap.map_or(u32::MAX.into(), |heap| heap.span as i64 - 1);
        let stops =
            [-GUARD_BYTES / 2, 0, 0xff, 0xffff, u32::MAX.into(), most, most + GUARD_BYTES / 2];
        let (order, ranks) = graph.order();
        let (mut starts, mut pending) = (vec![None; order.len()], BTreeSet::from([0]));
        starts[0] = Some(self.state.clone());
        // It goes on to the end of the order before it turns back, so that a pass serves all loops.
        let mut rank = 0;
        while let Some(&next) = pending.range(rank..).next().or(pending.first()) {
            pending.remove(&next);
            rank = next + 1;
            let (index, block) = (order[next], &graph.blocks[order[next]]);
            self.state.clone_from(starts[index].as_ref().expect("a pending block has a state"));
            self.is_certain = certain[index];
            graph.insns[block.insns.clone()].iter().for_each(|insn| self.step(graph, insn));
            if !is_gated {
                self.state.blur();
            }
            let high = self.high_side(graph.last(index));
            for (side, to) in (0..).zip(block.next).filter_map(|(side, to)| Some((side, to?))) {
                let mut state = self.state.clone();
                if high == Some(side) {
                    state.pass_check();
                }
                let has_changed = match &mut starts[to] {
                    Some(old) => old.join(&state, (ranks[to] < rank).then_some(&stops)),
                    first => first.replace(state).is_none(),
                };
                pending.extend(has_changed.then_some(ranks[to]));
            }
        }
        starts
    }

    /// Of a branch that has just run, if it is a check: 0 if that side is taken, and otherwise 1.
    fn high_side(&self, insn: &Insn) -> Option<usize> {
        let condition = insn.condition.filter(|&condition| self.state.is_check(condition))?;
        Some(condition.is_taken_if_low.into())
    }

    fn check_transfer(&self, insn: &Insn, restores: bool) -> Result<(), Problem> {
        let (convention, state) = (self.scene.convention, &self.state);
        let owed = convention.in_frame_record() | if restores { convention.saved } else { 0 };
        let is_lost = |register: Reg| {
            owed >> register & 1 == 1
                && state.register(register).exact != Some(Exact::Start(register, 0))
        };
        if insn.returns && (0..32).any(is_lost) {
            return Err("returns without having restored a register");
        }
        let has_record = || state.register(convention.record).in_record() == Some(0);
        match insn.callee {
            Some(Callee::Poll) if !has_record() => Err("calls the poll without its record"),
            _ => Ok(()),
        }
    }

    fn step(&mut self, graph: &Graph, insn: &Insn) {
        self.temporaries.clear();
        self.accesses.clear();
        graph.ops[insn.ops.clone()].iter().for_each(|&op| self.run(op));
        let convention = self.scene.convention;
        match insn.callee {
            None => {}
            Some(Callee::Poll) => {
                let link = convention.frame_record.map_or(0, |[_, link]| 1 << link);
                self.state.keep_registers(convention.kept_by_poll & !link);
                self.state.countdown = Some(Countdown::Below(0));
            }
            // No function raises the record's countdown, but by a poll.
            Some(Callee::Import | Callee::Own(_)) => {
                self.state.keep_registers(convention.saved | 1 << convention.sp);
                self.state.doubt_frame(convention);
            }
        }
    }

    fn read(&self, source: Source) -> Value {
        match source {
            Source::Reg(register @ ..FIRST_TEMPORARY) => self.state.register(register),
            Source::Reg(temporary) => self.temporaries[temporary - FIRST_TEMPORARY],
            Source::Within(low, high) => Value::number(Span::Within(low, high)),
            Source::Unknown => Value::ANY,
        }
    }

    /// Its offset from the stack pointer of the function's start.
    fn on_stack(&self, value: &Value) -> Option<i64> {
        let (base, offset) = value.exact?.based()?;
        (base == self.scene.convention.sp).then_some(offset)
    }

    fn write(&mut self, to: Reg, value: Value) {
        let convention = self.scene.convention;
        if to >= FIRST_TEMPORARY {
            return self.temporaries.push(value);
        }
        match self.on_stack(&value) {
            Some(top) if to == convention.sp => self.state.forget(i64::MIN..top),
            Some(_) => {
                self.state.is_frame_lent |= convention.frame_record.is_none_or(|it| it[0] != to)
            }
            None => {}
        }
        self.accesses.extend(value.record.map(Access::Pointer));
        self.state.set_register(to, value);
    }

    fn run(&mut self, op: Op) {
        let (to, value) = match op {
            Op::Copy { to, from } => (to, self.read(from)),
            Op::Binary { op, to, a, b } => {
                let is_indexed =
                    op != Binary::Either && matches!((a, b), (Source::Reg(_), Source::Reg(_)));
                let (a, b) = (self.read(a), self.read(b));
                let mut value = a.apply(op, &b);
                if let Some(offset) = self.on_stack(&value).filter(|_| is_indexed) {
                    value.exact = Some(Exact::Indexed(self.scene.convention.sp, offset));
                }
                let is_from_stack = self.on_stack(&a).or(self.on_stack(&b)).is_some();
                self.state.is_frame_lent |= is_from_stack && self.on_stack(&value).is_none();
                (to, value)
            }
            Op::Page { to, symbol } => {
                (to, Value { exact: Some(Exact::Page(symbol)), ..Value::ANY })
            }
            Op::Constant { to, page: Some((base, symbol)), .. }
                if self.state.register(base).exact != Some(Exact::Page(symbol)) =>
            {
                self.accesses.push(Access::Elsewhere {
                    at: Value::ANY,
                    bytes: Span::ANY,
                    stored: None,
                });
                (to, Value::ANY)
            }
            Op::Constant { to, is_heap, .. } => {
                (to, if is_heap { Value::HEAP } else { Value::ANY })
            }
            Op::Load { to, at, bytes } => (to, self.access(at, bytes, None)),
            Op::Store { at, bytes, from } => {
                self.access(at, bytes, Some(self.read(from)));
                return;
            }
            Op::Compare { value, with } => {
                let is_spent = self.read(value).countdown > Some(Countdown::Below(0));
                self.state.compared = is_spent.then_some(with);
                return;
            }
        };
        self.write(to, value);
    }

    /// Gives what a load does.
    fn access(&mut self, at: Source, bytes: Source, stored: Option<Value>) -> Value {
        let (at, bytes) = (self.read(at), self.read(bytes).sure());
        self.state.is_frame_lent |= stored.is_some_and(|value| self.on_stack(&value).is_some());
        let top = self.on_stack(&self.state.register(self.scene.convention.sp)).unwrap_or(0);
        let start = self.on_stack(&at).filter(|&start| start >= top);
        let range = start.and_then(|start| Some(start..start.checked_add(bytes.constant()?)?));
        let mut range = range.filter(|range| !range.is_empty());
        // A known index gives no fixed place if a check may keep it from ever getting here.
        let may_be_dead = !self.is_certain && matches!(at.exact, Some(Exact::Indexed(..)));
        if let (Some(range), Some(_)) = (range.take_if(|_| may_be_dead), stored)
            && (range.end > 0 || self.state.is_reserved(&range, self.scene.convention))
        {
            self.accesses.push(Access::MustBeDead);
        }
        match (range, stored) {
            (Some(range), None) if range.end <= 0 => return self.state.load(range),
            (Some(range), Some(value)) if range.end <= 0 => self.state.store(range, value),
            (Some(_), Some(_)) => self.accesses.push(Access::CallersFrame),
            _ => {
                self.accesses.push(Access::Elsewhere { at, bytes, stored });
                self.state.is_frame_lent |= self.on_stack(&at).is_some();
                let is_countdown = at.in_record() == Some(0) && bytes.constant() == Some(WORD);
                match stored {
                    Some(value) if is_countdown => self.state.countdown = value.countdown,
                    Some(_) if at.plain.is_some() => self.state.doubt_frame(self.scene.convention),
                    None if is_countdown => {
                        return Value { countdown: self.state.countdown, ..Value::ANY };
                    }
                    _ => {}
                }
            }
        }
        Value::ANY
    }
}
