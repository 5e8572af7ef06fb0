//! The contexts and sockets that programs see, field by field.

mod cgroup;
mod network;
mod own;
mod rewrite;
mod skb;
mod socket;
mod tracing;

use kopsc_isa::Size;

use self::rewrite::{Guard, Rule};
use crate::hook_set::{ALL, HookSet, NONE};
use crate::typed::Trust;
use crate::{Access, Arch, Hook, KernelField, ProgramType as P, Quantity};

/// What a load of a field gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FieldValue {
    /// Any number of the load's size.
    Number,
    /// The address of the packet's first byte.
    PacketStart,
    /// The address after the packet's last byte.
    PacketEnd,
    /// The address of the metadata in front of the packet, or `data + 1` if the driver keeps none.
    PacketMeta,
    /// A socket.
    View { view: View, nullable: bool },
    /// A kernel struct.
    Kernel { name: &'static str, trust: Trust, nullable: bool },
    /// The address of writable memory.
    Buffer { size: u32 },
}

/// A socket as bytecode sees it: the kernel rewrites each load of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// Those fields of `struct bpf_sock` that request and time-wait sockets have too.
    SocketCommon,
    /// `struct bpf_sock`.
    Socket,
    /// `struct bpf_tcp_sock`.
    TcpSocket,
    /// `struct bpf_xdp_sock`.
    XdpSocket,
}

impl View {
    /// Every view.
    pub const ALL: [Self; 4] = [Self::SocketCommon, Self::Socket, Self::TcpSocket, Self::XdpSocket];

    /// Its fields, which are the same on every hook and read-only.
    pub fn record(self) -> &'static Record {
        match self {
            Self::SocketCommon => &socket::COMMON,
            Self::Socket => &socket::FULL,
            Self::TcpSocket => &socket::TCP,
            Self::XdpSocket => &socket::XDP,
        }
    }
}

/// A field of a [`Record`]. Each access must lie within it, and be aligned to its own size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextField {
    /// Its name in C.
    pub name: &'static str,
    /// Its offset in the record that bytecode sees.
    pub offset: u32,
    /// Its size there, or that of an element if it is an array.
    pub size: Size,
    /// The number of its bytes.
    pub length: u32,
    /// What it holds.
    pub value: FieldValue,
    /// The members that lead from the kernel's own struct to the value, if the field is rewritten.
    /// Only its [`formula`](Self::formula) tells all.
    pub path: &'static [KernelField],
    rule: Rule,
    guard: Guard,
    /// The option of the kernel's configuration without which it is a constant.
    option: Option<Quantity>,
    /// The rows that stand in for this one on their own hooks, where its value lies elsewhere.
    variants: &'static [Self],
    readers: HookSet,
    writers: HookSet,
    /// The sizes of the loads that it takes, in bytes, or-ed together.
    loads: u32,
    /// The same for stores.
    stores: u32,
    /// An access must start within this many bytes.
    starts: u32,
}

/// A load or a store that the verifier has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldAccess {
    /// The program's hook.
    pub hook: Hook,
    /// Its offset in the record that bytecode sees.
    pub offset: u32,
    /// Its size.
    pub size: Size,
    /// Whether it is a store.
    pub writes: bool,
    /// Whether the program reads `tstamp_type`, which changes what `tstamp` means.
    pub knows_tstamp_type: bool,
}

/// Accesses of every size.
const ANY_SIZE: u32 = 1 | 2 | 4 | 8;

/// A number that is read only whole.
const fn whole(offset: u32, name: &'static str, size: Size) -> ContextField {
    let bytes = size.bytes();
    ContextField {
        name,
        offset,
        size,
        length: bytes,
        value: FieldValue::Number,
        path: &[],
        rule: Rule::Plain,
        guard: Guard::None,
        option: None,
        variants: &[],
        readers: ALL,
        writers: NONE,
        loads: bytes,
        stores: bytes,
        starts: u32::MAX,
    }
}

const fn word(offset: u32, name: &'static str) -> ContextField {
    whole(offset, name, Size::B4)
}

const fn long(offset: u32, name: &'static str) -> ContextField {
    whole(offset, name, Size::B8)
}

/// A word that may also be read in parts.
const fn narrow(offset: u32, name: &'static str) -> ContextField {
    word(offset, name).loads(1 | 2 | 4)
}

const fn socket(offset: u32, name: &'static str, view: View, nullable: bool) -> ContextField {
    long(offset, name).holds(FieldValue::View { view, nullable })
}

impl ContextField {
    const fn holds(self, value: FieldValue) -> Self {
        Self { value, ..self }
    }

    const fn times(self, count: u32) -> Self {
        Self { length: self.length * count, ..self }
    }

    const fn on(self, readers: HookSet) -> Self {
        Self { readers, ..self }
    }

    const fn written(self, writers: HookSet) -> Self {
        Self { writers, ..self }
    }

    const fn loads(self, loads: u32) -> Self {
        Self { loads, ..self }
    }

    const fn stores(self, stores: u32) -> Self {
        Self { stores, ..self }
    }

    const fn starts(self, starts: u32) -> Self {
        Self { starts, ..self }
    }

    const fn by(self, path: &'static [KernelField]) -> Self {
        Self { path, ..self }
    }

    const fn rule(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    const fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    const fn with(self, option: Quantity) -> Self {
        Self { option: Some(option), ..self }
    }

    const fn but(self, variants: &'static [Self]) -> Self {
        Self { variants, ..self }
    }

    /// Whether the kernel rewrites its accesses. Any other is plain memory at its own offset.
    pub fn is_rewritten(&self) -> bool {
        !self.path.is_empty() || self.rule != Rule::Plain
    }

    /// Whether native code on `hook` can use it.
    pub fn is_native(&self, hook: Hook) -> bool {
        hook.is_native() && self.exists_on(hook)
    }

    /// Whether programs on `hook` have this field.
    pub fn exists_on(&self, hook: Hook) -> bool {
        hook.is_in(self.readers)
    }

    /// Checks an access at `inside` bytes into the field against one set of sizes.
    fn takes(&self, inside: u32, size: Size, sizes: u32, done: &str) -> Result<(), String> {
        let (name, bytes) = (self.name, size.bytes());
        if sizes == self.length && (inside, bytes) != (0, sizes) {
            Err(format!("`{name}` may be {done} only whole, as {sizes} bytes"))
        } else if sizes & bytes == 0 {
            Err(format!("`{name}` may not be {done} {bytes} bytes at a time"))
        } else if !(self.offset + inside).is_multiple_of(bytes) {
            Err(format!("`{name}` is {done} at an offset that is not a multiple of {bytes}"))
        } else if inside + bytes > self.length {
            Err(format!("{bytes} bytes are {done} past the end of `{name}`"))
        } else if inside >= self.starts {
            Err(format!("`{name}` may not be {done} from its byte {inside}"))
        } else {
            Ok(())
        }
    }
}

/// A context or a [`View`].
#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    /// The name of its struct, or nothing if it has none.
    pub name: &'static str,
    /// Its fields on any hook, by ascending offset.
    pub fields: &'static [ContextField],
}

impl Record {
    /// Every context, on each architecture, and every view. Some come more than once.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let contexts = P::ALL.iter().flat_map(|ty| Arch::ALL.map(|arch| ty.context_on(arch)));
        contexts.chain(View::ALL.map(View::record))
    }

    /// The field that an access touches, or why a program on `hook` may not make it.
    pub fn access(
        &'static self,
        hook: Hook,
        offset: u64,
        size: Size,
        access: Access,
    ) -> Result<&'static ContextField, String> {
        let inside = |field: &ContextField| offset.wrapping_sub(field.offset.into());
        let Some(field) = self.fields.iter().find(|field| inside(field) < field.length.into())
        else {
            let offset = offset as i64;
            return Err(match self.name {
                "" => format!("the context has no field at offset {offset}"),
                name => format!("`struct {name}` has no field at offset {offset}"),
            });
        };
        if field.readers == NONE {
            return Err(format!("only a full socket has `{}`: see `bpf_sk_fullsock`", field.name));
        }
        if !field.exists_on(hook) {
            return Err(format!("`{hook}` programs have no `{}`", field.name));
        }
        if access.reads() {
            field.takes(inside(field) as u32, size, field.loads, "read")?;
        }
        if access.writes() {
            if !hook.is_in(field.writers) {
                return Err(format!("`{hook}` programs may not change `{}`", field.name));
            }
            field.takes(inside(field) as u32, size, field.stores, "written")?;
        }
        Ok(field)
    }
}

impl P {
    /// Its context on x86-64, whose name is the same everywhere.
    pub fn context(self) -> &'static Record {
        self.context_on(Arch::X86_64)
    }

    /// Whether its context differs between architectures, since it holds registers.
    pub fn has_registers(self) -> bool {
        matches!(self, P::Kprobe | P::PerfEvent)
    }

    /// Its context. That is empty where the kernel's BTF describes it.
    pub fn context_on(self, arch: Arch) -> &'static Record {
        match self {
            P::Xdp => &network::XDP_MD,
            P::SocketFilter | P::SchedCls | P::SchedAct | P::CgroupSkb | P::SkSkb => &skb::SKB,
            P::LwtIn | P::LwtOut | P::LwtXmit | P::LwtSeg6local | P::FlowDissector => &skb::SKB,
            P::SkMsg => &network::MESSAGE,
            P::SkReuseport => &network::REUSEPORT_MD,
            P::SkLookup => &network::LOOKUP,
            P::Netfilter => &network::NF_CTX,
            P::CgroupSock => &cgroup::SOCK,
            P::CgroupSockAddr => &cgroup::ADDRESS,
            P::SockOps => &cgroup::OPS,
            P::CgroupDevice => &cgroup::DEVICE,
            P::CgroupSysctl => &cgroup::SYSCTL,
            P::CgroupSockopt => &cgroup::OPTION,
            P::Kprobe => tracing::registers(arch),
            P::Tracepoint => &tracing::EVENT,
            P::PerfEvent => tracing::sample(arch),
            P::RawTracepoint => &tracing::ARGUMENTS,
            P::RawTracepointWritable => &tracing::WRITABLE_ARGUMENTS,
            P::LircMode2 => &tracing::PULSE,
            P::Syscall => &tracing::USER_DATA,
            P::Seccomp => &own::SYSTEM_CALL,
            P::Ekcfi => &own::INDIRECT_CALL,
            P::Tracing | P::Lsm | P::StructOps | P::Ext => &Record { name: "", fields: &[] },
        }
    }
}
