//! The table that the loader reads: `struct kops_table` and its parts, in `loader/table.h`.

use kopsc_platform::{Import, MapDef, MapType, Special, helpers};
use object::write::SectionId;
use object::{SectionKind, SymbolScope};

use super::{Description, ModuleHeap, entries, words};
use crate::HeapKind;
use crate::write::Writer;

const VERSION: u32 = 1;
const IMPORT_BYTES: u64 = 32;
/// For a lock's offset or a map's index.
const NONE: u32 = u32::MAX;
/// `enum kops_on_cancel`.
const STOP: u32 = 1;
const CONTINUE: u32 = 2;

/// Where an import's cell or static-call key lies in the section of imports.
pub(super) fn slot(index: usize) -> u64 {
    index as u64 * IMPORT_BYTES + 16
}

/// Returns the sections of the table's head and of its imports.
pub(super) fn write(writer: &mut Writer, description: &Description) -> (SectionId, SectionId) {
    let Description { programs, maps, heap, imports, .. } = description;
    let counts = [programs.len(), maps.len(), imports.len()].map(|count| count as u32);
    let head = [VERSION, counts[0], counts[1], counts[2], 0, 0, 0, 0, 0, 0];
    let head = [&head[..], &heap.as_ref().map_or([0; 12], heap_row)].concat();
    let program_rows = programs.iter().enumerate().flat_map(|(index, program)| {
        let hook = program.hook;
        let (program_type, attach) = (hook.program_type as u32, hook.attach_type());
        let on_cancel = if hook.stops_when_cancelled() { STOP } else { CONTINUE };
        [entries::btf_id(index), program_type, attach, program.flags(), on_cancel]
    });
    let map_rows = maps.iter().flat_map(|map| map_row(&map.def));
    let import_rows = imports.iter().flat_map(|&import| import_row(import, description));
    let mut add = |name, kind, rows: Vec<u32>| writer.section(name, kind, &words(&rows), 8);
    let head = add(".kops.table", SectionKind::ReadOnlyData, head);
    let parts = [
        add(".kops.programs", SectionKind::ReadOnlyData, program_rows.collect()),
        add(".kops.maps", SectionKind::ReadOnlyData, map_rows.collect()),
        add(".kops.imports", SectionKind::Data, import_rows.collect()),
    ];
    for (offset, part) in [16, 24, 32].into_iter().zip(parts) {
        writer.pointer((head, offset), (part, 0));
    }
    for (index, import) in imports.iter().enumerate() {
        writer.define(&import.to_string(), (parts[2], slot(index)), 16, SymbolScope::Compilation);
    }
    (head, parts[2])
}

fn heap_row(heap: &ModuleHeap) -> [u32; 12] {
    let kind = if heap.kind == HeapKind::Kflex { 1 } else { 2 };
    let (which, usable, fixed) = (kind | u64::from(heap.map.0) << 32, heap.usable(), &heap.fixed);
    let fields = [which, heap.base, usable.start, usable.end, fixed.start, fixed.end];
    std::array::from_fn(|half| (fields[half / 2] >> (half % 2 * 32)) as u32)
}

/// The map as the kernel holds it once it is created.
fn map_row(def: &MapDef) -> [u32; 10] {
    /// `BPF_F_RDONLY` and `BPF_F_WRONLY`, which belong to a descriptor.
    const DESCRIPTOR_FLAGS: u32 = 3 << 3;
    let mut flags = def.flags & !DESCRIPTOR_FLAGS;
    if !def.is_writable() {
        flags |= MapDef::READ_ONLY;
    }
    let lock = if let Special::Lock(offset) = def.special { offset } else { NONE };
    let any_size = def.map_type == MapType::PERF_EVENT_ARRAY && def.max_entries == 0;
    let (extra_low, extra_high) = (def.extra as u32, (def.extra >> 32) as u32);
    let MapDef { map_type: MapType(map_type), key_size, value_size, max_entries, .. } = *def;
    let leeway = any_size.into();
    [map_type, key_size, value_size, max_entries, flags, lock, extra_low, extra_high, leeway, 0]
}

fn import_row(import: Import, description: &Description) -> [u32; 8] {
    let program_type = description.program_type();
    let (kind, map, number) = match import {
        Import::Map(map) => (1, map.0, 0),
        Import::Storage(map) => (2, map.0, 0),
        Import::Function(_) | Import::Symbol(_) | Import::Aux(_) | Import::Meta(_) => (0, NONE, 0),
        Import::Helper(_, helper) => (3, NONE, helper.0),
        Import::MapOp(map, op) => {
            let helper = helpers::native().find(|helper| helper.map_op == Some(op));
            (4, map.0, helper.map_or(0, |helper| helper.id.0))
        }
        Import::Control(program) => (5, NONE, program),
        Import::Service(service) => (6, NONE, service as u32),
        Import::Export(_) | Import::Pad(_) => unreachable!("`{import}` is linked, and has no row"),
    };
    [kind, map, number, program_type as u32, 0, 0, 0, 0]
}
