//! What a gate and the poll must do, and the slots of the run's record.

use kopsc_isa::{Cond, FuncId, Reg, Size, Width};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Release, Service};
use kopsc_sfi::{Confined, SlotOp};

use super::calls::number;
use super::{Builder, RESULT};
use crate::equal::Pair;
use crate::equal::memory::Kind;
use crate::equal::source::{Callee, Op, Site, Source, Test, Value};

impl Source {
    /// The body gets all three arguments that a stub may give. A cancelled run ends by the same code
    /// as that of a stopped program, which has no model if it calls the program's own callback.
    pub fn of_gate(pair: &Pair, plan: &Confined) -> Self {
        let mut builder = Builder::new(pair, FuncId::ENTRY);
        let control = Site::Memory(Value::Cell(Import::Control(pair.index)), 0, Kind::Any);
        let countdown = builder.compute(|dst| Op::Load(dst, Size::B8, control));
        if plan.on_cancel().is_some() {
            builder.goes_on(countdown);
        } else {
            let goes_on = builder.leave_if(Cond::SGe, countdown, number(0));
            builder.set(RESULT, Value::Const((pair.program.cancelled_verdict() as u32).into()));
            builder.push(Op::Exit);
            builder.land([goes_on]);
        }
        let arguments = (0..3).map(|place| (place, builder.argument(place))).collect();
        builder.push(Op::Call(RESULT, Callee::Body, arguments));
        builder.push(Op::Exit);
        builder.source
    }

    pub fn of_poll(pair: &Pair) -> Self {
        let mut builder = Builder::new(pair, FuncId::ENTRY);
        let countdown = builder.service(Service::Poll, &[builder.record()]);
        builder.goes_on(countdown);
        builder.push(Op::Exit);
        builder.source
    }
}

impl Builder<'_> {
    fn goes_on(&mut self, countdown: Value) {
        self.push(Op::Holds(Test(Cond::SLt, Width::W64, countdown, number(0)), false));
    }

    fn record(&self) -> Value {
        Value::First(self.convention().record())
    }

    pub fn in_record(&self, offset: u32) -> Site {
        Site::Memory(self.record(), offset as i32, Kind::Run)
    }

    /// `arguments` come after the program's control.
    pub fn service(&mut self, service: Service, arguments: &[Value]) -> Value {
        let control = Value::Cell(Import::Control(self.pair.index));
        let arguments = [control].iter().chain(arguments).copied().enumerate().collect();
        self.compute(|dst| Op::Call(dst, Callee::Import(Import::Service(service)), arguments))
    }

    pub fn slots(&self) -> Option<SlotOp> {
        self.gating?.plan.slots.of(self.at)
    }

    /// Makes a call, with what it does to the slots. What a helper gives has a slot once it is there,
    /// and all else before the call.
    pub fn keeping_slots(&mut self, call: impl FnOnce(&mut Self) -> Value) -> Value {
        let Some(slots) = self.slots() else { return call(self) };
        let held = match slots.kind {
            Release::Section(_) => number(1),
            Release::Lock => Reg::ARGS[0].into(),
            _ if !slots.takes => Reg::ARGS[0].into(),
            _ => {
                let result = call(self);
                self.replace_slot(&slots, number(0), result);
                return result;
            }
        };
        let (old, new) = if slots.takes { (number(0), held) } else { (held, number(0)) };
        self.replace_slot(&slots, old, new);
        call(self)
    }

    fn replace_slot(&mut self, slots: &SlotOp, old: Value, new: Value) {
        self.with_slot(slots, old, |this, slot| {
            this.push(Op::Store(Size::B8, this.in_record(slot), new));
        });
    }

    /// `then` makes the steps for the first slot that holds a value, or else for the last.
    pub fn with_slot(&mut self, slots: &SlotOp, wanted: Value, then: impl Fn(&mut Self, u32)) {
        let Some((&last, others)) = slots.offsets.split_last() else { return };
        let mut ends = Vec::new();
        for &slot in others {
            let held = self.load_slot(slot);
            let differs = self.leave_if(Cond::Ne, held, wanted);
            then(self, slot);
            ends.push(self.push(Op::Jump(0)));
            self.land([differs]);
        }
        then(self, last);
        self.land(ends);
    }

    pub fn load_slot(&mut self, offset: u32) -> Value {
        let site = self.in_record(offset);
        self.compute(|dst| Op::Load(dst, Size::B8, site))
    }
}
