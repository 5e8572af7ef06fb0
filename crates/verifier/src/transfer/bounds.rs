//! Proves that an access lies inside its region, or says by how much it may not.

use kopsc_isa::FRAME_SIZE;
use kopsc_platform::Access;

use super::memory::{Span, verb};
use super::{Result, Step};
use crate::diagnose::range_words;
use crate::domain::{Linear, Range, View};
use crate::state::{Number, Pointer, Region};
use crate::{ErrorCode, Finding};

fn count(bytes: i128) -> String {
    if bytes == 1 { "1 byte".into() } else { format!("{bytes} bytes") }
}

impl Step<'_> {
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
        let finding =
            Finding { reach: if is_fixed { reach.try_into().unwrap_or(0) } else { 0 }, ..finding };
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
}
