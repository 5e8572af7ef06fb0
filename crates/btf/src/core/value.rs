//! The number that each kind of relocation asks for.

use super::path::{Field, Path, Spot};
use super::{Access, Failure, Patch};
use crate::{CoreKind, Error, Kind, MAX_TYPE_DEPTH, Type};

/// Whether the answer is 0, and no failure, if the kernel lacks what is asked about.
pub(super) fn is_zero_if_missing(kind: CoreKind) -> bool {
    use CoreKind::*;
    matches!(
        kind,
        FieldExists | EnumeratorExists | TargetTypeId | TypeExists | TypeSize | TypeMatches
    )
}

/// The change from the answer at `own` to that at `found`.
pub(super) fn patch(
    kind: CoreKind,
    path: &Path,
    own: &Spot,
    found: Option<&Spot>,
    big_endian: bool,
) -> Result<Patch, Failure> {
    use CoreKind::*;
    let answer = |spot| answer(kind, path, spot, big_endian);
    let is_certain = match (kind, own) {
        // A linker renumbers types, and a compiler may pick another load for a bit field.
        (LocalTypeId | TargetTypeId, _) => false,
        (FieldOffset | FieldSize | FieldLeftShift, Spot::Field(field)) => field.bits == 0,
        (EnumeratorValue, &Spot::Enumerator(value)) => (value as i64) >= 0,
        _ => true,
    };
    let access = match (kind, own, found) {
        (FieldOffset, Spot::Field(own), Some(Spot::Field(found))) => access(path, own, found)?,
        _ => Access::Same,
    };
    let original = Some(answer(own)?).filter(|_| is_certain);
    Ok(Patch { value: found.map_or(Ok(0), answer)?, original, access })
}

fn answer(kind: CoreKind, path: &Path, spot: &Spot, big_endian: bool) -> Result<u64, Failure> {
    use CoreKind::*;
    Ok(match (kind, spot) {
        (FieldExists | TypeExists | TypeMatches | EnumeratorExists, _) => 1,
        (TypeSize, &Spot::Type(btf, id)) => btf.size_of(id)?.into(),
        (_, Spot::Type(_, id)) => id.0.into(),
        (_, &Spot::Enumerator(value)) => value,
        (_, Spot::Field(field)) => {
            let load = Load::of(field)?.ok_or_else(|| Failure::Straddles(path.to_string()))?;
            let below = field.bit_offset - load.offset * 8;
            // The shifts of a field of over 8 bytes mean nothing, and wrap as libbpf's do.
            let shift = |used: u64| u64::from(64u32.wrapping_sub(used as u32));
            match kind {
                FieldOffset => load.offset,
                FieldSize => load.size,
                FieldSigned => field.btf.resolve(field.ty)?.is_signed().into(),
                FieldLeftShift if big_endian => shift((load.size * 8).wrapping_sub(below)),
                FieldLeftShift => shift(below + load.bits),
                _ => shift(load.bits),
            }
        }
    })
}

/// The bytes to load for a field, and how many of their bits are its own.
struct Load {
    offset: u64,
    size: u64,
    bits: u64,
}

impl Load {
    /// For a bit field, the smallest aligned load that covers it and is no smaller than its type.
    fn of(field: &Field) -> Result<Option<Self>, Error> {
        let size = u64::from(field.btf.size_of(field.ty)?);
        if field.bits == 0 {
            return Ok(Some(Self { offset: field.bit_offset / 8, size, bits: size * 8 }));
        }
        let bits = u64::from(field.bits);
        let doubled = |&size: &u64| (size < 8).then_some(size * 2);
        Ok(std::iter::successors(Some(size).filter(|&size| size > 0), doubled)
            .map(|size| Self { offset: field.bit_offset / 8 / size * size, size, bits })
            .find(|load| field.bit_offset + bits <= (load.offset + load.size) * 8))
    }
}

/// What happens to a direct load or store of the field.
fn access(path: &Path, own: &Field, found: &Field) -> Result<Access, Error> {
    let [(from, own), (to, found)] = [accessed(own)?, accessed(found)?];
    let is_unsigned = |ty: Type| ty.int().is_some_and(|int| !int.is_signed);
    Ok(if from == to {
        Access::Same
    } else if from > 0 && to > 0 && is_unsigned(own) && is_unsigned(found) {
        Access::Resized { from, to }
    } else {
        Access::Refused(Failure::OtherSize { access: path.to_string(), local: from, target: to })
    })
}

/// The size and type of what a direct access touches: an array's element, and 0 for a bit field.
/// libbpf 1.5 takes the whole array, and so refuses a load from one that has merely grown.
fn accessed<'a>(field: &Field<'a>) -> Result<(u32, Type<'a>), Error> {
    let mut ty = field.btf.resolve(field.ty)?;
    for _ in 0..MAX_TYPE_DEPTH {
        match ty.kind {
            Kind::Array { element, .. } => ty = field.btf.resolve(element)?,
            _ if field.bits > 0 => return Ok((0, ty)),
            _ => return Ok((field.btf.size_of(ty.id)?, ty)),
        }
    }
    Err(Error::TooDeep)
}
