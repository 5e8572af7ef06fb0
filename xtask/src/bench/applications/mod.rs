//! Whole applications on varied traffic: timed in user space, and counted in a guest.

mod guest;
mod traffic;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kopsc::{BranchProfile, Cpu, Level, Object, Options};
use kopsc_elf::Native;
use kopsc_runtime::{Image, Interpreter, Machine};
use kopsc_scenario::Scenario;

use self::traffic::Entry;
use super::case::Case;
use super::clang::Clang;
use super::effect::Effect;
use super::engine::Engine;
use super::report::{cells, titles};
use super::{Args, print_failure, subject, training, twin};
use crate::count::packet_cost::FILTER;
use crate::engine::LEVELS;
use crate::host;

/// The packets that are timed, and those that a profile is taken on or that results are compared on.
const TIMED: usize = 1 << 15;
const SAMPLE: usize = 1 << 12;
const ENGINES: [Engine; 5] =
    [Engine::O1, Engine::Guided(Level::Direct), Engine::O2, Engine::GUIDED, Engine::NativeC];

pub struct Application {
    name: &'static str,
    /// An object, or C in this workspace.
    file: &'static str,
    entries: fn() -> Vec<Entry>,
    packet: fn(&mut Rng) -> Vec<u8>,
}

static ALL: [Application; 3] = [
    Application {
        name: "xdpfilt_alw_all",
        file: FILTER,
        entries: traffic::rules,
        packet: traffic::mixed,
    },
    Application {
        name: "load_balancer",
        file: "examples/load_balancer.c",
        entries: traffic::services,
        packet: traffic::mixed,
    },
    Application {
        name: "memcached",
        file: "examples/memcached/offload.c",
        entries: Vec::new,
        packet: traffic::requests,
    },
];

/// Those whose names contain `filter`.
pub fn find(filter: &str) -> Vec<&'static Application> {
    ALL.iter().filter(|application| application.name.contains(filter)).collect()
}

impl Application {
    fn packets(&self, seed: u64, count: usize) -> Vec<Vec<u8>> {
        let mut random = Rng::with_seed(seed);
        (0..count).map(|_| (self.packet)(&mut random)).collect()
    }

    fn machine(&self, object: &Object) -> Result<Machine> {
        let mut machine = Machine::new(object)?;
        for (map, key, value) in (self.entries)() {
            ensure!(
                machine.held_map(map)?.update(&key, &value, 0).is_ok(),
                "`{map}` refuses an entry"
            );
        }
        Ok(machine)
    }
}

/// An application, with what every engine makes of it.
struct Built {
    application: &'static Application,
    path: PathBuf,
    object: Object,
    profile: BranchProfile,
    packets: Vec<Vec<u8>>,
    code: Vec<(Engine, Native)>,
}

impl Built {
    fn new(application: &'static Application, clang: &Clang, cpu: Cpu) -> Result<Self> {
        let (name, source) = (application.name.into(), host::workspace().join(application.file));
        let case = Case { name, source, packet: Vec::new(), expected: None };
        let is_c = application.file.ends_with(".c");
        let path = if is_c { clang.bytecode(&case, Some("v3"))? } else { case.source.clone() };
        let object = kopsc::read_object(&path).with_context(|| path.display().to_string())?;
        let others = application.packets(1, SAMPLE);
        let profile = training::profile(&object, application.machine(&object)?, &others)?;
        let mut code = subject::compile(&object, &profile, cpu, &ENGINES)?;
        if is_c && twin::exists(&object)? {
            let options = Options::new(cpu, Level::Optimised);
            code.push((Engine::NativeC, twin::build(clang, &case, &object, &options)?));
        }
        Ok(Self {
            application,
            path,
            object,
            profile,
            packets: application.packets(2, TIMED),
            code,
        })
    }

    /// Each engine's code on a machine of its own, once that has given the interpreter's results.
    #[allow(unsafe_code)]
    fn load(&self) -> Result<Vec<(Engine, Image, Machine)>> {
        let (object, program) = (&self.object, &self.object.programs[0]);
        let effects = |machine: &mut Machine, run: &dyn Fn(&mut Machine) -> Result<u64>| {
            let effect = |packet: &Vec<u8>| {
                machine.set_packet(packet)?;
                run(machine).map(|result| Effect::of(machine, result))
            };
            self.packets[..SAMPLE].iter().map(effect).collect::<Result<Vec<_>>>()
        };
        let interpreter = Interpreter::with_scenario(object, program, &Scenario::default())?;
        let model =
            effects(&mut self.application.machine(object)?, &|it| Ok(interpreter.run(it)?))?;
        ensure!(model.iter().any(|it| *it != model[0]), "its traffic has one effect");
        let load = |(engine, native): &(Engine, Native)| {
            let mut machine = self.application.machine(object)?;
            // SAFETY: the code is of this verified object, or of its C, for a CPU that this host has.
            let image = unsafe { Image::load_with_variables(native, &machine) }?;
            let own = effects(&mut machine, &|machine| Ok(image.run(&program.name, machine)?))?;
            let same = own.iter().zip(&model).try_for_each(|(own, model)| own.expect(model));
            same.with_context(|| format!("{engine} differs from the interpreter"))?;
            Ok((*engine, image, machine))
        };
        self.code.iter().map(load).collect()
    }

    /// The median time of a packet on each of [`ENGINES`], without that of an empty program.
    #[allow(unsafe_code)]
    fn time(&self, cpu: Cpu, rounds: u32) -> Result<[Option<f64>; 5]> {
        let (mut loaded, name) = (self.load()?, &self.object.programs[0].name);
        let empty = Object::from_text("empty", "mov %r0, 2\nexit")?;
        let native = kopsc::codegen(&kopsc::verify(&empty)?, &Options::new(cpu, LEVELS[0]))?.native;
        let mut idle = Machine::new(&empty)?;
        // SAFETY: the compiler has just made the code for this object.
        let nothing = unsafe { Image::load(&native, &idle) }?;
        let mut samples = vec![Vec::new(); loaded.len()];
        for round in 0..rounds as usize {
            for turn in
                (0..loaded.len()).map(|turn| (round + turn) % samples.len()).collect::<Vec<_>>()
            {
                let base = nothing.run_each(&empty.programs[0].name, &mut idle, &self.packets)?;
                let (_, image, machine) = &mut loaded[turn];
                let own = image.run_each(name, machine, &self.packets)?;
                samples[turn].push((own.as_secs_f64() - base.as_secs_f64()) * 1e9 / TIMED as f64);
                ensure!(machine.cancellations() == 0, "a run was cancelled");
            }
        }
        samples.iter_mut().for_each(|series| series.sort_by(f64::total_cmp));
        let median = |engine| {
            Some(samples[loaded.iter().position(|it| it.0 == engine)?][rounds as usize / 2])
        };
        Ok(ENGINES.map(median))
    }
}

/// Compares, times and counts them, and returns how many failed.
pub fn run(args: &Args, applications: &[&'static Application], cpu: Cpu) -> Result<usize> {
    let clang = Clang::new(host::target_dir().join("bench/applications"), true)?;
    let mut passed = Vec::new();
    if !args.check {
        super::measure::pin()?;
        println!("\n{:24}{}", "ns for a packet", titles(ENGINES));
    }
    for &application in applications {
        let outcome = Built::new(application, &clang, cpu).and_then(|built| {
            match args.check {
                true => drop(built.load()?),
                false => {
                    println!("{:24}{}", application.name, cells(built.time(cpu, args.rounds)?, 1))
                }
            }
            Ok(built)
        });
        passed.extend(outcome.map_err(|error| print_failure(application.name, &error)));
    }
    let failed = applications.len() - passed.len();
    println!("{} applications agree on every engine, {failed} failed", passed.len());
    // Linux has no heaps.
    passed.retain(|built| built.object.heap.is_none() && !args.check && !args.no_guest);
    Ok(failed + if passed.is_empty() { 0 } else { guest::count(&passed)? })
}
