//! Clears registers that would have no value.

use std::collections::BTreeMap;

use kopsc_isa::{InsnId, RegSet, Slot};

use super::bodies::{Bodies, Step};
use crate::Program;

type Places = BTreeMap<InsnId, RegSet>;

fn zeros(places: &Places, at: InsnId) -> impl Iterator<Item = Step> {
    const SET: u8 = 0xb7;
    let regs = places.get(&at).into_iter().flat_map(|regs| regs.iter());
    regs.map(move |reg| {
        Step::added(Slot { opcode: SET, dst: reg.index() as u8, ..Slot::default() }, at)
    })
}

impl Program {
    /// Clears registers at the starts of functions, and after calls. `None` if it grows too much.
    pub fn with_zeros(&self, at_starts: &Places, after_calls: &Places) -> Option<Self> {
        let mut bodies = Bodies::of(self)?;
        for body in &mut bodies.list {
            let each =
                |step: Step| [step].into_iter().chain(zeros(after_calls, step.origin)).collect();
            body.expand(zeros(at_starts, body.start).collect(), each)?;
        }
        bodies.into_program()
    }
}
