//! Makes packets that reach much of a program. The same program always gets the same ones.
//!
//! A packet that takes a branch in a new way is kept, and changed further. Where a branch has gone
//! only one way and one of its operands is found in the packet, the other is put in its place.

use std::collections::{HashMap, HashSet, VecDeque};

use fastrand::Rng;
use kopsc_isa::{Code, Insn, InsnId, Operand, eval};
use kopsc_runtime::{MAX_PACKET, MIN_PACKET, Registers};

/// The most places in a packet at which one operand is replaced.
const MAX_PLACES: usize = 2;

pub(super) struct Packets {
    random: Rng,
    kept: Vec<Vec<u8>>,
    aimed: VecDeque<Vec<u8>>,
    /// The ways that branches have taken.
    ways: HashSet<(InsnId, bool)>,
    /// The first operands of each branch in the run at hand.
    operands: HashMap<InsnId, [u64; 2]>,
    is_new: bool,
}

impl Packets {
    pub fn new() -> Self {
        let (kept, aimed, ways, operands, is_new) = Default::default();
        Self { random: Rng::with_seed(1), kept, aimed, ways, operands, is_new }
    }

    pub fn next(&mut self) -> Vec<u8> {
        let random = &mut self.random;
        if let Some(packet) = (random.u32(..4) != 0).then(|| self.aimed.pop_front()).flatten() {
            return packet;
        }
        if self.kept.is_empty() || random.u32(..3) == 0 {
            let lengths =
                [random.usize(MIN_PACKET..100), random.usize(100..MAX_PACKET), MAX_PACKET];
            let (length, is_plain) = (lengths[random.usize(..3)], random.u32(..4) != 0);
            return (0..length)
                .map(|_| if is_plain { random.u8(..) } else { edgy(random) })
                .collect();
        }
        // Later packets have got further.
        let back = random.usize(..self.kept.len()).min(random.usize(..self.kept.len()));
        let mut packet = self.kept[self.kept.len() - 1 - back].clone();
        for _ in 0..1 << random.u32(..7) {
            let reach = packet.len().min(64 << random.u32(..7));
            packet[random.usize(..reach)] = edgy(random);
        }
        packet
    }

    /// Notes an instruction of the run at hand.
    pub fn see(&mut self, code: &Code, at: InsnId, registers: &Registers) {
        let Insn::Branch { cond, width, lhs, rhs, .. } = code[at] else { return };
        let second = match rhs {
            Operand::Reg(reg) => registers[reg],
            Operand::Imm(imm) => i64::from(imm) as u64,
        };
        let [a, b] = [registers[lhs], second].map(|value| width.size().truncate(value));
        self.is_new |= self.ways.insert((at, eval::compare(cond, width, a, b)));
        self.operands.entry(at).or_insert([a, b]);
    }

    /// Ends the run of a packet.
    pub fn learn(&mut self, packet: &[u8]) {
        let mut operands = Vec::from_iter(self.operands.drain());
        if !std::mem::take(&mut self.is_new) {
            return;
        }
        operands
            .retain(|&(at, _)| [false, true].iter().any(|&way| !self.ways.contains(&(at, way))));
        operands.sort_unstable();
        // The last branches are the likeliest to have stopped it.
        for [a, b] in operands.into_iter().rev().take(8).map(|row| row.1).rev() {
            for (old, new) in [(b, a), (a, b.wrapping_sub(1)), (a, b.wrapping_add(1)), (a, b)] {
                replacements(packet, old, new).into_iter().for_each(|it| self.aimed.push_front(it));
            }
        }
        self.kept.push(packet.into());
    }
}

fn edgy(random: &mut Rng) -> u8 {
    [0, 0, 1, 0x7f, 0x80, 0xff].get(random.usize(..12)).copied().unwrap_or_else(|| random.u8(..))
}

/// The packet with one number in the place of another, at the largest size at which that is found.
fn replacements(packet: &[u8], old: u64, new: u64) -> Vec<Vec<u8>> {
    let sizes = [8, 4, 2, 1].into_iter().filter(|size| u128::from(old | new) >> (8 * size) == 0);
    let at_size = |size: usize| {
        let little = [old, new].map(|number| number.to_le_bytes()[..size].to_vec());
        let big = [old, new].map(|number| number.to_be_bytes()[8 - size..].to_vec());
        let orders = [big, little].into_iter().take(size.min(2));
        Vec::from_iter(orders.flat_map(|[old, new]| {
            let places = memchr::memmem::find_iter(packet, &old).take(MAX_PLACES);
            Vec::from_iter(places.map(|at| [&packet[..at], &new, &packet[at + size..]].concat()))
        }))
    };
    sizes.map(at_size).find(|all| !all.is_empty()).unwrap_or_default()
}
