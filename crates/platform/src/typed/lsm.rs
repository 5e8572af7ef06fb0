//! The arguments and results of security hooks.

use kopsc_btf::{Btf, Kind};

use super::arguments::{Arguments, NoTarget, Prototype, is_listed};
use super::{Held, Trust};
use crate::{Attach, Hook, Returns};

/// The hooks whose results Linux cannot check, and so takes no program for.
const DISABLED: &str = "\
    audit_rule_match getprocattr getselfattr inode_copy_up_xattr inode_getsecurity \
    inode_listsecurity inode_need_killpriv ismaclabel key_getsecurity setprocattr \
    vm_enough_memory xfrm_decode_session";

const SLEEPABLE: &str = "\
    bpf bpf_map bpf_map_create bpf_map_free bpf_prog bpf_prog_load bpf_token_capable \
    bpf_token_cmd bpf_token_create bpf_token_free bprm_check_security \
    bprm_committed_creds bprm_committing_creds bprm_creds_for_exec bprm_creds_from_file \
    capget capset cred_prepare current_getsecid_subj file_ioctl file_lock file_open \
    file_post_open file_receive inode_create inode_free_security inode_getattr \
    inode_getxattr inode_mknod inode_need_killpriv inode_post_setxattr inode_readlink \
    inode_rename inode_rmdir inode_setattr inode_setxattr inode_symlink inode_unlink \
    kernel_module_request kernel_read_file kernfs_init_security mmap_file netlink_send \
    path_chmod path_chown path_link path_mkdir path_notify path_rename path_rmdir \
    path_symlink path_truncate path_unlink release_secctx sb_alloc_security \
    sb_eat_lsm_opts sb_kern_mount sb_mount sb_remount sb_set_mnt_opts sb_show_options \
    sb_statfs sb_umount settime socket_accept socket_bind socket_connect socket_create \
    socket_getpeername socket_getpeersec_dgram socket_getsockname socket_getsockopt \
    socket_listen socket_post_create socket_recvmsg socket_sendmsg socket_shutdown \
    socket_socketpair syslog task_alloc task_getsecid_obj task_prctl task_setscheduler \
    userns_create";

/// The hooks whose objects are not yet whole, or no longer.
const UNTRUSTED: &str = "\
    bpf_map_free bpf_prog_free file_alloc_security file_free_security sk_alloc_security \
    sk_free_security task_free";

/// The hooks that answer 0 or 1. The others give 0 or an error number.
const BOOLEAN: &str = "\
    audit_rule_known inode_xattr_skipcap xfrm_state_pol_flow_match";

const MAX_ERRNO: i32 = 4095;

/// Whether the security hook with this name is called where the kernel may sleep.
pub(crate) fn lsm_may_sleep(name: &str) -> bool {
    is_listed(SLEEPABLE, name)
}

pub(super) fn arguments(btf: &Btf, hook: Hook, name: &str) -> Result<Arguments, NoTarget> {
    let prototype = Prototype::of_function(btf, &format!("bpf_lsm_{name}"))?;
    let (Some(prototype), true) = (prototype, is_hook(btf, name)?) else {
        return Err(NoTarget::Absent { what: "security hook", name: name.into() });
    };
    let is_cgroup = hook.attach == Attach::LsmCgroup;
    if is_listed(DISABLED, name) {
        return Err(NoTarget::refused(name, "Linux takes no program for this hook"));
    } else if hook.sleepable && (is_cgroup || !is_listed(SLEEPABLE, name)) {
        return Err(NoTarget::CannotSleep(name.into()));
    }
    let trust = if is_listed(UNTRUSTED, name) { Trust::Walked } else { Trust::Trusted };
    let mut arguments = Arguments::new(prototype.slots(btf, name, trust)?);
    let narrow = |least, most| Some(Returns::Within { least, most, narrow: true });
    arguments.returns = match (is_cgroup, prototype.is_void()) {
        // A program in a cgroup cannot deny what has no result.
        (true, true) => Some(Returns::within(1, 1)),
        (true, false) => Some(Returns::within(0, 1)),
        (false, true) => Some(Returns::Nothing),
        (false, false) if is_listed(BOOLEAN, name) => narrow(0, 1),
        (false, false) => narrow(-MAX_ERRNO, 0),
    };
    if !prototype.is_void() {
        arguments.verdict = (!is_cgroup).then_some(arguments.slots.len());
        arguments.slots.push(Held::Number);
    }
    Ok(arguments)
}

/// Whether it is a hook, and not another function whose name starts as theirs do.
fn is_hook(btf: &Btf, name: &str) -> Result<bool, NoTarget> {
    match btf.find("security_list_options", |kind| matches!(kind, Kind::Union { .. })) {
        Some((hooks, _)) => Ok(btf.field(hooks, name)?.is_some()),
        None => Ok(false),
    }
}
