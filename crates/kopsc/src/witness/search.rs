//! The search proposes witnesses, and the interpreter decides.

use std::ffi::{OsStr, OsString};

use kopsc_elf::Program;
use kopsc_isa::InsnId;
use kopsc_runtime::{Fault, FaultKind, Interpreter, Machine, Region};
use kopsc_scenario::Scenario;
use kopsc_smt::witness::{self, Candidate, Goal, Hazard};
use kopsc_verifier::ErrorCode;

use super::{Witness, shell};
use crate::{Object, ProgramReport, Verdict, printable_json};

/// Z3 could not be used.
pub type WitnessError = kopsc_smt::Error;

/// More than any path of the search takes.
const REPLAY_STEPS: u64 = 1 << 21;
/// Linux passes no argument longer than 128 KiB to a command.
const MAX_SCENARIO_BYTES: usize = 120 << 10;

/// Fails unless Z3, which [`find_witnesses`] needs, is installed.
pub fn ensure_solver() -> Result<(), WitnessError> {
    kopsc_smt::Solver::ensure_available()
}

/// Looks for a witness to each error of each rejected program. `reports` are the object's own, and
/// `arguments` are those with which `kopsc run` reads the same object.
pub fn find_witnesses(
    object: &Object,
    reports: &mut [ProgramReport],
    arguments: &[OsString],
) -> Result<(), WitnessError> {
    let pairs = object.programs.iter().zip(reports);
    for (program, report) in pairs.filter(|(_, report)| report.verdict == Verdict::Rejected) {
        for diagnostic in &mut report.diagnostics {
            let mut codes = ErrorCode::ALL.iter().copied();
            let code = codes.find(|code| code.to_string() == diagnostic.code);
            if let Some(code) = code.filter(|code| !code.is_unsupported()) {
                let case = Case { object, program, code, at: InsnId(diagnostic.location.insn) };
                diagnostic.witness = case.find(arguments)?;
                diagnostic.is_searched = true;
            }
        }
    }
    Ok(())
}

/// One reported fault.
struct Case<'a> {
    object: &'a Object,
    program: &'a Program,
    code: ErrorCode,
    at: InsnId,
}

impl Case<'_> {
    fn find(&self, arguments: &[OsString]) -> Result<Option<Witness>, WitnessError> {
        let goal = Goal { at: self.at, hazards: hazards(self.code) };
        if goal.hazards.is_empty() || self.object.fit_to_run().is_err() {
            return Ok(None);
        }
        witness::search(self.object, self.program, goal, |Candidate { scenario, assumptions }| {
            // What is replayed is what the command will read.
            let text = printable_json(&scenario.to_string());
            let scenario =
                Scenario::parse(&text).ok().filter(|_| text.len() <= MAX_SCENARIO_BYTES)?;
            let fault = self.replay(&scenario)?;
            (fault.at == self.at && is_of(self.code, &fault.kind)).then(|| Witness {
                confirmed: true,
                packet: scenario.packet.as_ref().map(ToString::to_string).unwrap_or_default(),
                fault: fault.kind.to_string(),
                command: self.command(arguments, &text),
                scenario,
                assumptions,
            })
        })
    }

    fn replay(&self, scenario: &Scenario) -> Option<Fault> {
        let mut machine = Machine::new(self.object).ok()?;
        machine.on_trace(|_| {});
        machine.fill_maps(scenario).ok()?;
        if let Some(packet) = &scenario.packet {
            machine.set_packet(&packet.0).ok()?;
        }
        let interpreter = Interpreter::with_scenario(self.object, self.program, scenario).ok()?;
        interpreter.strict().with_step_limit(REPLAY_STEPS).run(&mut machine).err()
    }

    fn command(&self, arguments: &[OsString], scenario: &str) -> String {
        let program = format!("--program={}", self.program.name);
        let rest = ["-O0", &program, "--scenario-text", scenario].map(OsStr::new);
        let words = arguments.iter().map(OsString::as_os_str).chain(rest).map(shell::quote);
        format!("kopsc run {}", words.collect::<Vec<_>>().join(" "))
    }
}

/// What a run can do to show an error of this code.
fn hazards(code: ErrorCode) -> &'static [Hazard] {
    use ErrorCode::*;
    match code {
        PacketBounds | ValueBounds | StackBounds => &[Hazard::Bounds],
        ContextAccess | Forbidden | KernelAccess => &[Hazard::Forbidden],
        Atomic => &[Hazard::Misaligned, Hazard::Forbidden],
        Managed => &[Hazard::Managed, Hazard::Forbidden],
        MaybeNull => &[Hazard::Null],
        NotAPointer => &[Hazard::Wild, Hazard::Forbidden],
        Stale => &[Hazard::Stale, Hazard::Argument],
        Unset => &[Hazard::Unset],
        Argument => &[Hazard::Argument, Hazard::Bounds],
        Leak => &[Hazard::Leak],
        Lock | NotHeld => &[Hazard::Argument],
        _ => &[],
    }
}

/// Whether the interpreter's fault is the one that the code describes.
fn is_of(code: ErrorCode, fault: &FaultKind) -> bool {
    use {ErrorCode as C, FaultKind as F, Region as R};
    match *fault {
        F::OutOfBounds { region, .. } => match region {
            // A size that is too large is an error of that argument.
            _ if code == C::Argument => true,
            R::Packet => code == C::PacketBounds,
            R::Stack => code == C::StackBounds,
            _ => code == C::ValueBounds,
        },
        F::Forbidden(region) => match region {
            _ if code == C::Atomic => true,
            R::Context | R::Socket => matches!(code, C::ContextAccess | C::NotAPointer),
            R::Kernel => matches!(code, C::KernelAccess | C::NotAPointer),
            R::Map | R::Function => code == C::NotAPointer,
            _ => matches!(code, C::Forbidden | C::Managed),
        },
        F::WildPointer(address) => {
            code == C::NotAPointer
                || code == C::MaybeNull && address.cast_signed().unsigned_abs() <= 1 << 32
        }
        F::BadArgument { .. } => {
            matches!(code, C::Argument | C::MaybeNull | C::Stale | C::Lock | C::NotHeld)
        }
        F::Stale(_) => code == C::Stale,
        F::Misaligned => code == C::Atomic,
        F::Managed(_) => code == C::Managed,
        F::Unset(_) => code == C::Unset,
        F::Leaked(_) => code == C::Leak,
        F::Deadlock => code == C::Lock,
        _ => false,
    }
}
