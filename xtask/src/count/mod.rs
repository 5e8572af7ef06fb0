//! `cargo xtask count`: the instructions that ARM64 code executes and its size, beside those of the
//! kernel's JIT. docs/arm64.md has the method.

pub mod guest;
pub mod packet_cost;
pub mod probe_cost;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::{Arch, Cpu, Emit, Level, Linux, Object, Options, Verified, printable};
use kopsc_elf::{Native, VENEER_BYTES};
use kopsc_platform::{Import, Profile};
use kopsc_runner::Input;

use crate::bench::case::Case;
use crate::bench::clang::Clang;
use crate::bench::suite::Suite;
use crate::engine::{Engine, LEVELS};
use crate::kernel::{self, Kernel};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    suite: Suite,

    /// Only compare the results with the interpreter's; start no guest
    #[arg(long)]
    check: bool,

    /// Take only this level [default: both]
    #[arg(short = 'O', value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(1..=2))]
    level: Option<u8>,

    /// The CPU for kopsc. The guest's has the atomic instructions of this one
    #[arg(long, value_name = "NAME", default_value = "neoverse-n1")]
    cpu: String,

    /// Stop the guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u64,
}

/// A case whose code gives the interpreter's results.
struct Subject {
    case: Case,
    object: PathBuf,
    /// One for each level, unless nothing is counted.
    modules: Vec<Module>,
}

struct Module {
    bytes: Vec<u8>,
    code_size: usize,
}

struct Task<'a> {
    args: &'a Args,
    clang: Clang,
    cpu: Cpu,
    levels: Vec<Level>,
    /// That of the guest's kernel.
    profile: Option<Profile>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (cases, clang) = args.suite.open()?;
    let cpu = Cpu::named(Arch::Aarch64, &args.cpu)?;
    let levels = args.level.map_or(LEVELS.into(), |level| vec![LEVELS[usize::from(level) - 1]]);
    let wanted = kernel::Args { arch: Arch::Aarch64, linux: Linux::V6_12 };
    let kernel = (!args.check).then(|| Kernel::get(&wanted)).transpose()?;
    let profile = kernel.as_ref().map(|kernel| kopsc::kernel::profile(&kernel.root)).transpose()?;
    let task = Task { args, clang, cpu, levels, profile };

    let (mut subjects, mut failed, total) = (Vec::new(), 0, cases.len());
    let mut fail = |name: &str, error: anyhow::Error| {
        format!("FAILED {name}: {error:#}").lines().for_each(|l| println!("{}", printable(l)));
        failed += 1;
    };
    for case in cases {
        let name = case.name.clone();
        let prepared = task.prepare(case, subjects.len());
        subjects.extend(prepared.map_err(|error| fail(&name, error)));
    }
    if let Some(kernel) = kernel.filter(|_| !subjects.is_empty()) {
        eprintln!("counting {} programs in a guest", subjects.len());
        let rows = guest::count(&kernel, &subjects, args.timeout)?.into_iter().zip(&subjects);
        let rows =
            rows.filter_map(|(row, of)| row.map_err(|error| fail(&of.case.name, error)).ok());
        task.print(&kernel, &rows.collect::<Vec<_>>());
    }
    println!("{} agree on every engine, {failed} failed", total - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Task<'_> {
    /// Makes the `index`th subject.
    fn prepare(&self, case: Case, index: usize) -> Result<Subject> {
        let path = self.clang.bytecode(&case, self.args.suite.bpf_cpu.as_deref())?;
        let object = kopsc::read_object(&path)?;
        ensure!(object.programs.len() == 1, "it has {} programs, not one", object.programs.len());
        let proof = kopsc::verify(&object).map_err(|why| anyhow!("kopsc refuses it: {why}"))?;
        self.compare(&case, &object, &proof)?;
        let mut modules = Vec::new();
        for (profile, (place, &level)) in
            self.profile.iter().cycle().zip(self.levels.iter().enumerate())
        {
            let (name, mut options) =
                (guest::module_name(index, place), Options::new(self.cpu, level));
            options.layouts = profile.layouts.clone();
            modules.push(Module {
                bytes: kopsc::compile(&proof, &name, &options, profile, Emit::Ko)?,
                code_size: code_size(&kopsc::codegen(&proof, &options)?.native),
            });
        }
        Ok(Subject { case, object: path, modules })
    }

    /// Holds the code of each level and choice of idioms to the interpreter. The second run shows
    /// state that persists.
    fn compare(&self, case: &Case, object: &Object, proof: &Verified) -> Result<()> {
        let inputs = vec![Input::packet(case.packet.clone()); 2];
        let model = kopsc_runner::interpret(object, &inputs).context("the interpreter")?;
        if let Some(expected) = case.expected {
            let found =
                model[0].packet.0.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
            ensure!(found == expected, "its result is {found}, not the expected {expected}");
        }
        for (&level, einsn) in
            self.levels.iter().flat_map(|l| ["none", "auto", "all"].map(|e| (l, e)))
        {
            let mut engine = Engine(Options::new(self.cpu, level));
            engine.0.einsn = einsn.parse()?;
            let flags = format!("{engine} --einsn {einsn}");
            let outcomes = engine.run(object, proof, &inputs).context(flags.clone())?;
            ensure!(outcomes == model, "{flags} differs from the interpreter");
        }
        Ok(())
    }

    fn print(&self, kernel: &Kernel, rows: &[report::Row]) {
        let (release, clang, cpu) = (&kernel.release, &self.clang.version, self.cpu.name());
        let bpf_cpu = printable(self.args.suite.bpf_cpu.as_deref().unwrap_or("clang's default"));
        if !rows.is_empty() {
            println!("Linux {release}, clang {clang}, CPU {cpu}, bytecode {bpf_cpu}\n");
            println!("{}", report::table(&self.levels, rows));
        }
    }
}

/// Its functions, and the veneers that a module adds.
fn code_size(native: &Native) -> usize {
    let is_veneered =
        |import: &Import| import.is_function() && !matches!(import, Import::Export(_));
    let functions: usize = native.functions.iter().map(|function| function.size as usize).sum();
    functions + native.imports().into_iter().filter(is_veneered).count() * VENEER_BYTES
}
