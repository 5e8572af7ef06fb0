//! Attaches a program to the target that its section names, as libbpf does by itself.

mod executable;
pub(super) mod sys;
mod target;
mod tracefs;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use kopsc_platform::{Attach, Hook};

use executable::Executable;
use target::{Probe, Target};

/// Why a program cannot be attached.
#[derive(Debug, thiserror::Error)]
#[error("cannot attach the section `{}`: {cause}", section.escape_debug())]
pub struct AttachError {
    section: String,
    cause: io::Error,
}

/// Whether a section names a target. It is an error if kopsc cannot attach to one of that form.
pub fn names_target(hook: Hook, section: &str) -> Result<bool, AttachError> {
    Ok(target(hook, section)?.is_some())
}

/// Makes a link, unless the section names no target. The program is attached while that is open or
/// pinned.
pub fn attach(
    program: &OwnedFd,
    hook: Hook,
    section: &str,
) -> Result<Option<OwnedFd>, AttachError> {
    let link = target(hook, section)?.map(|target| link(program, hook, target)).transpose();
    link.map_err(|cause| AttachError { section: section.into(), cause })
}

fn target(hook: Hook, section: &str) -> Result<Option<Target<'_>>, AttachError> {
    Target::parse(hook, section)
        .map_err(|why| AttachError { section: section.into(), cause: io::Error::other(why) })
}

fn link(program: &OwnedFd, hook: Hook, target: Target) -> io::Result<OwnedFd> {
    let through = |event| sys::link(program, Attach::PerfEvent as u32, Some(&event));
    match target {
        Target::Kernel(function, Probe { offset, returns }) => {
            let (source, config) = tracefs::probe_source("kprobe", returns)?;
            let event = sys::perf_event(source, config, Some(function.as_bytes()), offset);
            through(event.map_err(missing("function", &function))?)
        }
        Target::KernelFunctions { pattern, returns } => {
            let addresses = tracefs::functions(&pattern)?;
            sys::link_kprobes(program, hook.attach_type(), &addresses, returns)
        }
        Target::User { file, function, probe: Probe { offset, returns } } => {
            let file = Executable::find(file)?;
            let offset = file.function(function)?.saturating_add(offset);
            let (source, config) = tracefs::probe_source("uprobe", returns)?;
            let path = file.path.as_os_str().as_bytes();
            through(sys::perf_event(source, config, Some(path), offset)?)
        }
        Target::UserFunctions { file, pattern, returns } => {
            let file = Executable::find(file)?;
            sys::link_uprobes(program, &file.path, &file.functions(&pattern)?, returns)
        }
        Target::Tracepoint(name) => {
            const TRACEPOINTS: u32 = 2;
            let id = tracefs::tracepoint(name)?;
            through(sys::perf_event(TRACEPOINTS, id, None, 0)?)
        }
        Target::RawTracepoint(name) => {
            sys::link_raw_tracepoint(program, name).map_err(missing("tracepoint", name))
        }
        Target::Typed => sys::link(program, hook.attach_type(), None),
    }
}

fn missing(kind: &str, name: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| match error.kind() {
        io::ErrorKind::NotFound => {
            io::Error::other(format!("this kernel has no {kind} `{}`", name.escape_debug()))
        }
        _ => error,
    }
}

/// Names the file that an error is about.
pub(super) fn about(path: impl AsRef<std::path::Path>) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{:?}: {error}", path.as_ref()))
}
