//! The checking interpreter. It runs any bytecode, verified or not, and stops at the first step
//! that would be unsafe in the kernel.

mod arguments;
mod call;
mod cancel;
mod fields;
mod frames;
mod heap;
mod leave;
mod loan;
mod memory;
mod provenance;
mod resident;
mod results;
mod script;
mod step;

use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use kopsc_elf::{Extern, KernelLink, Object, Program};
use kopsc_isa::{Code, ExternId, FuncId, IdVec, Insn, InsnId, MapId, Reg, RegSet};
use kopsc_platform::{Effect, Hook, ProgramType, helpers};
use kopsc_scenario::Scenario;

use self::fields::Context;
use self::frames::Caller;
use self::heap::Debt;
use self::memory::{Memory, Pointer};
use self::script::{Script, Turns};
use crate::{Ending, Error, Fault, Lacking, Machine, Region, Timed};

/// What a call leaves in a register that may not be read. It is no address.
const GARBAGE: u64 = 0x0bad_c0de_0bad_c0de;

/// The eleven registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(pub [u64; Reg::COUNT]);

impl Index<Reg> for Registers {
    type Output = u64;

    fn index(&self, reg: Reg) -> &u64 {
        &self.0[reg.index()]
    }
}

impl IndexMut<Reg> for Registers {
    fn index_mut(&mut self, reg: Reg) -> &mut u64 {
        &mut self.0[reg.index()]
    }
}

/// A program, decoded.
#[derive(Clone, Debug)]
struct Decoded {
    name: String,
    code: Code,
    hook: Hook,
    on_cancel: Option<FuncId>,
    on_exception: Option<FuncId>,
}

impl Decoded {
    fn new(program: &Program) -> Result<Self, Error> {
        let hook = program.hook.filter(|hook| hook.program_type != ProgramType::Ext);
        let hook = hook.ok_or_else(|| Lacking::Section(program.section.clone()))?;
        let code = program.code()?;
        let function = |start: Option<InsnId>| code.function_at(start?);
        let [on_cancel, on_exception] =
            [program.cancel_callback, program.exception_callback].map(function);
        Ok(Self { name: program.name.clone(), code, hook, on_cancel, on_exception })
    }

    fn has_tail_calls(&self) -> bool {
        self.code.insns().values().iter().any(|insn| {
            let &Insn::CallHelper(id) = insn else { return false };
            helpers::find(self.hook, id).is_some_and(|row| row.effect == Effect::TailCall)
        })
    }

    fn cancelled_verdict(&self) -> u64 {
        self.hook.cancelled_verdict().cast_unsigned().into()
    }
}

/// One program, ready to be interpreted.
#[derive(Clone, Debug)]
pub struct Interpreter {
    first: Decoded,
    /// Those that tail calls may enter.
    others: Vec<Decoded>,
    step_limit: u64,
    is_strict: bool,
    script: Script,
    target: String,
    externs: IdVec<ExternId, Extern>,
    /// The shape of the maps in each map of maps.
    inner_maps: IdVec<MapId, Option<MapId>>,
    kernel: KernelLink,
}

impl Interpreter {
    /// How many instructions one run may execute, unless it is given another limit.
    pub const STEP_LIMIT: u64 = 1 << 30;

    /// Decodes a program that needs nothing of the kernel but what a [`Machine`] has.
    pub fn new(program: &Program) -> Result<Self, Error> {
        Self::with_scenario(&Object::default(), program, &Scenario::default())
    }

    /// Decodes a program of any type, and those of the object that it may tail-call. Each run
    /// starts with the scenario's context and calls. Its packet and its maps are for the [`Machine`].
    pub fn with_scenario(
        object: &Object,
        program: &Program,
        scenario: &Scenario,
    ) -> Result<Self, Error> {
        let first = Decoded::new(program)?;
        let (hook, others) =
            (first.hook, if first.has_tail_calls() { &object.programs[..] } else { &[] });
        let others = others.iter().filter(|other| other.hook == program.hook);
        Ok(Self {
            first,
            others: others.filter_map(|other| Decoded::new(other).ok()).collect(),
            step_limit: Self::STEP_LIMIT,
            is_strict: false,
            script: Script::new(object, program, hook, scenario)?,
            target: program.target.clone(),
            externs: object.externs.clone(),
            inner_maps: object.maps.values().iter().map(|map| map.inner).collect(),
            kernel: object.kernel.clone(),
        })
    }

    /// Runs a rewriting of the program in its place.
    pub fn with_code(self, code: Code) -> Self {
        Self { first: Decoded { code, ..self.first }, ..self }
    }

    /// Makes two more things faults: to read a register that was not written, and to end while
    /// holding a reference, a record or a lock.
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Sets how many instructions one run may execute, besides those that the time limit allows one
    /// that can be cancelled.
    pub fn with_step_limit(self, step_limit: u64) -> Self {
        Self { step_limit, ..self }
    }

    /// Runs the program on the machine's packet, and returns all of `r0`.
    pub fn run(&self, machine: &mut Machine) -> Result<u64, Fault> {
        self.observe(machine, |_, _| {})
    }

    /// As [`Image::repeat`](crate::Image::repeat).
    pub fn repeat(&self, machine: &mut Machine, count: u32) -> Result<Timed, Fault> {
        let (start, mut runs, mut ending) = (Instant::now(), 0, Ending::Returned);
        loop {
            let result = self.run(machine)?;
            match machine.ending() {
                Ending::Skipped => return Ok(Timed { result, elapsed: Duration::ZERO, runs }),
                Ending::Returned => machine.watch.ending = ending,
                cancelled => ending = cancelled,
            }
            runs += 1;
            if runs >= count || machine.is_stopped(&self.first.name) {
                return Ok(Timed { result, elapsed: start.elapsed(), runs });
            }
        }
    }

    /// As [`run`](Self::run), and shows `observer` the registers before each instruction. It does
    /// not see the second slot of a wide load, nor the programs that tail calls enter.
    pub fn observe(
        &self,
        machine: &mut Machine,
        mut observer: impl FnMut(InsnId, &Registers),
    ) -> Result<u64, Fault> {
        let at = self.first.code.functions()[FuncId::ENTRY].start;
        machine.begin(self.first.hook).map_err(|lacking| Fault { at, kind: lacking.into() })?;
        if machine.framing.is_some() {
            self.script.apply(&mut machine.skb.fields.0);
        }
        if machine.is_stopped(&self.first.name) {
            machine.watch.ending = Ending::Skipped;
            return Ok(self.first.cancelled_verdict());
        }
        let mut run = Run::new(self, &self.first, machine).map_err(|kind| Fault { at, kind })?;
        run.complete(&mut observer)
    }

    /// For an observer: a register's bits as an address. It gives the kind of region, its number
    /// among those of the run, and the offset in it.
    pub fn as_address(bits: u64) -> Option<(Region, u32, i64)> {
        Pointer::of(bits).map(|Pointer { region, number, offset }| (region, number, offset))
    }

    fn steps_allowed(&self, machine: &Machine) -> u64 {
        self.step_limit.saturating_add(if machine.cancels { machine.watch.limit_ns() } else { 0 })
    }
}

/// The state of one run.
struct Run<'a> {
    settings: &'a Interpreter,
    program: &'a Decoded,
    /// Its place in the object, if branches are counted.
    place: Option<usize>,
    steps_left: u64,
    /// Where a program that this one has tail-called was stopped.
    callee_fault: Option<InsnId>,
    code: &'a Code,
    hook: Hook,
    machine: &'a mut Machine,
    regs: Registers,
    /// The registers that may be read. Only a strict run keeps it up.
    written: RegSet,
    memory: Memory,
    context: Context,
    turns: Turns<'a>,
    callers: Vec<Caller>,
    /// How often `may_goto` has fallen through in the current call.
    rounds: u64,
    /// The address of the spin lock that is held.
    lock: Option<u64>,
    has_heap: bool,
    /// The registers that hold pointers. Only a run with a heap keeps it up.
    pointers: RegSet,
    debts: Vec<Debt>,
    is_cancellable: bool,
    /// The time that the steps so far stand for.
    charged_ns: u64,
}

fn read(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn write(bytes: &mut [u8], value: u64) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}
