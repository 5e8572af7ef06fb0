//! Gives LLVM each program alone, on as many threads as there are CPUs.

use std::cmp::Reverse;
use std::fmt;
use std::num::NonZero;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use kopsc_elf::Native;
use kopsc_jit_llvm::{Settings, Translated};
use kopsc_recognizer::{Choice, Idiom};
use kopsc_sfi::Confined;

use super::{CompileError, Options};

/// LLVM recurses deeply, and counts on the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

/// Is told how many programs LLVM has finished, and how many there are. The count starts anew if their
/// code is refused and made again. The default does nothing.
#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(usize, usize) + Send + Sync>);

impl Progress {
    /// The function is called by one thread at a time.
    pub fn new(show: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self(Arc::new(show))
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new(|_, _| {})
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}

/// What LLVM is kept from, once code that it made freely has been refused.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Restraint {
    pub small_frames: bool,
    pub is_pinned: bool,
}

pub(super) fn translate(
    programs: &[Confined],
    only: Option<usize>,
    options: &Options,
    Restraint { small_frames, is_pinned }: Restraint,
) -> Result<Translated, kopsc_jit_llvm::Error> {
    let merges_copies = options.einsn.choice(Idiom::Bulk) != Choice::Never;
    let (cpu, layouts) = (options.cpu, &options.layouts);
    let settings = Settings { cpu, layouts, small_frames, is_pinned, merges_copies };
    kopsc_jit_llvm::translate(programs, only, settings)
}

pub(super) fn emit_optimised(
    programs: &[Confined],
    options: &Options,
    restraint: Restraint,
) -> Result<Native, CompileError> {
    let (arch, count) = (options.cpu.arch(), programs.len());
    let Some(first) = programs.first() else { return Ok(Native { arch, ..Native::default() }) };
    // The largest go first, so that all threads end at about the same time.
    let mut order = Vec::from_iter(0..count);
    order.sort_by_key(|&place| Reverse(programs[place].lowered().code().insns().len()));
    let (sender, waiting) = mpsc::channel::<(usize, Result<Translated, _>)>();
    let (waiting, done) = (Mutex::new(waiting), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.recv().ok();
    let work = || {
        while let Some((place, translated)) = next() {
            let part = translated.and_then(|it| it.optimise()?.native());
            let Ok(mut done) = done.lock() else { return };
            done.push((place, part));
            (options.progress.0)(done.len(), count);
        }
    };
    (options.progress.0)(0, count);
    let jobs = options.jobs.or_else(|| thread::available_parallelism().ok());
    thread::scope(|scope| {
        for _ in 1..jobs.map_or(1, NonZero::get).min(count) {
            // The others do the work of a thread that cannot start.
            let _ = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        }
        // Only this thread can read the proofs.
        for place in order {
            let _ = sender.send((place, translate(programs, Some(place), options, restraint)));
        }
        drop(sender);
        work();
    });
    let mut done = done.into_inner().expect("a panic has ended the scope");
    done.sort_by_key(|&(place, _)| place);
    let parts = done.into_iter().map(|(_, part)| part).collect::<Result<_, _>>()?;
    Ok(Native::join(arch, parts, first.original().object()))
}
