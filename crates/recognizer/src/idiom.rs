//! Which idioms are wanted: the value of `--einsn`.

use std::fmt;
use std::str::FromStr;

pub use crate::ops::Idiom;

impl fmt::Display for Idiom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// When the sites of one idiom are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    /// Where the cost model expects a gain.
    #[default]
    Auto,
    /// Wherever they can be.
    Always,
    /// Never.
    Never,
}

/// A [`Choice`] for each idiom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy([Choice; Idiom::ALL.len()]);

/// A word that has no meaning in a [`Policy`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is no idiom; give auto, all, none, or a list such as `rotate,select` or `all,-bulk` of {names}",
    names = Idiom::ALL.map(Idiom::name).join(", ")
)]
pub struct BadPolicy(String);

impl Policy {
    /// The same choice for all.
    pub const fn every(choice: Choice) -> Self {
        Self([choice; Idiom::ALL.len()])
    }

    /// With another choice for one.
    pub fn with(mut self, idiom: Idiom, choice: Choice) -> Self {
        self.0[idiom as usize] = choice;
        self
    }

    /// The choice for one.
    pub fn choice(self, idiom: Idiom) -> Choice {
        self.0[idiom as usize]
    }
}

/// Words apply from left to right. A list starts from `none`, or from `auto` if its first word
/// takes something away.
impl FromStr for Policy {
    type Err = BadPolicy;

    fn from_str(text: &str) -> Result<Self, BadPolicy> {
        let start = if text.trim_start().starts_with('-') { Choice::Auto } else { Choice::Never };
        text.split(',').map(str::trim).try_fold(Self::every(start), |policy, word| {
            let (name, choice) = match (word, word.strip_prefix('-')) {
                ("auto", _) => return Ok(Self::every(Choice::Auto)),
                ("all", _) => return Ok(Self::every(Choice::Always)),
                ("none", _) => return Ok(Self::every(Choice::Never)),
                (_, Some(name)) => (name, Choice::Never),
                (name, None) => (name, Choice::Always),
            };
            let idiom = Idiom::ALL.into_iter().find(|idiom| idiom.name() == name);
            Ok(policy.with(idiom.ok_or_else(|| BadPolicy(word.into()))?, choice))
        })
    }
}
