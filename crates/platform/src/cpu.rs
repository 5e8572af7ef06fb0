//! The architectures and processors that code can be made for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use self::Feature::{Bmi1, Bmi2, FastBextr, Lse, Movbe};

/// An instruction set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Arch {
    #[default]
    X86_64,
    Aarch64,
}

/// A name that no [`Arch`] has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the targets are x86_64 and aarch64")]
pub struct UnknownArch;

impl Arch {
    /// Both.
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    /// The one that a kernel's types are for, by the names of its registers.
    pub fn of_kernel(btf: &kopsc_btf::Btf) -> Option<Self> {
        let registers = btf.find_struct("pt_regs")?;
        let marks = [("r15", Self::X86_64), ("orig_x0", Self::Aarch64)];
        let has = |name| matches!(btf.field(registers, name), Ok(Some(_)));
        marks.into_iter().find(|mark| has(mark.0)).map(|mark| mark.1)
    }
    /// The one that this program runs on, if it is one of them.
    pub const HOST: Option<Self> = if cfg!(target_arch = "x86_64") {
        Some(Self::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Self::Aarch64)
    } else {
        None
    };

    /// Its name, as `uname -m` prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// LLVM 19's names, the baseline first. LLVM ends the process on one that it does not know.
    fn cpus(self) -> &'static [(&'static str, &'static [Feature])] {
        match self {
            Self::X86_64 => &[
                (
                    "x86-64 x86-64-v2 nocona core2 penryn nehalem westmere sandybridge ivybridge \
                     k8 amdfam10 btver1 bdver1",
                    &[],
                ),
                ("bonnell silvermont goldmont goldmont-plus tremont", &[Movbe]),
                ("bdver2 bdver3", &[Bmi1]),
                ("btver2", &[Bmi1, Movbe, FastBextr]),
                (
                    "x86-64-v3 x86-64-v4 haswell broadwell skylake skylake-avx512 cascadelake \
                     cooperlake cannonlake icelake-client icelake-server rocketlake tigerlake \
                     sapphirerapids emeraldrapids graniterapids graniterapids-d alderlake \
                     raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake gracemont \
                     sierraforest grandridge clearwaterforest bdver4",
                    &[Bmi1, Bmi2, Movbe],
                ),
                ("znver1 znver2 znver3 znver4 znver5", &[Bmi1, Bmi2, Movbe, FastBextr]),
            ],
            Self::Aarch64 => &[
                ("generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73", &[]),
                (
                    "cortex-a55 cortex-a76 cortex-a77 cortex-a78 cortex-a710 cortex-x1 neoverse-n1 \
                     neoverse-n2 neoverse-v1 neoverse-v2 ampere1 tsv110 a64fx",
                    &[Lse],
                ),
            ],
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Arch {
    type Err = UnknownArch;

    fn from_str(name: &str) -> Result<Self, UnknownArch> {
        match name {
            "x86_64" | "x86-64" | "amd64" => Ok(Self::X86_64),
            "aarch64" | "arm64" => Ok(Self::Aarch64),
            _ => Err(UnknownArch),
        }
    }
}

/// What only some processors of an architecture have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// x86: `bextr` and `andn`.
    Bmi1,
    /// x86: `rorx`, and shifts by any register.
    Bmi2,
    /// x86: loads and stores that swap.
    Movbe,
    /// x86: `bextr` takes one cycle.
    FastBextr,
    /// ARM: atomic operations in one instruction.
    Lse,
}

/// A processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    arch: Arch,
    name: &'static str,
    features: u8,
}

/// A name that no [`Cpu`] of the architecture has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum UnknownCpu {
    #[error("there is no x86-64 CPU `{0}`; try x86-64, x86-64-v2, x86-64-v3 or native")]
    X86(String),
    #[error("there is no ARM64 CPU `{0}`; try generic, neoverse-n1 or native")]
    Arm(String),
    #[error("`--cpu native` names this machine's CPU, which is not for {0}")]
    Foreign(Arch),
}

impl Cpu {
    /// The name of the processor that this program runs on.
    pub const NATIVE: &str = "native";

    fn new(arch: Arch, name: &'static str, features: impl Iterator<Item = Feature>) -> Self {
        Self { arch, name, features: features.fold(0, |all, one| all | 1 << one as u8) }
    }

    /// Every processor of an architecture that has a name of its own, the baseline first.
    pub fn all(arch: Arch) -> impl Iterator<Item = Self> {
        arch.cpus().iter().flat_map(move |&(names, features)| {
            names
                .split_whitespace()
                .map(move |name| Self::new(arch, name, features.iter().copied()))
        })
    }

    /// What every machine of an architecture has.
    pub fn baseline(arch: Arch) -> Self {
        Self::all(arch).next().expect("each architecture has a baseline")
    }

    /// The processor with one of LLVM's names, or [`NATIVE`](Self::NATIVE).
    pub fn named(arch: Arch, name: &str) -> Result<Self, UnknownCpu> {
        if name == Self::NATIVE {
            let host =
                (Arch::HOST == Some(arch)).then(|| Self::new(arch, Self::NATIVE, detected()));
            return host.ok_or(UnknownCpu::Foreign(arch));
        }
        Self::all(arch).find(|cpu| cpu.name == name).ok_or_else(|| match arch {
            Arch::X86_64 => UnknownCpu::X86(name.into()),
            Arch::Aarch64 => UnknownCpu::Arm(name.into()),
        })
    }

    /// Its architecture.
    pub fn arch(self) -> Arch {
        self.arch
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it has a feature.
    pub fn has(self, feature: Feature) -> bool {
        self.features >> feature as u8 & 1 == 1
    }
}

/// The baseline of x86-64.
impl Default for Cpu {
    fn default() -> Self {
        Self::baseline(Arch::default())
    }
}

fn detected() -> impl Iterator<Item = Feature> {
    #[cfg(target_arch = "x86_64")]
    let found = [
        (Bmi1, is_x86_feature_detected!("bmi1")),
        (Bmi2, is_x86_feature_detected!("bmi2")),
        (Movbe, is_x86_feature_detected!("movbe")),
        // Only AMD's processors have SSE4a, and only Zen has SHA beside it.
        (FastBextr, is_x86_feature_detected!("sse4a") && is_x86_feature_detected!("sha")),
    ];
    #[cfg(target_arch = "aarch64")]
    let found = [(Lse, std::arch::is_aarch64_feature_detected!("lse"))];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let found: [(Feature, bool); 0] = [];
    found.into_iter().filter_map(|(feature, is_there)| is_there.then_some(feature))
}
