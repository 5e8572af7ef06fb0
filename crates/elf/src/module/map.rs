//! What a module says of each map.

use std::ops::Range;

use kopsc_btf::TypeId;
use kopsc_isa::MapId;
use kopsc_platform::managed::{FieldKind, Graph, KptrKind};
use kopsc_platform::{MapDef, MapType};
use serde::{Deserialize, Serialize};

use super::map_types::MapTypes;
use crate::{Entry, Global, Map};

/// A map of a module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleMap {
    /// The variable's or the section's name.
    pub name: String,
    /// The map to create.
    pub def: MapDef,
    /// The type of its keys in [`Module::btf`](super::Module::btf).
    pub key_type: Option<TypeId>,
    /// The type of its values there.
    pub value_type: Option<TypeId>,
    /// The offset of each field that the kernel manages, and its `enum btf_field_type`.
    pub fields: Vec<(u32, u32)>,
    /// Where its first value lies in the module's data, unless that is all zero.
    pub(super) contents: Option<Range<usize>>,
    /// Whether its contents must never change.
    pub frozen: bool,
    /// The variables of a section of global data.
    pub variables: Vec<Global>,
    /// The template of the maps in it.
    pub inner: Option<MapId>,
    /// Whether it is only such a template.
    pub is_template: bool,
    /// The maps or programs that it holds from the start, by their keys.
    pub entries: Vec<(u32, Entry)>,
    /// Whether libbpf would pin it by its name.
    pub is_pinned: bool,
}

impl ModuleMap {
    pub(super) fn describe(map: &Map, types: &MapTypes, data: &mut Vec<u8>) -> Self {
        const PAGE: u32 = 4096;
        let mut def = map.def.clone();
        // As libbpf does, since the kernel takes no other sizes.
        if matches!(def.map_type, MapType::RINGBUF | MapType::USER_RINGBUF) && def.max_entries > 0 {
            let size = def.max_entries.max(PAGE).checked_next_power_of_two();
            def.max_entries = size.unwrap_or(def.max_entries);
        }
        let bytes = map.data.as_ref().map(|data| &data.bytes);
        let contents = bytes.filter(|bytes| bytes.iter().any(|&byte| byte != 0)).map(|bytes| {
            data.extend(bytes);
            data.len() - bytes.len()..data.len()
        });
        let section_type = bytes.and(types.sections.get(&map.name).copied());
        // No program that names a map with unfit fields is accepted, so that gets none.
        let fields = map.fields.iter().flatten();
        Self {
            name: map.name.clone(),
            def,
            key_type: map.key_type,
            value_type: section_type.or(map.value_type).filter(|_| map.fields.is_ok()),
            fields: fields.map(|field| (field.offset, field_type(field.kind))).collect(),
            contents,
            frozen: map.constants().is_some(),
            variables: map.data.iter().flat_map(|data| &data.globals).cloned().collect(),
            inner: map.inner,
            is_template: map.is_template,
            entries: map.entries.clone(),
            is_pinned: map.is_pinned,
        }
    }

    /// Its definition as the kernel holds it once it is created.
    pub fn as_held(&self) -> MapDef {
        /// `BPF_F_RDONLY` and `BPF_F_WRONLY`, which belong to a descriptor.
        const DESCRIPTOR_FLAGS: u32 = 3 << 3;
        let read_only = if self.def.is_writable() { 0 } else { MapDef::READ_ONLY };
        // An outer map does not record this of its template.
        let extra = if self.is_template { 0 } else { self.def.extra };
        MapDef { flags: self.def.flags & !DESCRIPTOR_FLAGS | read_only, extra, ..self.def.clone() }
    }

    /// Whether its number of entries depends on the machine, or differs among the maps that it is
    /// the template of.
    pub fn has_any_size(&self) -> bool {
        const NO_COMMON_LRU: u32 = 1 << 1;
        const INNER_MAP: u32 = 1 << 12;
        let MapDef { map_type, flags, max_entries, .. } = self.def;
        match map_type {
            MapType::PERF_EVENT_ARRAY => max_entries == 0,
            MapType::LRU_HASH | MapType::LRU_PERCPU_HASH if flags & NO_COMMON_LRU != 0 => true,
            MapType::ARRAY | MapType::PERCPU_ARRAY => self.is_template && flags & INNER_MAP != 0,
            _ => self.is_template,
        }
    }

    /// Whether its values hold kptrs, lists or trees.
    pub fn has_pointers(&self) -> bool {
        let plain = [FieldKind::Lock, FieldKind::Timer, FieldKind::Workqueue, FieldKind::Refcount];
        self.fields.iter().any(|(_, other)| !plain.map(field_type).contains(other))
    }

    /// Whether its values hold timers or work items, each of which holds the program that armed it.
    pub fn has_timers(&self) -> bool {
        let types = [FieldKind::Timer, FieldKind::Workqueue].map(field_type);
        self.fields.iter().any(|(_, field_type)| types.contains(field_type))
    }
}

fn field_type(kind: FieldKind) -> u32 {
    1 << match kind {
        FieldKind::Lock => 0,
        FieldKind::Timer => 1,
        FieldKind::Kptr { kind: KptrKind::Unreferenced, .. } => 2,
        FieldKind::Kptr { kind: KptrKind::Referenced, .. } => 3,
        FieldKind::Kptr { kind: KptrKind::PerCpu, .. } => 4,
        FieldKind::Root { graph: Graph::List, .. } => 5,
        FieldKind::Node(Graph::List) => 6,
        FieldKind::Root { graph: Graph::Tree, .. } => 7,
        FieldKind::Node(Graph::Tree) => 8,
        FieldKind::Refcount => 9,
        FieldKind::Workqueue => 10,
    }
}
