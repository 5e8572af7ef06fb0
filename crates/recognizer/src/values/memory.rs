//! What one block does to memory, but for its spill slots and its context.

use std::ops::Range;

use kopsc_isa::{InsnId, MapId, Size};

use super::{Def, Origin, Place, ValueId, Values};

/// How many neighbouring accesses are searched for a hint.
const NEIGHBOURS: usize = 32;

/// Memory of different kinds does not overlap, unless one may be the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Stack,
    Packet,
    Record,
    Constants,
    /// A value of this map if that is known, or a global. Each access may be `volatile`.
    Shared(Option<MapId>),
    /// Likewise, and no address is known to be aligned.
    Heap,
    Any,
}

impl Kind {
    fn may_overlap(self, other: Self) -> bool {
        match (self, other) {
            (Self::Shared(None), Self::Shared(_)) | (Self::Shared(_), Self::Shared(None)) => true,
            _ => self == other || self == Self::Any || other == Self::Any,
        }
    }

    pub fn may_be_volatile(self) -> bool {
        matches!(self, Self::Shared(_) | Self::Heap | Self::Any)
    }
}

/// Consecutive bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub kind: Kind,
    pub start: Place,
    pub bytes: u32,
}

impl Stretch {
    pub fn offsets(&self) -> Range<i64> {
        self.start.offset..self.start.offset + i64::from(self.bytes)
    }

    /// Other bytes of the same memory.
    pub fn at(self, offsets: Range<i64>) -> Self {
        let start = Place { offset: offsets.start, ..self.start };
        Self { start, bytes: (offsets.end - offsets.start) as u32, ..self }
    }

    /// Whether the distance between the two is known.
    pub fn is_comparable(&self, other: &Self) -> bool {
        self.kind == other.kind && self.kind != Kind::Any && self.start.base == other.start.base
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let (own, others) = (self.offsets(), other.offsets());
        match self.is_comparable(other) {
            true => own.start < others.end && others.start < own.end,
            false => self.kind.may_overlap(other.kind),
        }
    }

    pub fn contains(&self, other: &Self) -> bool {
        let (own, others) = (self.offsets(), other.offsets());
        self.is_comparable(other) && own.start <= others.start && others.end <= own.end
    }
}

/// A load or a store, or as a store to `Any` memory, a call or an atomic operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub at: InsnId,
    pub stretch: Stretch,
    pub is_write: bool,
    /// What it loads or stores, if an operation may take its place.
    pub value: Option<ValueId>,
}

impl Access {
    pub fn size(&self) -> Option<Size> {
        Size::ALL.into_iter().find(|size| size.bytes() == self.stretch.bytes)
    }
}

/// The accesses of a block, in order.
#[derive(Default)]
pub(crate) struct Accesses(pub(super) Vec<Access>);

impl Accesses {
    fn index(&self, at: InsnId) -> usize {
        self.0.partition_point(|access| access.at < at)
    }

    pub fn get(&self, at: InsnId) -> Option<&Access> {
        self.0.get(self.index(at)).filter(|access| access.at == at)
    }

    /// Those before an instruction, latest first.
    pub fn before(&self, at: InsnId) -> impl Iterator<Item = &Access> {
        self.0[..self.index(at)].iter().rev()
    }

    pub fn among(&self, insns: Range<InsnId>) -> &[Access] {
        &self.0[self.index(insns.start)..self.index(insns.end)]
    }

    /// The load and the offset of a byte, if the block reads it from memory.
    pub fn source(&self, values: &Values, byte: Origin) -> Option<(&Access, i64)> {
        let Origin::Bits(id, bit) = byte else { return None };
        (matches!(values[id].def, Def::Load) && bit.is_multiple_of(8)).then_some(())?;
        let load = self.get(values[id].at?).filter(|load| load.value == Some(id))?;
        Some((load, load.stretch.start.offset + i64::from(bit / 8)))
    }

    /// The first of some instructions that may write a stretch.
    pub fn first_write(&self, stretch: &Stretch, among: Range<InsnId>) -> Option<InsnId> {
        let among = self.among(among).iter();
        let mut writes = among.filter(|one| one.is_write && one.stretch.may_overlap(stretch));
        writes.next().map(|write| write.at)
    }

    /// Whether each byte of a stretch is touched near an instruction, so that it can be read.
    pub fn cover(&self, stretch: &Stretch, near: InsnId) -> bool {
        let from = self.index(near).saturating_sub(NEIGHBOURS);
        let neighbours = self.0[from..].iter().take(2 * NEIGHBOURS);
        stretch.offsets().all(|offset| {
            let byte = stretch.at(offset..offset + 1);
            neighbours.clone().any(|one| one.value.is_some() && one.stretch.contains(&byte))
        })
    }

    /// Whether a load of a stretch would have to wait for narrower stores to reach the cache.
    pub fn stalls(&self, stretch: &Stretch, at: InsnId) -> bool {
        let mut stores = self.before(at).take(NEIGHBOURS).filter(|one| one.is_write);
        let latest = stores
            .find(|one| one.stretch.is_comparable(stretch) && one.stretch.may_overlap(stretch));
        latest.is_some_and(|store| !store.stretch.contains(stretch))
    }
}
