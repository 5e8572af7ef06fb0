//! The helpers, written once for both engines.
//!
//! # Safety
//!
//! Every helper has one contract: its arguments are what its row of the platform's table says,
//! as host addresses and [`handle`]s of the machine's maps. The verifier proves that of native
//! code. The interpreter checks it before each call.

/// Declares helpers. Each names the machine and then the arguments that it uses.
macro_rules! helpers {
    ($(fn $name:ident($machine:pat $(, $arg:ident)*) $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name(
            r1: u64, r2: u64, r3: u64, r4: u64, r5: u64, $machine: &mut $crate::Machine,
        ) -> u64 {
            let [$($arg,)* ..] = [r1, r2, r3, r4, r5];
            $body
        }
    )*};
}

pub(crate) mod caller;
mod checksum;
mod dynptr;
mod map;
mod output;
pub(crate) mod print;
pub(crate) mod redirect;
mod service;
mod skb;
pub(crate) mod socket;
mod system;
mod visit;
mod xdp;

use kopsc_isa::{HelperId, MapId};
use kopsc_platform::cancel::Service;
use kopsc_platform::rewrite::{CURRENT_TASK, Element};
use kopsc_platform::{Effect, Helper, Hook, MapOp, heap, helpers as id};
use kopsc_scenario::{Framing, is_built_in};

pub(crate) use self::visit::for_each;
use crate::{Errno, Lacking, Machine, Map, Protocol};

/// A helper. The machine comes last, so that native code's arguments stay in their registers.
pub(crate) type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, &mut Machine) -> u64;

/// The code of a helper on a hook.
pub(crate) fn of_row(hook: Hook, row: &Helper) -> Result<Function, Lacking> {
    if !is_built_in(hook, row) {
        let is_heaps = [heap::SUPPLY, heap::ALLOC_PAGES, heap::FREE_PAGES].contains(&row.id);
        let own = if is_heaps { find(row.id).ok() } else { dynptr::find(row.c_name()) };
        return own.ok_or(Lacking::Helper(row.id));
    }
    let framing = Framing::of_skb(hook);
    let own = framing.and_then(|framing| skb::find(row.name(), framing == Framing::Stream));
    own.map_or_else(|| find(row.id), Ok)
}

/// The code of a kfunc, or of a function that the kernel calls in the place of an instruction.
pub(crate) fn of_kernel_function(name: &str) -> Result<Function, Lacking> {
    if name == Element::FINDER {
        return Ok(map::element);
    }
    if name == CURRENT_TASK {
        return Ok(caller::no_task);
    }
    let found = dynptr::find(name).or_else(|| skb::find_legacy_load(name));
    found.ok_or_else(|| Lacking::Function(name.into()))
}

/// Whether native code that makes this call can run, if the machine holds the call's map.
pub fn serves_native_call(hook: Hook, row: &Helper) -> bool {
    // The compiler makes code for these itself.
    let needs_no_host = matches!(row.effect, Effect::TailCall | Effect::Throw | Effect::Cancel(_))
        || row.c_name().starts_with("bpf_iter_num_")
        || row.id == id::LOOP
        || id::needs_heap(row.id);
    needs_no_host || is_built_in(hook, row) || dynptr::find(row.c_name()).is_some()
}

/// The code of a helper that is the same on every hook, or else that of XDP.
pub(crate) fn find(helper: HelperId) -> Result<Function, Lacking> {
    Ok(match helper {
        id::MAP_LOOKUP_ELEM => map::lookup,
        id::MAP_LOOKUP_PERCPU_ELEM => map::lookup_per_cpu,
        id::MAP_UPDATE_ELEM => map::update,
        id::MAP_DELETE_ELEM => map::delete,
        id::MAP_PUSH_ELEM => map::push,
        id::MAP_POP_ELEM => map::pop,
        id::MAP_PEEK_ELEM => map::peek,
        id::SPIN_LOCK => map::spin_lock,
        id::SPIN_UNLOCK => map::spin_unlock,
        id::RINGBUF_OUTPUT => output::output,
        id::RINGBUF_RESERVE => output::reserve,
        id::RINGBUF_SUBMIT => output::submit,
        id::RINGBUF_DISCARD => output::discard,
        id::RINGBUF_QUERY => output::query,
        id::PERF_EVENT_OUTPUT => output::perf_event,
        id::TRACE_PRINTK => print::trace_printk,
        id::KTIME_GET_NS => system::monotonic_time,
        id::KTIME_GET_BOOT_NS => system::boot_time,
        id::KTIME_GET_COARSE_NS => system::coarse_time,
        id::KTIME_GET_TAI_NS => system::atomic_time,
        id::JIFFIES64 => system::jiffies,
        id::GET_PRANDOM_U32 => system::random,
        id::GET_SMP_PROCESSOR_ID | id::GET_NUMA_NODE_ID => system::only_cpu,
        id::REDIRECT => xdp::redirect,
        id::REDIRECT_MAP => xdp::redirect_map,
        id::CSUM_DIFF => checksum::diff,
        id::CHECK_MTU => xdp::check_mtu,
        id::XDP_ADJUST_HEAD => xdp::adjust_head,
        id::XDP_ADJUST_META => xdp::adjust_meta,
        id::XDP_ADJUST_TAIL => xdp::adjust_tail,
        id::XDP_GET_BUFF_LEN => xdp::buff_len,
        id::XDP_LOAD_BYTES => xdp::load_bytes,
        id::XDP_STORE_BYTES => xdp::store_bytes,
        id::SK_RELEASE => socket::release,
        heap::SUPPLY => service::supply,
        heap::ALLOC_PAGES => service::alloc_pages,
        heap::FREE_PAGES => service::free_pages,
        other => match socket::protocol_of(other).ok_or(Lacking::Helper(other))? {
            Protocol::Tcp => socket::lookup_tcp,
            Protocol::Udp => socket::lookup_udp,
        },
    })
}

pub(crate) fn of_service(service: Service) -> Function {
    match service {
        Service::Poll => service::poll,
        Service::Cancelled => service::cancelled,
        Service::Supply => service::supply,
        Service::AllocPages => service::alloc_pages,
        Service::FreePages => service::free_pages,
    }
}

/// The helper that an operation of a map stands for.
pub(crate) fn of_map_op(op: MapOp) -> Option<HelperId> {
    id::all(Hook::XDP).find(|row| row.map_op == Some(op)).map(|row| row.id)
}

/// What a program passes for a map. Like the kernel's address of a map, it is far from zero.
pub(crate) fn handle(map: MapId) -> u64 {
    0xffff_8000_0000_0000 | u64::from(map.0)
}

#[inline]
fn map_of(machine: &mut Machine, handle: u64) -> &mut Map {
    &mut machine.maps[MapId(handle as u32)]
}

/// # Safety
///
/// Unless `len` is 0, that many bytes at `address` are readable and stay unchanged while borrowed.
#[inline]
unsafe fn bytes<'a>(address: u64, len: u32) -> &'a [u8] {
    match len {
        0 => &[],
        // SAFETY: the caller's promise.
        _ => unsafe { std::slice::from_raw_parts(address as *const u8, len as usize) },
    }
}

/// The `r0` of a helper that returns 0 or an error.
#[inline]
fn status(result: Result<(), Errno>) -> u64 {
    result.map_or_else(Errno::result, |()| 0)
}
