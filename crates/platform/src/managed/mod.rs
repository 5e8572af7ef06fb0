//! The fields of a map value or an allocated object that the kernel manages, and that a program
//! may touch only through helpers.

use kopsc_btf::TypeId;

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
