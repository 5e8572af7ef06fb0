//! The part of the [stub](kopsc_platform::stub): it enters native code, and makes its tail calls.

use std::time::Instant;

use kopsc_platform::stub::{Entering, MAX_STATE_BYTES, MAX_TRIES};

use super::{Image, Program, Timed};
use crate::{Error, Lacking, Machine};

/// The entry of a program without tail calls ignores the last two.
pub(super) type Entry = unsafe extern "C" fn(*mut u8, *mut u64, u64) -> u64;
type PlainEntry = unsafe extern "C" fn(*mut u8) -> u64;

/// What the stub's stack holds before native code has written it.
const GARBAGE: u64 = 0x0bad_c0de_0bad_c0de;

impl Image {
    /// Runs a program `count` times, or until the word at `control` is negative.
    ///
    /// # Safety
    ///
    /// The program may run on `context`, the word is readable, and only helpers borrow the machine.
    pub(super) unsafe fn time(
        &self,
        program: &Program,
        context: *mut u8,
        count: u32,
        control: *const i64,
    ) -> Result<Timed, Error> {
        if program.tail_calls.is_empty() {
            // SAFETY: the caller's promise, and such an entry takes only the context.
            return Ok(unsafe {
                time_plain(
                    std::mem::transmute::<Entry, PlainEntry>(program.entry),
                    context,
                    count,
                    control,
                )
            });
        }
        let mut state = [GARBAGE; MAX_STATE_BYTES as usize / 8];
        let (start, mut runs) = (Instant::now(), 0);
        loop {
            // SAFETY: the caller's promise.
            let result = unsafe { self.follow(program, context, state.as_mut_ptr()) }?;
            runs += 1;
            // SAFETY: the caller's promise.
            if runs == count || unsafe { control.read() } < 0 {
                return Ok(Timed { result, elapsed: start.elapsed(), runs });
            }
        }
    }

    /// One run, through all its tail calls.
    pub(super) unsafe fn follow<'a>(
        &'a self,
        mut program: &'a Program,
        context: *mut u8,
        state: *mut u64,
    ) -> Result<u64, Error> {
        // SAFETY: the machine is borrowed only between entries.
        let machine = || unsafe { &mut *self.machine.get() };
        machine().forget_tail_calls();
        let (mut entering, mut failures) = (Entering::Start, 0);
        loop {
            // SAFETY: the promise of `time`. A callee has the type of its caller.
            let result = unsafe { (program.entry)(context, state, entering as u64) };
            let (request, index) = ((result >> 32) as u32, result as u32);
            if program.tail_calls.is_empty() || matches!(request, 0 | u32::MAX) {
                return Ok(result);
            }
            let call = program.tail_calls.get(request as usize - 1);
            let call = call.filter(|call| call.index.is_none_or(|fixed| fixed == index));
            let Some(call) = call.filter(|_| entering != Entering::Finish) else {
                return Err(Error::BadCode(format!("asked its stub for {result:#x}")));
            };
            if let Some(callee) = machine().take_tail_call(call.map, index) {
                program = self.callee(machine(), program, callee)?;
                (entering, failures) = (Entering::Start, 0);
            } else {
                failures += 1;
                entering = if failures < MAX_TRIES { Entering::Resume } else { Entering::Finish };
            }
        }
    }

    fn callee(
        &self,
        machine: &Machine,
        caller: &Program,
        place: usize,
    ) -> Result<&Program, Lacking> {
        let callee = self.programs.get(place).and_then(Option::as_ref);
        let callee = callee.filter(|callee| callee.hook == caller.hook);
        callee.ok_or_else(|| Lacking::Callee(machine.program_name(place).into()))
    }
}

/// One copy of this loop times all native code without tail calls.
#[inline(never)]
unsafe fn time_plain(
    entry: PlainEntry,
    context: *mut u8,
    count: u32,
    control: *const i64,
) -> Timed {
    let (start, mut runs) = (Instant::now(), 0);
    loop {
        // SAFETY: the caller's promise that `entry` may run on `context`.
        let result = unsafe { entry(context) };
        runs += 1;
        // SAFETY: the caller's promise that the word is readable.
        if runs == count || unsafe { control.read() } < 0 {
            return Timed { result, elapsed: start.elapsed(), runs };
        }
    }
}
