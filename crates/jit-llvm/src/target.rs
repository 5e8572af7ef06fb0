//! What LLVM is told of each architecture, so that its code keeps to the contract of
//! [`Import`](kopsc_platform::Import).

use std::ffi::CStr;

use kopsc_elf::Native;
use kopsc_platform::{Arch, Cpu, Feature};

use crate::{Error, llvm};

/// Kernel code has no vector or floating-point registers. Asking for retpolines keeps LLVM from
/// making jump tables, and so from making any indirect branch at all. Bytecode often leaves a rotate
/// as a shift of two registers, for which `shld` takes longer than the plain shifts. Without SSE,
/// LLVM keeps `prefetcht0` only if it may also prefetch for writing, which nothing asks it to.
const X86_FEATURES: &str = "-mmx,-sse,-x87,+soft-float,+slow-shld,+prfchw,\
    +retpoline-external-thunk,+retpoline-indirect-branches,+retpoline-indirect-calls";

/// The thread pointer stands for this CPU's offset.
const ARM64_FEATURES: &str = "-fp-armv8,-neon,+reserve-x18,+tpidr-el1,+fix-cortex-a53-835769";

/// What has no attribute or feature in LLVM 19. A later LLVM passes over one that it lacks.
pub(crate) fn options(arch: Arch) -> &'static [&'static CStr] {
    match arch {
        Arch::X86_64 => &[
            // Two comparisons, each fused with its jump, are fewer instructions than flags combined.
            c"-x86-br-merging-base-cost=-1",
            // That pass guesses that a branch in a loop is predicted, which one on a packet's bytes is not.
            c"-x86-cmov-converter=false",
            c"-x86-experimental-pref-innermost-loop-alignment=5",
        ],
        // Else a function that calls nothing takes `x29` and `x30` when it runs out of registers.
        Arch::Aarch64 => &[c"-reserve-regs-for-regalloc=FP,LR"],
    }
}

/// For both targets. The bytecode has been through that pass already, and it makes variables of constants.
pub(crate) const COMMON_OPTION: &CStr = c"-sink-common-insts=false";

/// Whose timings count for an x86-64 level. `generic` stands for a Sandy Bridge, and unrolls only what
/// fits in that one's 28 micro-operations.
const X86_TUNE: &str = "sapphirerapids";

/// A processor, in LLVM's words.
pub(crate) struct Target {
    pub arch: Arch,
    /// The one whose instructions may be used.
    pub cpu: &'static str,
    /// The one whose timings count.
    tune: &'static str,
    pub features: String,
}

impl Target {
    /// Code that `has_gates` leaves `x28` to them.
    pub fn new(cpu: Cpu, has_gates: bool) -> Result<Self, Error> {
        let (arch, name) = (cpu.arch(), name(cpu)?);
        let baseline = Cpu::baseline(arch).name();
        Ok(match arch {
            Arch::X86_64 => {
                let tune = if name.starts_with(baseline) { X86_TUNE } else { name };
                Self { arch, cpu: name, tune, features: X86_FEATURES.into() }
            }
            // A newer CPU's own name would bring `retaa` and more, which a kernel may not allow.
            Arch::Aarch64 => {
                let lse = if cpu.has(Feature::Lse) { ",+lse" } else { "" };
                let record = if has_gates { ",+reserve-x28" } else { "" };
                let features = [ARM64_FEATURES, lse, record].concat();
                Self { arch, cpu: baseline, tune: name, features }
            }
        })
    }

    pub fn triple(&self) -> String {
        format!("{}-unknown-linux-gnu", self.arch)
    }

    /// The start of a module.
    pub fn heading(&self) -> String {
        let layout = match self.arch {
            Arch::X86_64 => {
                "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
            }
            Arch::Aarch64 => "e-m:e-i8:8:32-i16:16:32-i64:64-i128:128-n32:64-S128-Fn32",
        };
        format!("target datalayout = \"{layout}\"\ntarget triple = \"{}\"\n\n", self.triple())
    }

    /// The attributes `#0` of every function, and the module's flags. A kernel has no red zone and
    /// wants landing pads on entries. A call to an import cannot be a tail call.
    pub fn attributes(&self, small_frames: bool) -> String {
        let (own, flags) = match self.arch {
            // Returns go through the kernel's thunk, and the stack is aligned to only 8 bytes.
            Arch::X86_64 => (
                "fn_ret_thunk_extern",
                "!llvm.module.flags = !{!100, !101}\n\
                 !100 = !{i32 8, !\"cf-protection-branch\", i32 1}\n\
                 !101 = !{i32 1, !\"override-stack-alignment\", i32 8}\n",
            ),
            Arch::Aarch64 => (
                "noimplicitfloat \"no-jump-tables\"=\"true\" \"frame-pointer\"=\"non-leaf\" \
                 \"branch-target-enforcement\" \"sign-return-address\"=\"non-leaf\" \
                 \"sign-return-address-key\"=\"a_key\"",
                "",
            ),
        };
        let (noinline, tune) = (if small_frames { "noinline" } else { "" }, self.tune);
        format!(
            "attributes #0 = {{ nounwind noredzone {own} {noinline} \
               \"disable-tail-calls\"=\"true\" \"no-realign-stack\" \"tune-cpu\"=\"{tune}\" }}\n\
             {flags}"
        )
    }
}

/// Whether LLVM has made a table of a `switch` that picks a map or a constant's address. A module's
/// constants take no relocations. ARM64 never gets such tables.
pub(crate) fn has_table_of_addresses(ir: &str) -> bool {
    let is_table = |line: &&str| line.starts_with("@switch.table") || line.starts_with("@reltable");
    ir.lines().filter(is_table).any(|line| line.contains("ptr @"))
}

/// The same module, for which LLVM makes no tables at all.
pub(crate) fn without_tables(ir: &str) -> String {
    ir.replacen("attributes #0 = {", "attributes #0 = { \"no-jump-tables\"=\"true\"", 1)
}

/// LLVM aligns ARM64 functions with no-ops, where the contract has zeros, which trap.
pub(crate) fn clear_padding(native: &mut Native) {
    for pair in native.functions.windows(2).filter(|_| native.arch == Arch::Aarch64) {
        let gap = (pair[0].offset + pair[0].size) as usize..pair[1].offset as usize;
        native.text.get_mut(gap).unwrap_or_default().fill(0);
    }
}

/// The name to give LLVM, which ends the process on one that it does not know.
fn name(cpu: Cpu) -> Result<&'static str, Error> {
    if cpu.name() != Cpu::NATIVE {
        return Ok(cpu.name());
    }
    Ok(Cpu::named(cpu.arch(), &llvm::host_cpu()?).unwrap_or(Cpu::baseline(cpu.arch())).name())
}
