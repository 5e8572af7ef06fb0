//! What runs leave behind.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use kopsc_elf::Object;
use kopsc_platform::cancel::Cause;
use kopsc_platform::heap::PAGE_BYTES;
use kopsc_runtime::{Ending, Heap, Machine};
use serde::{Deserialize, Serialize};

use crate::{Hex, Setup};

/// All that a run leaves behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Outcome {
    /// All of `r0`.
    pub result: u64,
    pub packet: Hex,
    pub metadata: Hex,
    /// The keys and values of each map that the runtime can hold, by its name.
    pub maps: BTreeMap<String, Vec<(Hex, Hex)>>,
    /// Each with the index of its map.
    pub records: Vec<(u32, Hex)>,
    pub messages: Vec<String>,
    /// The fields of a socket buffer that the program has set.
    pub annotations: BTreeMap<String, u64>,
    /// Each redirect of a socket buffer.
    pub redirects: Vec<String>,
    /// The programs that tail calls entered.
    pub tail_calls: Vec<String>,
    /// How many records, references and locks are still held.
    pub leaked: u64,
    /// Why it was cancelled.
    pub cancelled: Option<Cause>,
    /// At which instruction, if that is known.
    pub cancelled_at: Option<u32>,
    /// Whether the program was stopped already, and did not run.
    pub skipped: bool,
    /// Each word of the heap that is not 0, by offset, if the [setup](Setup) asks for them.
    pub heap: BTreeMap<u64, u64>,
}

impl Outcome {
    /// That of the [member](crate::Member) with a prefix, as if it were alone. It has no messages, and
    /// no words of the heap.
    pub(crate) fn of(object: &Object, prefix: &str, machine: &mut Machine, result: u64) -> Self {
        let all = object.maps.values();
        let first = all.iter().position(|map| map.name.starts_with(prefix)).unwrap_or(0);
        let own = |name: &str| name.strip_prefix(prefix).unwrap_or(name).to_owned();
        let maps = all[first..].iter().take_while(|map| map.name.starts_with(prefix));
        let maps = maps.filter_map(|map| {
            let entries = machine.map(&map.name)?.entries().into_iter();
            Some((own(&map.name), entries.map(|(key, value)| (Hex(key), Hex(value))).collect()))
        });
        let maps = maps.collect();
        let records = machine.drain_records().into_iter();
        let point =
            if let Ending::Cancelled(point) = machine.ending() { Some(point) } else { None };
        let annotations = machine.annotations().into_iter();
        Self {
            result,
            packet: Hex(machine.packet().into()),
            metadata: Hex(machine.metadata().into()),
            maps,
            records: records
                .map(|it| (it.map.0.wrapping_sub(first as u32), Hex(it.bytes)))
                .collect(),
            messages: Vec::new(),
            annotations: annotations.map(|(name, value)| (name.into(), value)).collect(),
            redirects: machine.redirects(result).map(|it| format!("{it:?}")).collect(),
            tail_calls: machine.tail_calls().map(own).collect(),
            leaked: machine.leaked(),
            cancelled: point.map(|point| point.cause),
            cancelled_at: point.and_then(|point| point.insn).map(|insn| insn.0),
            skipped: machine.ending() == Ending::Skipped,
            heap: BTreeMap::new(),
        }
    }
}

/// A hash of some outcomes, which is the same on both architectures. It leaves out
/// [`cancelled_at`](Outcome::cancelled_at), which not every engine knows.
pub fn digest(outcomes: &[Outcome]) -> u64 {
    let hasher = &mut DefaultHasher::new();
    for outcome in outcomes {
        #[rustfmt::skip]
        let Outcome {
            result, packet, metadata, maps, records, messages, annotations, redirects, tail_calls,
            leaked, cancelled, cancelled_at: _, skipped, heap,
        } = outcome;
        (result, &packet.0, &metadata.0, messages, annotations, redirects, tail_calls).hash(hasher);
        (leaked, cancelled.map(|cause| cause as u8), skipped, heap, records.len()).hash(hasher);
        records.iter().for_each(|(map, bytes)| (map, &bytes.0).hash(hasher));
        for (name, entries) in maps {
            (name, entries.len()).hash(hasher);
            entries.iter().for_each(|(key, value)| (&key.0, &value.0).hash(hasher));
        }
    }
    hasher.finish()
}

/// Those that `setup` asks for.
pub(crate) fn words(heap: &Heap, setup: &Setup) -> BTreeMap<u64, u64> {
    static ZEROS: [u8; PAGE_BYTES as usize] = [0; PAGE_BYTES as usize];
    let pages = match setup.shows_heap {
        true => heap.backed().flat_map(|range| range.step_by(ZEROS.len())).collect(),
        false => setup.shows_pages.clone(),
    };
    let mut words = BTreeMap::new();
    for page in pages {
        let bytes = heap.read(page, ZEROS.len()).ok().filter(|&bytes| *bytes != ZEROS[..]);
        let all = (page..).step_by(8).zip(bytes.unwrap_or_default().as_chunks().0);
        let all = all.map(|(offset, word)| (offset, u64::from_le_bytes(*word)));
        words.extend(all.filter(|&(_, word)| word != 0));
    }
    words
}
