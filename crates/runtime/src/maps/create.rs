//! From a map's definition to its memory, with the checks that Linux makes of its sizes.

use kopsc_platform::rewrite::Element;
use kopsc_platform::{Layouts, MapDef, MapType as M, Special};

use super::table::{Policy, Table};
use super::{Map, Prefixes, Queue, Ring, Store};
use crate::Error;
use crate::pages::Pages;

/// How many bytes of perf events may wait for the reader.
const EVENT_BYTES: u32 = 1 << 20;
/// `BPF_F_NO_PREALLOC`.
const NO_PREALLOC: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Array,
    Hash,
    Prefixes,
    Targets,
    Queue,
    Ring,
    Events,
}

/// The error names what the runtime lacks.
fn family(def: &MapDef) -> Result<Family, String> {
    if let Special::Unmodelled(what) = &def.special {
        return Err(what.clone());
    }
    Ok(match def.map_type {
        M::ARRAY | M::PERCPU_ARRAY => Family::Array,
        M::HASH | M::PERCPU_HASH | M::LRU_HASH | M::LRU_PERCPU_HASH => Family::Hash,
        M::PROG_ARRAY | M::ARRAY_OF_MAPS if def.value_size == 4 => Family::Array,
        M::HASH_OF_MAPS if def.value_size == 4 => Family::Hash,
        M::SOCKMAP if matches!(def.value_size, 4 | 8) => Family::Array,
        M::SOCKHASH if matches!(def.value_size, 4 | 8) => Family::Hash,
        M::LPM_TRIE => Family::Prefixes,
        M::DEVMAP | M::DEVMAP_HASH | M::CPUMAP | M::XSKMAP => Family::Targets,
        M::QUEUE | M::STACK => Family::Queue,
        M::RINGBUF => Family::Ring,
        M::PERF_EVENT_ARRAY => Family::Events,
        other => return Err(other.to_string()),
    })
}

/// libbpf rounds a ring's size up to a power of two that is at least a page.
fn ring_size(def: &MapDef) -> u64 {
    u64::from(def.max_entries).next_power_of_two().max(4096)
}

/// About how many bytes the map takes when it is full.
pub(crate) fn footprint(def: &MapDef) -> u64 {
    let entries = |each: u64| each.saturating_mul(def.max_entries.into());
    match family(def) {
        Err(_) => 0,
        Ok(Family::Events) => EVENT_BYTES.into(),
        Ok(Family::Ring) => ring_size(def),
        Ok(Family::Array) if def.map_type == M::PERCPU_ARRAY => entries(def.stride() + 8),
        Ok(Family::Array | Family::Queue) => entries(def.stride()),
        Ok(_) => entries(def.stride() + u64::from(def.key_size) + 8),
    }
}

fn flaw(def: &MapDef, family: Family) -> Option<&'static str> {
    let (key, value) = (def.key_size, def.value_size);
    let lock_end = match def.special {
        Special::Lock(offset) => offset.saturating_add(Special::LOCK_SIZE),
        _ => 0,
    };
    Some(match family {
        // libbpf gives it an entry for each CPU.
        Family::Events => return None,
        _ if def.max_entries == 0 => "`max_entries` is 0",
        Family::Ring if key != 0 || value != 0 => "a ring buffer has neither keys nor values",
        Family::Ring => return None,
        _ if value == 0 => "its values have no size",
        _ if lock_end > value => "its spin lock lies outside its values",
        Family::Array | Family::Targets if key != 4 => "its keys must have 4 bytes",
        Family::Hash if key == 0 => "its keys have no size",
        Family::Queue if key != 0 => "a queue or a stack has no keys",
        Family::Prefixes if !(5..=260).contains(&key) => "its keys must have 5 to 260 bytes",
        Family::Prefixes if def.flags & NO_PREALLOC == 0 => "it needs BPF_F_NO_PREALLOC",
        _ => return None,
    })
}

fn store(def: &MapDef, family: Family) -> Result<Store, Error> {
    let table = |policy| Table::new(def.key_size, def.max_entries, policy);
    Ok(match family {
        Family::Array => Store::Array,
        Family::Hash => Store::Hash(table(Policy {
            evicts: matches!(def.map_type, M::LRU_HASH | M::LRU_PERCPU_HASH),
            in_place: matches!(def.map_type, M::PERCPU_HASH | M::LRU_PERCPU_HASH),
        })),
        Family::Targets => Store::Hash(table(Policy { evicts: false, in_place: true })),
        Family::Prefixes => Store::Prefixes(Prefixes::new(def.key_size, def.max_entries)),
        Family::Queue => Store::Queue(Queue::new(def.max_entries, def.map_type == M::STACK)),
        Family::Ring => Store::Ring(Ring::new(ring_size(def) as u32)?),
        Family::Events => Store::Ring(Ring::new(EVENT_BYTES)?),
    })
}

impl Map {
    /// The caller has checked the map's [`footprint`].
    pub(crate) fn new(
        map: &kopsc_elf::Map,
        is_wanted: bool,
        layouts: &Layouts,
    ) -> Result<Self, Error> {
        let (name, def) = (map.name.clone(), map.def.clone());
        let store = match family(&def) {
            _ if !is_wanted => Store::Lacking("a map that was left out".into()),
            Ok(family) => match flaw(&def, family) {
                Some(reason) => return Err(Error::BadMap { name, reason }),
                None => store(&def, family)?,
            },
            Err(feature) => Store::Lacking(feature),
        };
        let slots = match store {
            Store::Ring(_) | Store::Lacking(_) => 0,
            _ => def.max_entries as usize + 1,
        };
        // No code looks for elements in a kernel whose layouts lack them.
        let element = Element::new(layouts).ok();
        let value_offset = element.map_or(0, |element| element.value(def.key_size));
        let marked = element.filter(|_| def.map_type == M::LRU_HASH);
        let lead =
            marked.map_or(0, |it| value_offset.saturating_sub(it.used.into()).next_multiple_of(8));
        let (lead, stride) = (lead as usize, (lead + def.stride()) as usize);
        let mut values = Pages::new(slots * stride)?;
        if let Some(data) = map.data.as_ref().filter(|_| slots > 0) {
            values.write(0, &data.bytes);
        }
        let mut pointers = None;
        if def.map_type == M::PERCPU_ARRAY {
            let table = pointers.insert(Pages::new(slots * 8)?);
            for slot in 0..slots {
                table.write(slot * 8, &(values.at(slot * stride) as u64).to_le_bytes());
            }
        }
        let (frozen, inner) = (map.constants().is_some(), map.inner);
        Ok(Self {
            name,
            def,
            frozen,
            inner,
            stride,
            lead,
            value_offset,
            found: 0,
            values,
            pointers,
            store,
        })
    }
}
