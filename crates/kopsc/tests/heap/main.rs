//! Heaps and cancellation in user space, on every engine.

mod cases;
mod command;
mod locks;
mod unwinding;

use std::path::{Path, PathBuf};

use kopsc::{Arch, Cpu, Level, Object, Options};
use kopsc_elf::Native;
use kopsc_runner::{Input, Outcome, Setup};

const XDP_DROP: u64 = 1;
const XDP_PASS: u64 = 2;
const XDP_TX: u64 = 3;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

fn read(name: &str) -> Object {
    kopsc::read_object(&fixture(name)).unwrap()
}

/// A packet that starts with this byte.
fn packet(first: u8) -> Input {
    Input::packet([&[first][..], &[0; 13]].concat())
}

/// One way to run an object.
struct Engine<'a> {
    name: String,
    object: &'a Object,
    native: Option<(Native, Options)>,
}

impl<'a> Engine<'a> {
    /// The interpreter, and then both levels on both targets.
    fn all(object: &'a Object) -> Vec<Self> {
        let verified = kopsc::verify(object).unwrap();
        let mut all = vec![Self { name: "the interpreter".into(), object, native: None }];
        for arch in Arch::ALL {
            for level in [Level::Direct, Level::Optimised] {
                let options = Options::new(Cpu::baseline(arch), level);
                let native = Some((kopsc::codegen(&verified, &options).unwrap().native, options));
                all.push(Self { name: format!("{arch} at {level:?}"), object, native });
            }
        }
        all
    }

    fn run(&self, setup: &Setup, inputs: &[Input]) -> Vec<Outcome> {
        let outcomes = match &self.native {
            None => setup.interpret(self.object, inputs),
            // SAFETY: the code is that of the verified object, for these layouts and any CPU.
            #[allow(unsafe_code)]
            Some((native, options)) => unsafe {
                setup.execute(self.object, native, &options.layouts, inputs)
            },
        };
        outcomes.unwrap_or_else(|error| panic!("{}: {error:#}", self.name))
    }
}
