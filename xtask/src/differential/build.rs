//! Makes modules with the `kopsc` command, and keeps them in `target/differential`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;

use super::{Args, Subject};
use crate::host;
use crate::kernel::Kernel;

/// The name of every module. A guest has one at a time.
pub const MODULE: &str = "subject";

#[derive(Hash)]
pub struct Builder {
    kopsc: PathBuf,
    built: SystemTime,
    release: String,
    flags: Vec<String>,
}

impl Builder {
    pub fn new(kernel: &Kernel, args: &Args) -> Result<Self> {
        let kopsc = host::build_kopsc()?;
        let own = [format!("-O{}", args.level), format!("--kernel={}", kernel.root.display())];
        let (built, flags) = (kopsc.metadata()?.modified()?, [&own[..], &args.flags].concat());
        Ok(Self { kopsc, built, release: kernel.release.clone(), flags })
    }

    /// The module of one program or of all, or else what kopsc has against it.
    pub fn build(
        &self,
        subject: &Subject,
        program: Option<&str>,
    ) -> Result<Result<PathBuf, String>> {
        let mut hasher = DefaultHasher::new();
        (self, &subject.bytes, program).hash(&mut hasher);
        let folder = host::target_dir().join(format!("differential/{:016x}", hasher.finish()));
        let file = format!("{MODULE}.ko");
        host::make_once(&folder, |draft| {
            let mut kopsc = Command::new(&self.kopsc);
            kopsc.arg(std::path::absolute(&subject.paths[0])?).arg("--no-config");
            kopsc.args(&self.flags).args(program.map(|name| format!("--program={name}")));
            let output = kopsc.arg("-o").arg(draft.join(&file)).output()?;
            let said = [output.stdout, output.stderr, output.status.to_string().into()].concat();
            Ok(fs::write(draft.join("said"), said)?)
        })?;
        if folder.join(&file).exists() {
            return Ok(Ok(folder.join(file)));
        }
        let said = String::from_utf8_lossy(&fs::read(folder.join("said"))?).into_owned();
        let error = said.lines().find(|line| line.starts_with("error"));
        Ok(Err(error.unwrap_or(&said).into()))
    }
}
