//! The manual page of each error and warning code.

/// A page of `docs/errors`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Page {
    /// Its code, such as `K0101`.
    pub code: &'static str,
    /// The page, in Markdown.
    pub text: &'static str,
}

impl Page {
    /// Every page, by code.
    pub const ALL: &[Page] = include!(concat!(env!("OUT_DIR"), "/pages.rs"));

    /// The page of a code, in any letter case.
    pub fn of(code: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|page| page.code.eq_ignore_ascii_case(code))
    }

    /// What the code means, in one line.
    pub fn title(&self) -> &'static str {
        let heading = self.text.lines().next().unwrap_or_default();
        heading.split_once(": ").map_or(heading, |(_, title)| title)
    }
}
