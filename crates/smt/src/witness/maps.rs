//! The entries of maps. User space may have put in any, so each is made up when it is first asked for.

use kopsc_isa::{Cond, MapId, Size};
use kopsc_platform::{Link, Lookup, MapDef, MapOp, Ret, Special};
use kopsc_scenario::is_held;

use super::call::{Call, errno};
use super::memory::{Memory, Source};
use super::path::{Result, Stop};
use super::region::{Kind, Place, RegionId, Value};
use super::run::Run;
use crate::{Input, Term};

const ENOENT: i32 = 2;
const E2BIG: i32 = 7;
const EEXIST: i32 = 17;
/// `BPF_NOEXIST` and `BPF_EXIST`.
const NO_EXIST: u64 = 1;
const EXIST: u64 = 2;

/// A key that the path has asked for. The keys of one map's entries differ.
pub(super) struct Entry {
    pub map: MapId,
    pub key: Vec<Term>,
    /// The bytes of its value at the start, if user space has put one in.
    pub first: Option<Input>,
    value: Option<RegionId>,
}

impl Run<'_> {
    pub fn map_pointer(&mut self, map: MapId) -> Result<Value> {
        self.subject.object.maps.get(map).ok_or(Stop::Dead)?;
        Ok(self.add_region(Kind::Map(map), Memory::default()).into())
    }

    pub fn only_value(&mut self, map: MapId) -> Result<RegionId> {
        self.subject.object.maps.get(map).filter(|map| is_held(&map.def)).ok_or(Stop::Dead)?;
        let index = self.entry(map, vec![Term::ZERO; 4], true)?;
        self.entries[index].value.ok_or(Stop::Dead)
    }

    /// Finds the entry of a key. If it is new, `is_likely` says whether to try first that it exists.
    fn entry(&mut self, id: MapId, key: Vec<Term>, is_likely: bool) -> Result<usize> {
        self.path.spend(self.entries.len())?;
        for (index, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.map == id) {
            let pairs = entry.key.iter().zip(&key);
            let same: Vec<_> = pairs.map(|(&a, &b)| self.path.terms.is(a, Cond::Eq, b)).collect();
            let is_same = self.path.terms.all(&same);
            if self.path.decide(is_same, true)? {
                return Ok(index);
            }
        }
        let map = &self.subject.object.maps[id];
        let exists = map.def.map_type.storage().is_some() || self.path.choose(is_likely)?;
        // The values of a map of devices must name real ones, so they are not the search's to choose.
        let is_free = map.constants().is_none()
            && (map.def.is_writable() || map.def.flags & MapDef::READ_ONLY != 0);
        let first = (exists && map.constants().is_none()).then(|| self.path.terms.array());
        let mut memory = Memory::new(map.data.as_ref().map_or(&[], |data| &data.bytes), first);
        if !is_free && map.constants().is_none() {
            memory.fill(Term::ZERO, Term::Const(map.def.value_size.into()), Source::Unknown);
        }
        let value = exists.then(|| self.add_region(Kind::Value(id), memory));
        self.entries.push(Entry { map: id, key, first, value });
        Ok(self.entries.len() - 1)
    }

    /// The entry of the call's key, unless that is past the end of an array.
    fn keyed(&mut self, call: &Call, map: MapId, is_likely: bool) -> Result<Option<usize>> {
        let def = &self.subject.object.maps[map].def;
        let place = call.key.ok_or(Stop::Dead)?;
        if def.map_type.storage().is_some() {
            let index = self.read(place, Size::B4)?.number(&mut self.path.terms);
            let is_inside =
                self.path.terms.is(index, Cond::Lt, Term::Const(def.max_entries.into()));
            if !self.path.decide(is_inside, true)? {
                return Ok(None);
            }
        }
        let source = self.snapshot(place)?;
        self.path.spend(def.key_size as usize)?;
        let byte = |index: u32| source.byte(&mut self.path.terms, Term::Const(index.into()));
        let key = (0..def.key_size).map(byte).collect();
        self.entry(map, key, is_likely).map(Some)
    }

    /// A lookup, an update or a delete in a map that the runtime holds.
    pub fn map_operation(&mut self, call: &Call, map: MapId, op: MapOp) -> Result<Value> {
        let def = &self.subject.object.maps[map].def;
        if def.map_type.lookup() != Lookup::Value {
            return Err(Stop::Dead);
        }
        if op == MapOp::LookupPerCpu {
            // The runtime has no other processor.
            let cpu = self.word(call, 2);
            let is_first = self.path.terms.not(cpu);
            self.path.assume(is_first)?;
        }
        let is_lookup = call.row.ret == Ret::ValueOrNull;
        let Some(index) = self.keyed(call, map, is_lookup)? else {
            return Ok(if is_lookup { Value::NULL } else { errno(E2BIG).into() });
        };
        let old = self.entries[index].value;
        Ok(match op {
            _ if is_lookup => old.map_or(Value::NULL, Value::from),
            MapOp::Update => self.update(call, map, index)?.into(),
            _ if def.map_type.storage().is_some() => self.path.terms.unknown().into(),
            _ => self.entries[index].value.take().map_or(errno(ENOENT), |_| Term::ZERO).into(),
        })
    }

    fn update(&mut self, call: &Call, map: MapId, index: usize) -> Result<Term> {
        let old = self.entries[index].value;
        let region = match (self.path.pin(call.given[3].term)?, old) {
            (NO_EXIST, Some(_)) => return Ok(errno(EEXIST)),
            (EXIST, None) => return Ok(errno(ENOENT)),
            (_, Some(old)) if self.subject.object.maps[map].def.map_type.storage().is_some() => old,
            _ => self.add_region(Kind::Value(map), Memory::default()),
        };
        let (given, _) = call.buffer.ok_or(Stop::Dead)?;
        let source = self.snapshot(given)?;
        self.fill(Place { region, offset: Term::ZERO, ..given }, source);
        self.entries[index].value = Some(region);
        Ok(Term::ZERO)
    }

    /// A queue or a stack is followed while it has at most one value, which has an empty key.
    pub fn queue_operation(&mut self, call: &Call, map: MapId, op: MapOp) -> Result<Term> {
        let index = self.entry(map, Vec::new(), op != MapOp::Push)?;
        let (buffer, _) = call.buffer.ok_or(Stop::Dead)?;
        match (op, self.entries[index].value) {
            (MapOp::Push, Some(_)) => return Err(Stop::Dead),
            (MapOp::Push, None) => {
                self.assume_zero(call, 2)?;
                let (region, source) =
                    (self.add_region(Kind::Value(map), Memory::default()), self.snapshot(buffer)?);
                self.fill(Place { region, offset: Term::ZERO, ..buffer }, source);
                self.entries[index].value = Some(region);
            }
            (_, Some(region)) => {
                let source = self.snapshot(Place { region, offset: Term::ZERO, ..buffer })?;
                self.fill(buffer, source);
                self.entries[index].value.take_if(|_| op == MapOp::Pop);
            }
            (_, None) => {
                self.fill(buffer, Source::Zeros);
                return Ok(errno(ENOENT));
            }
        }
        Ok(Term::ZERO)
    }

    /// A lookup in a map that the runtime does not hold. Two could give the same entry, which a
    /// script cannot say, so only one for each map finds any.
    pub fn scripted_entry(&mut self, call: &Call, id: MapId) -> Result<Value> {
        let map = &self.subject.object.maps[id];
        if call.row.ret == Ret::ValueOrNull && !self.path.choose(true)? {
            self.inputs.script(call.row, Term::ZERO, None);
            return Ok(Value::NULL);
        }
        if self.entries.iter().any(|entry| entry.map == id) {
            return Err(Stop::Dead);
        }
        self.entries.push(Entry { map: id, key: Vec::new(), first: None, value: None });
        let mut data = None;
        let pointer = match map.def.map_type.lookup() {
            Lookup::Value if map.def.special == Special::None => {
                let (size, array) = (map.def.value_size, self.path.terms.array());
                let (first, count) = (Term::ZERO, Term::Const(size.into()));
                data = Some((Source::Free { array, first, count, text: false }, count));
                let kind = Kind::Buffer { size, writable: map.def.is_writable() };
                self.add_region(kind, Memory::new(&[], Some(array))).into()
            }
            Lookup::Value => return Err(Stop::Dead),
            Lookup::View { view, acquires } => {
                let link = if acquires { Link::Acquires } else { Link::None };
                self.lend_result(call, Kind::Socket(view), link)?
            }
            Lookup::InnerMap => self.map_pointer(map.inner.ok_or(Stop::Dead)?)?,
        };
        self.inputs.script(call.row, Term::ONE, data);
        Ok(pointer)
    }
}
