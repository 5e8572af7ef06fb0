//! One path of the walk: the shared [`State`], and what Linux knows besides of each value.
//!
//! No number has a form. A cell of the stack is a spill or a resident, and starts its slot of eight
//! bytes.

use std::ops::Range;

use kopsc_isa::{InsnId, Reg};
use kopsc_platform::Returns;

use super::history::{Lineage, Source};
use crate::domain::{Relations, Scalar};
use crate::state::{Frame, Identity, Number, State, Value};

/// The shared rules take the packet to lie between these offsets, so that they pass every access.
/// Linux's own rule goes by [`Tag::range`].
pub(super) const PACKET_END: u64 = 1 << 40;
pub(super) const PACKET_META: u64 = PACKET_END.wrapping_neg();

/// A register or a stack slot of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub frame: usize,
    /// The registers come first, and then the slots from the top down.
    pub index: usize,
}

impl Place {
    /// The slot that holds the byte at `offset` from `r10`.
    pub fn slot(frame: usize, offset: i32) -> Self {
        Self { frame, index: Reg::COUNT + (!offset / 8) as usize }
    }

    /// Its bytes, if it is a slot.
    pub fn bytes(self) -> Option<Range<i32>> {
        let end = -8 * self.index.checked_sub(Reg::COUNT)? as i32;
        Some(end - 8..end)
    }
}

/// Which of the context's three pointers a pointer into the packet comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Anchor {
    #[default]
    Data,
    Meta,
    End,
}

/// What comparisons with the packet's end have shown of a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// So many bytes are there, counted from the pointer less its fixed offset.
    Bytes(i32),
    AtOrPastEnd,
    PastEnd,
}

impl Default for Reach {
    fn default() -> Self {
        Self::Bytes(0)
    }
}

/// What goes with a value when it is copied.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tag {
    pub source: Source,
    /// Whether all that is combined with the number becomes precise, until the next checkpoint.
    pub is_catching: bool,
    /// Numbers with the same link are copies of one number, each plus its `step`.
    pub link: Option<Identity>,
    pub step: Option<i32>,
    /// The constant part of a pointer's offset.
    pub fixed: i32,
    pub anchor: Anchor,
    pub range: Reach,
    /// The dynptr that a slice was taken from.
    pub dynptr: Option<Identity>,
    /// Whether an iterator has run out.
    pub is_drained: bool,
    /// One bit for each byte of a slot that is 0 and no part of a spill.
    pub zeros: u8,
}

/// Why a frame is running.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub at: InsnId,
    /// For a callback: what it must return, and how many resources its caller held.
    pub callback: Option<(Returns, usize)>,
}

#[derive(Clone, Debug)]
pub(super) struct FrameTags {
    /// By [`Place::index`], as deep as the stack has been used.
    pub tags: Vec<Tag>,
    pub caller: Option<Caller>,
    /// How often its current call has run a callback.
    pub callback_runs: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Path {
    pub at: InsnId,
    pub state: State,
    pub frames: Vec<FrameTags>,
    pub lineage: Lineage,
    /// The steps that it has taken of iterators, callbacks and `may_goto`.
    pub laps: u32,
}

impl Path {
    pub fn new(at: InsnId, state: State) -> Self {
        let mut path = Self { at, state, frames: Vec::new(), lineage: Lineage::default(), laps: 0 };
        path.push_tags(None);
        path.forget_relations();
        path
    }

    fn push_tags(&mut self, caller: Option<Caller>) {
        let tags = vec![Tag::default(); Reg::COUNT];
        self.frames.push(FrameTags { tags, caller, callback_runs: 0 });
    }

    pub fn enter(&mut self, frame: Frame, caller: Caller) {
        self.state.frames.push(frame);
        self.push_tags(Some(caller));
        self.lineage.write_frame(self.state.depth());
    }

    pub fn leave(&mut self) {
        self.state.frames.pop();
        self.frames.pop();
    }

    /// Undoes what the shared rules learn and Linux does not.
    pub fn forget_relations(&mut self) {
        self.state.relations = Relations::new(false);
        self.state.packet_end = Number::constant(PACKET_END);
        self.state.packet_meta = Number::constant(PACKET_META);
        if let Some(number) = self.state[Reg::R0].part_mut() {
            *number = number.scalar.into();
        }
    }

    pub fn call_site(&self) -> Option<InsnId> {
        self.frames[self.state.depth()].caller.map(|caller| caller.at)
    }

    pub fn has_calls_of(&self, other: &Self) -> bool {
        let site = |frame: &FrameTags| frame.caller.map(|caller| caller.at);
        self.frames.iter().map(site).eq(other.frames.iter().map(site))
    }

    pub fn place(&self, reg: Reg) -> Place {
        Place { frame: self.state.depth(), index: reg.index() }
    }

    /// The size and value of what a register holds, or of what is spilled in a slot.
    pub fn content(&self, place: Place) -> Option<(i32, &Value)> {
        let frame = &self.state.frames[place.frame];
        let Some(bytes) = place.bytes() else { return Some((8, &frame.regs[place.index])) };
        let cells = frame.stack.cells();
        let cell = &cells[cells.binary_search_by_key(&bytes.start, |cell| cell.offset).ok()?];
        Some((cell.size, &cell.value))
    }

    /// Every register and spill, with its value.
    pub fn contents(&self) -> impl Iterator<Item = (Place, &Value)> {
        self.state.frames.iter().enumerate().flat_map(|(frame, own)| {
            let regs = own.regs.iter().enumerate();
            let regs = regs.map(move |(index, value)| (Place { frame, index }, value));
            let cells = own.stack.cells().iter().rev();
            regs.chain(cells.map(move |cell| (Place::slot(frame, cell.offset), &*cell.value)))
        })
    }

    pub fn places_of(&self, wanted: impl Fn(&Value, &Tag) -> bool) -> Vec<Place> {
        let found = self.contents().filter(|&(place, value)| wanted(value, &self.tag(place)));
        found.map(|(place, _)| place).collect()
    }

    /// Changes what is known of the value in a place, which is no write to it.
    pub fn replace(&mut self, place: Place, value: Value) {
        let size = self.content(place).map_or(8, |(size, _)| size);
        let frame = &mut self.state.frames[place.frame];
        match place.bytes() {
            Some(bytes) => frame.stack.remember(bytes.start..bytes.start + size, value),
            None => frame.regs[place.index] = value,
        }
    }

    pub fn tag(&self, place: Place) -> Tag {
        self.frames[place.frame].tags.get(place.index).copied().unwrap_or_default()
    }

    pub fn tag_mut(&mut self, place: Place) -> &mut Tag {
        let tags = &mut self.frames[place.frame].tags;
        if tags.len() <= place.index {
            tags.resize(place.index + 1, Tag::default());
        }
        &mut tags[place.index]
    }

    pub fn write(&mut self, reg: Reg, value: Value, tag: Tag) {
        let place = self.place(reg);
        self.state[reg] = value;
        *self.tag_mut(place) = tag;
        self.lineage.write(place);
    }

    /// Writes a value that depends on no other.
    pub fn write_fresh(&mut self, reg: Reg, value: Value) {
        let offset = value.pointer().and_then(|pointer| pointer.offset.scalar.as_constant());
        self.write(reg, value, Tag { fixed: offset.unwrap_or(0) as i32, ..Tag::default() });
    }
}

/// The value as a number, which is also what Linux makes of a pointer that has lapsed.
pub(super) fn number(value: &Value) -> Option<&Scalar> {
    matches!(value, Value::Number(_) | Value::Void(_)).then(|| &value.bits().scalar)
}
