//! Maps that are declared in `.maps`, by the types of their members.

use std::collections::{BTreeMap, HashMap};

use kopsc_btf::{Btf, Kind, Member, TypeId};
use kopsc_isa::{IdVec, MapId};
use kopsc_platform::{MapDef, MapType};

use super::file::{File, Place, SectionIndex};
use super::functions::Functions;
use super::variables::Variables;
use super::{MAX_DATA_BYTES, ReadError, Result, fields};
use crate::{Entry, Map};

/// An object's maps, and where relocations find them.
#[derive(Default)]
pub(super) struct Maps {
    pub list: IdVec<MapId, Map>,
    /// Declared maps, by the place of their variable.
    pub declared: BTreeMap<Place, MapId>,
    /// The maps that hold sections of global data.
    pub data: BTreeMap<SectionIndex, MapId>,
    /// The maps that no program may use, with the part of each that has no model.
    pub unmodelled: HashMap<MapId, String>,
    /// Where the `values` of each map start in `.maps`.
    values: HashMap<MapId, u64>,
    data_bytes: u64,
}

impl Maps {
    pub fn declared(file: &File, btf: &Btf, variables: &Variables) -> Result<Self> {
        let mut maps = Self::default();
        let Some(section) = file.section_named(".maps").filter(|section| section.size > 0) else {
            return Ok(maps);
        };
        let mut templates = Vec::new();
        for variable in variables.of(section)?.ok_or(ReadError::MapsWithoutBtf)? {
            let parts = Declaration { btf, name: variable.name }.read(variable.ty)?;
            let (offset, values) = (u64::from(variable.offset), parts.values);
            let id = maps.add(parts);
            maps.declared.insert((section.index, offset), id);
            if let Some(values) = values {
                maps.values.insert(id, offset + values.offset);
                templates.extend(values.inner.map(|inner| (id, inner)));
            }
        }
        for (outer, ty) in templates {
            let name = &format!("{}.inner", maps.list[outer].name);
            let mut parts = Declaration { btf, name }.read(ty)?;
            if parts.values.is_some() {
                let problem = "the maps in a map cannot have `values` themselves".into();
                return Err(ReadError::BadMap { name: name.clone(), problem });
            }
            parts.map.is_template = true;
            if parts.map.def.map_type == MapType::ARENA {
                parts.unmodelled = Some(format!("the arenas in map `{}`", maps.list[outer].name));
            }
            maps.unmodelled.extend(parts.unmodelled.clone().map(|what| (outer, what)));
            maps.list[outer].inner = Some(maps.add(parts));
        }
        Ok(maps)
    }

    fn add(&mut self, parts: Parts) -> MapId {
        let id = self.list.push(parts.map);
        self.unmodelled.extend(parts.unmodelled.map(|what| (id, what)));
        id
    }

    /// Zeroed bytes for global data, within the object's limit.
    pub fn allot(&mut self, size: u64) -> Result<Vec<u8>> {
        self.charge(size).map(|()| vec![0; size as usize])
    }

    /// Counts bytes of global data against the object's limit.
    pub fn charge(&mut self, size: u64) -> Result<()> {
        self.data_bytes = self.data_bytes.saturating_add(size);
        if self.data_bytes > MAX_DATA_BYTES { Err(ReadError::TooMuchData) } else { Ok(()) }
    }

    /// Reads the initialisers of `values`, each of which is a relocation.
    pub fn add_entries(&mut self, file: &File, functions: &Functions) -> Result<()> {
        let Some(section) = file.section_named(".maps") else { return Ok(()) };
        for (at, target) in file.pointers(section) {
            let owner = self.declared.range((section.index, 0)..=(section.index, at)).next_back();
            let Some((_, &id)) = owner else { continue };
            let map = &mut self.list[id];
            let distance = self.values.get(&id).and_then(|&start| at.checked_sub(start));
            let key = distance.filter(|bytes| bytes % 8 == 0).and_then(|n| (n / 8).try_into().ok());
            let entry = match map.def.map_type {
                MapType::PROG_ARRAY => {
                    functions.program_at(target).map(|program| Entry::Program(program.name.clone()))
                }
                _ => self.declared.get(&target).copied().map(Entry::Map),
            };
            map.entries.push(key.zip(entry).ok_or_else(|| ReadError::BadMap {
                name: map.name.clone(),
                problem: "it is initialised with what is not a map or program of the object".into(),
            })?);
        }
        Ok(())
    }
}

/// What a declaration says.
struct Parts {
    map: Map,
    values: Option<Values>,
    unmodelled: Option<String>,
}

/// The member that `__array(values, ...)` declares.
#[derive(Clone, Copy)]
struct Values {
    offset: u64,
    /// The declaration of the maps in it, unless it holds programs.
    inner: Option<TypeId>,
}

struct Declaration<'a> {
    btf: &'a Btf,
    name: &'a str,
}

impl Declaration<'_> {
    fn error(&self, problem: impl Into<String>) -> ReadError {
        ReadError::BadMap { name: self.name.into(), problem: problem.into() }
    }

    fn read(&self, ty: TypeId) -> Result<Parts> {
        let record = self.btf.resolve(ty)?;
        if !matches!(record.kind, Kind::Struct { .. }) {
            return Err(self.error("its declaration is not a struct"));
        }
        let mut map = Map::new(self.name, MapDef::new(MapType(0), 0, 0, 0));
        let (def, mut values, mut unknown) = (&mut map.def, None, None);
        for member in self.btf.members(&record)? {
            match member.name {
                "type" => def.map_type = MapType(self.number(&member)?),
                "max_entries" => def.max_entries = self.number(&member)?,
                "map_flags" => def.flags = self.number(&member)?,
                "map_extra" => def.extra = self.long_number(&member)?,
                "key_size" => def.key_size = self.number(&member)?,
                "value_size" => def.value_size = self.number(&member)?,
                "key" => map.key_type = Some(self.pointee(&member)?),
                "value" => map.value_type = Some(self.pointee(&member)?),
                // The values are descriptors of maps or programs.
                "values" => (values, def.value_size) = (Some(member), 4),
                "pinning" => map.is_pinned = self.number(&member).is_ok_and(|how| how == 1),
                "numa_node" => {}
                other => unknown = Some(other),
            }
        }
        def.key_size = self.size("key", def.key_size, map.key_type)?;
        def.value_size = self.size("value", def.value_size, map.value_type)?;
        if def.map_type == MapType(0) {
            return Err(self.error("it has no `type`"));
        }
        let values = values.map(|member| self.values(&member, def.map_type)).transpose()?;
        let unmodelled =
            unknown.map(|name| format!("the attribute `{name}` of map `{}`", self.name));
        if let Some(value) = map.value_type {
            fields::find(&mut map, self.btf, [(0, value)]);
        }
        Ok(Parts { map, values, unmodelled })
    }

    fn values(&self, member: &Member, map_type: MapType) -> Result<Values> {
        let malformed = || self.error("`values` is not given by `__array`");
        let Kind::Array { element, .. } = self.btf.strip(member.ty)?.1 else {
            return Err(malformed());
        };
        let Kind::Pointer(target) = self.btf.strip(element)?.1 else { return Err(malformed()) };
        let inner = match map_type {
            MapType::PROG_ARRAY => None,
            MapType::ARRAY_OF_MAPS | MapType::HASH_OF_MAPS => Some(target),
            _ => return Err(self.error("only a map of maps or of programs can have `values`")),
        };
        Ok(Values { offset: (member.bit_offset / 8).into(), inner })
    }

    /// The size of a key or value, which may be given as a number, as a type, or as both.
    fn size(&self, what: &str, given: u32, ty: Option<TypeId>) -> Result<u32> {
        match ty.map(|ty| self.btf.size_of(ty)).transpose()? {
            Some(size) if given != 0 && given != size => {
                Err(self
                    .error(format!("`{what}_size` is {given}, but its `{what}` has {size} bytes")))
            }
            size => Ok(size.unwrap_or(given)),
        }
    }

    fn pointee(&self, member: &Member) -> Result<TypeId> {
        match self.btf.resolve(member.ty)?.kind {
            Kind::Pointer(target) => Ok(target),
            _ => Err(self.error(format!("`{}` is not given by `__uint` or `__type`", member.name))),
        }
    }

    /// `__uint` gives a number as the length of an array behind a pointer.
    fn number(&self, member: &Member) -> Result<u32> {
        match self.btf.resolve(self.pointee(member)?)?.kind {
            Kind::Array { len, .. } => Ok(len),
            _ => Err(self.error(format!("`{}` is not given by `__uint`", member.name))),
        }
    }

    /// `__ulong` gives a number as the only value of an enum.
    fn long_number(&self, member: &Member) -> Result<u64> {
        match self.btf.resolve(member.ty)?.first_enumerator() {
            Some(value) => Ok(value),
            None => self.number(member).map(u64::from),
        }
    }
}
