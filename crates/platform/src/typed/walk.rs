//! Finds what lies at an offset of a struct, through the structs, unions and arrays in it.

use kopsc_btf::{Btf, Error, Kind, MAX_TYPE_DEPTH, Place, Type, TypeId};

/// The type tag of a pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    None,
    Rcu,
    PerCpu,
    User,
}

/// A member that points to a struct or union.
pub(super) struct Loaded {
    /// The offset of its name.
    pub member: u32,
    pub pointee: TypeId,
    pub tag: Tag,
    /// Whether its bytes may hold something else.
    pub in_union: bool,
    /// Whether it belongs to a named struct within the outermost one.
    pub is_nested: bool,
}

/// Why Linux refuses a load.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault<'a> {
    #[error("`{0}` is not a struct or union")]
    NoRecord(Type<'a>),
    #[error("`{record}` has {size} bytes, and the load ends at byte {end} of it")]
    Beyond { record: Type<'a>, size: u32, end: u64 },
    #[error("`{record}` has no member at offset {offset}")]
    Hole { record: Type<'a>, offset: u64 },
    #[error("`{member}` of `{record}` is a pointer, and must be loaded whole")]
    PartOfPointer { record: Type<'a>, member: &'a str },
    #[error("the load runs past the end of `{member}` of `{record}`")]
    PastMember { record: Type<'a>, member: &'a str },
    #[error("the kernel's BTF is damaged: {0}")]
    Btf(#[from] Error),
}

/// The record that a pointer points to. Other types and other pointers have none.
pub(super) fn pointee(btf: &Btf, kind: Kind) -> Result<Option<(TypeId, Tag)>, Error> {
    let Kind::Pointer(target) = kind else { return Ok(None) };
    let tag = match btf.kind(target)? {
        Kind::TypeTag(_) => match btf.get(target)?.name {
            "rcu" => Tag::Rcu,
            "percpu" => Tag::PerCpu,
            "user" => Tag::User,
            _ => Tag::None,
        },
        _ => Tag::None,
    };
    let (id, kind) = btf.strip(target)?;
    Ok(kind.is_record().then_some((id, tag)))
}

/// The pointer that a load gives, or `None` for a number.
pub(super) fn reach<'a>(
    btf: &'a Btf,
    record: Type<'a>,
    offset: u64,
    size: u32,
) -> Result<Option<Loaded>, Fault<'a>> {
    let mut walk =
        Walk { btf, record, offset, size: size.into(), in_union: false, is_nested: false };
    for _ in 0..MAX_TYPE_DEPTH {
        match walk.step()? {
            Step::Member | Step::Trailing => {}
            Step::Number => return Ok(None),
            Step::Pointer(pointer) => return Ok(Some(pointer)),
        }
    }
    Err(Error::TooDeep.into())
}

/// Whether a `wanted` starts at `offset` of `ty`. If `strict`, it must be `ty` itself.
///
/// The kernel wraps a struct `x` in `x___init` to keep it from being used as one, so that never
/// counts.
pub fn holds_at(btf: &Btf, ty: TypeId, offset: u64, wanted: TypeId, strict: bool) -> bool {
    let (Ok(record), Ok(wanted)) = (btf.resolve(ty), btf.resolve(wanted)) else { return false };
    let is_alias = record.name.strip_suffix("___init") == Some(wanted.name);
    let mut walk = Walk { btf, record, offset, size: 1, in_union: false, is_nested: false };
    for _ in 0..MAX_TYPE_DEPTH {
        if walk.offset == 0 && walk.record.id == wanted.id {
            return true;
        } else if strict || is_alias || !matches!(walk.step(), Ok(Step::Member)) {
            break;
        }
    }
    false
}

/// An access, as seen from the innermost record that it has been followed into.
struct Walk<'a> {
    btf: &'a Btf,
    record: Type<'a>,
    offset: u64,
    size: u64,
    in_union: bool,
    is_nested: bool,
}

enum Step {
    /// It went into a record that is a member, or an element of one.
    Member,
    /// It went into an element of a flexible array, which may not exist.
    Trailing,
    Number,
    Pointer(Loaded),
}

fn start(place: &Place) -> u64 {
    u64::from(place.bit_offset / 8)
}

impl<'a> Walk<'a> {
    fn step(&mut self) -> Result<Step, Fault<'a>> {
        let (record, offset) = (self.record, self.offset);
        let (end, places) = (offset.saturating_add(self.size), record.places());
        let (size, skipped) = match record.kind {
            // All members but the last that starts before the access also end before it.
            Kind::Struct { size } => (
                size,
                places.clone().take_while(|place| start(place) < offset).count().saturating_sub(1),
            ),
            Kind::Union { size } => {
                self.in_union |= places.len() != 1;
                (size, 0)
            }
            _ => return Err(Fault::NoRecord(record)),
        };
        if end > u64::from(size) {
            return self.trailing()?.ok_or(Fault::Beyond { record, size, end });
        }
        for place in places.skip(skipped).take_while(|place| start(place) < end) {
            if place.bits > 0 {
                let last_bit = u64::from(place.bit_offset) + u64::from(place.bits);
                if offset <= start(&place) && last_bit <= end * 8 {
                    return Ok(Step::Number);
                }
            } else if offset < start(&place) {
                break;
            } else if let Some(step) = self.enter(place)? {
                return Ok(step);
            }
        }
        Err(Fault::Hole { record, offset })
    }

    /// Follows the access into a member that starts no later, unless that ends before it.
    fn enter(&mut self, place: Place) -> Result<Option<Step>, Fault<'a>> {
        let (btf, record) = (self.btf, self.record);
        let (inside, size) = (self.offset - start(&place), u64::from(btf.size_of(place.ty)?));
        if inside >= size {
            return Ok(None);
        }
        let (element, kind) = innermost(btf, place.ty)?;
        let in_element = inside % u64::from(btf.size_of(element)?);
        if kind.is_record() {
            (self.record, self.offset) = (btf.get(element)?, in_element);
            self.is_nested |= place.name != 0;
            return Ok(Some(Step::Member));
        } else if matches!(kind, Kind::Pointer(_)) && (in_element, self.size) != (0, 8) {
            return Err(Fault::PartOfPointer { record, member: btf.string(place.name)? });
        } else if inside + self.size > size && !self.in_union {
            return Err(Fault::PastMember { record, member: btf.string(place.name)? });
        }
        Ok(Some(pointee(btf, kind)?.map_or(Step::Number, |(pointee, tag)| {
            let Self { in_union, is_nested, .. } = *self;
            Step::Pointer(Loaded { member: place.name, pointee, tag, in_union, is_nested })
        })))
    }

    /// Follows an access past the record's end into its flexible array, if it has one.
    fn trailing(&mut self) -> Result<Option<Step>, Error> {
        let Some(last) = self.record.places().last() else { return Ok(None) };
        let Kind::Array { element, len: 0 } = self.btf.strip(last.ty)?.1 else { return Ok(None) };
        if !(start(&last)..=i32::MAX as u64).contains(&self.offset) {
            return Ok(None);
        }
        let element = self.btf.resolve(element)?;
        Ok(match element.kind {
            Kind::Int { .. } => Some(Step::Number),
            Kind::Struct { size: size @ 1.. } | Kind::Union { size: size @ 1.. } => {
                (self.record, self.offset) =
                    (element, (self.offset - start(&last)) % u64::from(size));
                self.is_nested = true;
                Some(Step::Trailing)
            }
            _ => None,
        })
    }
}

/// The element of an array of any dimensions, or the type itself.
fn innermost(btf: &Btf, mut ty: TypeId) -> Result<(TypeId, Kind), Error> {
    for _ in 0..MAX_TYPE_DEPTH {
        match btf.strip(ty)? {
            (_, Kind::Array { element, .. }) => ty = element,
            found => return Ok(found),
        }
    }
    Err(Error::TooDeep)
}
