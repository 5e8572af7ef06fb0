//! All memory but the private parts of the two frames, from one point where both sides agree.
//!
//! An address is a root and a constant. Bytes at different distances from one root are different,
//! and so are those of different [kinds](Kind). Any others may be the same, so what a load gives is
//! a variable that is named by its address and by all the stores that may have come before.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use kopsc_isa::{MapId, Size};

use crate::circuit::{Bit, Circuit, Word};

pub(super) type Byte = [Bit; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Stack,
    Context,
    Packet,
    Value(MapId),
    Constants,
    Record,
    Heap,
    /// The record of a run behind a gate.
    Run,
    /// It may overlap all others.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Root(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub root: Root,
    pub offset: i64,
}

impl Address {
    pub fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

/// Names the contents of memory. The first is those of frozen data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Version(u32);

#[derive(PartialEq, Eq, Hash)]
enum Making {
    Stores(Version, Root, BTreeMap<i64, Byte>),
    /// Each kind from its own version, and all others from the first.
    Kinds(Vec<Version>),
}

/// The latest stores to one kind, which all have one root. Their order and their sizes do not count.
#[derive(Clone)]
struct Run {
    before: Version,
    root: Root,
    bytes: BTreeMap<i64, Byte>,
}

/// The bytes that have been stored to the record of a run, by their offsets.
pub(super) type Slots = BTreeMap<i64, Byte>;

#[derive(Clone, Default)]
pub(super) struct Memory {
    base: Version,
    runs: BTreeMap<Kind, Run>,
    /// These are among the `runs` too, until a store of any kind makes those a part of the `base`.
    pub slots: Slots,
}

/// Gives equal things one name, on both sides.
#[derive(Default)]
pub(super) struct Names {
    roots: HashMap<Rc<[(Bit, u64)]>, Root>,
    versions: HashMap<Making, Version>,
    count: u32,
    bytes: HashMap<(Version, Address), Byte>,
    probes: HashMap<(Version, Address, Size), Word>,
}

impl Names {
    pub fn address(&mut self, circuit: &Circuit, word: &Word) -> Address {
        let (form, next) = (circuit.linear(word), Root(self.roots.len() as u32));
        Address {
            root: *self.roots.entry(form.terms).or_insert(next),
            offset: form.constant as i64,
        }
    }

    /// Memory of which nothing is known.
    pub fn any_memory(&mut self) -> Memory {
        self.count += 1;
        Memory { base: Version(self.count), ..Memory::default() }
    }

    fn version(&mut self, making: Making) -> Version {
        self.count += 1;
        *self.versions.entry(making).or_insert(Version(self.count))
    }

    fn after(&mut self, run: &Run) -> Version {
        self.version(Making::Stores(run.before, run.root, run.bytes.clone()))
    }

    fn whole(&mut self, memory: &Memory) -> Version {
        if memory.runs.is_empty() {
            return memory.base;
        }
        let runs = memory.runs.values().map(|run| self.after(run));
        let all = [memory.base].into_iter().chain(runs).collect();
        self.version(Making::Kinds(all))
    }

    pub fn load(
        &mut self,
        circuit: &mut Circuit,
        memory: &Memory,
        kind: Kind,
        at: Address,
    ) -> Byte {
        let version = match (kind, memory.runs.get(&kind)) {
            (Kind::Constants, _) => Version::default(),
            (Kind::Any, _) => self.whole(memory),
            (_, None) => memory.base,
            (_, Some(run)) if run.root != at.root => self.after(run),
            (_, Some(run)) => match run.bytes.get(&at.offset) {
                Some(&byte) => return byte,
                None => run.before,
            },
        };
        *self.bytes.entry((version, at)).or_insert_with(|| [(); 8].map(|()| circuit.variable()))
    }

    /// What a load gives that may fault, which is then 0. That is not settled byte by byte.
    pub fn probe(
        &mut self,
        circuit: &mut Circuit,
        memory: &Memory,
        at: Address,
        size: Size,
    ) -> Word {
        let version = self.whole(memory);
        *self.probes.entry((version, at, size)).or_insert_with(|| circuit.word(size.bits()))
    }

    pub fn store(&mut self, memory: &mut Memory, kind: Kind, at: Address, byte: Byte) {
        let bytes = BTreeMap::from([(at.offset, byte)]);
        memory.slots.extend((kind == Kind::Run).then_some((at.offset, byte)));
        let before = match (kind, memory.runs.get_mut(&kind)) {
            (Kind::Any | Kind::Constants, _) => {
                let before = self.whole(memory);
                memory.base = self.version(Making::Stores(before, at.root, bytes));
                return memory.runs.clear();
            }
            (_, Some(run)) if run.root == at.root => return run.bytes.extend(bytes),
            (_, Some(run)) => self.after(run),
            (_, None) => memory.base,
        };
        memory.runs.insert(kind, Run { before, root: at.root, bytes });
    }
}

impl Memory {
    /// Forgets the latest stores to a frame that is gone.
    pub fn drop_frame(&mut self, root: Root) {
        let is_all = |run: &Run| run.root == root && run.before == self.base;
        self.runs.retain(|&kind, run| kind != Kind::Stack || !is_all(run));
    }

    /// The bits that must be equal for both to be, unless they were written in different places.
    pub fn pairs(&self, other: &Self) -> Option<Vec<(Bit, Bit)>> {
        (self.base == other.base && self.runs.keys().eq(other.runs.keys())).then_some(())?;
        let mut pairs = Vec::new();
        for (a, b) in self.runs.values().zip(other.runs.values()) {
            let is_alike = (a.before, a.root) == (b.before, b.root);
            (is_alike && a.bytes.keys().eq(b.bytes.keys())).then_some(())?;
            let [a, b] = [a, b].map(|run| run.bytes.values().flatten().copied());
            pairs.extend(a.zip(b));
        }
        Some(pairs)
    }
}
