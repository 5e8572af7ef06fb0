//! `kopsc sandbox`

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::load::Settings;
use kopsc::sandbox::{self, Ended, Event, InKernel, Supervised};
use kopsc::{Arch, Emit, Level};

use super::codegen::{self, TuningArgs};
use super::common::{Format, ObjectArgs, Outcome, ensure_known, note, verify};
use super::interrupt;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An eBPF object with a program in the section `seccomp`, its C source, or its module
    #[arg(value_name = "FILTER")]
    path: PathBuf,

    /// Where the filter runs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    mode: Mode,

    /// In the kernel, pin the filter and its maps here while it runs [default: /sys/fs/bpf/sandbox_PID]
    #[arg(long, value_name = "DIR")]
    pin: Option<PathBuf>,

    /// The back end: 1 emits directly, 2 is LLVM
    #[arg(short = 'O', value_name = "LEVEL", default_value = codegen::DEFAULT_LEVEL, value_parser = codegen::level)]
    level: Level,

    #[command(flatten)]
    tuning: TuningArgs,

    #[command(flatten)]
    object: ObjectArgs,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// In the kernel if kops_seccomp.ko is loaded and we may use it, and otherwise the notifier
    #[default]
    Auto,
    /// In this process, through seccomp's user notification
    Notifier,
    /// In the kernel, as root
    Kernel,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let is_module = args.path.extension().is_some_and(|it| it.eq_ignore_ascii_case("ko"));
    let ended = if is_module { args.run_module().map(Some) } else { args.run_object() }?;
    let Some(ended) = ended else { return Ok(Outcome::Refused) };
    if ended.has_survivors {
        note(
            "some descendants still run: in the kernel their filter stays loaded, and under the notifier their calls now fail",
        );
    }
    std::process::exit(ended.status.into())
}

/// The name of a module that is made for this run, and of the folder for its pins.
fn own_name() -> String {
    format!("sandbox_{}", std::process::id())
}

impl Args {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn run_in(&self, kernel: &InKernel, module: &[u8], settings: &Settings) -> Result<Ended> {
        let folder =
            self.pin.clone().unwrap_or_else(|| PathBuf::from("/sys/fs/bpf").join(own_name()));
        let run = || kernel.run(module, (&folder, settings), &self.command);
        interrupt::held_off(run).with_context(|| self.name())
    }

    fn run_module(&self) -> Result<Ended> {
        ensure!(
            self.mode != Mode::Notifier,
            "{}: the notifier needs the object or its source, not a module",
            self.name()
        );
        let module = kopsc::read_file(&self.path).with_context(|| self.name())?;
        let mut settings = Settings::default();
        settings.programs.extend(self.object.program.clone());
        settings.globals = self.object.globals();
        self.run_in(&InKernel::open()?, &module, &settings)
    }

    /// `None` if the filter is refused.
    fn run_object(&self) -> Result<Option<Ended>> {
        let in_kernel = match self.mode {
            Mode::Auto if self.pin.is_none() => InKernel::open().ok(),
            Mode::Auto | Mode::Kernel => Some(InKernel::open()?),
            Mode::Notifier => None,
        };
        ensure!(
            in_kernel.is_some() || self.pin.is_none(),
            "the notifier has no maps that `--pin` could pin"
        );
        let arch = Arch::HOST.context("this machine is neither x86-64 nor ARM64")?;
        let kernel = Arc::new(self.object.kernel()?);
        let mut object = self.object.open(&self.path, &kernel)?;
        sandbox::keep_filter(&mut object).with_context(|| self.name())?;
        self.tuning.guide(&mut object)?;
        ensure_known(&self.path, object.fit_to_compile())?;
        let Some(verified) = verify(&self.path, &object, &kernel, Format::Human)? else {
            return Ok(None);
        };
        let options = self.tuning.options(arch, self.level)?;
        let Some(mut in_kernel) = in_kernel else {
            let mut filter = Supervised::new(&verified, &options).with_context(|| self.name())?;
            return Ok(Some(filter.run(&self.command, tell)?));
        };
        let target = kernel.target().map_err(|error| anyhow!("{error}"))?;
        let module = kopsc::compile(&verified, &own_name(), &options, &target.profile, Emit::Ko)?;
        in_kernel.learn(&verified);
        self.run_in(&in_kernel, &module, &Settings::default()).map(Some)
    }
}

fn tell(Event { thread, call, is_fatal, .. }: Event) {
    note(match is_fatal {
        true => {
            format!("the filter has killed the process of thread {thread} for system call {call}")
        }
        false => format!("thread {thread} makes system call {call}"),
    });
}
