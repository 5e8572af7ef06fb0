//! Native code of both architectures leaves what the interpreter does. `cargo xtask bench --check
//! fixtures/runtime` holds the same programs to the kernel.

use std::fs;
use std::path::Path;

use kopsc::{Arch, Cpu, Level, Options};
use kopsc_runner::Input;

/// IPv4, IPv6 with a broadcast address, a VLAN, and a bare header that promises IPv4.
const PACKETS: [(&str, usize); 4] = [
    ("02000000000202000000000108004500005600004000401100000a0000010a000002", 1100),
    ("ffffffffffff02000000000186dd6000000000081140", 1200),
    ("000000000000020000000001810000640800", 64),
    ("0200000000020200000000010800", 14),
];

fn agree_on(arch: Arch) {
    let inputs = PACKETS.map(|(header, len)| {
        let bytes = hex::decode(header).unwrap().into_iter().chain((0..=u8::MAX).cycle());
        Input::packet(Vec::from_iter(bytes.take(len)))
    });
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/runtime");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let sources: Vec<_> = paths.filter(|path| path.extension().unwrap() == "c").collect();
    assert!(sources.len() >= 20);
    for source in sources {
        let object = kopsc::read_object(&source).unwrap();
        let verified = kopsc::verify(&object).unwrap();
        verified.fit_for_user_space().unwrap();
        let model = kopsc_runner::interpret(&object, &inputs).unwrap();
        for level in [Level::Direct, Level::Optimised] {
            let options = Options::new(Cpu::baseline(arch), level);
            let native = kopsc::codegen(&verified, &options).unwrap().native;
            // SAFETY: the code is that of the verified object, for these layouts and any CPU.
            #[allow(unsafe_code)]
            let found =
                unsafe { kopsc_runner::execute(&object, &native, &options.layouts, &inputs) };
            assert_eq!(found.unwrap(), model, "{} at {level:?}", source.display());
        }
    }
}

#[test]
fn x86_64_agrees_with_the_interpreter() {
    agree_on(Arch::X86_64);
}

#[test]
fn arm64_agrees_with_the_interpreter() {
    agree_on(Arch::Aarch64);
}
