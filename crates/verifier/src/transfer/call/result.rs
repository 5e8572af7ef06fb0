//! What a call returns.

use kopsc_isa::{Insn, Wide};
use kopsc_platform::typed::Trust;
use kopsc_platform::{Dynptr, Effect, Helper, Link, Lookup, MapOp, Ret};

use super::Call;
use super::resident::kind_of;
use crate::Finding;
use crate::domain::{Range, Scalar, View};
use crate::limits::MAX_CPUS;
use crate::state::{Identity, Number, Pointer, Region, Resource, Slice, Tenure, Value};
use crate::transfer::{Result, Step};

/// The largest error number.
const MAX_ERRNO: i128 = 4095;

/// What keeps a result valid.
enum Life {
    Unlimited,
    Acquired(Resource),
    With(Identity),
}

impl Step<'_> {
    pub(super) fn result(&mut self, row: &Helper, call: &Call) -> Result<Value> {
        let lacking =
            || Finding::unsupported(self.at, format_args!("the result of `{}`", row.c_name()));
        let with_first = || call.first_owner.map_or(Life::Unlimited, Life::With);
        let life = |link, resource| match link {
            Link::None => Life::Unlimited,
            Link::Acquires => Life::Acquired(resource),
            Link::SharesFirst => with_first(),
        };
        let mut offset = 0;
        let (region, nullable, life) = match row.ret {
            Ret::Nothing => return Ok(Value::Unset),
            // The path on which it fails has been parted off.
            Ret::Number if row.effect == Effect::Claim => return Ok(Value::constant(1)),
            Ret::Number if row.gives_addresses => {
                return Ok(self.of_kernel(Value::Number(Number::ANY)));
            }
            Ret::Number => return Ok(Value::Number(Number::ANY)),
            Ret::Length => return Ok(Value::Number(self.length(call.size))),
            Ret::Cpu => return Ok(Scalar::of_range(Range::new(0, MAX_CPUS - 1)).into()),
            Ret::Value | Ret::ValueOrNull => {
                let (region, life) = self.entry(row, call)?;
                (region, row.ret == Ret::ValueOrNull && !call.key_is_present, life)
            }
            Ret::RecordOrNull => {
                let region = Region::Record(call.record_size.ok_or_else(lacking)?);
                (region, true, Life::Acquired(Resource::Record))
            }
            Ret::View { view, link } => (Region::View(view), true, life(link, Resource::Socket)),
            Ret::Kernel { name, trust, nullable, link } => {
                let region = Region::Kernel { ty: self.subject.types.named(name), trust };
                let region = if self.state.is_in_rcu(self.scope.sleepable) {
                    region
                } else {
                    region.after_rcu()
                };
                (region, nullable, life(link, Resource::Kernel))
            }
            // An iterator's element may lie inside the iterator.
            Ret::Memory { size, writable } => {
                let on_stack =
                    call.resident.and_then(|own| own.1).map(|(depth, at)| (depth, at as i16));
                (
                    Region::Slice(Slice { on_stack, ..Slice::plain(size, writable) }),
                    true,
                    Life::Unlimited,
                )
            }
            Ret::Slice { writable, may_copy } => {
                let (size, (dynptr, _)) =
                    call.record_size.zip(call.resident).ok_or_else(lacking)?;
                let in_packet =
                    may_copy && !matches!(kind_of(&dynptr), Some(Dynptr::Local | Dynptr::Ringbuf));
                let on_stack = call.copy.filter(|_| in_packet);
                (
                    Region::Slice(Slice { size, writable, in_packet, on_stack }),
                    true,
                    Life::With(dynptr.owner),
                )
            }
            Ret::Bytes => (
                Region::Slice(Slice::plain(call.record_size.ok_or_else(lacking)?, true)),
                true,
                with_first(),
            ),
            Ret::Cookie => (Region::Slice(Slice::plain(8, true)), false, Life::Unlimited),
            Ret::PerCpu { nullable } => (call.result.ok_or_else(lacking)?, nullable, with_first()),
            Ret::OldKptr | Ret::NewObject { .. } | Ret::SameObject => {
                let region = call.result.ok_or_else(lacking)?;
                let is_kernels = matches!(region, Region::Kernel { .. });
                let resource = if is_kernels { Resource::Kernel } else { Resource::Object };
                (region, !call.cannot_fail, Life::Acquired(resource))
            }
            // The caller has parted off the path on which there is none.
            Ret::Node { owned } => {
                let (ty, node_offset) = call.element.ok_or_else(lacking)?;
                offset = node_offset;
                let (tenure, life) = match owned {
                    true => (Tenure::Owned, Life::Acquired(Resource::Object)),
                    false => (Tenure::Linked, Life::Unlimited),
                };
                (Region::Object { ty, tenure, per_cpu: false }, false, life)
            }
            Ret::Cast => (call.result.ok_or_else(lacking)?, false, Life::Unlimited),
            Ret::KernelContext => {
                let ty = self
                    .subject
                    .types
                    .named(self.subject.hook.kernel_context().ok_or_else(lacking)?);
                (Region::Kernel { ty, trust: Trust::Trusted }, false, Life::Unlimited)
            }
        };
        let (identity, owner) = match life {
            Life::Unlimited => (self.names.identity(), Identity::ONLY),
            Life::With(owner) => (self.names.identity(), owner),
            Life::Acquired(resource) => [self.hold(resource); 2].into(),
        };
        let offset = Number::constant(offset.into());
        Ok(Value::Pointer(Pointer { region, identity, owner, offset, nullable, origin: self.at }))
    }

    /// What a map gives for a key.
    fn entry(&self, row: &Helper, call: &Call) -> Result<(Region, Life)> {
        let (id, map) = self.map_of(call)?;
        // The kernel keeps one such value for the program, whichever map the call names.
        let is_rival = |insn: &Insn| {
            matches!(*insn, Insn::Set { value: Wide::Map(other), .. }
                if other != id && self.subject.object.maps.get(other).is_some_and(|other| other.def.map_type == map.def.map_type))
        };
        if row.ret == Ret::Value && self.subject.code.insns().values().iter().any(is_rival) {
            return Err(self.wrong(format!("a program may use only one {}", map.def.map_type)));
        }
        let lookup = if row.map_op == Some(MapOp::Lookup) {
            map.def.map_type.lookup()
        } else {
            Lookup::Value
        };
        Ok(match lookup {
            Lookup::Value => (
                Region::Value(id),
                call.map.map_or(Life::Unlimited, |map| Life::With(map.identity)),
            ),
            Lookup::InnerMap => {
                let inner = map.inner.ok_or_else(|| {
                    Finding::unsupported(
                        self.at,
                        format_args!("`{}`, whose inner maps are not declared", map.name),
                    )
                    .help("declare them with `__array(values, struct NAME)`")
                })?;
                (Region::Map(inner), Life::Unlimited)
            }
            Lookup::View { view, acquires: true } => {
                (Region::View(view), Life::Acquired(Resource::Socket))
            }
            Lookup::View { view, acquires: false } => (Region::View(view), Life::Unlimited),
        })
    }

    /// An error, or at most `size`.
    fn length(&mut self, size: Option<Number>) -> Number {
        let Some(size) = size else { return Number::ANY };
        let range = Range::new(-MAX_ERRNO, size.scalar.signed().hi);
        let length = self.state.named(Scalar::of_range(range).into(), self.names);
        let forms = length.form.zip(self.state.exact(&size, View::S64));
        if let Some(excess) = forms.and_then(|(length, size)| length.sub(&size)) {
            self.state.relations.state(&excess);
        }
        length
    }
}
