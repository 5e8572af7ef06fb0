//! One way to compile, whose code is held to the interpreter.

use std::fmt;

use anyhow::Result;
use kopsc::{Arch, Cpu, Level, Object, Options, Verified};
use kopsc_runner::{Input, Outcome};

pub const LEVELS: [Level; 2] = [Level::Direct, Level::Optimised];

/// As the command line has it.
pub fn flag(level: Level) -> &'static str {
    if level == Level::Direct { "-O1" } else { "-O2" }
}

pub struct Engine(pub Options);

impl Engine {
    /// Both levels, for the baseline and for a CPU with more instructions.
    pub fn all(arch: Arch) -> Result<Vec<Self>> {
        let newer = match arch {
            _ if Arch::HOST == Some(arch) => Cpu::NATIVE,
            Arch::X86_64 => "x86-64-v3",
            Arch::Aarch64 => "neoverse-n1",
        };
        let cpus = [Cpu::baseline(arch), Cpu::named(arch, newer)?];
        Ok(LEVELS
            .iter()
            .flat_map(|&level| cpus.map(|cpu| Self(Options::new(cpu, level))))
            .collect())
    }

    /// Compiles an object, and runs its first program.
    #[allow(unsafe_code)]
    pub fn run(&self, object: &Object, proof: &Verified, inputs: &[Input]) -> Result<Vec<Outcome>> {
        let compiled = kopsc::codegen(proof, &self.0)?;
        if Arch::HOST == Some(compiled.native.arch) {
            compiled.check_host_cpu()?;
        }
        // SAFETY: the compiler has just made this code for this object, these layouts and this CPU.
        unsafe { kopsc_runner::execute(object, &compiled.native, &self.0.layouts, inputs) }
    }
}

/// The flags that give it.
impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { cpu, level, .. } = self.0;
        write!(f, "{} --target {} --cpu {}", flag(level), cpu.arch(), cpu.name())
    }
}
