//! Runs a shell command in a QEMU guest that has the test kernel and the loader.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kopsc::Linux;

use crate::host;
use crate::initramfs::Initramfs;
use crate::kernel::{self, Kernel};

/// The files behind the guest's serial ports, in the order that `init.sh` uses them.
const PORTS: [&str; 4] = ["console", "stdout", "stderr", "status"];

/// Each program of the guest, its Debian package, and its place. busybox's own shell would prefer
/// busybox's `ip`, which knows nothing of XDP.
const PROGRAMS: [(&str, &str, &str); 4] = [
    ("busybox", "busybox-static", "/bin/busybox"),
    ("dash", "dash", "/bin/sh"),
    ("bpftool", "bpftool", "/usr/local/bin/bpftool"),
    ("ip", "iproute2", "/usr/local/bin/ip"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    kernel: kernel::Args,

    /// Copy a file into the command's working folder
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Add to the kernel's command line
    #[arg(long, value_name = "PARAMETERS", default_value = "")]
    append: String,

    /// Stop the guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,

    /// One word is a shell script; several are a program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kernel = Kernel::get(&args.kernel)?;
    let mut root = root_file_system(&kernel, &script(&args.command))?;
    for file in &args.files {
        let name = file.file_name().with_context(|| format!("{} is no file", file.display()))?;
        root.copy(file, Path::new("/root").join(name))?;
    }
    root.install(&host::build_kopsc()?, "/usr/local/bin/kopsc")?;
    if args.kernel.linux == Linux::V6_12 {
        root.copy(&kernel.loader()?, "/modules/kops.ko")?;
    }
    boot(&kernel, root, &args.append, args.timeout)
}

/// Runs a guest until its command ends, and gives that command's status.
pub fn boot(kernel: &Kernel, root: Initramfs, parameters: &str, seconds: u64) -> Result<ExitCode> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    fs::write(folder.join("initramfs"), root.finish())?;
    for port in PORTS {
        File::create(folder.join(port))?;
    }
    let mut qemu = start(kernel, parameters, folder)?;
    let ended = relay(&mut qemu, folder, Duration::from_secs(seconds));
    qemu.kill()?;
    qemu.wait()?;
    let status = ended.and_then(|()| {
        let status = fs::read_to_string(folder.join("status"))?;
        status.trim().parse::<u8>().ok().context("the guest stopped before the command ended")
    });
    if status.is_err() {
        io::stderr().write_all(&fs::read(folder.join("console"))?)?;
    }
    status.map(ExitCode::from)
}

/// What every guest has, with the shell script that it runs.
pub fn root_file_system(kernel: &Kernel, script: &str) -> Result<Initramfs> {
    let mut root = Initramfs::default();
    for folder in ["/dev", "/proc", "/root", "/run", "/sys", "/tmp"] {
        root.folder(Path::new(folder));
    }
    for (name, package, path) in PROGRAMS {
        root.install(&host::program(name, package)?, path)?;
    }
    let veth = kernel.module("drivers/net/veth");
    root.copy(&veth, Path::new("/modules").join(veth.file_name().unwrap_or_default()))?;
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

fn start(kernel: &Kernel, parameters: &str, folder: &Path) -> Result<Child> {
    let mut qemu = Command::new(host::program("qemu-system-x86_64", "qemu-system-x86")?);
    qemu.current_dir(folder).stdin(Stdio::null());
    qemu.args(["-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "1024", "-nic", "none"]);
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot", "-initrd", "initramfs"]);
    qemu.args(["-append", &format!("console=ttyS0 quiet panic=-1 oops=panic {parameters}")]);
    qemu.arg("-kernel").arg(kernel.image());
    for port in PORTS {
        qemu.args(["-serial", &format!("file:{port}")]);
    }
    qemu.spawn().context("cannot start QEMU")
}

/// Passes on the command's output until the guest ends.
fn relay(qemu: &mut Child, folder: &Path, limit: Duration) -> Result<()> {
    let start = Instant::now();
    let mut stdout = File::open(folder.join("stdout"))?;
    let mut stderr = File::open(folder.join("stderr"))?;
    loop {
        let ended = qemu.try_wait()?;
        io::copy(&mut stdout, &mut io::stdout())?;
        io::stdout().flush()?;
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
