//! Calls to helpers and kfuncs. The shared rules check and run them; this adds Linux's view of
//! their buffers and results, and its way with callbacks and iterators.

use std::ops::Range;

use kopsc_isa::{FRAME_SIZE, Insn, Operand, Reg};
use kopsc_platform::{Access, Arg, Effect, Helper, Linux, Param, Ret, Runs, helpers};

use super::path::{Caller, Path, Place};
use super::walk::{Onward, Result, Walk};
use crate::domain::{Scalar, View};
use crate::state::{Number, Region, Resource, Value};
use crate::transfer::Next;

const DYNPTR_SIZE: i128 = 16;

/// The frame and the bytes that an argument may lead to, if they are inside the stack.
fn frame_bytes(value: &Value, size: i128) -> Option<(usize, Range<i32>)> {
    let pointer = value.pointer()?;
    let (Region::Stack(frame), start) = (pointer.region, pointer.offset.scalar.signed()) else {
        return None;
    };
    let is_inside = start.lo >= -(FRAME_SIZE as i128) && start.hi + size <= 0;
    is_inside.then(|| (frame.into(), start.lo as i32..(start.hi + size) as i32))
}

impl Walk<'_> {
    pub(super) fn call_kernel(&mut self, path: &mut Path) -> Result<Onward> {
        self.check_call_exists(path)?;
        let Some(row) = self.row(path) else {
            return self.step(path).execute().map(|_| Onward::Next);
        };
        for (index, &arg) in row.args.iter().enumerate() {
            self.argument(path, index, arg)?;
        }
        let runs = row.args.iter().find_map(|arg| match arg {
            Arg::Callback(callback) => Some(callback.runs),
            _ => None,
        });
        match runs {
            Some(Runs::Counted | Runs::Repeatedly) if self.linux < Linux::V6_12 => {
                self.enter_callback(path).map(|()| Onward::Jumped)
            }
            Some(runs @ (Runs::Counted | Runs::Repeatedly)) => {
                self.offer_callback(path, runs)?;
                self.finish_call(path)
            }
            _ => self.finish_call(path),
        }
    }

    fn row(&self, path: &Path) -> Option<&'static Helper> {
        let insn = self.subject.code[path.at];
        let row = self.subject.row(&insn, self.scope.sleepable)?;
        Some(match (insn, self.map_argument(path)) {
            (Insn::CallHelper(id), Some(map)) => {
                helpers::find_for_map(self.subject.hook, id, map.def.map_type).unwrap_or(row)
            }
            _ => row,
        })
    }

    /// The map that the first two arguments name.
    fn map_argument(&self, path: &Path) -> Option<&kopsc_elf::Map> {
        Reg::ARGS[..2].iter().find_map(|&reg| match path.state[reg].pointer()?.region {
            Region::Map(id) => Some(&self.subject.object.maps[id]),
            _ => None,
        })
    }

    fn argument(&mut self, path: &mut Path, index: usize, arg: Arg) -> Result<()> {
        let (reg, def) = (Reg::ARGS[index], self.map_argument(path).map(|map| &map.def));
        let (key, value) = def.map_or((0, 0), |def| (def.key_size, def.value_size));
        let next = || path.state[Reg::ARGS[(index + 1).min(4)]].bits().scalar.range(View::U64).hi;
        let (size, access) = match arg {
            Arg::Unused | Arg::Optional => return Ok(()),
            Arg::OrNull(&inner) => return self.argument(path, index, inner),
            Arg::Key => (key.into(), Access::Read),
            Arg::Value(access) => (value.into(), access),
            Arg::Buffer(access) | Arg::BufferOrNull(access) => (next(), access),
            Arg::SliceBuffer => (next(), Access::ReadWrite),
            Arg::Word(access) => (4, access),
            Arg::Fixed { size, access, .. } => (size.into(), access),
            _ => return self.plain_argument(path, reg, arg),
        };
        self.buffer(path, reg, size, access)
    }

    pub(super) fn buffer(
        &mut self,
        path: &mut Path,
        reg: Reg,
        size: i128,
        access: Access,
    ) -> Result<()> {
        self.history.read(path, path.place(reg));
        let value = path.state[reg];
        if let Some((frame, bytes)) = frame_bytes(&value, size) {
            self.lend(path, frame, bytes, access);
        }
        match value.pointer().filter(|pointer| pointer.region == Region::Packet) {
            Some(pointer) => self.check_packet(path, pointer, &path.tag(path.place(reg)), 0, size),
            None => Ok(()),
        }
    }

    pub(super) fn plain_argument(&mut self, path: &mut Path, reg: Reg, arg: Arg) -> Result<()> {
        let (value, tag) = self.read(path, Operand::Reg(reg))?;
        let (size, is_new) = match arg {
            Arg::Size(_) | Arg::RecordSize | Arg::OwnType | Arg::KernelType => {
                self.history.need(path, tag.source);
                return Ok(());
            }
            Arg::CallbackData
                if !value.is_zero()
                    && value
                        .pointer()
                        .is_none_or(|own| !matches!(own.region, Region::Stack(_))) =>
            {
                let help =
                    "put what the callback needs in a struct on the stack, and pass its address";
                return Err(self.forbids(
                    path.at,
                    "passing a callback anything but NULL or a pointer to the stack",
                    help,
                ));
            }
            Arg::Text
                if value.part().is_some_and(|offset| offset.scalar.as_constant().is_none()) =>
            {
                return Err(self.forbids(
                    path.at,
                    "a constant string at an offset that varies",
                    "make one call for each string",
                ));
            }
            Arg::NewDynptr(_) | Arg::CloneDynptr => (DYNPTR_SIZE, true),
            Arg::Dynptr(_) | Arg::ReleaseDynptr => (DYNPTR_SIZE, false),
            Arg::NewIterator(kind) => (kind.size.into(), true),
            Arg::NextOf(kind) | Arg::EndIterator(kind) => (kind.size.into(), false),
            _ => return Ok(()),
        };
        match frame_bytes(&value, size) {
            Some((frame, bytes))
                if is_new
                    && self.linux < Linux::V6_12
                    && path.state.frames[frame].stack.residents(bytes.clone()).next().is_some() =>
            {
                return Err(self.forbids(
                    path.at,
                    "setting up a dynptr twice",
                    "use another variable",
                ));
            }
            Some((frame, bytes)) if is_new => self.house(path, frame, bytes),
            Some((frame, bytes)) => self.read_slots(path, frame, bytes),
            None => {}
        }
        Ok(())
    }

    /// Runs the call itself, after any callback.
    pub(super) fn finish_call(&mut self, path: &mut Path) -> Result<Onward> {
        let Some(row) = self.row(path) else { return Ok(Onward::Next) };
        let first = frame_bytes(&path.state[Reg::ARGS[0]], 8)
            .map(|(frame, bytes)| Place::slot(frame, bytes.start));
        let resident = first.and_then(|slot| Some(path.content(slot)?.1.pointer()?.identity));
        self.before_effect(path, row)?;
        let next = self.step(path).execute()?;
        self.after_effect(path, row);
        self.settle(path, row);
        if matches!(row.ret, Ret::Slice { .. }) && self.linux >= Linux::V6_12 {
            path.tag_mut(path.place(Reg::R0)).dynptr = resident;
        }
        match (next, first.filter(|_| matches!(row.args, [Arg::NextOf(_)]))) {
            (Next::Nothing, _) => return Ok(Onward::Ended),
            (Next::Twice(drained), Some(iterator)) => {
                let mut active = path.clone();
                path.state = *drained;
                if !std::mem::replace(&mut path.tag_mut(iterator).is_drained, true) {
                    active.laps += 1;
                    self.widen(&mut active, path.at, path.lineage.parent);
                    self.postpone(active, path.at.next())?;
                }
            }
            (Next::Twice(state), None) => {
                let mut other = Path { state: *state, ..path.clone() };
                self.settle(&mut other, row);
                self.postpone(other, path.at.next())?;
            }
            (Next::Instruction | Next::OrReturn(_), _) => {}
        }
        Ok(Onward::Next)
    }

    fn before_effect(&mut self, path: &Path, row: &Helper) -> Result<()> {
        let is_in_rcu = path.state.held.iter().any(|held| held.resource == Resource::Rcu);
        let index = path.place(Reg::ARGS[2]);
        match row.effect {
            Effect::EnterRcu if is_in_rcu => {
                return Err(self.forbids(
                    path.at,
                    "nesting RCU sections",
                    "leave out the inner lock and unlock",
                ));
            }
            Effect::Cancel(_) => {
                return Err(self.forbids(path.at, "a panic", "return instead"));
            }
            // A constant index becomes a direct jump.
            Effect::TailCall if path.state[Reg::ARGS[2]].bits().scalar.as_constant().is_some() => {
                self.history.need(path, path.tag(index).source);
            }
            _ => {}
        }
        Ok(())
    }

    fn after_effect(&mut self, path: &mut Path, row: &Helper) {
        match row.effect {
            Effect::LeaveRcu => {
                path.state.change(
                    |p| p.region.after_rcu() != p.region,
                    |p| p.region = p.region.after_rcu(),
                );
            }
            Effect::TailCall if self.linux >= Linux::V6_12 => {
                let why = crate::state::Voided::PacketMoved(path.at);
                path.state.void(why, |pointer| pointer.region.may_be_packet());
            }
            _ => {}
        }
    }

    /// Leaves of a result only what Linux knows.
    fn settle(&self, path: &mut Path, row: &Helper) {
        match (row.ret, &mut path.state[Reg::R0]) {
            (Ret::ValueOrNull, Value::Pointer(pointer)) => pointer.nullable = true,
            (Ret::Cpu, result) if self.linux < Linux::V6_12 => *result = Scalar::ANY.into(),
            _ => {}
        }
        self.end_call(path);
    }

    /// Leaves a path that runs the callback once more, unless it has run as often as it can.
    fn offer_callback(&mut self, path: &mut Path, runs: Runs) -> Result<()> {
        let depth = path.state.depth();
        let (count, tag) = self.read(path, Operand::Reg(Reg::ARGS[0]))?;
        if runs == Runs::Counted {
            self.history.need(path, tag.source);
        }
        let made = path.frames[depth].callback_runs;
        if runs != Runs::Counted || i128::from(made) < count.bits().scalar.range(View::U64).hi {
            let mut inner = path.clone();
            inner.frames[depth].callback_runs += 1;
            inner.laps += 1;
            self.enter_callback(&mut inner)?;
            let start = inner.at;
            self.postpone(inner, start)?;
        }
        path.frames[depth].callback_runs = 0;
        Ok(())
    }

    fn enter_callback(&mut self, path: &mut Path) -> Result<()> {
        let (held, saved) = (path.state.held.len(), Reg::ARGS.map(|reg| path.state[reg]));
        path.state.rounds.push(Number::ANY);
        let mut step = self.step(path);
        let round = step.round()?.expect("the row has a callback");
        let arguments = step.begin_round(&round)?;
        path.state.rounds.clear();
        Reg::ARGS.into_iter().zip(saved).for_each(|(reg, value)| path.state[reg] = value);
        path.forget_relations();
        let data = self
            .row(path)
            .and_then(|row| row.args.iter().position(|&arg| arg == Arg::CallbackData));
        let tags = Reg::ARGS.map(|reg| path.tag(path.place(reg)));
        let caller = Caller { at: path.at, callback: Some((round.callback.returns, held)) };
        self.enter(path, round.function, caller)?;
        for ((reg, value), &param) in
            Reg::ARGS.into_iter().zip(arguments).zip(round.callback.params)
        {
            match (param, data) {
                (Param::Index, _) => path.write_fresh(reg, Scalar::ANY.into()),
                (Param::Data, Some(index)) | (Param::Passed(index), _) => {
                    path.write(reg, value, tags[index])
                }
                _ => path.write_fresh(reg, value),
            }
        }
        Ok(())
    }
}
