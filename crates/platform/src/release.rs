//! Releases of Linux.

use std::fmt;
use std::str::FromStr;

/// A release of Linux whose verifier kopsc can predict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Linux {
    /// The long-term release 6.1, with its stable fixes.
    V6_1,
    /// The long-term release 6.12, with its stable fixes.
    V6_12,
}

impl Linux {
    /// Every one, oldest first.
    pub const ALL: [Self; 2] = [Self::V6_1, Self::V6_12];
}

impl fmt::Display for Linux {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        })
    }
}

impl FromStr for Linux {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|linux| linux.to_string() == text);
        known.ok_or("kopsc can predict Linux 6.1 and 6.12")
    }
}
