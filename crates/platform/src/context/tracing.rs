//! The contexts of probes, and others that are plain bytes. Registers are those of x86-64.
//!
//! Where the real size depends on what the program is attached to, these give the largest. Linux
//! compares the two when it attaches the program.

use kopsc_isa::Size;

use super::{ANY_SIZE, ContextField, FieldValue, Record, long, whole, word};
use crate::hook_set::ALL;

const REGISTER_COUNT: u32 = 21;
const MAX_ARGUMENTS: u32 = 12;
const MAX_EVENT: u32 = 8192;

const fn bytes(offset: u32, name: &'static str, length: u32) -> ContextField {
    whole(offset, name, Size::B1).times(length).loads(ANY_SIZE).stores(ANY_SIZE)
}

pub(super) static REGISTERS: Record =
    Record { name: "pt_regs", fields: &[bytes(0, "regs", 8 * REGISTER_COUNT)] };

/// The kernel keeps a pointer of its own in place of the event's common fields.
pub(super) static EVENT: Record = Record { name: "", fields: &[bytes(8, "event", MAX_EVENT - 8)] };

#[rustfmt::skip]
pub(super) static SAMPLE: Record = Record { name: "bpf_perf_event_data", fields: &[
    long(0, "regs").times(REGISTER_COUNT),
    long(168, "sample_period").loads(ANY_SIZE),
    long(176, "addr").loads(ANY_SIZE),
]};

pub(super) static ARGUMENTS: Record =
    Record { name: "bpf_raw_tracepoint_args", fields: &[bytes(0, "args", 8 * MAX_ARGUMENTS)] };

#[rustfmt::skip]
pub(super) static WRITABLE_ARGUMENTS: Record = Record { name: "bpf_raw_tracepoint_args", fields: &[
    long(0, "args[0]").holds(FieldValue::Buffer { size: MAX_EVENT }),
    bytes(8, "args", 8 * (MAX_ARGUMENTS - 1)),
]};

pub(super) static PULSE: Record = Record { name: "", fields: &[word(0, "sample")] };

pub(super) static USER_DATA: Record =
    Record { name: "", fields: &[bytes(0, "data", u16::MAX as u32).written(ALL)] };
