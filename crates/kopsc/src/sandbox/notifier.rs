//! Runs a filter in this process, on the calls that seccomp's user notification hands over.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem};

use kopsc_runtime::{Caller, Image, Machine};
use libc::{
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_LOG, SECCOMP_RET_TRACE,
    SECCOMP_RET_USER_NOTIF, seccomp_data, seccomp_notif,
};

use super::family::{Family, Woken};
use super::launch::{Command, Decider};
use super::threads::{self, Thread};
use super::turns::{Side, Turn, Turns};
use super::{Ended, Event, SandboxError, checked, classic, constant, failed, is_filter, only};
use crate::{Options, Verified};

const MAX_ERRNO: u32 = 4095;
/// How often a call that others wait for is looked at.
const PATIENCE: Duration = Duration::from_millis(1);
/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, which hands the CPU over between the two sides.
const SYNC_WAKE_UP: u64 = 1;

/// A filter's machine code, with its maps, for a supervisor. It needs no privilege.
pub struct Supervised {
    name: String,
    image: Image,
    machine: Machine,
    allowed: BTreeSet<u32>,
}

impl Supervised {
    /// Compiles an object that has one filter. The options must be for this machine's architecture.
    pub fn new(verified: &Verified, options: &Options) -> Result<Self, SandboxError> {
        let filters = verified.object.programs.iter().filter(|it| it.hook.is_some_and(is_filter));
        let name = only(filters.map(|program| &program.name))?;
        let machine = Machine::with_layouts(verified.object, options.layouts.clone())?;
        let compiled = crate::codegen(verified, options)?;
        compiled.check_host_cpu()?;
        // SAFETY: the compiler has just made this code for this object, these layouts and this CPU.
        let image = unsafe { Image::load(&compiled.native, &machine) }?;
        let mut allowed = constant::always_allowed(verified);
        if constant::mentions_turns(verified.object) {
            // Then any next call ends a thread's turn, even if we may not look at that thread.
            allowed.clear();
        }
        allowed.remove(&(libc::SYS_seccomp as u32));
        // A signal can make a call that waits for us fail, which no process survives of this one.
        allowed.insert(libc::SYS_rt_sigreturn as u32);
        Ok(Self { name, image, machine, allowed })
    }

    /// Runs a command, and decides its calls until it and all its descendants have ended. If this
    /// returns earlier, or this process dies, each call that needs a decision fails.
    ///
    /// This process can no longer be traced afterwards, or dump core.
    pub fn run(
        &mut self,
        command: &[OsString],
        tell: impl FnMut(Event),
    ) -> Result<Ended, SandboxError> {
        let command = Command::new(command)?;
        threads::check_numbers().map_err(failed("use /proc"))?;
        // SAFETY: it takes no address.
        checked(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) })
            .map_err(failed("shield the supervisor"))?;
        let filter = classic::filter(&self.allowed, None, SECCOMP_RET_USER_NOTIF);
        let (family, listener) = command.start(&filter, Decider::Listener)?;
        let listener = Listener(listener.expect("it was asked for"));
        // SAFETY: it takes no address. Linux has it from 6.6 on, and is only slower without.
        unsafe {
            libc::ioctl(listener.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        threads::raise_limit();
        let (threads, turns) = Default::default();
        let ended = Supervisor { filter: self, family, listener, threads, turns, tell }.serve()?;
        command.check_ran().map(|()| ended)
    }
}

struct Listener(OwnedFd);

impl Listener {
    /// Tells whether the thread still waits.
    ///
    /// # Safety
    ///
    /// The request takes such an argument.
    unsafe fn request<T>(
        &self,
        request: libc::Ioctl,
        argument: &mut T,
    ) -> Result<bool, SandboxError> {
        loop {
            // SAFETY: the caller's promise.
            match checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
                result => return result.map(|_| true).map_err(failed("talk to seccomp")),
            }
        }
    }

    fn receive(&self) -> Result<Option<seccomp_notif>, SandboxError> {
        // SAFETY: it is plain data, which the request fills.
        unsafe {
            let mut notice = mem::zeroed::<seccomp_notif>();
            Ok(self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)?.then_some(notice))
        }
    }

    fn is_waiting(&self, mut id: u64) -> Result<bool, SandboxError> {
        // SAFETY: the request reads an id.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }
    }

    /// Lets a call go on, or skips it with an error number.
    fn answer(&self, id: u64, error: Option<i32>) -> Result<(), SandboxError> {
        let flags = if error.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let mut answer = libc::seccomp_notif_resp { id, val: 0, error: -error.unwrap_or(0), flags };
        // SAFETY: the request reads an answer.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer).map(drop) }
    }
}

struct Supervisor<'a, T> {
    filter: &'a mut Supervised,
    family: Family,
    listener: Listener,
    threads: HashMap<u32, Thread>,
    turns: Turns,
    tell: T,
}

impl<T: FnMut(Event)> Supervisor<'_, T> {
    fn serve(mut self) -> Result<Ended, SandboxError> {
        loop {
            let limit = self.turns.has_waiting().then_some(PATIENCE);
            let woken = self.family.wait(Some(self.listener.0.as_fd()), limit);
            match woken.map_err(failed("wait for the command"))? {
                Woken::Ended(ended) => return Ok(ended),
                Woken::Readable => {
                    self.listener.receive()?.map_or(Ok(()), |it| self.decide(&it))?
                }
                Woken::Idle => {}
            }
            if self.turns.has_waiting() {
                self.start_turns()?;
            }
        }
    }

    fn start_turns(&mut self) -> Result<(), SandboxError> {
        let threads = &self.threads;
        self.turns.0.retain(|turn| {
            turn.waiting.is_some()
                || threads.get(&turn.thread).is_some_and(|it| !it.has_left(turn.call))
        });
        while let Some(id) = self.turns.start_next() {
            self.listener.answer(id, None)?;
        }
        Ok(())
    }

    fn forget(&mut self, thread: u32) {
        self.threads.remove(&thread);
        self.filter.machine.forget_thread(thread);
    }

    /// Gives the caller's process, if it can be told.
    fn meet(&mut self, notice: &seccomp_notif) -> Result<Option<u32>, SandboxError> {
        if let Some(known) = self.threads.get(&notice.pid).filter(|it| it.exists()) {
            return Ok(Some(known.process));
        }
        self.forget(notice.pid);
        if self.threads.len() == self.threads.capacity() {
            let gone = self.threads.iter().filter(|it| !it.1.exists()).map(|it| *it.0);
            Vec::from_iter(gone).into_iter().for_each(|thread| self.forget(thread));
            self.threads.shrink_to(2 * self.threads.len());
            self.threads.reserve(self.threads.len());
        }
        // Only while the thread waits is the number sure to have been its own.
        Ok(match Thread::open(notice.pid) {
            Ok(thread) if self.listener.is_waiting(notice.id)? => {
                Some(self.threads.entry(notice.pid).or_insert(thread).process)
            }
            _ => None,
        })
    }

    fn decide(&mut self, notice: &seccomp_notif) -> Result<(), SandboxError> {
        let (id, thread, call) = (notice.id, notice.pid, notice.data.nr as u32);
        self.turns.end(thread);
        let Some(process) = self.meet(notice)? else {
            return self.listener.answer(id, Some(libc::ENOMEM));
        };
        let Supervised { name, image, machine, .. } = &mut *self.filter;
        let verdict = image.filter(name, machine, &notice.data, Caller { process, thread })?;
        let data = verdict & libc::SECCOMP_RET_DATA;
        let error = match (verdict & libc::SECCOMP_RET_ACTION_FULL, Side::new(data as u16)) {
            (SECCOMP_RET_ALLOW | SECCOMP_RET_LOG, _) if asks_for_listener(&notice.data) => {
                Some(libc::EBUSY)
            }
            (SECCOMP_RET_ALLOW, _) if data == 0 => None,
            (SECCOMP_RET_ALLOW, Some(side)) => {
                self.turns.0.push(Turn { thread, call, side, waiting: Some(id) });
                return Ok(());
            }
            (SECCOMP_RET_LOG, _) => {
                (self.tell)(Event { thread, call, is_fatal: false });
                None
            }
            (SECCOMP_RET_ERRNO, _) => Some(data.min(MAX_ERRNO) as i32),
            (SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF, _) => Some(libc::ENOSYS),
            _ => {
                if self.threads[&thread].kill().is_ok() {
                    self.family.condemn(process);
                    (self.tell)(Event { thread, call, is_fatal: true });
                }
                Some(libc::ENOSYS)
            }
        };
        self.listener.answer(id, error)
    }
}

/// A newer listener would get our calls. Linux refuses one only while ours is open, and a call that
/// we have allowed may outlive us.
fn asks_for_listener(call: &seccomp_data) -> bool {
    const I386: u32 = 0x4000_0003;
    const X32_BIT: i32 = 0x4000_0000;
    let seccomp = match call.arch {
        classic::X86_64 => 317,
        I386 => 354,
        classic::AARCH64 => 277,
        _ => 383,
    };
    call.nr & !X32_BIT == seccomp
        && call.args[1] as u32 & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32 != 0
}
