//! Maps that are declared in `.maps`, by the types of their members.

use std::collections::{BTreeMap, HashMap};

use kopsc_btf::{Btf, Kind, Member, TypeId};
use kopsc_isa::{IdVec, MapId};
use kopsc_platform::{MapDef, MapType};

use super::file::{File, SectionIndex};
use super::{ReadError, Result, special};
use crate::Map;

/// An object's maps, and where relocations find them.
#[derive(Default)]
pub(super) struct Maps {
    pub list: IdVec<MapId, Map>,
    /// Declared maps, by the place of their variable.
    pub declared: BTreeMap<(SectionIndex, u64), MapId>,
    /// The maps that hold sections of global data.
    pub data: BTreeMap<SectionIndex, MapId>,
}

impl Maps {
    pub fn declared(file: &File, btf: Option<&Btf>) -> Result<Self> {
        let mut maps = Self::default();
        let Some(section) = file.section_named(".maps") else { return Ok(maps) };
        let btf = btf.ok_or(ReadError::MapsWithoutBtf)?;
        let described = btf.find(".maps", |kind| matches!(kind, Kind::Section { .. }));
        let (_, described) = described.ok_or(ReadError::MapsWithoutBtf)?;
        let symbols = file.symbols.iter().filter(|s| s.section == section.index && s.is_variable);
        let offsets: HashMap<&str, u64> = symbols.map(|s| (s.name, s.offset)).collect();
        for variable in btf.variables(&described)? {
            // A map that is only declared `extern` has no place in the section.
            let Some(&offset) = offsets.get(variable.name) else { continue };
            let map = Declaration { btf, name: variable.name }.read(variable.ty)?;
            maps.declared.insert((section.index, offset), maps.list.push(map));
        }
        Ok(maps)
    }
}

struct Declaration<'a> {
    btf: &'a Btf,
    name: &'a str,
}

impl Declaration<'_> {
    fn error(&self, problem: impl Into<String>) -> ReadError {
        ReadError::BadMap { name: self.name.into(), problem: problem.into() }
    }

    fn read(&self, ty: TypeId) -> Result<Map> {
        let record = self.btf.resolve(ty)?;
        if !matches!(record.kind, Kind::Struct { .. }) {
            return Err(self.error("its declaration is not a struct"));
        }
        let mut map = Map::new(self.name, MapDef::new(MapType(0), 0, 0, 0));
        let def = &mut map.def;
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
                "values" => def.value_size = 4,
                "pinning" | "numa_node" => {}
                other => return Err(self.error(format!("there is no map attribute `{other}`"))),
            }
        }
        def.key_size = self.size("key", def.key_size, map.key_type)?;
        def.value_size = self.size("value", def.value_size, map.value_type)?;
        if let Some(value) = map.value_type {
            def.special = special::find(self.btf, [(0, value)])?;
        }
        if def.map_type == MapType(0) {
            return Err(self.error("it has no `type`"));
        }
        map.fields = Map::new("", map.def.clone()).fields;
        Ok(map)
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
