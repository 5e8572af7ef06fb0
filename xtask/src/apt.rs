//! Debian's packages for any architecture, unpacked and never installed.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use kopsc::Arch;
use tempfile::TempDir;

use crate::host;

/// Debian's name for an architecture.
pub fn arch_name(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "amd64",
        Arch::Aarch64 => "arm64",
    }
}

/// For another architecture, apt gets lists of its own and thinks that nothing is installed.
pub struct Apt(Option<(Arch, TempDir)>);

impl Apt {
    /// With this machine's own lists.
    pub const HOST: Self = Self(None);

    pub fn new(arch: Arch) -> Result<Self> {
        if Arch::HOST == Some(arch) {
            return Ok(Self::HOST);
        }
        let state = tempfile::tempdir()?;
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(state.path().join(folder))?;
        }
        fs::write(state.path().join("status"), "")?;
        let apt = Self(Some((arch, state)));
        host::output(apt.command("apt-get").args(["update", "-qq"]))?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C");
        if let Some((arch, state)) = &self.0 {
            let (arch, state) = (arch_name(*arch), state.path().display());
            let options = [
                format!("Dir::State={state}"),
                format!("Dir::State::status={state}/status"),
                format!("Dir::Cache={state}"),
                format!("APT::Architecture={arch}"),
                format!("APT::Architectures={arch}"),
            ];
            command.args(options.iter().flat_map(|option| ["-o", option]));
        }
        command
    }

    /// The packages that one depends on.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = host::output(self.command("apt-cache").args(["depends", package]))?;
        let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(String::from).collect())
    }

    /// Some packages, and all the libraries that they need.
    pub fn with_libraries(&self, packages: &[&str]) -> Result<Vec<String>> {
        let mut apt = self.command("apt-get");
        apt.args(["install", "--simulate", "--no-install-recommends"]);
        let plan = host::output(apt.args(packages))?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        let wanted = names.filter(|name| name.contains("lib") || packages.contains(name));
        Ok(wanted.map(String::from).collect())
    }

    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        let files = tempfile::tempdir_in(root)?;
        host::output(self.command("apt-get").current_dir(&files).arg("download").args(packages))
            .context("cannot download packages; try `apt-get update`")?;
        for file in fs::read_dir(&files)? {
            host::output(Command::new("dpkg-deb").arg("-x").arg(file?.path()).arg(root))?;
        }
        Ok(())
    }
}
