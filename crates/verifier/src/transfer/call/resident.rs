//! Dynptrs and iterators: things of the kernel's that live on the stack.

use kopsc_isa::Reg;
use kopsc_platform::typed::Trust;
use kopsc_platform::{Access, Arg, Dynptr, Helper, Iter};

use super::Call;
use crate::ErrorCode;
use crate::state::{Identity, Number, Pointer, Region, Resident, Resource, Value, Voided};
use crate::transfer::{Next, Result, Step};

pub(super) const DYNPTR_SIZE: u32 = 16;

fn size_of(resident: Resident) -> u32 {
    match resident {
        Resident::Dynptr(_) => DYNPTR_SIZE,
        Resident::Iterator { kind, .. } => kind.size,
    }
}

/// The kind of a dynptr, unless it may be any.
pub(super) fn kind_of(dynptr: &Pointer) -> Option<Dynptr> {
    match dynptr.region {
        Region::Resident(Resident::Dynptr(kind)) => Some(kind),
        _ => None,
    }
}

/// Whether writing to a dynptr may give a socket buffer a new copy of its data.
pub(super) fn may_be_skb(dynptr: &Pointer) -> bool {
    matches!(kind_of(dynptr), None | Some(Dynptr::Skb))
}

impl Step<'_> {
    /// The frame and offset of `size` bytes that could hold a resident.
    fn lodge(&self, value: &Value, size: u32, what: &str) -> Result<(u8, i32)> {
        let pointer = self.pointer_to(value, what)?;
        let Region::Stack(depth) = pointer.region else {
            return Err(self.expected(&format!("{what} on the stack"), pointer.region));
        };
        let offset = pointer.offset.scalar.as_constant().filter(|offset| offset % 8 == 0);
        offset
            .ok_or_else(|| self.wrong(format!("{what} must be at a fixed multiple of 8 bytes")))?;
        let span = self.bounded(&pointer, &Number::constant(size.into()), Access::ReadWrite)?;
        Ok((depth, span.frame_bytes().start))
    }

    /// The first word of the resident that `value` leads to.
    fn lodger(
        &self,
        value: &Value,
        size: u32,
        what: &str,
        call: &mut Call,
    ) -> Result<(Resident, Pointer)> {
        let (depth, start) = self.lodge(value, size, what)?;
        let stack = &self.state.frames[usize::from(depth)].stack;
        let found = stack.resident(start, size).ok_or_else(|| {
            match stack.whole(start..start + 8) {
                Some(gone @ Value::Void(Voided::Released(..))) => self.not_a_pointer(gone),
                _ => self
                    .wrong(format!("{what} may not have been set up here, or may be overwritten"))
.help("set it up on every path before this call, and pass the address of that very variable"),
            }
        })?;
        call.resident = Some((found.1, Some((depth, start))));
        Ok(found)
    }

    pub(super) fn lodging(
        &mut self,
        value: &Value,
        resident: Resident,
        call: &mut Call,
    ) -> Result<()> {
        let size = size_of(resident);
        let (depth, start) = self.lodge(value, size, resident.noun())?;
        call.housed = Some((resident, depth, start));
        self.lend(&self.real_pointer(value)?, &Number::constant(size.into()), Access::Write, call)
    }

    pub(super) fn dynptr_source(
        &mut self,
        row: &Helper,
        index: usize,
        value: &Value,
        call: &mut Call,
    ) -> Result<()> {
        let what = "a map value or a global";
        match self.pointer_to(value, what)?.region {
            Region::Value(_) => self.sized_buffer(row, index, value, Access::ReadWrite, call),
            region => Err(self.expected(what, region)),
        }
    }

    /// Finds the dynptr that `value` leads to.
    pub(super) fn any_dynptr(&self, value: &Value, call: &mut Call) -> Result<Pointer> {
        if value.pointer().is_some_and(|pointer| pointer.region == Region::LentDynptr) {
            let lent = self.base(value, "a dynptr", |_| true)?;
            call.resident = Some((lent, None));
            return Ok(lent);
        }
        match self.lodger(value, DYNPTR_SIZE, "a dynptr", call)? {
            (Resident::Dynptr(_), word) => Ok(word),
            _ => Err(self.wrong("expected a dynptr, found an iterator")),
        }
    }

    pub(super) fn dynptr_clone(&mut self, value: &Value, call: &mut Call) -> Result<()> {
        // A socket buffer's has the most rules.
        let kind = call.resident.and_then(|original| kind_of(&original.0)).unwrap_or(Dynptr::Skb);
        self.lodging(value, Resident::Dynptr(kind), call)
    }

    pub(super) fn released_dynptr(&self, value: &Value, call: &mut Call) -> Result<()> {
        let word = self.any_dynptr(value, call)?;
        let is_record = kind_of(&word) == Some(Dynptr::Ringbuf);
        self.give_back(&if is_record { word } else { word.unowned() }, Resource::Dynptr, call)
    }

    /// The slice may turn out to be this buffer, so the buffer must last as long.
    pub(super) fn slice_buffer(
        &mut self,
        index: usize,
        value: &Value,
        call: &mut Call,
    ) -> Result<()> {
        let Some(value) = value.unless_null() else { return Ok(()) };
        let size = self.constant_size(&self.read(Reg::ARGS[index + 1])?)?;
        let pointer = self.real_pointer(&value)?;
        self.lend(&pointer, &Number::constant(size.into()), Access::ReadWrite, call)?;
        call.copy = match (pointer.region, pointer.offset.scalar.as_constant()) {
            (Region::Stack(depth), Some(offset)) => Some((depth, offset as i16)),
            (Region::Value(_), _) => None,
            _ => {
                return Err(
                    self.wrong("the buffer must be a map value, or at a fixed place on the stack")
                );
            }
        };
        Ok(())
    }

    pub(super) fn new_iterator(
        &mut self,
        value: &Value,
        kind: &'static Iter,
        call: &mut Call,
    ) -> Result<()> {
        if kind.needs_rcu && !self.state.is_in_rcu(self.scope.sleepable) {
            return Err(self
                .error(ErrorCode::Untrusted, "this iterator needs an RCU section")
                .help("call `bpf_rcu_read_lock` first"));
        }
        let loops = self.state.rounds.len().try_into().unwrap_or(u16::MAX);
        self.lodging(value, Resident::Iterator { kind, loops, lapsed: false }, call)
    }

    pub(super) fn iterator(
        &self,
        value: &Value,
        wanted: &Iter,
        ends: bool,
        call: &mut Call,
    ) -> Result<()> {
        let (resident, word) = self.lodger(value, wanted.size, "an iterator", call)?;
        call.first_owner = Some(word.owner);
        match resident {
            Resident::Iterator { kind, .. } if kind == wanted && ends => {
                self.give_back(&word, Resource::Iterator, call)
            }
            Resident::Iterator { kind, lapsed: true, .. } if kind == wanted => {
                Err(self.error(ErrorCode::Untrusted, "the RCU section of this iterator has ended"))
            }
            Resident::Iterator { kind, .. } if kind == wanted => Ok(()),
            _ => Err(self.wrong(format!("this is not a `struct {}`", wanted.name))),
        }
    }

    pub(super) fn effect_on_residents(&mut self, row: &Helper, call: &Call) {
        // An iterator keeps only its latest element alive.
        if let ([Arg::NextOf(_)], Some((word, _))) = (row.args, call.resident) {
            let is_its = self.state.may_live_by(word.owner);
            let is_element = |p: &Pointer| is_its(p) && matches!(p.region, Region::Kernel { .. });
            self.state.change(is_element, |element| {
                if let Region::Kernel { trust, .. } = &mut element.region {
                    (*trust, element.owner) = (Trust::Untrusted, Identity::ONLY);
                }
            });
        }
        let Some((resident, depth, start)) = call.housed else { return };
        let owner = match (call.resident, resident) {
            (Some((original, _)), _) => original.owner,
            (None, Resident::Iterator { .. }) => self.hold(Resource::Iterator),
            (None, Resident::Dynptr(Dynptr::Ringbuf)) => self.hold(Resource::Dynptr),
            (None, Resident::Dynptr(_)) => Identity::ONLY,
        };
        let word = Pointer::to(Region::Resident(resident), Number::constant(0), self.at);
        let word = Pointer { identity: self.names.identity(), owner, ..word };
        self.state.frames[usize::from(depth)].stack.house(start, size_of(resident), word);
    }

    /// Parts the paths on which an iterator gives an element, which pays for a round of each loop
    /// that began after it, from those on which it has run out.
    pub(super) fn advance(&mut self, word: &Pointer) -> Next {
        let (Region::Resident(Resident::Iterator { kind, loops, lapsed }), Some(element)) =
            (word.region, self.state[Reg::R0].unless_null())
        else {
            return Next::Instruction;
        };
        let mut drained = self.state.clone();
        drained[Reg::R0] = Value::constant(0);
        if kind.restarts {
            let spent = Region::Resident(Resident::Iterator { kind, loops: u16::MAX, lapsed });
            drained.change(|own| own.same_base(word), |own| own.region = spent);
        }
        self.state[Reg::R0] = element;
        self.state.pay(loops.into());
        Next::Twice(drained.into())
    }
}
