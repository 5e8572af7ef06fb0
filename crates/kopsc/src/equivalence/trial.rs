//! Runs a program in the interpreter and as the module's machine code, on the same inputs.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{PipeWriter, Write};
use std::rc::Rc;
use std::time::Duration;

use kopsc_audit::Audited;
use kopsc_elf::Object;
use kopsc_isa::{FuncId, Id, IdVec, Insn, InsnId};
use kopsc_platform::{Arch, Layouts, helpers};
use kopsc_runtime::{Ending, Error, Image, Interpreter, Lacking, Machine};
use kopsc_scenario::Scenario;
use kopsc_verifier::Verified;

use super::inputs::Packets;
use super::{Coverage, Difference, sandbox};

const RUNS: usize = 512;
/// No run starts after the interpreter has made so many steps, and none may take more.
const STEPS: u64 = 1 << 21;
/// Before this run, some entries of each map get random values.
const FILLED_RUN: usize = RUNS / 2;
const FILLED_ENTRIES: u32 = 16;

/// What a run leaves behind. Maps and heap are looked at only after the last.
const PARTS: [&str; 6] = ["result", "packet", "output", "redirect", "ending", "maps or heap"];
type Digests = [u64; PARTS.len()];

type Packet = Vec<u8>;

/// The child's first byte, if what follows is digests and not a reason.
const LOADED: u8 = 0;

pub(super) struct Trial {
    pub coverage: IdVec<FuncId, Coverage>,
    pub difference: Option<Difference>,
}

/// One engine's maps, heap and packet.
struct World<'a> {
    object: &'a Object,
    machine: Machine,
    messages: Rc<RefCell<Vec<String>>>,
}

/// The error says why there can be no test.
pub(super) fn run(program: &Verified, audited: &Audited) -> Result<Trial, String> {
    let arch = audited.native.arch;
    if Arch::HOST != Some(arch) {
        return Err(Lacking::Host(arch).to_string());
    }
    if let Some(flag) = crate::cpu::first_missing(&audited.description.cpu_features) {
        return Err(format!("this CPU lacks `{flag}`"));
    }
    crate::runnable::check(program).map_err(|why| why.lacking.to_string())?;
    let object = program.object();
    let interpreter = Interpreter::with_scenario(object, program.program(), &Scenario::default());
    let interpreter = interpreter.map_err(|why| why.to_string())?.with_step_limit(STEPS);
    let (packets, coverage) = explore(program, &interpreter)?;
    let mut expected = Vec::new();
    let mut world = World::new(object, Layouts::built_in()).map_err(|why| why.to_string())?;
    world.replay(&packets, |machine| interpreter.run(machine).ok(), |it| expected.push(it));
    let work = |pipe: &mut PipeWriter| natively(program, audited, &packets, pipe);
    let (output, ending) = sandbox::run(work).map_err(|why| format!("no child process: {why}"))?;
    let [LOADED, output @ ..] = &output[..] else {
        return Err(format!("its code does not load: {}", String::from_utf8_lossy(&output)));
    };
    let words = Vec::from_iter(output.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
    let difference = first_difference(&packets, &expected, words.as_chunks().0, ending);
    if difference.is_some() && ending == sandbox::Ending::Returned && reads_clock(object) {
        return Err("it reads a clock, so its runs cannot be compared".into());
    }
    Ok(Trial { coverage, difference })
}

/// Finds the packets. It stops before a run that the interpreter cannot finish, or cancels.
fn explore(
    program: &Verified,
    interpreter: &Interpreter,
) -> Result<(Vec<Packet>, IdVec<FuncId, Coverage>), String> {
    let mut world =
        World::new(program.object(), Layouts::built_in()).map_err(|it| it.to_string())?;
    let (code, mut source, mut packets, mut steps) = (program.code(), Packets::new(), vec![], 0);
    // How many runs have reached each instruction.
    let mut counts = vec![0; code.insns().len()];
    while packets.len() < RUNS && steps < STEPS {
        let (packet, mut seen) = (source.next(), vec![false; counts.len()]);
        world.prepare(packets.len(), &packet)?;
        let result = interpreter.observe(&mut world.machine, |at, registers| {
            (seen[at.index()], steps) = (true, steps + 1);
            source.see(code, at, registers);
        });
        world.machine.drain_records();
        match (result, world.machine.ending()) {
            (Ok(_), Ending::Returned) => {}
            _ if !packets.is_empty() => break,
            (Ok(_), _) => return Err("its first run is cancelled".into()),
            (Err(fault), _) => return Err(format!("the interpreter stops: {fault}")),
        }
        counts.iter_mut().zip(seen).for_each(|(count, is)| *count += usize::from(is));
        source.learn(&packet);
        packets.push(packet);
    }
    let can_run = |&at: &InsnId| program.facts().insns[at].reached && code[at] != Insn::Filler;
    let coverage = code.functions().values().iter().map(|function| Coverage {
        runs: counts[function.start.index()],
        reached: function.insns().filter(|at| counts[at.index()] > 0).count(),
        instructions: function.insns().filter(can_run).count(),
    });
    Ok((packets, coverage.collect()))
}

/// This runs in the child. A failed write shows as a missing run.
#[allow(unsafe_code)]
fn natively(program: &Verified, audited: &Audited, packets: &[Packet], pipe: &mut PipeWriter) {
    let loaded = World::new(program.object(), audited.description.layouts.clone()).and_then(|it| {
        // SAFETY: the code may well be wrong, but this process is confined and is about to end.
        Ok((unsafe { Image::load(&audited.native, &it.machine) }?, it))
    });
    let (image, mut world) = match loaded {
        Ok(both) => both,
        Err(error) => return write!(pipe, "{error}").unwrap_or(()),
    };
    world.machine.set_time_limit(Duration::from_secs(1));
    _ = pipe.write_all(&[LOADED]);
    let run = |machine: &mut Machine| image.run(&program.program().name, machine).ok();
    world.replay(packets, run, |it| _ = pipe.write_all(it.map(u64::to_le_bytes).as_flattened()));
}

fn first_difference(
    packets: &[Packet],
    expected: &[Digests],
    actual: &[Digests],
    ending: sandbox::Ending,
) -> Option<Difference> {
    let run = (0..packets.len()).find(|&run| expected.get(run) != actual.get(run))?;
    let both = expected.get(run).zip(actual.get(run));
    let part = both.and_then(|(a, b)| (0..PARTS.len()).find(|&part| a[part] != b[part]));
    let message = match (part, ending) {
        (Some(part), _) => format!("the interpreter has another {}", PARTS[part]),
        (_, sandbox::Ending::Endless) => "the code does not end".into(),
        _ => "the code crashes".into(),
    };
    Some(Difference { run, packet: hex::encode(&packets[run]), message })
}

fn reads_clock(object: &Object) -> bool {
    let is_clock = |name: &str| name.starts_with("ktime_") || name == "jiffies64";
    object.programs.iter().filter_map(|program| program.code().ok()).any(|code| {
        let mut insns = code.insns().values().iter();
        insns.any(
            |it| matches!(*it, Insn::CallHelper(id) if helpers::name(id).is_some_and(is_clock)),
        )
    })
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl<'a> World<'a> {
    fn new(object: &'a Object, layouts: Layouts) -> Result<Self, Error> {
        let (mut machine, messages) = (Machine::with_layouts(object, layouts)?, Rc::default());
        let sink: Rc<RefCell<Vec<String>>> = Rc::clone(&messages);
        machine.on_trace(move |message| sink.borrow_mut().push(message.into()));
        machine.seed(1);
        Ok(Self { object, machine, messages })
    }

    fn prepare(&mut self, run: usize, packet: &[u8]) -> Result<(), String> {
        if run == FILLED_RUN {
            self.fill_maps();
        }
        self.machine.set_packet(packet).map_err(|why| why.to_string())
    }

    /// Uses the first small numbers as keys. A map may refuse them, and then does so for both engines.
    fn fill_maps(&mut self) {
        let mut random = fastrand::Rng::with_seed(1);
        for own in self.object.maps.values().iter().filter(|map| map.def.is_writable()) {
            let Some(map) = self.machine.map(&own.name).filter(|it| !it.holds_links()) else {
                continue;
            };
            for number in 0..FILLED_ENTRIES.min(own.def.max_entries) {
                let mut key = number.to_le_bytes().to_vec();
                key.resize(own.def.key_size as usize, 0);
                _ = map.update(
                    &key,
                    &Vec::from_iter((0..own.def.value_size).map(|_| random.u8(..))),
                    0,
                );
            }
        }
    }

    fn replay(
        &mut self,
        packets: &[Packet],
        mut run: impl FnMut(&mut Machine) -> Option<u64>,
        mut report: impl FnMut(Digests),
    ) {
        for (index, packet) in packets.iter().enumerate() {
            let result = self.prepare(index, packet).ok().and_then(|()| run(&mut self.machine));
            let lasting = if index + 1 == packets.len() { self.lasting() } else { 0 };
            let machine = &mut self.machine;
            let records = machine.drain_records().into_iter().map(|it| (it.map, it.bytes));
            let redirects = Vec::from_iter(machine.redirects(result.unwrap_or(0)));
            report([
                digest(result),
                digest((machine.packet(), machine.metadata(), machine.annotations())),
                digest((Vec::from_iter(records), self.messages.take())),
                digest(format!("{redirects:?}")),
                digest((machine.ending() == Ending::Returned, machine.leaked())),
                lasting,
            ]);
        }
    }

    fn lasting(&mut self) -> u64 {
        let maps = self.object.maps.values().iter();
        let maps = Vec::from_iter(
            maps.map(|it| self.machine.map(&it.name).map(|map| digest(map.entries()))),
        );
        let heap = self.machine.heap().map(|heap| {
            let read =
                |it: std::ops::Range<u64>| heap.read(it.start, (it.end - it.start) as usize).ok();
            Vec::from_iter(heap.backed().map(read))
        });
        digest((maps, heap))
    }
}
