//! The stack as Linux tracks it: slots of eight bytes, each with at most one spill at its start.

use std::ops::Range;

use kopsc_isa::{Insn, Operand, Reg, Size};
use kopsc_platform::{Access, Linux};

use super::history::Source;
use super::path::{Path, Place, Tag, number};
use super::walk::{Result, Walk};
use crate::domain::{Scalar, View};
use crate::state::{Region, Value, Voided};

/// The slots that some bytes touch, each with one bit for each of those bytes.
fn slots(frame: usize, bytes: Range<i32>) -> impl Iterator<Item = (Place, u8)> {
    let first = if bytes.is_empty() { bytes.end } else { bytes.start & !7 };
    (first..bytes.end).step_by(8).map(move |start| {
        let below = |end: i32| (1u32 << (end - start).clamp(0, 8)) - 1;
        (Place::slot(frame, start), (below(bytes.end) & !below(bytes.start)) as u8)
    })
}

fn is_resident(value: &Value) -> bool {
    value.pointer().is_some_and(|word| matches!(word.region, Region::Resident(_)))
}

/// Forgets what is spilled in a slot. A dynptr takes its slices with it.
fn scrub(path: &mut Path, slot: Place) {
    let word = path.content(slot).filter(|(_, value)| is_resident(value));
    if let Some(dynptr) = word.and_then(|(_, value)| Some(value.pointer()?.identity)) {
        for place in path.places_of(|_, tag| tag.dynptr == Some(dynptr)) {
            path.replace(place, Value::Void(Voided::Released("dynptr", path.at)));
        }
    }
    path.state.frames[slot.frame].stack.forget(slot.bytes().unwrap_or_default());
    let tag = path.tag_mut(slot);
    *tag = Tag { zeros: tag.zeros, source: tag.source, ..Tag::default() };
}

impl Walk<'_> {
    fn deepen(&mut self, path: &mut Path, frame: usize, offset: i32) {
        let depth = &mut self.depths[path.state.frames[frame].function];
        *depth = (*depth).max(offset.unsigned_abs().next_multiple_of(8));
        // Tracing a slot back to before it was part of the frame makes Linux 6.1 lose track.
        let source = if self.linux < Linux::V6_12 { Source::LOST } else { Source::default() };
        let (tags, count) =
            (&mut path.frames[frame].tags, Place::slot(frame, offset.min(-1)).index + 1);
        tags.resize(tags.len().max(count), Tag { source, ..Tag::default() });
    }

    /// What a load of `size` bytes somewhere in `bytes` gives.
    ///
    /// Linux 6.1 traces it to the latest store to the same slot, of whatever bytes, if both go by
    /// `r10`.
    pub(super) fn fill(
        &mut self,
        path: &mut Path,
        frame: usize,
        bytes: Range<i32>,
        size: Size,
    ) -> Result<(Value, Tag)> {
        let slot = Place::slot(frame, bytes.start);
        let (value, mut tag) = self.stored(path, frame, bytes, size)?;
        if self.linux < Linux::V6_12 {
            tag.is_catching |= value.is_zero() && path.content(slot).is_none();
            tag.source =
                if self.is_direct(path) { path.tag(slot).source } else { Source::default() };
        }
        Ok((value, tag))
    }

    fn stored(
        &mut self,
        path: &mut Path,
        frame: usize,
        bytes: Range<i32>,
        size: Size,
    ) -> Result<(Value, Tag)> {
        self.deepen(path, frame, bytes.start);
        let (slot, width) = (Place::slot(frame, bytes.start), size.bytes() as i32);
        let is_old = self.linux < Linux::V6_12;
        let unknown = (Scalar::of_bytes(size.bytes()).into(), Tag::default());
        if bytes.len() != width as usize {
            self.read_slots(path, frame, bytes.clone());
        } else if let Some((spilled, &value)) = path.content(slot) {
            self.history.read(path, slot);
            let tag = Tag { zeros: 0, ..path.tag(slot) };
            if value.pointer().is_some() && size != Size::B8 {
                let help = "load the whole pointer, and cut it down in a register";
                return Err(self.forbids(
                    path.at,
                    "loading part of a pointer from the stack",
                    help,
                ));
            }
            let is_low =
                bytes.start % 8 == 0 && !(self.subject.object.big_endian && width < spilled);
            let is_inside = bytes.end - (bytes.start & !7) <= spilled;
            let low = value.bits().scalar.truncate(size);
            let is_whole = width == spilled || !is_old && low == value.bits().scalar;
            self.records |= is_inside;
            return Ok(match (is_inside, is_low) {
                (true, true) if is_whole => (value, tag),
                (true, _) if !is_old && (is_low || value.is_zero()) => {
                    (low.into(), Tag { source: tag.source, ..Tag::default() })
                }
                _ if !is_old && is_zero(path, frame, bytes) => (Value::constant(0), unknown.1),
                _ => unknown,
            });
        }
        self.history.read(path, slot);
        Ok(if is_zero(path, frame, bytes) { (Value::constant(0), unknown.1) } else { unknown })
    }

    pub(super) fn read_slots(&mut self, path: &Path, frame: usize, bytes: Range<i32>) {
        slots(frame, bytes).for_each(|(slot, _)| self.history.read(path, slot));
    }

    /// Stores `size` bytes somewhere in `bytes`.
    pub(super) fn spill(
        &mut self,
        path: &mut Path,
        frame: usize,
        bytes: Range<i32>,
        size: Size,
        src: Operand,
    ) -> Result<()> {
        self.deepen(path, frame, bytes.start);
        let (value, mut tag) = self.read(path, src)?;
        let before = path.tag(Place::slot(frame, bytes.start)).source;
        let is_fixed = bytes.len() == size.bytes() as usize;
        let is_old = self.linux < Linux::V6_12;
        let is_spill = is_fixed
            && match value {
                Value::Pointer(pointer) => {
                    self.check_spill(path, frame, size, pointer.region).map(|()| true)?
                }
                Value::Number(own) if is_old && (value.is_zero() || own.scalar == Scalar::ANY) => {
                    false
                }
                _ => bytes.start % 8 == 0,
            };
        if value.is_zero() && !is_spill {
            self.history.need(path, tag.source);
        }
        let fits = value.bits().scalar.range(View::U64).hi >> size.bits() == 0;
        if let Some(reg) = src.reg().filter(|_| is_spill && fits && !is_old) {
            tag = self.link(path, reg);
        }
        for (slot, mask) in slots(frame, bytes.clone()) {
            scrub(path, slot);
            let zeros = &mut path.tag_mut(slot).zeros;
            *zeros = match (is_spill, value.is_zero()) {
                (true, _) if is_old => 0,
                (true, _) | (false, false) => *zeros & !mask,
                (false, true) => *zeros | if is_fixed { mask } else { 0 },
            };
        }
        let slot = Place::slot(frame, bytes.start);
        if is_fixed && size == Size::B8 {
            path.lineage.write(slot);
        }
        if is_spill {
            let (kept, tag) = match number(&value).filter(|_| !fits) {
                Some(wide) => {
                    (wide.truncate(size).into(), Tag { source: tag.source, ..Tag::default() })
                }
                None => (value, tag),
            };
            path.state.frames[frame].stack.remember(bytes, kept);
            *path.tag_mut(slot) = Tag { zeros: path.tag(slot).zeros, ..tag };
            self.records = true;
        }
        if is_old {
            if is_spill && !self.is_direct(path) {
                self.history.need(path, tag.source);
            }
            path.tag_mut(slot).source = if self.is_direct(path) { tag.source } else { before };
        }
        Ok(())
    }

    /// Whether the instruction at hand reaches the stack by `r10` itself.
    fn is_direct(&self, path: &Path) -> bool {
        matches!(self.subject.code[path.at],
            Insn::Load { address, .. } | Insn::Store { address, .. } if address.base == Reg::FP)
    }

    fn check_spill(&self, path: &Path, frame: usize, size: Size, region: Region) -> Result<()> {
        if size != Size::B8 {
            let help = "keep the pointer in a variable of 64 bits, such as `void *` or `long`";
            return Err(self.forbids(path.at, "storing part of a pointer on the stack", help));
        }
        if frame != path.state.depth() && matches!(region, Region::Stack(_)) {
            let what = "storing a pointer to the stack in a caller's frame";
            return Err(self.forbids(
                path.at,
                what,
                "store an index, or make the function `__always_inline`",
            ));
        }
        Ok(())
    }

    /// Hands bytes to a call. Linux forgets what they hold even if the call only reads them.
    pub(super) fn lend(
        &mut self,
        path: &mut Path,
        frame: usize,
        bytes: Range<i32>,
        access: Access,
    ) {
        self.deepen(path, frame, bytes.start);
        for (slot, mask) in slots(frame, bytes) {
            if access.reads() {
                self.history.read(path, slot);
            }
            // The shared rules decide what may be done to a dynptr or an iterator.
            if !path.content(slot).is_some_and(|(_, value)| is_resident(value)) {
                scrub(path, slot);
                path.tag_mut(slot).zeros &= !mask;
            }
        }
    }

    /// Makes room for a new dynptr or iterator. The shared rules put it there.
    pub(super) fn house(&mut self, path: &mut Path, frame: usize, bytes: Range<i32>) {
        self.deepen(path, frame, bytes.start);
        for (slot, _) in slots(frame, bytes) {
            let is_held = |value: &Value| {
                value.pointer().is_some_and(|word| path.state.owner_of(word).is_some())
            };
            if !path.content(slot).is_some_and(|(_, value)| is_resident(value) && is_held(value)) {
                scrub(path, slot);
            }
            *path.tag_mut(slot) = Tag::default();
            path.lineage.write(slot);
        }
    }
}

fn is_zero(path: &Path, frame: usize, bytes: Range<i32>) -> bool {
    slots(frame, bytes).all(|(slot, mask)| path.tag(slot).zeros & mask == mask)
}
