//! What is being verified by itself: the program, a global function or a callback that runs later.

use kopsc_isa::{FuncId, InsnId, MapId};
use kopsc_platform::{Callback, Returns};

use crate::state::{Value, Voided};

/// The rules of the outermost frame, and what has been seen to happen below it.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub sleepable: bool,
    pub returns: Returns,
    /// What a message calls it.
    pub noun: &'static str,
    /// Whether the kernel calls it after the program, so that there is nothing to unwind to.
    pub is_deferred: bool,
    /// Whether it is a timer or work, which runs outside any run of the program's hook.
    pub is_after_run: bool,
    pub effects: Effects,
}

impl Scope {
    pub fn new(noun: &'static str, sleepable: bool, returns: Returns) -> Self {
        Self {
            sleepable,
            returns,
            noun,
            is_deferred: false,
            is_after_run: false,
            effects: Effects::default(),
        }
    }
}

/// What a caller that knows a function only by its signature must know besides.
#[derive(Clone, Debug, Default)]
pub(crate) struct Effects {
    pub moves_packet: bool,
    /// A call that may sleep.
    pub sleeps: Option<InsnId>,
    /// A call that throws.
    pub throws: Option<InsnId>,
    pub tail_calls: bool,
    /// Whether it uses what the hook has set up for this run.
    pub needs_run: bool,
    /// Whether it may return with a resource, which is a fault that has been reported.
    pub leaks: bool,
    /// Roughly what it returns, unless it never does. A number has no form.
    pub result: Option<Value>,
    pub deferred: Vec<Deferred>,
}

impl Effects {
    pub fn see_result(&mut self, new: Value) {
        self.result = Some(match (self.result.unwrap_or(new), new) {
            (old @ Value::Number(a), Value::Number(b)) => {
                Value::from(a.scalar.join(&b.scalar)).tainted(old.taint().max(new.taint()))
            }
            (Value::Unset | Value::Number(_), Value::Unset | Value::Number(_)) => Value::Unset,
            _ => Value::Void(Voided::Mixed),
        });
    }

    pub fn defer(&mut self, callbacks: impl IntoIterator<Item = Deferred>) {
        for callback in callbacks {
            if !self.deferred.contains(&callback) {
                self.deferred.push(callback);
            }
        }
    }
}

/// A callback that the kernel will run on a value of a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deferred {
    pub function: FuncId,
    pub callback: &'static Callback,
    pub map: MapId,
    pub sleepable: bool,
}
