//! The flags that say what machine code is made for, and how.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use kopsc::kernel::LazyKernel;
use kopsc::{Arch, BranchProfile, Cpu, Level, Object, Options, Policy, printable};

use super::text_file;

pub const DEFAULT_LEVEL: &str = if cfg!(feature = "llvm") { "2" } else { "1" };

/// For commands that make code for any target.
#[derive(Clone, Debug, clap::Args)]
pub struct CodegenArgs {
    /// The back end: 1 emits directly, 2 is LLVM
    #[arg(short = 'O', value_name = "LEVEL", default_value = DEFAULT_LEVEL, value_parser = level)]
    pub level: Level,

    /// The architecture to compile for: x86_64 or aarch64 [default: that of --kernel, or this machine's]
    #[arg(long, value_name = "ARCH")]
    pub target: Option<Arch>,

    #[command(flatten)]
    pub tuning: TuningArgs,
}

/// For all commands that make code.
#[derive(Clone, Debug, clap::Args)]
pub struct TuningArgs {
    /// The CPU to compile for, such as x86-64-v3, or `native` [default: the architecture's baseline]
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,

    /// The idioms to recover: auto, all, none, or a list such as `rotate,select` or `all,-bulk`
    #[arg(long, value_name = "LIST", default_value = "auto", allow_hyphen_values = true)]
    einsn: Policy,

    /// The performance mode of -O2: heap loads get no guard, so a wild pointer can read kernel memory
    #[arg(long)]
    unguarded_loads: bool,

    /// Make every tail call through the kernel, which counts it towards its limit of 33
    #[arg(long)]
    no_direct_tail_calls: bool,

    /// Make room for `kopsc probe`, so that it needs no trap at any source line (x86-64)
    #[arg(long)]
    probe_pads: bool,

    /// Lay out branches by what `kopsc run --profile-out` has seen. Several profiles add up
    #[arg(long = "profile", value_name = "FILE")]
    pub profiles: Vec<PathBuf>,
}

pub fn level(text: &str) -> Result<Level, &'static str> {
    match text {
        "1" => Ok(Level::Direct),
        "2" => Ok(Level::Optimised),
        _ => Err("the levels that make machine code are -O1 and -O2"),
    }
}

impl CodegenArgs {
    /// Settles the architecture, for both the code and its kernel.
    pub fn resolve(&self, kernel: LazyKernel) -> anyhow::Result<(Options, LazyKernel)> {
        let kernel = kernel.for_arch(self.target)?;
        Ok((self.tuning.options(kernel.arch(), self.level)?, kernel))
    }
}

impl TuningArgs {
    pub fn options(&self, arch: Arch, level: Level) -> anyhow::Result<Options> {
        let named = self.cpu.as_deref().map(|name| Cpu::named(arch, name)).transpose()?;
        let mut options = Options::new(named.unwrap_or(Cpu::baseline(arch)), level);
        options.einsn = self.einsn;
        options.sandbox.unguarded_loads = self.unguarded_loads;
        options.direct_tail_calls = !self.no_direct_tail_calls;
        options.probe_pads = self.probe_pads;
        Ok(options)
    }

    /// Gives the object's programs the counts of the profiles, and warns of those that are stale.
    pub fn guide(&self, object: &mut Object) -> anyhow::Result<()> {
        for path in &self.profiles {
            let read = || anyhow::Ok(BranchProfile::from_json(&text_file::read(path)?)?);
            for stale in read().with_context(|| path.display().to_string())?.apply(object) {
                let warning = format!("{}: {stale}", path.display());
                writeln!(io::stderr(), "warning: {}", printable(&warning))?;
            }
        }
        Ok(())
    }
}
