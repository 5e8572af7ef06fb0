//! The few members of the kernel's structs that programs may write.

use std::ops::Range;

use kopsc_btf::{Btf, Kind, TypeId};

use crate::{Hook, ProgramType};

/// Programs of the types `SchedCls`, `SchedAct` and `Xdp`. Other writers are structs of operations.
const PACKET_FILTERS: &str = "";

/// Who may write, the struct, and the members.
const WRITABLE: &[(&str, &str, &[&str])] = &[
    (PACKET_FILTERS, "nf_conn", &["mark"]),
    (PACKET_FILTERS, "nf_conn___init", &["ct.mark"]),
    (
        "tcp_congestion_ops",
        "tcp_sock",
        &[
            "app_limited",
            "ecn_flags",
            "snd_cwnd",
            "snd_cwnd_cnt",
            "snd_cwnd_stamp",
            "snd_ssthresh",
            "inet_conn.icsk_ack.pending",
            "inet_conn.icsk_ca_priv",
            "inet_conn.icsk_inet.sk.sk_pacing_rate",
            "inet_conn.icsk_inet.sk.sk_pacing_status",
        ],
    ),
    ("sched_ext_ops", "task_struct", &["scx.disallow", "scx.dsq_vtime", "scx.slice"]),
    ("hid_bpf_ops", "hid_bpf_ctx", &["retval"]),
    ("hid_bpf_ops", "hid_device", &["name", "phys", "uniq"]),
    ("bpf_dummy_ops", "bpf_dummy_ops_state", &["val"]),
];

/// Whether programs on `hook`, with this target, may store `size` bytes at `offset` of the struct
/// `ty`. Apart from that, no store may go through a pointer that is not at least
/// [`Trust::Walked`](super::Trust::Walked).
pub fn may_store(btf: &Btf, hook: Hook, target: &str, ty: TypeId, offset: u64, size: u32) -> bool {
    let writer = match (hook.program_type, target.split_once('.')) {
        (ProgramType::SchedCls | ProgramType::SchedAct | ProgramType::Xdp, _) => PACKET_FILTERS,
        (ProgramType::StructOps, Some((operations, _))) if !operations.is_empty() => operations,
        _ => return false,
    };
    let (Ok(record), Some(end)) = (btf.resolve(ty), offset.checked_add(size.into())) else {
        return false;
    };
    let rows = WRITABLE.iter().filter(|row| (row.0, row.1) == (writer, record.name));
    rows.flat_map(|row| row.2)
        .filter_map(|path| writable_bytes(btf, record.id, path))
        .any(|bytes| bytes.start <= offset && end <= bytes.end)
}

/// The bytes of the member at `path`. An array of bytes is a string, and keeps its last.
fn writable_bytes(btf: &Btf, record: TypeId, path: &str) -> Option<Range<u64>> {
    let (start, ty) = path.split('.').try_fold((0, record), |(base, outer), name| {
        btf.field(outer, name).ok()?.map(|(offset, ty)| (base + u64::from(offset), ty))
    })?;
    let size = btf.size_of(ty).ok()?;
    let is_text = matches!(btf.strip(ty).ok()?.1, Kind::Array { len, .. } if len == size);
    Some(start..start + u64::from(size.checked_sub(is_text.into())?))
}
