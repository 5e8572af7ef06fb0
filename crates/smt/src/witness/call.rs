//! Calls of helpers and kfuncs, and the pointers that they return.

use kopsc_isa::{Cond, ExternId, FuncId, HelperId, MapId, Reg, Size};
use kopsc_platform::{
    Access, Arg, Callback, Effect, Helper, Link, MapOp, Param, Ret, Runs, helpers, kfuncs,
};
use kopsc_scenario::{Outcome, is_held};

use super::memory::Memory;
use super::path::{Result, Stop};
use super::region::{Kind, Life, Place, RegionId, Value};
use super::resident::Span;
use super::run::Run;
use crate::Term;

/// A call, and what its arguments have given so far.
pub(super) struct Call {
    pub row: &'static Helper,
    pub given: [Value; 5],
    pub map: Option<MapId>,
    pub key: Option<Place>,
    /// Its last other memory argument, unless an earlier one is written and that one is not.
    pub buffer: Option<(Place, Access)>,
    pub dynptr: Option<Span>,
    pub callback: Option<(FuncId, &'static Callback)>,
}

impl Call {
    pub fn position(&self, wanted: impl Fn(Arg) -> bool) -> Result<usize> {
        self.row.args.iter().position(|&arg| wanted(arg)).ok_or(Stop::Dead)
    }
}

/// The result of a call that fails.
pub(super) fn errno(number: i32) -> Term {
    Term::signed(-i64::from(number))
}

impl Run<'_> {
    pub fn call_helper(&mut self, id: HelperId) -> Result<()> {
        let (hook, maps) = (self.subject.hook, &self.subject.object.maps);
        let row = match self.get(Reg::ARGS[0]).ok().and_then(|first| self.start_of(first)) {
            Some(Kind::Map(map)) => helpers::find_for_map(hook, id, maps[map].def.map_type),
            _ => helpers::find(hook, id),
        };
        self.call(row.ok_or(Stop::Dead)?)
    }

    pub fn call_kernel(&mut self, id: ExternId) -> Result<()> {
        let name = self.subject.object.externs.get(id).ok_or(Stop::Dead)?.name();
        let row = kfuncs::find(self.subject.hook, &self.subject.program.target, name);
        self.call(row.map_err(|_| Stop::Dead)?)
    }

    fn call(&mut self, row: &'static Helper) -> Result<()> {
        let (map, key, buffer, dynptr, callback) = Default::default();
        let mut call = Call { row, given: [Value::NULL; 5], map, key, buffer, dynptr, callback };
        self.arguments(&mut call)?;
        let result = match call.callback {
            Some((function, callback)) => self.repeat(&call, function, callback)?,
            None if helpers::needs_heap(row.id) => self.serve_heap(row, &call.given)?,
            None => self.result(&call)?,
        };
        self.give((row.ret != Ret::Nothing).then_some(result), &[]);
        Ok(())
    }

    /// An argument that the kernel takes as 32 bits.
    pub fn word(&mut self, call: &Call, index: usize) -> Term {
        let number = call.given[index].number(&mut self.path.terms);
        self.path.terms.truncate(Size::B4, number)
    }

    /// Goes on only if an argument is 0. Flags do things that have no model.
    pub fn assume_zero(&mut self, call: &Call, index: usize) -> Result<()> {
        let number = call.given[index].number(&mut self.path.terms);
        let is_zero = self.path.terms.not(number);
        self.path.assume(is_zero)
    }

    fn result(&mut self, call: &Call) -> Result<Value> {
        if let Some(result) = self.resident_result(call)? {
            return Ok(result);
        }
        let row = call.row;
        let held = call.map.filter(|&map| is_held(&self.subject.object.maps[map].def));
        match held.zip(row.map_op) {
            None | Some((_, MapOp::Redirect)) => {}
            Some((map, op @ (MapOp::Push | MapOp::Pop | MapOp::Peek))) => {
                return self.queue_operation(call, map, op).map(Value::from);
            }
            Some((map, op)) => return self.map_operation(call, map, op),
        }
        let (kind, nullable, link) = match row.ret {
            _ if matches!(row.effect, Effect::Throw | Effect::Cancel(_)) => return Err(Stop::Dead),
            Ret::Nothing if row.moves_packet => {
                // A tail call that comes back has done nothing. User space may empty any slot.
                if call.map.is_some_and(|map| !self.subject.object.maps[map].entries.is_empty()) {
                    self.inputs.script(row, Term::ZERO, None);
                }
                self.move_packet(Life::Doubtful);
                return Ok(Value::NULL);
            }
            Ret::Nothing => return Ok(Value::NULL),
            _ if row.args == [Arg::ReleaseSocket] => return Ok(Value::NULL),
            Ret::Number | Ret::Length | Ret::Cpu => {
                return self.number(call, held == call.map).map(Value::from);
            }
            Ret::RecordOrNull => {
                let record = self.reserve(call, call.position(|arg| arg == Arg::RecordSize)?)?;
                self.inputs.script(row, Term::Const(record.is_some().into()), None);
                return Ok(record.map_or(Value::NULL, Value::from));
            }
            Ret::Value | Ret::ValueOrNull => {
                return self.scripted_entry(call, call.map.ok_or(Stop::Dead)?);
            }
            Ret::View { view, link } => (Kind::Socket(view), true, link),
            Ret::Kernel { name, trust, nullable, link } => {
                (self.named(name, trust), nullable, link)
            }
            Ret::Memory { size, writable } => (Kind::Buffer { size, writable }, true, Link::None),
            Ret::Cookie => (Kind::Buffer { size: 8, writable: true }, false, Link::None),
            _ => return Err(Stop::Dead),
        };
        let is_present = !nullable || self.is_present(call, kind, link)?;
        self.inputs.script(row, Term::Const(is_present.into()), None);
        if is_present { self.lend_result(call, kind, link) } else { Ok(Value::NULL) }
    }

    /// Whether a call that may return NULL returns something else.
    fn is_present(&mut self, call: &Call, kind: Kind, link: Link) -> Result<bool> {
        let name = call.row.c_name();
        // A cast depends only on its object, and one to the object's own kind never fails.
        let cast = call.given[0].region.filter(|_| link == Link::SharesFirst).map(|of| (name, of));
        if cast.is_some() && self.kind(call.given[0]) == Some(kind) {
            return Ok(true);
        }
        if let Some(&known) = cast.and_then(|cast| self.inputs.casts.get(&cast)) {
            return Ok(known);
        }
        let is_present = self.path.choose(true)?;
        self.inputs.casts.extend(cast.map(|cast| (cast, is_present)));
        // A lookup of a socket can always miss.
        if is_present || call.row.args.first() != Some(&Arg::Context) {
            let result = if is_present { "an object" } else { "NULL" };
            self.inputs.assume(None, format!("`{name}` can return {result} with these arguments"));
        }
        Ok(is_present)
    }

    pub fn lend_result(&mut self, call: &Call, kind: Kind, link: Link) -> Result<Value> {
        let pointer = self.lend(kind);
        let region = self.follow(pointer)?;
        match link {
            Link::None => {}
            Link::Acquires => drop(self.held.insert((region, 0), self.path.at)),
            Link::SharesFirst => self.region(region).owner = self.lent_argument(call.given[0])?,
        }
        Ok(pointer)
    }

    /// Takes a record whose size is the argument `index`, with flags after it, unless the ring is full.
    pub fn reserve(&mut self, call: &Call, index: usize) -> Result<Option<RegionId>> {
        self.assume_zero(call, index + 1)?;
        let size = self.word(call, index);
        let size = self.path.pin(size)?;
        if !self.path.choose(true)? {
            return Ok(None);
        }
        let record = self.add_region(Kind::Record(size), Memory::default());
        self.held.insert((record, 0), self.path.at);
        Ok(Some(record))
    }

    /// A helper that takes a count first and flags last.
    fn repeat(&mut self, call: &Call, function: FuncId, callback: &Callback) -> Result<Value> {
        if callback.runs != Runs::Counted {
            return Err(Stop::Dead);
        }
        self.assume_zero(call, call.row.args.len() - 1)?;
        let (total, at) = (self.word(call, 0), self.path.at);
        let is_allowed = self.path.terms.is(total, Cond::Le, Term::Const(Outcome::MAX_ROUNDS));
        self.path.assume(is_allowed)?;
        let data = call.given[call.position(|arg| arg == Arg::CallbackData)?];
        let start = self.subject.code.functions()[function].start;
        let has_goal = self.subject.distances.to_goal(start).is_some();
        let mut done = 0;
        loop {
            let goes_on = self.path.terms.is(Term::Const(done), Cond::Lt, total);
            if !self.path.decide(goes_on, has_goal)? {
                break;
            }
            let param =
                |&param| if param == Param::Index { Term::Const(done).into() } else { data };
            self.give(None, &callback.params.iter().map(param).collect::<Vec<_>>());
            let verdict = self.call_function(function, Some(at))?.ok_or(Stop::Dead)?;
            let verdict = verdict.number(&mut self.path.terms);
            done += 1;
            if self.path.decide(verdict, !has_goal)? {
                break;
            }
        }
        Ok(Term::Const(done).into())
    }
}
