//! Has a guest's kernel follow scripts, many for each boot.

use anyhow::{Result, bail};
use kopsc::{Arch, Linux};
use tempfile::{NamedTempFile, TempPath};

use super::engines::{Symptom, Verdict};
use super::script::Script;
use crate::kernel::{self, Kernel};
use crate::userland::Userland;
use crate::{host, vm};

/// The time limit of a guest, in seconds: for its boot, and for each script.
const TIMEOUT: (u64, u64) = (600, 2);

pub struct Guest {
    pub kernel: Kernel,
    userland: Userland,
    tool: TempPath,
}

impl Guest {
    pub fn new(arch: Arch) -> Result<Self> {
        let kernel = Kernel::get(&kernel::Args { arch, linux: Linux::V6_12 })?;
        let (userland, tool) = (Userland::get(arch)?, NamedTempFile::new()?.into_temp_path());
        userland.build_tool(&host::workspace().join("xtask/src/hunt/jit.c"), &tool)?;
        Ok(Self { kernel, userland, tool })
    }

    /// A script that ends its guest fails, and a new guest takes those after it.
    pub fn follow(&self, scripts: &[&Script]) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        while verdicts.len() < scripts.len() {
            let mut output = Vec::new();
            let ended = self.boot(&scripts[verdicts.len()..], &mut output);
            let output = String::from_utf8_lossy(&output);
            let Some(lines) = output.strip_prefix("ready\n") else {
                bail!("the guest's tool ends with status {}", ended?);
            };
            for line in lines.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
                verdicts.push(verdict(line)?);
            }
            match ended {
                _ if verdicts.len() >= scripts.len() => {}
                Ok(status) => bail!("the guest's tool ends early, with status {status}"),
                Err(error) => verdicts.push(Verdict::Fails(Symptom::Crashes, error.to_string())),
            }
        }
        Ok(verdicts)
    }

    fn boot(&self, scripts: &[&Script], output: &mut Vec<u8>) -> Result<u8> {
        let mut root = vm::root_file_system(&self.kernel, "jit scripts")?;
        self.userland.install(&mut root, &self.tool, "/usr/local/bin/jit")?;
        let mut file = Script::default();
        scripts.iter().for_each(|script| file.blob(&script.0));
        root.write("/root/scripts", 0o644, &file.0)?;
        let timeout = TIMEOUT.0 + TIMEOUT.1 * scripts.len() as u64;
        let machine = vm::Machine { cpus: Some(1), timeout, ..Default::default() };
        vm::boot(&self.kernel, root, &machine, output)
    }
}

fn verdict(line: &str) -> Result<Verdict> {
    Ok(match line.split_once('\t') {
        None if line == "agrees" => Verdict::Agrees,
        Some(("refused", why)) => Verdict::Skipped("the guest refuses it", why.into()),
        Some(("differs", how)) => Verdict::Fails(Symptom::Differs, how.into()),
        Some(("broken", how)) => Verdict::Fails(Symptom::Crashes, how.into()),
        _ => bail!("the guest says: {}", kopsc::printable(line)),
    })
}
