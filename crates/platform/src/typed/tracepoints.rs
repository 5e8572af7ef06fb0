//! The arguments of `tp_btf` programs.

use kopsc_btf::{Btf, Kind};

use super::arguments::{Arguments, NoTarget, Prototype, held, is_listed};
use super::{Held, Trust};

/// What a pointer may be that its type does not show.
#[derive(Clone, Copy)]
enum Doubt {
    Null,
    /// An error number.
    Error,
    /// Not fit to be used.
    Stale,
}

/// The doubt, the argument's index, and the tracepoints that it holds for.
const DOUBTS: &[(Doubt, usize, &str)] = &[
    (
        Doubt::Null,
        0,
        "afs_protocol_error cachefiles_io_error cachefiles_lookup cachefiles_mark_active \
         cachefiles_mark_failed cachefiles_mark_inactive cachefiles_ondemand_close \
         cachefiles_ondemand_copen cachefiles_ondemand_cread \
         cachefiles_ondemand_fd_release cachefiles_ondemand_fd_write \
         cachefiles_ondemand_open cachefiles_ondemand_read cachefiles_prep_read \
         cachefiles_rename cachefiles_unlink cachefiles_vfs_error \
         mm_collapse_huge_page_isolate mm_page_alloc mm_page_alloc_zone_locked \
         mm_page_pcpu_drain rxrpc_recvdata sched_process_wait tcp_send_reset \
         tmigr_update_events xs_stream_read_data",
    ),
    (
        Doubt::Null,
        1,
        "afs_flock_ev afs_make_fs_call afs_make_fs_call1 afs_make_fs_call2 \
         afs_make_fs_calli break_lease_block break_lease_noblock break_lease_unblock \
         device_pm_callback_start ext4_mballoc_discard ext4_mballoc_free fcntl_setlk \
         flock_lock_inode folio_wait_writeback generic_delete_lease locks_remove_posix \
         mm_khugepaged_collapse_file mm_khugepaged_scan_file mm_khugepaged_scan_pmd \
         netfs_failure posix_lock_inode rxrpc_resend sched_pi_setprio tcp_send_reset \
         time_out_leases writeback_dirty_folio xprt_get_cong xprt_put_cong \
         xprt_release_cong xprt_reserve_cong",
    ),
    (Doubt::Null, 2, "fib_table_lookup sched_stick_numa sched_swap_numa tegra_dma_tx_status"),
    (Doubt::Null, 3, "kfree_skb qdisc_dequeue"),
    (Doubt::Null, 4, "host1x_cdma_push_gather"),
    (Doubt::Error, 1, "signal_deliver signal_generate"),
    (Doubt::Error, 2, "cachefiles_lookup"),
    (Doubt::Error, 3, "mr_integ_alloc"),
    (Doubt::Stale, 3, "neigh_create"),
];

pub(super) fn arguments(btf: &Btf, name: &str) -> Result<Arguments, NoTarget> {
    let absent = || NoTarget::Absent { what: "tracepoint", name: name.into() };
    let handler = format!("btf_trace_{name}");
    let is_it = |ty: &kopsc_btf::Type| ty.name == handler && matches!(ty.kind, Kind::Typedef(_));
    let handler = btf.flavours(&handler).find(is_it).ok_or_else(absent)?;
    let prototype = Prototype::behind_pointer(btf, handler.id)?.ok_or_else(absent)?;
    // The first parameter is the kernel's own, and each other one is cast to 8 bytes.
    let slots = prototype.parameters.iter().skip(1).map(|each| held(btf, each.ty, Trust::Trusted));
    let mut slots = slots.collect::<Result<Vec<_>, _>>()?;
    // Only this function has the parameters' names. The tracepoints of a class share another.
    if let Some(named) = Prototype::of_function(btf, &format!("__bpf_trace_{name}"))? {
        for (slot, parameter) in slots.iter_mut().zip(named.parameters.iter().skip(1)) {
            if parameter.name.ends_with("__nullable") {
                *slot = slot.or_null();
            }
        }
    }
    for &(doubt, index, _) in DOUBTS.iter().filter(|(.., names)| is_listed(names, name)) {
        let Some(slot) = slots.get_mut(index) else { continue };
        *slot = match doubt {
            Doubt::Null => slot.or_null(),
            Doubt::Error => Held::Number,
            Doubt::Stale => slot.with_trust(Trust::Untrusted),
        };
    }
    Ok(Arguments::new(slots))
}
