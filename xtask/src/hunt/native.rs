//! Compiles subjects, and compares their code with the interpreter. The code runs in other
//! processes, so that a crash is only one more failure.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use kopsc::{Arch, CompileError, Object, Verified};
use kopsc_elf::Native;
use kopsc_runner::{Job, Runner, digest};

use super::difference::describe;
use super::engines::{Compiler, Symptom, Verdict, caught};
use super::join::join;
use super::subject::Subject;

/// The processor time of one module's runs.
const SECONDS: u32 = 10;

/// The runners of one thread.
pub struct Runners(HashMap<Arch, Runner>);

impl Runners {
    /// `emulated` has the runner's command for each other architecture that is needed.
    pub fn new(emulated: &HashMap<Arch, PathBuf>) -> Self {
        let mut own = Command::new("/proc/self/exe");
        own.arg("hunt-runner");
        let own = Arch::HOST.map(|arch| (arch, Runner::new(own, SECONDS)));
        let others = emulated.iter().map(|(&arch, it)| (arch, Runner::emulated(arch, it, SECONDS)));
        Self(others.chain(own).map(|(arch, runner)| (arch, runner.quiet())).collect())
    }

    fn of(&mut self, native: &Native) -> &mut Runner {
        self.0.get_mut(&native.arch).expect("each architecture that is compiled for has one")
    }

    /// For each compiler, the verdict on each subject. They share a module, and only those that
    /// do not agree there are compiled alone.
    pub fn together(
        &mut self,
        subjects: &[&Subject],
        compilers: &[&Compiler],
    ) -> Result<Vec<Vec<Verdict>>> {
        let (object, members) = &join(subjects);
        let (verified, setup) = (verify(object), &subjects[0].setup);
        let expected = Vec::from_iter(subjects.iter().map(|subject| digest(&subject.expected)));
        let each = compilers.iter().map(|compiler| {
            let compiled = verified.as_ref().map_err(Clone::clone);
            let digests = match compiled.and_then(|verified| compile(verified, compiler)) {
                Ok(ref native) => {
                    let job =
                        Job { setup, object, native, layouts: &compiler.options.layouts, members };
                    self.of(native).digests(job)?.map_err(crash)
                }
                Err(verdict) => Err(verdict),
            };
            match digests {
                Ok(found) => {
                    self.recheck(subjects, compiler, |at| found.get(at) == Some(&expected[at]))
                }
                Err(verdict) => self.separate(subjects, compiler, verdict),
            }
        });
        each.collect()
    }

    fn recheck(
        &mut self,
        subjects: &[&Subject],
        compiler: &Compiler,
        agrees: impl Fn(usize) -> bool,
    ) -> Result<Vec<Verdict>> {
        let each = subjects.iter().enumerate().map(|(at, subject)| match agrees(at) {
            true => Ok(Verdict::Agrees),
            false => Ok(match self.alone(subject, compiler)? {
                Verdict::Agrees => in_company(subject.differs("its outcomes differ".into())),
                verdict => verdict,
            }),
        });
        each.collect()
    }

    /// The module as a whole got `verdict`. The first subject takes a failure that none has alone.
    fn separate(
        &mut self,
        subjects: &[&Subject],
        compiler: &Compiler,
        verdict: Verdict,
    ) -> Result<Vec<Verdict>> {
        let each = subjects.iter().map(|subject| self.alone(subject, compiler));
        let mut verdicts = each.collect::<Result<Vec<_>>>()?;
        let is_failure = |verdict: &Verdict| matches!(verdict, Verdict::Fails(..));
        if is_failure(&verdict) && !verdicts.iter().any(is_failure) {
            verdicts[0] = in_company(verdict);
        }
        Ok(verdicts)
    }

    pub fn alone(&mut self, subject: &Subject, compiler: &Compiler) -> Result<Verdict> {
        let (object, members) = &join(&[subject]);
        let native = &match verify(object).and_then(|verified| compile(&verified, compiler)) {
            Ok(native) => native,
            Err(verdict) => return Ok(verdict),
        };
        let (setup, layouts) = (&subject.setup, &compiler.options.layouts);
        let found =
            match self.of(native).outcomes(Job { setup, object, native, layouts, members })? {
                Ok(found) => found.concat(),
                Err(error) => return Ok(crash(error)),
            };
        Ok(match digest(&found) == digest(&subject.expected) {
            true => Verdict::Agrees,
            false => subject.differs(describe(found, &subject.expected)?),
        })
    }
}

fn crash(error: String) -> Verdict {
    Verdict::Fails(Symptom::Crashes, error)
}

fn in_company(verdict: Verdict) -> Verdict {
    let Verdict::Fails(_, detail) = verdict else { return verdict };
    Verdict::Fails(Symptom::InCompany, format!("in its batch's module, but not alone: {detail}"))
}

fn verify(object: &Object) -> Result<Verified<'_>, Verdict> {
    let refused =
        |refusal: kopsc::Refusal| Verdict::Skipped("it is unsupported", refusal.to_string());
    caught(|| kopsc::verify(object).map_err(refused))
}

fn compile(verified: &Verified, compiler: &Compiler) -> Result<Native, Verdict> {
    caught(|| match kopsc::codegen(verified, &compiler.options) {
        Ok(compiled) => Ok(compiled.native),
        Err(error @ (CompileError::Stack { .. } | CompileError::Unreleased { .. })) => {
            Err(Verdict::Skipped("it passes a limit", error.to_string()))
        }
        Err(error) => Err(Verdict::Fails(Symptom::Uncompiled, error.to_string())),
    })
}
