//! What runs the programs.

use std::fmt;

use kopsc::{Choice, Cpu, Idiom, Level, Options, Policy};

use crate::engine::{LEVELS, flag};

/// A value of `--einsn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idioms {
    None,
    Auto,
    All,
    /// `auto`, less all others.
    Only(Idiom),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Kernel,
    Kopsc(Level, Idioms),
    /// With `--profile`.
    Guided(Level),
    NativeC,
}

impl Engine {
    pub const O1: Self = Self::Kopsc(Level::Direct, Idioms::Auto);
    pub const O2: Self = Self::Kopsc(Level::Optimised, Idioms::Auto);
    pub const GUIDED: Self = Self::Guided(Level::Optimised);

    /// The ways to compile whose results are always compared.
    pub fn checked() -> impl Iterator<Item = Self> {
        let idioms = [Idioms::None, Idioms::Auto, Idioms::All];
        let plain =
            LEVELS.into_iter().flat_map(move |level| idioms.map(|it| Self::Kopsc(level, it)));
        plain.chain(LEVELS.map(Self::Guided))
    }

    /// What kopsc is given, if this is kopsc.
    pub fn options(self, cpu: Cpu) -> Option<Options> {
        let (level, idioms) = match self {
            Self::Kopsc(level, idioms) => (level, idioms),
            Self::Guided(level) => (level, Idioms::Auto),
            Self::Kernel | Self::NativeC => return None,
        };
        let mut options = Options::new(cpu, level);
        options.einsn = match idioms {
            Idioms::None => Policy::every(Choice::Never),
            Idioms::Auto => Policy::every(Choice::Auto),
            Idioms::All => Policy::every(Choice::Always),
            Idioms::Only(idiom) => Policy::every(Choice::Never).with(idiom, Choice::Auto),
        };
        Some(options)
    }
}

impl fmt::Display for Idioms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Auto => "auto",
            Self::All => "all",
            Self::Only(idiom) => idiom.name(),
        })
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Kernel => f.pad("kernel"),
            Self::NativeC => f.pad("native C"),
            Self::Guided(level) => f.pad(&format!("{}+prof", flag(level))),
            Self::Kopsc(level, Idioms::Auto) => f.pad(flag(level)),
            Self::Kopsc(level, idioms) => f.pad(&format!("{} {idioms}", flag(level))),
        }
    }
}
