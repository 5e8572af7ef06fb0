//! `cargo xtask verdicts`: asks a kernel in a guest about every program, and prints a table.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kopsc::{Arch, printable};

use super::{find, lift};
use crate::kernel::{self, Kernel};
use crate::libbpf::{self, OpenObject};
use crate::{host, vm};

/// On the command line of the guest's kernel. No other kernel is given programs that may be unsafe.
const GUEST_MARK: &str = "kopsc_verdicts";
const OBJECTS: &str = "/objects";
const COLUMNS: &str =
    "object\tprogram\tsection\tverdict\tinsns_processed\ttotal_states\tlast_message";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Folders to search for eBPF objects named `*.o`
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    #[command(flatten)]
    kernel: kernel::Args,

    /// Stop the guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(
        Arch::HOST == Some(args.kernel.arch),
        "this task runs itself in the guest, so it takes only this machine's architecture"
    );
    let kernel = Kernel::get(&args.kernel)?;
    let mut root = vm::root_file_system(&kernel, "xtask verdicts-in-guest")?;
    root.install(&std::env::current_exe()?, "/usr/local/bin/xtask")?;
    root.install(&libbpf_path()?, "/usr/lib/libbpf.so.1")?;
    root.copy(&kernel.config(), format!("/boot/config-{}", kernel.release))?;
    for dir in &args.dirs {
        let full = dir.canonicalize().with_context(|| dir.display().to_string())?;
        for found in find::objects(&full).with_context(|| dir.display().to_string())? {
            let name = found.path.strip_prefix(full.parent().unwrap_or(&full))?;
            root.copy(&found.path, Path::new(OBJECTS).join(name))?;
        }
    }
    let machine =
        vm::Machine { append: GUEST_MARK.into(), timeout: args.timeout, ..vm::Machine::default() };
    vm::boot(&kernel, root, &machine, &mut std::io::stdout()).map(ExitCode::from)
}

fn libbpf_path() -> Result<PathBuf> {
    let mut ldconfig = std::process::Command::new(host::program("ldconfig", "libc-bin")?);
    let cache = host::output(ldconfig.arg("-p"))?;
    let path = cache.split_whitespace().find(|word| word.ends_with("/libbpf.so.1"));
    path.map(PathBuf::from).context("libbpf is missing; Debian has it in `libbpf1`")
}

pub fn run_in_guest() -> Result<ExitCode> {
    let parameters = fs::read_to_string("/proc/cmdline")?;
    ensure!(parameters.contains(GUEST_MARK), "this runs only in the guest of `xtask verdicts`");
    libbpf::keep_warnings()?;
    println!("{COLUMNS}");
    for found in find::objects(Path::new(OBJECTS))? {
        let name = found.path.strip_prefix(OBJECTS)?.to_string_lossy();
        let file = lift::refusals(fs::read(&found.path)?);
        match OpenObject::new(file.clone()).and_then(|object| object.names()) {
            Ok(programs) => programs.iter().for_each(|(program, section)| {
                let cells = [&*name, program, section].map(|cell| printable(cell).to_string());
                println!("{}\t{}", cells.join("\t"), answer(&file, program, section));
            }),
            Err(error) => eprintln!("{}: {error}", printable(&name)),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The cells from `verdict` on. A program is `unloadable` if it never reached the verifier.
fn answer(file: &[u8], program: &str, section: &str) -> String {
    let mut log = String::new();
    libbpf::take_warning();
    let loaded = OpenObject::new(file.to_vec()).and_then(|mut object| {
        object.fill_in_sizes()?;
        object.pick(program, section)?;
        let loaded = object.load();
        log = object.log();
        loaded
    });
    let (verdict, message) = match (loaded, log.rsplit_once("verification time ")) {
        (Ok(()), _) => ("accepted", String::new()),
        (Err(_), Some((said, _))) => ("rejected", said.lines().next_back().unwrap_or("").into()),
        (Err(error), None) => ("unloadable", libbpf::take_warning().unwrap_or(error.to_string())),
    };
    let [insns, states] = ["processed ", "total_states "].map(|label| figure(&log, label));
    format!("{verdict}\t{insns}\t{states}\t{}", printable(message.trim()))
}

/// The word after the last `label`.
fn figure<'a>(log: &'a str, label: &str) -> &'a str {
    log.rsplit_once(label).and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default()
}
