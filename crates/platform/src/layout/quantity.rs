//! The numbers that differ between builds of Linux, and how its BTF gives them.

use std::fmt;

use kopsc_btf::{Btf, Kind, MAX_TYPE_DEPTH, Member, TypeId};
use kopsc_isa::Size;

/// A member of a kernel struct, whose offset depends on the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelField {
    /// The struct's name.
    pub record: &'static str,
    /// The names that lead to the member, with dots between. An array stands for its first element,
    /// and `(name)` takes the bytes there as that struct.
    pub member: &'static str,
    /// The member's size, which native code relies on.
    pub size: Size,
}

/// A bit field of a kernel struct, which lies within one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct KernelBits {
    pub record: &'static str,
    pub member: &'static str,
    pub width: u8,
}

/// A number that a kernel's BTF gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Quantity {
    /// An offset in bytes.
    Offset(KernelField),
    /// An offset in bits.
    Bits(KernelBits),
    /// The size of a struct.
    Size(&'static str),
    /// 1 if a struct has a member, or else 0. That tells of an option of the kernel's configuration.
    Has { record: &'static str, member: &'static str },
    /// A value of an enum.
    Value { of: &'static str, name: &'static str },
}

impl From<KernelField> for Quantity {
    fn from(field: KernelField) -> Self {
        Self::Offset(field)
    }
}

impl From<KernelBits> for Quantity {
    fn from(bits: KernelBits) -> Self {
        Self::Bits(bits)
    }
}

/// Its name in profiles and modules.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Offset(KernelField { record, member, .. }) => write!(f, "{record}.{member}"),
            Self::Bits(KernelBits { record, member, width }) => {
                write!(f, "{record}.{member}:{width}")
            }
            Self::Size(record) => write!(f, "sizeof({record})"),
            Self::Has { record, member } => write!(f, "has({record}.{member})"),
            Self::Value { name, .. } => f.write_str(name),
        }
    }
}

/// Offsets and sizes are below this, so that a few of them add up within an `i32`.
const LIMIT: u32 = 1 << 28;

impl Quantity {
    pub(super) fn find(self, btf: &Btf) -> Option<u32> {
        let found = match self {
            Self::Offset(field) => {
                let found = reach(btf, field.record, field.member)?;
                let is_whole = found.bits == 0 && found.bit_offset % 8 == 0;
                (is_whole && btf.size_of(found.ty) == Ok(field.size.bytes()))
                    .then_some(found.bit_offset / 8)
            }
            Self::Bits(KernelBits { record, member, width }) => {
                let found = reach(btf, record, member)?;
                (found.bits == width && found.bit_offset % 8 + u32::from(width) <= 8)
                    .then_some(found.bit_offset)
            }
            Self::Size(record) => btf.size_of(btf.find_struct(record)?).ok(),
            Self::Has { record, member } => {
                Some(member_of(btf, btf.find_struct(record)?, member).is_some().into())
            }
            Self::Value { of, name } => {
                let (_, ty) = btf.find(of, |kind| matches!(kind, Kind::Enum { .. }))?;
                let all = btf.enumerators(&ty).ok()?;
                all.iter().find(|each| each.name == name)?.value.try_into().ok()
            }
        };
        found.filter(|&number| number < LIMIT)
    }

    /// What to say of a kernel that lacks it.
    pub(super) fn absence(self) -> String {
        match self {
            Self::Offset(KernelField { record, member, size }) => {
                let bytes = size.bytes();
                format!("the kernel's `struct {record}` has no {bytes}-byte member `{member}`")
            }
            Self::Bits(KernelBits { record, member, width }) => {
                format!("the kernel's `struct {record}` has no {width}-bit member `{member}`")
            }
            Self::Size(record) | Self::Has { record, .. } => {
                format!("the kernel has no `struct {record}`")
            }
            Self::Value { of, name } => format!("the kernel's `enum {of}` has no `{name}`"),
        }
    }
}

/// The member that a [`KernelField::member`] names, with its offset from the outermost struct.
fn reach<'a>(btf: &'a Btf, record: &str, path: &str) -> Option<Member<'a>> {
    let whole = Member { name: "", ty: btf.find_struct(record)?, bit_offset: 0, bits: 0 };
    path.split('.').try_fold(whole, |outer, name| {
        if let Some(overlay) = name.strip_prefix('(').and_then(|name| name.strip_suffix(')')) {
            return Some(Member { ty: btf.find_struct(overlay)?, ..outer });
        }
        let inner = member_of(btf, outer.ty, name)?;
        let bit_offset = outer.bit_offset.checked_add(inner.bit_offset)?;
        Some(Member { ty: element(btf, inner.ty)?, bit_offset, ..inner })
    })
}

/// A member of a struct or union, which may lie in an anonymous one.
fn member_of<'a>(btf: &'a Btf, record: TypeId, name: &str) -> Option<Member<'a>> {
    let (mut seen, mut pending) = (std::collections::HashSet::new(), vec![(record, 0)]);
    while let Some((id, base)) = pending.pop() {
        for member in btf.members(&btf.resolve(id).ok()?).ok()? {
            let bit_offset = member.bit_offset.checked_add(base)?;
            if member.name == name {
                return Some(Member { bit_offset, ..member });
            }
            if member.name.is_empty() && seen.insert(member.ty) {
                pending.push((member.ty, bit_offset));
            }
        }
    }
    None
}

/// The type itself, or that of its elements.
fn element(btf: &Btf, mut ty: TypeId) -> Option<TypeId> {
    for _ in 0..MAX_TYPE_DEPTH {
        match btf.strip(ty).ok()?.1 {
            Kind::Array { element, .. } => ty = element,
            _ => return Some(ty),
        }
    }
    None
}
