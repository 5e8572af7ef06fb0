//! Callbacks. One that runs during the call is the body of a loop; one that runs later is
//! verified by itself.

use kopsc_isa::{Cond, FuncId, MapId, Reg, Width};
use kopsc_platform::typed::Trust;
use kopsc_platform::{Arg, Callback, Helper, Param, Runs};

use super::Call;
use crate::domain::{Range, Test, View};
use crate::state::{Held, Identity, Number, Pointer, Region, Resource, Slice, Tenure, Value};
use crate::transfer::{Comparison, Deferred, Result, Step};
use crate::{ErrorCode, Finding};

/// `bpf_loop` refuses to make more rounds.
const MAX_LOOPS: i128 = 1 << 23;

/// A call that may run its callback once more.
pub(crate) struct Round {
    pub function: FuncId,
    pub callback: &'static Callback,
    /// What must hold for that, where the calls are counted. Its first outcome is the one to take.
    pub condition: Option<Comparison>,
    /// The most calls of the callback that it makes in all.
    pub most: i128,
    row: &'static Helper,
    call: Call,
}

impl Step<'_> {
    pub(super) fn callback(
        &mut self,
        value: &Value,
        callback: &'static Callback,
        call: &mut Call,
    ) -> Result<()> {
        let pointer =
            self.base(value, "a function", |region| matches!(region, Region::Function(_)))?;
        if let Region::Function(function) = pointer.region {
            self.facts.insns[self.at].callback.see(function);
            call.callback = Some((function, callback));
        }
        Ok(())
    }

    pub(super) fn defer(&mut self, call: &Call) -> Result<()> {
        if let Some((function, callback @ &Callback { runs: Runs::Later { sleepable }, .. })) =
            call.callback
        {
            let deferred = Deferred { function, callback, map: self.map_of(call)?.0, sleepable };
            self.scope.effects.defer([deferred]);
        }
        Ok(())
    }

    /// Checks a call that is a loop of its own, and says what its next round would be.
    pub fn round(&mut self) -> Result<Option<Round>> {
        let (row, call) = self.check_call()?;
        let Some((function, callback)) = call.callback else { return Ok(None) };
        let condition = (callback.runs == Runs::Counted).then(|| {
            let made = *self.state.rounds.last().expect("the call is a loop");
            let made = Number {
                scalar: made
                    .scalar
                    .within(View::U64, Range::new(0, MAX_LOOPS))
                    .unwrap_or(made.scalar),
                ..made
            };
            let made = self.state.named(made, self.names);
            *self.state.rounds.last_mut().expect("the call is a loop") = made;
            let wanted = *self.state.share(Reg::ARGS[0], self.names).bits();
            let tests = [true, false].map(|holds| Test::new(Cond::Lt, Width::W32, holds));
            Comparison::Numbers { tests, operands: [made, wanted] }
        });
        let most = match callback.runs {
            Runs::Counted => {
                let wanted = self.state[Reg::ARGS[0]].bits();
                self.state.narrowed(wanted).range(View::U32).hi.min(MAX_LOOPS)
            }
            _ => i128::MAX,
        };
        Ok(Some(Round { function, callback, condition, most, row, call }))
    }

    /// The callback's arguments. From here until [`end_round`](Self::end_round) it is running.
    pub fn begin_round(&mut self, round: &Round) -> Result<[Value; 5]> {
        let map = round.call.map.zip(self.map_of(&round.call).ok());
        // The kernel walks a hash table inside an RCU section.
        let walks_hash = round.callback.params.contains(&Param::Key)
            && map.is_some_and(|(_, (_, map))| map.def.map_type.storage().is_none());
        let lender = self.hold(Resource::Callback { may_sleep: !walks_hash });
        let map = map.map(|(pointer, (id, _))| (id, pointer.identity));
        let mut arguments = [Value::Unset; 5];
        for (argument, &param) in arguments.iter_mut().zip(round.callback.params) {
            let data = round.row.args.iter().position(|&arg| arg == Arg::CallbackData);
            *argument = match (param, data, round.call.element) {
                (Param::Index, ..) => {
                    Value::Number(*self.state.rounds.last().expect("the call is a loop"))
                }
                (Param::Data, Some(index), _) | (Param::Passed(index), ..) => {
                    self.state[Reg::ARGS[index]]
                }
                (Param::Node, _, Some((ty, offset))) => {
                    let region = Region::Object { ty, tenure: Tenure::Linked, per_cpu: false };
                    let node = Pointer::to(region, Number::constant(offset.into()), self.at);
                    Value::Pointer(Pointer { identity: self.names.identity(), ..node })
                }
                _ => self.lent(param, map, lender)?,
            };
        }
        Ok(arguments)
    }

    /// The arguments of a callback that runs later.
    pub fn begin_deferred(&mut self, deferred: &Deferred) -> Result<()> {
        self.scope.is_after_run = true;
        let is_inner =
            self.subject.object.maps.values().iter().any(|map| map.inner == Some(deferred.map));
        let map = (deferred.map, if is_inner { self.names.identity() } else { Identity::ONLY });
        for (reg, &param) in Reg::ARGS.into_iter().zip(deferred.callback.params) {
            self.state[reg] = self.lent(param, Some(map), Identity::ONLY)?;
        }
        Ok(())
    }

    /// A parameter that the kernel provides for as long as `lender` is held.
    fn lent(
        &mut self,
        param: Param,
        map: Option<(MapId, Identity)>,
        lender: Identity,
    ) -> Result<Value> {
        let fresh = self.names.identity();
        let (region, identity, owner) = match (param, map) {
            (Param::Map, Some((id, identity))) => (Region::Map(id), identity, Identity::ONLY),
            (Param::Value, Some((id, identity))) => (Region::Value(id), fresh, identity),
            (Param::Key, Some((id, _))) => {
                let size = self.subject.object.maps[id].def.key_size;
                (Region::Slice(Slice::plain(size, false)), fresh, lender)
            }
            (Param::Dynptr, _) => (Region::LentDynptr, fresh, lender),
            (Param::Kernel(name), _) => (
                Region::Kernel { ty: self.subject.types.named(name), trust: Trust::Walked },
                fresh,
                lender,
            ),
            _ => return Err(Finding::unsupported(self.at, "a parameter of this callback")),
        };
        Ok(Value::Pointer(Pointer {
            identity,
            owner,
            ..Pointer::to(region, Number::constant(0), self.at)
        }))
    }

    /// Checks that a callback holds just the `before` resources that its caller did.
    pub fn end_round(&mut self, before: usize) -> Result<()> {
        let own = self
            .state
            .held
            .iter()
            .rposition(Held::is_callback)
            .expect("`begin_round` put it there");
        if let Some(kept) = self.state.held.get(own + 1) {
            return Err(self.leak(kept, "the callback of this call returns and still holds it"));
        }
        if own != before {
            return Err(self.error(
                ErrorCode::NotHeld,
                "the callback gives back something that its caller holds",
            ));
        }
        self.state.release(self.state.held[own].identity, self.at);
        Ok(())
    }
}
