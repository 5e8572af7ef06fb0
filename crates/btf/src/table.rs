//! The type and string tables.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use crate::bytes::{Order, entries, swap, words};
use crate::index::Indexes;
use crate::types::{Info, code};
use crate::{Enumerator, Error, Kind, Member, Parameter, Type, TypeId, Variable};

/// How many bytes a name may have. Linux allows 512. Source lines are cut at this length.
pub const MAX_NAME_LEN: usize = 4096;

const FIXED_BYTES: usize = 12;

/// The kinds of type by which a program names something of the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Named {
    Function,
    Variable,
    Typedef,
}

/// The contents of a `.BTF` section, or a kernel's types.
#[derive(Clone, Default)]
pub struct Btf {
    bytes: Bytes,
    types: Range<usize>,
    strings: Range<usize>,
    /// Where each type from 1 on starts in `types`.
    starts: Vec<u32>,
    /// The kind of each, apart, so that a search need not touch every record.
    codes: Vec<u8>,
    pub(crate) indexes: Indexes,
}

impl fmt::Debug for Btf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Btf({} types)", self.len())
    }
}

impl Btf {
    /// Reads a copy of `bytes`, in either byte order.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Order::of(bytes)?;
        Self::from_vec(bytes.to_vec())
    }

    /// Reads `bytes`, in either byte order.
    pub fn from_vec(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::from_shared(bytes.into())
    }

    /// Reads `bytes` where they lie, such as in a mapped file. Only big-endian ones are copied.
    pub fn from_shared(mut bytes: Bytes) -> Result<Self, Error> {
        let order = Order::of(&bytes)?;
        let (types, strings) = (order.part(&bytes, 0)?, order.part(&bytes, 1)?);
        if order == Order::Big {
            let mut swapped = Vec::from(bytes);
            swap(&mut swapped, types.clone())?;
            bytes = swapped.into();
        }
        let most = types.len() / FIXED_BYTES;
        let (mut starts, mut codes) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let mut rest = &bytes[types.clone()];
        while !rest.is_empty() {
            let info = Info(Order::Little.word(rest, 1)?);
            let tail = info.tail_len().ok_or(Error::UnknownKind(info.code().into()))?;
            starts.push((types.len() - rest.len()) as u32);
            codes.push(info.code());
            rest = rest.get(FIXED_BYTES + tail..).ok_or(Error::Truncated)?;
        }
        Ok(Self { bytes, types, strings, starts, codes, indexes: Indexes::default() })
    }

    /// The whole section, in little-endian order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Those bytes, up to the end of the last table.
    pub fn without_padding(&self) -> &[u8] {
        &self.bytes[..self.types.end.max(self.strings.end)]
    }

    /// The id of a function, variable or typedef in the BTF of a module, which extends this.
    pub fn find_in_module(&self, module: &[u8], name: &str, wanted: Named) -> Option<TypeId> {
        let wanted = match wanted {
            Named::Function => code::FUNCTION,
            Named::Variable => code::VARIABLE,
            Named::Typedef => code::TYPEDEF,
        };
        let [types, strings] = [0, 1].map(|part| Order::Little.part(module, part).ok());
        let (mut rest, strings) = (&module[types?], &module[strings?]);
        // A name that the kernel has too lies among the kernel's strings.
        let text = |at: usize| match at.checked_sub(self.strings.len()) {
            Some(own) => strings.get(own..),
            None => self.bytes[self.strings.clone()].get(at..),
        };
        for id in self.len() as u32 + 1.. {
            let [at, info] = [0, 1].map(|word| Order::Little.word(rest, word).ok());
            let (info, tail) = (Info(info?), text(at? as usize)?.strip_prefix(name.as_bytes()));
            if info.code() == wanted && tail.is_some_and(|tail| tail.starts_with(&[0])) {
                return Some(TypeId(id));
            }
            rest = rest.get(FIXED_BYTES + info.tail_len()?..)?;
        }
        None
    }

    /// How many types there are besides `void`.
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Whether there is no type but `void`.
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// The number of every type but `void`.
    pub fn ids(&self) -> impl Iterator<Item = TypeId> + use<> {
        (1..=self.len() as u32).map(TypeId)
    }

    /// The types whose kinds have a `wanted` code.
    pub(crate) fn ids_with(&self, wanted: impl Fn(u8) -> bool) -> Vec<TypeId> {
        // Kinds alternate too much for a branch: write each id, and keep those that are wanted.
        let count = self.codes.iter().filter(|&&code| wanted(code)).count();
        let (mut ids, mut kept) = (vec![TypeId(0); count + 1], 0);
        for (&code, id) in self.codes.iter().zip(1..) {
            ids[kept] = TypeId(id);
            kept += usize::from(wanted(code));
        }
        ids.pop();
        ids
    }

    /// The bytes of the string at `offset`, up to [`MAX_NAME_LEN`] and one. Source text need not
    /// be UTF-8.
    pub fn raw_string(&self, offset: u32) -> Result<&[u8], Error> {
        let rest = self.bytes[self.strings.clone()].get(offset as usize..).unwrap_or_default();
        let rest = &rest[..rest.len().min(MAX_NAME_LEN + 1)];
        match memchr::memchr(0, rest) {
            Some(len) => Ok(&rest[..len]),
            None if rest.len() > MAX_NAME_LEN => Ok(rest),
            None => Err(Error::BadString(offset)),
        }
    }

    /// The name at `offset`.
    pub fn string(&self, offset: u32) -> Result<&str, Error> {
        match self.raw_string(offset)? {
            bytes if bytes.len() > MAX_NAME_LEN => Err(Error::LongString(offset)),
            bytes => str::from_utf8(bytes).map_err(|_| Error::BadString(offset)),
        }
    }

    /// The bytes from the start of a type's record on.
    fn record(&self, id: TypeId) -> Result<&[u8], Error> {
        let Some(index) = (id.0 as usize).checked_sub(1) else { return Ok(&[0; FIXED_BYTES]) };
        let start = *self.starts.get(index).ok_or(Error::NoSuchType(id.0))? as usize;
        Ok(&self.bytes[self.types.start + start..])
    }

    /// The bytes of a type's name, or none if it has no valid one.
    pub(crate) fn raw_name(&self, id: TypeId) -> &[u8] {
        self.record(id).and_then(|record| self.raw_string(words::<1>(record)[0])).unwrap_or(&[])
    }

    /// The string table from a type's name on. This does not look for the name's end.
    pub(crate) fn name_onwards(&self, id: TypeId) -> &[u8] {
        let Ok([name]) = self.record(id).map(words) else { return &[] };
        self.bytes[self.strings.clone()].get(name as usize..).unwrap_or_default()
    }

    /// What the type with this number is.
    pub fn kind(&self, id: TypeId) -> Result<Kind, Error> {
        let record = self.record(id)?;
        let [_, info, size] = words(record);
        let target = TypeId(size);
        Ok(match Info(info).code() {
            code::VOID => Kind::Void,
            code::INT => Kind::Int { size },
            code::POINTER => Kind::Pointer(target),
            code::ARRAY => {
                let [element, _, len] = words(&record[FIXED_BYTES..]);
                Kind::Array { element: TypeId(element), len }
            }
            code::STRUCT => Kind::Struct { size },
            code::UNION => Kind::Union { size },
            code::ENUM | code::ENUM64 => Kind::Enum { size },
            code::FORWARD => Kind::Forward,
            code::TYPEDEF => Kind::Typedef(target),
            code::VOLATILE | code::CONST | code::RESTRICT => Kind::Qualifier(target),
            code::FUNCTION => Kind::Function(target),
            code::PROTOTYPE => Kind::Prototype { returns: target },
            code::VARIABLE => Kind::Variable(target),
            code::SECTION => Kind::Section { size },
            code::FLOAT => Kind::Float { size },
            code::DECL_TAG => Kind::DeclTag(target),
            code::TYPE_TAG => Kind::TypeTag(target),
            other => return Err(Error::UnknownKind(other.into())),
        })
    }

    /// The type with this number.
    pub fn get(&self, id: TypeId) -> Result<Type<'_>, Error> {
        let record = self.record(id)?;
        let [name, info] = words(record);
        let info = Info(info);
        let tail = &record[FIXED_BYTES..][..info.tail_len().unwrap_or(0)];
        let name = if name == 0 { "" } else { self.string(name)? };
        Ok(Type { id, name, kind: self.kind(id)?, info, tail })
    }

    /// The fields of a struct or union. Other types have none.
    pub fn members(&self, ty: &Type) -> Result<Vec<Member<'_>>, Error> {
        let members = ty.places().map(|place| {
            let name = self.string(place.name)?;
            Ok(Member { name, ty: place.ty, bit_offset: place.bit_offset, bits: place.bits })
        });
        members.collect()
    }

    /// The parameters of a prototype. Other types have none.
    pub fn parameters(&self, prototype: &Type) -> Result<Vec<Parameter<'_>>, Error> {
        entries(prototype.tail_if(&[code::PROTOTYPE]))
            .map(|[name, ty]| Ok(Parameter { name: self.string(name)?, ty: TypeId(ty) }))
            .collect()
    }

    /// The members of an enum. Other types have none.
    pub fn enumerators(&self, ty: &Type) -> Result<Vec<Enumerator<'_>>, Error> {
        let extends = ty.info.code() == code::ENUM && ty.is_signed();
        let enumerators = ty.raw_enumerators().map(|(name, value)| {
            let value = if extends { value as i32 as u64 } else { value };
            Ok(Enumerator { name: self.string(name)?, value })
        });
        enumerators.collect()
    }

    /// The variables of a section. Other types have none.
    pub fn variables(&self, section: &Type) -> Result<Vec<Variable<'_>>, Error> {
        let mut variables = Vec::new();
        for [id, offset, size] in entries(section.tail_if(&[code::SECTION])) {
            let Type { id, name, kind, .. } = self.get(TypeId(id))?;
            if let Kind::Variable(ty) | Kind::Function(ty) = kind {
                variables.push(Variable { id, name, ty, offset, size });
            }
        }
        Ok(variables)
    }
}
