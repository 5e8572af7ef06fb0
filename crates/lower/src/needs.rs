//! What a program needs of its stub.

use kopsc_isa::{Insn, Wide};
use kopsc_platform::ProgramType;
use kopsc_platform::stub::Needs;
use kopsc_verifier::Verified;

use crate::TailCalls;

/// The needs of the very instructions that a back end is given.
pub fn needs(program: &Verified) -> Needs {
    let (facts, tails) = (program.facts(), TailCalls::new(program));
    let has_buffer = program.hook().program_type == ProgramType::RawTracepointWritable;
    let mut needs = Needs {
        context: facts.hook.context.clone(),
        writes_packet: facts.hook.writes_packet,
        buffer_bytes: if has_buffer { facts.hook.lent_bytes } else { 0 },
        state_bytes: tails.state_bytes(),
        tail_calls: tails.requests,
        ..Needs::default()
    };
    for at in program.code().insns().ids().filter(|&at| facts.insns[at].reached) {
        match program.code()[at] {
            Insn::CallHelper(id) => drop(needs.helpers.insert(id)),
            Insn::Set { value: Wide::Map(map) | Wide::MapValue(map, _), .. } => {
                needs.maps.insert(map);
            }
            _ => {}
        }
    }
    needs
}
