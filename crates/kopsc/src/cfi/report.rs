//! What a caller is told of sites, of the policy that is attached, and of its log.

use std::collections::BTreeMap;

use kopsc_platform::Arch;
use serde::Serialize;

use super::device::{Device, Site, State};
use super::symbols::Symbols;
use super::{CfiError, Edge, Place, policy};
use crate::kernel::X86_REGISTERS;

/// Whether a site is checked, or why it is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Coverage {
    Covered,
    Blacklisted,
    Untraced,
    OtherInstruction,
    Own,
    Gone,
    Prefixed,
}

impl Coverage {
    /// In the order of `enum kops_cfi_coverage`.
    pub(super) const ALL: [Self; 7] = [
        Self::Covered,
        Self::Blacklisted,
        Self::Untraced,
        Self::OtherInstruction,
        Self::Own,
        Self::Gone,
        Self::Prefixed,
    ];

    /// It follows the word "site", or a number of sites.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Covered => "checked",
            Self::Blacklisted => "where the kernel takes no kprobe",
            Self::Untraced => "in code that is closed to the tracer",
            Self::OtherInstruction => "where the kernel now has another instruction",
            Self::Own => "in the loader or in kops_cfi",
            Self::Gone => "in a module that has been removed",
            Self::Prefixed => "where a kprobe would get a prefixed call wrong",
        }
    }
}

/// An indirect call or jump.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NamedSite {
    /// As a graph names it.
    pub site: Place,
    /// The register that holds its target.
    pub register: String,
    /// Why it is not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Coverage>,
}

impl NamedSite {
    pub(super) fn new(site: &Site, symbols: &Symbols, reason: Option<Coverage>) -> Self {
        let register = match X86_REGISTERS.get(site.register as usize) {
            Some(&name) if Arch::HOST == Some(Arch::X86_64) => name.into(),
            _ => format!("x{}", site.register),
        };
        Self { site: symbols.site(site.address), register, reason }
    }
}

/// An edge of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Logged {
    #[serde(flatten)]
    pub edge: Edge,
    pub calls: u64,
}

/// The state of `kops_cfi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Status {
    pub policy: Option<Attached>,
    pub sites: SiteCounts,
    pub calls: Calls,
    /// Only from the attachment or the swap that was given it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<GraphCounts>,
}

/// The policy that is attached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Attached {
    pub module: String,
    pub program: String,
    /// The kernel's id for its stub.
    pub id: u32,
}

/// The sites of an attachment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SiteCounts {
    pub chosen: usize,
    pub covered: usize,
    /// The rest, by each reason that has some.
    pub uncovered: BTreeMap<Coverage, usize>,
}

/// The calls at covered sites since the last attachment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Calls {
    /// Those that a policy was asked about.
    pub checked: u64,
    /// Of those, the ones that it asked to log.
    pub logged: u64,
    /// Of those, the ones for which the log had no room.
    pub dropped: u64,
    /// Those that were made while the same CPU was handling a kprobe.
    pub unchecked: u64,
}

/// What a policy has got of its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GraphCounts {
    /// The pairs of a site and a target.
    pub edges: usize,
    /// The sites among them.
    pub sources: usize,
    /// The edges that were left out, since no chosen site lies in the function of their source.
    pub elsewhere: usize,
}

pub(super) fn status(device: &Device) -> Result<Status, CfiError> {
    let State { checked, logged, dropped, unchecked, program_id: id, .. } = device.state()?;
    let owner = policy::owner(id)?.unwrap_or_default();
    let program = owner.programs.into_iter().find(|it| it.id == id).unwrap_or_default().name;
    let (sites, mut uncovered) = (device.sites()?, BTreeMap::new());
    sites.iter().for_each(|site| *uncovered.entry(site.coverage()).or_default() += 1);
    let covered = uncovered.remove(&Coverage::Covered).unwrap_or(0);
    Ok(Status {
        policy: (id != 0).then_some(Attached { module: owner.name, program, id }),
        sites: SiteCounts { chosen: sites.len(), covered, uncovered },
        calls: Calls { checked, logged, dropped, unchecked },
        graph: None,
    })
}
