//! Whether a module's programs, maps, heap and symbols are an object's. Code names them only by number.

use kopsc_elf::{Extern, Heap, KernelSymbol, Map, Module, ModuleHeap, ModuleMap, Object};
use kopsc_platform::{MapDef, MapType};

/// The first that is not, as a sentence without a stop.
pub(super) fn difference(module: &[u8], object: &Object) -> Option<String> {
    let module = match Module::read(module) {
        Ok(module) => module,
        Err(error) => return Some(error.to_string()),
    };
    let own = &module.description;
    let counts = [
        ("programs", own.programs.len(), object.programs.len()),
        ("maps", own.maps.len(), object.maps.len()),
        ("symbols of the kernel", own.symbols.len(), object.externs.len()),
        ("heaps", own.heap.iter().len(), object.heap.iter().len()),
    ];
    if let Some((what, own, theirs)) = counts.into_iter().find(|row| row.1 != row.2) {
        return Some(format!("{what}: the module has {own}, and the object {theirs}"));
    }
    let programs = own.programs.iter().zip(&object.programs).map(|(own, it)| {
        let is_same = (&own.name, Some(own.hook), &own.target) == (&it.name, it.hook, &it.target);
        ("program", it.name.as_str(), is_same)
    });
    let maps = own.maps.iter().zip(object.maps.values());
    let maps = maps.map(|(own, it)| ("map", it.name.as_str(), is_same_map(&module, own, it)));
    let heaps = own.heap.iter().zip(&object.heap);
    let heaps = heaps.map(|(own, it)| {
        ("heap", object.maps[it.map].name.as_str(), is_same_heap(&module, own, it))
    });
    let symbols = own.symbols.iter().zip(object.externs.values());
    let symbols = symbols.map(|(own, it)| ("symbol", it.name(), is_same_symbol(own, it)));
    let (what, name, _) = programs.chain(maps).chain(heaps).chain(symbols).find(|row| !row.2)?;
    Some(format!("the {what} `{name}` is not the same in the module"))
}

/// A ring buffer may have been given a size that the kernel takes.
fn is_same_map(module: &Module, own: &ModuleMap, map: &Map) -> bool {
    let is_ring = matches!(map.def.map_type, MapType::RINGBUF | MapType::USER_RINGBUF);
    let max_entries = if is_ring { own.def.max_entries } else { map.def.max_entries };
    let is_set = |bytes: &&[u8]| bytes.iter().any(|&byte| byte != 0);
    let contents = map.data.as_ref().map(|data| data.bytes.as_slice());
    (&own.name, own.inner, &own.entries) == (&map.name, map.inner, &map.entries)
        && own.def == MapDef { max_entries, ..map.def.clone() }
        && own.frozen == map.constants().is_some()
        && module.contents(own).filter(is_set) == contents.filter(is_set)
}

/// A module has no list of the locks.
fn is_same_heap(module: &Module, own: &ModuleHeap, heap: &Heap) -> bool {
    let &Heap { map, kind, size, address, base, ref contents, ref fixed, ref globals, locks: _ } =
        heap;
    (own.map, own.kind, own.size, own.address, own.base) == (map, kind, size, address, base)
        && (&own.fixed, &own.globals) == (fixed, globals)
        && module.heap_contents().eq(contents.iter().map(|(offset, run)| (*offset, &run[..])))
}

fn is_same_symbol(own: &KernelSymbol, symbol: &Extern) -> bool {
    match (own, symbol) {
        (KernelSymbol::Function(own), Extern::Function(name))
        | (KernelSymbol::Variable(own), Extern::Variable { name, .. }) => own == name,
        (KernelSymbol::Address { name: own, is_weak: weak }, Extern::Address { name, is_weak }) => {
            (own, weak) == (name, is_weak)
        }
        _ => false,
    }
}
