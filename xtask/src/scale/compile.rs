//! What each back end takes for a large program.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use kopsc::Level;

use super::run::Kopsc;
use super::shapes::Shape;
use super::{ms, sized};
use crate::child;
use crate::engine::flag;

const SIZE: usize = 100_000;
/// The most that `-O1` may take of the time of `-O2`.
const MAX_SHARE: f64 = 0.1;
/// A compiler is ended after this, and counts with the time that it has taken.
const LIMIT: Duration = Duration::from_secs(20);

pub fn print_titles() {
    let title = format!("CPU ms at {SIZE}");
    println!("{title:20}{:>10}{:>10}{:>10}{:>8}", "check", "-O1", "-O2", "share");
}

/// The CPU time of one compilation, and whether it came to its end.
fn time(kopsc: &Kopsc, shape: &Shape, level: Level) -> Result<(Duration, bool)> {
    let mut command = Command::new(&kopsc.0);
    command.args([flag(level), "--emit=obj", "-o", "/dev/null"]).arg(sized(shape, SIZE));
    let done = child::run(&mut command, LIMIT)?;
    ensure!(done.status.is_none_or(|status| status.success()), "{command:?} fails");
    Ok((done.cpu, done.status.is_some()))
}

/// Prints a shape's times, each without that of reading and verifying, and returns what is wrong
/// with them.
pub fn compare(kopsc: &Kopsc, shape: &Shape, rounds: u32) -> Result<Option<String>> {
    let check = kopsc.check(&sized(shape, SIZE), rounds)?.0.cpu;
    let mut direct = Duration::MAX;
    for _ in 0..rounds {
        direct = direct.min(time(kopsc, shape, Level::Direct)?.0);
    }
    let (optimised, has_ended) = time(kopsc, shape, Level::Optimised)?;
    let [direct, optimised] = [direct, optimised].map(|whole| ms(whole.saturating_sub(check)));
    let (name, share, note) =
        (shape.name, direct / optimised, if has_ended { "" } else { " at most" });
    println!("{name:20}{:10.0}{direct:10.0}{optimised:10.0}{share:8.3}{note}", ms(check));
    Ok((share >= MAX_SHARE).then(|| format!("{name}: -O1 takes {share:.3} of the time of -O2")))
}
