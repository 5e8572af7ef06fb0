//! The kfuncs that extend the language: allocations, lists and trees, dynptrs, counting iterators,
//! critical sections, work items and exceptions.

use super::GENERAL;
use crate::Access::{Read, Write};
use crate::Arg::*;
use crate::hook_set::*;
use crate::managed::Graph::{List, Tree};
use crate::rewrite::{Hidden, Inline};
use crate::row::kfuncs;
use crate::{Arg, Effect, Helper, Iter, MapType as M, Param, Ret, Returns, Runs};

const NUMBERS: &Iter = &Iter { name: "bpf_iter_num", size: 8, needs_rcu: false, restarts: false };
const BITS: &Iter = &Iter { name: "bpf_iter_bits", size: 16, needs_rcu: false, restarts: false };

const LESS: Arg = Callback(&crate::Callback {
    params: &[Param::Node, Param::Node],
    returns: Returns::within(0, 1),
    runs: Runs::Repeatedly,
});
const WORK: Arg = Callback(&crate::Callback {
    params: &[Param::Map, Param::Key, Param::Value],
    returns: Returns::within(0, 0),
    runs: Runs::Later { sleepable: true },
});

/// An insertion that fails drops the object.
const INSERTED: &[Hidden] = &[Hidden::Meta, Hidden::NodeOffset];

impl Ret {
    const INT: Self = Self::Memory { size: 4, writable: false };
    const OBJECT: Self = Self::NewObject { per_cpu: false };
    const PER_CPU_OBJECT: Self = Self::NewObject { per_cpu: true };
    const OWNED_NODE: Self = Self::Node { owned: true };
    const BORROWED_NODE: Self = Self::Node { owned: false };
}

pub(super) const ROWS: &[Helper] = kfuncs! {
    bpf_obj_new_impl(OwnType, Unused) -> OBJECT, GENERAL, hides(&[Hidden::Size, Hidden::Meta]);
    bpf_percpu_obj_new_impl(OwnType, Unused) -> PER_CPU_OBJECT, GENERAL, hides(&[Hidden::Size, Hidden::PerCpuMeta]);
    bpf_obj_drop_impl(DropObject { per_cpu: false }, Unused) -> Nothing, GENERAL, hides(&[Hidden::Meta]);
    bpf_percpu_obj_drop_impl(DropObject { per_cpu: true }, Unused) -> Nothing, GENERAL, hides(&[Hidden::Null]);
    bpf_refcount_acquire_impl(Refcounted, Unused) -> SameObject, GENERAL, locked, hides(&[Hidden::Meta]);
    bpf_list_push_front_impl(Root(List), InsertNode(List), Unused, Unused) -> Number, GENERAL, locked, hides(INSERTED);
    bpf_list_push_back_impl(Root(List), InsertNode(List), Unused, Unused) -> Number, GENERAL, locked, hides(INSERTED);
    bpf_list_pop_front(Root(List)) -> OWNED_NODE, GENERAL, locked;
    bpf_list_pop_back(Root(List)) -> OWNED_NODE, GENERAL, locked;
    bpf_rbtree_add_impl(Root(Tree), InsertNode(Tree), LESS, Unused, Unused) -> Number, GENERAL, locked, hides(INSERTED);
    bpf_rbtree_remove(Root(Tree), RemoveNode(Tree)) -> OWNED_NODE, GENERAL, locked;
    bpf_rbtree_first(Root(Tree)) -> BORROWED_NODE, GENERAL, locked;

    bpf_throw(Number) -> Nothing, GENERAL, effect(Effect::Throw);
    bpf_rcu_read_lock() -> Nothing, ALL, effect(Effect::EnterRcu);
    bpf_rcu_read_unlock() -> Nothing, ALL, effect(Effect::LeaveRcu);
    bpf_preempt_disable() -> Nothing, ALL, effect(Effect::DisablePreemption);
    bpf_preempt_enable() -> Nothing, ALL, effect(Effect::EnablePreemption);
    bpf_cast_to_kern_ctx(Context) -> KernelContext, ALL, inline(Inline::Cast);
    bpf_rdonly_cast(Optional, KernelType) -> Cast, ALL, inline(Inline::Cast);
    bpf_copy_from_user_str(Buffer(Write), Size(0), Optional, Number) -> Number, ALL, sleeps;

    bpf_dynptr_slice(Dynptr(Read), Number, SliceBuffer, RecordSize) -> slice(false, true), ALL;
    bpf_dynptr_slice_rdwr(Dynptr(Read), Number, SliceBuffer, RecordSize) -> slice(true, true), PACKET_WRITERS;
    bpf_dynptr_adjust(Dynptr(Read), Number, Number) -> Number, ALL;
    bpf_dynptr_is_null(Dynptr(Read)) -> Number, ALL;
    bpf_dynptr_is_rdonly(Dynptr(Read)) -> Number, ALL;
    bpf_dynptr_size(Dynptr(Read)) -> Number, ALL;
    bpf_dynptr_clone(Dynptr(Read), CloneDynptr) -> Number, ALL;

    bpf_iter_num_new(NewIterator(NUMBERS), Number, Number) -> Number, ALL, inline(Inline::StartCount);
    bpf_iter_num_next(NextOf(NUMBERS)) -> INT, ALL, inline(Inline::NextCount);
    bpf_iter_num_destroy(EndIterator(NUMBERS)) -> Nothing, ALL, inline(Inline::EndCount);
    bpf_iter_bits_new(NewIterator(BITS), Optional, Number) -> Number, ALL;
    bpf_iter_bits_next(NextOf(BITS)) -> INT, ALL;
    bpf_iter_bits_destroy(EndIterator(BITS)) -> Nothing, ALL;

    bpf_wq_init(Workqueue, Map(M::WITH_TIMERS, Read), Number) -> Number, ALL;
    bpf_wq_set_callback_impl(Workqueue, WORK, Number, Unused) -> Number, ALL, hides(&[Hidden::Aux]);
    bpf_wq_start(Workqueue, Number) -> Number, ALL;
};
