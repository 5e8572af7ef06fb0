//! What a path has taken from the kernel, and how that becomes a scenario.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::AluOp;
use kopsc_platform::{Helper, Hook};
use kopsc_scenario::{Datum, Entry, Framing, Hex, Patch, Scenario, packet_lengths};

use super::Candidate;
use super::memory::Source;
use super::region::RegionId;
use super::run::Run;
use crate::{Input, Term, Terms};

/// The most bytes that all calls of a scenario write together.
const MAX_DATA: u64 = 1 << 20;

/// The fields of a socket buffer that need not be 0 where a scenario leaves them out.
const NOT_ZERO: [&str; 3] = ["protocol", "pkt_type", "sk"];

/// What one call gave.
struct Turn {
    name: &'static str,
    returns: Term,
    /// Some bytes, and their number.
    data: Option<(Source, Term)>,
}

pub(super) struct Inputs {
    pub packet: Input,
    /// The packet's first length.
    pub length: Term,
    /// The offset of the metadata from the packet's start.
    pub metadata: Term,
    /// The bytes of the fields that may hold any.
    pub context: Input,
    /// The other fields, by their keys in a scenario.
    pub fields: BTreeMap<String, Term>,
    /// The offsets of the fields that the program has written.
    pub written: BTreeSet<u32>,
    /// The last result of each helper whose next one depends on it.
    pub latest: BTreeMap<&'static str, Term>,
    /// Whether each cast of an object has succeeded.
    pub casts: BTreeMap<(&'static str, RegionId), bool>,
    turns: Vec<Turn>,
    /// Each counts only if the path depends on its term.
    assumptions: Vec<(Option<Term>, String)>,
}

/// A new number in a range. The simplest model makes it the least.
pub(super) fn between(terms: &mut Terms, least: u64, most: u64) -> Term {
    let Some(top) = (most - least).checked_ilog2() else { return Term::Const(least) };
    let mut above = terms.variable(top + 1);
    if (most - least).trailing_ones() <= top {
        above = terms.min(above, Term::Const(most - least));
    }
    terms.wide(AluOp::Add, above, Term::Const(least))
}

impl Inputs {
    pub fn new(terms: &mut Terms, hook: Hook) -> Self {
        let length = match packet_lengths(hook) {
            Some(lengths) => between(terms, *lengths.start(), *lengths.end()),
            None => terms.unknown(),
        };
        let (packet, context, metadata) = (terms.array(), terms.array(), Term::ZERO);
        let (fields, written, latest, casts, turns, assumptions) = Default::default();
        Self {
            packet,
            length,
            metadata,
            context,
            fields,
            written,
            latest,
            casts,
            turns,
            assumptions,
        }
    }

    pub fn field(&mut self, terms: &mut Terms, name: &str, least: u64, most: u64) -> Term {
        *self.fields.entry(name.into()).or_insert_with(|| between(terms, least, most))
    }

    pub fn script(&mut self, row: &Helper, returns: Term, data: Option<(Source, Term)>) {
        self.turns.push(Turn { name: row.c_name(), returns, data });
    }

    pub fn assume(&mut self, about: Option<Term>, clause: String) {
        self.assumptions.push((about, clause));
    }
}

impl Run<'_> {
    /// The simplest input that the path has at hand, unless that is too large.
    pub fn candidate(&mut self) -> Option<Candidate> {
        self.path.shrink();
        let mut scenario = Scenario::default();
        if packet_lengths(self.subject.hook).is_some() {
            let mut packet = vec![0; self.path.value(self.inputs.length) as usize];
            for (index, byte) in self.path.model().bytes(self.inputs.packet, packet.len() as u64) {
                packet[index as usize] = byte;
            }
            let hidden = Framing::of(self.subject.hook).map_or(0, Framing::hidden_bytes);
            scenario.packet = Some(Hex([vec![0; hidden], packet].concat()));
        }
        scenario.context = self.context();
        scenario.maps = self.first_entries();
        let mut room = MAX_DATA;
        for Turn { name, returns, data } in std::mem::take(&mut self.inputs.turns) {
            let (source, count) = data.unwrap_or((Source::Zeros, Term::ZERO));
            let count = self.path.value(count);
            room = room.checked_sub(count)?;
            let bytes = (0..count).map(|index| {
                let byte = source.byte(&mut self.path.terms, Term::Const(index));
                (index as u32, self.path.value(byte) as u8)
            });
            let data = bytes.filter(|&(_, byte)| byte != 0).collect();
            scenario.add_call(name, self.path.value(returns), data);
        }
        let matters = |about: Option<Term>| about.is_none_or(|term| self.path.depends_on(term));
        let assumptions = self.inputs.assumptions.iter().filter(|entry| matters(entry.0));
        let assumptions: BTreeSet<_> = assumptions.map(|entry| entry.1.clone()).collect();
        Some(Candidate { scenario, assumptions: assumptions.into_iter().collect() })
    }

    fn context(&mut self) -> BTreeMap<String, Datum> {
        let numbers = self.inputs.fields.iter();
        let numbers = numbers.map(|(key, &term)| (key.clone(), self.path.value(term)));
        let is_skb = Framing::of_skb(self.subject.hook).is_some();
        let numbers = numbers
            .filter(|(key, number)| *number != 0 || is_skb && NOT_ZERO.contains(&key.as_str()));
        let mut context: BTreeMap<_, _> =
            numbers.map(|(key, number)| (key, Datum::Number(number.into()))).collect();
        for field in self.subject.object.context(self.subject.hook).fields {
            let bytes =
                self.path.model().bytes(self.inputs.context, (field.offset + field.length).into());
            let inside = |(index, byte)| Some(((index as u32).checked_sub(field.offset)?, byte));
            for (offset, run) in bytes.filter_map(inside).collect::<Patch>().0 {
                let key = if offset == 0 {
                    field.name.into()
                } else {
                    format!("{}+{offset}", field.name)
                };
                context.insert(key, Datum::Bytes(run));
            }
        }
        context
    }

    fn first_entries(&mut self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for entry in &self.entries {
            let (map, Some(array)) = (&self.subject.object.maps[entry.map], entry.first) else {
                continue;
            };
            let constants = map.data.as_ref().map_or(&[][..], |data| &data.bytes);
            let changes = self.path.model().bytes(array, map.def.value_size.into());
            let changed = |(at, byte): (u64, u8)| {
                (at as u32, byte ^ constants.get(at as usize).unwrap_or(&0))
            };
            let value: Patch = changes.map(changed).collect();
            if !value.is_empty() || map.def.map_type.storage().is_none() {
                let key = Hex(entry.key.iter().map(|&byte| self.path.value(byte) as u8).collect());
                entries.push(Entry {
                    map: map.name.clone(),
                    key: map.data.is_none().then_some(key),
                    value,
                });
            }
        }
        entries
    }
}
