//! One program on every engine, and the check that they agree.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::{Cpu, Level, Object, Options};
use kopsc_elf::Native;
use kopsc_runtime::{Image, Interpreter, Machine};

use super::case::Case;
use super::clang::Clang;
use super::engine::Engine;
use super::in_kernel::KernelProgram;
use super::twin;

/// The runs in a row that are compared, after one run has been. They show state that persists.
const REPEATS: u32 = 3;

/// What clang makes of a case.
pub struct Built {
    path: PathBuf,
    object: Object,
    compiled: Vec<(Engine, Native)>,
    twin: Native,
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
        ensure!(object.programs.len() == 1, "it has {} programs, not one", object.programs.len());
        let twin = twin::build(clang, case, &object, options).context("native C")?;
        let verified =
            kopsc::verify(&object).map_err(|refusal| anyhow!("kopsc refuses it: {refusal}"))?;
        let mut compiled = Vec::new();
        for (engine, options) in engines.iter().filter_map(|&e| Some((e, e.options(cpu)?))) {
            let code = kopsc::codegen(&verified, &options).with_context(|| engine.to_string())?;
            code.check_host_cpu()?;
            compiled.push((engine, code.native));
        }
        drop(verified);
        Ok(Self { path, object, compiled, twin })
    }
}

/// What some runs in a row leave behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    action: u32,
    /// The metadata, and then the packet.
    packet: Vec<u8>,
}

impl Effect {
    fn of(machine: &mut Machine, result: u64) -> Self {
        Self { action: result as u32, packet: [machine.metadata(), machine.packet()].concat() }
    }

    fn expect(&self, model: &Self) -> Result<()> {
        let (action, size) = (self.action, self.packet.len());
        ensure!(action == model.action, "it returns {action}, not {}", model.action);
        ensure!(size == model.packet.len(), "it leaves {size} bytes, not {}", model.packet.len());
        for (offset, (byte, wanted)) in self.packet.iter().zip(&model.packet).enumerate() {
            ensure!(
                byte == wanted,
                "byte {offset} of the packet is {byte:#04x}, not {wanted:#04x}"
            );
        }
        Ok(())
    }
}

/// Native code, and the machine that it is bound to.
struct Loaded {
    native: Native,
    image: Image,
    machine: Machine,
}

/// A case on which all engines agree.
pub struct Subject {
    pub case: Case,
    program: String,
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
        let kernel = with_kernel.then(|| KernelProgram::load(&path)).transpose()?;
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
            let image = unsafe { Image::load(&native, &machine) }?;
            loaded.push((vec![engine], Loaded { native, image, machine }));
        }
        let machine = Machine::new(&object)?;
        // SAFETY: kopsc has verified the bytecode of the same C, and this host has the CPU.
        let image = unsafe { Image::load_with_variables(&twin, &machine) }?;
        loaded.push((vec![Engine::NativeC], Loaded { native: twin, image, machine }));
        let program = object.programs[0].name.clone();
        let mut subject = Self { case, program, action: 0, kernel, loaded };
        subject.action = subject.compare(&object)?;
        Ok(subject)
    }

    /// Holds every engine to the interpreter, and returns the action of the first run.
    fn compare(&mut self, object: &Object) -> Result<u32> {
        let (interpreter, mut machine) =
            (Interpreter::new(&object.programs[0])?, Machine::new(object)?);
        let mut models = Vec::new();
        for repeat in [1, REPEATS] {
            machine.set_packet(&self.case.packet)?;
            let result = (0..repeat).try_fold(0, |_, _| interpreter.run(&mut machine));
            let model = Effect::of(&mut machine, result.context("the interpreter")?);
            for engine in self.engines().collect::<Vec<_>>() {
                let differs =
                    || format!("{engine} differs from the interpreter at repeat {repeat}");
                self.run(engine, repeat)?.0.expect(&model).with_context(differs)?;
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
        let Loaded { image, machine, .. } = &mut self.loaded[position].1;
        machine.set_packet(&self.case.packet)?;
        let timed = image.repeat(&self.program, machine, repeat)?;
        let ns = timed.elapsed.as_nanos() as f64 / f64::from(repeat);
        Ok((Effect::of(machine, timed.result), ns))
    }

    /// The mean time of a run in nanoseconds, with the cost of the engine's loop.
    pub fn time(&mut self, engine: Engine, repeat: u32) -> Result<f64> {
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

#[cfg(test)]
mod tests {
    use super::Effect;

    #[test]
    fn every_difference_is_named() {
        let effect = |action, packet: &[u8]| Effect { action, packet: packet.into() };
        let differs = |other: Effect| other.expect(&effect(2, &[1, 2])).map_err(|e| e.to_string());
        assert_eq!(differs(effect(2, &[1, 2])), Ok(()));
        assert_eq!(differs(effect(1, &[1, 2])).unwrap_err(), "it returns 1, not 2");
        assert_eq!(differs(effect(2, &[1])).unwrap_err(), "it leaves 1 bytes, not 2");
        assert_eq!(
            differs(effect(2, &[1, 3])).unwrap_err(),
            "byte 1 of the packet is 0x03, not 0x02"
        );
    }
}
