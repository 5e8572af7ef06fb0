//! The program by which the loader gives a heap memory. Only BPF can call the arena's kfunc.

use std::io;
use std::os::fd::OwnedFd;

use kopsc_btf::{Btf, Kind};
use kopsc_isa::Slot;
use kopsc_isa::text::{NoNames, assemble};

use super::bpf::{Map, Program};

const KFUNC: &str = "bpf_arena_alloc_pages";

/// The context is `struct kops_order`. The call becomes that of the kfunc.
const TEXT: &str = "
    ldxdw %r2, [%r1+0]
    ldxdw %r3, [%r1+8]
    lddw %r1, map 0
    mov %r4, -1
    mov %r5, 0
    call 0
    jeq %r0, 0, +1
    mov %r0, 1
    exit";

/// Takes the running kernel's types.
pub fn load(arena: &Map, kernel: &Btf) -> io::Result<OwnedFd> {
    let kfunc = kernel.find(KFUNC, |kind| matches!(kind, Kind::Function(_)));
    let (id, _) = kfunc.ok_or_else(|| io::Error::other(format!("the kernel has no `{KFUNC}`")))?;
    let mut slots = assemble(TEXT, &NoNames).map_err(io::Error::other)?.slots;
    for call in slots.iter_mut().filter(|slot| slot.opcode == Slot::CALL) {
        (call.src, call.imm) = (Slot::SRC_KERNEL_CALL, id.0 as i32);
    }
    Program::syscall("kops_supplier", &slots, &[&arena.fd]).load()
}
