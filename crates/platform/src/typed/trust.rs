//! How far a pointer that was loaded from a struct can be trusted.

use kopsc_btf::{Btf, Error, TypeId, without_flavour};

use super::walk::{Loaded, Tag, reach};
use super::{Held, Trust};

/// The members that are known to be valid while their struct is: the struct, the member, the
/// struct that it points to, its trust, and whether it may be NULL.
const SAFE: &[(&str, &str, &str, Trust, bool)] = &[
    ("bpf_iter__task", "meta", "bpf_iter_meta", Trust::Trusted, false),
    ("bpf_iter__task", "task", "task_struct", Trust::Trusted, false),
    ("bpf_iter_meta", "seq", "seq_file", Trust::Trusted, false),
    ("dentry", "d_inode", "inode", Trust::Trusted, true),
    ("file", "f_inode", "inode", Trust::Trusted, false),
    ("linux_binprm", "file", "file", Trust::Trusted, false),
    ("scx_cpu_release_args", "task", "task_struct", Trust::Trusted, false),
    ("scx_init_task_args", "cgroup", "cgroup", Trust::Trusted, false),
    ("socket", "sk", "sock", Trust::Trusted, true),
    ("cgroup", "kn", "kernfs_node", Trust::Rcu, false),
    ("css_set", "dfl_cgrp", "cgroup", Trust::Rcu, false),
    ("mm_struct", "exe_file", "file", Trust::Rcu, true),
    ("request_sock", "sk", "sock", Trust::Rcu, true),
    ("sk_buff", "sk", "sock", Trust::Rcu, true),
    ("task_struct", "cgroups", "css_set", Trust::Rcu, false),
    ("task_struct", "cpus_ptr", "cpumask", Trust::Rcu, false),
    ("task_struct", "group_leader", "task_struct", Trust::Rcu, false),
    ("task_struct", "real_parent", "task_struct", Trust::Rcu, false),
];

/// Whether referenced kptrs to the kernel's struct with this name stay valid under RCU.
pub fn is_rcu_protected(name: &str) -> bool {
    matches!(
        name,
        "bpf_cpumask" | "bpf_crypto_ctx" | "cgroup" | "prog_test_ref_kfunc" | "task_struct"
    )
}

/// Whether the kernel can release its struct with this name, so that a kptr may own one.
pub fn has_destructor(name: &str) -> bool {
    is_rcu_protected(name) || name == "prog_test_member"
}

/// What a load of `size` bytes at `offset` of the struct `ty` gives, through a pointer with
/// `trust` that is not NULL. `in_rcu` is always true for a program that cannot sleep.
pub fn load(
    btf: &Btf,
    ty: TypeId,
    trust: Trust,
    in_rcu: bool,
    offset: u64,
    size: u32,
) -> Result<Held, String> {
    let damaged = |error: Error| format!("the kernel's BTF is damaged: {error}");
    let record = btf.resolve(ty).map_err(damaged)?;
    match trust {
        Trust::User => return Err(format!("this `{record}` lies in user memory")),
        Trust::PerCpu => return Err(format!("this `{record}` is per-CPU, and has no one address")),
        _ => {}
    }
    let pointer = match reach(btf, record, offset, size) {
        Ok(Some(pointer)) => pointer,
        Ok(None) => return Ok(Held::Number),
        Err(fault) => return Err(fault.to_string()),
    };
    let (trust, nullable) = match trust {
        Trust::Untrusted => (Trust::Untrusted, false),
        Trust::Walked => (unvouched(&pointer), false),
        _ => {
            match vouched(listed(btf, record.name, &pointer).map_err(damaged)?, &pointer, in_rcu) {
                // A member lives no longer than its holder.
                (Trust::Trusted, nullable) => (trust, nullable),
                other => other,
            }
        }
    };
    Ok(Held::Pointer { ty: pointer.pointee, trust, nullable })
}

fn listed(btf: &Btf, record: &str, pointer: &Loaded) -> Result<Option<(Trust, bool)>, Error> {
    // Linux goes by the last name alone, and so vouches for `cgroup.procs_file.kn`, which may be
    // NULL.
    if pointer.is_nested {
        return Ok(None);
    }
    let names = (
        without_flavour(record),
        btf.string(pointer.member)?,
        without_flavour(btf.get(pointer.pointee)?.name),
    );
    Ok(SAFE.iter().find(|row| (row.0, row.1, row.2) == names).map(|row| (row.3, row.4)))
}

/// The trust of a member of a live struct, and whether it must be checked for NULL.
fn vouched(listed: Option<(Trust, bool)>, pointer: &Loaded, in_rcu: bool) -> (Trust, bool) {
    match listed {
        Some(safe @ (Trust::Trusted, _)) if !pointer.in_union => safe,
        _ if !in_rcu => (Trust::Untrusted, false),
        // `sk_buff.sk` shares a union with a number, yet it is vouched for.
        Some(safe @ (Trust::Rcu, nullable)) if nullable || !pointer.in_union => safe,
        _ if pointer.tag == Tag::Rcu && !pointer.in_union => (Trust::Rcu, true),
        _ => (unvouched(pointer), false),
    }
}

/// The trust of a member that nothing is known of.
fn unvouched(pointer: &Loaded) -> Trust {
    match pointer.tag {
        Tag::User => Trust::User,
        _ if pointer.in_union => Trust::Untrusted,
        Tag::PerCpu => Trust::PerCpu,
        Tag::Rcu | Tag::None => Trust::Walked,
    }
}
