//! The classic filter that a command starts with.

use std::collections::BTreeSet;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

pub(super) const X86_64: u32 = 0xc000_003e;
pub(super) const AARCH64: u32 = 0xc000_00b7;
/// The `arch` of this machine's own calls.
pub(super) const NATIVE: u32 = if cfg!(target_arch = "aarch64") { AARCH64 } else { X86_64 };

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const SECOND_ARGUMENT: u32 = 24;

fn insn(code: u32, k: u32, [jt, jf]: [u8; 2]) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// Allows these native calls, and an `ioctl` with this request. All others get the last verdict.
pub(super) fn filter(allowed: &BTreeSet<u32>, request: Option<u32>, rest: u32) -> Vec<sock_filter> {
    let load = |offset| insn(BPF_LD | BPF_W | BPF_ABS, offset, [0, 0]);
    let jump = |test, value, skips| insn(BPF_JMP | test, value, skips);
    let [allow, other] = [libc::SECCOMP_RET_ALLOW, rest].map(|it| insn(BPF_RET, it, [0, 0]));
    let mut code = vec![load(ARCH), jump(BPF_JEQ, NATIVE, [1, 0]), other, load(NUMBER)];
    for range in Vec::from_iter(allowed.iter().copied()).chunk_by(|a, b| a + 1 == *b) {
        let (first, last) = (range[0], range[range.len() - 1]);
        code.extend([jump(BPF_JGT, last, [2, 0]), jump(BPF_JGE, first, [0, 1]), allow]);
    }
    if let Some(request) = request {
        let is_ioctl = jump(BPF_JEQ, libc::SYS_ioctl as u32, [0, 3]);
        code.extend([is_ioctl, load(SECOND_ARGUMENT), jump(BPF_JEQ, request, [0, 1]), allow]);
    }
    code.push(other);
    code
}
