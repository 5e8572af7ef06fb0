//! From a verified object to machine code, and to the files that hold it.

use kopsc_elf::{Native, Unfit};
use kopsc_jit_llvm::{BASELINE_CPU, Optimised, Settings};
use kopsc_lower::MAX_NATIVE_STACK;
use kopsc_platform::{Layouts, Profile};

use crate::Verified;

/// What machine code is made for.
#[derive(Clone, Debug)]
pub struct Options {
    /// An LLVM CPU name such as `x86-64-v3`, or `native`.
    pub cpu: String,
    /// The target kernel's layouts.
    pub layouts: Layouts,
}

/// Any x86-64 CPU, and the built-in kernel profile.
impl Default for Options {
    fn default() -> Self {
        Self { cpu: BASELINE_CPU.into(), layouts: Layouts::built_in() }
    }
}

/// What [`compile`] makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Emit {
    /// A kernel module
    #[default]
    Ko,
    /// A plain relocatable object
    Obj,
    /// Assembly text
    Asm,
    /// Optimised LLVM IR
    LlvmIr,
}

/// Why a verified object was not compiled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CompileError {
    #[error("`{program}` needs {bytes} bytes of native stack, and the limit is {MAX_NATIVE_STACK}")]
    Stack { program: String, bytes: u32 },
    #[error("this CPU lacks `{0}`, which the code needs; pick an older one with `--cpu`")]
    HostLacks(String),
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    Llvm(#[from] kopsc_jit_llvm::Error),
    #[error("internal error: the machine code failed its audit: {0}")]
    Audit(#[from] kopsc_audit::Violation),
    #[error(transparent)]
    Module(#[from] kopsc_elf::ModuleError),
}

/// Audited machine code.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The code.
    pub native: Native,
    /// What it needs beyond the baseline, by the flags of `/proc/cpuinfo`.
    pub cpu_features: Vec<String>,
    small_frames: bool,
}

impl Compiled {
    /// Whether this machine can run the code.
    pub fn check_host_cpu(&self) -> Result<(), CompileError> {
        crate::cpu::first_missing(&self.cpu_features)
            .map_or(Ok(()), |flag| Err(CompileError::HostLacks(flag.into())))
    }
}

fn optimise(
    verified: &Verified,
    options: &Options,
    small_frames: bool,
) -> Result<Optimised, CompileError> {
    let settings = Settings { cpu: &options.cpu, layouts: &options.layouts, small_frames };
    Ok(kopsc_jit_llvm::optimise(&verified.programs, settings)?)
}

/// Makes and audits the machine code of an object.
pub fn codegen(verified: &Verified, options: &Options) -> Result<Compiled, CompileError> {
    verified.object.fit_to_run()?;
    let attempt = |small_frames| {
        let native = optimise(verified, options, small_frames)?.native()?;
        let report = kopsc_audit::audit(&native)?;
        if let Some((program, bytes)) =
            report.stack.into_iter().find(|entry| entry.1 > MAX_NATIVE_STACK)
        {
            return Err(CompileError::Stack { program, bytes });
        }
        let cpu_features = report.cpu_features.into_iter().map(String::from).collect();
        Ok(Compiled { native, cpu_features, small_frames })
    };
    // Inlining can put frames side by side that calls would have laid over each other.
    match attempt(false) {
        Err(CompileError::Stack { .. }) => attempt(true),
        outcome => outcome,
    }
}

/// The bytes of an output file for a kernel. A module takes its name from `name`.
pub fn compile(
    verified: &Verified,
    name: &str,
    cpu: &str,
    profile: &Profile,
    emit: Emit,
) -> Result<Vec<u8>, CompileError> {
    verified.object.fit_to_compile()?;
    let options = Options { cpu: cpu.into(), layouts: profile.layouts.clone() };
    let Compiled { native, cpu_features, small_frames } = codegen(verified, &options)?;
    Ok(match emit {
        Emit::Ko => {
            kopsc_elf::write_module(name, verified.object, &native, &cpu_features, profile)?
        }
        Emit::Obj => kopsc_elf::write_object(&native),
        Emit::Asm => optimise(verified, &options, small_frames)?.assembly()?.into_bytes(),
        Emit::LlvmIr => optimise(verified, &options, small_frames)?.llvm_ir().into_bytes(),
    })
}
