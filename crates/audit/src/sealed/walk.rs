//! Follows the paths of a gate or a poll, with a [`State`] at each instruction.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use kopsc_elf::Slot;
use kopsc_platform::cancel::{Service, run};
use kopsc_platform::{Arch, Import};

use super::point::WRONG_POINT;
use super::state::{State, Value};
use super::step::{Convention, Effect, Flow, Reg, Step};
use super::{Arrival, MAY_FAULT, escapes, fixup, pad_function, table};
use crate::auditor::{Auditor, Role};
use crate::summary::{Site, SiteKind, Summary, reached};
use crate::{Failure, NO_LANDING_PAD, OUTSIDE, Problem, Violation, arm64, holder, x86};

/// An instruction, on the paths that have escaped and not yet said so or on the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Node {
    at: i64,
    is_unwinding: bool,
}

struct Walk<'a, 'b> {
    auditor: &'a mut Auditor<'b>,
    convention: &'static Convention,
    function: usize,
    role: Role,
    /// The register that has the record's address at the start, if any.
    record: Option<Reg>,
    /// The offset of the call of the body.
    body_call: Option<u32>,
    /// Where unwinding enters a gate, and how deep the stack is at the call of the body.
    landing: (i64, u32),
    /// The object table of an entry's gate, if it has one.
    slots: Option<&'b [Slot]>,
    summary: Summary,
    states: HashMap<Node, State>,
    pending: Vec<Node>,
    /// For each node, those that lead to it.
    sources: HashMap<Node, Vec<Node>>,
    /// The nodes that return or escape.
    ends: Vec<Node>,
}

/// Walks a function from the offset `start`, and adds what it finds to `summary`.
pub(crate) fn check(
    auditor: &mut Auditor,
    function: usize,
    start: u32,
    summary: Summary,
) -> Result<Summary, Violation> {
    let (native, role) = (auditor.native, auditor.role(function));
    let convention = match native.arch {
        Arch::X86_64 => &x86::CONVENTION,
        Arch::Aarch64 => &arm64::CONVENTION,
    };
    let record = match role {
        Role::CallbackGate => Some(convention.fourth_argument),
        Role::Poll => Some(convention.record),
        _ => None,
    };
    let mut walk = Walk {
        auditor,
        convention,
        function,
        role,
        record,
        body_call: None,
        landing: (-1, 0),
        slots: table::table(native, start).filter(|_| role == Role::EntryGate),
        summary: Summary { reads_record: true, ..summary },
        states: HashMap::new(),
        pending: Vec::new(),
        sources: HashMap::new(),
        ends: Vec::new(),
    };
    let here = |problem| Violation::at(native, start, problem);
    if role != Role::Poll {
        walk.body_call = Some(walk.first_call(start).map_err(here)?);
    }
    let mut state = State::start();
    if role == Role::CallbackGate {
        state.set_word(walk.outer_gate(), Value::OuterGate);
    }
    let mut at = start.into();
    if role == Role::Poll && native.arch == Arch::Aarch64 {
        at = arm64::point(native, at).map_err(here)?.1;
        state.registers[convention.point] = Value::Point;
    }
    walk.go(None, Node { at, is_unwinding: false }, state).map_err(here)?;
    while let Some(node) = walk.pending.pop() {
        walk.visit(node).map_err(|failure| match failure {
            Failure::Here(problem) => Violation::at(native, node.at as u32, problem),
            Failure::Elsewhere(violation) => violation,
        })?;
    }
    let cancels = walk.summary.sites.iter().any(|site| matches!(site.kind, SiteKind::Exit(_)));
    match walk.endless() {
        None if role == Role::Poll && !cancels => Err(here("is a poll that never cancels")),
        Some(node) => Err(Violation::at(native, node.at as u32, "unwinds without end")),
        None => Ok(walk.summary),
    }
}

impl Walk<'_, '_> {
    fn outer_gate(&self) -> (Reg, i64) {
        (self.record.unwrap_or_default(), run::GATE.into())
    }

    fn lift(&mut self, function: usize, at: u32) -> Result<Step, Problem> {
        let native = self.auditor.native;
        match native.arch {
            Arch::X86_64 => x86::lift(self.auditor, &native.functions[function], at),
            Arch::Aarch64 => arm64::lift(self.auditor, at),
        }
    }

    /// Checks the landing pad on its way. A callback's gate that gets the record in an earlier argument
    /// moves it to the fourth first.
    fn first_call(&mut self, start: u32) -> Result<u32, Problem> {
        let mut at = start;
        while holder(self.auditor.native, at.into()) == Some(self.function) {
            let step = self.lift(self.function, at)?;
            if let [Effect::Add { to, from, amount: 0 }] = step.effects[..]
                && self.role == Role::CallbackGate
                && self.record == Some(to)
            {
                self.record = Some(from);
            }
            match step.flow {
                _ if at == start && !step.is_landing_pad => return Err(NO_LANDING_PAD),
                Flow::Call(_) => return Ok(at),
                _ => at += step.size,
            }
        }
        Err("is a gate without a body")
    }

    /// The place after the first return from this offset on.
    fn past_return(&mut self, mut at: u32) -> Result<u32, Problem> {
        while holder(self.auditor.native, at.into()) == Some(self.function) {
            let step = self.lift(self.function, at)?;
            at += step.size;
            if matches!(step.flow, Flow::Return) {
                break;
            }
        }
        Ok(at)
    }

    fn check_landing(&self, at: i64, state: &State) -> Result<(), Problem> {
        let is_deeper = state.registers[self.convention.sp] == Value::Deeper;
        if at != self.landing.0 || !is_deeper && state.depth(self.convention)? != self.landing.1 {
            return Err("enters its gate elsewhere than at the landing");
        }
        (state.registers[self.convention.point] == Value::Point).then_some(()).ok_or(WRONG_POINT)
    }

    fn go(&mut self, from: Option<Node>, to: Node, state: State) -> Result<(), Problem> {
        let is_own = |node: Node| holder(self.auditor.native, node.at) == Some(self.function);
        if to.is_unwinding && is_own(to) && !from.is_some_and(is_own) {
            self.check_landing(to.at, &state)?;
        }
        self.sources.entry(to).or_default().extend(from);
        let is_new = match self.states.entry(to) {
            Entry::Occupied(mut seen) => seen.get_mut().join(&state),
            Entry::Vacant(free) => {
                free.insert(state);
                true
            }
        };
        self.pending.extend(is_new.then_some(to));
        Ok(())
    }

    /// The first node from which no path returns or escapes.
    fn endless(&mut self) -> Option<Node> {
        let mut ending = HashSet::new();
        while let Some(node) = self.ends.pop() {
            if ending.insert(node) {
                self.ends.extend(&self.sources[&node]);
            }
        }
        self.states.keys().copied().filter(|node| !ending.contains(node)).min()
    }

    fn visit(&mut self, node: Node) -> Result<(), Failure> {
        let (native, convention) = (self.auditor.native, self.convention);
        let function = match (holder(native, node.at), node.is_unwinding) {
            (Some(function), _) if function == self.function => function,
            (_, true) => pad_function(self.auditor, self.function, node.at)?,
            (_, false) => return Err(OUTSIDE.into()),
        };
        let offset = node.at as u32;
        let step = self.lift(function, offset)?;
        let mut state = self.states[&node].clone();
        for &effect in &step.effects {
            table::pay(self.slots.unwrap_or_default(), &mut state, effect);
            if state.apply(convention, self.record, effect)? {
                self.fault(node, &state)?;
            }
        }
        // On ARM64, a pad starts with the stack pointer of whatever escaped.
        let depth = match (state.registers[convention.sp], step.flow) {
            (Value::Deeper, Flow::Next | Flow::Jump(_) | Flow::Branch { .. }) => 0,
            _ => state.depth(convention)?,
        };
        self.summary.frame = self.summary.frame.max(depth);
        let site = |kind| Site { offset, end: offset + step.size, depth, kind };
        let mut next = Node { at: node.at + i64::from(step.size), ..node };
        match step.flow {
            Flow::Next => {}
            Flow::Jump(to) if self.role == Role::Poll && holder(native, to) != Some(function) => {
                if native.arch == Arch::Aarch64 && state.registers[convention.point] != Value::Point
                {
                    return Err(WRONG_POINT.into());
                }
                self.summary.sites.push(site(SiteKind::Exit(to as u32)));
                self.summary.written |= state.changed();
                self.ends.push(node);
                return Ok(());
            }
            Flow::Jump(to) => next.at = to,
            Flow::Branch { to, on_zero } => {
                match on_zero.and_then(|it| self.is_taken(&state, it)) {
                    Some(true) => next.at = to,
                    Some(false) => {}
                    None => {
                        let mut taken = state.clone();
                        if let Some((tested, if_zero)) = on_zero {
                            table::find_empty(
                                if if_zero { &mut taken } else { &mut state },
                                tested,
                            );
                        }
                        self.go(Some(node), Node { at: to, ..node }, taken)?;
                    }
                }
            }
            Flow::Import(import) => {
                if let Some(slots) = self.slots {
                    table::release(slots, convention, &mut state, import)?;
                }
                self.call(&mut state, 0)?;
                let reports = import == Import::Service(Service::Cancelled);
                next.is_unwinding &= !(reports && self.role == Role::EntryGate);
            }
            Flow::Call(to) => {
                let callee = self.auditor.callee(to)?;
                self.own_call(callee, site(SiteKind::Call(callee)), node, &mut state)?;
            }
            Flow::Return => {
                self.ends.push(node);
                self.summary.returns = true;
                return Ok(self.check_return(node, &state)?);
            }
        }
        Ok(self.go(Some(node), next, state)?)
    }

    fn is_taken(&self, state: &State, (tested, if_zero): (Reg, bool)) -> Option<bool> {
        match state.registers[tested] {
            Value::Number(number) => Some((number == 0) == if_zero),
            Value::At((base, _)) if base == self.convention.sp => Some(!if_zero),
            _ => None,
        }
    }

    /// Follows the exception entry of a store that may be to the heap.
    fn fault(&mut self, node: Node, after: &State) -> Result<(), Problem> {
        let to = fixup(self.auditor.native, node.at as u32).ok_or(MAY_FAULT)?;
        self.auditor.findings.followed.insert(node.at as u32);
        let mut state = self.states[&node].clone();
        // A debt to a word that has no memory is void.
        state.owed.clone_from(&after.owed);
        self.go(Some(node), Node { at: to.into(), ..node }, state)
    }

    /// A call that spoils `written` besides what C lets it.
    fn call(&self, state: &mut State, written: u32) -> Result<(), Problem> {
        let Convention { sp, saved, record, frame_record, .. } = *self.convention;
        let mut kept = saved & !written | 1 << sp;
        if let Some([fp, link]) = frame_record {
            let is_linked = matches!(state.registers[fp], Value::At((base, offset))
                if state.word((base, offset)) == Value::At((fp, 0))
                    && matches!(state.word((base, offset + 8)), Value::Signed(_)));
            if !is_linked {
                return Err("calls without a frame record");
            }
            // The walk of each function has shown that it restores the frame pointer.
            kept = kept & !(1 << link) | 1 << fp;
        }
        state.after_call(!kept, state.registers[record]);
        Ok(())
    }

    fn own_call(
        &mut self,
        callee: usize,
        site: Site,
        node: Node,
        state: &mut State,
    ) -> Result<(), Failure> {
        self.summary.sites.push(site);
        match self.role {
            _ if Some(site.offset) == self.body_call && !node.is_unwinding => {
                self.call_body(callee, site, state)
            }
            Role::EntryGate if !node.is_unwinding => {
                self.auditor.findings.verdicts.push(callee);
                Ok(self.call(state, 0)?)
            }
            _ => Err("calls what is neither a body nor asked for a verdict".into()),
        }
    }

    fn call_body(&mut self, body: usize, site: Site, state: &mut State) -> Result<(), Failure> {
        let (auditor, convention) = (&*self.auditor, self.convention);
        let behind = reached(body, |index| auditor.summary(index));
        let summaries = || behind.iter().map(|&index| auditor.summary(index));
        if summaries().any(|summary| summary.reads_record) && !self.has_record(state) {
            return Err("calls a body without its record".into());
        }
        let is_arm64 = auditor.native.arch == Arch::Aarch64;
        let writes_record = |&&index: &&usize| {
            is_arm64 && auditor.summary(index).written >> convention.record & 1 == 1
        };
        if let Some(&index) = behind.iter().find(writes_record) {
            let function = &auditor.native.functions[index];
            return Err(Failure::Elsewhere(Violation::new(
                function,
                0,
                "writes x28 behind a gate",
            )));
        }
        let slots = self.slots.unwrap_or_default();
        table::lend(slots, convention, state)?;
        self.call(state, summaries().fold(0, |all, summary| all | summary.written))?;
        let escapes = Vec::from_iter(behind.iter().flat_map(|&index| escapes(auditor, index)));
        let arrivals = match is_arm64 {
            true => arm64::arrivals(self.auditor, &behind, &escapes),
            false => x86::descend(self.auditor, (self.function, site), &behind, &escapes),
        };
        self.landing = (self.past_return(site.end)?.into(), site.depth);
        for Arrival { at, depth } in arrivals.map_err(Failure::Elsewhere)? {
            let mut state = state.clone();
            state.registers[convention.point] = Value::Point;
            state.owed.extend(slots.iter().map(|slot| slot.offset));
            let top = depth.map(|depth| Value::At((convention.sp, -i64::from(depth))));
            state.set_stack_pointer(convention, top.unwrap_or(Value::Deeper));
            if let Some([fp, _]) = convention.frame_record {
                state.registers[fp] = Value::Unknown;
            }
            self.go(None, Node { at, is_unwinding: true }, state)?;
        }
        let faults = escapes.iter().filter(|escape| escape.site.kind == SiteKind::Access);
        self.auditor.findings.followed.extend(faults.map(|escape| escape.site.offset));
        self.auditor.findings.behind.extend(behind);
        Ok(())
    }

    /// Whether the record's register has what a callback's gate got, or a place in an entry's frame.
    fn has_record(&self, state: &State) -> bool {
        let registers = &state.registers;
        match (registers[self.convention.record], registers[self.convention.sp], self.record) {
            (Value::At(at), _, Some(given)) => at == (given, 0),
            (Value::At(at), Value::At(top), None) => {
                (top..=(top.0, -i64::from(run::SLOTS))).contains(&at)
            }
            _ => false,
        }
    }

    fn check_return(&self, node: Node, state: &State) -> Result<(), Problem> {
        let Convention { sp, saved, result, kept_by_poll, frame_record, .. } = *self.convention;
        let has_changed = |registers: u32| state.changed() & registers != 0;
        Err(match self.role {
            _ if has_changed(1 << sp) => "returns with its stack unbalanced",
            _ if frame_record.is_some_and(|[_, link]| has_changed(1 << link)) => {
                "returns before it has restored its return address"
            }
            Role::Poll if has_changed(kept_by_poll) => {
                "returns from a poll with a register changed"
            }
            _ if has_changed(saved) => "returns without having restored a register",
            Role::EntryGate if node.is_unwinding => "returns without reporting the cancellation",
            Role::CallbackGate if state.word(self.outer_gate()) != Value::OuterGate => {
                "returns without having restored the outer gate"
            }
            Role::CallbackGate
                if node.is_unwinding && state.registers[result] != Value::Number(1) =>
            {
                "lets its helper go on after a cancellation"
            }
            _ => return Ok(()),
        })
    }
}
