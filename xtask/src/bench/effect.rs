//! What engines must agree on.

use anyhow::{Result, bail, ensure};
use kopsc::Object;
use kopsc_elf::Map;
use kopsc_isa::{HelperId, Insn};
use kopsc_platform::{MapType, helpers};
use kopsc_runtime::Machine;
use kopsc_scenario::{Hex, Outcome};

/// Keys and values, by the bytes of the keys.
pub type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// A larger map takes the kernel too long to list.
const MAX_ENTRIES: u32 = 1 << 16;

/// What some runs in a row leave behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    pub action: u32,
    /// The metadata, and then the packet.
    pub packet: Vec<u8>,
}

impl Effect {
    pub fn of(machine: &mut Machine, result: u64) -> Self {
        Self { action: result as u32, packet: [machine.metadata(), machine.packet()].concat() }
    }

    /// A test run gives zeros for the bytes that a program does not see.
    pub fn hiding(mut self, hidden: usize) -> Self {
        self.packet.iter_mut().take(hidden).for_each(|byte| *byte = 0);
        self
    }

    pub fn expect(&self, model: &Self) -> Result<()> {
        let (action, size) = (self.action, self.packet.len());
        ensure!(action == model.action, "it returns {action}, not {}", model.action);
        ensure!(size == model.packet.len(), "it leaves {size} bytes, not {}", model.packet.len());
        for (offset, (byte, wanted)) in self.packet.iter().zip(&model.packet).enumerate() {
            ensure!(
                byte == wanted,
                "byte {offset} of the packet is {byte:#04x}, not {wanted:#04x}"
            );
        }
        Ok(())
    }
}

/// The helpers that an object's programs call.
pub fn helpers_of(object: &Object) -> Result<Vec<HelperId>> {
    let mut all = Vec::new();
    for program in &object.programs {
        let called = |insn: &Insn| if let &Insn::CallHelper(id) = insn { Some(id) } else { None };
        all.extend(program.code()?.insns().values().iter().filter_map(called));
    }
    Ok(all)
}

/// The maps whose entries are the same after the same runs: arrays, plain hash tables and global
/// data, unless a program may store the time, its CPU or a random number.
pub fn comparable_maps(object: &Object) -> Result<Vec<&Map>> {
    let varies = |id: HelperId| {
        let row = object.programs[0].hook.and_then(|hook| helpers::find(hook, id));
        let outcome = row.map(Outcome::of);
        id == helpers::JIFFIES64
            || matches!(
                outcome,
                Some(Outcome::Clock | Outcome::Random { .. } | Outcome::Steady { .. })
            )
    };
    let is_repeatable = !helpers_of(object)?.into_iter().any(varies);
    let is_comparable = |map: &&Map| {
        let is_plain = matches!(map.def.map_type, MapType::ARRAY | MapType::HASH);
        let changes = !map.is_template && map.def.is_writable();
        is_repeatable && is_plain && changes && map.def.max_entries <= MAX_ENTRIES
    };
    Ok(object.maps.values().iter().filter(is_comparable).collect())
}

pub fn entries(machine: &mut Machine, map: &Map) -> Result<Entries> {
    let mut entries = machine.held_map(&map.name)?.entries();
    entries.sort();
    Ok(entries)
}

pub fn expect_entries(found: &Entries, model: &Entries) -> Result<()> {
    ensure!(found.len() == model.len(), "it has {} entries, not {}", found.len(), model.len());
    for ((key, value), (wanted_key, wanted)) in found.iter().zip(model) {
        let (key, wanted_key) = (Hex(key.clone()), Hex(wanted_key.clone()));
        ensure!(key == wanted_key, "it has the key {key}, not {wanted_key}");
        if let Some(at) = value.iter().zip(wanted).position(|(byte, wanted)| byte != wanted) {
            bail!("byte {at} of the value at {key} is {:#04x}, not {:#04x}", value[at], wanted[at]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{Effect, expect_entries};

    #[test]
    fn every_difference_is_named() {
        let effect = |action, packet: &[u8]| Effect { action, packet: packet.into() };
        let differs = |other: Effect| other.expect(&effect(2, &[1, 2])).map_err(|e| e.to_string());
        assert_eq!(differs(effect(2, &[1, 2])), Ok(()));
        assert_eq!(differs(effect(1, &[1, 2])).unwrap_err(), "it returns 1, not 2");
        assert_eq!(differs(effect(2, &[1])).unwrap_err(), "it leaves 1 bytes, not 2");
        assert_eq!(
            differs(effect(2, &[1, 3])).unwrap_err(),
            "byte 1 of the packet is 0x03, not 0x02"
        );
    }

    #[test]
    fn every_difference_of_a_map_is_named() {
        let model = vec![(vec![1], vec![5, 6])];
        let differs = |found| expect_entries(&found, &model).map_err(|e| e.to_string());
        assert_eq!(differs(model.clone()), Ok(()));
        assert_eq!(differs(vec![]).unwrap_err(), "it has 0 entries, not 1");
        assert_eq!(differs(vec![(vec![2], vec![5, 6])]).unwrap_err(), "it has the key 02, not 01");
        let value = differs(vec![(vec![1], vec![5, 7])]).unwrap_err();
        assert_eq!(value, "byte 1 of the value at 01 is 0x07, not 0x06");
    }
}
