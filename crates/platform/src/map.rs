//! Map types and definitions.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::View;

/// A kind of map, by the number that `bpf(2)` gives it. Any number can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapType(pub u32);

macro_rules! map_types {
    ($($number:literal $name:ident)*) => {
        #[allow(missing_docs)]
        impl MapType {
            $(pub const $name: Self = Self($number);)*
        }

        const NAMES: &[(MapType, &str)] = &[$((MapType::$name, stringify!($name))),*];
    };
}

map_types! {
    1 HASH  2 ARRAY  3 PROG_ARRAY  4 PERF_EVENT_ARRAY  5 PERCPU_HASH  6 PERCPU_ARRAY
    7 STACK_TRACE  8 CGROUP_ARRAY  9 LRU_HASH  10 LRU_PERCPU_HASH  11 LPM_TRIE  12 ARRAY_OF_MAPS
    13 HASH_OF_MAPS  14 DEVMAP  15 SOCKMAP  16 CPUMAP  17 XSKMAP  18 SOCKHASH  19 CGROUP_STORAGE
    20 REUSEPORT_SOCKARRAY  21 PERCPU_CGROUP_STORAGE  22 QUEUE  23 STACK  24 SK_STORAGE
    25 DEVMAP_HASH  26 STRUCT_OPS  27 RINGBUF  28 INODE_STORAGE  29 TASK_STORAGE  30 BLOOM_FILTER
    31 USER_RINGBUF  32 CGRP_STORAGE  33 ARENA
}

/// How the values of an array map lie in memory, which lets a lookup be inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// One after another, each [`MapDef::stride`] bytes long.
    Flat,
    /// Behind one per-CPU pointer each.
    PerCpu,
}

/// What `bpf_map_lookup_elem` gives, unless it gives NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Lookup {
    /// The address of a value.
    Value,
    /// Another map.
    InnerMap,
    /// A socket, and whether that is a reference which must be given back.
    View { view: View, acquires: bool },
}

impl MapType {
    /// The types whose values may hold timers and work items.
    pub(crate) const WITH_TIMERS: &[Self] = &[Self::HASH, Self::LRU_HASH, Self::ARRAY];

    /// What a lookup in such a map gives.
    pub fn lookup(self) -> Lookup {
        match self {
            Self::ARRAY_OF_MAPS | Self::HASH_OF_MAPS => Lookup::InnerMap,
            Self::SOCKMAP | Self::SOCKHASH => Lookup::View { view: View::Socket, acquires: true },
            Self::XSKMAP => Lookup::View { view: View::XdpSocket, acquires: false },
            _ => Lookup::Value,
        }
    }

    /// The kernel's struct for such a map. Each starts with a `struct bpf_map`.
    pub fn kernel_struct(self) -> &'static str {
        use MapType as M;
        match self {
            M::ARRAY | M::PERCPU_ARRAY | M::ARRAY_OF_MAPS => "bpf_array",
            M::PROG_ARRAY | M::PERF_EVENT_ARRAY | M::CGROUP_ARRAY => "bpf_array",
            M::HASH | M::PERCPU_HASH | M::HASH_OF_MAPS => "bpf_htab",
            M::LRU_HASH | M::LRU_PERCPU_HASH => "bpf_htab",
            M::LPM_TRIE => "lpm_trie",
            M::STACK_TRACE => "bpf_stack_map",
            M::DEVMAP | M::DEVMAP_HASH => "bpf_dtab",
            M::CPUMAP => "bpf_cpu_map",
            M::XSKMAP => "xsk_map",
            M::SOCKMAP => "bpf_stab",
            M::SOCKHASH => "bpf_shtab",
            M::REUSEPORT_SOCKARRAY => "reuseport_array",
            M::QUEUE | M::STACK => "bpf_queue_stack",
            M::RINGBUF | M::USER_RINGBUF => "bpf_ringbuf_map",
            M::BLOOM_FILTER => "bpf_bloom_filter",
            M::CGROUP_STORAGE | M::PERCPU_CGROUP_STORAGE => "bpf_cgroup_storage_map",
            M::SK_STORAGE | M::INODE_STORAGE => "bpf_local_storage_map",
            M::TASK_STORAGE | M::CGRP_STORAGE => "bpf_local_storage_map",
            _ => "bpf_map",
        }
    }

    /// The type with this name, in either case and without `BPF_MAP_TYPE_`.
    pub fn from_name(name: &str) -> Option<Self> {
        NAMES.iter().find(|row| row.1.eq_ignore_ascii_case(name)).map(|row| row.0)
    }

    /// The layout of its values, if it is an array of them. Such a map has a value for every
    /// 32-bit key below `max_entries`.
    pub fn storage(self) -> Option<Storage> {
        match self {
            Self::ARRAY => Some(Storage::Flat),
            Self::PERCPU_ARRAY => Some(Storage::PerCpu),
            _ => None,
        }
    }
}

impl fmt::Display for MapType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|row| row.0 == *self) {
            Some(row) => write!(f, "BPF_MAP_TYPE_{}", row.1),
            None => write!(f, "map type {}", self.0),
        }
    }
}

/// What the kernel keeps in a map's values beside the program's own data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Special {
    /// Nothing.
    #[default]
    None,
    /// One `struct bpf_spin_lock`, at this offset.
    Lock(u32),
    /// Something that has no model, such as a timer. The text names it.
    Unmodelled(String),
}

impl Special {
    /// The size of a `struct bpf_spin_lock`.
    pub const LOCK_SIZE: u32 = 4;
    /// The name of the lock's struct.
    pub const LOCK_STRUCT: &str = "bpf_spin_lock";
    /// The other structs that the kernel manages inside values.
    pub const OTHER_STRUCTS: [&str; 9] = [
        "bpf_timer",
        "bpf_wq",
        "bpf_list_head",
        "bpf_list_node",
        "bpf_rb_root",
        "bpf_rb_node",
        "bpf_refcount",
        "bpf_res_spin_lock",
        "bpf_task_work",
    ];
    /// The type tags that make a pointer in a value one that the kernel manages.
    pub const POINTER_TAGS: [&str; 5] =
        ["kptr", "kptr_untrusted", "kptr_ref", "percpu_kptr", "uptr"];
}

/// All about a map that a verdict may rest on. A module must be bound to a map that has the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct MapDef {
    pub map_type: MapType,
    pub key_size: u32,
    pub value_size: u32,
    pub max_entries: u32,
    /// The `BPF_F_*` flags of `bpf(2)`.
    pub flags: u32,
    /// The `map_extra` of `bpf(2)`.
    pub extra: u64,
    pub special: Special,
}

impl MapDef {
    /// `BPF_F_RDONLY_PROG`.
    pub const READ_ONLY: u32 = 1 << 7;
    /// `BPF_F_WRONLY_PROG`.
    pub const WRITE_ONLY: u32 = 1 << 8;
    /// `BPF_F_MMAPABLE`.
    pub const MAPPABLE: u32 = 1 << 10;

    /// A definition with no flags and plain values.
    pub fn new(map_type: MapType, key_size: u32, value_size: u32, max_entries: u32) -> Self {
        let special = Special::None;
        Self { map_type, key_size, value_size, max_entries, flags: 0, extra: 0, special }
    }

    /// The distance between two values of an array.
    pub fn stride(&self) -> u64 {
        u64::from(self.value_size).next_multiple_of(8)
    }

    /// The bytes that must be there when a helper is given a value. Early releases of Linux 6.12 read
    /// a new value of a per-CPU hash table in whole words, which could fault in a heap.
    pub fn value_buffer_size(&self, is_in_heap: bool) -> u64 {
        match self.map_type {
            MapType::PERCPU_HASH | MapType::LRU_PERCPU_HASH if is_in_heap => self.stride(),
            _ => self.value_size.into(),
        }
    }

    /// Whether programs may read its values.
    pub fn is_readable(&self) -> bool {
        self.flags & Self::WRITE_ONLY == 0
    }

    /// Whether programs may change its values. The kernel makes every device map read-only.
    pub fn is_writable(&self) -> bool {
        let is_device_map = matches!(self.map_type, MapType::DEVMAP | MapType::DEVMAP_HASH);
        self.flags & Self::READ_ONLY == 0 && !is_device_map
    }
}
