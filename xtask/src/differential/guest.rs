//! Loads modules in guests, and has `compare` run them beside the kernel's JIT.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, anyhow};

use super::build::MODULE;
use super::report::{Outcome, Report};
use super::{Args, Unit};
use crate::corpus::lift;
use crate::initramfs::Initramfs;
use crate::kernel::Kernel;
use crate::userland::Userland;
use crate::{host, vm};

/// For two copies of the largest maps, and those that the kernel has yet to free.
const MEMORY_MIB: u32 = 4096;

/// A unit that ends its guest fails, and a new guest takes those after it.
pub fn try_all(kernel: &Kernel, units: &[Unit], args: &Args, report: &mut Report) -> Result<()> {
    let machine = vm::Machine {
        append: "panic_on_warn=1".into(),
        timeout: args.timeout,
        memory: Some(MEMORY_MIB),
        ..Default::default()
    };
    let mut rest = units;
    while !rest.is_empty() {
        eprintln!("trying {} modules in a guest", rest.len());
        let root = root_file_system(kernel, rest, args)?;
        let mut reader = Reader { units: rest, report, text: Vec::new() };
        let ended = vm::boot(kernel, root, &machine, &mut reader);
        let text = String::from_utf8_lossy(&reader.text).into_owned();
        let Some((unit, later)) = reader.units.split_first() else { break };
        let error = ended.err().unwrap_or(anyhow!("the guest's script has ended early"));
        if !text.starts_with("start\n") {
            return Err(error);
        }
        judge(unit, &format!("{text}\nbroken\t{error}"), report);
        rest = later;
    }
    Ok(())
}

fn root_file_system(kernel: &Kernel, units: &[Unit], args: &Args) -> Result<Initramfs> {
    let script = format!("module={MODULE} inputs={} units={}\n", args.inputs, units.len());
    let mut root = vm::root_file_system(kernel, &(script + include_str!("units.sh")))?;
    let userland = Userland::get(kernel.arch)?;
    let sources = host::workspace().join("xtask/src/differential");
    let tool = tempfile::NamedTempFile::new()?.into_temp_path();
    userland.build_tool(&sources.join("compare/main.c"), &tool)?;
    userland.install(&mut root, &tool, "/usr/local/bin/compare")?;
    userland.install_kopsc(&mut root)?;
    root.copy(&kernel.loader()?, "/modules/kops.ko")?;
    root.copy(&kernel.build_module(&sources.join("steady"), "steady")?, "/modules/steady.ko")?;
    root.copy(&kernel.config(), format!("/boot/config-{}", kernel.release))?;
    for (number, unit) in (1..).zip(units) {
        let path = |extension| Path::new("/root").join(format!("{number}.{extension}"));
        root.write(path("o"), 0o644, &lift::refusals(unit.subject.bytes.clone()))?;
        root.write(path("programs"), 0o644, unit.programs.join("\n").as_bytes())?;
        root.copy(&unit.module, path("ko"))?;
    }
    Ok(root)
}

/// Judges each unit as soon as the guest has said all about it.
struct Reader<'a, 'b> {
    /// Those that are still to come.
    units: &'a [Unit<'a>],
    report: &'b mut Report,
    text: Vec<u8>,
}

impl Write for Reader<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            self.text.push(byte);
            if let (true, [unit, later @ ..]) = (self.text.ends_with(b"\nend\n"), self.units) {
                judge(unit, &String::from_utf8_lossy(&self.text), self.report);
                self.units = later;
                self.text.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn judge(unit: &Unit, text: &str, report: &mut Report) {
    for program in unit.programs {
        let (outcome, detail) = outcome(program, text);
        report.add(unit.subject, program, outcome, detail);
    }
}

/// What the lines of `units.sh` and of `compare` say of a program. A fault of its unit comes first.
fn outcome<'a>(program: &str, text: &'a str) -> (Outcome, &'a str) {
    let signs = [
        ("unloaded\t".into(), Outcome::Unloaded),
        (format!("differs\t{program}\t"), Outcome::Differs),
        ("broken\t".into(), Outcome::Broken),
        (format!("agrees\t{program}\t"), Outcome::Agrees),
        (format!("unrun\t{program}\t"), Outcome::Unrun),
    ];
    let find = |(start, outcome): (String, _)| {
        Some((outcome, text.lines().find_map(|line| line.strip_prefix(&start))?))
    };
    signs.into_iter().find_map(find).unwrap_or((Outcome::Broken, "the guest says nothing of it"))
}
