//! Calls to the program's own functions, and returns.

use kopsc_elf::{Param, Signature};
use kopsc_isa::{FuncId, MAX_FRAMES, Operand, Reg};
use kopsc_platform::{Access, Arg, Linux, Returns};

use super::history::Source;
use super::path::{Caller, Path, number};
use super::walk::{Onward, Result, Walk};
use crate::state::{Frame, Region, Resource, Value, Voided};
use crate::transfer::Effects;
use crate::{ErrorCode, Finding};

impl<'a> Walk<'a> {
    pub(super) fn call_local(&mut self, path: &mut Path, callee: FuncId) -> Result<Onward> {
        if let Some(signature) = self.signature(callee, path.at)? {
            return self.call_global(path, callee, &signature).map(|()| Onward::Next);
        }
        let arguments = Reg::ARGS.map(|reg| (path.state[reg], path.tag(path.place(reg))));
        for reg in Reg::ARGS {
            if reg.index() <= self.subject.functions[callee].argument_count {
                self.history.read(path, path.place(reg));
            }
            path.write_fresh(reg, Value::Unset);
        }
        path.write_fresh(Reg::R0, Value::Unset);
        self.enter(path, callee, Caller { at: path.at, callback: None })?;
        for (reg, (value, tag)) in Reg::ARGS.into_iter().zip(arguments) {
            path.write(reg, value, tag);
        }
        self.lose_track(path);
        Ok(Onward::Jumped)
    }

    pub(super) fn enter(&mut self, path: &mut Path, callee: FuncId, caller: Caller) -> Result<()> {
        let depth = path.state.frames.len();
        if depth >= MAX_FRAMES {
            let message = format!("calls nest more than {MAX_FRAMES} frames deep");
            return Err(Finding::new(ErrorCode::CallDepth, path.at, message));
        }
        path.at = self.subject.code.functions()[callee].start;
        path.enter(Frame::new(callee, depth, path.at, self.subject.object.big_endian), caller);
        Ok(())
    }

    /// Linux 6.1 cannot trace a number back across a call or a return.
    fn lose_track(&self, path: &mut Path) {
        if let Some(frame) = path.frames.last_mut().filter(|_| self.linux < Linux::V6_12) {
            frame.tags.iter_mut().for_each(|tag| tag.source = Source::LOST);
        }
    }

    /// The signature of a global function as this release reads it, for a program of this type.
    pub(super) fn signature(
        &self,
        function: FuncId,
        at: kopsc_isa::InsnId,
    ) -> Result<Option<Signature>> {
        let start = self.subject.code.functions()[function].start;
        let help = "make it `static`, or give it a number as its result and at most five numbers and \
                    pointers as parameters";
        let Some(signature) = self.subject.signature(function) else {
            return match self.subject.program.unfit_globals.contains(&start) {
                true => Err(self.forbids(at, "a global function with this prototype", help)),
                false => Ok(None),
            };
        };
        if signature.is_void {
            return Err(self.forbids(at, "a global function that returns nothing", help));
        }
        let types = &self.subject.object.types;
        let as_memory = |name: &str| {
            let size = types.find_struct(name).and_then(|ty| types.size_of(ty).ok());
            Param::Memory { size: size.unwrap_or(0), nullable: true }
        };
        let params = signature.params.iter().map(|param| match param {
            Param::Context(name)
                if !name.is_empty() && name != self.subject.hook.context().name =>
            {
                as_memory(name)
            }
            Param::Kernel { name, .. } if self.linux < Linux::V6_12 => as_memory(name),
            Param::Dynptr if self.linux < Linux::V6_12 => as_memory("bpf_dynptr"),
            &Param::Memory { size, .. } if self.linux < Linux::V6_12 => {
                Param::Memory { size, nullable: true }
            }
            other => other.clone(),
        });
        Ok(Some(Signature { params: params.collect(), is_void: false }))
    }

    fn call_global(
        &mut self,
        path: &mut Path,
        callee: FuncId,
        signature: &Signature,
    ) -> Result<()> {
        if path.state.held.iter().any(|held| held.resource == Resource::Preemption) {
            let what = "calling a global function while preemption is off";
            return Err(self.forbids(path.at, what, "make the function `static`"));
        }
        for (reg, param) in Reg::ARGS.into_iter().zip(&signature.params) {
            match *param {
                Param::Memory { size, .. } => {
                    self.buffer(path, reg, size.into(), Access::ReadWrite)?
                }
                Param::Dynptr => self.plain_argument(path, reg, Arg::Dynptr(Access::Read))?,
                Param::Number if path.state[reg].pointer().is_some() => {
                    let what = "passing a pointer where a global function takes a number";
                    return Err(self.forbids(
                        path.at,
                        what,
                        "declare the parameter as a pointer, or make the function `static`",
                    ));
                }
                _ => drop(self.read(path, Operand::Reg(reg))?),
            }
        }
        let moves_packet = self.linux >= Linux::V6_12 && self.calls.moves_packet(callee);
        let effects = Effects { moves_packet, ..Effects::default() };
        self.step(path).call_global(callee, signature, &effects)?;
        self.is_called[callee] = true;
        self.end_call(path);
        self.lose_track(path);
        Ok(())
    }

    /// Takes over the registers that the shared rules have set for a call.
    pub(super) fn end_call(&self, path: &mut Path) {
        path.forget_relations();
        path.write_fresh(Reg::R0, path.state[Reg::R0]);
        Reg::ARGS.into_iter().for_each(|reg| path.write_fresh(reg, Value::Unset));
    }

    pub(super) fn exit(&mut self, path: &mut Path) -> Result<Onward> {
        let result = path.place(Reg::R0);
        let (value, tag) = (path.state[Reg::R0], path.tag(result));
        let caller = path.frames[result.frame].caller;
        let returns = match caller {
            Some(Caller { callback, .. }) => callback.map(|(returns, _)| returns),
            None => Some(self.scope.returns),
        };
        if returns.is_some() || caller.is_some_and(|caller| self.points[caller.at].keeps_result) {
            self.history.read(path, result);
        }
        if matches!(returns, Some(Returns::Within { .. })) {
            self.history.need(path, tag.source);
        }
        let is_program = caller.is_none() && path.state.frames[0].function == FuncId::ENTRY;
        let wants_number = returns.is_some() && !is_program && value != Value::Unset;
        let is_stack = value.pointer().is_some_and(|own| matches!(own.region, Region::Stack(_)));
        if wants_number && number(&value).is_none() || caller.is_some() && is_stack {
            let help = "return a number, or make the function `static __always_inline`";
            return Err(self.forbids(
                path.at,
                "returning this kind of pointer from this function",
                help,
            ));
        }
        let Some(caller) = caller else {
            return self.step(path).exit().map(|()| Onward::Ended);
        };
        if let Some(returns) = returns {
            self.step(path).check_return(returns, "callback")?;
        }
        let ended = result.frame as u8;
        path.leave();
        path.state
            .void(Voided::FrameEnded(path.at), |pointer| pointer.region.frame() == Some(ended));
        path.at = caller.at;
        let Some((_, held)) = caller.callback else {
            path.write(Reg::R0, value, tag);
            self.lose_track(path);
            return Ok(Onward::Next);
        };
        self.step(path).end_round(held)?;
        if self.linux < Linux::V6_12 {
            self.lose_track(path);
            return self.finish_call(path);
        }
        self.widen(path, caller.at, None);
        Ok(Onward::Jumped)
    }
}
