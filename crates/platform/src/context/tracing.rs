//! The contexts of probes, and others that are plain bytes.
//!
//! Where the real size depends on what the program is attached to, these give the largest. Linux
//! compares the two when it attaches the program.

use kopsc_isa::Size;

use super::{ANY_SIZE, ContextField, FieldValue, Record, Rule, long, whole, word};
use crate::hook_set::ALL;
use crate::members::member;
use crate::{Arch, KernelField};

const MAX_ARGUMENTS: u32 = 12;
const MAX_EVENT: u32 = 8192;

const fn bytes(offset: u32, name: &'static str, length: u32) -> ContextField {
    whole(offset, name, Size::B1).times(length).loads(ANY_SIZE).stores(ANY_SIZE)
}

/// The whole of the kernel's `struct pt_regs`. On ARM64 that goes on after `struct user_pt_regs`.
pub(super) fn registers(arch: Arch) -> &'static Record {
    static X86_64: Record = Record { name: "pt_regs", fields: &[bytes(0, "regs", 168)] };
    static AARCH64: Record = Record { name: "pt_regs", fields: &[bytes(0, "regs", 336)] };
    match arch {
        Arch::X86_64 => &X86_64,
        Arch::Aarch64 => &AARCH64,
    }
}

/// The kernel keeps a pointer of its own in place of the event's common fields.
pub(super) static EVENT: Record = Record { name: "", fields: &[bytes(8, "event", MAX_EVENT - 8)] };

const fn sample_fields(registers: u32) -> [ContextField; 3] {
    const REGS: KernelField = member("bpf_perf_event_data_kern", "regs", Size::B8);
    const DATA: KernelField = member("bpf_perf_event_data_kern", "data", Size::B8);
    const PERIOD: KernelField = member("perf_sample_data", "period", Size::B8);
    const ADDRESS: KernelField = member("perf_sample_data", "addr", Size::B8);
    [
        long(0, "regs").times(registers).by(&[REGS]).rule(Rule::Pointee),
        long(8 * registers, "sample_period").loads(ANY_SIZE).by(&[DATA, PERIOD]),
        long(8 * registers + 8, "addr").loads(ANY_SIZE).by(&[DATA, ADDRESS]),
    ]
}

/// It starts with `struct pt_regs` on x86-64, and with `struct user_pt_regs` on ARM64.
pub(super) fn sample(arch: Arch) -> &'static Record {
    static X86_64: Record = Record { name: "bpf_perf_event_data", fields: &sample_fields(21) };
    static AARCH64: Record = Record { name: "bpf_perf_event_data", fields: &sample_fields(34) };
    match arch {
        Arch::X86_64 => &X86_64,
        Arch::Aarch64 => &AARCH64,
    }
}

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
