//! The fields of a map value or an allocated object that the kernel manages, and that a program
//! may touch only through helpers.

mod declaration;
mod error;
mod search;

use kopsc_btf::{Btf, Kind, TypeId};

pub use error::FieldError;
use search::Search;

/// How many managed fields a value may have.
pub const MAX_FIELDS: usize = 11;

/// How deep Linux looks into structs, and into arrays of arrays.
pub const MAX_NESTING: usize = 32;

/// How long a chain of types may be in which each owns the next.
pub const MAX_OWNERS: usize = 8;

/// The fields of a value, ascending. Each part is an offset and a type: the type of a map's
/// value, or for global data each [`Kind::Variable`], since a root's tag is on the variable.
///
/// As in Linux, what lies behind a typedef, a qualifier or a union is plain data.
pub fn fields(
    btf: &Btf,
    parts: impl IntoIterator<Item = (u32, TypeId)>,
) -> Result<Vec<Field>, FieldError> {
    let mut search = Search::new(btf);
    let fields = search.in_parts(parts)?;
    search.owned_depth(&fields, MAX_OWNERS)?;
    Ok(fields)
}

/// The fields of an object from `bpf_obj_new`, ascending. Unlike a map value it has no timer or
/// workqueue, and it has nested fields only if it has a direct one too.
pub fn object_fields(btf: &Btf, ty: TypeId) -> Result<Vec<Field>, FieldError> {
    let mut search = Search::new(btf);
    let (ty, Kind::Struct { .. }) = btf.strip(ty)? else { return Ok(Vec::new()) };
    let fields = search.in_object(ty)?;
    search.owned_depth(&fields, MAX_OWNERS - 1)?;
    Ok(fields)
}

/// One such field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// Where it starts, in bytes.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// What it is.
    pub kind: FieldKind,
}

/// What a managed field is. Its types are those of the object's own BTF.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum FieldKind {
    /// `struct bpf_spin_lock`.
    Lock,
    /// `struct bpf_timer`.
    Timer,
    /// `struct bpf_wq`.
    Workqueue,
    /// `struct bpf_refcount`.
    Refcount,
    /// `struct bpf_list_node` or `struct bpf_rb_node`.
    Node(Graph),
    /// `struct bpf_list_head` or `struct bpf_rb_root`, which links the node at `node_offset` of
    /// each struct `element`.
    Root { graph: Graph, element: TypeId, node_offset: u32 },
    /// A tagged pointer to the struct `pointee`.
    Kptr { kind: KptrKind, pointee: TypeId },
}

impl FieldKind {
    /// How C declares it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "bpf_spin_lock",
            Self::Timer => "bpf_timer",
            Self::Workqueue => "bpf_wq",
            Self::Refcount => "bpf_refcount",
            Self::Node(Graph::List) => "bpf_list_node",
            Self::Node(Graph::Tree) => "bpf_rb_node",
            Self::Root { graph: Graph::List, .. } => "bpf_list_head",
            Self::Root { graph: Graph::Tree, .. } => "bpf_rb_root",
            Self::Kptr { kind: KptrKind::Unreferenced, .. } => "__kptr_untrusted",
            Self::Kptr { kind: KptrKind::Referenced, .. } => "__kptr",
            Self::Kptr { kind: KptrKind::PerCpu, .. } => "__percpu_kptr",
        }
    }

    /// Its size in bytes.
    pub fn size(self) -> u32 {
        match self {
            Self::Lock | Self::Refcount => 4,
            Self::Kptr { .. } => 8,
            Self::Timer | Self::Workqueue | Self::Root { .. } => 16,
            Self::Node(Graph::List) => 24,
            Self::Node(Graph::Tree) => 32,
        }
    }

    /// What its offset is a multiple of.
    pub fn align(self) -> u32 {
        self.size().min(8)
    }
}

/// A linked structure of allocated objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Graph {
    /// A doubly linked list.
    List,
    /// A red-black tree.
    Tree,
}

/// What a stored pointer owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KptrKind {
    /// Nothing: `__kptr_untrusted`.
    Unreferenced,
    /// A reference: `__kptr`.
    Referenced,
    /// A per-CPU allocation: `__percpu_kptr`.
    PerCpu,
}
