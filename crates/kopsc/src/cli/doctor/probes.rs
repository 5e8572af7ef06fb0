//! Tries what each job needs, and changes nothing.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use kopsc::kernel::{self, LazyKernel, RUNNING_BTF};
use kopsc::load::{self, LoadError};
use kopsc::{Clang, CompileError, Signer};
use kopsc_elf::Kernel;

use super::{Finding, Lack};
use crate::cli::common::ensure_witnesses;

const FULL_BUILD: &str = "install a kopsc that has its default features";

fn lack(what: impl ToString, remedy: impl ToString) -> Lack {
    Lack { what: what.to_string(), remedy: remedy.to_string() }
}

pub fn optimiser() -> Finding {
    match kopsc::llvm_version() {
        Ok(version) => Ok(format!("-O2 uses LLVM {version}")),
        Err(error @ CompileError::Feature(_)) => Err(lack(error, FULL_BUILD)),
        Err(_) => Err(lack("-O2 finds no LLVM from 19 to 22", "apt install libllvm19")),
    }
}

pub fn solver() -> Finding {
    match ensure_witnesses() {
        Ok(()) => Ok("Z3 serves `prove`, `--against` and `--witness`".into()),
        Err(error) if error.is::<kopsc::MissingFeature>() => Err(lack(error, FULL_BUILD)),
        Err(_) => Err(lack("Z3 was not found", "apt install libz3-4")),
    }
}

pub fn c_input() -> Finding {
    let version = |name| {
        let output = Command::new(name).arg("-dumpversion").stdin(Stdio::null()).output().ok()?;
        Some((name, String::from_utf8_lossy(&output.stdout).trim().to_owned()))
    };
    let (name, version) = Clang::NAMES.into_iter().find_map(version).ok_or_else(|| {
        lack("no clang is on the PATH", "apt install clang-19 libbpf-dev linux-libc-dev")
    })?;
    for (header, package) in
        [("linux/bpf.h", "linux-libc-dev"), ("bpf/bpf_helpers.h", "libbpf-dev")]
    {
        let mut clang = Command::new(name);
        clang.args(["-MM", "-MG", "-include", header, "-xc", "/dev/null"]).stdin(Stdio::null());
        // Only a header that is missing is listed.
        let is_missing =
            |text: &[u8]| text.split(u8::is_ascii_whitespace).any(|it| it == header.as_bytes());
        if clang.output().map_or(true, |output| is_missing(&output.stdout)) {
            return Err(lack(
                format!("`{name}` finds no <{header}>"),
                format!("apt install {package}"),
            ));
        }
    }
    Ok(format!("`{name}` is version {version}"))
}

pub fn target(kernel: &LazyKernel) -> Finding {
    let remedy = "give `--kernel` the root of the Linux 6.12 that will load the module";
    let target = kernel.target().map_err(|error| lack(error, remedy))?;
    match &target.note {
        Some(note) => Err(lack(note, remedy)),
        None => {
            Ok(format!("modules fit Linux {} on {}", target.profile.release, target.profile.arch))
        }
    }
}

/// This is always of the running kernel.
pub fn loading() -> Finding {
    let other = "boot a Linux 6.12 with modules and BTF, such as Debian 13's, or Debian 12's linux-image-6.12-amd64";
    let release = kernel::running_release().map_err(|error| lack(error, "mount /proc"))?;
    kopsc::Profile::check_release(&release).map_err(|error| lack(error, other))?;
    for (path, what) in [("/proc/modules", "takes no modules"), (RUNNING_BTF, "has no BTF")] {
        Path::new(path)
            .exists()
            .then_some(())
            .ok_or_else(|| lack(format!("this kernel {what}"), other))?;
    }
    let loaded = match load::status() {
        Ok(modules) => modules.len(),
        Err(LoadError::NoLoader) => {
            return Err(lack("the loader is not in the kernel", get_loader(&release)));
        }
        Err(error) => return Err(lack(error, "run it as root")),
    };
    let mounts = fs::read_to_string("/proc/mounts").unwrap_or_default();
    if !mounts.lines().any(|line| line.split(' ').nth(2) == Some("bpf")) {
        return Err(lack("no BPF file system is mounted", "mount -t bpf bpf /sys/fs/bpf"));
    }
    let enforces = fs::read_to_string("/sys/module/module/parameters/sig_enforce");
    let only =
        if enforces.is_ok_and(|it| it.starts_with('Y')) { "; each must be signed" } else { "" };
    Ok(format!("the loader is in Linux {release}; modules loaded: {loaded}{only}"))
}

fn get_loader(release: &str) -> String {
    let index = fs::read_to_string(format!("/lib/modules/{release}/modules.dep"));
    if index.is_ok_and(|index| index.contains("/kops.ko")) {
        return "modprobe kops".into();
    }
    let is_packaged = Path::new(concat!("/usr/src/kops-", env!("CARGO_PKG_VERSION"))).exists();
    let build =
        if is_packaged { "dkms autoinstall" } else { "kopsc loader kops && dkms install ./kops" };
    format!("apt install dkms linux-headers-{release} && {build} && modprobe kops")
}

pub fn signing(kernel: &LazyKernel) -> Finding {
    let target = kernel.target().map_err(|error| lack(error, "mend `target` first"))?;
    let release = &target.profile.release;
    let tool = Signer::find_tool(&kernel.root(), release).ok_or_else(|| {
        let remedy = format!("apt install linux-headers-{release}, or give `--sign-file`");
        lack(format!("Linux {release} has no sign-file here"), remedy)
    })?;
    let hash = kernel.config().and_then(Signer::hash_in).ok_or_else(|| {
        lack(
            format!("no CONFIG_MODULE_SIG_HASH was found for Linux {release}"),
            "give `--sign-hash`",
        )
    })?;
    Ok(format!("{} signs with {hash}, given `--sign-key` and `--sign-cert`", tool.display()))
}
