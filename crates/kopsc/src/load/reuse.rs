//! Whether a map that exists can stand for one that a module's programs were verified with.
//!
//! The loader compares shapes again, and the offsets of special fields. What those fields point to,
//! and the values of constants, are compared only here.

use std::io;

use kopsc_btf::{Btf, Kind, TypeId};
use kopsc_elf::{Module, ModuleHeap, ModuleMap};
use kopsc_isa::MapId;
use kopsc_platform::managed::{self, Field, FieldKind};

use super::bpf::{self, Map};
use super::globals;

/// Why it cannot, if so. `kernel` has the running kernel's types.
pub fn misfit(module: &Module, id: MapId, map: &Map, kernel: &Btf) -> io::Result<Option<String>> {
    let wanted = &module.description.maps[id.0 as usize];
    if let Some(difference) = other_shape(wanted, map) {
        return Ok(Some(difference));
    }
    if wanted.frozen && !(map.is_frozen()? && map.first()? == globals::first_value(module, id, &[]))
    {
        return Ok(Some(
            "the code has its own copy of these constants, and the map is not frozen with the same"
                .into(),
        ));
    }
    let inner = wanted.inner.map(|inner| &module.description.maps[inner.0 as usize]);
    if inner.is_some_and(ModuleMap::has_pointers) {
        return Ok(Some(
            "the kernel does not show what the fields of the maps in it point to".into(),
        ));
    }
    if wanted.has_pointers() {
        let outline = |btf: &[u8], ty| outline(&Btf::parse(btf).ok()?, ty?, kernel);
        let btf = bpf::Kind::Btf.by_id(map.btf_id)?.map(|btf| bpf::btf_data(&btf)).transpose()?;
        let own = outline(&module.btf, wanted.value_type);
        if own.is_none() || own != outline(&btf.unwrap_or_default(), Some(map.value_type)) {
            return Ok(Some("its kptrs, lists or trees hold other types".into()));
        }
    }
    Ok(None)
}

fn other_shape(wanted: &ModuleMap, map: &Map) -> Option<String> {
    let (want, has) = (wanted.as_held(), &map.def);
    let differs = |what, has: String, want: String| {
        (has != want).then(|| format!("its {what} is {has}, not {want}"))
    };
    let number = |what, has: u32, want: u32| differs(what, has.to_string(), want.to_string());
    let bits = |what, has: u64, want: u64| differs(what, format!("{has:#x}"), format!("{want:#x}"));
    differs("type", has.map_type.to_string(), want.map_type.to_string())
        .or_else(|| number("key_size", has.key_size, want.key_size))
        .or_else(|| number("value_size", has.value_size, want.value_size))
        .or_else(|| {
            number("max_entries", has.max_entries, want.max_entries)
                .filter(|_| !wanted.has_any_size())
        })
        .or_else(|| bits("map_flags", has.flags.into(), want.flags.into()))
        .or_else(|| bits("map_extra", has.extra, want.extra))
}

/// The managed fields of a value and of every struct that they lead to, with the sizes of those
/// structs, in a form that does not depend on the ids of types. The kernel's structs go by name.
fn outline(btf: &Btf, value: TypeId, kernel: &Btf) -> Option<Vec<String>> {
    let ty = btf.get(value).ok()?;
    let parts = match ty.kind {
        Kind::Section { .. } => {
            btf.variables(&ty).ok()?.iter().map(|it| (it.offset, it.id)).collect()
        }
        _ => vec![(0, value)],
    };
    // Only a kptr can lead there. What a list or a tree holds is the object's, whatever its name.
    let is_kernels = |ty| btf.resolve(ty).is_ok_and(|ty| kernel.find_struct(ty.name).is_some());
    let (mut lines, mut reached) = (Vec::new(), Vec::new());
    let mut fields = managed::fields(btf, parts).ok()?;
    for next in 0.. {
        for Field { offset, kind, .. } in fields {
            let (target, node) = match kind {
                FieldKind::Root { element, node_offset, .. } => {
                    (Some((element, false)), node_offset)
                }
                FieldKind::Kptr { pointee, .. } => (Some((pointee, is_kernels(pointee))), 0),
                _ => (None, 0),
            };
            reached.extend(target.filter(|target| !reached.contains(target)));
            let target = reached.iter().position(|&other| Some(other) == target);
            lines.push(format!("{offset} {} {node} {target:?}", kind.name()));
        }
        let Some(&(object, is_kernels)) = reached.get(next) else { break };
        let name = btf.resolve(object).ok()?.name;
        lines.push(format!("{name} {:?}", btf.size_of(object).ok().filter(|_| !is_kernels)));
        fields = if is_kernels { Vec::new() } else { managed::object_fields(btf, object).ok()? };
    }
    Some(lines)
}

/// Why code for the heap `new` would misread what is in the heap `old`, if so.
pub fn heap_misfit(old: &ModuleHeap, new: &ModuleHeap) -> Option<String> {
    let place = |heap: &ModuleHeap| (heap.kind, heap.size, heap.address, heap.base);
    if place(old) != place(new) {
        return Some("its kind, size or address has changed".into());
    }
    let has_grown = || (old.fixed != new.fixed).then(|| "its variables take other pages".into());
    moved_variable(&old.globals, &new.globals).or_else(has_grown)
}

/// Says which variable of a heap or a section is not where it was.
pub fn moved_variable(old: &[kopsc_elf::Global], new: &[kopsc_elf::Global]) -> Option<String> {
    let added = new.iter().find(|it| !old.contains(it));
    let changed = added.or_else(|| old.iter().find(|it| !new.contains(it)))?;
    let is_in = |all: &[kopsc_elf::Global]| all.iter().any(|it| it.name == changed.name);
    let how = match (is_in(old), is_in(new)) {
        (true, true) => "has moved or changed its size",
        (true, false) => "is gone",
        (false, _) => "is new",
    };
    Some(format!("the variable `{}` {how}", changed.name))
}
