//! A module, as `kopsc load`, `kopsc audit` and `kopsc dump` read it.

#![no_main]

use std::hint::black_box;

use kopsc::inspect::Dump;
use kopsc_elf::Module;
use kopsc_fuzz::taken;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(module) = taken(Module::read(bytes)) {
        black_box(module.description.maps.iter().filter_map(|map| module.contents(map)).count());
        black_box((module.heap_contents().count(), kopsc_elf::is_signed(bytes)));
        taken(kopsc_audit::audit_module(bytes));
    }
    taken(Dump::of_module(bytes));
});
