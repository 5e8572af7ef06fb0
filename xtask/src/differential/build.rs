//! Makes modules with the `kopsc` command, and keeps them in `target/differential`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;
use kopsc_elf::Map;

use super::{Args, Subject};
use crate::kernel::Kernel;
use crate::{host, libbpf};

/// The name of every module. A guest has one at a time.
pub const MODULE: &str = "subject";
/// For a map that has no size: enough for one that is indexed by CPU or by a small code.
const FEWEST_ENTRIES: u32 = 64;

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
            kopsc.args(missing_sizes(&subject.paths[0]));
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

/// Flags for the maps whose declarations leave their sizes to a loader.
fn missing_sizes(path: &Path) -> Vec<String> {
    // kopsc will say what is wrong with an object that cannot be read.
    let Ok(object) = kopsc::read_object(path) else { return Vec::new() };
    let maps = object.maps.values().iter().filter(|map| map.def.max_entries == 0);
    let flag = |map: &Map| {
        let entries = libbpf::small_size(map.def.map_type)?.max(FEWEST_ENTRIES);
        Some(format!("--max-entries={}={entries}", map.name))
    };
    maps.filter_map(flag).collect()
}
