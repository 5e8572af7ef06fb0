//! A [`Job`] as it goes to another process.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use kopsc_elf::{Entry, FaultSite, Heap, HeapKind, Map, MapData, Native, Object, Program};
use kopsc_isa::MapId;
use kopsc_platform::stub::Needs;
use kopsc_platform::{Import, Layouts, MapDef};
use serde::{Deserialize, Serialize};

use crate::{Hex, Job, Member, Outcome, Setup};

/// A map's first bytes, and whether they are frozen.
type Contents = (Hex, bool);

/// What a run needs of a [`Map`].
#[derive(Serialize, Deserialize)]
struct Shape {
    name: String,
    def: MapDef,
    data: Option<Contents>,
    inner: Option<MapId>,
    /// Each is a map's number, or else a program's name.
    entries: Vec<(u32, Result<MapId, String>)>,
}

impl From<&Map> for Shape {
    fn from(map: &Map) -> Self {
        let entries = map.entries.iter().map(|(key, entry)| match entry {
            Entry::Map(id) => (*key, Ok(*id)),
            Entry::Program(name) => (*key, Err(name.clone())),
        });
        Self {
            name: map.name.clone(),
            def: map.def.clone(),
            data: map.data.as_ref().map(|data| (Hex(data.bytes.clone()), data.frozen)),
            inner: map.inner,
            entries: entries.collect(),
        }
    }
}

impl From<Shape> for Map {
    fn from(Shape { name, def, data, inner, entries }: Shape) -> Self {
        let data =
            data.map(|(bytes, frozen)| MapData { bytes: bytes.0, frozen, ..MapData::default() });
        let entry =
            |(key, it): (u32, Result<_, _>)| (key, it.map_or_else(Entry::Program, Entry::Map));
        Self {
            data,
            inner,
            entries: entries.into_iter().map(entry).collect(),
            ..Self::new(&name, def)
        }
    }
}

/// What a run needs of a [`Heap`].
#[derive(Serialize, Deserialize)]
struct Layout {
    map: u32,
    is_arena: bool,
    size: u64,
    address: u64,
    base: u64,
    contents: Vec<(u64, Hex)>,
    fixed: Range<u64>,
    locks: Vec<(u64, u64, u64)>,
}

impl From<Heap> for Layout {
    fn from(heap: Heap) -> Self {
        let Heap { map, kind, size, address, base, contents, fixed, locks, .. } = heap;
        let contents = contents.into_iter().map(|(offset, bytes)| (offset, Hex(bytes))).collect();
        let (map, is_arena) = (map.0, kind == HeapKind::Arena);
        Self { map, is_arena, size, address, base, contents, fixed, locks }
    }
}

impl From<Layout> for Heap {
    fn from(layout: Layout) -> Self {
        let Layout { map, is_arena, size, address, base, contents, fixed, locks } = layout;
        let contents = contents.into_iter().map(|(offset, bytes)| (offset, bytes.0)).collect();
        let (map, kind) = (MapId(map), if is_arena { HeapKind::Arena } else { HeapKind::Kflex });
        Self { map, kind, size, address, base, contents, fixed, globals: Vec::new(), locks }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    maps: Vec<Shape>,
    heap: Option<Layout>,
    allows_open_loops: bool,
    /// The name of each program, and that of a section with its hook.
    programs: Vec<(String, String)>,
    stubs: Vec<Needs>,
    /// A relocatable object.
    code: Hex,
    imports: Vec<Import>,
    /// The program of each symbol that is an entry.
    entries: HashMap<String, String>,
    /// The offset and the fixup of each exception entry.
    faults: Vec<(u32, u32)>,
    layouts: Layouts,
    setup: Setup,
    members: Vec<Member>,
}

impl From<Job<'_>> for Request {
    fn from(Job { setup, object, native, layouts, members }: Job) -> Self {
        let program =
            |it: &Program| (it.name.clone(), it.hook.map_or(String::new(), |it| it.to_string()));
        let entries =
            native.functions.iter().filter_map(|it| Some((it.name.clone(), it.entry_of.clone()?)));
        Self {
            heap: object.heap.clone().map(Layout::from),
            allows_open_loops: object.allows_open_loops,
            maps: object.maps.values().iter().map(Shape::from).collect(),
            code: Hex(kopsc_elf::write_object(native)),
            imports: native.imports(),
            entries: entries.collect(),
            programs: object.programs.iter().map(program).collect(),
            stubs: native.stubs.clone(),
            faults: native.faults.iter().map(|site| (site.offset, site.fixup)).collect(),
            layouts: layouts.clone(),
            setup: setup.clone(),
            members: members.into(),
        }
    }
}

impl Request {
    /// # Safety
    ///
    /// As for [`Job::run`].
    pub unsafe fn run(self) -> Result<Vec<Vec<Outcome>>> {
        let mut object = Object {
            maps: self.maps.into_iter().map(Map::from).collect(),
            heap: self.heap.map(Heap::from),
            allows_open_loops: self.allows_open_loops,
            ..Object::default()
        };
        for (name, section) in self.programs {
            let mut program = Program { name, ..Program::default() };
            program.set_type(&section);
            object.programs.push(program);
        }
        let mut native = Native::from_object(&self.code.0, self.imports, &self.entries)?;
        native.stubs = self.stubs;
        native.faults =
            self.faults.iter().map(|&(offset, fixup)| FaultSite { offset, fixup }).collect();
        let (setup, layouts, members) = (&self.setup, &self.layouts, &self.members);
        // SAFETY: this function's contract.
        unsafe { Job { setup, object: &object, native: &native, layouts, members }.run() }
    }
}
