//! Questions that follow references between types.

use crate::{Btf, Error, Kind, Type, TypeId};

/// How long a chain of typedefs, qualifiers, arrays and nested structs may be. Linux allows 32.
pub const MAX_TYPE_DEPTH: usize = 64;

impl Btf {
    /// The type behind any typedefs, qualifiers and tags.
    pub fn resolve(&self, id: TypeId) -> Result<Type<'_>, Error> {
        self.get(self.strip(id)?.0)
    }

    /// The number and kind of what [`Self::resolve`] gives. This is faster: it reads no name.
    pub fn strip(&self, mut id: TypeId) -> Result<(TypeId, Kind), Error> {
        for _ in 0..MAX_TYPE_DEPTH {
            match self.kind(id)? {
                Kind::Typedef(next) | Kind::Qualifier(next) | Kind::TypeTag(next) => id = next,
                kind => return Ok((id, kind)),
            }
        }
        Err(Error::TooDeep)
    }

    /// The size of a type in bytes. A pointer has 8.
    pub fn size_of(&self, id: TypeId) -> Result<u32, Error> {
        let (mut inner, mut count) = (id, 1u32);
        for _ in 0..MAX_TYPE_DEPTH {
            let size = match self.strip(inner)?.1 {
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
    /// anonymous member. A bit field is not found.
    pub fn field(&self, record: TypeId, name: &str) -> Result<Option<(u32, TypeId)>, Error> {
        let mut seen = std::collections::HashSet::new();
        let mut pending = vec![(record, 0u64)];
        while let Some((id, base)) = pending.pop() {
            for member in self.members(&self.resolve(id)?)? {
                let bits = base + u64::from(member.bit_offset);
                if member.name == name && member.bits == 0 && bits % 8 == 0 {
                    let offset = u32::try_from(bits / 8).map_err(|_| Error::Unsized(record.0))?;
                    return Ok(Some((offset, member.ty)));
                }
                if member.name.is_empty() && seen.insert(self.strip(member.ty)?.0) {
                    pending.push((member.ty, bits));
                }
            }
        }
        Ok(None)
    }
}
