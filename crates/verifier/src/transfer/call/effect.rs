//! What a call does to the packet, to the section that the program runs in, and to its flow.

use kopsc_isa::{InsnId, Reg};
use kopsc_platform::Effect;

use crate::ErrorCode;
use crate::state::{Held, Number, Resource, Value, Voided};
use crate::transfer::{Next, Result, Step};

impl Step<'_> {
    pub(super) fn move_packet(&mut self) {
        self.scope.effects.moves_packet = true;
        self.state.void(Voided::PacketMoved(self.at), |pointer| pointer.region.may_be_packet());
        self.state.forget_packet(self.names);
    }

    pub(super) fn effect(&mut self, effect: Effect) -> Result<Next> {
        match effect {
            Effect::None => {}
            Effect::TailCall => return self.tail_call(),
            Effect::Throw => return self.throw(),
            Effect::Cancel(_) if self.subject.object.cancels() => return Ok(Next::Nothing),
            Effect::Cancel(_) => return Err(self.trap()),
            Effect::EnterRcu => drop(self.hold(Resource::Rcu)),
            Effect::DisablePreemption => drop(self.hold(Resource::Preemption)),
            Effect::LeaveRcu => self.end_section(Resource::Rcu)?,
            Effect::EnablePreemption => self.end_section(Resource::Preemption)?,
            Effect::Claim => return self.claim(),
            Effect::Settle => self.settle()?,
        }
        Ok(Next::Instruction)
    }

    fn end_section(&mut self, section: Resource) -> Result<()> {
        let index = self.state.held.iter().rposition(|held| held.resource == section);
        let message = || format!("no {} may have begun", section.noun());
        self.state.held.remove(index.ok_or_else(|| self.error(ErrorCode::NotHeld, message()))?);
        self.lapse();
        Ok(())
    }

    /// Takes the trust from what only an RCU section kept alive, if none is running.
    pub(super) fn lapse(&mut self) {
        if !self.state.is_in_rcu(self.scope.sleepable) {
            self.state
                .change(|p| p.region.after_rcu() != p.region, |p| p.region = p.region.after_rcu());
        }
    }

    /// The other program takes the place of the running function, and may do all that this one may.
    fn tail_call(&mut self) -> Result<Next> {
        self.check_nothing_held("the tail call may leave the program here")?;
        self.scope.effects.tail_calls = true;
        let index = self.state[Reg::ARGS[2]];
        self.see_bits(&[&index]);
        let seen = &mut self.facts.insns[self.at].tail_index;
        match index.bits().scalar.as_constant() {
            Some(index) => seen.see(index as u32),
            None => *seen = crate::Agreed::Several,
        }
        let mut replaced = self.state.clone();
        std::mem::swap(self.state, &mut replaced);
        self.move_packet();
        std::mem::swap(self.state, &mut replaced);
        replaced[Reg::R0] = Value::Number(Number::ANY);
        Ok(if self.state.depth() > 0 { Next::OrReturn(replaced.into()) } else { Next::Instruction })
    }

    fn throw(&mut self) -> Result<Next> {
        self.check_may_throw(self.at)?;
        if self.subject.program.exception_callback.is_none() {
            let cookie = *self.state[Reg::ARGS[0]].bits();
            self.check_result(&cookie, self.subject.returns, "program")?;
        }
        Ok(Next::Nothing)
    }

    pub(super) fn check_may_throw(&mut self, thrown: InsnId) -> Result<()> {
        self.scope.effects.throws = Some(thrown);
        if self.scope.is_deferred || self.state.held.iter().any(Held::is_callback) {
            return Err(self
                .error(ErrorCode::Helper, "a callback may not throw an exception")
                .help("return from the callback, and report the failure to its caller"));
        }
        self.check_nothing_held("an exception may end the program here")
    }
}
