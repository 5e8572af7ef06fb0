//! What each back end takes for a large program, once it is verified.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use kopsc::{Cpu, Object, Options};

use super::shapes::Shape;
use super::{elf, ms};
use crate::engine::LEVELS;

const SIZE: usize = 100_000;
/// The most that `-O1` may take of the time of `-O2`.
const MAX_SHARE: f64 = 0.1;

/// Prints the times, and returns what is wrong with them.
pub fn compare<'a>(shapes: impl Iterator<Item = &'a Shape>, rounds: u32) -> Result<Vec<String>> {
    println!("{:20}{:>12}{:>12}{:>8}", format!("{SIZE} instructions"), "-O1 ms", "-O2 ms", "share");
    let mut misses = Vec::new();
    for shape in shapes {
        let object = Object::read(&elf::write(&shape.text(SIZE), 1)?.write()?)?;
        let verified = kopsc::verify(&object).map_err(|refusal| anyhow!("{refusal}"))?;
        let mut least = [Duration::MAX; 2];
        for (level, least) in LEVELS.into_iter().zip(&mut least) {
            for _ in 0..rounds {
                let start = Instant::now();
                kopsc::codegen(&verified, &Options::new(Cpu::default(), level))?;
                *least = start.elapsed().min(*least);
            }
        }
        let (name, [direct, optimised]) = (shape.name, least.map(ms));
        let share = direct / optimised;
        println!("{name:20}{direct:12.1}{optimised:12.1}{share:8.3}");
        misses.extend(
            (share >= MAX_SHARE)
                .then(|| format!("{name}: -O1 takes {share:.3} of the time of -O2")),
        );
    }
    Ok(misses)
}
