//! Checks each argument of a call against its row.

use kopsc_isa::{Cond, Reg};
use kopsc_platform::{Access, Arg, MapDef, Special};

use super::Hazard;
use super::call::Call;
use super::path::{Result, Stop};
use super::region::{Kind, Life, RegionId, Value};
use super::run::{CONTEXT, Run};
use crate::Term;

impl Run<'_> {
    pub fn arguments(&mut self, call: &mut Call) -> Result<()> {
        for (index, (reg, arg)) in Reg::ARGS.into_iter().zip(call.row.args).enumerate() {
            if !matches!(arg, Arg::Optional | Arg::Unused) {
                call.given[index] = self.get(reg)?;
            }
        }
        (call.row.args.iter().enumerate())
            .try_for_each(|(index, &arg)| self.argument(call, index, arg))
    }

    fn argument(&mut self, call: &mut Call, index: usize, arg: Arg) -> Result<()> {
        let value = call.given[index];
        let next = call.given.get(index + 1).unwrap_or(&Value::NULL).number(&mut self.path.terms);
        let maps = &self.subject.object.maps;
        let size = |size: fn(&MapDef) -> u32| {
            Term::Const(call.map.map_or(0, |map| size(&maps[map].def).into()))
        };
        let (size, access) = match arg {
            Arg::OrNull(_) | Arg::SliceBuffer if value == Value::NULL => return Ok(()),
            Arg::HeapWord | Arg::HeapValue | Arg::Heap => return Ok(()),
            Arg::OrNull(&arg) => return self.argument(call, index, arg),
            Arg::Key => (size(|def| def.key_size), Access::Read),
            Arg::Value(access) => (size(|def| def.value_size), access),
            Arg::BufferOrNull(_) if value == Value::NULL && !self.path.decide(next, false)? => {
                return Ok(());
            }
            Arg::Buffer(access) | Arg::BufferOrNull(access) => (next, access),
            Arg::DynptrSource if self.kind(value) == Some(Kind::Stack) => {
                return Err(self.fault(Hazard::Argument));
            }
            Arg::DynptrSource | Arg::SliceBuffer => (next, Access::ReadWrite),
            Arg::Word(access) => (Term::Const(4), access),
            Arg::Fixed { size, access, .. } => (Term::Const(size.into()), access),
            Arg::Text => (Term::ONE, Access::Read),
            _ if self.plain_argument(call, index, arg)? => return Ok(()),
            _ => return Err(self.fault(Hazard::Argument)),
        };
        let pointer = self.guarded(value);
        let place = self.place(pointer, size, access)?;
        if arg == Arg::Key {
            call.key = Some(place);
        } else if access.writes() || call.buffer.is_none_or(|(_, earlier)| !earlier.writes()) {
            call.buffer = Some((place, access));
        }
        Ok(())
    }

    /// Whether an argument that is no buffer is of the right kind.
    fn plain_argument(&mut self, call: &mut Call, index: usize, arg: Arg) -> Result<bool> {
        let value = call.given[index];
        match (arg, self.start_of(value)) {
            (
                Arg::Number | Arg::Optional | Arg::Unused | Arg::RecordSize | Arg::CallbackData,
                _,
            ) => {}
            (Arg::Size(min), _) => {
                let is_small = self.path.terms.is(value.term, Cond::Lt, Term::Const(min.into()));
                self.forbid(is_small, Hazard::Argument)?;
            }
            (Arg::Zero, _) => self.forbid(value.term, Hazard::Argument)?,
            (Arg::Context, _) => return Ok(value == CONTEXT.into()),
            (Arg::Map(types, access), Some(Kind::Map(map))) => {
                let def = &self.subject.object.maps[map].def;
                call.map = Some(map);
                return Ok(types.contains(&def.map_type) && (def.is_writable() || !access.writes()));
            }
            (Arg::Callback(callback), Some(Kind::Function(function))) => {
                call.callback = Some((function, callback));
            }
            (Arg::ReleaseRecord, Some(Kind::Record(_))) => {
                return Ok(value.region.is_some_and(|record| self.release(record)));
            }
            (Arg::Map(..) | Arg::Callback(_) | Arg::ReleaseRecord, _) => return Ok(false),
            (Arg::Lock | Arg::Unlock, _) => return self.lock_argument(value, arg == Arg::Lock),
            (Arg::Socket { .. } | Arg::AnySocket | Arg::Kernel { .. }, _) => {
                self.lent_argument(value)?;
            }
            (Arg::ReleaseSocket | Arg::ReleaseKernel(_), _) => {
                let owner = self.lent_argument(value)?;
                return Ok(self.release(owner));
            }
            _ => return self.resident_argument(call, index, arg),
        }
        Ok(true)
    }

    fn lock_argument(&mut self, value: Value, takes: bool) -> Result<bool> {
        let Some(Kind::Value(map)) = self.kind(value) else { return Ok(false) };
        let spot @ (_, offset) = self.spot(value)?;
        if !takes {
            self.held.remove(&spot);
            return Ok(self.lock.take() == Some(spot));
        }
        self.held.insert(spot, self.path.at);
        let lock = u32::try_from(offset).map_or(Special::None, Special::Lock);
        let is_lock = offset >= 0 && self.subject.object.maps[map].def.special == lock;
        Ok(is_lock && self.lock.replace(spot).is_none())
    }

    /// An object of the kernel, of any type. Returns the region that keeps it alive.
    pub fn lent_argument(&mut self, value: Value) -> Result<RegionId> {
        match self.kind(value) {
            Some(Kind::Socket(_) | Kind::Struct(..) | Kind::Context | Kind::Map(_)) => {
                let region = self.follow(value)?;
                Ok(self.region(region).owner)
            }
            _ if self.path.terms.is_unknown(value.term) => Err(Stop::Dead),
            _ if value == Value::NULL && self.is_goal(Hazard::Null) => Err(Stop::Found),
            _ => Err(self.fault(Hazard::Argument)),
        }
    }

    /// Gives back a record or a reference, and says whether it was held.
    pub fn release(&mut self, region: RegionId) -> bool {
        self.region(region).life = Life::Gone;
        self.held.remove(&(region, 0)).is_some()
    }
}
