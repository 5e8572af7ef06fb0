//! What a helper call becomes.

use kopsc_isa::{FuncId, HelperId, InsnId, MapId};
use kopsc_platform::cancel::Service;
use kopsc_platform::{Helper, Import, MapOp, Storage, heap, helpers};
use kopsc_verifier::Verified;

/// How often `may_goto` falls through in one call of its function, and the most rounds that
/// `bpf_loop` takes on.
pub const MAX_LOOPS: i32 = 1 << 23;
/// What `bpf_loop` returns for more rounds than that.
pub const TOO_MANY_LOOPS: i32 = -7;
/// What it returns if any flag is set.
pub const BAD_LOOP_FLAGS: i32 = -22;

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
    /// A call of the host, with the program's control in the place of the first argument.
    Service {
        /// The function to call.
        service: Service,
        /// How many arguments it takes.
        arguments: usize,
    },
    /// A call whose second argument becomes the gate of a callback, and whose third reaches that
    /// through the run's record.
    ForEach {
        /// The function to call.
        import: Import,
        /// The callback.
        callback: FuncId,
    },
    /// No call: `bpf_loop` as a loop, around its callback unless it never makes a round.
    Loop(Option<FuncId>),
    /// No call: [`heap::CLAIM`].
    Claim,
    /// No call: [`heap::SETTLE`].
    Settle,
    /// No call: [`heap::RELAX`].
    Relax,
}

impl HelperCall {
    /// Plans a call that the verifier reached. Where the map is always the same, the call goes
    /// straight to the map's own operation, as it does under the kernel's JIT.
    pub fn new(program: &Verified, at: InsnId, id: HelperId) -> Self {
        Self::plan(program, at, id).expect("`check_native` took this call")
    }

    pub(crate) fn plan(program: &Verified, at: InsnId, id: HelperId) -> Option<Self> {
        let facts = &program.facts().insns;
        let is_reached = |&id: &FuncId| facts[program.code().functions()[id].start].reached;
        let service = |service, arguments| Some(Self::Service { service, arguments });
        let helper = match id {
            heap::CLAIM => return Some(Self::Claim),
            heap::SETTLE => return Some(Self::Settle),
            heap::RELAX => return Some(Self::Relax),
            heap::SUPPLY => return service(Service::Supply, 2),
            heap::ALLOC_PAGES => return service(Service::AllocPages, 5),
            heap::FREE_PAGES => return service(Service::FreePages, 3),
            helpers::LOOP => {
                return Some(Self::Loop(Some(facts[at].callback.one()?).filter(is_reached)));
            }
            _ => helpers::find_native(program.hook(), id)?,
        };
        let operation = facts[at].map.one().zip(helper.map_op);
        let generic = Import::Helper(program.object().first_like(program.program()), id);
        let import = operation.map_or(generic, |(map, op)| Import::MapOp(map, op));
        let array = operation.filter(|it| it.1 == MapOp::Lookup).and_then(|(map, _)| {
            Some(Self::ArrayLookup {
                map,
                storage: program.object().maps[map].def.map_type.storage()?,
            })
        });
        match id {
            helpers::FOR_EACH_MAP_ELEM => Some(Self::ForEach {
                import,
                callback: facts[at].callback.one().filter(is_reached)?,
            }),
            _ => array.or(Some(Self::Call { import, helper })),
        }
    }
}
