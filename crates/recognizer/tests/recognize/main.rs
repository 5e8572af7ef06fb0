//! What is found, and that the lowered program does what the original does.

mod compilers;
mod differential;
mod fixtures;
mod run;

use kopsc_platform::{Arch, Cpu};
use kopsc_recognizer::Settings;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/einsn");

/// `cpu` is `aarch64`, or the name of an x86-64 processor.
fn settings(cpu: &str, policy: &str) -> Settings {
    let cpu = match cpu {
        "aarch64" => Cpu::baseline(Arch::Aarch64),
        name => Cpu::named(Arch::X86_64, name).unwrap(),
    };
    Settings { cpu, policy: policy.parse().unwrap(), is_optimised: false }
}
