//! Memory that no program may change.

use anyhow::{Result, ensure};
use kopsc_runtime::Machine;

const BYTE: u8 = 0xc5;
/// An instruction's offset reaches half as far from the middle.
const SIZE: usize = 1 << 16;
static PATTERN: [u8; SIZE] = [BYTE; SIZE];

/// How many there are: in the process's own heap, on its stack, and on both sides of the guards.
pub const CANARIES: usize = 4;

/// It lies on the stack.
pub(crate) struct Canaries {
    allocated: Vec<u8>,
    stack: [u8; SIZE],
}

impl Canaries {
    /// Also plants those around the machine's heap.
    pub fn plant(machine: &mut Machine) -> Result<Self> {
        surroundings(machine)?.into_iter().for_each(|bytes| bytes.fill(BYTE));
        Ok(Self { allocated: PATTERN.into(), stack: PATTERN })
    }

    /// The address of the middle of each.
    pub fn addresses(&self, machine: &mut Machine) -> Result<Vec<u64>> {
        let middle = |bytes: &[u8]| (bytes.as_ptr().expose_provenance() + bytes.len() / 2) as u64;
        let around = surroundings(machine)?.into_iter().map(|bytes| middle(bytes));
        Ok([middle(&self.allocated), middle(&self.stack)].into_iter().chain(around).collect())
    }

    pub fn check(&self, machine: &mut Machine) -> Result<()> {
        let is_whole = |bytes: &[u8]| {
            std::hint::black_box(bytes).chunks(SIZE).all(|part| *part == PATTERN[..part.len()])
        };
        ensure!(is_whole(&self.allocated), "the canary among the process's allocations is dead");
        ensure!(is_whole(&self.stack), "the canary on the stack is dead");
        for (bytes, side) in surroundings(machine)?.into_iter().zip(["below", "above"]) {
            ensure!(is_whole(bytes), "the canary {side} the heap is dead");
        }
        Ok(())
    }
}

fn surroundings(machine: &mut Machine) -> Result<Vec<&mut [u8]>> {
    let both = machine.heap_mut().map(|heap| heap.surroundings()).transpose()?;
    Ok(both.into_iter().flatten().collect())
}
