//! Makes a heap of an arena map, and gives each variable its offset.
//!
//! A `kflex_heap` starts, after the bytes that never get memory, with a header by which a process
//! finds its variables. Each field is a little-endian `u64`: the magic, the size, the address, the
//! base, the first free offset, and the number of variables. For each variable follow its offset,
//! its size and the offset of its name, and then come the names, each with a NUL.

use kopsc_isa::{IdVec, MapId};
use kopsc_platform::heap::{DEFAULT_ADDRESS, MAX_BYTES, PAGE_BYTES, UNUSED_BYTES};
use kopsc_platform::{MapDef, MapType};

use super::{Heap, HeapError, HeapKind, NO_USER_CONV};
use crate::{Global, Map};

/// The name of the map that `kflex_heap` declares.
pub(crate) const KFLEX_MAP: &str = "kflex_heap";

const MAGIC: [u8; 8] = *b"KFLEXHP1";
const HEADER_BYTES: u64 = 48;
const ENTRY_BYTES: u64 = 24;
/// Where the header has the address, and after it the base.
pub(super) const HEADER_ADDRESS: u64 = UNUSED_BYTES + 16;
/// No two sections share a cache line.
const SECTION_ALIGN: u64 = 64;
const MAX_ARENA_BYTES: u64 = 1 << 32;
/// `BPF_F_SEGV_ON_FAULT`.
const SEGV_ON_FAULT: u32 = 1 << 17;

/// A section that moves into the heap.
pub(crate) struct Part {
    /// Its first bytes. The rest is zero.
    pub bytes: Vec<u8>,
    pub size: u64,
    pub align: u64,
    /// Its variables, which lie inside it, by their offsets in it.
    pub globals: Vec<Global>,
}

impl Heap {
    /// The heap that one of these maps declares, with no variables yet.
    pub(crate) fn declared(
        maps: &mut IdVec<MapId, Map>,
        big_endian: bool,
    ) -> Result<Option<Self>, HeapError> {
        let is_arena = |map: &Map| map.def.map_type == MapType::ARENA && !map.is_template;
        let mut arenas = maps.iter().filter(|(_, map)| is_arena(map));
        let Some((id, Map { name, def, .. })) = arenas.next() else { return Ok(None) };
        if let Some((_, other)) = { arenas }.next() {
            return Err(HeapError::Several(name.clone(), other.name.clone()));
        }
        let kind = if name == KFLEX_MAP { HeapKind::Kflex } else { HeapKind::Arena };
        let size = u64::from(def.max_entries) * PAGE_BYTES;
        if big_endian {
            return Err(HeapError::BigEndian);
        } else if size == 0 {
            return Err(HeapError::Empty(name.clone()));
        } else if kind == HeapKind::Arena && size > MAX_ARENA_BYTES {
            return Err(HeapError::ArenaTooLarge(name.clone()));
        } else if size > MAX_BYTES {
            return Err(HeapError::TooLarge(size));
        } else if let Some(problem) = problem(def) {
            return Err(HeapError::BadArena { name: name.clone(), problem });
        }
        let address = if def.extra == 0 { DEFAULT_ADDRESS } else { def.extra };
        let (contents, globals, locks) = Default::default();
        let heap = Self {
            map: id,
            kind,
            size,
            address,
            base: address,
            contents,
            fixed: 0..0,
            globals,
            locks,
        };
        heap.check_address(address)?;
        maps[id].def.extra = address;
        Ok(Some(heap))
    }

    /// Lays sections out in order, and gives the offset of each.
    pub(crate) fn fill(&mut self, parts: Vec<Part>) -> Result<Vec<u64>, HeapError> {
        let names = parts.iter().flat_map(|part| &part.globals).map(|global| &global.name);
        let directory: u64 = names.map(|name| ENTRY_BYTES + name.len() as u64 + 1).sum();
        let (unused, header) = match self.kind {
            HeapKind::Kflex => (UNUSED_BYTES, HEADER_BYTES + directory),
            HeapKind::Arena => (0, 0),
        };
        let round_up = |at: u64, to| at.checked_next_multiple_of(to).unwrap_or(u64::MAX);
        let (mut starts, mut end) = (Vec::new(), unused + header);
        for part in &parts {
            let start = round_up(end, part.align.max(SECTION_ALIGN));
            starts.push(start);
            end = start.saturating_add(part.size);
        }
        self.fixed = unused..round_up(end, PAGE_BYTES);
        let needed = self.fixed.end.saturating_add(unused);
        if needed > self.size {
            return Err(HeapError::NoRoom { needed, size: self.size });
        }
        u32::try_from(end).map_err(|_| HeapError::TooManyGlobals)?;
        for (part, &start) in parts.into_iter().zip(&starts) {
            let moved = |global: Global| Global { offset: global.offset + start as u32, ..global };
            self.globals.extend(part.globals.into_iter().map(moved));
            if !part.bytes.is_empty() {
                self.contents.push((start, part.bytes));
            }
        }
        self.globals.sort_by_key(|global| global.offset);
        if self.kind == HeapKind::Kflex {
            self.contents.insert(0, (UNUSED_BYTES, self.header()));
        }
        Ok(starts)
    }

    fn header(&self) -> Vec<u8> {
        let count = self.globals.len() as u64;
        let magic = u64::from_le_bytes(MAGIC);
        let mut words = vec![magic, self.size, self.address, self.base, self.fixed.end, count];
        let mut names = Vec::new();
        for global in &self.globals {
            let name = UNUSED_BYTES + HEADER_BYTES + count * ENTRY_BYTES + names.len() as u64;
            words.extend([global.offset.into(), global.size.into(), name]);
            names.extend(global.name.bytes().chain([0]));
        }
        words.into_iter().flat_map(u64::to_le_bytes).chain(names).collect()
    }
}

/// Why Linux would not create an arena.
fn problem(def: &MapDef) -> Option<&'static str> {
    if def.key_size != 0 || def.value_size != 0 {
        Some("cannot have a key or a value")
    } else if def.flags & MapDef::MAPPABLE == 0 {
        Some("needs `__uint(map_flags, BPF_F_MMAPABLE)`")
    } else if def.flags & !(MapDef::MAPPABLE | SEGV_ON_FAULT | NO_USER_CONV) != 0 {
        Some(
            "can have no flags but `BPF_F_MMAPABLE`, `BPF_F_SEGV_ON_FAULT` and `BPF_F_NO_USER_CONV`",
        )
    } else {
        None
    }
}
