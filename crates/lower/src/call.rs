//! What a helper call becomes.

use kopsc_isa::{HelperId, InsnId, MapId};
use kopsc_platform::{Helper, Import, MapOp, Storage, helpers};
use kopsc_verifier::Verified;

/// The code for one call to a helper.
#[derive(Clone, Copy, Debug)]
pub enum HelperCall {
    /// No call: `r0` is the address of the value whose 32-bit key is at `r2`, or NULL.
    ArrayLookup {
        /// The array.
        map: MapId,
        /// How its values lie.
        storage: Storage,
    },
    /// A direct call.
    Call {
        /// The function to call.
        import: Import,
        /// Its arguments and result.
        helper: &'static Helper,
    },
}

impl HelperCall {
    /// Plans a call that the verifier reached. Where the map is always the same, the call goes
    /// straight to the map's own operation, as it does under the kernel's JIT.
    pub fn new(program: &Verified, at: InsnId, id: HelperId) -> Self {
        let helper = helpers::find_native(program.hook(), id).expect("the verifier took this call");
        let Some((map, op)) = program.facts().insns[at].map.one().zip(helper.map_op) else {
            return Self::Call { import: Import::Helper(id), helper };
        };
        match (op, program.object().maps[map].def.map_type.storage()) {
            (MapOp::Lookup, Some(storage)) => Self::ArrayLookup { map, storage },
            _ => Self::Call { import: Import::MapOp(map, op), helper },
        }
    }
}
