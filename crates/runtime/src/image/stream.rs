//! Times a program on many packets, so that the processor cannot learn one.

use std::time::{Duration, Instant};

use kopsc_platform::stub::MAX_STATE_BYTES;
use kopsc_scenario::Framing;

use super::Image;
use crate::{Error, Lacking, Machine, check_packet};

impl Image {
    /// Runs an XDP program once on each packet. The time includes copying them in.
    pub fn run_each(
        &self,
        program: &str,
        machine: &mut Machine,
        packets: &[Vec<u8>],
    ) -> Result<Duration, Error> {
        let (_, program) = self.program(program, machine)?;
        let hook = program.hook.filter(|&hook| Framing::of(hook) == Some(Framing::Xdp));
        machine
            .begin(hook.ok_or_else(|| Lacking::Model("a stream that is not for XDP".into()))?)?;
        let checked = packets.iter().try_for_each(|packet| check_packet(packet));
        checked.map_err(|why| Lacking::Model(format!("this packet: {why}")))?;
        let (context, mut state) =
            (machine.packet.context.address(), [0; MAX_STATE_BYTES as usize / 8]);
        self.machine.set(machine);
        self.faults.cover(|| {
            let start = Instant::now();
            for packet in packets {
                // SAFETY: the contract of `load`. This is the machine that the code was bound to, and
                // nothing else borrows it between two runs.
                unsafe {
                    (*self.machine.get()).packet.overwrite(packet);
                    self.follow(program, context, state.as_mut_ptr())?;
                }
            }
            Ok(start.elapsed())
        })
    }
}
