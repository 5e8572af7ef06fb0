//! The first contents of a module's data and heap, with the values that the user has set.

use kopsc_elf::{Global, GlobalError, Module, encode_global};
use kopsc_isa::MapId;

use super::LoadError;

/// A new first value for a variable.
pub struct Change {
    pub name: String,
    pub map: MapId,
    pub offset: usize,
    pub bytes: Vec<u8>,
}

/// A constant is part of the code, and can only be given the value that it has.
pub fn changes(module: &Module, values: &[(String, i128)]) -> Result<Vec<Change>, LoadError> {
    let (maps, heap) = (&module.description.maps, &module.description.heap);
    let in_heap = heap.iter().flat_map(|heap| heap.globals.iter().map(|it| (heap.map, it)));
    let in_data =
        (0..).zip(maps).flat_map(|(id, map)| map.variables.iter().map(move |it| (MapId(id), it)));
    let all: Vec<(MapId, &Global)> = in_heap.chain(in_data).collect();
    let mut changes = Vec::new();
    for (name, value) in values {
        let found = all.iter().find(|(_, global)| global.name == *name);
        let &(map, global) = found.ok_or_else(|| GlobalError::Missing(name.clone()))?;
        let bytes = encode_global(name, global.size, *value)?;
        let change = Change { name: name.clone(), map, offset: global.offset as usize, bytes };
        if maps[map.0 as usize].def.is_writable() {
            changes.push(change);
        } else if !first_value(module, map, &[])
            .get(change.offset..)
            .is_some_and(|it| it.starts_with(&change.bytes))
        {
            return Err(LoadError::Folded(name.clone()));
        }
    }
    Ok(changes)
}

/// The value of a section of global data.
pub fn first_value(module: &Module, id: MapId, changes: &[Change]) -> Vec<u8> {
    let map = &module.description.maps[id.0 as usize];
    let mut value =
        module.contents(map).map_or_else(|| vec![0; map.def.value_size as usize], Into::into);
    for Change { offset, bytes, .. } in changes.iter().filter(|change| change.map == id) {
        value.iter_mut().skip(*offset).zip(bytes).for_each(|(old, new)| *old = *new);
    }
    value
}
