//! Counts the instructions of applications in a guest, which has the kernel's own maps and helpers.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kopsc::{Arch, Cpu, Emit, Linux};
use kopsc_platform::Profile;

use super::{Built, SAMPLE};
use crate::bench::engine::Engine;
use crate::bench::report::{cells, titles};
use crate::count::guest::root_file_system;
use crate::initramfs::Initramfs;
use crate::kernel::{self, Kernel};
use crate::userland::Userland;
use crate::{host, vm};

const ENGINES: [Engine; 4] = [Engine::Kernel, Engine::O1, Engine::O2, Engine::GUIDED];
/// The most that `-O2` may take of the JIT's instructions outside helpers.
const MAX_OWN_SHARE: f64 = 0.75;
const PINS: &str = "/sys/fs/bpf";

/// Prints the counts, and returns how many applications miss their targets.
pub fn count(applications: &[Built]) -> Result<usize> {
    let kernel = Kernel::get(&kernel::Args { arch: Arch::X86_64, linux: Linux::V6_12 })?;
    let (profile, folder) = (kopsc::kernel::profile(&kernel.root)?, tempfile::tempdir()?);
    let script: String = applications.iter().map(commands).collect();
    let mut root = root_file_system(&kernel, &format!("set -e\n{script}"))?;
    applications.iter().try_for_each(|built| add_files(built, &profile, &mut root))?;
    let sources = host::workspace().join("xtask/src/bench/applications");
    let [replay, plugin, log] = ["replay", "own.so", "log"].map(|name| folder.path().join(name));
    Userland::Host.build_tool(&sources.join("replay.c"), &replay)?;
    root.install(&replay, "/usr/local/bin/replay")?;
    let mut clang = Command::new(host::program("clang-19", "clang-19")?);
    clang.args(["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"]).arg(&plugin);
    host::output(clang.arg(sources.join("own.c")))?;

    let plugin = Some(format!("{},log={}", quoted(&plugin), quoted(&log)));
    let machine = vm::Machine { icount: true, timeout: 1800, plugin, ..Default::default() };
    let mut output = Vec::new();
    let status = vm::boot(&kernel, root, &machine, &mut output)?;
    let output = String::from_utf8_lossy(&output);
    ensure!(status == 0, "the guest has failed, after:\n{output}");
    let (totals, own) = (per_packet(&output)?, per_packet(&fs::read_to_string(log)?)?);
    let expected = applications.len() * (ENGINES.len() + 1);
    ensure!(totals.len() == expected && own.len() == expected, "some counts are missing");

    println!(
        "\nLinux {}, x86-64\n{:32}{}",
        kernel.release,
        "instructions for a packet",
        titles(ENGINES)
    );
    let rows = totals.chunks(ENGINES.len() + 1).zip(own.chunks(ENGINES.len() + 1));
    let misses = applications.iter().zip(rows).filter(|(built, (totals, own))| {
        // The first is the empty program's.
        let totals = Vec::from_iter(totals[1..].iter().map(|total| total - totals[0] + own[0]));
        let name = built.application.name;
        let [own_share, share] = [("own", &own[1..]), ("in all", &totals)].map(|(what, counts)| {
            let share = counts[2] / counts[0];
            let title = format!("{name}, {what}");
            println!("{title:32}{}   -O2 takes {share:.3}", cells(counts.iter().copied().map(Some), 1));
            share
        });
        let misses = own_share > MAX_OWN_SHARE || share >= 1.0;
        misses.then(|| println!("FAILED {name}: -O2 must take at most {MAX_OWN_SHARE} outside helpers, and under 1 in all")).is_some()
    });
    Ok(misses.count())
}

/// As a value in an option of QEMU.
fn quoted(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}

fn per_packet(counts: &str) -> Result<Vec<f64>> {
    let number = |word: &str| word.parse().map(|count: f64| count / SAMPLE as f64);
    counts.split_whitespace().map(number).collect::<Result<_, _>>().context(counts.to_owned())
}

/// Each engine's module and folder of pins have its place in their names.
fn commands(built: &Built) -> String {
    let (name, program) = (built.application.name, &built.object.programs[0].name);
    let mut script = format!(
        "bpftool prog loadall {name}.o {PINS}/{name}0 pinmaps {PINS} 2>&1 >/dev/null | sed /^libbpf/d >&2\n"
    );
    for place in 1..ENGINES.len() {
        // A map that asks to be pinned by its name would be shared.
        let pins = format!("{PINS}/{name}{place}");
        script += &format!("mkdir {pins}_shared\n");
        script += &format!(
            "kopsc load {name}{place}.ko --pin {pins} --pin-root {pins}_shared >/dev/null\n"
        );
    }
    let pins =
        String::from_iter((0..ENGINES.len()).map(|it| format!(" {PINS}/{name}{it}/{program}")));
    script + &format!("bpftool batch file {name}.entries >/dev/null\nreplay {name}.packets{pins}\n")
}

fn add_files(built: &Built, profile: &Profile, root: &mut Initramfs) -> Result<()> {
    let (name, mut guided) = (built.application.name, built.object.clone());
    built.profile.apply(&mut guided);
    root.copy(&built.path, format!("/root/{name}.o"))?;
    let mut entries = String::new();
    for (place, engine) in ENGINES.into_iter().enumerate() {
        for (map, key, value) in (built.application.entries)() {
            let [key, value] =
                [key, value].map(|it| String::from_iter(it.iter().map(|byte| format!(" {byte}"))));
            let folder = if engine == Engine::Kernel {
                PINS.into()
            } else {
                format!("{PINS}/{name}{place}/maps")
            };
            entries += &format!("map update pinned {folder}/{map} key{key} value{value}\n");
        }
        let Some(options) = engine.options(Cpu::baseline(Arch::X86_64)) else { continue };
        let verified =
            kopsc::verify(if engine == Engine::GUIDED { &guided } else { &built.object })?;
        let module =
            kopsc::compile(&verified, &format!("{name}{place}"), &options, profile, Emit::Ko)?;
        root.write(format!("/root/{name}{place}.ko"), 0o644, &module)?;
    }
    root.write(format!("/root/{name}.entries"), 0o644, entries.as_bytes())?;
    let sized = |packet: &Vec<u8>| [&(packet.len() as u16).to_le_bytes(), &packet[..]].concat();
    let packets = Vec::from_iter(built.packets[..SAMPLE].iter().flat_map(sized));
    root.write(format!("/root/{name}.packets"), 0o644, &packets)
}
