//! Runs a system-call filter.

use kopsc_platform::ProgramType;

use super::Image;
use crate::{Caller, Error, Machine};

impl Image {
    /// The verdict of a filter on one call.
    pub fn filter(
        &self,
        name: &str,
        machine: &mut Machine,
        call: &libc::seccomp_data,
        caller: Caller,
    ) -> Result<u32, Error> {
        let (_, program) = self.program(name, machine)?;
        let hook = program.hook.filter(|hook| hook.program_type == ProgramType::Seccomp);
        machine.begin(hook.ok_or_else(|| Error::BadCode(format!("has no filter `{name}`")))?)?;
        machine.threads.caller = caller;
        machine.threads.deleted.clear();
        self.machine.set(machine);
        let context = std::ptr::from_ref(call).cast_mut().cast();
        // SAFETY: the contract of `load`, on the machine that the code was bound to. A filter only
        // reads its context, and has no tail call that could use the state.
        let run = || unsafe { self.follow(program, context, std::ptr::null_mut()) };
        self.faults.cover(run).map(|verdict| verdict as u32)
    }
}

impl Machine {
    /// Frees what the filters have stored for a thread.
    pub fn forget_thread(&mut self, thread: u32) {
        self.threads.values.remove(&thread);
    }
}
