//! Finds the fields of a value that the kernel manages: locks, timers, kernel pointers.

use std::collections::HashMap;

use kopsc_btf::{Btf, Error, Kind, MAX_TYPE_DEPTH, TypeId};
use kopsc_platform::Special;

/// What a value holds that is made of these parts, each an offset and a type.
pub(super) fn find(
    btf: &Btf,
    parts: impl IntoIterator<Item = (u32, TypeId)>,
) -> Result<Special, Error> {
    Search { btf, known: HashMap::new() }.in_parts(parts, 0)
}

struct Search<'a> {
    btf: &'a Btf,
    known: HashMap<TypeId, Special>,
}

fn several_locks() -> Special {
    Special::Unmodelled("several spin locks".into())
}

impl Search<'_> {
    fn in_parts(
        &mut self,
        parts: impl IntoIterator<Item = (u32, TypeId)>,
        depth: usize,
    ) -> Result<Special, Error> {
        let mut found = Special::None;
        for (offset, ty) in parts {
            found = match (found, self.in_type(ty, depth)?) {
                (found, Special::None) | (found @ Special::Unmodelled(_), _) => found,
                (_, other @ Special::Unmodelled(_)) => other,
                (Special::None, Special::Lock(inner)) => {
                    Special::Lock(offset.saturating_add(inner))
                }
                (Special::Lock(_), Special::Lock(_)) => several_locks(),
            };
        }
        Ok(found)
    }

    fn in_type(&mut self, id: TypeId, depth: usize) -> Result<Special, Error> {
        if depth > MAX_TYPE_DEPTH {
            return Err(Error::TooDeep);
        }
        if let Some(known) = self.known.get(&id) {
            return Ok(known.clone());
        }
        let ty = self.btf.resolve(id)?;
        let found = match ty.kind {
            Kind::Struct { .. } if ty.name == Special::LOCK_STRUCT => Special::Lock(0),
            Kind::Struct { .. } if Special::OTHER_STRUCTS.contains(&ty.name) => {
                Special::Unmodelled(format!("a `struct {}`", ty.name))
            }
            Kind::Struct { .. } | Kind::Union { .. } => {
                let members = self.btf.members(&ty)?;
                self.in_parts(members.iter().map(|m| (m.bit_offset / 8, m.ty)), depth + 1)?
            }
            Kind::Array { element, len } => match self.in_type(element, depth + 1)? {
                _ if len == 0 => Special::None,
                Special::Lock(_) if len > 1 => several_locks(),
                found => found,
            },
            Kind::Pointer(target) => match self.btf.get(target)? {
                tag if matches!(tag.kind, Kind::TypeTag(_))
                    && Special::POINTER_TAGS.contains(&tag.name) =>
                {
                    Special::Unmodelled(format!("a `__{}` pointer", tag.name))
                }
                _ => Special::None,
            },
            _ => Special::None,
        };
        self.known.insert(id, found.clone());
        Ok(found)
    }
}
