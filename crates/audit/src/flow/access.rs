//! Judges an access that is not to a fixed place in its function's frame, for each thing that its
//! address may be.

use std::ops::Range;

use kopsc_elf::{Native, Slot};
use kopsc_platform::cancel::run;
use kopsc_platform::heap::GUARD_BYTES;

use super::span::Span;
use super::state::WORD;
use super::value::Value;
use super::{Evidence, Heap};
use crate::Problem;
use crate::sealed::{MAY_FAULT, fixup};

#[allow(clippy::large_enum_variant, reason = "the large one is the usual")]
pub(super) enum Access {
    /// A store to the return address, or above it.
    CallersFrame,
    /// A store through a pointer, whose known index would do harm if no branch led around it.
    MustBeDead,
    /// A register gets an address at this offset in the record. Where paths with several meet, only
    /// the least and the most are known.
    Pointer(Span),
    Elsewhere {
        at: Value,
        bytes: Span,
        stored: Option<Value>,
    },
}

pub(super) struct Judge<'a> {
    pub native: &'a Native,
    pub heap: Option<Heap>,
    pub slots: &'a [Slot],
    pub evidence: &'a mut Evidence,
}

/// From the lowest offset that an access may touch, to the end of the highest.
fn reach(offset: Span, bytes: Span) -> Option<Range<i64>> {
    let (Span::Within(low, high), Span::Within(0.., most)) = (offset, bytes) else { return None };
    Some(low..high.checked_add(most)?)
}

fn in_record(reach: Range<i64>) -> Option<(u32, u32)> {
    Some((reach.start.try_into().ok()?, reach.end.try_into().ok()?))
}

impl Judge<'_> {
    pub fn instruction(&mut self, insn: &Range<u32>, accesses: &[Access]) -> Result<(), Problem> {
        let mut is_confined = None;
        for access in accesses {
            let (at, bytes, stored) = match *access {
                Access::CallersFrame => return Err("writes its caller's frame"),
                Access::MustBeDead => {
                    self.evidence.dead_stores.push(insn.start);
                    continue;
                }
                Access::Pointer(offset) => {
                    let word = reach(offset, Span::Within(WORD, WORD)).and_then(in_record);
                    let slots = word.filter(|word| word.0 >= run::SLOTS);
                    self.evidence
                        .claims
                        .slot_reads
                        .extend(slots.map(|(start, end)| (insn.start, start, end)));
                    continue;
                }
                Access::Elsewhere { at, bytes, stored } => (at, bytes, stored),
            };
            if let Some(offset) = at.heap {
                *is_confined.get_or_insert(true) &=
                    self.in_heap(insn, offset, bytes, at.was_spilled)?;
            }
            if let Some(offset) = at.record {
                self.in_record(insn.start, reach(offset, bytes), stored)?;
            }
            let claims = &mut self.evidence.claims;
            match stored {
                _ if at.plain.is_none() => {}
                Some(_) => claims.pointer_stores.push(insn.start),
                None if fixup(self.native, insn.start) == Some(insn.end) => {
                    claims.probes.push(insn.start)
                }
                None => claims.pointer_loads.push(insn.start),
            }
        }
        self.evidence.confined += u32::from(is_confined == Some(true));
        Ok(())
    }

    /// Tells whether it needs no claim.
    fn in_heap(
        &mut self,
        insn: &Range<u32>,
        offset: Span,
        bytes: Span,
        was_spilled: bool,
    ) -> Result<bool, Problem> {
        fixup(self.native, insn.start).filter(|&to| to != insn.end).ok_or(MAY_FAULT)?;
        let end = self.heap.map_or(0, |heap| heap.span as i64 + GUARD_BYTES);
        let is_inside =
            reach(offset, bytes).is_some_and(|it| it.start >= -GUARD_BYTES && it.end <= end);
        let claims = &mut self.evidence.claims;
        match (is_inside, was_spilled) {
            (true, false) => return Ok(true),
            (true, true) => claims.spilled.push(insn.start),
            (false, _) => claims.bounded.push((insn.start, offset.loose_terms())),
        }
        Ok(false)
    }

    fn in_record(
        &mut self,
        at: u32,
        reach: Option<Range<i64>>,
        stored: Option<Value>,
    ) -> Result<(), Problem> {
        const OUTSIDE: Problem = "touches the record where its object table has no slot";
        let (start, end) = reach.and_then(in_record).ok_or(OUTSIDE)?;
        if end <= run::SLOTS {
            return match stored {
                Some(value) if (start, end) == (run::COUNTDOWN, run::DEADLINE) => {
                    value.countdown.map(drop).ok_or("may raise the countdown")
                }
                Some(_) if start < run::POINT || end > run::GATE => {
                    Err("writes a word of the record that is not the body's")
                }
                _ => Ok(()),
            };
        }
        // The slots follow each other, and those of one kind lie together.
        let holder = |byte| self.slots.iter().position(|it| (it.offset..it.end()).contains(&byte));
        let touched = holder(start).zip(holder(end - 1)).and_then(|(a, b)| self.slots.get(a..=b));
        if !touched.ok_or(OUTSIDE)?.windows(2).all(|pair| pair[0].release == pair[1].release) {
            return Err("may touch slots of two kinds");
        }
        let claims = &mut self.evidence.claims;
        let uses = if stored.is_some() { &mut claims.slot_stores } else { &mut claims.slot_reads };
        uses.push((at, start, end));
        Ok(())
    }
}
