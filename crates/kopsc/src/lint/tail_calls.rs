//! Tail calls that stay indirect jumps.
//!
//! Linux patches in a direct jump only where every path gives the same map and the same constant.

use kopsc_verifier::{Agreed, Verified};

use super::{Lint, Warning};

const HELP: &str = "this keeps the jump indirect, which has cost a server with three tail calls \
    4.5% of its throughput; give each common target a call of its own with `bpf_tail_call_static`";

pub(super) fn find<'a>(proof: &'a Verified) -> impl Iterator<Item = Warning> + 'a {
    proof.facts().insns.iter().filter_map(|(at, facts)| {
        let part = match (facts.tail_index, facts.map) {
            (Agreed::Several, _) => "index",
            (Agreed::One(_), Agreed::Several) => "map",
            _ => return None,
        };
        let message = format!("the {part} of this tail call is not a constant");
        Some(Warning { lint: Lint::VariableTailCall, at, message, help: HELP })
    })
}
