//! Program types, and the section names that select them.

use serde::{Deserialize, Serialize};

/// A kind of program, with the number that `bpf(2)` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramType {
    /// Sees a packet as the driver receives it.
    Xdp = 6,
}

/// Where a program expects to be attached, with the number that `bpf(2)` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attach {
    /// To an entry of a device map.
    XdpDevmap = 33,
    /// To an entry of a CPU map.
    XdpCpumap = 35,
    /// To a network device.
    Xdp = 37,
}

/// All that a section's name says of its programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    /// The kind of program.
    pub program_type: ProgramType,
    /// Where it is attached.
    pub attach: Attach,
    /// Whether it takes packets that span several buffers.
    pub fragments: bool,
}

const fn xdp(attach: Attach, fragments: bool) -> Hook {
    Hook { program_type: ProgramType::Xdp, attach, fragments }
}

/// libbpf's section names.
const SECTIONS: [(&str, Hook); 6] = [
    ("xdp", Hook::XDP),
    ("xdp.frags", xdp(Attach::Xdp, true)),
    ("xdp/devmap", xdp(Attach::XdpDevmap, false)),
    ("xdp.frags/devmap", xdp(Attach::XdpDevmap, true)),
    ("xdp/cpumap", xdp(Attach::XdpCpumap, false)),
    ("xdp.frags/cpumap", xdp(Attach::XdpCpumap, true)),
];

impl Hook {
    /// The hook of `SEC("xdp")`.
    pub const XDP: Self = xdp(Attach::Xdp, false);

    /// The hook that a section's name selects, if it is modelled.
    pub fn of_section(name: &str) -> Option<Self> {
        SECTIONS.iter().find(|row| row.0 == name).map(|row| row.1)
    }

    /// The section names of all modelled hooks.
    pub fn section_names() -> impl Iterator<Item = &'static str> {
        SECTIONS.iter().map(|row| row.0)
    }
}

/// Whether Linux lets code under this licence use its GPL-only helpers.
pub fn is_gpl_compatible(license: &str) -> bool {
    ["GPL", "GPL v2", "GPL and additional rights", "Dual BSD/GPL", "Dual MIT/GPL", "Dual MPL/GPL"]
        .contains(&license)
}
