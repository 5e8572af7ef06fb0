//! Tries batches of cases on every engine, on several threads.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;
use kopsc::Arch;

use super::case::Case;
use super::engines::{Compiler, Name, Symptom, Verdict};
use super::guest::Guest;
use super::join::needs_own_object;
use super::native::Runners;
use super::script::Script;
use super::subject::{Plant, Subject};
use super::tally::INTERPRETER;

/// The usual stack of a main thread, on which the compiler is used to running.
const STACK_BYTES: usize = 8 << 20;
/// Fewer scripts than this are not worth another guest's boot.
const FEWEST_SCRIPTS: usize = 500;

/// The engines of a hunt.
pub struct Field {
    /// For each native engine, every way to compile.
    pub compilers: Vec<Vec<Compiler>>,
    guests: Vec<Guest>,
    plant: Option<Plant>,
}

/// Who gave a verdict.
#[derive(Clone, Copy)]
pub enum Judge<'a> {
    Interpreter,
    Native(&'a Compiler),
    Jit(&'a Guest),
}

impl Judge<'_> {
    /// Its row of the summary.
    pub fn name(self) -> String {
        match self {
            Self::Interpreter => INTERPRETER.into(),
            Self::Native(compiler) => compiler.name().to_string(),
            Self::Jit(guest) => Name::Jit(guest.kernel.arch).to_string(),
        }
    }

    /// With all that is needed to repeat it.
    pub fn describe(self) -> String {
        if let Self::Native(compiler) = self { compiler.flags.clone() } else { self.name() }
    }
}

pub struct Batch<'a> {
    pub cases: Vec<Case>,
    pub compilers: Vec<&'a Compiler>,
    /// The most programs in one module.
    pub module_size: usize,
}

/// A case, and the verdicts on it so far.
pub struct Trial<'a> {
    pub case: Case,
    pub verdicts: Vec<(Judge<'a>, Verdict)>,
    /// What the guests are still to follow.
    script: Option<Script>,
}

pub struct Hunter<'a> {
    pub field: &'a Field,
    /// One for each thread.
    runners: Vec<Runners>,
}

impl Field {
    pub fn new(engines: &[Name], plant: Option<Plant>) -> Result<Self> {
        let mut field = Self { compilers: Vec::new(), guests: Vec::new(), plant };
        for &engine in engines {
            match engine {
                Name::Native(arch, level) => field.compilers.push(Compiler::all(arch, level)?),
                Name::Jit(arch) => field.guests.push(Guest::new(arch)?),
            }
        }
        Ok(field)
    }

    /// Does all but what needs a guest.
    fn try_batch<'a>(&'a self, runners: &mut Runners, batch: Batch<'a>) -> Result<Vec<Trial<'a>>> {
        let (mut trials, mut subjects) = (Vec::new(), Vec::new());
        for case in batch.cases {
            let subject = Subject::new(&case, self.plant.as_ref());
            let verdict = subject.as_ref().map_or_else(Clone::clone, |_| Verdict::Agrees);
            let mut trial =
                Trial { case, verdicts: vec![(Judge::Interpreter, verdict)], script: None };
            if let Ok(subject) = subject {
                self.offer(&subject, &mut trial);
                subjects.push((trials.len(), subject));
            }
            trials.push(trial);
        }
        let (lone, others): (Vec<_>, Vec<_>) =
            subjects.iter().partition(|it| needs_own_object(&it.1));
        let modules = lone.chunks(1).chain(others.chunks(batch.module_size));
        for module in modules.filter(|_| !batch.compilers.is_empty()) {
            let subjects = Vec::from_iter(module.iter().map(|(_, subject)| subject));
            let verdicts = runners.together(&subjects, &batch.compilers)?;
            for (&compiler, verdicts) in batch.compilers.iter().zip(verdicts) {
                for (&&(place, _), verdict) in module.iter().zip(verdicts) {
                    trials[place].verdicts.push((Judge::Native(compiler), verdict));
                }
            }
        }
        Ok(trials)
    }

    fn offer<'a>(&'a self, subject: &Subject, trial: &mut Trial<'a>) {
        match (!self.guests.is_empty()).then(|| Script::new(subject)) {
            Some(Err(verdict)) => {
                trial
                    .verdicts
                    .extend(self.guests.iter().map(|it| (Judge::Jit(it), verdict.clone())));
            }
            script => trial.script = script.and_then(Result::ok),
        }
    }

    /// A guest does not know whether a program's outcome may differ.
    fn confirm(&self, case: &Case, verdict: Verdict) -> Verdict {
        let Verdict::Fails(Symptom::Differs, detail) = verdict else { return verdict };
        Subject::new(case, self.plant.as_ref())
            .map_or_else(|it| it, |subject| subject.differs(detail))
    }
}

impl<'a> Hunter<'a> {
    pub fn new(field: &'a Field, threads: usize) -> Result<Self> {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let mut emulated = HashMap::new();
        for arch in field.compilers.iter().map(|all| all[0].options.cpu.arch()) {
            if Arch::HOST != Some(arch) && !emulated.contains_key(&arch) {
                emulated
                    .insert(arch, kopsc_runner::cross::build_in(profile, "kopsc-runner", arch)?);
            }
        }
        Ok(Self { field, runners: (0..threads).map(|_| Runners::new(&emulated)).collect() })
    }

    /// The trials of the batches that `make` makes of some items, in their order.
    pub fn try_all<T: Sync>(
        &mut self,
        items: &[T],
        make: impl Fn(&T) -> Result<Batch<'a>> + Sync,
    ) -> Result<Vec<Trial<'a>>> {
        let field = self.field;
        let mut trials =
            self.spread(items, |runners, item| field.try_batch(runners, make(item)?))?;
        for guest in &field.guests {
            let scripts = Vec::from_iter(trials.iter().filter_map(|trial| trial.script.as_ref()));
            let share = scripts.len().div_ceil(self.runners.len()).max(FEWEST_SCRIPTS);
            let shares = Vec::from_iter(scripts.chunks(share));
            let verdicts = self.spread(&shares, |_, scripts| guest.follow(scripts))?;
            for (trial, verdict) in trials.iter_mut().filter(|it| it.script.is_some()).zip(verdicts)
            {
                trial.verdicts.push((Judge::Jit(guest), field.confirm(&trial.case, verdict)));
            }
        }
        Ok(trials)
    }

    /// The verdicts of one judge, with each program in a module of its own.
    pub fn retry(&mut self, judge: Judge, cases: &[Case]) -> Result<Vec<Verdict>> {
        let (mut verdicts, mut scripts) = (Vec::new(), Vec::new());
        for case in cases {
            let verdict = match (Subject::new(case, self.field.plant.as_ref()), judge) {
                (Err(verdict), Judge::Interpreter) => verdict,
                (Err(_), _) => Verdict::Skipped("it does not pass the interpreter", String::new()),
                (Ok(_), Judge::Interpreter) => Verdict::Agrees,
                (Ok(subject), Judge::Native(it)) => self.runners[0].alone(&subject, it)?,
                (Ok(subject), Judge::Jit(_)) => {
                    let script = Script::new(&subject).map(|it| scripts.push((verdicts.len(), it)));
                    script.err().unwrap_or(Verdict::Agrees)
                }
            };
            verdicts.push(verdict);
        }
        if let Judge::Jit(guest) = judge {
            let found = guest.follow(&Vec::from_iter(scripts.iter().map(|(_, script)| script)))?;
            for (&(place, _), verdict) in scripts.iter().zip(found) {
                verdicts[place] = self.field.confirm(&cases[place], verdict);
            }
        }
        Ok(verdicts)
    }

    /// Joins what `work` makes of each item, in their order.
    fn spread<T: Sync, R: Send>(
        &mut self,
        items: &[T],
        work: impl Fn(&mut Runners, &T) -> Result<Vec<R>> + Sync,
    ) -> Result<Vec<R>> {
        let (next, work) = (&AtomicUsize::new(0), &work);
        let take = move |runners: &mut Runners| {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let own = places.map_while(|place| Some((place, items.get(place)?)));
            let done = own.map(|(place, item)| Ok((place, work(runners, item)?)));
            done.collect::<Result<Vec<_>>>()
                .inspect_err(|_| next.store(items.len(), Ordering::Relaxed))
        };
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for runners in &mut self.runners {
                let builder = thread::Builder::new().stack_size(STACK_BYTES);
                threads.push(builder.spawn_scoped(scope, move || take(runners))?);
            }
            let mut done = Vec::new();
            for thread in threads {
                done.extend(thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it))?);
            }
            done.sort_by_key(|&(place, _)| place);
            Ok(done.into_iter().flat_map(|(_, results)| results).collect())
        })
    }
}
