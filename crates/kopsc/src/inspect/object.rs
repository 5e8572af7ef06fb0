//! Dumps an object, by compiling as much of it as can be compiled.

use std::time::Duration;

use kopsc_elf::{Native, Program};
use kopsc_sfi::Confined;
use kopsc_verifier::Finding;

use super::record::Recorder;
use super::{Dump, InspectError};
use crate::compile::{check_alignment, check_unwinding, generate};
use crate::{Arch, CompileError, Object, Options, ProgramReport, Verdict};

impl Dump {
    /// Verifies and compiles an object. A program that is refused still has its source and bytecode,
    /// and one that is safe but cannot be compiled has its idioms too.
    pub fn of_object(object: &Object, options: &Options) -> Result<Self, InspectError> {
        let has_slots = object.maps.values().iter().any(|map| !map.entries.is_empty());
        let whole = (has_slots && options.direct_tail_calls).then(|| crate::verify(object).ok());
        let linked = whole.flatten().and_then(|verified| verified.with_direct_calls());
        let linked = linked.map(|linked| Self::of_programs(&linked, options)).transpose()?;
        match linked.filter(|dump| dump.programs.iter().all(|it| it.no_code.is_none())) {
            Some(dump) => Ok(dump),
            None => Self::of_programs(object, options),
        }
    }

    fn of_programs(object: &Object, options: &Options) -> Result<Self, InspectError> {
        let verify = |program| kopsc_verifier::verify(object, program);
        let proofs: Vec<_> = object.programs.iter().map(verify).collect();
        let mut recorder = Recorder::new(object, options);
        let (mut outcomes, mut compiled, mut indices) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (program, proof)) in object.programs.iter().zip(&proofs).enumerate() {
            match proof {
                Err(finding) => {
                    recorder.add_refused(program);
                    outcomes.push(refusal(program, finding));
                }
                Ok(proof) => {
                    let confined = options.confine(proof);
                    recorder.add_verified(&confined);
                    let obstacle = obstacle(&confined, options.cpu.arch());
                    if obstacle.is_none() {
                        compiled.push(confined);
                        indices.push(index);
                    }
                    outcomes.push((Verdict::Accepted, obstacle));
                }
            }
        }
        let native = match compiled.is_empty() {
            true => Ok(Native::default()),
            false => generate(&compiled, options).map(|code| code.native),
        };
        let native = match native {
            Err(error @ CompileError::Stack { .. }) => {
                indices.iter().for_each(|&index| outcomes[index].1 = Some(error.to_string()));
                Native::default()
            }
            native => native?,
        };
        recorder.add_code(&native, &indices);
        let mut dump = recorder.listing.annotate(options.cpu.arch(), &native.text, &native.rodata);
        for (program, outcome) in dump.programs.iter_mut().zip(outcomes) {
            (program.verdict, program.no_code) = outcome;
        }
        Ok(dump)
    }
}

/// What keeps a safe program from being compiled.
fn obstacle(program: &Confined, arch: Arch) -> Option<String> {
    let proof = program.original();
    let misaligned = || check_alignment(program).err().filter(|_| arch == Arch::Aarch64);
    (kopsc_lower::check_native(proof).err().map(|finding| finding.message))
        .or_else(|| proof.object().fit_to_run().err().map(|unfit| unfit.to_string()))
        .or_else(|| check_unwinding(program).err().map(|error| error.to_string()))
        .or_else(|| misaligned().map(|error| error.to_string()))
}

fn refusal(program: &Program, finding: &Finding) -> (Verdict, Option<String>) {
    let report = ProgramReport::new(program, [finding.clone()], Duration::ZERO);
    let reason = report
        .diagnostics
        .first()
        .map(|cause| format!("{}: {} ({})", cause.location.place(), cause.message, cause.code));
    (report.verdict, reason)
}
