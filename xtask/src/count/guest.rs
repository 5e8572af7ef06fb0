//! Counts what modules and the kernel's JIT execute, in one guest.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Subject;
use super::report::Row;
use crate::initramfs::Initramfs;
use crate::kernel::Kernel;
use crate::userland::Userland;
use crate::{host, vm};

/// One result for each subject, whose modules are for `kernel`.
pub(super) fn count(
    kernel: &Kernel,
    subjects: &[Subject],
    timeout: u64,
) -> Result<Vec<Result<Row>>> {
    let script: String = subjects.iter().enumerate().map(command).collect();
    let mut root = root_file_system(kernel, &script)?;
    let home = Path::new("/root");
    for (index, subject) in subjects.iter().enumerate() {
        root.copy(&subject.object, home.join(format!("{index}.o")))?;
        root.write(home.join(format!("{index}.packet")), 0o644, &subject.case.packet)?;
        for (level, module) in subject.modules.iter().enumerate() {
            root.write(home.join(module_name(index, level)), 0o644, &module.bytes)?;
        }
    }
    let (machine, mut output) =
        (vm::Machine { icount: true, timeout, ..Default::default() }, vec![]);
    vm::boot(kernel, root, &machine, &mut output)?;
    let output = String::from_utf8_lossy(&output);
    ensure!(output.lines().count() == subjects.len(), "the guest said:\n{output}");
    Ok(subjects.iter().zip(output.lines()).map(|(subject, line)| row(subject, line)).collect())
}

/// What a guest needs to run a script that uses `kopsc` and `count`.
pub fn root_file_system(kernel: &Kernel, script: &str) -> Result<Initramfs> {
    let (mut root, userland) = (vm::root_file_system(kernel, script)?, Userland::get(kernel.arch)?);
    let tool = tempfile::NamedTempFile::new()?.into_temp_path();
    userland.build_tool(&host::workspace().join("xtask/src/count/count.c"), &tool)?;
    userland.install(&mut root, &tool, "/usr/local/bin/count")?;
    userland.install_kopsc(&mut root)?;
    root.copy(&kernel.loader()?, "/modules/kops.ko")?;
    Ok(root)
}

/// The name of a subject's module, by their places.
pub fn module_name(subject: usize, level: usize) -> String {
    format!("p{subject}_{level}")
}

/// It prints one line, of numbers or of errors. A folder of pins has one program, beside `maps`.
fn command((index, subject): (usize, &Subject)) -> String {
    let names = (0..subject.modules.len()).map(|level| module_name(index, level));
    let load = |name| format!("kopsc load {name} --pin /sys/fs/bpf/{name} >/dev/null && ");
    let pin = |name| format!(" $(find /sys/fs/bpf/{name} -maxdepth 1 -type f)");
    let (loads, pins): (String, String) =
        (names.clone().map(load).collect(), names.map(pin).collect());
    format!("({loads}count {index}.o {index}.packet{pins}) 2>&1 | tr '\\n' ' '; echo\n")
}

fn row(subject: &Subject, line: &str) -> Result<Row> {
    let numbers = line.split_whitespace().map(|word| word.parse().ok());
    let numbers: Option<Vec<i64>> = numbers.collect();
    let numbers = numbers.filter(|numbers| numbers.len() == subject.modules.len() + 2);
    let numbers = numbers.with_context(|| line.to_owned())?;
    ensure!(numbers.iter().all(|&number| number > 0), "it is no longer than an empty program");
    let sizes = subject.modules.iter().map(|module| module.code_size as i64);
    Ok(Row {
        name: subject.case.name.clone(),
        counts: numbers[1..].into(),
        sizes: [numbers[0]].into_iter().chain(sizes).collect(),
    })
}
