//! One program on every engine, and the check that they agree.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::{BranchProfile, Cpu, Level, Object, Options};
use kopsc_elf::{Map, Native};
use kopsc_runtime::{Image, Interpreter, Machine};
use kopsc_scenario::{Framing, Scenario};

use super::case::Case;
use super::clang::Clang;
use super::effect::{self, Effect, Entries};
use super::engine::Engine;
use super::in_kernel::KernelProgram;
use super::{training, twin};

/// The runs in a row that are compared, after one run has been. They show state that persists.
const REPEATS: u32 = 3;
/// At how many addresses each piece of code is timed.
const COPIES: usize = 5;

/// What clang makes of a case.
pub struct Built {
    path: PathBuf,
    object: Object,
    compiled: Vec<(Engine, Native)>,
    twin: Option<Native>,
}

impl Built {
    pub fn new(
        clang: &Clang,
        case: &Case,
        bpf_cpu: Option<&str>,
        cpu: Cpu,
        engines: &[Engine],
    ) -> Result<Self> {
        let options = &Options::new(cpu, Level::Optimised);
        let path = clang.bytecode(case, bpf_cpu)?;
        let object = kopsc::read_object(&path)?;
        ensure!(!object.programs.is_empty(), "it has no program");
        let twin = twin::exists(&object)?.then(|| twin::build(clang, case, &object, options));
        let twin = twin.transpose().context("native C")?;
        let others = training::variants(&object, &case.packet)?;
        let profile = training::profile(&object, Machine::new(&object)?, &others)?;
        let compiled = compile(&object, &profile, cpu, engines)?;
        Ok(Self { path, object, compiled, twin })
    }
}

/// The code of each engine that is kopsc.
pub fn compile(
    object: &Object,
    profile: &BranchProfile,
    cpu: Cpu,
    engines: &[Engine],
) -> Result<Vec<(Engine, Native)>> {
    let mut guided = object.clone();
    ensure!(profile.apply(&mut guided).is_empty(), "its profile is stale");
    let verify = |object| kopsc::verify(object).map_err(|why| anyhow!("kopsc refuses it: {why}"));
    let (plain, guided) = (verify(object)?, verify(&guided)?);
    plain.fit_for_user_space()?;
    let mut compiled = Vec::new();
    for (engine, options) in engines.iter().filter_map(|&e| Some((e, e.options(cpu)?))) {
        let verified = if matches!(engine, Engine::Guided(_)) { &guided } else { &plain };
        let code = kopsc::codegen(verified, &options).with_context(|| engine.to_string())?;
        code.check_host_cpu()?;
        compiled.push((engine, code.native));
    }
    Ok(compiled)
}

/// Native code, and the machine that it is bound to.
struct Loaded {
    native: Native,
    /// They take turns, since the address of some code can change its time by a fifth.
    images: Vec<Image>,
    machine: Machine,
}

fn copies<E>(load: impl Fn() -> Result<Image, E>) -> Result<Vec<Image>, E> {
    (0..COPIES).map(|_| load()).collect()
}

/// A case on which all engines agree.
pub struct Subject {
    pub case: Case,
    program: String,
    /// How many of the packet's bytes it does not see.
    hidden: usize,
    /// What a first run returns.
    action: u32,
    kernel: Option<KernelProgram>,
    /// The code that runs in this process. Engines that make the same bytes share one entry.
    loaded: Vec<(Vec<Engine>, Loaded)>,
}

impl Subject {
    #[allow(unsafe_code)]
    pub fn new(case: Case, built: Built, with_kernel: bool) -> Result<Self> {
        let Built { path, object, compiled, twin } = built;
        let framing = object.programs[0].hook.and_then(Framing::of_skb);
        let kernel =
            with_kernel.then(|| KernelProgram::load(&path, framing.is_some())).transpose()?;
        let mut loaded: Vec<(Vec<Engine>, Loaded)> = Vec::new();
        for (engine, native) in compiled {
            let is_same = |old: &Native| {
                (&old.text, &old.rodata, &old.relocs)
                    == (&native.text, &native.rodata, &native.relocs)
            };
            if let Some((engines, _)) = loaded.iter_mut().find(|entry| is_same(&entry.1.native)) {
                engines.push(engine);
                continue;
            }
            let machine = Machine::new(&object)?;
            // SAFETY: the compiler made this code for this object, the built-in layouts and this CPU.
            let images = copies(|| unsafe { Image::load(&native, &machine) })?;
            loaded.push((vec![engine], Loaded { native, images, machine }));
        }
        if let Some(twin) = twin {
            let machine = Machine::new(&object)?;
            // SAFETY: kopsc has verified the bytecode of the same C, and this host has the CPU.
            let images = copies(|| unsafe { Image::load_with_variables(&twin, &machine) })?;
            loaded.push((vec![Engine::NativeC], Loaded { native: twin, images, machine }));
        }
        let hidden = framing.map_or(0, Framing::hidden_bytes);
        let program = object.programs[0].name.clone();
        let mut subject = Self { case, program, hidden, action: 0, kernel, loaded };
        subject.action = subject.compare(&object)?;
        Ok(subject)
    }

    /// Holds every engine to the interpreter, and returns the action of the first run.
    fn compare(&mut self, object: &Object) -> Result<u32> {
        let interpreter =
            Interpreter::with_scenario(object, &object.programs[0], &Scenario::default())?;
        let (mut machine, maps) = (Machine::new(object)?, effect::comparable_maps(object)?);
        let mut models = Vec::new();
        for repeat in [1, REPEATS] {
            machine.set_packet(&self.case.packet)?;
            let result = (0..repeat).try_fold(0, |_, _| interpreter.run(&mut machine));
            let model =
                Effect::of(&mut machine, result.context("the interpreter")?).hiding(self.hidden);
            for engine in self.engines().collect::<Vec<_>>() {
                let differs =
                    || format!("{engine} differs from the interpreter at repeat {repeat}");
                self.run(engine, repeat)?.0.expect(&model).with_context(differs)?;
                for map in &maps {
                    let model = effect::entries(&mut machine, map)?;
                    let same = self.expect_entries(engine, map, &model);
                    same.with_context(|| format!("map `{}`", map.name)).with_context(differs)?;
                }
            }
            models.push(model);
        }
        if let Some(expected) = self.case.expected {
            let found =
                models[0].packet.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
            ensure!(found == expected, "its result is {found}, not the expected {expected}");
        }
        Ok(models[0].action)
    }

    fn expect_entries(&mut self, engine: Engine, map: &Map, model: &Entries) -> Result<()> {
        let found = match (engine, &self.kernel) {
            (Engine::Kernel, Some(kernel)) => kernel.entries(&map.name, &map.def)?,
            // C keeps its variables to itself.
            (Engine::NativeC, _) if map.data.is_some() => return Ok(()),
            _ => {
                let position = self.position(engine)?;
                effect::entries(&mut self.loaded[position].1.machine, map)?
            }
        };
        effect::expect_entries(&found, model)
    }

    /// Whether it has the twin that times are held to.
    pub fn has_twin(&self) -> bool {
        self.position(Engine::NativeC).is_ok()
    }

    /// One engine for each piece of code.
    fn engines(&self) -> impl Iterator<Item = Engine> {
        let kernel = self.kernel.iter().map(|_| Engine::Kernel);
        kernel.chain(self.loaded.iter().map(|entry| entry.0[0]))
    }

    fn position(&self, engine: Engine) -> Result<usize> {
        let position = self.loaded.iter().position(|entry| entry.0.contains(&engine));
        position.with_context(|| format!("{engine} is left out"))
    }

    /// The engine whose runs stand for this one's, since it has the same code.
    pub fn stand_in(&self, engine: Engine) -> Engine {
        self.position(engine).map_or(engine, |position| self.loaded[position].0[0])
    }

    /// Runs an engine on a fresh copy of the packet. Also gives the mean time of a run.
    fn run(&mut self, engine: Engine, repeat: u32) -> Result<(Effect, f64)> {
        if let (Engine::Kernel, Some(kernel)) = (engine, &self.kernel) {
            let run = kernel.run(&self.case.packet, repeat)?;
            return Ok((Effect { action: run.action, packet: run.packet }, run.ns.into()));
        }
        let position = self.position(engine)?;
        let Loaded { images, machine, .. } = &mut self.loaded[position].1;
        machine.set_packet(&self.case.packet)?;
        let timed = images[0].repeat(&self.program, machine, repeat)?;
        let ns = timed.elapsed.as_nanos() as f64 / f64::from(repeat);
        Ok((Effect::of(machine, timed.result).hiding(self.hidden), ns))
    }

    /// The mean time of a run in nanoseconds, with the cost of the engine's loop.
    pub fn time(&mut self, engine: Engine, repeat: u32) -> Result<f64> {
        self.position(engine).into_iter().for_each(|at| self.loaded[at].1.images.rotate_left(1));
        let (Effect { action, .. }, ns) = self.run(engine, repeat)?;
        let (name, first) = (&self.case.name, self.action);
        ensure!(
            action == first,
            "{name} cannot be repeated: it returns {first}, and later {action}"
        );
        Ok(ns)
    }

    pub fn native(&self, engine: Engine) -> Result<&Native> {
        Ok(&self.loaded[self.position(engine)?].1.native)
    }

    /// The bytes of machine code.
    pub fn code_size(&self, engine: Engine) -> Result<u32> {
        if let (Engine::Kernel, Some(kernel)) = (engine, &self.kernel) {
            return kernel.code_size();
        }
        Ok(self.native(engine)?.functions.iter().map(|f| f.size).sum())
    }
}
