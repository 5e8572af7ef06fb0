//! The tree of checkpoints, and what later instructions turn out to need of each.
//!
//! A place of a checkpoint is *read* if some path from it reads the place before writing it. A
//! number there is *precise* if a decision on some such path turned on its value. A later state
//! need match a checkpoint only in those.

use kopsc_isa::MAX_FRAMES;

use super::path::{Path, Place, number};

/// What a number was worked out from: a node of a graph that leads back to checkpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Source(u32);

impl Source {
    const NONE: Self = Self(0);
    /// Linux has lost track, and takes every number of the path to matter.
    pub const LOST: Self = Self(1);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CheckpointId(u32);

/// One bit for each place of each frame.
type Places = [u128; MAX_FRAMES];

/// How a path, or a checkpoint, follows from the checkpoint before it.
#[derive(Clone, Debug, Default)]
pub(super) struct Lineage {
    pub parent: Option<CheckpointId>,
    written: Places,
    /// The checkpoints before it.
    depth: u32,
    /// A checkpoint that a path from here has come round to.
    loop_entry: Option<CheckpointId>,
    /// The entries that Linux's record of jumps and spills would have.
    pub entries: u32,
}

impl Lineage {
    pub fn write(&mut self, place: Place) {
        self.written[place.frame] |= 1 << place.index;
    }

    pub fn write_frame(&mut self, frame: usize) {
        self.written[frame] = u128::MAX;
    }
}

struct Checkpoint {
    lineage: Lineage,
    read: Places,
    /// The paths from it that have not ended.
    open: u32,
    is_all_precise: bool,
}

pub(super) struct History {
    checkpoints: Vec<Checkpoint>,
    /// The two sources of each source, and whether it is precise.
    sources: Vec<([Source; 2], bool)>,
}

impl History {
    pub fn new() -> Self {
        Self { checkpoints: Vec::new(), sources: vec![([Source::NONE; 2], true); 2] }
    }

    fn get(&self, id: CheckpointId) -> &Checkpoint {
        &self.checkpoints[id.0 as usize]
    }

    fn get_mut(&mut self, id: CheckpointId) -> &mut Checkpoint {
        &mut self.checkpoints[id.0 as usize]
    }

    fn derive(&mut self, from: [Source; 2]) -> Source {
        self.sources.push((from, false));
        Source(self.sources.len() as u32 - 1)
    }

    pub fn join(&mut self, a: Source, b: Source) -> Source {
        match (a, b) {
            (Source::NONE, only) | (only, Source::NONE) => only,
            _ if a == b => a,
            _ => self.derive([a, b]),
        }
    }

    /// Makes a checkpoint of where the path is, and gives the state to keep for it.
    pub fn checkpoint(&mut self, path: &mut Path) -> (CheckpointId, Path) {
        let id = CheckpointId(self.checkpoints.len() as u32);
        let numbers = path.places_of(|value, _| number(value).is_some());
        let sources: Vec<_> = numbers.iter().map(|&place| path.tag(place).source).collect();
        let tags = path.frames.iter_mut().flat_map(|frame| &mut frame.tags);
        tags.for_each(|tag| (tag.source, tag.is_catching) = (Source::NONE, false));
        for (place, source) in numbers.into_iter().zip(sources) {
            path.tag_mut(place).source = self.derive([source, Source::NONE]);
        }
        let kept = path.clone();
        let Lineage { depth, loop_entry, .. } = path.lineage;
        let next = Lineage { parent: Some(id), depth: depth + 1, loop_entry, ..Lineage::default() };
        let lineage = std::mem::replace(&mut path.lineage, next);
        let read = Places::default();
        self.checkpoints.push(Checkpoint { lineage, read, open: 1, is_all_precise: false });
        (id, kept)
    }

    pub fn is_open(&self, id: CheckpointId) -> bool {
        self.get(id).open > 0
    }

    pub fn is_read(&self, id: CheckpointId, place: Place) -> bool {
        self.get(id).read[place.frame] >> place.index & 1 == 1
    }

    pub fn is_precise(&self, id: CheckpointId, source: Source) -> bool {
        self.get(id).is_all_precise || self.sources[source.0 as usize].1
    }

    pub fn read(&mut self, path: &Path, place: Place) {
        self.read_all(&path.lineage, place.frame, 1 << place.index);
    }

    fn read_all(&mut self, lineage: &Lineage, frame: usize, places: u128) {
        let (mut places, mut parent) = (places & !lineage.written[frame], lineage.parent);
        while let Some(id) = parent.filter(|_| places != 0) {
            let checkpoint = self.get_mut(id);
            places &= !checkpoint.read[frame];
            checkpoint.read[frame] |= places;
            places &= !checkpoint.lineage.written[frame];
            parent = checkpoint.lineage.parent;
        }
    }

    /// Notes that a decision turns on the value of a number.
    pub fn need(&mut self, path: &Path, source: Source) {
        let (mut next, mut waiting) = (Some(source), Vec::new());
        while let Some(source) = next.take().or_else(|| waiting.pop()) {
            let (from, is_precise) = &mut self.sources[source.0 as usize];
            if !std::mem::replace(is_precise, true) {
                next = Some(from[0]);
                waiting.extend((from[1] != Source::NONE).then_some(from[1]));
            } else if source == Source::LOST {
                self.need_all(path);
            }
        }
    }

    fn need_all(&mut self, path: &Path) {
        let mut parent = path.lineage.parent;
        while let Some(id) = parent.filter(|&id| !self.get(id).is_all_precise) {
            self.get_mut(id).is_all_precise = true;
            parent = self.get(id).lineage.parent;
        }
    }

    /// A path that ends at a checkpoint that covers it needs all that the checkpoint did.
    pub fn inherit(&mut self, path: &Path, id: CheckpointId, old: &Path) {
        for frame in 0..old.frames.len() {
            self.read_all(&path.lineage, frame, self.get(id).read[frame]);
        }
        for (place, _) in old.contents().filter(|(_, value)| number(value).is_some()) {
            if self.is_read(id, place) && self.is_precise(id, old.tag(place).source) {
                self.need(path, path.tag(place).source);
            }
        }
    }

    pub fn fork(&mut self, path: &Path) {
        if let Some(parent) = path.lineage.parent {
            self.get_mut(parent).open += 1;
        }
    }

    pub fn end(&mut self, path: &Path) {
        let (mut parent, mut entry) = (path.lineage.parent, path.lineage.loop_entry);
        while let Some(id) = parent {
            if entry.is_some_and(|entry| self.encloses(entry, &self.get(id).lineage)) {
                self.get_mut(id).lineage.loop_entry = entry;
            }
            let checkpoint = self.get_mut(id);
            checkpoint.open -= 1;
            parent = checkpoint.lineage.parent.filter(|_| checkpoint.open == 0);
            entry = checkpoint.lineage.loop_entry;
        }
    }

    /// Each step leads to an earlier checkpoint, so this ends.
    fn outermost(&self, mut id: CheckpointId) -> CheckpointId {
        while let Some(outer) = self.get(id).lineage.loop_entry.filter(|outer| outer.0 < id.0) {
            id = outer;
        }
        id
    }

    fn encloses(&self, entry: CheckpointId, lineage: &Lineage) -> bool {
        let entry = self.get(self.outermost(entry));
        let own = lineage.loop_entry.map_or(lineage, |own| &self.get(self.outermost(own)).lineage);
        entry.open > 0 && entry.lineage.depth <= own.depth
    }

    /// Notes that the path has come round to a checkpoint whose needs are not all known yet.
    pub fn come_round(&self, path: &mut Path, entry: CheckpointId) {
        if self.encloses(entry, &path.lineage) {
            path.lineage.loop_entry = Some(entry);
        }
    }

    /// The entry of a loop around a checkpoint that is still being walked.
    pub fn open_loop(&self, id: CheckpointId) -> Option<CheckpointId> {
        Some(self.outermost(self.get(id).lineage.loop_entry?)).filter(|&entry| self.is_open(entry))
    }
}
