//! Gives LLVM each program alone, on as many threads as there are CPUs.

use std::cmp::Reverse;
use std::num::NonZero;
use std::sync::{Mutex, mpsc};
use std::thread;

use kopsc_elf::Native;
use kopsc_jit_llvm::{Settings, Translated};
use kopsc_recognizer::{Choice, Idiom};
use kopsc_sfi::Confined;

use super::{CompileError, Emit, Options, Restraint};

/// LLVM recurses deeply, and counts on the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

fn translate(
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

pub(super) fn emit(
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

/// LLVM's own text of all the programs: their IR, or else their assembly.
pub(super) fn text(
    programs: &[Confined],
    options: &Options,
    restraint: Restraint,
    emit: Emit,
) -> Result<String, CompileError> {
    let whole = translate(programs, None, options, restraint)?.optimise()?;
    Ok(if emit == Emit::LlvmIr { whole.llvm_ir() } else { whole.assembly()? })
}

/// The version of the LLVM that `-O2` uses, such as `19.1.7`, or why there is none.
pub fn llvm_version() -> Result<String, CompileError> {
    Ok(kopsc_jit_llvm::version()?)
}
