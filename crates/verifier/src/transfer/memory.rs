//! Decides whether some bytes behind a pointer may be touched. Loads, stores and helpers share it.

use std::ops;
use std::rc::Rc;

use kopsc_isa::FRAME_SIZE;
use kopsc_platform::managed::{Field, FieldKind};
use kopsc_platform::typed::Trust;
use kopsc_platform::{Access, ProgramType};

use super::{Result, Step};
use crate::diagnose::range_words;
use crate::domain::{Linear, Range, View};
use crate::state::{Number, Pointer, Region, Resident, Slice, Tenure};
use crate::{Agreed, ErrorCode, Finding, FrameBytes, Memory};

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

fn verb(access: Access) -> &'static str {
    if access.writes() { "write" } else { "read" }
}

fn count(bytes: i128) -> String {
    if bytes == 1 { "1 byte".into() } else { format!("{bytes} bytes") }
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

    /// As [`span`](Self::span), with no regard to what the bytes are.
    pub(super) fn bounded(&self, pointer: &Pointer, size: &Number, access: Access) -> Result<Span> {
        let start = pointer.offset.scalar.signed();
        let mut span =
            Span { region: pointer.region, start, end: start.hi + size.scalar.signed().hi };
        let (room, code) = match (pointer.region, self.size_of(pointer.region)) {
            (Region::Packet, _) => return self.check_packet(pointer, size, access).map(|()| span),
            (Region::Stack(_), _) => (Range::new(-(FRAME_SIZE as i128), 0), ErrorCode::StackBounds),
            (_, Some(size)) => (Range::new(0, size), ErrorCode::ValueBounds),
            (region, None) => {
                let message = format!("{} is not plain memory", self.describe(region));
                let help = match region {
                    Region::Map(_) => Some("get a pointer to a value with `bpf_map_lookup_elem`"),
                    Region::Context => {
                        Some("copy the field to a local variable, and pass the address of that")
                    }
                    Region::PerCpu(_) => {
                        Some("get its address with `bpf_this_cpu_ptr` or `bpf_per_cpu_ptr`")
                    }
                    _ => None,
                };
                return Err(Finding {
                    help: help.map(Into::into),
                    ..self.error(ErrorCode::NotAPointer, message)
                });
            }
        };
        if span.start.lo < room.lo || span.end > room.hi {
            span.start = self.state.bounds(&pointer.offset);
            let related = self.end_of(pointer, size).map(|end| self.state.relations.max(&end));
            span.end = related.unwrap_or(i128::MAX).min(span.start.hi + self.state.bounds(size).hi);
        }
        if span.start.lo < room.lo || span.end > room.hi {
            return Err(self.out_of_bounds(code, (pointer, size), &span, room, access));
        }
        // On a path that cannot be taken the relations may cross. Any bytes in the room will do.
        span.start = span.start.meet(room).unwrap_or(Range::point(room.lo));
        span.end = span.end.max(span.start.lo);
        Ok(span)
    }

    fn end_of(&self, pointer: &Pointer, size: &Number) -> Option<Linear> {
        let or_most = |number: &Number| {
            let most = || i64::try_from(number.scalar.signed().hi).ok().map(Linear::constant);
            self.state.exact(number, View::S64).or_else(most)
        };
        or_most(&pointer.offset)?.add(&or_most(size)?)
    }

    fn out_of_bounds(
        &self,
        code: ErrorCode,
        (pointer, size): (&Pointer, &Number),
        span: &Span,
        room: Range,
        access: Access,
    ) -> Finding {
        let (verb, place) = (verb(access), self.describe(pointer.region));
        let (excess, side) = match room.lo - span.start.lo {
            before if before > 0 => (before, "before the start"),
            _ => (span.end - room.hi, "past the end"),
        };
        let message = match excess {
            ..0x100_0000 => format!("this may {verb} {} {side} of {place}", count(excess)),
            _ => format!("this may {verb} far {side} of {place}"),
        };
        if code == ErrorCode::StackBounds && span.start.hi < room.lo {
            let help = format!(
                "a function's variables may take {FRAME_SIZE} bytes together; keep the large ones in a per-CPU array"
            );
            return self.error(code, message).because_of("the frame").help(help);
        }
        self.error(code, message).help(self.what_fits(pointer, size, room))
    }

    /// Says which indexes or sizes would keep an access in `room`.
    fn what_fits(&self, pointer: &Pointer, size: &Number, room: Range) -> String {
        let (starts, sizes) = (self.state.bounds(&pointer.offset), self.state.bounds(size));
        let whole = if matches!(pointer.region, Region::Stack(_)) { "the frame" } else { "it" };
        let has = format!("{whole} has {}", count(room.hi - room.lo));
        let words = |range: Range| range_words((range.lo as i64, range.hi as i64));
        let form = self.state.exact(&pointer.offset, View::S64).filter(|form| form.len() == 1);
        let index = form
            .and_then(|form| Some((form.terms().next().filter(|term| term.1 > 0)?, form.constant)));
        match (starts.single(), sizes.single(), index) {
            (Some(start), Some(size), _) => {
                format!("{has}, and this needs {} at offset {start}", count(size))
            }
            (Some(start), None, _) => {
                format!(
                    "the size may be {}; first check that it is at most {}",
                    words(sizes),
                    (room.hi - start).max(0)
                )
            }
            (None, Some(size), Some(((symbol, step), base))) if starts.lo >= room.lo => {
                let most = (room.hi - size - i128::from(base)).div_euclid(step.into());
                format!(
                    "the index may be {}; first check that it is at most {most}",
                    words(self.state.relations.range(symbol))
                )
            }
            (None, Some(_), _) if starts.lo < room.lo => {
                format!(
                    "{has}, and the offset may be {}; keep the index in an unsigned variable, or check that it is not negative",
                    words(starts)
                )
            }
            (None, Some(_), _) => format!(
                "{has}, and the offset may be {}; first check the index against a constant",
                words(starts)
            ),
            (None, None, _) => format!(
                "{has}, the offset may be {} and the size {}; first check each of them, and then their sum",
                words(starts),
                words(sizes)
            ),
        }
    }

    fn check_packet(&self, pointer: &Pointer, size: &Number, access: Access) -> Result<()> {
        let state = &*self.state;
        let exact = |number: &Number| state.exact(number, View::S64);
        let verb = verb(access);
        let shortfall = |from: Option<Linear>, to: Option<Linear>| {
            let excess = from.zip(to).and_then(|(from, to)| from.sub(&to));
            excess.map_or(i128::MAX, |e| {
                if state.relations.proves(&e) { 0 } else { state.relations.max(&e) }
            })
        };
        let is_inside = pointer.offset.scalar.signed().lo >= 0
            || state.bounds(&pointer.offset).lo >= 0
            || shortfall(exact(&state.packet_meta), exact(&pointer.offset)) <= 0;
        if !is_inside {
            let message =
                format!("this may {verb} before the start of the packet and its metadata");
            return Err(self
                .error(ErrorCode::PacketBounds, message)
                .help("check that the offset is not negative"));
        }
        let reach = pointer.offset.scalar.signed().hi + size.scalar.signed().hi;
        let plain = reach - state.packet_end.scalar.signed().lo;
        let missing = if plain <= 0 {
            plain
        } else {
            shortfall(self.end_of(pointer, size), exact(&state.packet_end)).min(plain)
        };
        let message = match missing {
            ..=0 => return Ok(()),
            1..0x1_0000 => format!("this may {verb} {} past the end of the packet", count(missing)),
            _ => format!("this may {verb} past the end of the packet"),
        };
        // In a loop, a fixed offset may be only that of one round.
        let is_fixed = pointer.offset.scalar.as_constant().and(size.scalar.as_constant()).is_some()
            && state.rounds.is_empty();
        let help = match is_fixed {
            true => format!("first check that `data + {reach} <= data_end`"),
            false => "first compare the end of the access with `data_end`, as in `if (p + size > data_end) return`".into(),
        };
        let finding = self.error(ErrorCode::PacketBounds, message).help(help);
        let finding = Finding { reach: if is_fixed { reach.try_into().unwrap_or(0) } else { 0 }, ..finding };
        Err(match (state.packet_check, state.packet_end.scalar.signed().lo) {
            (Some(check), known @ 1..) if is_fixed => finding.blame(
                check,
                format!("this check covers only {}, {missing} too few", count(known)),
            ),
            (Some(check), _) if (1..0x1_0000).contains(&missing) => finding.blame(
                check,
                format!("on this path, this check leaves {} uncovered", count(missing)),
            ),
            (Some(check), _) => {
                finding.blame(check, "the last check of the length, which does not cover it")
            }
            (None, _) => finding.blame(
                pointer.origin,
                "the pointer comes from here, and the packet's length is not checked",
            ),
        })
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

    /// An access to a context's field is rewritten, so it must be to that field on every path.
    pub(super) fn see_memory(&mut self, memory: Option<Memory>) -> Result<()> {
        let is_field = |memory| matches!(memory, Some(Memory::Context(_)));
        let is_mixed = match self.facts.insns[self.at].memory {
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

    /// Notes what an access does to the facts of a frame, if it is to one.
    pub(super) fn see_stack(&mut self, span: &Span, access: Access, is_shared: bool) {
        let Region::Stack(depth) = span.region else { return };
        let frame = &self.state.frames[usize::from(depth)];
        let facts = &mut self.facts.frames[frame.function];
        let bytes = FrameBytes::of(span.frame_bytes());
        if is_shared {
            facts.shared = facts.shared.union(&bytes);
        }
        if access.reads() {
            facts.read_first = facts.read_first.union(&bytes.without(&frame.stack.written));
        }
    }
}
