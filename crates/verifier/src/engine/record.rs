//! What a try writes down when it is run again to be watched: the paths that lead to each state,
//! or the values at each instruction.

use kopsc_isa::{Cond, IdVec, Insn, InsnId, Reg, Width};

use super::Engine;
use crate::domain::{Range, Scalar, View};
use crate::state::{Region, State, Value};

#[derive(Debug, Default)]
pub(crate) enum Record {
    #[default]
    Nothing,
    /// Every event of every path. A state's `history` names its latest.
    Events(Vec<Event>),
    /// What each register may hold before each instruction that is reached.
    Values(IdVec<InsnId, Option<Box<[Scalar; Reg::COUNT]>>>),
}

/// Roughly what a register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Glimpse {
    pub reg: Reg,
    /// Unless it is a number.
    pub region: Option<Region>,
    pub nullable: bool,
    /// The ends of the number or the offset.
    pub ends: (i64, i64),
}

/// One instruction on one path.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub previous: Option<u32>,
    pub at: InsnId,
    pub depth: u8,
    /// Whether a branch jumped.
    pub taken: Option<bool>,
    /// Whether it could have gone the other way.
    pub is_fork: bool,
    /// The frame and offset that it loads from or stores to.
    pub slot: Option<(u8, i16)>,
    /// What it wrote or compared, afterwards.
    pub glimpses: [Option<Glimpse>; 2],
}

impl Glimpse {
    /// `is_int` says that the program takes it as a signed number of 32 bits.
    fn of(state: &State, reg: Reg, is_int: bool) -> Option<Self> {
        let (value, number) = (&state[reg], state[reg].part()?);
        let (mut range, low) = (state.bounds(number), number.scalar.range(View::S32));
        // What a helper returns as an `int` is checked, and meant, in its low half alone.
        if is_int || range.hi - range.lo > u32::MAX.into() && low != View::S32.full() {
            range = low;
        }
        let Range { lo, hi } = range;
        let (region, nullable) = value.pointer().map(|p| (p.region, p.nullable)).unzip();
        Some(Self { reg, region, nullable: nullable == Some(true), ends: (lo as i64, hi as i64) })
    }
}

impl Engine<'_> {
    pub(super) fn is_recording(&self) -> bool {
        matches!(self.record, Record::Events(_))
    }

    /// Notes the values with which an instruction is about to run.
    pub(super) fn record_values(&mut self, state: &State, at: InsnId) {
        let Record::Values(values) = &mut self.record else { return };
        let own = |index: usize| match &state.frames[state.depth()].regs[index] {
            Value::Number(number) => state.narrowed(number),
            other => other.bits().scalar,
        };
        let before = values[at].take();
        let joined = |index| before.as_ref().map_or(own(index), |all| all[index].join(&own(index)));
        values[at] = Some(Box::new(std::array::from_fn(joined)));
    }

    /// The stack bytes that an instruction is about to touch, if they are certain.
    pub(super) fn slot(&self, state: &State, at: InsnId) -> Option<(u8, i16)> {
        let (Insn::Load { address, .. } | Insn::Store { address, .. }) = self.subject.code[at]
        else {
            return None;
        };
        let pointer = state[address.base].pointer()?;
        let Region::Stack(depth) = pointer.region else { return None };
        Some((depth, (pointer.offset.scalar.as_constant()? as i16).wrapping_add(address.offset)))
    }

    /// Notes that an instruction has run. A branch gives whether it jumped, and whether it forked.
    pub(super) fn record_event(
        &mut self,
        state: &mut State,
        at: InsnId,
        slot: Option<(u8, i16)>,
        way: Option<(bool, bool)>,
    ) {
        let Record::Events(events) = &mut self.record else { return };
        let shown = match self.subject.code[at] {
            Insn::Branch { lhs, rhs, .. } => [Some(lhs), rhs.reg()],
            Insn::CallLocal(_) => [None; 2],
            insn => [Reg::all().find(|&reg| insn.writes().contains(reg)), None],
        };
        let is_int = matches!(
            self.subject.code[at],
            Insn::Branch {
                cond: Cond::SGt | Cond::SGe | Cond::SLt | Cond::SLe,
                width: Width::W32,
                ..
            }
        );
        events.push(Event {
            previous: state.history.replace(events.len() as u32),
            at,
            depth: state.depth() as u8,
            taken: way.map(|way| way.0),
            is_fork: way.is_some_and(|way| way.1),
            slot,
            glimpses: shown.map(|reg| Glimpse::of(state, reg?, is_int)),
        });
    }
}
