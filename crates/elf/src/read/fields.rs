//! The managed fields of a map's values, and which maps Linux lets have them (`map_check_btf`).

use kopsc_btf::{Btf, TypeId};
use kopsc_platform::managed::{self, Field, FieldKind};
use kopsc_platform::{MapDef, MapType};

use crate::Map;
use crate::map::describe;

/// Gives a map the fields of a value that is made of these parts, each an offset and a type.
pub(super) fn find(map: &mut Map, btf: &Btf, parts: impl IntoIterator<Item = (u32, TypeId)>) {
    let fields = managed::fields(btf, parts).map_err(|error| error.to_string());
    map.set_fields(fields.and_then(|mut fields| {
        // In a map, a node is plain data.
        fields.retain(|field| !matches!(field.kind, FieldKind::Node(_)));
        fields.iter().try_for_each(|field| check(&map.def, field))?;
        Ok(fields)
    }));
}

fn check(def: &MapDef, field: &Field) -> Result<(), String> {
    use MapType as T;
    let is_plain = matches!(def.map_type, T::HASH | T::ARRAY);
    let is_local_storage = matches!(
        def.map_type,
        T::SK_STORAGE | T::INODE_STORAGE | T::TASK_STORAGE | T::CGRP_STORAGE
    );
    let is_per_cpu = matches!(def.map_type, T::PERCPU_HASH | T::LRU_PERCPU_HASH | T::PERCPU_ARRAY);
    let is_allowed = match field.kind {
        FieldKind::Lock => is_plain || is_local_storage || def.map_type == T::CGROUP_STORAGE,
        FieldKind::Timer | FieldKind::Workqueue | FieldKind::Root { .. } | FieldKind::Node(_) => {
            is_plain || def.map_type == T::LRU_HASH
        }
        FieldKind::Kptr { .. } | FieldKind::Refcount => {
            is_plain || is_local_storage || is_per_cpu || def.map_type == T::LRU_HASH
        }
    };
    let what = describe(field.kind);
    if !is_allowed {
        Err(format!("the values of a {} cannot hold {what}", def.map_type))
    } else if def.flags & (MapDef::READ_ONLY | MapDef::WRITE_ONLY) != 0 {
        Err(format!("values that programs cannot both read and write cannot hold {what}"))
    } else if field.offset.checked_add(field.size).is_none_or(|end| end > def.value_size) {
        Err(format!("{what} lies outside the value"))
    } else {
        Ok(())
    }
}
