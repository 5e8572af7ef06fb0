//! The table that the loader reads: `struct kops_table` and its parts, in `loader/table.h`.

use kopsc_isa::MapId;
use kopsc_platform::managed::MAX_FIELDS;
use kopsc_platform::{Attach, Import, MapDef, MapType, helpers};
use object::write::SectionId;
use object::{SectionKind, SymbolScope};

use super::{Description, ModuleError, ModuleHeap, ModuleMap, ModuleProgram, entries, words};
use crate::HeapKind;
use crate::write::Writer;

const VERSION: u32 = 1;
const IMPORT_BYTES: u64 = 32;
const PROGRAM_WORDS: usize = 14;
/// For the index of a map.
const NONE: u32 = u32::MAX;
/// `enum kops_on_cancel`.
const STOP: u32 = 1;
const CONTINUE: u32 = 2;

/// Where an import's cell or static-call key lies in the section of imports.
pub(super) fn slot(index: usize) -> u64 {
    index as u64 * IMPORT_BYTES + 16
}

/// Returns the sections of the table's head and of its imports.
pub(super) fn write(
    writer: &mut Writer,
    description: &Description,
) -> Result<(SectionId, SectionId), ModuleError> {
    let Description { programs, maps, heap, imports, .. } = description;
    let counts = [programs.len(), maps.len(), imports.len()].map(|count| count as u32);
    let head = [VERSION, counts[0], counts[1], counts[2], 0, 0, 0, 0, 0, 0];
    let head = [&head[..], &heap.as_ref().map_or([0; 14], heap_row)].concat();
    let map_rows = maps.iter().flat_map(map_row);
    let import_rows = imports.iter().flat_map(|&import| import_row(import, maps));
    let programs = write_programs(writer, description)?;
    let mut add = |name, kind, rows: Vec<u32>| writer.section(name, kind, &words(&rows), 8);
    let head = add(".kops.table", SectionKind::ReadOnlyData, head);
    let parts = [
        programs,
        add(".kops.maps", SectionKind::ReadOnlyData, map_rows.collect()),
        add(".kops.imports", SectionKind::Data, import_rows.collect()),
    ];
    for (offset, part) in [16, 24, 32].into_iter().zip(parts) {
        writer.pointer((head, offset), (part, 0));
    }
    for (index, import) in imports.iter().enumerate() {
        writer.define(&import.to_string(), (parts[2], slot(index)), 16, SymbolScope::Compilation);
    }
    Ok((head, parts[2]))
}

/// The rows, and the stub and the target's name that each starts by pointing to.
fn write_programs(writer: &mut Writer, module: &Description) -> Result<SectionId, ModuleError> {
    let (mut rows, mut stubs, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for (index, program) in module.programs.iter().enumerate() {
        let too_many = || ModuleError::TooManyTailCalls(program.name.clone());
        let stub = module.stub(program).ok_or_else(too_many)?;
        let code = stubs.len() as u64;
        stubs.extend(stub.iter().flat_map(|slot| slot.to_le_bytes()));
        starts.push([code, stubs.len() as u64]);
        stubs.extend(target_name(program).bytes().chain([0]));
        stubs.resize(stubs.len().next_multiple_of(8), 0);
        rows.extend(program_row(index, program, stub.len() as u32, module));
    }
    let rows = writer.section(".kops.programs", SectionKind::ReadOnlyData, &words(&rows), 8);
    let stubs = writer.section(".kops.stubs", SectionKind::ReadOnlyData, &stubs, 8);
    for (row, [code, target]) in (0..).step_by(4 * PROGRAM_WORDS).zip(starts) {
        writer.pointer((rows, row), (stubs, code));
        writer.pointer((rows, row + 8), (stubs, target));
    }
    Ok(rows)
}

/// The `attach_func_name` that the kernel gives its stub.
fn target_name(program: &ModuleProgram) -> String {
    match program.hook.attach {
        Attach::TraceRawTp => program.target.clone(),
        _ => program.target_type().unwrap_or_default(),
    }
}

fn program_row(
    index: usize,
    program: &ModuleProgram,
    stub_length: u32,
    module: &Description,
) -> [u32; PROGRAM_WORDS] {
    let ModuleProgram { hook, needs, .. } = program;
    let ends = needs.context.iter().map(|access| access.offset.saturating_add(access.bytes));
    #[rustfmt::skip]
    let row = [
        0, 0, 0, 0, stub_length, entries::btf_id(index),
        hook.program_type.of_stub() as u32, hook.attach_type(), program.flags(),
        if hook.stops_when_cancelled() { STOP } else { CONTINUE },
        traits(program, module),
        ends.max().unwrap_or(0), needs.buffer_bytes, needs.key_bytes,
    ];
    row
}

/// The bits of `enum kops_trait`.
fn traits(program: &ModuleProgram, module: &Description) -> u32 {
    /// Where `struct __sk_buff` has its `cb`.
    const CB: std::ops::Range<u32> = 48..68;
    let ModuleProgram { hook, needs, imports, .. } = program;
    let calls = |name| helpers::by_name(name).is_some_and(|id| needs.helpers.contains(&id));
    let touches_cb = needs.context.iter().any(|access| CB.contains(&access.offset));
    let starts_work = |&at: &usize| matches!(module.imports[at], Import::Function(function) if function.name() == "bpf_wq_set_callback_impl");
    let traits = [
        touches_cb && hook.context().name == "__sk_buff",
        calls("get_route_realm"),
        calls("override_return"),
        calls("get_stack") || calls("get_stackid"),
        calls("get_func_ip"),
        // Only there may it report congestion.
        hook.attach == Attach::CgroupInetEgress,
        imports.iter().any(starts_work),
    ];
    (0..).zip(traits).map(|(bit, is_set)| u32::from(is_set) << bit).sum()
}

fn heap_row(heap: &ModuleHeap) -> [u32; 14] {
    let kind = if heap.kind == HeapKind::Kflex { 1 } else { 2 };
    let (map, usable, fixed) = (heap.map.0.into(), heap.usable(), &heap.fixed);
    let fields = [map, kind, heap.base, usable.start, usable.end, fixed.start, fixed.end];
    std::array::from_fn(|half| (fields[half / 2] >> (half % 2 * 32)) as u32)
}

fn map_row(map: &ModuleMap) -> Vec<u32> {
    let MapDef {
        map_type: MapType(map_type), key_size, value_size, max_entries, flags, extra, ..
    } = map.as_held();
    let mut row = vec![map_type, key_size, value_size, max_entries, flags];
    let inner = map.inner.map_or(NONE, |inner| inner.0);
    row.extend([map.has_any_size().into(), inner, map.fields.len() as u32]);
    row.extend([extra as u32, (extra >> 32) as u32]);
    let fields = map.fields.iter().copied().chain(std::iter::repeat((0, 0)));
    row.extend(fields.take(MAX_FIELDS).flat_map(<[u32; 2]>::from));
    row
}

fn import_row(import: Import, maps: &[ModuleMap]) -> [u32; 8] {
    let outer = |map: MapId| maps.iter().position(|outer| outer.inner == Some(map));
    let (kind, map, program, number) = match import {
        Import::Map(map) => (1, map.0, 0, 0),
        Import::Storage(map) => (2, map.0, 0, 0),
        Import::Helper(program, helper) => (3, NONE, program, helper.0),
        Import::MapOp(map, op) => match outer(map) {
            None => (4, map.0, 0, op as u32),
            Some(outer) => (7, outer as u32, 0, op as u32),
        },
        Import::Control(program) => (5, NONE, program, 0),
        Import::Service(service) => (6, NONE, 0, service as u32),
        Import::Function(_) => (8, NONE, 0, 0),
        Import::Symbol(_) | Import::StubId(_) | Import::Hot => (9, NONE, 0, 0),
        Import::Aux(program) => (10, NONE, program, 0),
        Import::Meta(ty) => (11, NONE, 0, ty.0),
        Import::Export(_) | Import::Pad(_) => unreachable!("`{import}` is linked, and has no row"),
    };
    [kind, map, program, number, 0, 0, 0, 0]
}
