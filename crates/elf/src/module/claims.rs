//! What a module tells `kopsc audit`. Neither the kernel nor the loader reads it.

use object::SectionKind;
use serde::{Deserialize, Serialize};

use super::Description;
use crate::Native;
use crate::write::Writer;

/// What the audit cannot read off the code. A place is an offset in the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The places where `ret` stands for a jump to the return thunk, which the kernel lacks.
    pub plain_returns: Vec<u32>,
}

/// The contents of [`Claims::SECTION`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ClaimsSection {
    pub version: u32,
    /// The place and the name of each entry that is no program's, but a callback that runs later.
    pub later: Vec<(u32, String)>,
    #[serde(flatten)]
    pub claims: Claims,
}

impl Claims {
    /// The section of a module that has them.
    pub const SECTION: &str = ".kops.claims";
    /// The version of its contents.
    pub const VERSION: u32 = 1;
}

pub(super) fn write(writer: &mut Writer, description: &Description, native: &Native) {
    let is_program = |name: &String| description.programs.iter().any(|it| it.name == *name);
    let entries = native.functions.iter().filter_map(|it| Some((it.offset, it.entry_of.clone()?)));
    let later = entries.filter(|(_, name)| !is_program(name)).collect();
    let section = ClaimsSection { version: Claims::VERSION, later, claims: native.claims.clone() };
    let json = serde_json::to_vec(&section).expect("all its keys are strings");
    writer.section(Claims::SECTION, SectionKind::Other, &json, 1);
}
