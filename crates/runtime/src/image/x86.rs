//! What binds x86-64 code to the runtime.

use kopsc_elf::{Reloc, RelocKind};

use crate::Machine;

const JMP: u8 = 0xe9;
/// What the kernel makes of a jump to the return thunk on a CPU that needs none: `ret` and `int3`s.
const RETURN: [u8; 5] = [0xc3, 0xcc, 0xcc, 0xcc, 0xcc];

/// `hlt`, which faults in a process.
pub(super) const TRAP: &[u8] = &[0xf4];

/// A kernel has no vector registers for these, as libc's have. On a CPU that is fast with short strings,
/// it uses these instructions.
pub(super) const MEMCPY: &[u8] = &[
    0x48, 0x89, 0xf8, // mov %rdi, %rax
    0x48, 0x89, 0xd1, // mov %rdx, %rcx
    0xf3, 0xa4, // rep movsb
    0xc3, // ret
];
pub(super) const MEMSET: &[u8] = &[
    0x48, 0x89, 0xd1, // mov %rdx, %rcx
    0x48, 0x89, 0xfa, // mov %rdi, %rdx
    0x89, 0xf0, // mov %esi, %eax
    0xf3, 0xaa, // rep stosb
    0x48, 0x89, 0xd0, // mov %rdx, %rax
    0xc3, // ret
];

/// Aligns the stack to 16 bytes, and calls `function` with the machine as a sixth argument.
pub(super) fn thunk(function: *const (), machine: *mut *mut Machine) -> Vec<u8> {
    let parts: [&[u8]; 10] = [
        &[0x55],                   // push %rbp
        &[0x48, 0x89, 0xe5],       // mov %rsp, %rbp
        &[0x48, 0x83, 0xe4, 0xf0], // and $-16, %rsp
        &[0x48, 0xa1],             // movabs MACHINE, %rax
        &(machine as u64).to_le_bytes(),
        &[0x49, 0x89, 0xc1], // mov %rax, %r9
        &[0x48, 0xb8],       // movabs $FUNCTION, %rax
        &(function as u64).to_le_bytes(),
        &[0xff, 0xd0], // call *%rax
        &[0xc9, 0xc3], // leave; ret
    ];
    parts.concat()
}

/// `target` is an offset from the start of `text`, or `None` for the return thunk.
pub(super) fn relocate(text: &mut [u8], reloc: &Reloc, target: Option<usize>) -> Option<()> {
    let (RelocKind::Relative32, at) = (reloc.kind, reloc.offset as usize) else { return None };
    let Some(target) = target else {
        let jump = text.get_mut(at.checked_sub(1)?..at + 4).filter(|jump| jump[0] == JMP)?;
        jump.copy_from_slice(&RETURN);
        return Some(());
    };
    let distance = i32::try_from((target as i64 - at as i64).checked_add(reloc.addend)?).ok()?;
    text.get_mut(at..at + 4)?.copy_from_slice(&distance.to_le_bytes());
    Some(())
}
