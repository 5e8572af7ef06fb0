//! The flags that choose the programs of a task, and their bytecode.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::case::{self, Case};
use super::clang::Clang;
use crate::host;

#[derive(Debug, clap::Args)]
pub struct Suite {
    /// The folder of programs [default: fixtures/bench]
    dir: Option<PathBuf>,

    /// Take only the programs whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,

    /// clang's `-mcpu` for the bytecode, such as v3 [default: clang's own]
    #[arg(long, value_name = "NAME")]
    pub bpf_cpu: Option<String>,
}

impl Suite {
    /// The filter, unless a folder was given.
    pub fn default_filter(&self) -> Option<&str> {
        self.dir.is_none().then_some(&self.filter)
    }

    /// The programs, and a compiler whose cache for that folder all tasks share.
    pub fn open(&self) -> Result<(Vec<Case>, Clang)> {
        let fixtures = host::workspace().join("fixtures");
        let dir = self.dir.clone().unwrap_or(fixtures.join("bench"));
        let named = || dir.display().to_string();
        let dir = dir.canonicalize().with_context(named)?;
        let cases = case::find(&dir, &self.filter).with_context(named)?;
        let cache = host::target_dir().join("bench").join(dir.file_name().unwrap_or_default());
        let is_own = fixtures.canonicalize().is_ok_and(|own| dir.starts_with(own));
        Ok((cases, Clang::new(cache, is_own)?))
    }
}
