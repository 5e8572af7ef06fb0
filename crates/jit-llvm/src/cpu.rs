//! The processors that can be asked for.

use crate::{Error, llvm};

/// The CPU that every x86-64 machine has.
pub const BASELINE_CPU: &str = "x86-64";

/// Kernel code has no vector or floating-point registers. Asking for retpolines keeps LLVM from
/// making jump tables, and so from making any indirect branch at all. Bytecode often leaves a rotate
/// as a shift of two registers, for which `shld` takes longer than the plain shifts.
pub(crate) const KERNEL_FEATURES: &str = "-mmx,-sse,-x87,+soft-float,+slow-shld,\
    +retpoline-external-thunk,+retpoline-indirect-branches,+retpoline-indirect-calls";

/// The 64-bit CPUs of LLVM 19. LLVM ends the process on a name that it does not know.
const CPUS: &str = "x86-64 x86-64-v2 x86-64-v3 x86-64-v4 \
    nocona core2 penryn nehalem westmere sandybridge ivybridge haswell broadwell skylake \
    skylake-avx512 cascadelake cooperlake cannonlake icelake-client icelake-server rocketlake \
    tigerlake sapphirerapids emeraldrapids graniterapids graniterapids-d alderlake raptorlake \
    meteorlake arrowlake arrowlake-s lunarlake pantherlake bonnell silvermont goldmont \
    goldmont-plus tremont gracemont sierraforest grandridge clearwaterforest \
    k8 amdfam10 btver1 btver2 bdver1 bdver2 bdver3 bdver4 znver1 znver2 znver3 znver4 znver5";

/// The name to give LLVM.
pub(crate) fn resolve(name: &str) -> Result<String, Error> {
    let is_known = |name: &str| CPUS.split_whitespace().any(|cpu| cpu == name);
    if name == "native" {
        return Ok(Some(llvm::host_cpu()?)
            .filter(|cpu| is_known(cpu))
            .unwrap_or(BASELINE_CPU.into()));
    }
    if is_known(name) { Ok(name.into()) } else { Err(Error::UnknownCpu(name.into())) }
}
