//! What is held to the interpreter, and what may come of that.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;

use anyhow::Result;
use kopsc::{Arch, Level, Options};

use crate::engine::{Engine, LEVELS, flag};

const POLICIES: [&str; 3] = ["none", "auto", "all"];

/// An engine, as `--engines` and the summary have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Native(Arch, Level),
    Jit(Arch),
}

impl Name {
    pub fn all() -> impl Iterator<Item = Self> {
        let native = Arch::ALL.into_iter().flat_map(|arch| LEVELS.map(|it| Self::Native(arch, it)));
        native.chain(Arch::ALL.map(Self::Jit))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Native(arch, level) => write!(f, "{arch}{}", flag(level)),
            Self::Jit(arch) => write!(f, "{arch}-jit"),
        }
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let known = || Vec::from_iter(Self::all().map(|name| name.to_string())).join(", ");
        let found = Self::all().find(|name| name.to_string() == word);
        found.ok_or_else(|| format!("the engines are {}", known()))
    }
}

/// One way to compile for a native engine.
pub struct Compiler {
    pub options: Options,
    /// Those of `kopsc` that give the same.
    pub flags: String,
}

impl Compiler {
    /// For each of two CPUs and each policy on idioms.
    pub fn all(arch: Arch, level: Level) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for engine in Engine::all(arch)?.iter().filter(|engine| engine.0.level == level) {
            for policy in POLICIES {
                let mut options = engine.0.clone();
                options.einsn = policy.parse()?;
                all.push(Self { options, flags: format!("{engine} --einsn {policy}") });
            }
        }
        Ok(all)
    }

    pub fn name(&self) -> Name {
        Name::Native(self.options.cpu.arch(), self.options.level)
    }
}

/// What became of one program on one engine.
#[derive(Clone, Debug)]
pub enum Verdict {
    Agrees,
    /// The first text is what the summary counts, and the second tells more.
    Skipped(&'static str, String),
    Fails(Symptom, String),
}

/// Shrinking keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// The verifier accepts the program, and the interpreter stops it.
    Unsafe,
    /// kopsc panics, or gives an error that is no limit.
    Uncompiled,
    /// The code crashes, does not end, or changes a canary.
    Crashes,
    Differs,
    /// It fails in a module with other programs, and not alone.
    InCompany,
}

/// Takes a panic for a failure of the compiler.
pub fn caught<T>(work: impl FnOnce() -> Result<T, Verdict>) -> Result<T, Verdict> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Err(Verdict::Fails(Symptom::Uncompiled, format!("kopsc panics: {message}")))
    })
}
