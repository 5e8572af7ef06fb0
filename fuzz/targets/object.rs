//! An eBPF object: ELF, BTF, maps, relocations, linking and DWARF.

#![no_main]

use std::hint::black_box;
use std::sync::Arc;

use kopsc_elf::{Object, Program};
use kopsc_fuzz::taken;
use kopsc_isa::{Id, InsnId};

/// How many instructions of each program are looked up in the debug information.
const LOOKUPS: usize = 64;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(object) = taken(Object::read(bytes)) else { return };
    for Program { sources, slots, .. } in &object.programs {
        black_box(sources.files());
        for at in (0..LOOKUPS.min(slots.len())).map(InsnId::new) {
            black_box((sources.function(at), sources.source(at), sources.lacks_line(at)));
            black_box((sources.inlined(at), sources.variables(at)));
        }
    }
    // Externs and CO-RE take other ways when there is a kernel.
    if object.kernel.was_asked() {
        taken(Object::read_for(bytes, Arc::new(object.types)));
    }
});
