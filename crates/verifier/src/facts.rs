//! What holds on every path, for the back ends. A visit can only weaken a fact.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kopsc_isa::{Code, FuncId, IdVec, InsnId, MapId, Reg};
use kopsc_platform::ContextField;
use kopsc_platform::stub::ContextAccess;

use crate::FrameBytes;
use crate::state::Held;

/// What all visits to an instruction saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Agreed<T> {
    /// There was no visit, or none that it applies to.
    #[default]
    Nothing,
    /// All saw the same.
    One(T),
    /// They differed.
    Several,
}

impl<T: Copy + PartialEq> Agreed<T> {
    pub(crate) fn see(&mut self, value: T) {
        *self = match *self {
            Self::One(seen) if seen != value => Self::Several,
            Self::Several => Self::Several,
            Self::Nothing | Self::One(_) => Self::One(value),
        }
    }

    /// What all saw, if they agreed.
    pub fn one(self) -> Option<T> {
        if let Self::One(value) = self { Some(value) } else { None }
    }
}

/// The memory that an instruction reads or writes. Different kinds never overlap, but for
/// `Frame` and `Stack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// These bytes of the running function's frame.
    Frame {
        /// The first byte's offset from `r10`.
        offset: i32,
        /// How many bytes.
        size: i32,
    },
    /// Some [shared](FrameFacts::shared) bytes of some frame.
    Stack,
    /// A field of the context.
    Context(&'static ContextField),
    /// The packet or its metadata.
    Packet,
    /// A map value or a global variable, which others may change at any time.
    Value,
    /// Frozen global data.
    Constants,
    /// A ring-buffer record.
    Record,
    /// The heap, which others may change at any time. The base register holds any number. An
    /// instruction that touches the heap on one path does on all.
    Heap,
}

/// A range of offsets, which is empty until one is seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    start: i32,
    end: i32,
}

impl Offsets {
    pub(crate) fn see(&mut self, bytes: Range<i128>) {
        let clamp = |offset: i128| offset.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        let new = Self { start: clamp(bytes.start), end: clamp(bytes.end) };
        let old = if self.width() == 0 { new } else { *self };
        *self = Self { start: old.start.min(new.start), end: old.end.max(new.end) };
    }

    /// How many bytes lie between the first and the last.
    pub fn width(self) -> u32 {
        self.end.abs_diff(self.start)
    }
}

/// What holds of one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InsnFacts {
    /// Whether it can run.
    pub reached: bool,
    /// Whether a branch can jump.
    pub jumps: bool,
    /// Whether a branch can fall through.
    pub falls: bool,
    /// Which operands are pointers: the two of an operation or a branch, or else, first, the
    /// value that is loaded, stored or returned. This is a hint: no result may depend on it.
    pub pointers: Agreed<[bool; 2]>,
    /// The bits that may be set in each operand of an operation or a branch. A move or a
    /// conversion has only the first, and a tail call has its index there.
    pub possible: [u64; 2],
    /// Whether the divisor of a division or a remainder may be 0, at the operation's width.
    pub may_divide_by_zero: bool,
    /// Whether it may be -1.
    pub may_divide_by_minus_one: bool,
    /// The memory of a load, a store or an atomic operation, or of the key of an array lookup.
    /// It is [`Agreed::Several`] also where it is none of the kinds that are told apart.
    pub memory: Agreed<Memory>,
    /// The offset in its record of an access to a [`Memory::Context`].
    pub record_offset: Agreed<u32>,
    /// Whether a load may be from the kernel's own memory, where it may fault and then gives 0.
    pub may_fault: bool,
    /// Whether the address of an atomic operation may not be a multiple of its size, since its
    /// memory does not start at one.
    pub may_be_misaligned: bool,
    /// The map that a helper is given, or whose value a load or a store touches. The latter counts as
    /// several if it was found in a map of maps, where it may be any.
    pub map: Agreed<MapId>,
    /// The index that a tail call is given. One that is not a constant counts as several.
    pub tail_index: Agreed<u32>,
    /// The low bits that may be set in the offset of a load or a store within its region.
    pub offset_bits: u8,
    /// The bytes of its region that a load or a store may touch. This is a hint, for warnings.
    pub offsets: Offsets,
    /// The callback that a helper is given.
    pub callback: Agreed<FuncId>,
    /// For the first instruction of a loop's head, the most times that the loop goes back there
    /// after it was entered. It is `u32::MAX` if the loop's own comparisons do not bound it, as
    /// in one that `may_goto` or an iterator ends. For a call that repeats a callback, the most
    /// calls, likewise.
    pub rounds: u32,
}

/// An argument of a helper that is the address of bytes of the heap, on every path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapBuffer {
    /// Its register, which holds any number.
    pub reg: Reg,
    /// The register with its size, unless that is always `most`. All 64 bits of it count.
    pub size: Option<Reg>,
    /// The most bytes that the helper touches.
    pub most: u64,
}

/// What holds of the heap and of cancellation. It is empty unless the object can be cancelled.
#[derive(Clone, Debug, Default)]
pub struct CancelFacts {
    /// For each instruction whose memory is [`Memory::Heap`], the least and the most that its base
    /// register holds, unsigned. That is `r1` for a claim or its settling, and `r2` for an array
    /// lookup.
    pub bases: BTreeMap<InsnId, (u64, u64)>,
    /// The heap buffers of each call of a helper that has some, by ascending register. The key of
    /// an array lookup is one, and the word of a claim or of its settling is none.
    pub buffers: BTreeMap<InsnId, Vec<HeapBuffer>>,
    /// For each call that is given buffers outside the heap, the most bytes of any.
    pub lent: BTreeMap<InsnId, u64>,
    /// For each instruction, every list of resources but the empty one that may be held right
    /// before it, in any frame. A resource is named by the call that took it, and may be NULL.
    /// Claims are all alike: a list has as many as are held, each named by some call that claims.
    pub held: BTreeMap<InsnId, BTreeSet<Vec<InsnId>>>,
    /// The functions that were verified apart from some call, as by their signatures. `held` lacks,
    /// for them and for what they call, what their callers hold.
    pub apart: BTreeSet<FuncId>,
}

/// What the visits so far saw of one argument of a helper, in an object with a heap.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Argument {
    /// Whether it is a buffer in the heap. NULL with a size of 0 counts as neither.
    pub in_heap: Agreed<bool>,
    /// The register with its size, if it is a buffer that has one.
    pub size: Option<Reg>,
    /// The least and the most bytes of a buffer.
    pub bytes: Option<(u64, u64)>,
}

/// What holds of one function's frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameFacts {
    /// The bytes that anything may touch other than an instruction whose memory is one
    /// [`Memory::Frame`]: helpers, callees, and accesses whose address varies.
    pub shared: FrameBytes,
    /// The bytes that may be read before they are written.
    pub read_first: FrameBytes,
    /// Which of `r1` to `r5` some caller sets to a pointer. This is a hint, like
    /// [`InsnFacts::pointers`].
    pub pointer_arguments: [bool; 5],
    /// The bytes that a store was seen to write, in an object with a heap.
    pub(crate) stored: FrameBytes,
}

/// What a program does to the memory that its hook prepares.
#[derive(Clone, Debug, Default)]
pub struct HookFacts {
    /// The accesses to a context that is not typed. A helper's counts as one of its last byte.
    pub context: BTreeSet<ContextAccess>,
    /// Whether it may write the packet through a pointer, or have a helper do so.
    pub writes_packet: bool,
    /// The furthest end of an access to a buffer that the context points to: to one that is only
    /// read, and to a writable one.
    pub buffer_ends: [u32; 2],
}

/// What holds of a whole program.
#[derive(Clone, Debug)]
pub struct Facts {
    /// The accesses that were let pass. There are none in a proof.
    pub(crate) unproven: BTreeSet<InsnId>,
    /// By instruction.
    pub insns: IdVec<InsnId, InsnFacts>,
    /// By function.
    pub frames: IdVec<FuncId, FrameFacts>,
    /// For guards, cancellation points and object tables.
    pub cancel: CancelFacts,
    /// For the stub.
    pub hook: HookFacts,
    /// The shared bytes of the entry's frame that each instruction may read through a pointer, in
    /// whichever function. Those of a dynptr or an iterator are not listed. A store or an operation has
    /// those whose address it gives away, which any later call may read.
    pub entry_reads: BTreeMap<InsnId, FrameBytes>,
    /// By the calls whose rows have hidden or per-CPU arguments.
    pub calls: BTreeMap<InsnId, crate::CallFacts>,
    pub(crate) arguments: BTreeMap<(InsnId, Reg), Argument>,
}

impl Facts {
    pub(crate) fn new(code: &Code) -> Self {
        Self {
            insns: vec![InsnFacts::default(); code.insns().len()].into(),
            frames: vec![FrameFacts::default(); code.functions().len()].into(),
            cancel: CancelFacts::default(),
            hook: HookFacts::default(),
            entry_reads: BTreeMap::new(),
            unproven: BTreeSet::new(),
            calls: BTreeMap::new(),
            arguments: BTreeMap::new(),
        }
    }

    /// Draws the conclusions that need every visit.
    pub(crate) fn finish(&mut self) {
        self.cancel.bases.retain(|&at, _| self.insns[at].memory.one() == Some(Memory::Heap));
        for ((at, reg), seen) in std::mem::take(&mut self.arguments) {
            if let (Agreed::One(true), Some((least, most))) = (seen.in_heap, seen.bytes) {
                let buffer = HeapBuffer { reg, size: seen.size.filter(|_| least != most), most };
                self.cancel.buffers.entry(at).or_default().push(buffer);
            }
        }
    }

    pub(crate) fn see_base(&mut self, at: InsnId, (least, most): (u64, u64)) {
        let seen = self.cancel.bases.entry(at).or_insert((least, most));
        *seen = (seen.0.min(least), seen.1.max(most));
    }

    pub(crate) fn see_held(&mut self, at: InsnId, held: &[Held]) {
        let list: Vec<_> = held.iter().filter(|h| !h.is_callback()).map(|h| h.since).collect();
        if !list.is_empty() {
            self.cancel.held.entry(at).or_default().insert(list);
        }
    }

    /// Notes that a loop may go round, or a call repeat its callback, so often.
    pub(crate) fn see_rounds(&mut self, at: InsnId, rounds: i128) {
        let seen = &mut self.insns[at].rounds;
        *seen = (*seen).max(rounds.max(0).try_into().unwrap_or(u32::MAX));
    }

    pub(crate) fn share(&mut self, function: FuncId, bytes: Range<i32>) {
        self.frames[function].shared.insert(bytes);
    }

    /// Notes the memory of an instruction of `function`. Once its visits disagree, it reaches the
    /// frame through a pointer, so the bytes of every visit are shared.
    pub(crate) fn see_memory(&mut self, function: FuncId, at: InsnId, memory: Option<Memory>) {
        let before = self.insns[at].memory.one();
        match memory {
            Some(memory) => self.insns[at].memory.see(memory),
            None => self.insns[at].memory = Agreed::Several,
        }
        if self.insns[at].memory == Agreed::Several {
            for seen in before.into_iter().chain(memory) {
                if let Memory::Frame { offset, size } = seen {
                    self.share(function, offset..offset + size);
                }
            }
        }
    }

    /// Notes the map of a call in `function`. A lookup in one of several maps cannot be inlined,
    /// so its key is read through a pointer.
    pub(crate) fn see_map(&mut self, function: FuncId, at: InsnId, map: MapId) {
        self.insns[at].map.see(map);
        if self.insns[at].map == Agreed::Several {
            self.see_memory(function, at, None);
        }
    }
}
