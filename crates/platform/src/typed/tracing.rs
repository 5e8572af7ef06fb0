//! The arguments of `fentry`, `fexit` and `fmod_ret` programs, and what they may be attached to.

use kopsc_btf::{Btf, Kind};

use super::arguments::{Arguments, NoTarget, Prototype, held, is_listed};
use super::{Held, Trust};
use crate::{Attach, Hook};

/// What a trampoline itself calls.
const RECURSIVE: &str = "__rcu_read_lock __rcu_read_unlock migrate_disable migrate_enable \
    preempt_count_add preempt_count_sub rcu_read_unlock_strict";

const NEVER_RETURN: &str = "__ia32_sys_exit __ia32_sys_exit_group __kunit_abort \
    __module_put_and_kthread_exit __x64_sys_exit __x64_sys_exit_group do_exit do_group_exit \
    kthread_complete_and_exit kthread_exit kunit_try_catch_throw make_task_dead";

const SYSCALL_PREFIXES: [&str; 6] = [
    "__x64_sys_",
    "__x64_compat_sys_",
    "__ia32_sys_",
    "__ia32_compat_sys_",
    "__arm64_sys_",
    "__arm64_compat_sys_",
];

/// Besides system calls and `security_*`, the functions whose result a program may replace.
const REPLACEABLE: &str = "__filemap_add_folio bpf_modify_return_test bpf_modify_return_test2 \
    bpf_modify_return_test_tp should_fail_alloc_page should_failslab update_socket_protocol";

/// More of those. Linux lets programs sleep on them, although some run in atomic context.
const INJECTABLE: &str = "btrfs_check_leaf btrfs_check_node btrfs_cow_block btrfs_search_slot \
    btrfs_should_cancel_balance io_ctl_init mtd_block_markbad mtd_erase mtd_read mtd_write \
    open_ctree page_pool_alloc_pages should_fail_bio";

pub(super) fn arguments(btf: &Btf, hook: Hook, name: &str) -> Result<Arguments, NoTarget> {
    let Some(prototype) = Prototype::of_function(btf, name)? else {
        return Err(NoTarget::Absent { what: "function", name: name.into() });
    };
    check_target(hook, name)?;
    let mut slots = prototype.slots(btf, name, Trust::Walked)?;
    match (hook.attach, btf.kind(prototype.returns)?) {
        (Attach::TraceFentry, _) | (_, Kind::Void) => {}
        (_, Kind::Int { size: 9.. }) => {
            return Err(NoTarget::refused(name, "its result has over 8 bytes"));
        }
        (Attach::TraceFexit, _) => slots.push(held(btf, prototype.returns, Trust::Walked)?),
        (_, Kind::Int { .. }) => slots.push(Held::Number),
        _ => {}
    }
    Ok(Arguments::new(slots))
}

fn check_target(hook: Hook, name: &str) -> Result<(), NoTarget> {
    let may_sleep = name == "bpf_fentry_test1"
        || SYSCALL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let is_replaceable = may_sleep
        || name.starts_with("security_")
        || is_listed(REPLACEABLE, name)
        || is_listed(INJECTABLE, name);
    if is_listed(RECURSIVE, name) {
        Err(NoTarget::refused(name, "running a program calls it"))
    } else if hook.attach != Attach::TraceFentry && is_listed(NEVER_RETURN, name) {
        Err(NoTarget::refused(name, "it never returns"))
    } else if hook.attach == Attach::ModifyReturn && !is_replaceable {
        Err(NoTarget::refused(name, "it is not open to error injection"))
    } else if hook.sleepable && is_listed(INJECTABLE, name) {
        Err(NoTarget::Unmodelled { what: "sleeping in", name: name.into() })
    } else if hook.sleepable && !may_sleep {
        Err(NoTarget::CannotSleep(name.into()))
    } else {
        Ok(())
    }
}
