//! `cargo xtask bench`: kopsc beside the kernel's JIT and native C. docs/benchmarks.md has the method.

mod applications;
pub mod case;
mod chart;
pub mod clang;
mod effect;
mod engine;
pub mod heap;
mod in_kernel;
mod measure;
mod report;
mod subject;
pub mod suite;
mod training;
mod twin;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, ensure};
use kopsc::{Arch, Cpu, Level, printable};

use self::case::Case;
use self::clang::Clang;
use self::engine::Engine;
use self::report::{Figures, Row};
use self::subject::{Built, Subject};
use self::suite::Suite;
use crate::engine::LEVELS;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    suite: Suite,

    /// Only compare the results; time nothing
    #[arg(long)]
    check: bool,

    /// Run only the heap suite, which otherwise follows the default folder
    #[arg(long, conflicts_with_all = ["dir", "idioms"])]
    heap: bool,

    /// Run only the applications, which otherwise come last
    #[arg(long, conflicts_with_all = ["dir", "idioms", "heap"])]
    applications: bool,

    /// Draw each program's speed in this SVG file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["check", "heap", "applications"])]
    chart: Option<PathBuf>,

    /// The CPU for kopsc and native C [default: x86-64-v3 if this machine has it, else x86-64]
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,

    /// How often to time each program on each engine
    #[arg(long, value_name = "N", default_value_t = 45, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Also time each choice of idioms at this level, beside none
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(1..=2))]
    idioms: Option<u8>,

    /// Leave out the kernel, which needs root
    #[arg(long)]
    no_kernel: bool,

    /// Leave out the applications' counts, which need a guest
    #[arg(long)]
    no_guest: bool,
}

/// Its time on each engine is the cost of that engine's loop.
const EMPTY_PROGRAM: &str = "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n\
                             SEC(\"xdp\") int empty(struct xdp_md *ctx) { return XDP_PASS; }\n";

pub fn run(args: &Args) -> Result<ExitCode> {
    let cpu = Cpu::named(Arch::X86_64, args.cpu.as_deref().unwrap_or(default_cpu()))?;
    let filter = args.suite.default_filter();
    let structures = filter.filter(|_| !args.applications).map(heap::find).unwrap_or_default();
    let applications = filter.filter(|_| !args.heap).map(applications::find).unwrap_or_default();
    let has_more = !structures.is_empty() || !applications.is_empty();
    let mut failed = match args.suite.open() {
        _ if args.heap || args.applications => {
            ensure!(
                has_more,
                "no {} matches the filter",
                if args.heap { "data structure" } else { "application" }
            );
            0
        }
        Err(error) if error.is::<case::NoMatch>() && has_more => 0,
        opened => run_folder(args, opened?, cpu)?,
    };
    if !structures.is_empty() {
        failed += heap::run(args, &structures, cpu)?;
    }
    if !applications.is_empty() {
        failed += applications::run(args, &applications, cpu)?;
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_failure(name: &str, error: &anyhow::Error) {
    format!("FAILED {name}: {error:#}").lines().for_each(|line| println!("{}", printable(line)));
}

/// Compares and times the programs of a folder, and returns how many failed.
fn run_folder(args: &Args, (cases, clang): (Vec<Case>, Clang), cpu: Cpu) -> Result<usize> {
    let bench = Bench { args, clang, cpu };
    eprintln!("building in {}", printable(&bench.clang.cache.to_string_lossy()));

    let built = bench.build_all(&cases);
    measure::pin()?;
    let empty = bench.empty().context("an empty program")?;
    let (mut subjects, mut failed) = (Vec::new(), 0);
    for (case, built) in cases.into_iter().zip(built) {
        let name = case.name.clone();
        match built.and_then(|built| bench.load(case, built)) {
            Ok(subject) => subjects.push(subject),
            Err(error) => {
                print_failure(&name, &error);
                failed += 1;
            }
        }
    }
    let agreed = subjects.len();
    let (subjects, untimed): (Vec<_>, _) = subjects.into_iter().partition(Subject::has_twin);
    for subject in untimed.iter().filter(|_| !args.check) {
        eprintln!("{} is only compared: it has no twin in native C", printable(&subject.case.name));
    }
    if !args.check && !subjects.is_empty() {
        bench.time(empty, subjects)?;
    }
    println!("{agreed} agree on every engine, {failed} failed");
    Ok(failed)
}

fn default_cpu() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2")
            && has!("bmi1")
            && has!("bmi2")
            && has!("lzcnt")
            && has!("movbe")
            && has!("fma")
        {
            return "x86-64-v3";
        }
    }
    "x86-64"
}

struct Bench<'a> {
    args: &'a Args,
    clang: Clang,
    cpu: Cpu,
}

impl Bench<'_> {
    fn idiom_level(&self) -> Option<Level> {
        self.args.idioms.map(|level| LEVELS[usize::from(level) - 1])
    }

    /// These engines, and those that `--idioms` adds.
    fn with_idioms(&self, engines: impl Iterator<Item = Engine>) -> Vec<Engine> {
        let mut engines = Vec::from_iter(engines);
        let mut more = self.idiom_level().map(report::idiom_engines).unwrap_or_default();
        more.retain(|engine| !engines.contains(engine));
        engines.append(&mut more);
        engines
    }

    fn build(&self, case: &Case) -> Result<Built> {
        let engines = self.with_idioms(Engine::checked());
        Built::new(&self.clang, case, self.args.suite.bpf_cpu.as_deref(), self.cpu, &engines)
    }

    fn build_all(&self, cases: &[Case]) -> Vec<Result<Built>> {
        let share = cases.len().div_ceil(thread::available_parallelism().map_or(1, usize::from));
        thread::scope(|scope| {
            let build =
                |part: &[Case]| part.iter().map(|case| self.build(case)).collect::<Vec<_>>();
            let workers: Vec<_> =
                cases.chunks(share).map(|part| scope.spawn(move || build(part))).collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("a build panicked"))
                .collect()
        })
    }

    fn load(&self, case: Case, built: Built) -> Result<Subject> {
        let subject = Subject::new(case, built, !self.args.no_kernel)?;
        for (engine, suffix) in [(Engine::O1, "O1"), (Engine::O2, "O2"), (Engine::GUIDED, "O2p")] {
            self.clang.write(
                &format!("{}.{suffix}.bin", subject.case.name),
                &subject.native(engine)?.text,
            )?;
        }
        Ok(subject)
    }

    fn empty(&self) -> Result<Subject> {
        // The suffix keeps its files apart from those of a case called `empty`.
        let name = "empty.bpf";
        let source = self.clang.write(&format!("{name}.c"), EMPTY_PROGRAM.as_bytes())?;
        let case =
            Case { name: name.into(), source, packet: case::default_packet()?, expected: None };
        let built = self.build(&case)?;
        self.load(case, built)
    }

    fn time(&self, empty: Subject, mut subjects: Vec<Subject>) -> Result<()> {
        eprintln!("timing {} programs in {} rounds", subjects.len(), self.args.rounds);
        subjects.insert(0, empty);
        let is_there = |&engine: &Engine| engine != Engine::Kernel || !self.args.no_kernel;
        let engines = self.with_idioms(report::ENGINES.into_iter().filter(is_there));
        let times = measure::times(&mut subjects, &engines, self.args.rounds)?;
        let mut rows = Vec::new();
        for (subject, own) in subjects.iter().zip(&times) {
            let mut row = Row { name: subject.case.name.clone(), engines: Vec::new() };
            for ((&engine, &gross), empty) in engines.iter().zip(own).zip(&times[0]) {
                let size = subject.code_size(engine)?.into();
                row.engines.push((engine, Figures { gross, time: gross - empty, size }));
            }
            rows.push(row);
        }
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let (cpu, clang) = (self.cpu.name(), &self.clang.version);
        let bpf_cpu = printable(self.args.suite.bpf_cpu.as_deref().unwrap_or("clang's default"));
        println!("Linux {}, clang {clang}, CPU {cpu}, bytecode {bpf_cpu}\n", release.trim());
        report::print(&rows[1..], &rows[0]);
        if let Some(path) = &self.args.chart {
            std::fs::write(path, chart::svg(&rows[1..]))
                .with_context(|| path.display().to_string())?;
        }
        self.idiom_level().inspect(|&level| report::print_idioms(&rows[1..], level));
        Ok(())
    }
}
