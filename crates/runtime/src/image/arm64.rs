//! What binds ARM64 code to the runtime.

use kopsc_elf::{Native, Reloc, RelocKind};

use crate::Machine;

/// `udf #0`.
pub(super) const TRAP: &[u8] = &[0; 4];

/// Jumps to `function`, with the machine as a sixth argument.
pub(super) fn thunk(function: *const (), machine: *mut *mut Machine) -> Vec<u8> {
    let code: [u32; 4] = [
        0x5800_0085, // ldr x5, MACHINE
        0xf940_00a5, // ldr x5, [x5]
        0x5800_0090, // ldr x16, FUNCTION
        0xd61f_0200, // br x16
    ];
    let addresses = [machine as u64, function as u64].map(u64::to_le_bytes);
    [code.map(u32::to_le_bytes).as_flattened(), addresses.as_flattened()].concat()
}

/// `target` is an offset from the start of `text`, which is also the start of a page.
pub(super) fn relocate(text: &mut [u8], reloc: &Reloc, target: Option<usize>) -> Option<()> {
    let kind = Some(reloc.kind).filter(|&kind| kind != RelocKind::Relative32)?;
    let word = text.get_mut(reloc.offset as usize..)?.first_chunk_mut()?;
    let value = (target? as u64).wrapping_add_signed(reloc.addend);
    *word = kind.apply(u32::from_le_bytes(*word), reloc.offset.into(), value)?.to_le_bytes();
    Some(())
}

/// Makes the CPU's offset 0, as per-CPU pointers are plain addresses here.
pub(super) fn zero_cpu_offset(native: &Native, code: &mut [u8]) {
    const MOVE_ZERO: u32 = 0xd280_0000;
    for offset in native.cpu_offset_reads() {
        let word = &mut code[offset as usize..][..4];
        let register = u32::from(word[0] & 31);
        word.copy_from_slice(&(MOVE_ZERO | register).to_le_bytes());
    }
}

/// Lets the CPU fetch all that was written to `code`.
#[cfg_attr(not(target_arch = "aarch64"), allow(unused_variables))]
pub(super) fn flush(code: &mut [u8]) {
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *mut u8, end: *mut u8);
        }
        let range = code.as_mut_ptr_range();
        // SAFETY: the range is mapped, and the compiler's own library only flushes it.
        unsafe { __clear_cache(range.start, range.end) };
    }
}
