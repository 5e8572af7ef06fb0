//! When loads or stores may become one access.

use std::ops::Range;

use kopsc_isa::InsnId;
use kopsc_platform::MapType;

use crate::scene::{Scene, WINDOW};
use crate::values::{Access, Kind, Stretch, ValueId};

pub(crate) const STALL: &str = "it would wait for narrower stores just before it";
const TORN: &str = "it could tear or repeat an access that may be volatile";
const REORDERED: &str = "another access that may be volatile comes in between";

/// How far from one another stores may lie to be merged.
const REACH: i64 = 4096;
const WORDS: usize = 2 * REACH as usize / 64;

/// The bytes near one store that have been touched.
struct Touched {
    lowest: i64,
    bits: [u64; WORDS],
}

impl Touched {
    /// Adds some bytes, and tells whether all of them are near and new.
    fn add(&mut self, offsets: Range<i64>) -> bool {
        let mut are_new = true;
        for index in
            offsets.map(|offset| usize::try_from(offset - self.lowest).unwrap_or(usize::MAX))
        {
            let (word, bit) = (self.bits.get_mut(index / 64), 1 << (index % 64));
            are_new &= word.is_some_and(|word| std::mem::replace(word, *word | bit) & bit == 0);
        }
        are_new
    }
}

/// For each access before a store, latest first: the same and its value, if it is a store to nearby
/// bytes that could as well come at the later one's place.
pub(crate) fn sinkable<'a>(
    scene: &'a Scene,
    last: &'a Access,
) -> impl Iterator<Item = Option<(&'a Access, ValueId)>> {
    let mut touched = Touched { lowest: last.stretch.start.offset - REACH, bits: [0; WORDS] };
    touched.add(last.stretch.offsets());
    let mut later = last.at;
    scene.accesses.before(last.at).map_while(move |one| {
        (std::mem::replace(&mut later, one.at).0 - one.at.0 <= WINDOW).then_some(())?;
        if !one.stretch.is_comparable(&last.stretch) {
            return (!one.stretch.may_overlap(&last.stretch)).then_some(None);
        }
        let is_free =
            touched.add(one.stretch.offsets()) && one.is_write && !scene.draft[one.at].is_removed;
        Some(one.value.filter(|_| is_free).map(|value| (one, value)))
    })
}

/// Loads or stores, and the stretch that one operation moves in their stead: in words, and then in
/// ever smaller pieces.
#[derive(Clone, Copy)]
pub(crate) struct Merge<'a> {
    pub stretch: Stretch,
    /// Each once, in any order.
    pub parts: &'a [InsnId],
}

impl Merge<'_> {
    /// The parts that must go, rather than stay for other users.
    pub fn volatile_parts(&self) -> &[InsnId] {
        if self.stretch.kind.may_be_volatile() { self.parts } else { &[] }
    }

    /// Whether the parts fill the stretch, and each is a single byte or lies in an aligned piece.
    fn is_whole(&self, scene: &Scene) -> bool {
        let parts = self.parts.iter().filter_map(|&at| scene.accesses.get(at));
        let mut parts: Vec<&Access> = parts.collect();
        parts.sort_unstable_by_key(|part| part.stretch.start.offset);
        let offsets = self.stretch.offsets();
        let end = parts.iter().try_fold(offsets.start, |end, part| {
            let is_inside_a_piece = (end - offsets.start) % i64::from(part.stretch.bytes) == 0;
            (part.stretch.start.offset == end && is_inside_a_piece)
                .then(|| part.stretch.offsets().end)
        });
        end == Some(offsets.end)
            && (parts.len() == offsets.count() || self.is_aligned(scene, parts[0].at))
    }

    /// Values start at multiples of 8, but for those of an LPM trie.
    fn is_aligned(&self, scene: &Scene, first: InsnId) -> bool {
        let Kind::Shared(Some(map)) = self.stretch.kind else { return false };
        let piece = 1 << self.stretch.bytes.min(8).ilog2();
        scene.body.program.object().maps[map].def.map_type != MapType::LPM_TRIE
            && scene.body.facts(first).offset_bits.is_multiple_of(piece)
    }
}

/// Why accesses cannot be merged, where some may be volatile. They can if none is torn, dropped or
/// made twice, and none passes another that may be volatile. Among themselves they lose their order.
pub(crate) fn obstacle(scene: &Scene, merges: &[Merge]) -> Option<&'static str> {
    let parts = merges.iter().flat_map(Merge::volatile_parts).copied();
    let (first, last) = parts.clone().min().zip(merges.iter().flat_map(|one| one.parts).max())?;
    let between = scene.accesses.among(first..last.next()).iter();
    if between.filter(|one| one.stretch.kind.may_be_volatile()).count() != parts.count() {
        return Some(REORDERED);
    }
    let mut volatile = merges.iter().filter(|one| one.stretch.kind.may_be_volatile());
    volatile.any(|one| !one.is_whole(scene)).then_some(TORN)
}
