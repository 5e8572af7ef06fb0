//! Both ends of the pipe to a runner in another process. A question is one line of JSON, and so is
//! its answer.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc_platform::Arch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::request::Request;
use crate::{Job, Outcome, cross, digest};

/// What a runner says first. So one that cannot start is not taken for a crash of the code.
const GREETING: &str = "ready";
/// The time limit of a job that a test has given no runner.
const SECONDS: u32 = 300;
/// QEMU keeps some 25 MiB for each heap that was ever reserved, so a process ends after this many.
const MAX_HEAPS: u32 = 16;

#[derive(Serialize, Deserialize)]
struct Question {
    request: Request,
    seconds: u32,
    wants_digests: bool,
}

/// What the code did, or else how it failed.
pub type Answer<T> = Result<T, String>;

/// Answers the questions on standard input. It runs whatever code they hold.
pub fn serve() -> Result<()> {
    // SAFETY: the pointer is to one live value.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
    println!("{GREETING}");
    for line in io::stdin().lines() {
        let Question { request, seconds, wants_digests } = serde_json::from_str(&line?)?;
        end_after(seconds);
        // SAFETY: this process is there to be ended by bad code, and its parent believes nothing of it.
        let answer = unsafe { request.run() }.map_err(|error| format!("{error:#}"));
        end_after(0);
        let digests = |all: Vec<Vec<Outcome>>| Vec::from_iter(all.iter().map(|it| digest(it)));
        let answer = match wants_digests {
            true => serde_json::to_string(&answer.map(digests))?,
            false => serde_json::to_string(&answer)?,
        };
        println!("{answer}");
    }
    Ok(())
}

/// Only processor time counts, so a busy machine ends nothing. 0 takes it back.
fn end_after(seconds: u32) {
    let [it_interval, it_value] =
        [0, seconds.into()].map(|tv_sec| libc::timeval { tv_sec, tv_usec: 0 });
    let timer = libc::itimerval { it_interval, it_value };
    // SAFETY: the pointer is to one live value, and the signal only ends this process.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

/// Runs one job after another in a process of its own, and starts a new one if the code ends that.
pub struct Runner {
    command: Command,
    /// The processor time after which a job is taken for an endless loop.
    seconds: u32,
    process: Option<Process>,
}

impl Runner {
    /// `command` calls [`serve`].
    pub fn new(mut command: Command, seconds: u32) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self { command, seconds, process: None }
    }

    /// One under QEMU. `program` is this crate's command, [built](cross) for `arch`.
    pub fn emulated(arch: Arch, program: &Path, seconds: u32) -> Self {
        let mut qemu = Command::new(format!("qemu-{arch}"));
        // The architecture's own cipher for return addresses is very slow to emulate.
        let cpu = if arch == Arch::Aarch64 { "max,pauth-impdef=on" } else { "max" };
        qemu.args(["-cpu", cpu, "-L", &format!("/usr/{arch}-linux-gnu")]).arg(program);
        Self::new(qemu, seconds)
    }

    /// Keeps what its process says of a crash off standard error.
    pub fn quiet(mut self) -> Self {
        self.command.stderr(Stdio::null());
        self
    }

    /// The outcomes of each member's runs. An error is no fault of the code.
    pub fn outcomes(&mut self, job: Job) -> Result<Answer<Vec<Vec<Outcome>>>> {
        self.ask(job, false)
    }

    /// The same, but only the [`digest`] of each member's outcomes crosses the pipe.
    pub fn digests(&mut self, job: Job) -> Result<Answer<Vec<u64>>> {
        self.ask(job, true)
    }

    fn ask<T: DeserializeOwned>(&mut self, job: Job, wants_digests: bool) -> Result<Answer<T>> {
        let question = Question { request: job.into(), seconds: self.seconds, wants_digests };
        let mut process =
            self.process.take().map_or_else(|| Process::start(&mut self.command), Ok)?;
        let sent = process.send(&serde_json::to_string(&question)?);
        let Ok(line) = sent.and_then(|()| process.receive()) else {
            return Ok(Err(match process.child.wait()? {
                status if status.signal() == Some(libc::SIGPROF) => {
                    format!("the code still runs after {} s", self.seconds)
                }
                status => format!("the code ended its runner ({status})"),
            }));
        };
        process.heaps += u32::from(job.object.heap.is_some());
        let answer = serde_json::from_str(&line);
        let answer = answer.unwrap_or_else(|_| Err("the code damaged its runner".into()));
        // Code that has failed may have written anywhere.
        self.process = Some(process).filter(|it| it.heaps < MAX_HEAPS && answer.is_ok());
        Ok(answer)
    }
}

/// It ends when its input is closed.
struct Process {
    child: Child,
    /// How many it has had.
    heaps: u32,
}

impl Process {
    fn start(command: &mut Command) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let advice = if name.starts_with("qemu-") { "; Debian has it in `qemu-user`" } else { "" };
        let child = command.spawn().with_context(|| format!("cannot run {name}{advice}"))?;
        let mut process = Self { child, heaps: 0 };
        let is_ready = process.receive().is_ok_and(|line| line.trim_end() == GREETING);
        ensure!(is_ready, "the runner does not start: {command:?}");
        Ok(process)
    }

    fn send(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.child.stdin.as_mut().expect("it is a pipe"), "{line}")
    }

    /// Nothing follows a line until the next question.
    fn receive(&mut self) -> io::Result<String> {
        let (from, mut line) = (self.child.stdout.as_mut().expect("it is a pipe"), String::new());
        BufReader::new(from).read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

/// Runs code of the other architecture, with one runner for each thread.
pub(crate) fn emulate(job: Job) -> Result<Vec<Vec<Outcome>>> {
    static BUILT: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    thread_local! {
        static RUNNER: RefCell<Option<Runner>> = const { RefCell::new(None) };
    }
    let arch = job.native.arch;
    let build = || cross::build("kopsc-runner", arch).map_err(|error| format!("{error:#}"));
    let program = BUILT.get_or_init(build).as_ref().map_err(|error| anyhow!("{error}"))?;
    let answer = RUNNER.with_borrow_mut(|runner| {
        runner.get_or_insert_with(|| Runner::emulated(arch, program, SECONDS)).outcomes(job)
    });
    answer?.map_err(|error| anyhow!(error))
}
