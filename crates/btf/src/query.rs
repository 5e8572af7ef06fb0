//! Questions that follow references between types.

use crate::{Btf, Error, Kind, Type, TypeId};

/// How long a chain of typedefs, qualifiers, arrays and nested structs may be. Linux allows 32.
pub const MAX_TYPE_DEPTH: usize = 64;

impl<'a> Btf<'a> {
    /// The first type with this name whose kind is `wanted`.
    pub fn find(&self, name: &str, wanted: impl Fn(Kind) -> bool) -> Option<(TypeId, Type<'a>)> {
        let types = self.ids().filter_map(|id| Some((id, self.get(id).ok()?)));
        types.into_iter().find(|(_, ty)| ty.name == name && wanted(ty.kind))
    }

    /// The struct with this name.
    pub fn find_struct(&self, name: &str) -> Option<TypeId> {
        self.find(name, |kind| matches!(kind, Kind::Struct { .. })).map(|(id, _)| id)
    }

    /// The type behind any typedefs, qualifiers and tags.
    pub fn resolve(&self, mut id: TypeId) -> Result<Type<'a>, Error> {
        for _ in 0..MAX_TYPE_DEPTH {
            let ty = self.get(id)?;
            match ty.kind {
                Kind::Typedef(next) | Kind::Qualifier(next) | Kind::TypeTag(next) => id = next,
                _ => return Ok(ty),
            }
        }
        Err(Error::TooDeep)
    }

    /// The size of a type in bytes. A pointer has 8.
    pub fn size_of(&self, id: TypeId) -> Result<u32, Error> {
        let (mut inner, mut count) = (id, 1u32);
        for _ in 0..MAX_TYPE_DEPTH {
            let size = match self.resolve(inner)?.kind {
                Kind::Array { element, len } => {
                    (inner, count) = (element, count.checked_mul(len).ok_or(Error::Unsized(id.0))?);
                    continue;
                }
                Kind::Pointer(_) => 8,
                Kind::Int { size }
                | Kind::Float { size }
                | Kind::Enum { size }
                | Kind::Struct { size }
                | Kind::Union { size } => size,
                _ => return Err(Error::Unsized(id.0)),
            };
            return count.checked_mul(size).ok_or(Error::Unsized(id.0));
        }
        Err(Error::TooDeep)
    }

    /// The byte offset and type of the field `name` of a struct or union, which may lie in an
    /// anonymous member. A field that does not start at a byte is not found.
    pub fn field(&self, record: TypeId, name: &str) -> Result<Option<(u32, TypeId)>, Error> {
        let mut seen = std::collections::HashSet::new();
        let mut pending = vec![(record, 0u64)];
        while let Some((id, base)) = pending.pop() {
            for member in self.members(&self.resolve(id)?)? {
                let bits = base + u64::from(member.bit_offset);
                if member.name == name && bits % 8 == 0 {
                    let offset = u32::try_from(bits / 8).map_err(|_| Error::Unsized(record.0))?;
                    return Ok(Some((offset, member.ty)));
                }
                if member.name.is_empty() && seen.insert(member.ty) {
                    pending.push((member.ty, bits));
                }
            }
        }
        Ok(None)
    }
}
