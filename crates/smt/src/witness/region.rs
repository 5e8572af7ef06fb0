//! Pointers, the regions that they point into, and the check of each access to plain memory.

use kopsc_btf::TypeId;
use kopsc_isa::{AluOp, Cond, FRAME_SIZE, FuncId, MapId, Size};
use kopsc_platform::typed::Trust;
use kopsc_platform::{Access, Special, View};

use super::Hazard;
use super::memory::{Memory, Source};
use super::path::{Result, Stop};
use super::run::Run;
use crate::{Term, Terms};

/// Offsets within this of a region's start neither wrap nor, in the interpreter, reach another.
pub(super) const FAR: i64 = 1 << 34;
/// A fault this close to its region is the easiest to understand.
const CLOSE: i64 = 64;
/// The most bytes that are copied one by one. A longer copy gives unknown bytes.
const MAX_COPY: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RegionId(pub u32);

/// A number, or an offset into a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value {
    pub region: Option<RegionId>,
    pub term: Term,
}

impl From<Term> for Value {
    fn from(term: Term) -> Self {
        Self { region: None, term }
    }
}

impl From<RegionId> for Value {
    fn from(region: RegionId) -> Self {
        Self { region: Some(region), term: Term::ZERO }
    }
}

impl Value {
    pub const NULL: Self = Self { region: None, term: Term::ZERO };

    /// Its bits.
    pub fn number(self, terms: &mut Terms) -> Term {
        if self.region.is_none() {
            return self.term;
        }
        let start = terms.address();
        terms.wide(AluOp::Add, start, self.term)
    }

    pub fn plus(self, terms: &mut Terms, offset: Term) -> Self {
        Self { term: terms.wide(AluOp::Add, self.term, offset), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Context,
    Stack,
    /// The packet between two moves. Its bytes are in [`Packet`].
    Packet,
    Map(MapId),
    Function(FuncId),
    Value(MapId),
    Record(u64),
    /// The heap, with its size.
    Heap(u64),
    Buffer {
        size: u32,
        writable: bool,
    },
    Socket(View),
    Struct(Option<TypeId>, Trust),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Alive,
    Gone,
    /// The rules have voided it, though in the kernel it is still there. No witness uses it.
    Doubtful,
}

pub(super) struct Region<'a> {
    pub kind: Kind,
    pub memory: Memory<'a>,
    pub life: Life,
    /// The region whose life it shares.
    pub owner: RegionId,
}

/// Offsets in `memory` count from where the packet started at first.
pub(super) struct Packet<'a> {
    pub region: RegionId,
    pub memory: Memory<'a>,
    pub start: Term,
    pub length: Term,
}

/// Plain memory that has been checked.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub region: RegionId,
    pub offset: Term,
    pub size: Term,
}

impl<'a> Run<'a> {
    pub fn add_region(&mut self, kind: Kind, memory: Memory<'a>) -> RegionId {
        let owner = RegionId(self.regions.len() as u32);
        self.regions.push(Region { kind, memory, life: Life::Alive, owner });
        owner
    }

    pub fn region(&mut self, id: RegionId) -> &mut Region<'a> {
        &mut self.regions[id.0 as usize]
    }

    pub fn kind(&self, value: Value) -> Option<Kind> {
        Some(self.regions[value.region?.0 as usize].kind)
    }

    /// The kind of the region that starts at `value`.
    pub fn start_of(&self, value: Value) -> Option<Kind> {
        self.kind(value).filter(|_| value.term == Term::ZERO)
    }

    /// The region of a pointer that is followed.
    pub fn follow(&mut self, pointer: Value) -> Result<RegionId> {
        let Some(region) = pointer.region else {
            let is_small = self.is_within(pointer.term, -(1 << 32), 1 << 32);
            self.offer(is_small, Hazard::Null)?;
            self.offer(is_small, Hazard::Wild)?;
            let is_known = !self.path.terms.is_unknown(pointer.term);
            return Err(if is_known { self.fault(Hazard::Wild) } else { Stop::Dead });
        };
        let owner = self.region(region).owner;
        match self.region(owner).life {
            Life::Alive => Ok(region),
            Life::Gone => Err(self.fault(Hazard::Stale)),
            Life::Doubtful => Err(Stop::Dead),
        }
    }

    /// Whether a signed number lies in a range, the ends included.
    pub fn is_within(&mut self, term: Term, least: i64, most: i64) -> Term {
        let above = self.path.terms.wide(AluOp::Sub, term, Term::signed(least));
        self.path.terms.is(above, Cond::Le, Term::signed(most - least))
    }

    /// Checks an access to plain memory.
    pub fn place(&mut self, pointer: Value, size: Term, access: Access) -> Result<Place> {
        let place = Place { region: self.follow(pointer)?, offset: pointer.term, size };
        let (kind, writes) = (self.region(place.region).kind, access.writes());
        let (start, end, is_allowed) = match kind {
            Kind::Stack => (-(FRAME_SIZE as i64), Term::ZERO, true),
            Kind::Packet => (
                0,
                self.packet.length,
                !writes || self.subject.hook.packet() == Some(Access::ReadWrite),
            ),
            Kind::Value(map) => {
                let def = &self.subject.object.maps[map].def;
                let is_allowed =
                    (def.is_readable() || !access.reads()) && (def.is_writable() || !writes);
                if let Special::Lock(at) = def.special {
                    let touches = self.overlaps(place, at.into(), Special::LOCK_SIZE.into());
                    self.forbid(touches, Hazard::Forbidden)?;
                }
                (0, Term::Const(def.value_size.into()), is_allowed)
            }
            Kind::Heap(size) => return self.stay_in_heap(place, size).map(|()| place),
            Kind::Record(size) => (0, Term::Const(size), true),
            Kind::Buffer { size, writable } => (0, Term::Const(size.into()), writable || !writes),
            _ => (0, Term::ZERO, false),
        };
        if !is_allowed {
            return Err(self.fault(Hazard::Forbidden));
        }
        self.bound(place, start, end)?;
        if kind == Kind::Stack {
            self.touch_residents(place, access)?;
        }
        Ok(place)
    }

    fn bound(&mut self, place: Place, start: i64, end: Term) -> Result<()> {
        let mut outside = |margin: i64| {
            let terms = &mut self.path.terms;
            let end = terms.wide(AluOp::Add, end, Term::signed(margin));
            let room = terms.wide(AluOp::Sub, end, place.offset);
            let inside = [
                terms.is(place.offset, Cond::SGe, Term::signed(start - margin)),
                terms.is(place.offset, Cond::SLe, end),
                terms.is(place.size, Cond::Le, room),
            ];
            let inside = terms.all(&inside);
            terms.not(inside)
        };
        let (is_outside, is_far) = (outside(0), outside(CLOSE));
        if self.is_goal(Hazard::Bounds) {
            let is_close = self.path.terms.not(is_far);
            let is_near = self.is_within(place.offset, -FAR, FAR);
            let [close, near] = [is_close, is_near].map(|c| self.path.terms.all(&[is_outside, c]));
            if let Err(stop) = self.offer(near, Hazard::Bounds) {
                self.path.attempt(close)?;
                return Err(stop);
            }
        }
        self.rule_out(is_outside)
    }

    pub fn overlaps(&mut self, place: Place, start: i64, length: i64) -> Term {
        let terms = &mut self.path.terms;
        let end = terms.wide(AluOp::Add, place.offset, place.size);
        let before = terms.is(place.offset, Cond::SLt, Term::signed(start + length));
        let after = terms.is(end, Cond::SGt, Term::signed(start));
        terms.all(&[before, after, place.size])
    }

    /// The contents that hold a place, and its offset in them.
    fn contents<'b>(
        regions: &'b mut [Region<'a>],
        packet: &'b mut Packet<'a>,
        terms: &mut Terms,
        place: Place,
    ) -> (&'b mut Memory<'a>, Term) {
        match &mut regions[place.region.0 as usize] {
            Region { kind: Kind::Packet, .. } => {
                (&mut packet.memory, terms.wide(AluOp::Add, packet.start, place.offset))
            }
            region => (&mut region.memory, place.offset),
        }
    }

    pub fn read(&mut self, place: Place, size: Size) -> Result<Value> {
        let Self { regions, packet, path, .. } = self;
        let (memory, offset) = Self::contents(regions, packet, &mut path.terms, place);
        memory.read(path, offset, size)
    }

    pub fn write(&mut self, place: Place, size: Size, value: Value) {
        let Self { regions, packet, path, .. } = self;
        let (memory, offset) = Self::contents(regions, packet, &mut path.terms, place);
        memory.write(&mut path.terms, offset, size, value);
    }

    pub fn fill(&mut self, place: Place, source: Source) {
        let Self { regions, packet, path, .. } = self;
        let (memory, offset) = Self::contents(regions, packet, &mut path.terms, place);
        memory.fill(offset, place.size, source);
    }

    /// What a place holds now.
    pub fn snapshot(&mut self, place: Place) -> Result<Source> {
        let Self { regions, packet, path, .. } = self;
        let (memory, first) = Self::contents(regions, packet, &mut path.terms, place);
        if let Some(array) = memory.untouched() {
            return Ok(Source::Free { array, first, count: place.size, text: false });
        }
        if path.terms.is_opaque(place.size) {
            return Ok(Source::Unknown);
        }
        Ok(match path.pin(place.size)? {
            count @ ..=MAX_COPY => Source::Bytes(memory.bytes(path, first, count)?.into()),
            _ => Source::Unknown,
        })
    }

    /// Voids the pointers into the packet.
    pub fn move_packet(&mut self, life: Life) {
        self.region(self.packet.region).life = life;
        self.packet.region = self.add_region(Kind::Packet, Memory::default());
    }
}
