//! From a verified object to machine code, and to the files that hold it.

#[cfg_attr(not(feature = "llvm"), path = "compile/without_llvm.rs")]
mod optimised;
mod progress;
#[cfg(test)]
mod tests;

use std::num::NonZero;

use kopsc_elf::{Native, Unfit};
use kopsc_jit_arm64::Arm64;
use kopsc_jit_x86::X86;
use kopsc_lower::direct::plan;
use kopsc_platform::{Arch, Cpu, Import, Layouts, Profile};
use kopsc_recognizer::Policy;
use kopsc_sfi::{Confined, GuardCounts, Sandbox};

pub use self::optimised::llvm_version;
pub use self::progress::Progress;
use crate::vouch::{self, Making};
use crate::{Verified, inspect, probe};

/// What machine code is made for, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The target.
    pub cpu: Cpu,
    /// The back end.
    pub level: Level,
    /// The idioms to recover.
    pub einsn: Policy,
    /// The target kernel's layouts.
    pub layouts: Layouts,
    /// What is given up of a heap's guards.
    pub sandbox: Sandbox,
    /// Whether a tail call to a program that the object declares may skip the kernel.
    pub direct_tail_calls: bool,
    /// Whether each source line gets a [point](crate::probe) that can be probed without a trap.
    pub probe_pads: bool,
    /// How many programs LLVM works on at once. The default is one for each CPU.
    pub jobs: Option<NonZero<usize>>,
    /// What is told how far LLVM is.
    pub progress: Progress,
}

/// Any x86-64 CPU, the default [`Level`], and the built-in kernel profile.
impl Default for Options {
    fn default() -> Self {
        Self::new(Cpu::default(), Level::default())
    }
}

impl Options {
    /// With the idioms that pay, and the built-in kernel profile.
    pub fn new(cpu: Cpu, level: Level) -> Self {
        let (einsn, sandbox, probe_pads, jobs, progress) = Default::default();
        let (layouts, direct_tail_calls) = (Layouts::built_in(), true);
        Self { cpu, level, einsn, layouts, sandbox, direct_tail_calls, probe_pads, jobs, progress }
    }

    /// What the recognizer is asked for.
    pub fn recognizer(&self) -> kopsc_recognizer::Settings {
        let is_optimised = self.level == Level::Optimised;
        kopsc_recognizer::Settings { cpu: self.cpu, policy: self.einsn, is_optimised }
    }

    /// Recovers a program's idioms, and plans its guards and cancellation points.
    pub(crate) fn confine<'a>(&self, program: &'a kopsc_verifier::Verified<'a>) -> Confined<'a> {
        let settings = self.recognizer();
        let recognized = kopsc_recognizer::recognize(program, settings);
        kopsc_sfi::confine(recognized, self.sandbox, settings.is_optimised)
    }
}

/// A back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// `-O1`: the direct emitters. It is the default of a build without the `llvm` feature.
    #[cfg_attr(not(feature = "llvm"), default)]
    Direct,
    /// `-O2`: LLVM.
    #[cfg_attr(feature = "llvm", default)]
    Optimised,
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
    /// The cancellation points and their object tables, as text
    Tables,
}

/// Why a verified object was not compiled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CompileError {
    #[error("`{program}` needs {bytes} bytes of native stack, and the limit is {limit}")]
    Stack { program: String, bytes: u32, limit: u32 },
    #[error(
        "`{program}`, instruction {insn}: a run can be cancelled here, and unwinding cannot release what \
         `{taker}` has taken at instruction {since}; give that back before any open loop or use of the heap"
    )]
    Unreleased { program: String, insn: u32, taker: String, since: u32 },
    #[error(
        "`{program}`, instruction {insn}: this atomic operation would fault on ARM64, since the values \
         of an LPM trie lie straight after its keys; give the key 4 bytes more than a multiple of 8"
    )]
    Misaligned { program: String, insn: u32 },
    #[error(
        "`{program}` was verified with the registers of {verified}, and the target is {target}"
    )]
    OtherRegisters { program: String, verified: Arch, target: Arch },
    #[error("this CPU lacks `{0}`, which the code needs; pick an older one with `--cpu`")]
    HostLacks(String),
    #[error("-O1 does not use LLVM, so it has no IR; give -O2, or `--emit asm`")]
    NoLlvmIr,
    #[error("code without polls may never end, so no file is made of it")]
    NoPolls,
    #[error(
        "`--probe-pads` is only for x86-64: on ARM64, Linux 6.12 makes every kprobe a trap, and lets no \
         module patch code"
    )]
    NoTraplessProbes,
    #[error("`--probe-pads` needs source lines, and the object has none; compile it with `-g`")]
    NoLines,
    #[error(
        "a control-flow policy runs inside a kprobe's handler, so it cannot have `--probe-pads`"
    )]
    ProbedPolicy,
    #[error("internal error: the machine code at {0:#x} cannot be moved for a probe")]
    Immovable(u32),
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    Layout(#[from] kopsc_platform::MissingField),
    #[error(transparent)]
    TooLarge(#[from] kopsc_jit_arm64::TooLarge),
    #[error(transparent)]
    Feature(#[from] crate::MissingFeature),
    #[cfg(feature = "llvm")]
    #[error(transparent)]
    Llvm(#[from] kopsc_jit_llvm::Error),
    #[error("internal error: the machine code failed its audit: {0}")]
    Audit(kopsc_audit::Violation),
    #[error("internal error: the module failed its audit: {0}")]
    ModuleAudit(#[from] kopsc_audit::Refusal),
    #[error("internal error: the machine code cannot be sealed: {0}")]
    Seal(String),
    #[error(transparent)]
    Module(#[from] kopsc_elf::ModuleError),
}

/// What LLVM is kept from, once code that it made freely has been refused.
#[derive(Clone, Copy, Debug, Default)]
struct Restraint {
    small_frames: bool,
    is_pinned: bool,
}

/// Audited machine code.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The code.
    pub native: Native,
    /// What it needs beyond the baseline, by the flags of `/proc/cpuinfo`.
    pub cpu_features: Vec<String>,
    /// The heap accesses of all its programs.
    pub guards: GuardCounts,
    restraint: Restraint,
}

impl Compiled {
    /// Whether this machine can run the code.
    pub fn check_host_cpu(&self) -> Result<(), CompileError> {
        crate::cpu::first_missing(&self.cpu_features)
            .map_or(Ok(()), |flag| Err(CompileError::HostLacks(flag.into())))
    }
}

fn confine<'a>(verified: &'a Verified, options: &Options) -> Vec<Confined<'a>> {
    verified.programs.iter().map(|program| options.confine(program)).collect()
}

/// Does some work on the object with its tail calls direct. If that is not wanted, or is refused, it
/// does so on the object as it is.
fn directly<T>(
    verified: &Verified,
    options: &Options,
    work: impl Fn(&Verified) -> Result<T, CompileError>,
) -> Result<T, CompileError> {
    let linked = options.direct_tail_calls.then(|| verified.with_direct_calls()).flatten();
    match linked.as_ref().and_then(|linked| Some(work(&crate::verify(linked).ok()?))) {
        None | Some(Err(CompileError::Stack { .. } | CompileError::Layout(_))) => work(verified),
        Some(outcome) => outcome,
    }
}

fn emit_directly(programs: &[Confined], options: &Options) -> Result<Native, CompileError> {
    let Options { cpu, ref layouts, .. } = *options;
    Ok(match cpu.arch() {
        Arch::X86_64 => kopsc_jit_x86::compile(&plan(programs, layouts, &X86(cpu))?, cpu),
        Arch::Aarch64 => kopsc_jit_arm64::compile(&plan(programs, layouts, &Arm64(cpu))?, cpu)?,
    })
}

/// Makes and audits the machine code of an object.
pub fn codegen(verified: &Verified, options: &Options) -> Result<Compiled, CompileError> {
    verified.object.fit_to_run()?;
    directly(verified, options, |verified| generate(&confine(verified, options), options))
}

/// As [`codegen`], for all the programs of an object that is fit to run.
pub(crate) fn generate(programs: &[Confined], options: &Options) -> Result<Compiled, CompileError> {
    programs.iter().try_for_each(|program| check_registers(program, options.cpu.arch()))?;
    if options.probe_pads {
        probe::check(programs, options.cpu.arch())?;
    }
    if options.cpu.arch() == Arch::Aarch64 {
        programs.iter().try_for_each(check_alignment)?;
    }
    programs.iter().try_for_each(check_unwinding)?;
    let mut restraint = Restraint::default();
    if options.level == Level::Direct {
        return finish(programs, emit_directly(programs, options)?, options, restraint);
    }
    loop {
        match finish(programs, optimised::emit(programs, options, restraint)?, options, restraint) {
            // Inlining can put frames side by side that calls would have laid over each other.
            Err(CompileError::Stack { .. }) if !restraint.small_frames => {
                restraint.small_frames = true
            }
            // LLVM may have reshaped a guard or a poll by reasoning that the audit cannot follow.
            Err(CompileError::Audit(_)) if !restraint.is_pinned => restraint.is_pinned = true,
            outcome => return outcome,
        }
    }
}

/// The size of a probe's context, and the offsets in it, hold for one architecture.
fn check_registers(program: &Confined, target: Arch) -> Result<(), CompileError> {
    let (object, program) = (program.original().object(), program.original().program());
    if program.hook.is_some_and(|hook| object.context(hook) != hook.context_on(target)) {
        let (program, verified) = (program.name.clone(), object.arch());
        return Err(CompileError::OtherRegisters { program, verified, target });
    }
    Ok(())
}

pub(crate) fn check_alignment(program: &Confined) -> Result<(), CompileError> {
    let program = program.original();
    match program.facts().insns.iter().find(|(_, facts)| facts.may_be_misaligned) {
        Some((at, _)) => {
            Err(CompileError::Misaligned { program: program.program().name.clone(), insn: at.0 })
        }
        None => Ok(()),
    }
}

pub(crate) fn check_unwinding(program: &Confined) -> Result<(), CompileError> {
    let original = program.original();
    let points = if original.object().cancels() { program.points() } else { Vec::new() };
    let mut held = points.iter().flat_map(|point| point.held.iter().map(|held| (point.at, held)));
    held.find(|(_, held)| held.release.is_none()).map_or(Ok(()), |(at, held)| {
        Err(CompileError::Unreleased {
            program: original.program().name.clone(),
            insn: at.0,
            taker: original.row(held.since).map(|row| row.c_name().into()).unwrap_or_default(),
            since: held.since.0,
        })
    })
}

/// Seals and audits what a back end has made.
fn finish(
    programs: &[Confined],
    mut bodies: Native,
    &Options { cpu, level, probe_pads, .. }: &Options,
    restraint: Restraint,
) -> Result<Compiled, CompileError> {
    let entries = programs.iter().enumerate().flat_map(|(index, program)| {
        program.runs().iter().map(move |run| (index, program, run.root))
    });
    let gates =
        Vec::from_iter(entries.clone().filter_map(|(index, it, root)| it.gate(index, root)));
    let guards = programs.iter().filter_map(|program| program.guards.as_ref());
    if probe_pads {
        probe::add_points(&mut bodies, programs, !gates.is_empty())?;
    }
    let mut native = crate::seal::seal(bodies, &gates, guards.clone().next().is_some(), cpu)?;
    crate::seal::link_entries(&mut native, |index, root| programs[index as usize].entry_name(root));
    native.stubs = programs.iter().map(|program| kopsc_lower::needs(program.lowered())).collect();
    native.claims.tables = vouch::tables(&native, &gates);
    let heap = guards.clone().next().map(|it| kopsc_audit::Heap {
        storage: Import::Storage(it.heap.map),
        span: it.heap.mask + 1,
    });
    let guards = guards.map(|guards| guards.counts).sum();
    let (report, evidence) =
        kopsc_audit::audit_values(&native, heap).map_err(CompileError::Audit)?;
    let making = match level {
        Level::Direct => Making::Direct,
        Level::Optimised if restraint.is_pinned => Making::Pinned,
        Level::Optimised => Making::Optimised,
    };
    vouch::vouch(programs, &native, &evidence, making).map_err(CompileError::Audit)?;
    native.claims.code = evidence.claims;
    for (_, confined, root) in entries {
        let program = confined.entry_name(root);
        let limit = confined.lowered().hook().max_native_stack();
        if let Some(&bytes) = report.stack.get(&program).filter(|&&bytes| bytes > limit) {
            return Err(CompileError::Stack { program, bytes, limit });
        }
    }
    let cpu_features = report.cpu_features.into_iter().map(String::from).collect();
    Ok(Compiled {
        native: Native { frames: report.frames, only_called: report.only_called, ..native },
        cpu_features,
        guards,
        restraint,
    })
}

/// The bytes of an output file for a kernel, whose layouts count in the place of the options'. A
/// module takes its name from `name`.
pub fn compile(
    verified: &Verified,
    name: &str,
    options: &Options,
    profile: &Profile,
    emit: Emit,
) -> Result<Vec<u8>, CompileError> {
    if (emit, options.level) == (Emit::LlvmIr, Level::Direct) {
        #[cfg(not(feature = "llvm"))]
        llvm_version()?;
        return Err(CompileError::NoLlvmIr);
    }
    if options.sandbox.omit_polls {
        return Err(CompileError::NoPolls);
    }
    verified.object.fit_to_compile()?;
    let options = Options { layouts: profile.layouts.clone(), ..options.clone() };
    directly(verified, &options, |verified| write(verified, name, &options, profile, emit))
}

fn write(
    verified: &Verified,
    name: &str,
    options: &Options,
    profile: &Profile,
    emit: Emit,
) -> Result<Vec<u8>, CompileError> {
    let programs = confine(verified, options);
    let Compiled { mut native, cpu_features, restraint, .. } = generate(&programs, options)?;
    if profile.has_plain_returns && emit == Emit::Ko {
        native.use_plain_returns();
    }
    // LLVM's own text would lack the gates and the pads.
    let is_llvms = options.level == Level::Optimised
        && !options.probe_pads
        && !programs.iter().any(|it| it.is_gated() || it.runs().len() > 1);
    let of_llvm = || optimised::text(&programs, options, restraint, emit).map(String::into_bytes);
    Ok(match emit {
        Emit::Ko => {
            let object = verified.object;
            let listing = inspect::listing_section(object, &programs, &native, options);
            let module =
                kopsc_elf::write_module(name, object, &native, &cpu_features, profile, &listing)?;
            kopsc_audit::audit_module(&module)?;
            module
        }
        Emit::Obj => kopsc_elf::write_object(&native),
        Emit::Asm if is_llvms => of_llvm()?,
        Emit::Asm => inspect::assembly(&native).into(),
        Emit::Tables => inspect::tables(&programs).into(),
        Emit::LlvmIr => of_llvm()?,
    })
}
