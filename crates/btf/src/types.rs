//! One type, and what its record holds.

use std::fmt;

use crate::bytes::{entries, words};

/// A type's number. 0 is `void`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct TypeId(pub u32);

/// What a type is, with what it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Void,
    Int {
        size: u32,
    },
    Float {
        size: u32,
    },
    Enum {
        size: u32,
    },
    Pointer(TypeId),
    Array {
        element: TypeId,
        len: u32,
    },
    Struct {
        size: u32,
    },
    Union {
        size: u32,
    },
    Forward,
    Typedef(TypeId),
    /// `const`, `volatile` or `restrict`.
    Qualifier(TypeId),
    TypeTag(TypeId),
    DeclTag(TypeId),
    Function(TypeId),
    Prototype {
        returns: TypeId,
    },
    Variable(TypeId),
    /// An ELF section and its variables.
    Section {
        size: u32,
    },
}

impl Kind {
    /// Whether it is a struct or a union.
    pub fn is_record(self) -> bool {
        matches!(self, Self::Struct { .. } | Self::Union { .. })
    }
}

/// The numbers that the format gives to kinds.
pub(crate) mod code {
    pub const VOID: u8 = 0;
    pub const INT: u8 = 1;
    pub const POINTER: u8 = 2;
    pub const ARRAY: u8 = 3;
    pub const STRUCT: u8 = 4;
    pub const UNION: u8 = 5;
    pub const ENUM: u8 = 6;
    pub const FORWARD: u8 = 7;
    pub const TYPEDEF: u8 = 8;
    pub const VOLATILE: u8 = 9;
    pub const CONST: u8 = 10;
    pub const RESTRICT: u8 = 11;
    pub const FUNCTION: u8 = 12;
    pub const PROTOTYPE: u8 = 13;
    pub const VARIABLE: u8 = 14;
    pub const SECTION: u8 = 15;
    pub const FLOAT: u8 = 16;
    pub const DECL_TAG: u8 = 17;
    pub const TYPE_TAG: u8 = 18;
    pub const ENUM64: u8 = 19;
}

/// A record's second word: its kind, its count and a flag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Info(pub u32);

impl Info {
    pub fn code(self) -> u8 {
        (self.0 >> 24 & 0x1f) as u8
    }

    pub fn count(self) -> usize {
        self.0 as usize & 0xffff
    }

    pub fn flag(self) -> bool {
        self.0 >> 31 == 1
    }

    /// How many bytes follow the three fixed words, if the kind is known.
    pub fn tail_len(self) -> Option<usize> {
        // Tables, since a branch on the kind would be mispredicted for most of a kernel's types.
        const ONCE: [u8; 20] = [0, 4, 0, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 4, 0, 0];
        const EACH: [u8; 20] = [0, 0, 0, 0, 12, 12, 8, 0, 0, 0, 0, 0, 0, 8, 0, 12, 0, 0, 0, 12];
        let code = usize::from(self.code());
        (1..ONCE.len())
            .contains(&code)
            .then(|| usize::from(ONCE[code]) + usize::from(EACH[code]) * self.count())
    }
}

/// One record of the type table. It prints as C names it.
#[derive(Clone, Copy, Debug)]
pub struct Type<'a> {
    /// Its number.
    pub id: TypeId,
    /// Its name, or "" if it has none.
    pub name: &'a str,
    /// What it is.
    pub kind: Kind,
    pub(crate) info: Info,
    /// What follows the three fixed words.
    pub(crate) tail: &'a [u8],
}

impl<'a> Type<'a> {
    /// The value of an enum's first member, without its sign.
    pub fn first_enumerator(&self) -> Option<u64> {
        self.raw_enumerators().next().map(|(_, value)| value)
    }

    /// The name's offset and the value, without its sign, of each member of an enum.
    pub(crate) fn raw_enumerators(&self) -> impl Iterator<Item = (u32, u64)> + use<'a> {
        let narrow = entries(self.tail_if(&[code::ENUM])).map(|[name, low]| [name, low, 0]);
        let all = narrow.chain(entries(self.tail_if(&[code::ENUM64])));
        all.map(|[name, low, high]| (name, u64::from(high) << 32 | u64::from(low)))
    }

    /// How an integer is encoded.
    pub fn int(&self) -> Option<Int> {
        let [word] = entries(self.tail_if(&[code::INT])).next()?;
        let [bits, _, bit_offset, encoding] = word.to_le_bytes();
        let has = |flag: u8| encoding & flag != 0;
        Some(Int { bits, bit_offset, is_signed: has(1), is_char: has(2), is_bool: has(4) })
    }

    /// Whether it is a signed integer or enum.
    pub fn is_signed(&self) -> bool {
        match self.kind {
            Kind::Enum { .. } => self.info.flag(),
            _ => self.int().is_some_and(|int| int.is_signed),
        }
    }

    /// Whether it is the qualifier `const`.
    pub fn is_const(&self) -> bool {
        self.info.code() == code::CONST
    }

    /// Whether it is the qualifier `volatile`.
    pub fn is_volatile(&self) -> bool {
        self.info.code() == code::VOLATILE
    }

    /// Whether it declares a union without defining it.
    pub fn is_forward_union(&self) -> bool {
        self.kind == Kind::Forward && self.info.flag()
    }

    /// The linkage of a function or variable.
    pub fn linkage(&self) -> Option<Linkage> {
        let number = match self.kind {
            Kind::Function(_) => self.info.count(),
            Kind::Variable(_) => words::<1>(self.tail)[0] as usize,
            _ => return None,
        };
        [Linkage::Static, Linkage::Global, Linkage::Extern].get(number).copied()
    }

    /// The index of the member or parameter that a declaration tag is on, unless it is on the
    /// whole.
    pub fn component(&self) -> Option<u32> {
        let [index] = entries(self.tail_if(&[code::DECL_TAG])).next()?;
        (index != u32::MAX).then_some(index)
    }

    /// Where each member of a struct or union lies. This is faster than [`Btf::members`], since
    /// it reads no names.
    ///
    /// [`Btf::members`]: crate::Btf::members
    pub fn places(&self) -> impl ExactSizeIterator<Item = Place> + Clone + use<'a> {
        // With the flag set, the top byte of an offset is the size of a bit field.
        let has_bits = self.info.flag();
        entries(self.tail_if(&[code::STRUCT, code::UNION])).map(move |[name, ty, offset]| {
            let (bit_offset, bits) =
                if has_bits { (offset & 0xff_ffff, (offset >> 24) as u8) } else { (offset, 0) };
            Place { name, ty: TypeId(ty), bit_offset, bits }
        })
    }

    /// The tail, if the record has one of these kinds.
    pub(crate) fn tail_if(&self, codes: &[u8]) -> &'a [u8] {
        if codes.contains(&self.info.code()) { self.tail } else { &[] }
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keyword = match self.kind {
            Kind::Void => return f.write_str("void"),
            Kind::Union { .. } => "union ",
            Kind::Forward if self.is_forward_union() => "union ",
            Kind::Struct { .. } | Kind::Forward => "struct ",
            Kind::Enum { .. } => "enum ",
            _ => "",
        };
        write!(f, "{keyword}{}", if self.name.is_empty() { "(anonymous)" } else { self.name })
    }
}

/// The encoding of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Int {
    /// How many bits count. Old compilers describe bit fields with this and `bit_offset`.
    pub bits: u8,
    pub bit_offset: u8,
    pub is_signed: bool,
    pub is_char: bool,
    pub is_bool: bool,
}

/// Who can name a function or variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// Only its own object.
    Static,
    /// Other objects too.
    Global,
    /// It is defined elsewhere.
    Extern,
}

/// A field of a struct or union.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Its name, or "" for an anonymous struct or union.
    pub name: &'a str,
    /// Its type.
    pub ty: TypeId,
    /// Its offset in bits.
    pub bit_offset: u32,
    /// Its width if it is a bit field, or else 0.
    pub bits: u8,
}

/// A [`Member`] whose name has not been read.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The offset of its name among the strings.
    pub name: u32,
    /// Its type.
    pub ty: TypeId,
    /// Its offset in bits.
    pub bit_offset: u32,
    /// Its width if it is a bit field, or else 0.
    pub bits: u8,
}

/// A parameter of a [`Kind::Prototype`].
#[derive(Clone, Copy, Debug)]
pub struct Parameter<'a> {
    /// Its name, or "".
    pub name: &'a str,
    /// Its type. A last one of `void` stands for `...`.
    pub ty: TypeId,
}

/// A member of an enum.
#[derive(Clone, Copy, Debug)]
pub struct Enumerator<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its value, with the sign extended if the enum is signed.
    pub value: u64,
}

/// A declaration tag.
#[derive(Clone, Copy, Debug)]
pub struct Tag<'a> {
    /// What it says.
    pub text: &'a str,
    /// The index of the member or parameter that it is on, unless it is on the whole.
    pub component: Option<u32>,
}

/// A variable of a [`Kind::Section`], or a function that `.ksyms` declares.
#[derive(Clone, Copy, Debug)]
pub struct Variable<'a> {
    /// The [`Kind::Variable`] or [`Kind::Function`] that declares it.
    pub id: TypeId,
    /// Its name.
    pub name: &'a str,
    /// Its type.
    pub ty: TypeId,
    /// Its offset in the section. A compiler may leave 0 here, and the truth in the symbol.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}
