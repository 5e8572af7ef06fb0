//! Takes a profile on other inputs than the one that is timed.

use anyhow::{Result, ensure};
use kopsc::{BranchProfile, Object};
use kopsc_runtime::{BranchCounter, Interpreter, Machine};
use kopsc_scenario::Scenario;

const VARIANTS: usize = 16;
/// A variant may do this many times more or less work than the timed input.
const LATITUDE: f64 = 1.5;
/// How many interpreted instructions the search for one variant may take.
const BUDGET: u64 = 4_000_000;

/// Of one run on each packet, on a machine that is ready for them.
pub fn profile(
    object: &Object,
    mut machine: Machine,
    packets: &[Vec<u8>],
) -> Result<BranchProfile> {
    let interpreter =
        Interpreter::with_scenario(object, &object.programs[0], &Scenario::default())?;
    machine.branches = Some(BranchCounter::default());
    for packet in packets {
        machine.set_packet(packet)?;
        interpreter.run(&mut machine)?;
    }
    Ok(BranchProfile::new(object, &machine.branches.unwrap_or_default()))
}

/// Packets like this one, in which every stretch of bytes is random that can be without the program
/// giving another action or doing much more or less. So lengths and types stay, and data does not.
pub fn variants(object: &Object, packet: &[u8]) -> Result<Vec<Vec<u8>>> {
    let interpreter =
        Interpreter::with_scenario(object, &object.programs[0], &Scenario::default())?;
    let mut machine = Machine::new(object)?;
    let mut run = |packet: &[u8]| {
        let mut steps = 0_u64;
        machine.set_packet(packet)?;
        let action = interpreter.observe(&mut machine, |_, _| steps += 1)? as u32;
        anyhow::Ok((action, steps))
    };
    let (action, steps) = run(packet)?;
    let (mut random, mut variants) = (fastrand::Rng::with_seed(0), Vec::new());
    for _ in 0..VARIANTS {
        let (mut variant, mut spent) = (packet.to_vec(), 0);
        let mut stretches = std::collections::VecDeque::from_iter(Some(0..packet.len()));
        while let Some(stretch) = stretches.pop_front().filter(|_| spent < BUDGET) {
            let mut tried = variant.clone();
            random.fill(&mut tried[stretch.clone()]);
            let (own_action, own_steps) = run(&tried)?;
            let ratio = own_steps as f64 / steps as f64;
            spent += own_steps;
            if own_action == action && (1.0 / LATITUDE..=LATITUDE).contains(&ratio) {
                variant = tried;
            } else if stretch.len() > 1 {
                let middle = stretch.start.midpoint(stretch.end);
                stretches.extend([stretch.start..middle, middle..stretch.end]);
            }
        }
        ensure!(variant != packet, "no other input is like its own, so it can get no profile");
        variants.push(variant);
    }
    Ok(variants)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_keeps_only_the_bytes_that_steer_the_program() {
        let text = "ldxw %r2, [%r1+0]; ldxw %r3, [%r1+4]; mov %r0, 0; add %r2, 20; jgt %r2, %r3, +1
                    ldxb %r0, [%r2-1]; exit";
        let object = Object::from_text("action.s", &text.replace(';', "\n")).unwrap();
        for variant in variants(&object, &[2; 64]).unwrap() {
            assert_eq!(variant[19], 2);
            assert!(variant.iter().filter(|&&byte| byte == 2).count() < 6, "{variant:?}");
        }
    }
}
