//! The helpers whose use also depends on what a program is attached to.

use kopsc_isa::HelperId;

use crate::{Attach, Hook, ProgramType, typed};

/// The functions in which no lock is held that resolving a path would take.
#[rustfmt::skip]
const WITH_PATHS: &[&str] = &[
    "dentry_open", "filp_close", "security_file_open", "security_file_permission",
    "security_inode_getattr", "security_path_truncate", "vfs_fallocate", "vfs_getattr", "vfs_truncate",
];

/// The security hooks at which a socket is either locked or not yet shared.
#[rustfmt::skip]
const WITH_OPTIONS: &[&str] = &[
    "inet_conn_established", "inet_csk_clone", "sock_graft", "socket_post_create", "socket_socketpair",
];

/// Whether a helper that [`find`](super::find) gives to `hook` may be called by a program that is
/// attached to `target`. For struct_ops, that is `struct.member`.
pub fn allows_target(hook: Hook, target: &str, id: HelperId) -> bool {
    let Some(helper) = super::find(hook, id) else { return false };
    if hook.program_type == ProgramType::StructOps {
        let (ops, member) = target.split_once('.').unwrap_or((target, ""));
        return match helper.name() {
            "setsockopt" | "getsockopt" => ops == "tcp_congestion_ops" && member != "release",
            "tcp_send_ack" | "sk_storage_get" | "sk_storage_delete" | "ktime_get_coarse_ns" => {
                ops == "tcp_congestion_ops"
            }
            "task_storage_get" | "task_storage_delete" => ops == "sched_ext_ops",
            _ => true,
        };
    }
    match (helper.name(), hook.attach) {
        ("d_path", Attach::TraceIter) => true,
        ("d_path", Attach::LsmMac | Attach::LsmCgroup) => typed::lsm_may_sleep(target),
        ("d_path", _) => WITH_PATHS.contains(&target),
        ("setsockopt" | "getsockopt", Attach::TraceIter) => matches!(target, "tcp" | "unix"),
        ("setsockopt" | "getsockopt", Attach::LsmCgroup) => WITH_OPTIONS.contains(&target),
        // The storage's own functions would be entered again.
        ("sk_storage_get" | "sk_storage_delete", Attach::TraceFentry | Attach::TraceFexit) => {
            !target.starts_with("bpf_sk_storage")
        }
        _ => true,
    }
}
