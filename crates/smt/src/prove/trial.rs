//! What the tests of both models share: a run on plain numbers, to hold against a processor's.

use super::flags::Flags;
use super::state::State;
use crate::term::Node;
use crate::{Model, Term};

pub(super) const WINDOW: usize = 512;

/// All that an instruction can see or change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Snapshot {
    pub registers: Vec<u64>,
    /// Carry, zero, sign and overflow, unless they are undefined.
    pub flags: Option<[bool; 4]>,
    pub window: Vec<u8>,
}

impl Snapshot {
    /// Many registers point into the window, which is at `address`, or are small or at an edge.
    pub fn random(random: &mut fastrand::Rng, registers: usize, address: u64) -> Self {
        let mut value = || match random.u32(..8) {
            0..3 => address + random.u64(128..WINDOW as u64 - 128),
            3 | 4 => random.u64(..5),
            5 => (1u64 << (random.u32(1..=8) * 8 - 1)).wrapping_sub(random.u64(..2)),
            6 => random.u64(..3).wrapping_neg(),
            _ => random.u64(..),
        };
        Self {
            registers: (0..registers).map(|_| value()).collect(),
            flags: Some([(); 4].map(|()| random.bool())),
            window: (0..WINDOW).map(|_| random.u8(..)).collect(),
        }
    }

    /// What a model makes of it, if it has a meaning for the code and stays in the window.
    pub fn after(
        &self,
        address: u64,
        model: impl FnOnce(&mut State, Option<Flags>) -> Option<Option<Flags>>,
    ) -> Option<Self> {
        let mut state = State::default();
        (0..).zip(&self.registers).for_each(|(reg, &value)| state.set(reg, Term::Const(value)));
        let [carry, zero, sign, overflow] = self.flags?.map(|flag| Term::Const(flag.into()));
        let flags = model(&mut state, Some(Flags { carry, zero, sign, overflow }))?;
        let index = |at: &super::state::Location| {
            let index = (at.offset as u64).wrapping_sub(address) as usize;
            (at.root == Term::ZERO && index < WINDOW).then_some(index)
        };
        let mut bytes = Model::default();
        for (at, &term) in &state.start.memory {
            let Term::Node(node) = term else { unreachable!() };
            let Node::Variable { input, .. } = state.terms.nodes()[node as usize] else {
                unreachable!()
            };
            bytes.entries.insert((input, 0), self.window[index(at)?].into());
        }
        let (values, mut window) = (bytes.evaluate(&state.terms), self.window.clone());
        for (at, &term) in &state.effect.written.memory {
            window[index(at)?] = values.of(term).try_into().unwrap();
        }
        let registers =
            state.effect.written.registers.iter().flatten().map(|&term| values.of(term));
        let flags = flags.map(|all| {
            [all.carry, all.zero, all.sign, all.overflow].map(|flag| values.of(flag) == 1)
        });
        Some(Self { registers: registers.collect(), flags, window })
    }
}
