//! What a call of a helper or a kfunc becomes.

use kopsc_isa::{FuncId, Insn, InsnId, MapId, Reg};
use kopsc_platform::cancel::{Cause, Service};
use kopsc_platform::{Arg, Effect, Helper, MapOp, Storage, heap, helpers};
use kopsc_sfi::Lent;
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
    /// Its [formula](crate::rewrite::call).
    Call {
        /// Its arguments and result.
        row: &'static Helper,
        /// What becomes of a function among them.
        callback: Option<Callback>,
    },
    /// A call of the host, with the program's control in the place of the first argument.
    Service {
        /// The function to call.
        service: Service,
        /// How many arguments it takes.
        arguments: usize,
    },
    /// No call: a [tail call](crate::TailCalls).
    Tail,
    /// No call: `bpf_throw`.
    Throw,
    /// No call: the run is cancelled.
    Cancel(Cause),
    /// No call: `bpf_loop` as a loop, around its callback unless it never makes a round.
    Loop(Option<FuncId>),
    /// No call: [`heap::CLAIM`].
    Claim,
    /// No call: [`heap::SETTLE`].
    Settle,
    /// No call: [`heap::RELAX`].
    Relax,
}

/// How the argument in `reg` becomes an address that the kernel can call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Callback {
    /// It becomes a gate, which the argument in `data` reaches through the run's record.
    Lent { reg: Reg, data: Option<Reg>, lent: Lent },
    /// It becomes an entry.
    Later { reg: Reg, function: FuncId },
}

impl HelperCall {
    /// Plans a call that the verifier reached.
    pub fn new(program: &Verified, at: InsnId) -> Self {
        Self::plan(program, at).expect("`check_native` took this call")
    }

    pub(crate) fn plan(program: &Verified, at: InsnId) -> Option<Self> {
        let facts = &program.facts().insns;
        let is_reached = |&id: &FuncId| facts[program.code().functions()[id].start].reached;
        let service = |service, arguments| Some(Self::Service { service, arguments });
        match program.code()[at] {
            Insn::CallHelper(heap::CLAIM) => Some(Self::Claim),
            Insn::CallHelper(heap::SETTLE) => Some(Self::Settle),
            Insn::CallHelper(heap::RELAX) => Some(Self::Relax),
            Insn::CallHelper(heap::SUPPLY) => service(Service::Supply, 2),
            Insn::CallHelper(heap::ALLOC_PAGES) => service(Service::AllocPages, 5),
            Insn::CallHelper(heap::FREE_PAGES) => service(Service::FreePages, 3),
            Insn::CallHelper(helpers::LOOP) => {
                Some(Self::Loop(Some(facts[at].callback.one()?).filter(is_reached)))
            }
            _ => Self::of_row(program, at, program.row(at)?),
        }
    }

    fn of_row(program: &Verified, at: InsnId, row: &'static Helper) -> Option<Self> {
        let map = program.facts().insns[at].map.one().filter(|_| row.map_op == Some(MapOp::Lookup));
        // What is found in a map of maps is only like its template.
        let is_real =
            |&id: &MapId| program.object().maps.values().iter().all(|it| it.inner != Some(id));
        let storage =
            map.filter(is_real).and_then(|map| program.object().maps[map].def.map_type.storage());
        let reg_of = |is_it: fn(&Arg) -> bool| Some(Reg::ARGS[row.args.iter().position(is_it)?]);
        let callback =
            match (row.effect, map.zip(storage), reg_of(|it| matches!(it, Arg::Callback(_)))) {
                (Effect::TailCall, ..) => return Some(Self::Tail),
                (Effect::Throw, ..) => return Some(Self::Throw),
                (Effect::Cancel(cause), ..) => return Some(Self::Cancel(cause)),
                (_, Some((map, storage)), _) => return Some(Self::ArrayLookup { map, storage }),
                (.., None) => None,
                (.., Some(reg)) => Some(match kopsc_sfi::lent(program, at) {
                    Some(lent) => {
                        Callback::Lent { reg, data: reg_of(|it| *it == Arg::CallbackData), lent }
                    }
                    None => Callback::Later { reg, function: kopsc_sfi::deferred(program, at)? },
                }),
            };
        Some(Self::Call { row, callback })
    }
}
