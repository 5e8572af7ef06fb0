//! Runs a filter in the kernel, through `kops_seccomp.ko`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use kopsc_elf::Module;

use super::family::Woken;
use super::launch::{Command, Decider};
use super::{Ended, SandboxError, classic, constant, failed, is_filter, only};
use crate::Verified;
use crate::load::running::Running;
use crate::load::{self, LoadError, Loaded, Settings, bpf};

const DEVICE: &str = "/dev/kops_seccomp";
/// `KOPS_SECCOMP_BIND`.
const BIND: libc::Ioctl = libc::_IOW::<[u32; 3]>(0xeb, 0x40);

/// The means to run filters in the kernel.
pub struct InKernel {
    device: File,
    allowed: BTreeSet<u32>,
}

impl InKernel {
    /// Fails without the module, or without the right to use it.
    pub fn open() -> Result<Self, SandboxError> {
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other("run `modprobe kops_seccomp` first"),
            _ => error,
        };
        let device =
            File::open(DEVICE).map_err(explain).map_err(failed("open /dev/kops_seccomp"))?;
        Ok(Self { device, allowed: BTreeSet::new() })
    }

    /// Spares the calls that the object's one filter always allows a run of it. The module that is
    /// then given to [`run`](Self::run) must be made of this object, and keep its constants.
    pub fn learn(&mut self, verified: &Verified) {
        self.allowed = constant::always_allowed(verified);
    }

    /// Loads a module's one filter with its pins in `folder`, runs a command under it, and unloads it
    /// once the command and all its descendants have ended. Those that survive keep it loaded.
    pub fn run(
        &self,
        module: &[u8],
        (folder, settings): (&Path, &Settings),
        command: &[OsString],
    ) -> Result<Ended, SandboxError> {
        let command = Command::new(command)?;
        let programs = Module::read(module).map_err(LoadError::from)?.description.programs;
        let is_wanted = |name| settings.programs.is_empty() || settings.programs.contains(name);
        let filters = programs.iter().filter(|it| is_filter(it.hook) && is_wanted(&it.name));
        let mut settings = settings.clone();
        settings.programs = vec![only(filters.map(|program| &program.name))?];
        let loaded = load::load_with(module, folder, &settings)?;
        let ended = self.run_loaded(&loaded, &command);
        if ended.as_ref().is_ok_and(|ended| ended.has_survivors) {
            return ended;
        }
        let unloaded = load::unload(&loaded.name);
        ended.and_then(|ended| Ok(unloaded.map(|_| ended)?))
    }

    fn run_loaded(&self, loaded: &Loaded, command: &Command) -> Result<Ended, SandboxError> {
        let stub = bpf::program_by_id(loaded.programs[0].id)
            .and_then(|it| it.ok_or(io::ErrorKind::NotFound.into()));
        let stub = stub.map_err(failed("open the filter's stub"))?;
        let [refs, prog] = offsets()?;
        let decider =
            Decider::Module(self.device.as_raw_fd(), BIND, [stub.as_raw_fd() as u32, refs, prog]);
        let filter =
            classic::filter(&self.allowed, Some(BIND as u32), libc::SECCOMP_RET_KILL_PROCESS);
        let (mut family, _) = command.start(&filter, decider)?;
        loop {
            if let Woken::Ended(ended) =
                family.wait(None, None).map_err(failed("wait for the command"))?
            {
                return command.check_ran().map(|()| ended);
            }
        }
    }
}

/// Those that the module needs in `struct seccomp_filter`.
fn offsets() -> Result<[u32; 2], SandboxError> {
    let kernel = Running::get()?;
    let types = kernel.types();
    let offset = |name| Some(types.field(types.find_struct("seccomp_filter")?, name).ok()??.0);
    let lacking = || io::Error::other("its BTF lacks `struct seccomp_filter`");
    offset("refs")
        .zip(offset("prog"))
        .map(Into::into)
        .ok_or_else(lacking)
        .map_err(failed("use this kernel"))
}
