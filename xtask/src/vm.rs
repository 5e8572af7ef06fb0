//! Runs a shell command in a QEMU guest that has the test kernel and the loader.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kopsc::{Arch, Linux};

use crate::host;
use crate::initramfs::Initramfs;
use crate::kernel::{self, Kernel};
use crate::userland::Userland;

/// The files behind the guest's serial ports, in the order that `init.sh` uses them.
const PORTS: [&str; 4] = ["console", "stdout", "stderr", "status"];
/// The kernel's own modules that it may ask `modprobe.sh` for.
const ON_DEMAND: [&str; 5] = [
    "net/sched/sch_ingress",
    "net/sched/cls_bpf",
    "net/sched/act_bpf",
    "drivers/net/dummy",
    "drivers/net/tun",
];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    kernel: kernel::Args,

    /// Copy a file into the command's working folder
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Build the module in this folder of the workspace, such as `modules/kops_seccomp`, and insert it
    #[arg(long = "module", value_name = "DIR")]
    modules: Vec<PathBuf>,

    #[command(flatten)]
    machine: Machine,

    /// One word is a shell script; several are a program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// How a guest is run.
#[derive(Debug, Default, clap::Args)]
pub struct Machine {
    /// Add to the kernel's command line
    #[arg(long, value_name = "PARAMETERS", default_value = "")]
    pub append: String,

    /// Stop the guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    pub timeout: u64,

    /// On ARM64, run the kernel at EL2, as it does on most real machines
    #[arg(long)]
    pub el2: bool,

    /// Have a clock that takes a nanosecond for each instruction
    #[arg(long)]
    pub icount: bool,

    /// The number of CPUs [default: 2, or 1 with --icount]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=8))]
    pub cpus: Option<u8>,

    /// The size of the memory [default: 1024]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(128..))]
    pub memory: Option<u32>,

    /// The value of QEMU's `-plugin`.
    #[arg(skip)]
    pub plugin: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kernel = Kernel::get(&args.kernel)?;
    let mut root = root_file_system(&kernel, &script(&args.command))?;
    for file in &args.files {
        let name = file.file_name().with_context(|| format!("{} is no file", file.display()))?;
        root.copy(file, Path::new("/root").join(name))?;
    }
    Userland::get(kernel.arch)?.install_kopsc(&mut root)?;
    if args.kernel.linux == Linux::V6_12 {
        root.copy(&kernel.loader()?, "/modules/kops.ko")?;
    }
    for folder in &args.modules {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let module = kernel.build_module(&host::workspace().join(folder), &name)?;
        root.copy(&module, format!("/modules/{name}.ko"))?;
    }
    boot(&kernel, root, &args.machine, &mut io::stdout()).map(ExitCode::from)
}

/// Runs a guest until its command ends, and gives that command's status. Its output goes to `out`.
pub fn boot(
    kernel: &Kernel,
    root: Initramfs,
    machine: &Machine,
    out: &mut dyn Write,
) -> Result<u8> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    fs::write(folder.join("initramfs"), root.finish())?;
    for port in PORTS {
        File::create(folder.join(port))?;
    }
    let mut qemu = start(kernel, machine, folder)?;
    let ended = relay(&mut qemu, folder, Duration::from_secs(machine.timeout), out);
    qemu.kill()?;
    qemu.wait()?;
    let status = ended.and_then(|()| {
        let status = fs::read_to_string(folder.join("status"))?;
        status.trim().parse::<u8>().ok().context("the guest stopped before the command ended")
    });
    if status.is_err() {
        io::stderr().write_all(&fs::read(folder.join("console"))?)?;
    }
    status
}

/// What every guest has, with the shell script that it runs.
pub fn root_file_system(kernel: &Kernel, script: &str) -> Result<Initramfs> {
    let mut root = Initramfs::default();
    for folder in ["/dev", "/proc", "/root", "/run", "/sys", "/tmp"] {
        root.folder(Path::new(folder));
    }
    Userland::get(kernel.arch)?.install_basics(&mut root)?;
    let on_demand = ON_DEMAND.map(|module| (module, "/modules/on-demand"));
    for (module, folder) in on_demand.into_iter().chain([("drivers/net/veth", "/modules")]) {
        let file = kernel.module(module);
        root.copy(&file, Path::new(folder).join(file.file_name().unwrap_or_default()))?;
    }
    root.write("/sbin/modprobe", 0o755, include_bytes!("modprobe.sh"))?;
    root.write("/init", 0o755, include_bytes!("init.sh"))?;
    root.write("/command", 0o644, script.as_bytes())?;
    Ok(root)
}

fn script(command: &[String]) -> String {
    let quote = |word: &String| format!("'{}'", word.replace('\'', r"'\''"));
    match command {
        [script] => script.clone(),
        words => words.iter().map(quote).collect::<Vec<_>>().join(" "),
    }
}

fn start(kernel: &Kernel, machine: &Machine, folder: &Path) -> Result<Child> {
    let is_x86 = kernel.arch == Arch::X86_64;
    ensure!(!(is_x86 && machine.el2), "--el2 is only for `--arch aarch64`");
    let package = if is_x86 { "qemu-system-x86" } else { "qemu-system-arm" };
    let mut qemu = Command::new(host::program(&format!("qemu-system-{}", kernel.arch), package)?);
    qemu.current_dir(folder).stdin(Stdio::null());
    // With a thread for each CPU, one can run a stale `int3` while the other patches the kernel's code.
    let accelerator = if is_x86 { "tcg,thread=single" } else { "tcg" };
    qemu.args(["-accel", accelerator, "-nic", "none"]);
    qemu.args(["-m", &machine.memory.unwrap_or(1024).to_string()]);
    qemu.args(["-smp", &machine.cpus.unwrap_or(if machine.icount { 1 } else { 2 }).to_string()]);
    if machine.icount {
        qemu.args(["-icount", "shift=0,sleep=off"]);
    }
    qemu.args(machine.plugin.iter().flat_map(|plugin| ["-plugin", plugin]));
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot", "-initrd", "initramfs"]);
    qemu.arg("-kernel").arg(kernel.image());
    // On a busy host, x86's check of the timer sees too few ticks and panics.
    let own = if is_x86 { "console=ttyS0 no_timer_check" } else { "console=ttyAMA0" };
    qemu.args(["-append", &format!("{own} quiet panic=-1 oops=panic {}", machine.append)]);
    for port in PORTS {
        qemu.args(["-chardev", &format!("file,id={port},path={port}")]);
    }
    if is_x86 {
        qemu.args(["-cpu", "max"]);
        qemu.args(PORTS.iter().flat_map(|port| ["-serial".into(), format!("chardev:{port}")]));
    } else {
        // The architecture's own cipher for return addresses is very slow to emulate. The
        // timer's usual rate would round a count of instructions to 16.
        let cpu = "max,pauth-impdef=on,sve=off,cntfrq=1000000000";
        qemu.args(["-cpu", cpu, "-serial", "chardev:console"]);
        qemu.args(["-M", if machine.el2 { "virt,virtualization=on" } else { "virt" }]);
        qemu.args(["-device", "pci-serial-4x,chardev2=stdout,chardev3=stderr,chardev4=status"]);
    }
    qemu.spawn().context("cannot start QEMU")
}

/// Passes on the command's output until the guest ends.
fn relay(qemu: &mut Child, folder: &Path, limit: Duration, out: &mut dyn Write) -> Result<()> {
    let start = Instant::now();
    let mut stdout = File::open(folder.join("stdout"))?;
    let mut stderr = File::open(folder.join("stderr"))?;
    loop {
        let ended = qemu.try_wait()?;
        io::copy(&mut stdout, out)?;
        out.flush()?;
        io::copy(&mut stderr, &mut io::stderr())?;
        if let Some(status) = ended {
            ensure!(status.success(), "QEMU failed ({status})");
            return Ok(());
        }
        if start.elapsed() > limit {
            bail!("the guest was stopped after {} s; see --timeout", limit.as_secs());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn several_words_reach_the_program_unchanged() {
        let words = ["printf", "%s|", "it's", "$HOME *"].map(String::from);
        let mut shell = std::process::Command::new("sh");
        let output = crate::host::output(shell.arg("-c").arg(super::script(&words))).unwrap();
        assert_eq!(output, "it's|$HOME *|");
    }
}
