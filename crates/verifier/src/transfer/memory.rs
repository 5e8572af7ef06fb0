//! Decides whether some bytes behind a pointer may be touched. Loads, stores and helpers share it.

use std::ops;

use kopsc_isa::{FRAME_SIZE, MapId};
use kopsc_platform::{Access, Special};

use super::{Result, Step};
use crate::domain::{Linear, Range, View};
use crate::state::{Number, Pointer, Region, Value, Voided};
use crate::{Agreed, ErrorCode, Finding, FrameBytes, Memory};

/// Bytes that have passed every check.
pub(super) struct Span {
    pub region: Region,
    /// The offsets at which they may start.
    pub start: Range,
    /// The furthest offset at which they may end.
    pub end: i128,
}

impl Span {
    /// All the offsets that may be touched. For the stack alone.
    pub fn frame_bytes(&self) -> ops::Range<i32> {
        self.start.lo as i32..self.end as i32
    }
}

fn verb(access: Access) -> &'static str {
    if access.writes() { "write" } else { "read" }
}

fn count(bytes: i128) -> String {
    if bytes == 1 { "1 byte".into() } else { format!("{bytes} bytes") }
}

impl Step<'_> {
    /// The value as a pointer that is not NULL.
    pub(super) fn real_pointer(&self, value: &Value) -> Result<Pointer> {
        let stale = |message, at, note| self.error(ErrorCode::Stale, message).note(at, note);
        Err(match *value {
            Value::Pointer(pointer) if !pointer.nullable => return Ok(pointer),
            Value::Pointer(pointer) => self
                .error(ErrorCode::MaybeNull, "this pointer may be NULL")
                .note(pointer.origin, "this call may return NULL")
                .help("compare the pointer with NULL before using it"),
            Value::Number(number) if number.scalar.as_constant() == Some(0) => {
                self.error(ErrorCode::MaybeNull, "this pointer is NULL")
            }
            Value::Void(Voided::PacketMoved(at)) => stale(
                "this pointer is from before the packet moved",
                at,
                "this call may move the packet",
            )
            .help("read `data` and `data_end` again after the call, and check the length again"),
            Value::Void(Voided::Released(at)) => {
                stale("this record has been given back", at, "it is given back here")
            }
            Value::Void(Voided::FrameEnded(at)) => stale(
                "this points into the stack of a function that has returned",
                at,
                "it returns here",
            ),
            Value::Void(Voided::Mangled(at)) => self
                .error(ErrorCode::NotAPointer, "a number is used as an address")
                .note(at, "only adding or subtracting a number keeps a pointer; this does not"),
            Value::Number(_) | Value::Void(Voided::Mixed) | Value::Unset => {
                self.error(ErrorCode::NotAPointer, "a number is used as an address")
            }
        })
    }

    /// The size of a region that starts at offset 0 and never changes.
    pub(super) fn size_of(&self, region: Region) -> Option<i128> {
        match region {
            Region::Value(map) => Some(self.subject.object.maps[map].def.value_size.into()),
            Region::Record(size) => Some(size.into()),
            Region::Context
            | Region::Stack(_)
            | Region::Packet
            | Region::Map(_)
            | Region::Object => None,
        }
    }

    pub(super) fn describe(&self, region: Region) -> String {
        let maps = &self.subject.object.maps;
        match region {
            Region::Context => "the context".into(),
            Region::Stack(_) => "the stack".into(),
            Region::Packet => "the packet".into(),
            Region::Map(map) => format!("map `{}`", maps[map].name),
            Region::Value(map) if maps[map].data.is_some() => {
                format!("the globals in `{}`", maps[map].name)
            }
            Region::Value(map) => format!("a value of map `{}`", maps[map].name),
            Region::Record(_) => "a ring-buffer record".into(),
            Region::Object => "a kernel object".into(),
        }
    }

    /// Checks `size` bytes at `pointer`. `size` must be known not to be negative.
    pub(super) fn span(&self, pointer: &Pointer, size: &Number, access: Access) -> Result<Span> {
        let start = pointer.offset.scalar.signed();
        let mut span =
            Span { region: pointer.region, start, end: start.hi + size.scalar.signed().hi };
        let (room, code) = match (pointer.region, self.size_of(pointer.region)) {
            (Region::Packet, _) => return self.check_packet(pointer, size, access).map(|()| span),
            (Region::Stack(_), _) => (Range::new(-(FRAME_SIZE as i128), 0), ErrorCode::StackBounds),
            (_, Some(size)) => (Range::new(0, size), ErrorCode::ValueBounds),
            (Region::Object, None) => {
                return Err(Finding::unsupported(self.at, "access to the fields of a socket"));
            }
            (region, None) => {
                return Err(self.error(
                    ErrorCode::NotAPointer,
                    format!("{} is not plain memory", self.describe(region)),
                ));
            }
        };
        if span.start.lo < room.lo || span.end > room.hi {
            span.start = self.state.bounds(&pointer.offset);
            let related = self.end_of(pointer, size).map(|end| self.state.relations.max(&end));
            span.end = related.unwrap_or(i128::MAX).min(span.start.hi + self.state.bounds(size).hi);
        }
        if span.start.lo < room.lo || span.end > room.hi {
            return Err(self.out_of_bounds(code, pointer, &span, room, access));
        }
        // On a path that cannot be taken the relations may cross. Any bytes in the room will do.
        span.start = span.start.meet(room).unwrap_or(Range::point(room.lo));
        span.end = span.end.max(span.start.lo);
        if let Region::Value(map) = pointer.region {
            self.check_value(map, &span, access)?;
        }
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
        pointer: &Pointer,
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
            ..0x4000_0000 => format!("this may {verb} {} {side} of {place}", count(excess)),
            _ => format!("this may {verb} far {side} of {place}"),
        };
        let help = format!(
            "it has {}; check both ends of the index and the size first",
            count(room.hi - room.lo)
        );
        self.error(code, message).help(help)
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
        let help = match (pointer.offset.scalar.as_constant(), state.packet_end.scalar.signed().lo)
        {
            (Some(_), known) => format!(
                "only {} are known to be there; first check that `data + {reach} <= data_end`",
                count(known)
            ),
            (None, _) => "first compare the end of the access with `data_end`".into(),
        };
        Err(self.error(ErrorCode::PacketBounds, message).help(help))
    }

    fn check_value(&self, map: MapId, span: &Span, access: Access) -> Result<()> {
        let def = &self.subject.object.maps[map].def;
        let forbidden = |what| {
            self.error(
                ErrorCode::Forbidden,
                format!("the program may not {what} {}", self.describe(span.region)),
            )
        };
        if access.writes() && !def.is_writable() {
            return Err(forbidden("write"));
        }
        if access.reads() && !def.is_readable() {
            return Err(forbidden("read"));
        }
        match def.special {
            Special::Lock(at)
                if span.start.lo < i128::from(at) + i128::from(Special::LOCK_SIZE)
                    && i128::from(at) < span.end =>
            {
                Err(self.error(ErrorCode::Lock, "this may touch the bytes of a spin lock"))
            }
            Special::Lock(_) | Special::None => Ok(()),
            Special::Unmodelled(ref what) => {
                Err(Finding::unsupported(self.at, format_args!("values that hold {what}")))
            }
        }
    }

    /// What the back ends call the memory of an instruction's own access of `size` bytes.
    fn memory_of(&self, span: &Span, size: u32) -> Memory {
        match span.region {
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
            Region::Value(_) | Region::Context | Region::Map(_) | Region::Object => Memory::Value,
        }
    }

    /// Notes an access that the instruction makes itself.
    pub(super) fn see_access(&mut self, span: &Span, size: u32, access: Access) -> Result<()> {
        let memory = self.memory_of(span, size);
        self.see_stack(span, access, memory == Memory::Stack);
        self.see_memory(memory)
    }

    /// A load of a context field is rewritten, so it must be of that field on every path.
    pub(super) fn see_memory(&mut self, memory: Memory) -> Result<()> {
        let is_field = |memory| matches!(memory, Memory::Context(_));
        let is_mixed = match self.facts.insns[self.at].memory {
            Agreed::Nothing => false,
            Agreed::One(seen) => seen != memory && (is_field(seen) || is_field(memory)),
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
