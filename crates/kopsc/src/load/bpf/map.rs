//! Maps.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use kopsc_btf::TypeId;
use kopsc_platform::{MapDef, MapType};

use super::{Kind, absent_is_none, bpf, get_info, open, plain, raw, short_name};

const MAP_CREATE: i32 = 0;
const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const MAP_FREEZE: i32 = 22;
const PROG_BIND_MAP: i32 = 35;

/// The BTF of a map, and the types of its keys and values.
pub type MapTypes<'a> = (&'a OwnedFd, TypeId, TypeId);

/// A map, as the kernel describes it.
pub struct Map {
    pub fd: OwnedFd,
    pub id: u32,
    /// Without its special fields.
    pub def: MapDef,
    /// The id of its BTF, or 0.
    pub btf_id: u32,
    pub value_type: TypeId,
}

impl Map {
    pub fn create(
        name: &str,
        def: &MapDef,
        types: Option<MapTypes>,
        inner: Option<&Self>,
    ) -> io::Result<Self> {
        #[derive(Default)]
        #[repr(C)]
        struct Attr {
            shape: [u32; 5],
            inner_map_and_node: [u32; 2],
            name: [u8; 16],
            ifindex: u32,
            types: [u32; 3],
            vmlinux_type: u32,
            extra: u64,
        }
        let mut attr = Attr {
            shape: [def.map_type.0, def.key_size, def.value_size, def.max_entries, def.flags],
            inner_map_and_node: [inner.map_or(0, |inner| raw(&inner.fd)), 0],
            name: short_name(name),
            types: types.map_or([0; 3], |(btf, key, value)| [raw(btf), key.0, value.0]),
            extra: def.extra,
            ..Attr::default()
        };
        // SAFETY: there is no address in `attr`.
        Self::new(unsafe { open(MAP_CREATE, &mut attr)? })
    }

    /// The map that is pinned at a path, if anything is.
    pub fn pinned(path: &Path) -> io::Result<Option<Self>> {
        let check = |fd| match Kind::Map.is_of(&fd)? {
            true => Self::new(fd),
            false => Err(io::Error::other("what is pinned there is not a map")),
        };
        super::pinned(path)?.map(check).transpose()
    }

    pub fn by_id(id: u32) -> io::Result<Option<Self>> {
        Kind::Map.by_id(id)?.map(Self::new).transpose()
    }

    fn new(fd: OwnedFd) -> io::Result<Self> {
        #[derive(Default)]
        #[repr(C)]
        struct Info {
            shape: [u32; 6],
            name_and_device: [u64; 5],
            types: [u32; 4],
            extra: u64,
        }
        let mut info = Info::default();
        // SAFETY: it is a map, and for one the kernel follows no address.
        unsafe { get_info(&fd, &mut info)? };
        let ([map_type, id, key_size, value_size, max_entries, flags], extra) =
            (info.shape, info.extra);
        let def = MapDef::new(MapType(map_type), key_size, value_size, max_entries);
        let [btf_id, _, value_type, _] = info.types;
        Ok(Self {
            fd,
            id,
            def: MapDef { flags, extra, ..def },
            btf_id,
            value_type: TypeId(value_type),
        })
    }

    /// Per-CPU maps take larger values than their definitions say, and so are left out.
    fn access(&self, command: i32, key: u32, value: &mut [u8]) -> io::Result<()> {
        use MapType as M;
        let MapDef { map_type, key_size, value_size, .. } = self.def;
        let is_plain =
            matches!(map_type, M::ARRAY | M::PROG_ARRAY | M::ARRAY_OF_MAPS | M::HASH_OF_MAPS);
        let deletes = command == MAP_DELETE_ELEM;
        if !is_plain || key_size != 4 || !deletes && value.len() != value_size as usize {
            return Err(io::Error::other("its keys do not have 4 bytes, or its values are others"));
        }
        let value = if deletes { 0 } else { value.as_mut_ptr() as u64 };
        // SAFETY: the key and the value have the sizes that the kernel has given for them.
        unsafe { bpf(command, &mut [raw(&self.fd).into(), &raw const key as u64, value]).map(drop) }
    }

    /// The first value of a plain array.
    pub fn first(&self) -> io::Result<Vec<u8>> {
        let mut value = vec![0; self.def.value_size as usize];
        self.access(MAP_LOOKUP_ELEM, 0, &mut value).map(|()| value)
    }

    pub fn set_first(&self, mut value: Vec<u8>) -> io::Result<()> {
        self.access(MAP_UPDATE_ELEM, 0, &mut value)
    }

    /// The id of the program or map that it holds under a key.
    pub fn slot(&self, key: u32) -> io::Result<Option<u32>> {
        let mut id = [0; 4];
        Ok(absent_is_none(self.access(MAP_LOOKUP_ELEM, key, &mut id))?
            .map(|()| u32::from_ne_bytes(id)))
    }

    pub fn set_slot(&self, key: u32, held: Option<&OwnedFd>) -> io::Result<()> {
        match held {
            Some(fd) => self.access(MAP_UPDATE_ELEM, key, &mut raw(fd).to_ne_bytes()),
            None => absent_is_none(self.access(MAP_DELETE_ELEM, key, &mut [])).map(drop),
        }
    }

    pub fn freeze(&self) -> io::Result<()> {
        plain(MAP_FREEZE, [raw(&self.fd), 0, 0]).map(drop)
    }

    pub fn is_frozen(&self) -> io::Result<bool> {
        Ok(super::fact(&self.fd, "frozen")? != 0)
    }

    /// Lists the map among a program's.
    pub fn bind_to(&self, program: &OwnedFd) -> io::Result<()> {
        plain(PROG_BIND_MAP, [raw(program), raw(&self.fd), 0]).map(drop)
    }
}
