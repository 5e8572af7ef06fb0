//! What runs start from.

use std::time::Duration;

use anyhow::{Context, Result};
use kopsc_runtime::Machine;
use serde::{Deserialize, Serialize};

use crate::Hex;

/// What holds for all the runs of one machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The time limit, unless it is to be too long to matter.
    pub time_limit: Option<Duration>,
    /// Whether a cancellation ends only its run.
    pub continues: bool,
    /// The sockets, such as `udp:53`.
    pub sockets: Vec<String>,
    /// Whether each outcome has the heap's contents.
    pub shows_heap: bool,
    /// If not, the offsets of the pages whose contents it has.
    pub shows_pages: Vec<u64>,
}

impl Setup {
    /// Gives it to a machine.
    pub fn apply(&self, machine: &mut Machine) -> Result<()> {
        machine.set_time_limit(self.time_limit.unwrap_or(Duration::from_secs(20)));
        machine.stop_when_cancelled(!self.continues);
        self.sockets.iter().try_for_each(|socket| Ok(machine.add_socket(socket.parse()?)?))
    }
}

/// What one run starts from, besides the maps and the heap as the run before left them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    /// The packet.
    pub packet: Hex,
    /// What is put into maps first: the map's name, a key and a value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<(String, Hex, Hex)>,
    /// The same for programs and maps in maps: the map's name, a key, and the name of what it holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<(String, Hex, String)>,
    /// What is written to the heap first, by offset.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heap: Vec<(u64, Hex)>,
    /// Where the run is cancelled, if it gets there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruption: Option<Interruption>,
    /// Whether the host's addresses of the [canaries](crate::CANARIES) are added to the packet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tells_addresses: bool,
}

/// A place at which a test cancels a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interruption {
    /// The poll after this many, where every cancellation point polls. Time does not count.
    Poll(u64),
    /// The first access of the heap at or after the exception entry with this index. The interpreter has none.
    Fault(usize),
}

impl Input {
    /// Only a packet.
    pub fn packet(bytes: impl Into<Vec<u8>>) -> Self {
        Self { packet: Hex(bytes.into()), ..Self::default() }
    }

    /// Gives a machine all that is not up to the engine.
    pub fn apply(&self, machine: &mut Machine) -> Result<()> {
        self.apply_under("", machine)
    }

    /// The same, where the machine has each name with a [prefix](crate::Member::prefix).
    pub(crate) fn apply_under(&self, prefix: &str, machine: &mut Machine) -> Result<()> {
        for (name, key, value) in &self.entries {
            let name = &[prefix, name].concat();
            let map = machine.map(name).with_context(|| format!("there is no map `{name}`"))?;
            map.update(&key.0, &value.0, 0)?;
        }
        for (map, key, name) in &self.links {
            machine.link(&[prefix, map].concat(), &key.0, &[prefix, name].concat())?;
        }
        for (offset, bytes) in &self.heap {
            machine.heap_mut().context("there is no heap")?.write(*offset, &bytes.0)?;
        }
        machine.cancel_after_polls(match self.interruption {
            Some(Interruption::Poll(polls)) => Some(polls),
            _ => None,
        });
        Ok(machine.set_packet(&self.packet.0)?)
    }
}
