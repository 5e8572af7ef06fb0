//! Tells the numbers that come of the kernel's pointers from those that may be the heap's.
//!
//! A guard confines any number, so safety does not rest on this. It keeps a fault that would be
//! reported in an object with no heap from passing as an access to the heap in one that has.

use kopsc_elf::HeapKind;
use kopsc_isa::AluOp;
use kopsc_platform::heap::{PAGE_BYTES, UNUSED_BYTES};

use super::Step;
use super::memory::Span;
use crate::FrameBytes;
use crate::state::{Region, Taint, Value};

/// A number below this has lost the upper bits of any kernel address.
const NARROW: i128 = 1 << 40;

impl Step<'_> {
    /// A value that was read from the kernel, and may be a pointer whose type is not known.
    pub(super) fn of_kernel(&self, value: Value) -> Value {
        if self.subject.has_heap() { value.tainted(Some(Taint::Derived)) } else { value }
    }

    fn may_be_heap_pointer(&self, value: &Value) -> bool {
        let Some(heap) = &self.subject.object.heap else { return false };
        // A cast can make an arena's pointer an offset.
        let lowest = match heap.kind {
            HeapKind::Kflex => heap.base + UNUSED_BYTES,
            HeapKind::Arena => PAGE_BYTES,
        };
        value.taint().is_none() && value.bits().scalar.signed().hi >= lowest.into()
    }

    /// The result of `a op b`, with the taint that it has from them.
    pub(super) fn computed(&self, op: AluOp, [a, b]: [&Value; 2], result: Value) -> Value {
        if !self.subject.has_heap() {
            return result;
        }
        let is_distance = op == AluOp::Sub
            && a.pointer().zip(b.pointer()).is_some_and(|(a, b)| a.same_low_base(b));
        let is_masked = op == AluOp::And && b.bits().scalar.as_constant().is_some();
        let keeps_address = (is_masked || matches!(op, AluOp::Add | AluOp::Sub | AluOp::Or))
            && !(a.taint() == b.taint() && op == AluOp::Sub)
            && !(0..NARROW).contains(&result.bits().scalar.range(crate::domain::View::U64).hi);
        let is_index = |other: &Value| self.may_be_heap_pointer(other) && !is_masked;
        result.tainted(match a.taint().max(b.taint()) {
            _ if is_distance => None,
            Some(Taint::Address) if keeps_address => Some(Taint::Address),
            Some(Taint::Address) => Some(Taint::Derived),
            Some(_) if is_index(a) || is_index(b) => None,
            Some(Taint::Null) => Some(Taint::FromNull),
            other => other,
        })
    }

    /// The result of cutting, extending, negating or swapping `value`.
    pub(super) fn converted(&self, value: &Value, result: Value) -> Value {
        match self.subject.has_heap() {
            true => result.tainted(value.taint().min(Some(Taint::Derived))),
            false => result,
        }
    }

    /// What was read from these bytes, with the taint that they give it.
    pub(super) fn filled(&self, span: &Span, value: Value) -> Value {
        let (Region::Stack(depth), true, None) =
            (span.region, self.subject.has_heap(), value.taint())
        else {
            return value;
        };
        let (frame, bytes) = (&self.state.frames[usize::from(depth)], span.frame_bytes());
        let seen = &self.facts.frames[frame.function];
        // In a loop, the store that comes first may not have been visited yet.
        let is_unwritten = self.state.rounds.is_empty()
            && !seen.shared.overlaps(bytes.clone())
            && !seen.stored.overlaps(bytes.clone());
        match frame.stack.tainted.overlaps(bytes) {
            true => value.tainted(Some(Taint::Derived)),
            false => value.tainted(is_unwritten.then_some(Taint::Unwritten)),
        }
    }

    /// Notes that `value` is stored in some `size` of these bytes.
    pub(super) fn spilled(&mut self, span: &Span, size: u32, value: &Value) {
        let (Region::Stack(depth), true) = (span.region, self.subject.has_heap()) else { return };
        let function = self.state.frames[usize::from(depth)].function;
        self.facts.frames[function].stored.insert(span.frame_bytes());
        let is_tainted = value.taint() >= Some(Taint::Derived);
        // An array that is given one of the heap's pointers holds none of the kernel's.
        if is_tainted
            || span.frame_bytes().len() == size as usize
            || self.may_be_heap_pointer(value)
        {
            self.overwritten(span, is_tainted);
        }
    }

    /// Notes whether these bytes now hold what may come of a kernel address.
    pub(super) fn overwritten(&mut self, span: &Span, is_tainted: bool) {
        if let (Region::Stack(depth), true) = (span.region, self.subject.has_heap()) {
            let tainted = &mut self.state.frames[usize::from(depth)].stack.tainted;
            let bytes = FrameBytes::of(span.frame_bytes());
            *tainted = if is_tainted { tainted.union(&bytes) } else { tainted.without(&bytes) };
        }
    }
}
