//! The helpers of control-flow policies. None makes an indirect call.

use crate::Access::{Read, Write};
use crate::Arg::*;
use crate::hook_set::EKCFI;
use crate::rewrite::{Hot, Rewrite};
use crate::row::helpers;
use crate::{Helper, MapOp, MapType as M};

pub(super) const ROWS: &[Helper] = helpers! {
    1 map_lookup_elem(Map(&[M::HASH, M::ARRAY], Read), Key) -> ValueOrNull, EKCFI, op(MapOp::Lookup);
    8 get_smp_processor_id() -> Cpu, EKCFI, rewrite(Rewrite::Hot(Hot::Cpu));
    14 get_current_pid_tgid() -> Number, EKCFI, rewrite(Rewrite::Hot(Hot::TaskIds));
    15 get_current_uid_gid() -> Number, EKCFI;
    16 get_current_comm(Buffer(Write), Size(1)) -> Number, EKCFI;
    80 get_current_cgroup_id() -> Number, EKCFI;
};
