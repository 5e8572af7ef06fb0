//! An access by names: read from a relocation's indexes, and followed through a kernel's type.

use std::fmt;

use super::compare::Comparison;
use super::{Budget, Failure};
use crate::types::code;
use crate::{
    Btf, CoreKind, CoreRecord, Error, Kind, MAX_TYPE_DEPTH, Place, Type, TypeId, without_flavour,
};

/// How many indexes an access may have, as in libbpf.
const MAX_INDEXES: usize = 64;

/// An access, without the anonymous members that it passes: a kernel may nest them otherwise.
pub(super) struct Path<'a> {
    pub root: Type<'a>,
    steps: Vec<Step<'a>>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    /// Pointer arithmetic on the root.
    Shift(u32),
    Member {
        name: &'a str,
        ty: TypeId,
    },
    Element(u32),
    Enumerator(&'a str),
}

/// Where a path ends in one set of types.
pub(super) enum Spot<'a> {
    Type(&'a Btf, TypeId),
    Enumerator(u64),
    Field(Field<'a>),
}

impl Spot<'_> {
    pub fn bit_offset(&self) -> u64 {
        if let Self::Field(field) = self { field.bit_offset } else { 0 }
    }
}

/// A member or element, and its distance from the root.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub btf: &'a Btf,
    pub ty: TypeId,
    pub bit_offset: u64,
    /// Its width if it is a bit field, or else 0.
    pub bits: u8,
    /// Whether it ends its struct, where an array of no elements has any number.
    is_last: bool,
}

impl<'a> Field<'a> {
    fn root(btf: &'a Btf, ty: TypeId) -> Self {
        Self { btf, ty, bit_offset: 0, bits: 0, is_last: false }
    }

    fn member(self, place: Place, is_last: bool) -> Self {
        let bit_offset = self.bit_offset + u64::from(place.bit_offset);
        Self { ty: place.ty, bit_offset, bits: place.bits, is_last, ..self }
    }

    fn element(self, ty: TypeId, index: u32) -> Result<Self, Error> {
        let bytes = self.btf.size_of(ty)?.checked_mul(index).ok_or(Error::Unsized(self.ty.0))?;
        Ok(Self { bit_offset: self.bit_offset + u64::from(bytes) * 8, ..Self::root(self.btf, ty) })
    }

    fn has_element(self, index: u32, len: u32) -> bool {
        index < len || len == 0 && self.is_last
    }
}

impl<'a> Path<'a> {
    /// The path of a relocation, and where it ends in the object's own types.
    pub fn parse(
        btf: &'a Btf,
        record: &CoreRecord,
        budget: &Budget,
    ) -> Result<(Self, Spot<'a>), Failure> {
        let root = btf.get(record.ty)?;
        let malformed =
            || Failure::Malformed { ty: root.to_string(), access: record.access.into() };
        let indexes: Result<Vec<u32>, _> = record.access.split(':').map(str::parse).collect();
        let indexes = indexes.map_err(|_| malformed())?;
        let mut path = Self { root, steps: Vec::new() };
        let is_of_enum =
            matches!(record.kind, CoreKind::EnumeratorExists | CoreKind::EnumeratorValue);
        let spot = match indexes[..] {
            [first, ref rest @ ..] if record.kind.is_of_field() && rest.len() < MAX_INDEXES => {
                path.steps.push(Step::Shift(first));
                let mut field = Field::root(btf, root.id).element(root.id, first)?;
                for &index in rest {
                    field = path.push(field, index, budget)?.ok_or_else(malformed)?;
                }
                Spot::Field(field)
            }
            [index] if is_of_enum => {
                let ty = btf.resolve(root.id)?;
                budget.spend(ty.info.count())?;
                let (name, value) =
                    ty.raw_enumerators().nth(index as usize).ok_or_else(malformed)?;
                path.steps.push(Step::Enumerator(btf.string(name)?));
                enumerator(&ty, value)
            }
            [0] => Spot::Type(btf, root.id),
            _ => return Err(malformed()),
        };
        Ok((path, spot))
    }

    /// Goes on to the member or element of `outer` with this index, if there is one.
    fn push(
        &mut self,
        outer: Field<'a>,
        index: u32,
        budget: &Budget,
    ) -> Result<Option<Field<'a>>, Failure> {
        let ty = outer.btf.resolve(outer.ty)?;
        if let Kind::Array { element, len } = ty.kind {
            self.steps.push(Step::Element(index));
            return Ok(outer
                .has_element(index, len)
                .then(|| outer.element(element, index))
                .transpose()?);
        }
        budget.spend(ty.places().len())?;
        let Some(place) = ty.places().nth(index as usize) else { return Ok(None) };
        let name = outer.btf.string(place.name)?;
        if !name.is_empty() {
            self.steps.push(Step::Member { name, ty: place.ty });
        }
        Ok(Some(outer.member(place, index as usize + 1 == ty.places().len())))
    }

    /// Where the path ends if it starts from `root`, one of the kernel's types.
    pub fn follow(
        &self,
        types: &Comparison<'a, '_>,
        kind: CoreKind,
        root: &Type,
    ) -> Result<Spot<'a>, Failure> {
        let btf = types.target;
        if self.steps.is_empty() {
            let fits = match kind {
                CoreKind::TypeMatches => types.matches(self.root.id, root.id)?,
                _ => types.are_compatible(self.root.id, root.id)?,
            };
            return fits.then_some(Spot::Type(btf, root.id)).ok_or_else(|| self.other_type(0));
        }
        let mut field = Field::root(btf, root.id);
        for (index, &step) in self.steps.iter().enumerate() {
            let outer = btf.resolve(field.ty)?;
            let absent = |name: &str| {
                let ty = if outer.name.is_empty() { self.prefix(index) } else { outer.to_string() };
                Failure::NoMember { ty, name: name.into() }
            };
            field = match (step, outer.kind) {
                (Step::Shift(count), _) => field.element(root.id, count)?,
                (Step::Element(at), Kind::Array { element, len }) if field.has_element(at, len) => {
                    field.element(element, at)?
                }
                (Step::Element(_), Kind::Array { len, .. }) => {
                    return Err(Failure::NoElement { access: self.prefix(index + 1), len });
                }
                (Step::Element(_), _) => return Err(self.other_type(index)),
                (Step::Member { name, ty }, _) => {
                    let member =
                        find_member(field, name, types.budget, 0)?.ok_or_else(|| absent(name))?;
                    if !types.fields_are_compatible(ty, member.ty)? {
                        return Err(self.other_type(index + 1));
                    }
                    member
                }
                (Step::Enumerator(name), _) => {
                    types.budget.spend(outer.info.count())?;
                    let name = without_flavour(name);
                    let all = btf.enumerators(&outer)?;
                    let found = all.iter().find(|each| without_flavour(each.name) == name);
                    return Ok(enumerator(&outer, found.ok_or_else(|| absent(name))?.value));
                }
            };
        }
        Ok(Spot::Field(field))
    }

    fn other_type(&self, steps: usize) -> Failure {
        Failure::OtherType(self.prefix(steps))
    }

    /// The root and the first `steps` steps, as text.
    fn prefix(&self, steps: usize) -> String {
        Self { root: self.root, steps: self.steps[..steps].to_vec() }.to_string()
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", Type { name: without_flavour(self.root.name), ..self.root })?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Shift(0) => Ok(()),
            Step::Shift(index) | Step::Element(index) => write!(f, "[{index}]"),
            Step::Member { name, .. } | Step::Enumerator(name) => write!(f, ".{name}"),
        })
    }
}

/// libbpf extends the sign of every 32-bit enumerator, even of an unsigned enum.
fn enumerator<'a>(ty: &Type, value: u64) -> Spot<'a> {
    Spot::Enumerator(if ty.info.code() == code::ENUM { value as i32 as u64 } else { value })
}

/// The member `name` of `outer`, or of an anonymous member of it.
fn find_member<'a>(
    outer: Field<'a>,
    name: &str,
    budget: &Budget,
    depth: usize,
) -> Result<Option<Field<'a>>, Failure> {
    if depth == MAX_TYPE_DEPTH {
        return Err(Error::TooDeep.into());
    }
    let places = outer.btf.resolve(outer.ty)?.places();
    let count = places.len();
    budget.spend(count)?;
    for (index, place) in places.enumerate() {
        let member = outer.member(place, index + 1 == count);
        let found = match outer.btf.raw_string(place.name)? {
            b"" => find_member(member, name, budget, depth + 1)?,
            own => (own == name.as_bytes()).then_some(member),
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}
