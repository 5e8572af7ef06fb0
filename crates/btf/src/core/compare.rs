//! Whether one of the kernel's types can stand for one of the object's. There are three degrees.

use super::{Budget, Failure};
use crate::types::code;
use crate::{Btf, Error, Kind, MAX_TYPE_DEPTH, Type, TypeId, without_flavour};

/// Whether two types have the same kind, with enums of both widths as one.
pub(super) fn same_kind(a: &Type, b: &Type) -> bool {
    let kind = |ty: &Type| match ty.info.code() {
        code::ENUM64 => code::ENUM,
        other => other,
    };
    kind(a) == kind(b)
}

fn same_name(a: &str, b: &str) -> bool {
    without_flavour(a) == without_flavour(b)
}

/// Whether neither is an integer that stands for a bit field, as old compilers wrote them.
fn are_whole(a: &Type, b: &Type) -> bool {
    [a, b].iter().all(|ty| ty.int().is_none_or(|int| int.bit_offset == 0))
}

/// The two sets of types.
pub(super) struct Comparison<'a, 'b> {
    pub local: &'a Btf,
    pub target: &'a Btf,
    pub budget: &'b Budget,
}

type Answer = Result<bool, Failure>;

impl<'a> Comparison<'a, '_> {
    /// For a member that is accessed: any two records, and otherwise the same kind.
    pub fn fields_are_compatible(&self, mut local: TypeId, mut target: TypeId) -> Answer {
        for depth in 0.. {
            let (a, b) = self.resolve(local, target, depth)?;
            return Ok(match (a.kind, b.kind) {
                (Kind::Array { element: a, .. }, Kind::Array { element: b, .. }) => {
                    (local, target) = (a, b);
                    continue;
                }
                _ if a.kind.is_record() => b.kind.is_record(),
                _ if !same_kind(&a, &b) => false,
                (Kind::Enum { .. } | Kind::Forward, _) => {
                    a.name.is_empty() || b.name.is_empty() || same_name(a.name, b.name)
                }
                (Kind::Int { .. } | Kind::Float { .. } | Kind::Pointer(_), _) => are_whole(&a, &b),
                _ => false,
            });
        }
        Err(Error::TooDeep.into())
    }

    /// For a type's existence, size or number: the same kinds, whatever the names and members.
    pub fn are_compatible(&self, local: TypeId, target: TypeId) -> Answer {
        self.compatible_at(local, target, 0)
    }

    fn compatible_at(&self, local: TypeId, target: TypeId, depth: usize) -> Answer {
        let (a, b) = self.resolve(local, target, depth)?;
        let inner = |a, b| self.compatible_at(a, b, depth + 1);
        match (a.kind, b.kind) {
            _ if !same_kind(&a, &b) => Ok(false),
            (Kind::Pointer(a), Kind::Pointer(b))
            | (Kind::Array { element: a, .. }, Kind::Array { element: b, .. }) => inner(a, b),
            (Kind::Prototype { .. }, _) => self.prototypes(&a, &b, inner),
            (Kind::Int { .. }, _) => Ok(are_whole(&a, &b)),
            (kind, _) => {
                Ok(kind.is_record()
                    || matches!(kind, Kind::Void | Kind::Enum { .. } | Kind::Forward))
            }
        }
    }

    /// For `bpf_core_type_matches`: the same names and sizes, and each of the object's members.
    pub fn matches(&self, local: TypeId, target: TypeId) -> Answer {
        self.matches_at(local, target, false, 0)
    }

    fn matches_at(
        &self,
        local: TypeId,
        target: TypeId,
        behind_pointer: bool,
        depth: usize,
    ) -> Answer {
        let (a, b) = self.resolve(local, target, depth)?;
        let inner = |a, b| self.matches_at(a, b, behind_pointer, depth + 1);
        let is_declared = |ty: &Type| ty.kind.is_record() || ty.kind == Kind::Forward;
        let is_union = |ty: &Type| ty.is_forward_union() || matches!(ty.kind, Kind::Union { .. });
        match (a.kind, b.kind) {
            _ if !same_name(a.name, b.name) => Ok(false),
            _ if behind_pointer && is_declared(&a) && is_declared(&b) => {
                Ok(is_union(&a) == is_union(&b))
            }
            _ if !same_kind(&a, &b) => Ok(false),
            (Kind::Void | Kind::Forward, _) => Ok(is_union(&a) == is_union(&b)),
            (Kind::Int { .. }, _) => Ok(a.kind == b.kind && a.is_signed() == b.is_signed()),
            (Kind::Enum { .. }, _) => {
                let (own, found) = (self.local.enumerators(&a)?, self.target.enumerators(&b)?);
                Ok(a.kind == b.kind
                    && self.each_has(&own, &found, |a, b| Ok(same_name(a.name, b.name)))?)
            }
            (Kind::Struct { .. } | Kind::Union { .. }, _) => {
                let (own, found) = (self.local.members(&a)?, self.target.members(&b)?);
                self.each_has(&own, &found, |a, b| {
                    Ok(same_name(a.name, b.name) && inner(a.ty, b.ty)?)
                })
            }
            (Kind::Pointer(a), Kind::Pointer(b)) => self.matches_at(a, b, true, depth + 1),
            (Kind::Array { element: a, len }, Kind::Array { element: b, len: found }) => {
                Ok(len == found && inner(a, b)?)
            }
            (Kind::Prototype { .. }, _) => self.prototypes(&a, &b, inner),
            _ => Ok(false),
        }
    }

    /// Whether each of `own` is `like` one of `found`, which has at least as many.
    fn each_has<T>(&self, own: &[T], found: &[T], like: impl Fn(&T, &T) -> Answer) -> Answer {
        'own: for a in own {
            for b in found {
                self.budget.spend(1)?;
                if like(a, b)? {
                    continue 'own;
                }
            }
            return Ok(false);
        }
        Ok(own.len() <= found.len())
    }

    /// Whether two prototypes are `like` each other in each parameter and in their results.
    fn prototypes(&self, a: &Type, b: &Type, like: impl Fn(TypeId, TypeId) -> Answer) -> Answer {
        let (Kind::Prototype { returns: own }, Kind::Prototype { returns: found }) =
            (a.kind, b.kind)
        else {
            return Ok(false);
        };
        if a.info.count() != b.info.count() {
            return Ok(false);
        }
        for (a, b) in self.local.parameters(a)?.iter().zip(self.target.parameters(b)?) {
            if !like(a.ty, b.ty)? {
                return Ok(false);
            }
        }
        like(own, found)
    }

    /// Both types without typedefs and qualifiers. It pays for reading their members once.
    fn resolve(
        &self,
        local: TypeId,
        target: TypeId,
        depth: usize,
    ) -> Result<(Type<'a>, Type<'a>), Failure> {
        if depth == MAX_TYPE_DEPTH {
            return Err(Error::TooDeep.into());
        }
        let (a, b) = (self.local.resolve(local)?, self.target.resolve(target)?);
        self.budget.spend(4 + a.info.count() + b.info.count())?;
        Ok((a, b))
    }
}
