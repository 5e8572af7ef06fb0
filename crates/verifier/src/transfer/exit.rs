//! What must hold where a program, or something else that is verified by itself, ends.

use kopsc_isa::{Reg, Size};
use kopsc_platform::Returns;

use super::{Next, Result, Step};
use crate::domain::{Range, Scalar, View};
use crate::state::{Held, Number, Region, Value, Voided};
use crate::{ErrorCode, Finding};

impl Step<'_> {
    /// Checks a return. A function that is verified as part of its caller may return anything.
    pub fn exit(&mut self) -> Result<()> {
        self.see_pointers([&self.state[Reg::R0].clone(), &Value::Unset]);
        if self.state.depth() > 0 {
            return Ok(());
        }
        self.scope.effects.see_result(match self.state[Reg::R0] {
            Value::Number(own) => {
                Value::Number(Number { scalar: self.state.narrowed(&own), ..own })
            }
            other => other,
        });
        for held in self.state.held.clone() {
            self.scope.effects.leaks = true;
            let note = format!("the {} returns here and still holds it", self.scope.noun);
            self.tolerate(Err(self.leak(&held, &note)))?;
        }
        self.check_return(self.scope.returns, self.scope.noun)
    }

    pub(super) fn leak(&self, held: &Held, note: &str) -> Finding {
        let (noun, (ended, how)) = (held.resource.noun(), held.resource.ending());
        Finding::new(
            ErrorCode::Leak,
            held.blamed(),
            format!("this {noun} is not {ended} on every path"),
        )
        .note(self.at, note)
        .help(format!("{how} before each return"))
    }

    /// For an instruction that may leave the function by a way that releases nothing.
    pub(super) fn check_nothing_held(&self, note: &str) -> Result<()> {
        match self.state.held.first() {
            Some(held) if held.is_callback() => {
                Err(self.error(ErrorCode::Helper, "a callback may end only by returning"))
            }
            Some(held) => Err(self.leak(held, note)),
            None => Ok(()),
        }
    }

    pub fn check_return(&mut self, returns: Returns, noun: &str) -> Result<()> {
        let outcome = match self.state[Reg::R0] {
            _ if returns == Returns::Nothing => Ok(()),
            Value::Void(Voided::Faulted) => Ok(()),
            Value::Unset => Err(self
                .error(ErrorCode::Unset, format!("the {noun} may return without a value"))
                .help("end every path with `return` and a value")),
            value => self.check_result(value.bits(), returns, noun),
        };
        self.tolerate(outcome.map_err(|finding| finding.about(self.at, Reg::R0)))
    }

    pub(super) fn check_result(&self, result: &Number, returns: Returns, noun: &str) -> Result<()> {
        let Returns::Within { least, most, narrow } = returns else { return Ok(()) };
        let allowed = Range::new(least.into(), most.into());
        let (wide, low) = (self.state.bounds(result), result.scalar.range(View::S32));
        if allowed.includes(wide) || narrow && allowed.includes(low) {
            return Ok(());
        }
        let values = if narrow { low } else { wide };
        let stray = if values.hi > allowed.hi { values.hi } else { values.lo };
        let stray = if stray.abs() < 1 << 24 { stray.to_string() } else { "any number".into() };
        let allowed = match most - least {
            0 => least.to_string(),
            1 => format!("{least} or {most}"),
            _ => format!("{least} to {most}"),
        };
        let message = format!("the {noun} may return {stray}, but must return {allowed}");
        Err(self
            .error(ErrorCode::ReturnValue, message)
            .help(format!("turn every other result into {allowed} before returning it")))
    }

    /// A legacy load from the packet, which makes its function return 0 if the bytes are not there.
    pub(super) fn load_packet(&mut self, size: Size, index: Option<Reg>) -> Result<Next> {
        if !self.subject.hook.has_legacy_loads() {
            let message = "only socket filters and tc programs have legacy packet loads";
            return Err(self.error(ErrorCode::ContextAccess, message));
        }
        let is_context = |p: &&crate::state::Pointer| {
            p.region == Region::Context && p.offset.scalar.as_constant() == Some(0)
        };
        let help = "copy the context to `r6` first, or use `bpf_skb_load_bytes`";
        if self
            .read(Reg::R6)
            .map_err(|unset| unset.help(help))?
            .pointer()
            .filter(is_context)
            .is_none()
        {
            return Err(self
                .error(ErrorCode::ContextAccess, "a legacy packet load needs the context in r6")
                .help(help));
        }
        index.map(|index| self.read(index)).transpose()?;
        self.check_nothing_held("the function returns here if the packet is too short")?;
        self.spoil_arguments();
        self.state[Reg::R0] = Value::constant(0);
        let failed = (self.state.depth() > 0).then(|| Box::new(self.state.clone()));
        self.state[Reg::R0] = Scalar::of_bytes(size.bytes()).into();
        Ok(failed.map_or(Next::Instruction, Next::OrReturn))
    }
}
