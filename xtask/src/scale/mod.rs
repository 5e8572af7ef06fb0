//! `cargo xtask scale`: how the cost of `kopsc check` grows with a program's size, and what it
//! costs to compile a large one. docs/benchmarks.md has the method.

mod compile;
mod elf;
mod excess;
mod run;
mod shapes;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kopsc::printable;

use self::excess::{EXCESSES, Excess};
use self::run::{Cost, Kopsc, Outcome};
use self::shapes::{SHAPES, Shape};
use crate::host;

const SIZES: [usize; 4] = [1_000, 10_000, 100_000, 1_000_000];
/// What ten times the instructions may cost, in time and in memory.
const MAX_GROWTH: f64 = 15.0;

const SMALL: &str = "small";
const SMALL_SIZE: usize = 100;
const SMALL_ROUNDS: u32 = 21;
const MAX_SMALL_TIME: Duration = Duration::from_millis(10);
const MANY: &str = "many";
const MANY_OBJECTS: usize = 1000;
/// The most memory that checking them all on two threads may take, in that of one.
const MAX_OVER_ONE: f64 = 3.0;
const MAX_REFUSAL_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take only the inputs whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,

    /// The most instructions of a shape
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(10_000..))]
    up_to: u32,

    /// How often to check each input; the least cost counts
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// The command to measure [default: this workspace's]
    #[arg(long, value_name = "FILE")]
    kopsc: Option<PathBuf>,

    /// Time this object as the small one [default: a generated one]
    #[arg(long, value_name = "FILE")]
    small: Option<PathBuf>,

    /// Time both back ends on each shape instead
    #[arg(long, conflicts_with_all = ["small", "write_only", "up_to"])]
    compile: bool,

    /// Time both back ends on this object instead, beside LLVM's `opt` and `llc`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["small", "write_only", "up_to", "compile", "filter"])]
    object: Option<PathBuf>,

    /// Only write the inputs into target/scale
    #[arg(long)]
    write_only: bool,
}

impl Args {
    fn takes(&self, name: &str) -> bool {
        name.contains(&self.filter)
    }

    fn shapes(&self) -> impl Iterator<Item = &Shape> {
        SHAPES.iter().filter(|shape| self.takes(shape.name))
    }

    fn sizes(&self) -> impl Iterator<Item = usize> {
        SIZES.into_iter().filter(|&size| size <= self.up_to as usize)
    }

    fn excesses(&self) -> impl Iterator<Item = &Excess> {
        EXCESSES.iter().filter(|excess| self.takes(excess.name))
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let is_any = args.takes(SMALL)
        || args.takes(MANY)
        || args.shapes().count() + args.excesses().count() > 0;
    ensure!(is_any, "no input's name contains `{}`", printable(&args.filter));
    if args.write_only {
        write_inputs(args)?;
        return Ok(ExitCode::SUCCESS);
    }
    let kopsc = Kopsc(args.kopsc.clone().map_or_else(host::build_kopsc, Ok)?);
    if let Some(object) = &args.object {
        return Ok(conclude(&compile::beside_llvm(&kopsc, object, args.rounds)?));
    }
    // A child's peak memory starts at its parent's, so this process must stay small.
    let mut writer = Command::new(std::env::current_exe()?);
    writer.args(["scale", "--write-only", &format!("--filter={}", args.filter)]);
    host::output(writer.arg(format!("--up-to={}", args.up_to)))?;

    let mut misses = Vec::new();
    if args.compile {
        compile::print_titles();
        for shape in args.shapes() {
            misses.extend(compile::grow(&kopsc, shape, args.rounds)?);
        }
        return Ok(conclude(&misses));
    }
    for shape in args.shapes() {
        misses.extend(grow(&kopsc, shape, args)?);
    }
    if args.takes(SMALL) {
        misses.extend(start_up(&kopsc, &args.small.clone().unwrap_or_else(|| input(SMALL)))?);
    }
    if args.takes(MANY) {
        misses.extend(check_many(&kopsc)?);
    }
    for excess in args.excesses() {
        misses.extend(refuse(&kopsc, excess, args)?);
    }
    Ok(conclude(&misses))
}

fn conclude(misses: &[String]) -> ExitCode {
    println!();
    misses.iter().for_each(|miss| println!("FAILED {}", printable(miss)));
    println!("{} failed", misses.len());
    if misses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn input(name: &str) -> PathBuf {
    host::target_dir().join(format!("scale/{name}.o"))
}

fn sized(shape: &Shape, size: usize) -> PathBuf {
    input(&format!("{}-{size}", shape.name))
}

fn write_inputs(args: &Args) -> Result<()> {
    let folder = host::target_dir().join("scale");
    fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
    let write = |path: PathBuf, text: String| {
        fs::write(&path, elf::write(&text, 1)?.write()?).with_context(|| path.display().to_string())
    };
    write(input(SMALL), shapes::LOOKUPS.text(SMALL_SIZE))?;
    write(input(MANY), shapes::LOOKUPS.text(SIZES[1]))?;
    for shape in args.shapes() {
        args.sizes().try_for_each(|size| write(sized(shape, size), shape.text(size)))?;
    }
    args.excesses().try_for_each(|excess| (excess.write)(&input(excess.name)).context(excess.name))
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Prints a shape's costs, and returns what is wrong with them.
fn grow(kopsc: &Kopsc, shape: &Shape, args: &Args) -> Result<Vec<String>> {
    let name = shape.name;
    println!("{name:16}{:>12}{:>8}{:>12}{:>8}", "CPU ms", "growth", "peak MiB", "growth");
    let (mut misses, mut last) = (Vec::new(), None::<Cost>);
    for size in args.sizes() {
        let (cost, outcome) = kopsc.check(&sized(shape, size), args.rounds)?;
        let growth = last.replace(cost).map(|last| cost.over(last));
        let [time, memory] =
            growth.map_or(["-"; 2].map(String::from), |g| g.map(|g| format!("{g:.1}")));
        println!("{size:16}{:12.1}{time:>8}{:12.1}{memory:>8}", ms(cost.cpu), cost.mebibytes());
        if outcome != Outcome::Accepted {
            misses.push(format!("{name} at {size}: {outcome}"));
            break;
        }
        misses.extend(growth.and_then(too_steep).map(|miss| format!("{name} at {size}: {miss}")));
    }
    println!();
    Ok(misses)
}

fn too_steep([time, memory]: [f64; 2]) -> Option<String> {
    let is_steep = time.max(memory) > MAX_GROWTH;
    is_steep.then(|| format!("time grows {time:.1} times, and memory {memory:.1} times"))
}

fn start_up(kopsc: &Kopsc, object: &Path) -> Result<Option<String>> {
    let (cost, outcome) = kopsc.check(object, SMALL_ROUNDS)?;
    let (wall, cpu, peak) = (ms(cost.wall), ms(cost.cpu), cost.mebibytes());
    println!(
        "A small object, as a whole process: {wall:.1} ms, {cpu:.1} ms of CPU, {peak:.1} MiB\n"
    );
    Ok(if outcome != Outcome::Accepted {
        Some(format!("{SMALL}: {outcome}"))
    } else {
        (cost.wall >= MAX_SMALL_TIME).then(|| format!("{SMALL}: not under {MAX_SMALL_TIME:?}"))
    })
}

fn check_many(kopsc: &Kopsc) -> Result<Option<String>> {
    let folder = tempfile::tempdir_in(host::target_dir())?;
    let link = |number| fs::hard_link(input(MANY), folder.path().join(format!("{number}.o")));
    (0..MANY_OBJECTS).try_for_each(link)?;
    let ((one, _), (all, outcome)) =
        (kopsc.check(&input(MANY), 1)?, kopsc.check(folder.path(), 1)?);
    let (one, all) = (one.mebibytes(), all.mebibytes());
    println!("{MANY_OBJECTS} objects take {all:.1} MiB, and one of them {one:.1} MiB\n");
    Ok(match outcome {
        Outcome::Accepted => (all > MAX_OVER_ONE * one).then(|| format!("{MANY}: too much memory")),
        outcome => Some(format!("{MANY}: {outcome}")),
    })
}

fn refuse(kopsc: &Kopsc, excess: &Excess, args: &Args) -> Result<Option<String>> {
    let (name, words) = (excess.name, (excess.words)());
    let (cost, outcome) = kopsc.check(&input(name), args.rounds)?;
    let (cpu, peak, said) = (ms(cost.cpu), cost.mebibytes(), outcome.to_string());
    println!("{name:16}{cpu:9.1} ms{peak:8.1} MiB  {}", printable(&said));
    Ok(match outcome {
        Outcome::Refused(message) if message.replace(',', "").contains(&words) => {
            let is_slow = cost.cpu > MAX_REFUSAL_TIME;
            is_slow.then(|| format!("{name}: not refused within {MAX_REFUSAL_TIME:?}"))
        }
        _ => Some(format!("{name}: no refusal that says `{words}`")),
    })
}

#[cfg(test)]
mod tests {
    use super::too_steep;

    #[test]
    fn either_cost_can_fail_a_step() {
        assert_eq!(too_steep([15.0, 15.0]), None);
        assert!(too_steep([15.1, 1.0]).is_some());
        assert!(too_steep([1.0, 15.1]).is_some());
    }
}
