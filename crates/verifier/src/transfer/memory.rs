//! Decides whether some bytes behind a pointer may be touched. Loads, stores and helpers share it.

use std::ops;
use std::rc::Rc;

use kopsc_isa::FuncId;
use kopsc_platform::managed::{Field, FieldKind};
use kopsc_platform::stub::ContextAccess;
use kopsc_platform::typed::Trust;
use kopsc_platform::{Access, ProgramType};

use super::{Result, Step};
use crate::domain::Range;
use crate::state::{Number, Pointer, Region, Resident, Slice, Tenure};
use crate::{Agreed, ErrorCode, FrameBytes, Memory};

/// The context of a `syscall` program is plain memory of this size.
const SYSCALL_CONTEXT: i128 = u16::MAX as i128;

/// Bytes that have passed every check.
pub(super) struct Span {
    pub region: Region,
    /// The offsets at which they may start.
    pub start: Range,
    /// The furthest offset at which they may end.
    pub end: i128,
}

impl Span {
    /// All the offsets in a frame that may be touched. For a region that has a frame alone.
    pub fn frame_bytes(&self) -> ops::Range<i32> {
        let base = match self.region {
            Region::Slice(Slice { on_stack: Some((_, offset)), .. }) => offset.into(),
            _ => 0,
        };
        base + self.start.lo as i32..base + self.end as i32
    }
}

/// The managed fields of a map's values, or of an allocated object.
pub(super) enum Fields<'a> {
    Map(&'a [Field]),
    Object(Rc<[Field]>),
}

impl ops::Deref for Fields<'_> {
    type Target = [Field];

    fn deref(&self) -> &[Field] {
        match self {
            Self::Map(fields) => fields,
            Self::Object(fields) => fields,
        }
    }
}

pub(super) fn verb(access: Access) -> &'static str {
    if access.writes() { "write" } else { "read" }
}

impl Step<'_> {
    /// The size of a region that starts at offset 0 and never changes.
    pub(super) fn size_of(&self, region: Region) -> Option<i128> {
        let (object, types) = (self.subject.object, &self.subject.types);
        match region {
            Region::Value(map) => Some(object.maps[map].def.value_size.into()),
            Region::Record(size) | Region::Slice(Slice { size, .. }) => Some(size.into()),
            Region::Object { ty, .. } => object.types.size_of(ty).ok().map(i128::from),
            Region::Kernel { ty, trust: Trust::Trusted } => {
                types.btf().size_of(ty).ok().map(i128::from)
            }
            Region::Context if self.subject.hook.program_type == ProgramType::Syscall => {
                Some(SYSCALL_CONTEXT)
            }
            _ => None,
        }
    }

    /// The fields that the kernel manages in a region.
    pub(super) fn fields_of(&self, region: Region) -> Fields<'_> {
        match region {
            Region::Value(map) => {
                Fields::Map(self.subject.object.maps[map].fields.as_deref().unwrap_or_default())
            }
            Region::Object { ty, .. } => {
                Fields::Object(self.subject.types.fields(ty).unwrap_or_default())
            }
            _ => Fields::Map(&[]),
        }
    }

    /// The managed field that starts exactly at `pointer`, if the program may use it.
    pub(super) fn field_at(&self, pointer: &Pointer) -> Option<Field> {
        let offset = pointer.offset.scalar.as_constant()?;
        let field = *self
            .fields_of(pointer.region)
            .iter()
            .find(|field| offset == u64::from(field.offset))?;
        let fits =
            i128::from(field.offset) + i128::from(field.size) <= self.size_of(pointer.region)?;
        let is_usable = self.allows(pointer.region, Access::ReadWrite)
            && field.offset % field.kind.align() == 0;
        (fits && is_usable).then_some(field)
    }

    fn allows(&self, region: Region, access: Access) -> bool {
        let (readable, writable) = match region {
            Region::Packet => {
                let granted = self.subject.hook.packet();
                (granted.is_some(), granted.is_some_and(Access::writes))
            }
            Region::Value(map) => {
                let def = &self.subject.object.maps[map].def;
                (def.is_readable(), def.is_writable())
            }
            Region::Slice(slice) => (true, slice.writable),
            Region::Object { per_cpu, tenure, .. } => {
                (!per_cpu, !per_cpu && tenure != Tenure::Lapsed)
            }
            Region::Kernel { .. } => (true, false),
            _ => (true, true),
        };
        (readable || !access.reads()) && (writable || !access.writes())
    }

    /// Checks `size` bytes at `pointer`. `size` must be known not to be negative.
    pub(super) fn span(&self, pointer: &Pointer, size: &Number, access: Access) -> Result<Span> {
        let span = self.bounded(pointer, size, access)?;
        if !self.allows(span.region, access) {
            let verb = if self.allows(span.region, Access::Read) || !access.reads() {
                "write"
            } else {
                "read"
            };
            let message = format!("the program may not {verb} {}", self.describe(span.region));
            return Err(self.error(ErrorCode::Forbidden, message));
        }
        if let Region::Value(map) = span.region
            && self.subject.object.maps[map].has_address_in(span.start.lo..span.end)
        {
            let what = format!("the addresses that `{}` holds", self.subject.object.maps[map].name);
            let help = "keep offsets or arrays in the table; with `kflex::heap!`, Rust's constants may hold references";
            return Err(crate::Finding::unsupported(self.at, what).help(help));
        }
        match span.region {
            Region::Value(_) | Region::Object { .. } => self.check_unmanaged(&span)?,
            Region::Stack(depth) => self.check_vacant(depth, &span, access)?,
            Region::Slice(Slice { on_stack: Some((depth, _)), .. }) if access.writes() => {
                self.check_vacant(depth, &span, Access::Write)?;
            }
            _ => {}
        }
        Ok(span)
    }

    /// The bytes may have changed.
    pub(super) fn forget(&mut self, span: &Span) {
        if let Some(depth) = span.region.frame() {
            self.state.frames[usize::from(depth)].stack.forget(span.frame_bytes());
        }
    }

    fn check_unmanaged(&self, span: &Span) -> Result<()> {
        let is_touched = |field: &&Field| {
            let start = i128::from(field.offset);
            span.start.lo < start + i128::from(field.size) && start < span.end
        };
        Err(match self.fields_of(span.region).iter().find(is_touched).map(|field| field.kind) {
            None => return Ok(()),
            Some(FieldKind::Lock) => {
                self.error(ErrorCode::Lock, "this may touch the bytes of a spin lock")
            }
            Some(FieldKind::Kptr { .. }) => self
                .error(ErrorCode::Managed, "this may touch the bytes of a kptr")
                .help("a kptr may be loaded whole, and changed with `bpf_kptr_xchg`"),
            Some(kind) => self.error(
                ErrorCode::Managed,
                format!("this may touch the bytes of a `{}`", kind.name()),
            ),
        })
    }

    /// A dynptr that holds nothing may be written over, which ends it.
    fn check_vacant(&self, depth: u8, span: &Span, access: Access) -> Result<()> {
        let mut residents =
            self.state.frames[usize::from(depth)].stack.residents(span.frame_bytes());
        let matters =
            |found: &(Resident, &Pointer)| access.reads() || self.state.owner_of(found.1).is_some();
        residents.find(matters).map_or(Ok(()), |(resident, word)| {
            let message = format!("this may {} the bytes of {}", verb(access), resident.noun());
            let help = "pass it by address to its own functions only, and give other data a buffer of its own";
            Err(self.error(ErrorCode::Managed, message).note(word.origin, "it is set up here").help(help))
        })
    }

    /// What the back ends call the memory of an instruction's own access of `size` bytes, unless
    /// it may overlap memory of any kind.
    fn memory_of(&self, span: &Span, size: u32) -> Option<Memory> {
        Some(match span.region {
            Region::Stack(depth)
                if usize::from(depth) == self.state.depth()
                    && span.frame_bytes().len() == size as usize =>
            {
                Memory::Frame { offset: span.start.lo as i32, size: size as i32 }
            }
            Region::Stack(_) => Memory::Stack,
            Region::Packet => Memory::Packet,
            Region::Value(map) if self.subject.object.maps[map].constants().is_some() => {
                Memory::Constants
            }
            Region::Record(_) => Memory::Record,
            Region::Value(_) => Memory::Value,
            _ => return None,
        })
    }

    /// Notes an access that the instruction makes itself.
    pub(super) fn see_access(&mut self, span: &Span, size: u32, access: Access) -> Result<()> {
        let memory = self.memory_of(span, size);
        self.see_stack(span, access, memory == Some(Memory::Stack));
        self.see_memory(memory)
    }

    /// An access to a context's field or to the heap is rewritten, so it must be that on every path.
    pub(super) fn see_memory(&mut self, memory: Option<Memory>) -> Result<()> {
        let seen = self.facts.insns[self.at].memory;
        if seen != Agreed::Nothing
            && (seen.one() == Some(Memory::Heap)) != (memory == Some(Memory::Heap))
        {
            if !self.subject.notes_unproven {
                return Err(self.mixed("this touches"));
            }
            self.facts.unproven.insert(self.at);
        }
        let is_field = |memory| matches!(memory, Some(Memory::Context(_)));
        let is_mixed = match seen {
            Agreed::Nothing => false,
            Agreed::One(seen) if Some(seen) == memory => return Ok(()),
            Agreed::One(seen) => is_field(Some(seen)) || is_field(memory),
            Agreed::Several => is_field(memory),
        };
        if is_mixed {
            let message = "this reads a context field on one path, and something else on another";
            return Err(self.error(ErrorCode::ContextAccess, message));
        }
        self.facts.see_memory(self.function(), self.at, memory);
        Ok(())
    }

    fn see_prepared(&mut self, span: &Span, access: Access) {
        let (facts, end, subject) = (&mut self.facts.hook, span.end as u32, self.subject);
        facts.writes_packet |= access.writes() && span.region.may_be_packet();
        match span.region {
            Region::Slice(slice)
                if subject
                    .context_buffers()
                    .any(|(size, writable)| slice == Slice::plain(size, writable)) =>
            {
                let furthest = &mut facts.buffer_ends[usize::from(slice.writable)];
                *furthest = end.max(*furthest);
            }
            Region::Context if end > 0 => {
                let writes = access.writes();
                facts.context.insert(ContextAccess { offset: end - 1, bytes: 1, writes });
            }
            _ => {}
        }
    }

    /// Notes what an access does to the facts of a frame, or else to those of the hook.
    pub(super) fn see_stack(&mut self, span: &Span, access: Access, is_shared: bool) {
        let Region::Stack(depth) = span.region else { return self.see_prepared(span, access) };
        let frame = &self.state.frames[usize::from(depth)];
        let facts = &mut self.facts.frames[frame.function];
        let bytes = FrameBytes::of(span.frame_bytes());
        if is_shared {
            facts.shared = facts.shared.union(&bytes);
        }
        if access.reads() {
            facts.read_first = facts.read_first.union(&bytes.without(&frame.stack.written));
        }
        if access.reads() && is_shared && frame.function == FuncId::ENTRY {
            let read = self.facts.entry_reads.entry(self.at).or_default();
            *read = read.union(&bytes);
        }
    }
}
