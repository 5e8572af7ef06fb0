//! What a program needs of its stub.

use kopsc_isa::{Insn, Wide};
use kopsc_platform::Ret;
use kopsc_platform::stub::Needs;
use kopsc_verifier::Verified;

use crate::TailCalls;

/// The needs of the very instructions that a back end is given.
pub fn needs(program: &Verified) -> Needs {
    let (facts, tails) = (program.facts(), TailCalls::new(program));
    let [key_bytes, buffer_bytes] = facts.hook.buffer_ends;
    let mut needs = Needs {
        context: facts.hook.context.clone(),
        writes_packet: facts.hook.writes_packet,
        buffer_bytes,
        key_bytes,
        state_bytes: tails.state_bytes(),
        tail_calls: tails.requests,
        has_direct_calls: program.program().has_direct_calls,
        ..Needs::default()
    };
    for at in program.code().insns().ids().filter(|&at| facts.insns[at].reached) {
        match program.code()[at] {
            Insn::CallHelper(id) => drop(needs.helpers.insert(id)),
            Insn::Set { value: Wide::Map(map) | Wide::MapValue(map, _), .. } => {
                needs.maps.insert(map);
            }
            // It gives the packet itself only if the kernel has made that writable.
            Insn::CallKernel(_) => {
                let slice = Ret::Slice { writable: true, may_copy: true };
                needs.writes_packet |= program.row(at).is_some_and(|row| row.ret == slice);
            }
            _ => {}
        }
    }
    needs
}
