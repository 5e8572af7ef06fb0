//! What `jit.c` is to do with one subject, and what it must find. That file has the format.

use kopsc::{Linux, Object};
use kopsc_elf::Map;
use kopsc_platform::{Hook, MapType, Special};
use kopsc_runner::{Input, Outcome};
use kopsc_verifier::linux::loads_within;

use super::engines::{Verdict, caught};
use super::linux;
use super::subject::{Subject, verify};

/// The most instructions that Linux's verifier may visit. An emulated guest takes long over each.
const MAX_VISITS: u32 = 20_000;
/// The maps whose entries are compared.
const TABLES: [MapType; 4] =
    [MapType::ARRAY, MapType::PERCPU_ARRAY, MapType::HASH, MapType::PERCPU_HASH];

#[derive(Default)]
pub struct Script(pub Vec<u8>);

impl Script {
    /// Only a program that Linux is predicted to load quickly is worth a guest's time.
    pub fn new(subject: &Subject) -> Result<Self, Verdict> {
        let Subject { case, object, expected, .. } = subject;
        if !case.is_for_linux || !is_within_reach(object) {
            return Err(Verdict::Skipped("it is not written for Linux", String::new()));
        }
        let program = caught(|| {
            let program = linux::adapt(&verify(object)?);
            match loads_within(object, &program, Linux::V6_12, MAX_VISITS) {
                Ok(()) => Ok(program),
                Err(why) => {
                    Err(Verdict::Skipped("Linux would refuse it, or take long", why.message))
                }
            }
        })?;
        let mut script = Self::default();
        (0..).zip(object.maps.values()).for_each(|(index, map)| script.create(index, map));
        let bytes = Vec::from_iter(program.slots.iter().flat_map(|slot| slot.to_le_bytes()));
        script.command(b'P', &[], &[&bytes]);
        for (input, outcome) in case.inputs.iter().zip(expected) {
            script.run(object, input, outcome);
        }
        Ok(script)
    }

    fn command(&mut self, letter: u8, words: &[u32], blobs: &[&[u8]]) {
        self.0.push(letter);
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        blobs.iter().for_each(|bytes| self.blob(bytes));
    }

    pub fn blob(&mut self, bytes: &[u8]) {
        self.0.extend((bytes.len() as u32).to_le_bytes());
        self.0.extend(bytes);
    }

    fn create(&mut self, index: u32, Map { def, data, .. }: &Map) {
        let lock = if let Special::Lock(offset) = def.special { offset } else { u32::MAX };
        let shape =
            [def.map_type.0, def.key_size, def.value_size, def.max_entries, def.flags, lock];
        self.command(b'M', &shape, &[]);
        if let Some(data) = data {
            self.command(b'U', &[index], &[&[0; 4], &data.bytes]);
            if data.frozen {
                self.command(b'F', &[index], &[]);
            }
        }
    }

    fn run(&mut self, object: &Object, input: &Input, outcome: &Outcome) {
        let index = |name: &str| {
            let found = object.maps.iter().find(|(_, map)| map.name == name);
            found.expect("the interpreter has found it").0.0
        };
        for (map, key, value) in &input.entries {
            self.command(b'U', &[index(map)], &[&key.0, &value.0]);
        }
        // The object has only one program to link.
        input.links.iter().for_each(|(map, key, _)| self.command(b'L', &[index(map)], &[&key.0]));
        let after = [&outcome.metadata.0[..], &outcome.packet.0].concat();
        self.command(b'R', &[linux::fold(outcome.result)], &[&input.packet.0, &after]);
        for (id, map) in object.maps.iter() {
            if map.def.map_type == MapType::RINGBUF {
                let records = outcome.records.iter().filter(|record| record.0 == id.0);
                self.command(b'Q', &[id.0, records.clone().count() as u32], &[]);
                records.for_each(|record| self.blob(&record.1.0));
            } else if TABLES.contains(&map.def.map_type) && map.constants().is_none() {
                let entries = &outcome.maps[&map.name];
                self.command(b'E', &[id.0, entries.len() as u32], &[]);
                entries
                    .iter()
                    .flat_map(|(key, value)| [key, value])
                    .for_each(|it| self.blob(&it.0));
            }
        }
    }
}

/// Whether `jit.c` can load it.
fn is_within_reach(object: &Object) -> bool {
    let is_known = |Map { def, .. }: &Map| {
        let is_other = matches!(def.map_type, MapType::RINGBUF | MapType::PROG_ARRAY);
        (is_other || TABLES.contains(&def.map_type))
            && !matches!(def.special, Special::Unmodelled(_))
    };
    object.programs[0].hook == Some(Hook::XDP)
        && !object.cancels()
        && object.externs.is_empty()
        && object.maps.values().iter().all(is_known)
}
