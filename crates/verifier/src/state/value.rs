//! What a register or a stack cell holds.

use std::num::NonZeroU8;

use kopsc_isa::InsnId;

use super::Region;
use crate::domain::{Linear, Scalar, Sym};

/// A 64-bit number: a member of `scalar` that equals `form` modulo 2^64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Number {
    pub scalar: Scalar,
    pub form: Option<Linear>,
    pub low: Option<LowBits>,
    /// This bears on no number's value, and is set only in an object with a heap.
    pub taint: Option<Taint>,
}

/// Why a number is taken for a mistake rather than for an address in the heap. A merge keeps the
/// greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Taint {
    /// If it is 0, it is a pointer that failed its check for NULL.
    Null,
    /// It was computed from such a pointer.
    FromNull,
    /// It was read from stack that nothing has written.
    Unwritten,
    /// It is a part or a hash of a kernel address, or a word of the kernel's that may be one. It can
    /// still serve as an index.
    Derived,
    /// It is a kernel address with a few bits changed.
    Address,
}

/// What is left of a form that may have wrapped around: the number's low `bits` are those of
/// `symbol + constant`. So a check of `(u32)(n - 1) < 64` still bounds `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LowBits {
    pub symbol: Sym,
    pub constant: u32,
    /// At most 32.
    pub bits: NonZeroU8,
}

impl LowBits {
    pub fn of(form: &Linear, bits: u32) -> Option<Self> {
        let bits = NonZeroU8::new(bits.min(32) as u8)?;
        Some(Self { symbol: form.lone_symbol()?, constant: form.constant as u32, bits })
    }

    /// The same for the low `bits` of the number plus `step`.
    pub fn moved(self, step: u64, bits: u32) -> Option<Self> {
        let bits = NonZeroU8::new(bits.min(self.bits.get().into()) as u8)?;
        Some(Self { constant: self.constant.wrapping_add(step as u32), bits, ..self })
    }
}

impl Number {
    pub const ANY: Self = Self { scalar: Scalar::ANY, form: None, low: None, taint: None };
    pub const ANY_WORD: Self = Self { scalar: Scalar::ANY_WORD, ..Self::ANY };
    /// A form leaves room for one more term, so that it can be compared with the packet's length.
    pub const MAX_TERMS: usize = 3;

    pub fn constant(value: u64) -> Self {
        Scalar::constant(value).into()
    }

    /// All that its low bits are known to equal.
    pub fn links(&self) -> impl Iterator<Item = LowBits> {
        self.low.into_iter().chain(self.form.as_ref().and_then(|form| LowBits::of(form, 32)))
    }

    /// Its form, or the constant that it is.
    pub fn linear(&self) -> Option<Linear> {
        self.form.or_else(|| self.scalar.as_constant().map(|value| Linear::constant(value as i64)))
    }
}

impl From<Scalar> for Number {
    fn from(scalar: Scalar) -> Self {
        Self { scalar, ..Self::ANY }
    }
}

/// Pointers with the same region and identity have the same base address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity(pub u32);

impl Identity {
    /// For a region that has one base for the whole run, or until its pointers are voided.
    pub const ONLY: Self = Self(0);
}

/// The address `base + offset`, where `base` is a region's, or may be 0 if the pointer is nullable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pointer {
    pub region: Region,
    pub identity: Identity,
    /// The [`Held`](super::Held) reference that keeps it valid, or [`Identity::ONLY`] if it needs
    /// none. For a map's value it is the identity of the map instead.
    pub owner: Identity,
    pub offset: Number,
    pub nullable: bool,
    /// An instruction that it may have come from. This serves only messages.
    pub origin: InsnId,
}

impl Pointer {
    pub fn to(region: Region, offset: Number, origin: InsnId) -> Self {
        Self {
            region,
            identity: Identity::ONLY,
            owner: Identity::ONLY,
            offset,
            nullable: false,
            origin,
        }
    }

    pub fn or_null(self, nullable: bool) -> Self {
        Self { nullable, ..self }
    }

    /// The same address, as one that lives by no reference.
    pub fn unowned(&self) -> Self {
        Self { owner: Identity::ONLY, ..*self }
    }

    /// Whether the low halves of the two differ as those of their offsets do.
    pub fn same_low_base(&self, other: &Self) -> bool {
        let in_packet =
            |pointer: &Self| matches!(pointer.region, Region::Packet | Region::PacketLowHalf);
        !self.nullable
            && !other.nullable
            && (self.same_base(other) || in_packet(self) && in_packet(other))
    }

    pub fn same_base(&self, other: &Self) -> bool {
        self.region == other.region && self.identity == other.identity
    }
}

/// Why something that was a pointer cannot be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Voided {
    PacketMoved(InsnId),
    /// What it lived by was given back. The text names that.
    Released(&'static str, InsnId),
    Unlocked(InsnId),
    FrameEnded(InsnId),
    /// It went through arithmetic that is not the addition of a number.
    Mangled(InsnId),
    /// It differs in kind between paths that were merged.
    Mixed,
    /// It comes from the kernel, and there is no BTF to say whether it is a pointer.
    Untyped,
    /// It comes of a fault that has been reported.
    Faulted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    /// It may never have been written, or it is dead. Reading it is an error.
    Unset,
    Number(Number),
    Pointer(Pointer),
    /// Any 64 bits, like [`Number::ANY`], but with a past that a message should tell.
    Void(Voided),
}

impl Value {
    pub fn constant(value: u64) -> Self {
        Self::Number(Number::constant(value))
    }

    pub fn pointer(&self) -> Option<&Pointer> {
        match self {
            Self::Pointer(pointer) => Some(pointer),
            _ => None,
        }
    }

    pub fn is_address(&self) -> bool {
        self.pointer().is_some_and(|pointer| pointer.region != Region::PacketLowHalf)
    }

    /// Its bits as a number. Nothing is known of an address.
    pub fn bits(&self) -> &Number {
        match self {
            Self::Number(number) => number,
            Self::Pointer(Pointer { region: Region::PacketLowHalf, .. }) => &Number::ANY_WORD,
            _ => &Number::ANY,
        }
    }

    /// The number that it is, or its offset.
    pub fn part(&self) -> Option<&Number> {
        match self {
            Self::Number(number) | Self::Pointer(Pointer { offset: number, .. }) => Some(number),
            Self::Unset | Self::Void(_) => None,
        }
    }

    pub fn part_mut(&mut self) -> Option<&mut Number> {
        match self {
            Self::Number(number) | Self::Pointer(Pointer { offset: number, .. }) => Some(number),
            Self::Unset | Self::Void(_) => None,
        }
    }

    /// Why it is no address in the heap, unless it may be one.
    pub fn taint(&self) -> Option<Taint> {
        match self {
            Self::Number(Number { taint: Some(Taint::Null), scalar, .. }) => {
                scalar.contains(0).then_some(Taint::Null)
            }
            Self::Number(number) => number.taint,
            Self::Void(Voided::Untyped) => Some(Taint::Derived),
            Self::Pointer(_) | Self::Void(_) => Some(Taint::Address),
            Self::Unset => None,
        }
    }

    /// The same, with this taint if it is a number.
    pub fn tainted(self, taint: Option<Taint>) -> Self {
        match self {
            Self::Number(number) => Self::Number(Number { taint, ..number }),
            other => other,
        }
    }

    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Number(number) if number.scalar.as_constant() == Some(0))
    }

    /// What it is if it is not NULL, unless it always is.
    pub fn unless_null(&self) -> Option<Self> {
        match *self {
            Self::Pointer(pointer) if pointer.offset.scalar.as_constant() == Some(0) => {
                Some(Self::Pointer(Pointer { nullable: false, ..pointer }))
            }
            _ => (!self.is_zero()).then_some(*self),
        }
    }

    /// Whether a pointer to `pointer`'s region can stand for both, by being nullable.
    pub fn is_null_for(&self, pointer: &Pointer) -> bool {
        self.is_zero()
            && pointer.region.can_be_null()
            && pointer.offset.scalar.as_constant() == Some(0)
    }

    /// Whether merging the two keeps what kind of thing each is.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pointer(a), Self::Pointer(b)) => a.region == b.region,
            (Self::Pointer(pointer), other) | (other, Self::Pointer(pointer)) => {
                other.is_null_for(pointer)
            }
            _ => true,
        }
    }
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        Self::Number(scalar.into())
    }
}
