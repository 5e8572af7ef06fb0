//! The contexts of the hooks that Linux lacks. Both are plain bytes.

use super::{ANY_SIZE, Record, long, narrow};
use crate::hook_set::{EKCFI, SECCOMP};

#[rustfmt::skip]
pub(super) static SYSTEM_CALL: Record = Record { name: "seccomp_data", fields: &[
    narrow(0, "nr").on(SECCOMP),
    narrow(4, "arch").on(SECCOMP),
    long(8, "instruction_pointer").loads(ANY_SIZE).on(SECCOMP),
    long(16, "args").times(6).loads(ANY_SIZE).on(SECCOMP),
]};

#[rustfmt::skip]
pub(super) static INDIRECT_CALL: Record = Record { name: "ekcfi_call", fields: &[
    long(0, "source").loads(ANY_SIZE).on(EKCFI),
    long(8, "target").loads(ANY_SIZE).on(EKCFI),
]};
