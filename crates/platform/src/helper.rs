//! The vocabulary in which the tables of helpers and kfuncs describe a call.

use kopsc_isa::HelperId;

use crate::hook_set::HookSet;
use crate::managed::Graph;
use crate::rewrite::Rewrite;
use crate::typed::Trust;
use crate::{Hook, MapOp, MapType, Returns, View};

/// What is done to some memory or a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is only read.
    Read,
    /// It may be written, in whole or in part.
    Write,
    /// Both.
    ReadWrite,
}

impl Access {
    /// Whether the old contents matter.
    pub fn reads(self) -> bool {
        self != Self::Write
    }

    /// Whether the contents may change.
    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

/// What one argument must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arg {
    /// Any value. The helper never uses it as an address without checking it.
    Number,
    /// An argument of a format, which the program may leave unset. The format may have the helper
    /// read memory at it, which the helper does safely.
    Optional,
    /// The program's context.
    Context,
    /// A map of one of these types, and what the helper does to its entries.
    Map(&'static [MapType], Access),
    /// The address of a key of the map that an earlier argument gave.
    Key,
    /// The address of a value of that map.
    Value(Access),
    /// The address of as many bytes as the next argument says.
    Buffer(Access),
    /// A [`Buffer`](Self::Buffer) that may be NULL if its size is 0.
    BufferOrNull(Access),
    /// The size of the buffer in the argument before, which must be at least this.
    Size(u32),
    /// The address of one aligned 32-bit word.
    Word(Access),
    /// The size of the record that the helper returns.
    RecordSize,
    /// A ring-buffer record, which the helper gives back.
    ReleaseRecord,
    /// The spin lock in a map value, which the helper takes.
    Lock,
    /// The spin lock that is held, which the helper releases.
    Unlock,
    /// Never read, so it may be unset.
    Unused,
    /// The constant 0.
    Zero,
    /// NULL, or that.
    OrNull(&'static Arg),
    /// The address of memory of a fixed size.
    Fixed { size: u32, align: u32, access: Access },
    /// A NUL-terminated string in frozen data.
    Text,
    /// A [`View`] of a socket: [`View::Socket`] alone if `full`.
    Socket { full: bool },
    /// A [`View`] of a socket, or a kernel `struct sock_common`.
    AnySocket,
    /// A socket whose reference the helper gives back.
    ReleaseSocket,
    /// A kernel struct, with at least this trust. [`Trust::Untrusted`] asks for none.
    Kernel { name: &'static str, needs: Trust },
    /// A kernel struct whose reference the helper gives back.
    ReleaseKernel(&'static str),
    /// A per-CPU variable of the kernel, or a per-CPU allocation.
    PerCpu,
    /// A constant: the id of a struct in the kernel's BTF.
    KernelType,
    /// A constant: the id of a struct in the object's BTF.
    OwnType,
    /// A buffer that outlives the call, and so lies in a map value. A size follows.
    DynptrSource,
    /// Room for a dynptr, which the helper makes.
    NewDynptr(Dynptr),
    /// Room for a copy of the dynptr in an earlier argument.
    CloneDynptr,
    /// A dynptr, and what the helper does to its data.
    Dynptr(Access),
    /// A ring-buffer dynptr, which the helper gives back.
    ReleaseDynptr,
    /// NULL, or a buffer whose size is the [`RecordSize`](Self::RecordSize) after it.
    SliceBuffer,
    /// Room for an iterator, which the helper starts.
    NewIterator(&'static Iter),
    /// An iterator, which the helper advances.
    NextOf(&'static Iter),
    /// An iterator, which the helper ends.
    EndIterator(&'static Iter),
    /// A function of the program.
    Callback(&'static Callback),
    /// Any value. The callback gets it.
    CallbackData,
    /// The timer in a map value. A map among the arguments must be that value's.
    Timer,
    /// The work item in a map value. A map among the arguments must be that value's.
    Workqueue,
    /// A kptr in a map value or an allocated object.
    Kptr,
    /// NULL, or a reference that moves into the kptr before it.
    NewKptr,
    /// The root of a list or tree, whose lock is held.
    Root(Graph),
    /// The node of an owned object, which moves into the root before it.
    InsertNode(Graph),
    /// A node that may be in the root before it.
    RemoveNode(Graph),
    /// An owned allocation, which the helper gives back.
    DropObject { per_cpu: bool },
    /// An allocated object with a `struct bpf_refcount`.
    Refcounted,
    /// The address of a 64-bit word of the heap, which the call changes atomically.
    HeapWord,
    /// A number that the call may put in the heap.
    HeapValue,
    /// The map that declares the object's heap.
    Heap,
}

/// What a dynptr points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Dynptr {
    Local,
    Ringbuf,
    Skb,
    Xdp,
}

/// A kind of open-coded iterator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Iter {
    /// The name of its struct.
    pub name: &'static str,
    /// That struct's size.
    pub size: u32,
    /// Whether it may be used only inside an RCU read section.
    pub needs_rcu: bool,
    /// Whether it may give elements again after it has given NULL.
    pub restarts: bool,
}

/// How a helper calls a function of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callback {
    /// What the function gets, from `r1` on.
    pub params: &'static [Param],
    /// What it must return.
    pub returns: Returns,
    /// When it is called.
    pub runs: Runs,
}

/// When a callback is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Runs {
    /// Any number of times, before the helper returns.
    Repeatedly,
    /// The same, but at most as often as the helper's first argument says.
    Counted,
    /// After the program has ended, with no context.
    Later { sleepable: bool },
}

/// What a callback gets in one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    /// The number of calls before this one.
    Index,
    /// The helper's [`Arg::CallbackData`].
    Data,
    /// The map of the helper's arguments.
    Map,
    /// A key of that map.
    Key,
    /// A value of that map.
    Value,
    /// A dynptr that lives for this call.
    Dynptr,
    /// A node of the tree in the helper's arguments.
    Node,
    /// The helper's argument with this index, from 0.
    Passed(usize),
    /// A kernel struct with this name.
    Kernel(&'static str),
}

/// What a helper returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Ret {
    /// Nothing: `r0` may not be read.
    Nothing,
    /// Any 64-bit number.
    Number,
    /// NULL, or a value of the map in its arguments. A lookup gives what [`MapType::lookup`] says.
    ValueOrNull,
    /// NULL, or a ring-buffer record that must be given back.
    RecordOrNull,
    /// A value of the map in its arguments.
    Value,
    /// An error from -4095 up, or at most its first [`Arg::Size`].
    Length,
    /// The number of a processor.
    Cpu,
    /// NULL, or a socket.
    View { view: View, link: Link },
    /// A kernel struct.
    Kernel { name: &'static str, trust: Trust, nullable: bool, link: Link },
    /// NULL, or memory of a fixed size.
    Memory { size: u32, writable: bool },
    /// NULL, or [`Arg::RecordSize`] bytes of the dynptr. Those of a packet come only if `may_copy`,
    /// and then they may be the [`Arg::SliceBuffer`].
    Slice { writable: bool, may_copy: bool },
    /// NULL, or [`Arg::RecordSize`] writable bytes that live as long as the first argument.
    Bytes,
    /// Eight writable bytes that live as long as the program runs.
    Cookie,
    /// One processor's copy of the [`Arg::PerCpu`].
    PerCpu { nullable: bool },
    /// NULL, or the reference that the [`Arg::Kptr`] held.
    OldKptr,
    /// NULL, or an owned allocation of the [`Arg::OwnType`].
    NewObject { per_cpu: bool },
    /// NULL, or a node of the [`Arg::Root`].
    Node { owned: bool },
    /// NULL, or another reference to the [`Arg::Refcounted`].
    SameObject,
    /// The first argument, as an untrusted pointer to the [`Arg::KernelType`].
    Cast,
    /// The struct behind the context: see [`Hook::kernel_context`].
    KernelContext,
}

/// What keeps the object behind a result alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Nothing that the program holds.
    None,
    /// A new reference, which must be given back.
    Acquires,
    /// The reference of the first argument, if that has one.
    SharesFirst,
}

/// What a call does to the flow of the program, or to the section that it runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Effect {
    None,
    /// It may replace the running program with another.
    TailCall,
    /// It ends the program.
    Throw,
    /// It cancels the run.
    Cancel(crate::cancel::Cause),
    EnterRcu,
    LeaveRcu,
    DisablePreemption,
    EnablePreemption,
    /// It returns 1 with a debt to the heap, or 0 with none.
    Claim,
    /// It pays one such debt.
    Settle,
}

/// One row of the tables: a helper or a kfunc, as some hooks have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Helper {
    /// Its number, or 0 for a kfunc.
    pub id: HelperId,
    /// Its arguments, from `r1` on.
    pub args: &'static [Arg],
    /// Its result.
    pub ret: Ret,
    /// What else it does.
    pub effect: Effect,
    /// Whether only programs under a GPL-compatible licence may call it.
    pub gpl_only: bool,
    /// Whether its memory arguments may lie in the packet.
    pub takes_packet: bool,
    /// Whether it may move or resize the packet, which voids every pointer into it. With an
    /// [`Arg::Dynptr`], it does so only if that is a [`Dynptr::Skb`].
    pub moves_packet: bool,
    /// Whether it may sleep.
    pub sleeps: bool,
    /// Whether it uses what the hook has set up for this run of the program.
    pub needs_run: bool,
    /// Whether it may be called while a spin lock is held.
    pub under_lock: bool,
    /// Whether its result, or what it writes, is commonly an address in the kernel.
    pub gives_addresses: bool,
    /// Whether it may read memory at addresses that it finds in a buffer, which it does safely.
    pub follows_addresses: bool,
    /// The operation of its map that the kernel calls in its place.
    pub map_op: Option<MapOp>,
    /// What else the kernel makes of the call.
    pub rewrite: Rewrite,
    pub(crate) c_name: &'static str,
    pub(crate) hooks: HookSet,
    /// Set if the row is only for the sleepable forms of its hooks, or only for the others.
    pub(crate) if_sleepable: Option<bool>,
}

impl Helper {
    pub(crate) fn is_for(&self, hook: Hook) -> bool {
        hook.is_in(self.hooks) && self.if_sleepable.is_none_or(|wanted| wanted == hook.sleepable)
    }

    /// A helper's name without `bpf_`, or a kfunc's whole name.
    pub fn name(&self) -> &'static str {
        self.c_name.strip_prefix("bpf_").filter(|_| self.id.0 != 0).unwrap_or(self.c_name)
    }

    /// The name by which C calls it.
    pub fn c_name(&self) -> &'static str {
        self.c_name
    }
}
