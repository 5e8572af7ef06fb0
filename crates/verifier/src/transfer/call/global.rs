//! Global functions by their signatures: what the function may assume, and what its callers owe.

use kopsc_elf::{Param, Signature};
use kopsc_isa::{FuncId, Reg};
use kopsc_platform::Access;
use kopsc_platform::typed::Trust;

use super::Call;
use crate::ErrorCode;
use crate::state::{Held, Identity, Number, Pointer, Region, Slice, Value};
use crate::transfer::{Effects, Result, Step};

/// What an object with a heap must know of an argument beyond its parameter's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Given {
    AsDeclared,
    /// A pointer to the heap, for a pointer to memory.
    Heap,
    /// What may be a kernel address, for a number.
    Tainted,
}

impl Step<'_> {
    /// Gives each parameter every value that the signature allows.
    pub fn begin_global(&mut self, signature: &Signature) {
        for (reg, param) in Reg::ARGS.into_iter().zip(&signature.params) {
            let (region, nullable) = match *param {
                Param::Number => {
                    self.state[reg] = Value::Number(Number::ANY);
                    continue;
                }
                Param::Context(_) => (Region::Context, false),
                Param::Memory { size, nullable } => {
                    (Region::Slice(Slice::plain(size, true)), nullable)
                }
                Param::Dynptr => (Region::LentDynptr, false),
                Param::Kernel { ref name, nullable } => (
                    Region::Kernel { ty: self.subject.types.named(name), trust: Trust::Trusted },
                    nullable,
                ),
            };
            let identity =
                if region == Region::Context { Identity::ONLY } else { self.names.identity() };
            let pointer = Pointer::to(region, Number::constant(0), self.at);
            self.state[reg] = Value::Pointer(Pointer { identity, ..pointer }.or_null(nullable));
        }
    }

    /// What a call gives to each parameter. It is `None` if the function must be verified at this
    /// call: a kernel pointer would come or go through the memory as a number, which would then pass
    /// for one of the heap's.
    pub fn given(&self, signature: &Signature) -> Option<[Given; 5]> {
        let mut all = [Given::AsDeclared; 5];
        for ((reg, param), given) in Reg::ARGS.into_iter().zip(&signature.params).zip(&mut all) {
            let value = &self.state[reg];
            match param {
                _ if !self.subject.has_heap() => {}
                Param::Number if value.taint().is_some() => *given = Given::Tainted,
                Param::Memory { .. } if value.is_zero() => return None,
                Param::Memory { .. } => *given = self.heap_address(value).map(|_| Given::Heap)?,
                _ => {}
            }
        }
        Some(all)
    }

    /// Runs a call to a function that is safe for its signature, and has these effects.
    pub fn call_global(
        &mut self,
        callee: FuncId,
        signature: &Signature,
        effects: &Effects,
    ) -> Result<()> {
        let start = self.subject.starts[callee];
        let name = self.subject.program.sources.function(start).unwrap_or_default();
        self.check_unlocked(|| format!("`{name}`"))?;
        if effects.sleeps.is_some() {
            self.check_may_sleep(|| format!("`{name}`"))?;
        }
        if effects.needs_run {
            self.check_in_run(|| format!("`{name}`"))?;
        }
        self.scope.effects.tail_calls |= effects.tail_calls;
        if effects.tail_calls && self.state.held.iter().any(Held::is_callback) {
            let message = format!("`{name}` may make a tail call, so a callback may not call it");
            return Err(self.error(ErrorCode::Helper, message));
        }
        if let Some(claim) =
            self.state.held.iter().find(|held| held.is_claim() && effects.tail_calls)
        {
            return Err(self.leak(claim, "this function may make a tail call"));
        }
        effects.throws.map_or(Ok(()), |thrown| self.check_may_throw(thrown))?;
        let mut call = Call::default();
        for (index, param) in signature.params.iter().enumerate().take(Reg::ARGS.len()) {
            let value = self.state[Reg::ARGS[index]];
            self.facts.frames[callee].pointer_arguments[index] |= *param != Param::Number;
            self.parameter(param, Reg::ARGS[index], effects, &mut call).map_err(
                |mut finding| {
                    finding.message =
                        format!("argument {} of `{name}`: {}", index + 1, finding.message);
                    finding
                },
            )?;
            if *param == Param::Number {
                self.expose(&value);
            }
        }
        call.written.iter().for_each(|span| self.forget(span));
        if effects.moves_packet {
            self.move_packet();
        }
        self.spoil_arguments();
        let result = Value::Number(Number::ANY).tainted(
            effects.result.and_then(|own| own.taint()).filter(|_| self.subject.has_heap()),
        );
        self.state[Reg::R0] = if signature.is_void { Value::Unset } else { result };
        Ok(())
    }

    fn parameter(
        &mut self,
        param: &Param,
        reg: Reg,
        effects: &Effects,
        call: &mut Call,
    ) -> Result<()> {
        let value = self.read(reg)?;
        let unless_null = |nullable| if nullable { value.unless_null() } else { Some(value) };
        match *param {
            Param::Number => Ok(()),
            Param::Context(_) => {
                self.base(&value, "the context", |r| r == Region::Context).map(drop)
            }
            Param::Dynptr => self.any_dynptr(&value, call).map(drop),
            Param::Kernel { ref name, nullable } => unless_null(nullable)
                .map_or(Ok(()), |value| self.kernel_argument(&value, name, Trust::Trusted)),
            Param::Memory { size, nullable } => {
                let Some(value) = unless_null(nullable) else { return Ok(()) };
                let pointer = self.real_pointer(&value)?;
                if effects.moves_packet && pointer.region.may_be_packet() {
                    return Err(
                        self.wrong("it points into the packet, which the function may move")
                    );
                }
                self.lend(&pointer, &Number::constant(size.into()), Access::ReadWrite, call)
            }
        }
    }
}
