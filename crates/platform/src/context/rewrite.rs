//! What Linux makes of an access to a field, as a [`Formula`].

use kopsc_isa::{AluOp, Cond, Size, UnaryOp};

use super::{ContextField, FieldAccess};
use crate::members::*;
use crate::{Formula, KernelBits, KernelField, Layouts, MissingField, Quantity};

type Result<T = Formula> = std::result::Result<T, MissingField>;

/// How a field's value follows from its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// It is the last member. That of an array is the first element.
    Plain,
    /// Likewise, and its bytes beyond the member's read as 0 however they are loaded.
    Padded,
    /// It is the elements of an array after the first.
    Later,
    /// It is what the last member points to.
    Pointee,
    /// The last member is in the shared part of the `sk_buff` that the others lead to.
    Shared,
    /// It is a bit field of the context itself.
    Bits(KernelBits),
    /// It is 1 unless the member is 0.
    Flag,
    /// The member is its upper half.
    Upper,
    /// The member holds the sending processor instead, while it is at most `NR_CPUS`.
    Napi,
    /// A store of [`NO_QUEUE`] or more does nothing.
    TxQueue,
    /// [`NO_QUEUE`] reads as -1.
    RxQueue,
    /// At ingress, a program that knows no `tstamp_type` sees and sets only times of arrival.
    Tstamp,
    /// It is the end of the linear part of the `sk_buff` that is the context.
    LinearEnd,
}

/// When a field reads as 0, and ignores stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Guard {
    None,
    /// While the first member of its path is NULL.
    Null,
    /// While this member of the context is 0.
    Unless(KernelField),
}

const NO_QUEUE: i64 = 0xffff;
const MINUS_ONE: i64 = u32::MAX as i64;

impl ContextField {
    /// What an access to a rewritten field becomes. That of a load gives the value of `dst`, before
    /// any sign extension.
    pub fn formula(&self, access: FieldAccess, layouts: &Layouts) -> Result {
        let field = self.variants.iter().find(|row| row.exists_on(access.hook)).unwrap_or(self);
        Rewrite { field, access, layouts }.whole()
    }

    /// All that its formulas may ask of [`Layouts`].
    pub(crate) fn quantities(&self) -> Vec<Quantity> {
        let mut all = match self.rule {
            Rule::Shared => vec![SKB_HEAD.into(), SKB_END.into()],
            Rule::Bits(bits) => vec![bits.into()],
            Rule::Napi => vec![NR_CPUS],
            Rule::Tstamp => vec![CONFIG_NET_XGRESS, SKB_AT_INGRESS.into(), SKB_TSTAMP_TYPE.into()],
            Rule::LinearEnd => vec![SKB_DATA.into(), SKB_LEN.into(), SKB_DATA_LEN.into()],
            _ => Vec::new(),
        };
        if let Guard::Unless(flag) = self.guard {
            all.push(flag.into());
        }
        all.extend(self.path.iter().map(|&member| Quantity::from(member)).chain(self.option));
        all.extend(self.variants.iter().flat_map(Self::quantities));
        all
    }
}

/// [`Formula::bind`] for a body that fails either always or never.
fn try_bind(value: Formula, body: impl Fn(Formula) -> Result) -> Result {
    body(Formula::Const(0))?;
    Ok(value.bind(|value| body(value).expect("it has been made once")))
}

struct Rewrite<'a> {
    field: &'a ContextField,
    access: FieldAccess,
    layouts: &'a Layouts,
}

impl Rewrite<'_> {
    fn whole(&self) -> Result {
        let ContextField { path, rule, guard, option, .. } = *self.field;
        if option.map_or(Ok(1), |option| self.layouts.get(option))? == 0 {
            let constant = if rule == Rule::RxQueue { MINUS_ONE } else { 0 };
            return Ok(Formula::Const(self.access.size.truncate(constant as u64) as i64));
        }
        match (guard, path) {
            (Guard::Null, [first, rest @ ..]) => {
                try_bind(self.load(Formula::RECORD, *first)?, |pointer| {
                    Ok(pointer.clone().choose(Cond::Ne, 0, self.follow(pointer, rest)?, 0))
                })
            }
            (Guard::Unless(flag), _) => {
                let access = self.follow(Formula::RECORD, path)?;
                Ok(self.load(Formula::RECORD, flag)?.choose(Cond::Ne, 0, access, 0))
            }
            _ => self.follow(Formula::RECORD, path),
        }
    }

    fn follow(&self, holder: Formula, path: &[KernelField]) -> Result {
        match (self.field.rule, path) {
            (Rule::Bits(bits), []) => Ok(self.part(self.bits(bits)?, Size::B1)),
            (Rule::LinearEnd, []) => {
                let [data, len, paged] =
                    [SKB_DATA, SKB_LEN, SKB_DATA_LEN].map(|each| self.load(holder.clone(), each));
                Ok(data?.alu(AluOp::Add, len?).alu(AluOp::Sub, paged?))
            }
            (_, []) => Ok(self.bytes(holder, self.inside(), self.access.size)),
            (Rule::Shared, &[last]) => {
                let head = self.load(holder.clone(), SKB_HEAD)?;
                self.member(head.alu(AluOp::Add, self.load(holder, SKB_END)?), last)
            }
            (rule, &[last]) if rule != Rule::Pointee => self.converted(holder, last),
            (_, [pointer, rest @ ..]) => self.follow(self.load(holder, *pointer)?, rest),
        }
    }

    /// The access to the last member, under the rules that change its value.
    fn converted(&self, holder: Formula, member: KernelField) -> Result {
        let value = self.load(holder.clone(), member)?;
        let word = |value| self.part(value, Size::B4);
        Ok(match self.field.rule {
            Rule::Flag => word(value.choose(Cond::Ne, 0, 1, 0)),
            Rule::Upper => self.part(value.alu(AluOp::Lsh, 16), member.size),
            Rule::Napi => {
                let processors = i64::from(self.layouts.get(NR_CPUS)?);
                word(value.bind(|id| id.clone().choose(Cond::Gt, processors, id, 0)))
            }
            Rule::RxQueue => {
                word(value.bind(|queue| queue.clone().choose(Cond::Ne, NO_QUEUE, queue, MINUS_ONE)))
            }
            Rule::TxQueue if self.access.writes => {
                let queue = Formula::STORED.unary(UnaryOp::ZeroExtend(self.access.size));
                queue.choose(Cond::Lt, NO_QUEUE, self.member(holder, member)?, 0)
            }
            Rule::Later => {
                let second = self.layouts.offset(member)? + member.size.bytes();
                self.bytes(holder, second as i32 + self.inside(), self.access.size)
            }
            Rule::Tstamp => self.tstamp(self.member(holder, member)?)?,
            _ => self.member(holder, member)?,
        })
    }

    fn tstamp(&self, plain: Formula) -> Result {
        if self.access.knows_tstamp_type || self.layouts.get(CONFIG_NET_XGRESS)? == 0 {
            return Ok(plain);
        }
        let (ingress_at, ingress) = self.place(SKB_AT_INGRESS)?;
        let (type_at, clock) = self.place(SKB_TSTAMP_TYPE)?;
        let byte = |at| Formula::RECORD.load(Size::B1, at);
        Ok(if self.access.writes {
            let clear =
                Formula::RECORD.store(Size::B1, type_at, byte(type_at).alu(AluOp::And, !clock));
            byte(ingress_at).choose(Cond::Set, ingress, clear, 0).then(plain)
        } else {
            let arrival = byte(type_at).choose(Cond::Set, clock, 0, plain.clone());
            byte(ingress_at).choose(Cond::Set, ingress, arrival, plain)
        })
    }

    /// The access to a member that is the value as it stands. Of a number, this is what
    /// [`part`](Self::part) gives, in one load.
    fn member(&self, holder: Formula, member: KernelField) -> Result {
        let (at, inside, size) =
            (self.layouts.offset(member)? as i32, self.inside(), self.access.size);
        let is_beyond = inside >= member.size.bytes() as i32;
        Ok(if self.field.length > self.field.size.bytes() {
            self.bytes(holder, at + inside, size)
        } else if is_beyond && (size < member.size || self.field.rule == Rule::Padded) {
            Formula::Const(0)
        } else if size < member.size && size < self.field.size {
            self.bytes(holder, at + inside, size)
        } else {
            self.bytes(holder, at, member.size)
        })
    }

    /// What a load takes of the field's value. Linux picks bytes only for a load that is smaller
    /// than the `member` behind it: any other gets the value from its start, at whatever offset.
    /// Linux then leaves more than the load's size, which the verifier relies on, so that is cut.
    fn part(&self, value: Formula, member: Size) -> Formula {
        let size = self.access.size;
        let value = match self.inside() {
            inside @ 1.. if size < member => value.alu(AluOp::Rsh, i64::from(inside) * 8),
            _ => value,
        };
        if size < self.field.size { value.unary(UnaryOp::ZeroExtend(size)) } else { value }
    }

    fn bytes(&self, holder: Formula, at: i32, size: Size) -> Formula {
        if self.access.writes {
            holder.store(size, at, Formula::STORED)
        } else {
            holder.load(size, at)
        }
    }

    /// How far into the field the access starts.
    fn inside(&self) -> i32 {
        (self.access.offset - self.field.offset) as i32
    }

    fn load(&self, holder: Formula, member: KernelField) -> Result {
        Ok(holder.load(member.size, self.layouts.offset(member)? as i32))
    }

    /// The offset of a bit field's byte, and its mask there.
    fn place(&self, bits: KernelBits) -> Result<(i32, i64)> {
        let at = self.layouts.get(bits)?;
        Ok(((at / 8) as i32, ((1 << bits.width) - 1) << (at % 8)))
    }

    fn bits(&self, bits: KernelBits) -> Result {
        let (at, mask) = self.place(bits)?;
        let masked = Formula::RECORD.load(Size::B1, at).alu(AluOp::And, mask);
        Ok(match mask.trailing_zeros() {
            0 => masked,
            shift => masked.alu(AluOp::Rsh, i64::from(shift)),
        })
    }
}
