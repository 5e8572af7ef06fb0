//! Whether one member or variable declares a managed field.

use kopsc_btf::{Btf, Kind, Type, TypeId};

use super::{FieldError, FieldKind, Graph, KptrKind};

/// The structs that need no tag.
const PLAIN: [FieldKind; 6] = {
    use FieldKind::*;
    [Lock, Timer, Workqueue, Refcount, Node(Graph::List), Node(Graph::Tree)]
};
const NEWER_STRUCTS: [&str; 2] = ["bpf_res_spin_lock", "bpf_task_work"];

/// A member or variable, as its declaration tags name it.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub owner: TypeId,
    pub component: Option<u32>,
}

/// What a member or variable is.
pub(super) enum Declared {
    Field(FieldKind),
    /// A pointer with a tag such as `rcu`. Linux gives up on a value that has one.
    OtherTag(String),
    Other,
}

/// What `site` is, whose type or element type is `ty`.
pub(super) fn classify(btf: &Btf, site: Site, ty: &Type) -> Result<Declared, FieldError> {
    if let Some(name) = NEWER_STRUCTS.iter().find(|&&name| name == ty.name) {
        return Err(FieldError::Newer(name));
    }
    let roots = [Graph::List, Graph::Tree].map(|graph| FieldKind::Root {
        graph,
        element: TypeId(0),
        node_offset: 0,
    });
    match PLAIN.into_iter().chain(roots).find(|kind| kind.name() == ty.name) {
        Some(kind) if ty.kind != (Kind::Struct { size: kind.size() }) => {
            Err(FieldError::Misshapen { name: kind.name(), size: kind.size() })
        }
        Some(kind @ FieldKind::Root { graph, .. }) => {
            root(btf, site, graph, kind.name()).map(Declared::Field)
        }
        Some(kind) => Ok(Declared::Field(kind)),
        None => pointer(btf, ty),
    }
}

fn root(btf: &Btf, site: Site, graph: Graph, name: &'static str) -> Result<FieldKind, FieldError> {
    let tags = btf.tags(site.owner)?;
    let own = tags.iter().filter(|tag| tag.component == site.component);
    let mut texts = own.filter_map(|tag| tag.text.strip_prefix("contains:"));
    let (Some((element, member)), None) =
        (texts.next().and_then(|text| text.split_once(':')), texts.next())
    else {
        return Err(FieldError::Untagged(name));
    };
    let Some(id) = btf.find_struct(element) else {
        return Err(FieldError::NoElement { element: element.into(), member: member.into() });
    };
    let node = FieldKind::Node(graph).name();
    let members = btf.members(&btf.get(id)?)?;
    let mut named = members.iter().filter(|each| each.name == member);
    match (named.next(), named.next()) {
        (Some(found), None) if btf.get(found.ty)?.name == node => {
            Ok(FieldKind::Root { graph, element: id, node_offset: found.bit_offset / 8 })
        }
        _ => Err(FieldError::NoNode { element: element.into(), member: member.into(), node }),
    }
}

fn pointer(btf: &Btf, ty: &Type) -> Result<Declared, FieldError> {
    let kind = match ty.kind {
        Kind::Qualifier(inner) if ty.is_volatile() => btf.kind(inner)?,
        kind => kind,
    };
    let Kind::Pointer(target) = kind else { return Ok(Declared::Other) };
    let Kind::TypeTag(tagged) = btf.kind(target)? else { return Ok(Declared::Other) };
    let kind = match btf.get(target)?.name {
        "kptr_untrusted" => KptrKind::Unreferenced,
        "kptr" => KptrKind::Referenced,
        "percpu_kptr" => KptrKind::PerCpu,
        "kptr_ref" => return Err(FieldError::OldTag),
        "uptr" => return Err(FieldError::Newer("__uptr")),
        other => return Ok(Declared::OtherTag(other.into())),
    };
    let (pointee, shape) = btf.strip(tagged)?;
    let field = FieldKind::Kptr { kind, pointee };
    match (btf.kind(tagged)?, shape) {
        (Kind::TypeTag(_), _) => Err(FieldError::Pointee(field.name())),
        (_, Kind::Struct { .. }) => Ok(Declared::Field(field)),
        _ => Err(FieldError::Pointee(field.name())),
    }
}
