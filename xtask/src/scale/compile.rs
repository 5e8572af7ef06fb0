//! What each back end takes for ever larger programs, and for a real object.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use kopsc::Level;

use super::run::Kopsc;
use super::shapes::Shape;
use super::{MAX_GROWTH, ms, sized};
use crate::child::{self, Finished};
use crate::engine::{LEVELS, flag};
use crate::host;

const SIZES: [usize; 3] = [1_000, 10_000, 100_000];
/// The most that `-O1` may take of the time of `-O2`, at the last size.
const MAX_SHARE: f64 = 0.1;
/// For a real object: the most that `-O1` may take, and that `-O2` may of the time of `opt` and `llc`.
const MAX_DIRECT: Duration = Duration::from_secs(1);
const MAX_OVER_LLVM: f64 = 2.0;
const LIMIT: Duration = Duration::from_secs(300);
/// A longer run is not repeated.
const LONG: Duration = Duration::from_secs(5);

/// The fastest of some runs.
fn least(command: &mut Command, rounds: u32) -> Result<Finished> {
    let mut runs: Vec<Finished> = Vec::new();
    while runs.len() < rounds as usize && runs.iter().all(|run| run.cpu < LONG) {
        let done = child::run(command, LIMIT)?;
        ensure!(
            done.status.is_some_and(|status| status.success()),
            "{command:?} fails or does not end"
        );
        runs.push(done);
    }
    Ok(runs.into_iter().min_by_key(|run| run.wall).expect("there is a round"))
}

fn compiler(kopsc: &Kopsc, object: &Path, level: Level) -> Command {
    let mut command = Command::new(&kopsc.0);
    command.arg(flag(level)).arg(object);
    command
}

pub fn print_titles() {
    let sizes = String::from_iter(SIZES.map(|size| format!("{size:>10}")));
    println!("{:20}{sizes}{:>14}{:>8}", "CPU ms", "worst growth", "share");
}

/// Prints a shape's times, and returns what is wrong with them. The share is without reading and verifying.
pub fn grow(kopsc: &Kopsc, shape: &Shape, rounds: u32) -> Result<Vec<String>> {
    let check = ms(kopsc.check(&sized(shape, SIZES[2]), rounds)?.0.cpu);
    let (name, mut misses, mut direct) = (shape.name, Vec::new(), None);
    for level in LEVELS {
        let time = |size| {
            let mut command = compiler(kopsc, &sized(shape, size), level);
            least(command.args(["--emit=obj", "-o", "/dev/null"]), rounds).map(|run| ms(run.cpu))
        };
        let times = SIZES.into_iter().map(time).collect::<Result<Vec<_>>>()?;
        let growth = times.windows(2).map(|pair| pair[1] / pair[0]).fold(0.0, f64::max);
        let share = direct.replace(times[2] - check).map(|direct| direct / (times[2] - check));
        let (title, cells) =
            (format!("{name} {}", flag(level)), times.iter().map(|it| format!("{it:10.0}")));
        let last = share.map_or(String::new(), |share| format!("{share:8.3}"));
        println!("{title:20}{}{growth:14.1}{last}", String::from_iter(cells));
        misses.extend(
            (growth > MAX_GROWTH).then(|| format!("{title}: time grows {growth:.1} times")),
        );
        let share = share.filter(|&share| share >= MAX_SHARE);
        misses
            .extend(share.map(|share| format!("{name}: -O1 takes {share:.3} of the time of -O2")));
    }
    Ok(misses)
}

/// Prints the wall times for a module of an object, and returns what is wrong with them. LLVM's own
/// tools get the IR that `-O2` has already optimised, which is less work than it had.
pub fn beside_llvm(kopsc: &Kopsc, object: &Path, rounds: u32) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let [module, ir, bitcode] =
        ["module.ko", "ir.ll", "ir.bc"].map(|name| folder.path().join(name));
    let wall = |command: &mut Command| least(command, rounds).map(|run| run.wall);
    let [direct, optimised] =
        LEVELS.map(|level| wall(compiler(kopsc, object, level).arg("-o").arg(&module)));
    host::output(
        compiler(kopsc, object, Level::Optimised).args(["--emit=llvm-ir", "-o"]).arg(&ir),
    )?;
    let [opt, llc] =
        ["opt-19", "llc-19"].map(|tool| host::program(tool, "llvm-19").map(Command::new));
    let llvm = wall(opt?.arg("-O2").arg(&ir).arg("-o").arg(&bitcode))?
        + wall(llc?.args(["-O2", "-filetype=obj", "-o", "/dev/null"]).arg(&bitcode))?;
    let (direct, optimised) = (direct?, optimised?);
    let ratio = optimised.div_duration_f64(llvm);
    println!(
        "-O1 {direct:.2?}, -O2 {optimised:.2?}, opt and llc {llvm:.2?}: -O2 takes {ratio:.2} of their time"
    );
    let misses = [
        (direct >= MAX_DIRECT).then(|| format!("-O1 takes {direct:.2?}")),
        (ratio > MAX_OVER_LLVM).then(|| format!("-O2 takes {ratio:.2} times what LLVM's tools do")),
    ];
    Ok(misses.into_iter().flatten().collect())
}
