//! The maps of an object.

use kopsc_btf::TypeId;
use kopsc_isa::MapId;
use kopsc_platform::managed::{Field, FieldKind};
use kopsc_platform::{MapDef, MapType, Special};
use serde::{Deserialize, Serialize};

/// A map, or a section of global data, which the kernel holds as an array of one value.
#[derive(Clone, Debug)]
pub struct Map {
    /// The variable's or the section's name.
    pub name: String,
    /// Its shape.
    pub def: MapDef,
    /// The type of its keys in [`Object::types`](crate::Object::types), if it was declared by type.
    pub key_type: Option<TypeId>,
    /// The type of its values there.
    pub value_type: Option<TypeId>,
    /// Its contents, if it is a section of global data.
    pub data: Option<MapData>,
    /// The shape of the maps in it, if it is a map of maps that declares one.
    pub inner: Option<MapId>,
    /// Whether it is only such a shape, and is never created.
    pub is_template: bool,
    /// The fields of its values that the kernel manages, ascending, or why Linux refuses them.
    pub fields: Result<Vec<Field>, String>,
    /// The first entries of a map of maps or of programs, by ascending key.
    pub entries: Vec<(u32, Entry)>,
    /// Whether its `pinning` is `LIBBPF_PIN_BY_NAME`.
    pub is_pinned: bool,
}

/// What a map of maps or of programs holds from the start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// Another map of the object.
    Map(MapId),
    /// The program with this name.
    Program(String),
}

/// A section of global data.
#[derive(Clone, Debug, Default)]
pub struct MapData {
    /// Its first contents, `value_size` bytes, in the object's byte order.
    pub bytes: Vec<u8>,
    /// Whether nothing can ever change it, so that its bytes are constants.
    pub frozen: bool,
    /// Its variables.
    pub globals: Vec<Global>,
    /// The offsets of the words that should start as addresses, and that nothing links, ascending.
    pub addresses: Vec<u64>,
}

/// A variable in a section of global data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Global {
    pub name: String,
    pub offset: u32,
    pub size: u32,
}

impl Map {
    /// A map that has no types and no first contents. Its fields are those of `def.special`.
    pub fn new(name: &str, def: MapDef) -> Self {
        let fields = match &def.special {
            Special::None => Ok(Vec::new()),
            &Special::Lock(offset) => {
                Ok(vec![Field { offset, size: Special::LOCK_SIZE, kind: FieldKind::Lock }])
            }
            Special::Unmodelled(what) => Err(format!("its values hold {what}")),
        };
        Self {
            name: name.into(),
            def,
            key_type: None,
            value_type: None,
            data: None,
            inner: None,
            is_template: false,
            fields,
            entries: Vec::new(),
            is_pinned: false,
        }
    }

    /// The map that holds a section of global data.
    pub(crate) fn of_data(name: &str, data: MapData) -> Self {
        let mut def = MapDef::new(MapType::ARRAY, 4, data.bytes.len() as u32, 1);
        def.flags = if data.frozen { MapDef::READ_ONLY } else { 0 };
        Self { data: Some(data), ..Self::new(name, def) }
    }

    /// Whether some of these bytes of its global data are part of an [address](MapData::addresses).
    pub fn has_address_in(&self, bytes: std::ops::Range<i128>) -> bool {
        let addresses = self.data.as_ref().map_or(&[][..], |data| &data.addresses);
        let first = addresses.partition_point(|&at| i128::from(at) + 8 <= bytes.start);
        addresses.get(first).is_some_and(|&at| i128::from(at) < bytes.end)
    }

    /// Its bytes, if they are constants. Native code carries its own copy of them.
    pub fn constants(&self) -> Option<&[u8]> {
        self.data.as_ref().filter(|data| data.frozen).map(|data| data.bytes.as_slice())
    }

    /// The kernel configuration value that it stands for, if that is not known. Such a map is
    /// read-only but not frozen, so its bytes may be anything.
    pub fn unknown_value(&self) -> Option<&Global> {
        self.data.as_ref().filter(|data| !data.frozen && !self.def.is_writable())?.globals.first()
    }

    /// Sets its managed fields, and tells the back ends of them in `def.special`.
    pub(crate) fn set_fields(&mut self, fields: Result<Vec<Field>, String>) {
        self.def.special = match fields.as_deref() {
            Ok([]) => Special::None,
            Ok([Field { offset, kind: FieldKind::Lock, .. }]) => Special::Lock(*offset),
            Ok(fields) => {
                let other = fields.iter().find(|field| field.kind != FieldKind::Lock);
                Special::Unmodelled(other.map_or("several spin locks".into(), |f| describe(f.kind)))
            }
            Err(_) => Special::Unmodelled("fields that Linux refuses".into()),
        };
        self.fields = fields;
    }
}

/// A kind of field, for a message.
pub(crate) fn describe(kind: FieldKind) -> String {
    format!("a `{}`", kind.name())
}
