//! `cargo xtask probe-cost`: which lines `--probe-pads` covers, and the instructions that it costs when
//! idle and at a hit. docs/probes.md has the method.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::probe::{Line, PointKind, Report};
use kopsc::{Arch, Emit, Level, Linux, Options, Profile, printable};

use super::guest;
use crate::bench::case::{NoMatch, default_packet};
use crate::bench::clang::Clang;
use crate::bench::heap::workload::{self, Operation, STRUCTURES};
use crate::bench::suite::Suite;
use crate::engine::{self, LEVELS};
use crate::initramfs::Initramfs;
use crate::kernel::{self, Kernel};
use crate::{host, vm};

/// The title of a kind of probe, its program, the value of `debug.kprobes-optimization`, and its traps.
const HITS: [(&str, &str, u8, u8); 3] =
    [("A pad", "pad", 1, 0), ("A window", "window", 1, 0), ("A trapping kprobe", "window", 0, 1)];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    suite: Suite,
}

struct Subject {
    name: String,
    object: PathBuf,
    packet: Vec<u8>,
}

/// A subject at one level.
struct Row {
    name: String,
    level: Level,
    has_heap: bool,
    report: Report,
    /// The instructions of a run, without the flag and with it.
    counts: [f64; 2],
}

/// The guest in the making.
struct Files {
    root: Initramfs,
    profile: Profile,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kernel = Kernel::get(&kernel::Args { arch: Arch::X86_64, linux: Linux::V6_12 })?;
    let own = Clang::new(host::target_dir().join("bench/probe-cost"), true)?;
    let subjects = subjects(&args.suite, &own)?;
    let runs =
        Vec::from_iter(LEVELS.iter().flat_map(|&it| subjects.iter().map(move |of| (it, of))));
    let hits =
        HITS.map(|(_, name, optimisation, traps)| format!("hit {name} {optimisation} {traps}\n"));
    let idles: String = (0..runs.len()).map(|index| format!("idle p{index}\n")).collect();
    let script = [include_str!("probe_cost.sh"), &idles, &hits.concat()].concat();
    let root = guest::root_file_system(&kernel, &script)?;
    let mut files = Files { root, profile: kopsc::kernel::profile(&kernel.root)? };
    let module =
        kernel.build_module(&host::workspace().join("modules/kops_probe"), "kops_probe")?;
    files.root.copy(&module, "/modules/kops_probe.ko")?;
    files.add_hits(&own)?;
    let rows = runs.iter().enumerate().map(|(index, &(level, subject))| {
        files.add_idle(&format!("p{index}"), subject, level).context(subject.name.clone())
    });
    let mut rows = rows.collect::<Result<Vec<_>>>()?;

    let (machine, mut output) =
        (vm::Machine { icount: true, timeout: 3600, ..Default::default() }, vec![]);
    let status = vm::boot(&kernel, files.root, &machine, &mut output)?;
    let output = String::from_utf8_lossy(&output);
    let numbers = |line: &str| -> Option<[f64; 3]> {
        line.split(' ').map(|it| it.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    let figures = Vec::from_iter(output.lines().map_while(numbers));
    let failed = rows.get(figures.len()).map_or("a hit", |row| &row.name);
    ensure!(
        status == 0 && figures.len() == rows.len() + HITS.len(),
        "the guest failed at {failed}"
    );
    rows.iter_mut()
        .zip(&figures)
        .for_each(|(row, &[_, plain, padded])| row.counts = [plain, padded]);
    println!("Linux {}\n", kernel.release);
    print_idle(&rows);
    println!("\n| A hit of | Counted | With an empty handler |\n| --- | ---: | ---: |");
    for ((title, ..), [idle, counted, handled]) in HITS.iter().zip(&figures[rows.len()..]) {
        println!("| {title} | {} | {} |", counted - idle, handled - idle);
    }
    Ok(ExitCode::SUCCESS)
}

fn bytecode(clang: &Clang, source: &str, name: &str, flags: &[&str]) -> Result<PathBuf> {
    let flags = [&["-O2", "-g", "--target=bpf", "-mcpu=v3"], flags].concat();
    clang.compile(&host::workspace().join(source), &format!("{name}.o"), &flags)
}

/// The benchmarks, and beside the default ones the examples that a single packet puts to work.
fn subjects(suite: &Suite, own: &Clang) -> Result<Vec<Subject>> {
    let updates = workload::packet(Operation::Update, &Vec::from_iter(1..=64));
    let structures = STRUCTURES.iter().map(|it| (it.name, updates.clone()));
    let mut subjects = Vec::new();
    for (name, packet) in structures.chain([("firewall", default_packet()?)]) {
        if suite.default_filter().is_some_and(|filter| name.contains(filter)) {
            let object = bytecode(own, &format!("examples/{name}.c"), name, &[])?;
            subjects.push(Subject { name: name.into(), object, packet });
        }
    }
    let (cases, clang) = match suite.open() {
        Err(error) if error.is::<NoMatch>() && !subjects.is_empty() => return Ok(subjects),
        opened => opened?,
    };
    for case in cases {
        let object = clang.bytecode(&case, suite.bpf_cpu.as_deref())?;
        subjects.push(Subject { name: case.name, object, packet: case.packet });
    }
    Ok(subjects)
}

impl Files {
    /// Returns the module's bytes.
    fn add_module(&mut self, name: &str, object: &Path, options: &Options) -> Result<Vec<u8>> {
        let object = kopsc::read_object(object)?;
        let proof = kopsc::verify(&object).map_err(|why| anyhow!("kopsc refuses it: {why}"))?;
        let module = kopsc::compile(&proof, name, options, &self.profile, Emit::Ko)?;
        self.root.write(format!("/root/{name}"), 0o644, &module).map(|()| module)
    }

    fn add_idle(&mut self, name: &str, subject: &Subject, level: Level) -> Result<Row> {
        self.root.write(format!("/root/{name}.packet"), 0o644, &subject.packet)?;
        self.add_module(name, &subject.object, &options(level, false))?;
        let module =
            self.add_module(&format!("{name}_pads"), &subject.object, &options(level, true))?;
        let has_heap = kopsc_elf::Module::read(&module)?.description.heap.is_some();
        let report = kopsc::probe::list_file(&module, &[])?;
        Ok(Row { name: subject.name.clone(), level, has_heap, report, counts: [0.0; 2] })
    }

    fn add_hits(&mut self, clang: &Clang) -> Result<()> {
        let object = |name, flag| bytecode(clang, "xtask/src/count/one_line.c", name, &[flag]);
        for (name, flag, is_pad) in [("pad", "-DHEAP", true), ("window", "-UHEAP", false)] {
            let module =
                self.add_module(name, &object(name, flag)?, &options(Level::Direct, true))?;
            let lines = kopsc::probe::list_file(&module, &[])?.lines;
            let pads = lines.iter().flat_map(|it| &it.points).map(|it| it.kind == PointKind::Pad);
            ensure!(pads.eq([is_pad]), "one_line.c has other points than one {name}");
            self.root.write(format!("/root/{name}.packet"), 0o644, &default_packet()?)?;
        }
        self.root.copy(&object("handler", "-DHANDLER")?, "/root/handler.o")
    }
}

fn options(level: Level, probe_pads: bool) -> Options {
    let mut options = Options::new(Default::default(), level);
    options.probe_pads = probe_pads;
    options
}

fn print_idle(rows: &[Row]) {
    println!("| Program | Level | Lines | With code | Need no change | Need no pad | Idle cost |");
    println!("| --- | --- |{}", " ---: |".repeat(5));
    for row in rows {
        let [plain, padded] = row.counts;
        let cost = format!("{} ({plain} to {padded})", percent(padded / plain));
        print_row(&printable(&row.name).replace('|', "\\|"), &[row], &cost);
    }
    for (has_heap, level) in [false, true].into_iter().flat_map(|it| LEVELS.map(|at| (it, at))) {
        let rows =
            Vec::from_iter(rows.iter().filter(|it| (it.has_heap, it.level) == (has_heap, level)));
        let ratios = rows.iter().map(|row| row.counts[1] / row.counts[0]);
        let Some(worst) = ratios.clone().reduce(f64::max) else { continue };
        let mean = (ratios.map(f64::ln).sum::<f64>() / rows.len() as f64).exp();
        let title =
            format!("All {} {} a heap", rows.len(), if has_heap { "with" } else { "without" });
        print_row(&title, &rows, &format!("{}, at worst {}", percent(mean), percent(worst)));
    }
}

/// `rows` are of one level.
fn print_row(title: &str, rows: &[&Row], cost: &str) {
    let lines = rows.iter().flat_map(|row| &row.report.lines);
    let count = |suits: fn(PointKind) -> bool| {
        let is_served = |line: &&Line| line.points.iter().all(|point| suits(point.kind));
        lines.clone().filter(|line| !line.points.is_empty()).filter(is_served).count()
    };
    println!(
        "| {title} | {} | {} | {} | {} | {} | {cost} |",
        engine::flag(rows[0].level),
        lines.clone().count(),
        count(|_| true),
        count(|kind| kind == PointKind::Window),
        count(|kind| kind != PointKind::Pad),
    );
}

fn percent(ratio: f64) -> String {
    format!("{:.1}%", 100.0 * (ratio - 1.0))
}
