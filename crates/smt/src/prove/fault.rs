//! What a failed proof has to say.

use std::fmt;

use kopsc_isa::Reg;
use kopsc_platform::Cpu;
use kopsc_recognizer::EInsn;

use super::Emitter;

/// A case that was not proven.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The operation, in its registers.
    pub einsn: EInsn,
    /// Each of those, with its name on the machine.
    pub registers: Vec<(Reg, String)>,
    /// A processor that gets this code.
    pub cpu: Cpu,
    /// The emit.
    pub code: Vec<u8>,
    /// Its instructions.
    pub assembly: Vec<String>,
    /// What is wrong with it.
    pub fault: Fault,
}

impl Failure {
    pub(super) fn new(
        emitter: &Emitter,
        einsn: EInsn,
        cpu: Cpu,
        code: Vec<u8>,
        fault: Fault,
    ) -> Self {
        let named = einsn.reads().union(einsn.writes()).iter();
        let registers = named.map(|reg| (reg, emitter.name((emitter.register)(reg)))).collect();
        Self { einsn, registers, cpu, assembly: emitter.disassemble(&code), code, fault }
    }
}

/// Several lines, of which the last has no end.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registers = self.registers.iter().map(|(reg, name)| format!("%{reg} is {name}"));
        writeln!(f, "operation  {}", self.einsn)?;
        writeln!(f, "where      {}", registers.collect::<Vec<_>>().join(", "))?;
        writeln!(f, "cpu        {}", self.cpu.name())?;
        writeln!(f, "emit       {}", self.assembly.join("\n           "))?;
        if let Fault::Differs(Counterexample { inputs, .. }) = &self.fault {
            let inputs = inputs.iter().map(|(place, value)| format!("{place} = {value:#x}"));
            writeln!(f, "from       {}", inputs.collect::<Vec<_>>().join(", "))?;
        }
        write!(f, "fault      {}", self.fault)
    }
}

/// Why an emit was not proven. A place is a machine register, or an address such as `[x1+8]`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Fault {
    #[error("{0}")]
    Differs(Counterexample),
    #[error("the emit {0}, which is more than the proof sequence does")]
    ExtraAccess(Touch),
    #[error("the proof sequence {0} at once, and the emit does not")]
    LostAccess(Touch),
    #[error("the proof sequence {0}, which the operation does not declare")]
    Undeclared(Touch),
    #[error("the instruction at byte {offset} has no model, or the CPU lacks it")]
    Unmodelled { offset: usize },
    #[error("the descriptor promises an emit, and there is none")]
    NoEmit,
    #[error("the proof sequence is missing, or has an instruction with no model")]
    NoSequence,
    #[error("Z3 gave up at its limit of work")]
    Undecided,
}

/// Values for which an emit is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counterexample {
    /// What some places hold at the start. All others hold 0.
    pub inputs: Vec<(String, u64)>,
    /// A place that is wrong at the end.
    pub place: String,
    /// What it holds after the proof sequence.
    pub expected: u64,
    /// What it holds after the emit.
    pub actual: u64,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, expected, actual, .. } = self;
        write!(f, "the emit leaves {actual:#x} in {place}, and the proof sequence {expected:#x}")
    }
}

/// A load or a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Touch {
    pub place: String,
    pub bytes: u32,
    pub is_write: bool,
}

impl fmt::Display for Touch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.is_write { "writes" } else { "reads" };
        let plural = if self.bytes == 1 { "" } else { "s" };
        write!(f, "{verb} {} byte{plural} at {}", self.bytes, self.place)
    }
}
