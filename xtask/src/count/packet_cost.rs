//! `cargo xtask packet-cost`: the instructions that one packet takes in two whole XDP programs,
//! under the kernel's JIT and as modules. docs/examples.md has the method.

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use kopsc::{Arch, Linux};

use super::guest;
use crate::engine::{self, LEVELS};
use crate::kernel::{self, Kernel};
use crate::{hex, host, vm};

/// From Debian's `libxdp1`.
pub const FILTER: &str = "/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_alw_all.o";

const ETHERNET: &str = "020000000001 020000000002";
/// From 198.51.100.1 to 192.0.2.1, and from fd00::1 to 2001:db8::1.
const IPV4: &str = "0800 45000028 00004000 40060000 c6336401 c0000201";
const IPV6: &str = "86dd 60000000 00140640 fd000000000000000000000000000001 \
                    20010db8000000000000000000000001";
/// The script's programs block or balance port 80, and know nothing of port 81.
const ACK_TO_80: &str = "80000050 00000000 00000000 50100000 00000000";
const SYN_TO_80: &str = "80000050 00000000 00000000 50020000 00000000";
const ACK_TO_81: &str = "80000051 00000000 00000000 50100000 00000000";
const PACKETS: [(&str, &str, &str); 4] = [
    ("ipv4_80", IPV4, ACK_TO_80),
    ("ipv4_80_syn", IPV4, SYN_TO_80),
    ("ipv4_81", IPV4, ACK_TO_81),
    ("ipv6_80", IPV6, ACK_TO_80),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The guest's architecture: x86_64 or aarch64
    #[arg(long, default_value = "x86_64")]
    arch: Arch,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kernel = Kernel::get(&kernel::Args { arch: args.arch, linux: Linux::V6_12 })?;
    let mut root = guest::root_file_system(&kernel, include_str!("packet_cost.sh"))?;
    let (folder, kopsc) = (tempfile::tempdir()?, host::build_kopsc()?);
    let balancer = folder.path().join("balancer.o");
    compile_c(&host::workspace().join("examples/load_balancer.c"), &balancer)?;
    ensure!(Path::new(FILTER).exists(), "{FILTER} is missing; Debian has it in `libxdp1`");
    for (name, object) in [("filter", Path::new(FILTER)), ("balancer", &balancer)] {
        root.copy(object, format!("/root/{name}.o"))?;
        for flag in LEVELS.map(engine::flag) {
            let (file, mut kopsc) = (format!("{name}{flag}.ko"), Command::new(&kopsc));
            kopsc.current_dir(&folder).arg(object).args([flag, "-o", &file, "--kernel"]);
            host::output(kopsc.arg(&kernel.root))?;
            root.copy(&folder.path().join(&file), format!("/root/{file}"))?;
        }
    }
    for (name, network, transport) in PACKETS {
        let packet = hex::decode(&[ETHERNET, network, transport].concat())?;
        root.write(format!("/root/{name}"), 0o644, &packet)?;
    }
    let (machine, mut output) =
        (vm::Machine { icount: true, timeout: 1800, ..Default::default() }, vec![]);
    let status = vm::boot(&kernel, root, &machine, &mut output)?;
    let output = String::from_utf8_lossy(&output);
    ensure!(status == 0 && !output.is_empty(), "the guest has failed, after:\n{output}");

    println!("Linux {}\n", kernel.release);
    println!("| Program | Packet | JIT | -O1 | -O2 |\n| --- | --- | ---: | ---: | ---: |");
    let mut losses = 0;
    for line in output.lines() {
        let (title, [jit, direct, optimised]) = row(line).with_context(|| line.to_owned())?;
        let cell = |count: i64| format!("{count} ({:.2})", count as f64 / jit as f64);
        println!("| {title} | {jit} | {} | {} |", cell(direct), cell(optimised));
        losses += usize::from(optimised >= jit);
    }
    println!("\n{losses} rows take no fewer instructions at -O2 than under the JIT");
    Ok(if losses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn compile_c(source: &Path, object: &Path) -> Result<()> {
    let mut clang = Command::new(host::program("clang-19", "clang-19")?);
    clang.args(["-O2", "-g", "--target=bpf", "-mcpu=v3", "-c"]);
    clang.arg("-idirafter/usr/include/x86_64-linux-gnu");
    host::output(clang.arg(source).arg("-o").arg(object)).map(drop)
}

/// After its title, a line has the size of the JIT's code and then the counts.
fn row(line: &str) -> Option<(&str, [i64; 3])> {
    let (title, figures) = line.split_once('\t')?;
    let counts: Option<Vec<i64>> = figures.split(' ').skip(1).map(|it| it.parse().ok()).collect();
    Some((title, counts?.try_into().ok()?))
}
