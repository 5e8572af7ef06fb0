//! The heap suite: what the sandbox costs the data structures of `examples/`.

mod report;
pub mod workload;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::{Cpu, Level, Object, Options};
use kopsc_elf::Native;
use kopsc_runtime::{Image, Machine};

use self::report::Figures;
use self::workload::{Operation, STRUCTURES, Structure, Workload};
use super::case::Case;
use super::clang::Clang;
use super::{Args, measure, twin};
use crate::host;

/// Each build gets a new heap this often, so that none keeps lucky pages.
const ROUNDS_PER_HEAP: u32 = 5;
/// The runs in a row that time a packet with one request.
const SINGLE_RUNS: u32 = 20_000;
const XDP_TX: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Build {
    Native,
    O2,
    UnguardedLoads,
    NoPolls,
    O1,
}

impl Build {
    const ALL: [Self; 5] = [Self::Native, Self::O2, Self::UnguardedLoads, Self::NoPolls, Self::O1];

    fn title(self) -> &'static str {
        ["native C", "-O2", "unguarded", "no polls", "-O1"][self as usize]
    }

    fn options(self, cpu: Cpu) -> Options {
        let level = if self == Self::O1 { Level::Direct } else { Level::Optimised };
        let mut options = Options::new(cpu, level);
        options.sandbox.unguarded_loads = self == Self::UnguardedLoads;
        options.sandbox.omit_polls = self == Self::NoPolls;
        options
    }
}

/// A value for each of [`Build::ALL`].
type Each<T> = [T; Build::ALL.len()];

/// The structures whose names contain `filter`.
pub fn find(filter: &str) -> Vec<&'static Structure> {
    STRUCTURES.iter().filter(|structure| structure.name.contains(filter)).collect()
}

/// Compares and times the structures, and returns how many failed.
pub fn run(args: &Args, structures: &[&Structure], cpu: Cpu) -> Result<usize> {
    let clang = Clang::new(host::target_dir().join("bench/heap-suite"), true)?;
    let rounds = if args.check { 1 } else { args.rounds };
    measure::pin()?;
    let mut all = Vec::new();
    for structure in structures {
        eprintln!("running {} in {rounds} rounds", structure.name);
        let built = Built::new(&clang, structure, args.suite.bpf_cpu.as_deref(), cpu);
        match built.and_then(|built| built.measure(structure, rounds)) {
            Ok(figures) => all.push(figures),
            Err(error) => super::print_failure(structure.name, &error),
        }
    }
    if !args.check && !all.is_empty() {
        println!("clang {}, CPU {}\n", clang.version, cpu.name());
        report::print(&all);
    }
    let failed = structures.len() - all.len();
    println!("{} data structures agree in every build, {failed} failed", all.len());
    Ok(failed)
}

struct Built {
    object: Object,
    /// In the order of [`Build::ALL`].
    code: Vec<Native>,
    guards: kopsc::GuardCounts,
}

impl Built {
    fn new(clang: &Clang, structure: &Structure, bpf_cpu: Option<&str>, cpu: Cpu) -> Result<Self> {
        let source = host::workspace().join(format!("examples/{}.c", structure.name));
        let case = Case { name: structure.name.into(), source, packet: Vec::new(), expected: None };
        let object = kopsc::read_object(&clang.bytecode(&case, bpf_cpu)?)?;
        let twin = twin::build(clang, &case, &object, &Build::Native.options(cpu));
        let (mut code, mut guards) = (vec![twin.context("native C")?], Default::default());
        let verified =
            kopsc::verify(&object).map_err(|refusal| anyhow!("kopsc refuses it: {refusal}"))?;
        for &build in &Build::ALL[1..] {
            let compiled = kopsc::codegen(&verified, &build.options(cpu)).context(build.title())?;
            compiled.check_host_cpu()?;
            clang.write(&format!("{}.{build:?}.bin", case.name), &compiled.native.text)?;
            if build == Build::O2 {
                guards = compiled.guards;
            }
            code.push(compiled.native);
        }
        drop(verified);
        Ok(Self { object, code, guards })
    }

    #[allow(unsafe_code)]
    fn load(&self, build: Build) -> Result<Loaded<'_>> {
        let (code, mut machine) = (&self.code[build as usize], Machine::new(&self.object)?);
        machine.set_time_limit(Duration::from_secs(10));
        let load = if build == Build::Native { Image::load_with_variables } else { Image::load };
        // SAFETY: the compiler made this code for this object and this CPU, or it is the same C.
        let image = unsafe { load(code, &machine) }?;
        Ok(Loaded { build, program: &self.object.programs[0].name, image, machine })
    }

    fn measure(&self, structure: &Structure, rounds: u32) -> Result<Figures> {
        let mut workload = Workload::new(structure);
        let mut samples = vec![Each::<Vec<f64>>::default(); structure.operations.len() + 1];
        let mut loaded = Vec::new();
        for round in 0..rounds {
            if round % ROUNDS_PER_HEAP == 0 {
                loaded = Build::ALL.into_iter().map(|it| self.load(it)).collect::<Result<_>>()?;
                let fill = workload.fill();
                loaded.iter_mut().try_for_each(|it| it.send(&fill, &mut Vec::new()).map(drop))?;
            }
            let steps = workload.round();
            let mut replies = Each::<Vec<u8>>::default();
            // The builds take turns to go first.
            for index in (0..loaded.len()).map(|turn| (turn + round as usize) % Build::ALL.len()) {
                let times = loaded[index].round(&steps, &mut replies[index])?;
                samples.iter_mut().zip(times).for_each(|(series, ns)| series[index].push(ns));
            }
            for (build, own) in Build::ALL.into_iter().zip(&replies) {
                ensure!(*own == replies[0], "{} answers otherwise than native C", build.title());
            }
        }
        let mut medians = samples.into_iter().map(|series| series.map(median));
        let operations = structure.operations.iter().copied().zip(medians.by_ref()).collect();
        let single = medians.next().context("no single request was timed")?;
        Ok(Figures { name: structure.name, operations, single, guards: self.guards })
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// One build, with a heap of its own.
struct Loaded<'a> {
    build: Build,
    program: &'a str,
    image: Image,
    machine: Machine,
}

impl Loaded<'_> {
    /// The nanoseconds of some runs on one packet, each of whose requests must succeed.
    fn run(&mut self, packet: &[u8], runs: u32) -> Result<f64> {
        self.machine.set_packet(packet)?;
        let timed = self.image.repeat(self.program, &mut self.machine, runs)?;
        let title = self.build.title();
        ensure!(self.machine.cancellations() == 0, "{title} ends with {:?}", self.machine.ending());
        let is_done = timed.result as u32 == XDP_TX && workload::is_done(self.machine.packet());
        ensure!(is_done, "{title} fails a request");
        Ok(timed.elapsed.as_nanos() as f64)
    }

    /// The nanoseconds of all the packets.
    fn send(&mut self, packets: &[Vec<u8>], replies: &mut Vec<u8>) -> Result<f64> {
        packets.iter().try_fold(0.0, |sum, packet| {
            let ns = self.run(packet, 1)?;
            replies.extend(self.machine.packet());
            Ok(sum + ns)
        })
    }

    /// The nanoseconds of one request of each step, and then those of a whole run with one request.
    fn round(&mut self, steps: &workload::Round, replies: &mut Vec<u8>) -> Result<Vec<f64>> {
        self.send(&steps.warm_up, replies)?;
        // This is the clock's time too.
        let empty = workload::packet(Operation::Lookup, &[]);
        let fixed = median((0..101).map(|_| self.run(&empty, 1)).collect::<Result<_>>()?);
        let mut times = Vec::new();
        for (packets, requests) in &steps.timed {
            let net = self.send(packets, replies)? - fixed * packets.len() as f64;
            times.push(net / *requests as f64);
        }
        times.push(self.run(&steps.single, SINGLE_RUNS)? / f64::from(SINGLE_RUNS));
        Ok(times)
    }
}
