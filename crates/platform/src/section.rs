//! The section names that select hooks.

use crate::{Attach as A, Hook, ProgramType as P};

const fn plain(program_type: P) -> Hook {
    Hook { program_type, attach: A::None, fragments: false, sleepable: false }
}

pub(crate) const fn on(attach: A) -> Hook {
    Hook { attach, ..plain(attach.program_type().expect("an attach type")) }
}

/// The names of libbpf 1.5, grouped by program type. One that ends in `+` may go on with a slash
/// and a target.
const SECTIONS: &[(&str, Hook)] = &[
    ("xdp", on(A::Xdp)),
    ("xdp.frags/devmap", on(A::XdpDevmap).fragmented()),
    ("xdp/devmap", on(A::XdpDevmap)),
    ("xdp.frags/cpumap", on(A::XdpCpumap).fragmented()),
    ("xdp/cpumap", on(A::XdpCpumap)),
    ("xdp.frags", on(A::Xdp).fragmented()),
    ("tc", plain(P::SchedCls)),
    ("tc/ingress", on(A::TcxIngress)),
    ("tc/egress", on(A::TcxEgress)),
    ("tcx/ingress", on(A::TcxIngress)),
    ("tcx/egress", on(A::TcxEgress)),
    ("classifier", plain(P::SchedCls)),
    ("netkit/primary", on(A::NetkitPrimary)),
    ("netkit/peer", on(A::NetkitPeer)),
    ("action", plain(P::SchedAct)),
    ("socket", plain(P::SocketFilter)),
    ("sk_reuseport", on(A::SkReuseportSelect)),
    ("sk_reuseport/migrate", on(A::SkReuseportSelectOrMigrate)),
    ("kprobe+", plain(P::Kprobe)),
    ("uprobe+", plain(P::Kprobe)),
    ("uprobe.s+", plain(P::Kprobe).sleeping()),
    ("kretprobe+", plain(P::Kprobe)),
    ("uretprobe+", plain(P::Kprobe)),
    ("uretprobe.s+", plain(P::Kprobe).sleeping()),
    ("kprobe.multi+", on(A::TraceKprobeMulti)),
    ("kretprobe.multi+", on(A::TraceKprobeMulti)),
    ("kprobe.session+", on(A::TraceKprobeSession)),
    ("uprobe.multi+", on(A::TraceUprobeMulti)),
    ("uretprobe.multi+", on(A::TraceUprobeMulti)),
    ("uprobe.multi.s+", on(A::TraceUprobeMulti).sleeping()),
    ("uretprobe.multi.s+", on(A::TraceUprobeMulti).sleeping()),
    ("ksyscall+", plain(P::Kprobe)),
    ("kretsyscall+", plain(P::Kprobe)),
    ("usdt+", plain(P::Kprobe)),
    ("usdt.s+", plain(P::Kprobe).sleeping()),
    ("tracepoint+", plain(P::Tracepoint)),
    ("tp+", plain(P::Tracepoint)),
    ("raw_tracepoint+", plain(P::RawTracepoint)),
    ("raw_tp+", plain(P::RawTracepoint)),
    ("raw_tracepoint.w+", plain(P::RawTracepointWritable)),
    ("raw_tp.w+", plain(P::RawTracepointWritable)),
    ("fentry+", on(A::TraceFentry)),
    ("tp_btf+", on(A::TraceRawTp)),
    ("fmod_ret+", on(A::ModifyReturn)),
    ("fexit+", on(A::TraceFexit)),
    ("fentry.s+", on(A::TraceFentry).sleeping()),
    ("fmod_ret.s+", on(A::ModifyReturn).sleeping()),
    ("fexit.s+", on(A::TraceFexit).sleeping()),
    ("iter+", on(A::TraceIter)),
    ("iter.s+", on(A::TraceIter).sleeping()),
    ("freplace+", plain(P::Ext)),
    ("lsm+", on(A::LsmMac)),
    ("lsm.s+", on(A::LsmMac).sleeping()),
    ("lsm_cgroup+", on(A::LsmCgroup)),
    ("syscall", plain(P::Syscall).sleeping()),
    ("perf_event", plain(P::PerfEvent)),
    ("lwt_in", plain(P::LwtIn)),
    ("lwt_out", plain(P::LwtOut)),
    ("lwt_xmit", plain(P::LwtXmit)),
    ("lwt_seg6local", plain(P::LwtSeg6local)),
    ("sockops", on(A::CgroupSockOps)),
    ("sk_skb", plain(P::SkSkb)),
    ("sk_skb/stream_parser", on(A::SkSkbStreamParser)),
    ("sk_skb/stream_verdict", on(A::SkSkbStreamVerdict)),
    ("sk_skb/verdict", on(A::SkSkbVerdict)),
    ("sk_msg", on(A::SkMsgVerdict)),
    ("lirc_mode2", on(A::LircMode2)),
    ("flow_dissector", on(A::FlowDissector)),
    ("cgroup_skb/ingress", on(A::CgroupInetIngress)),
    ("cgroup_skb/egress", on(A::CgroupInetEgress)),
    ("cgroup/skb", plain(P::CgroupSkb)),
    ("cgroup/sock_create", on(A::CgroupInetSockCreate)),
    ("cgroup/sock_release", on(A::CgroupInetSockRelease)),
    ("cgroup/sock", on(A::CgroupInetSockCreate)),
    ("cgroup/post_bind4", on(A::CgroupInet4PostBind)),
    ("cgroup/post_bind6", on(A::CgroupInet6PostBind)),
    ("cgroup/bind4", on(A::CgroupInet4Bind)),
    ("cgroup/bind6", on(A::CgroupInet6Bind)),
    ("cgroup/connect4", on(A::CgroupInet4Connect)),
    ("cgroup/connect6", on(A::CgroupInet6Connect)),
    ("cgroup/connect_unix", on(A::CgroupUnixConnect)),
    ("cgroup/sendmsg4", on(A::CgroupUdp4Sendmsg)),
    ("cgroup/sendmsg6", on(A::CgroupUdp6Sendmsg)),
    ("cgroup/sendmsg_unix", on(A::CgroupUnixSendmsg)),
    ("cgroup/recvmsg4", on(A::CgroupUdp4Recvmsg)),
    ("cgroup/recvmsg6", on(A::CgroupUdp6Recvmsg)),
    ("cgroup/recvmsg_unix", on(A::CgroupUnixRecvmsg)),
    ("cgroup/getpeername4", on(A::CgroupInet4Getpeername)),
    ("cgroup/getpeername6", on(A::CgroupInet6Getpeername)),
    ("cgroup/getpeername_unix", on(A::CgroupUnixGetpeername)),
    ("cgroup/getsockname4", on(A::CgroupInet4Getsockname)),
    ("cgroup/getsockname6", on(A::CgroupInet6Getsockname)),
    ("cgroup/getsockname_unix", on(A::CgroupUnixGetsockname)),
    ("cgroup/sysctl", on(A::CgroupSysctl)),
    ("cgroup/getsockopt", on(A::CgroupGetsockopt)),
    ("cgroup/setsockopt", on(A::CgroupSetsockopt)),
    ("cgroup/dev", on(A::CgroupDevice)),
    ("struct_ops+", plain(P::StructOps)),
    ("struct_ops.s+", plain(P::StructOps).sleeping()),
    ("sk_lookup", on(A::SkLookup)),
    ("netfilter", on(A::Netfilter)),
];

/// The hooks that Linux lacks.
const OWN: &[(&str, Hook)] = &[("seccomp", plain(P::Seccomp)), ("ekcfi", plain(P::Ekcfi))];

/// How sections begin for older versions of libbpf and for other loaders.
const STEMS: &[(&str, Hook)] = &[
    ("xdp_devmap", on(A::XdpDevmap)),
    ("xdp_cpumap", on(A::XdpCpumap)),
    ("cls", plain(P::SchedCls)),
    ("tcx", plain(P::SchedCls)),
    ("sched_cls", plain(P::SchedCls)),
    ("schedcls", plain(P::SchedCls)),
    ("sched_act", plain(P::SchedAct)),
    ("schedact", plain(P::SchedAct)),
    ("skfilter", plain(P::SocketFilter)),
    ("cgroup_skb", plain(P::CgroupSkb)),
    ("sock_ops", on(A::CgroupSockOps)),
    ("cgroup/sock_ops", on(A::CgroupSockOps)),
];

/// A `?` in front only tells libbpf not to load the program by default.
fn bare(section: &str) -> &str {
    section.strip_prefix('?').unwrap_or(section)
}

impl Hook {
    const fn sleeping(self) -> Self {
        Self { sleepable: true, ..self }
    }

    const fn fragmented(self) -> Self {
        Self { fragments: true, ..self }
    }

    /// The hook that libbpf gives a section, or one of kopsc's own.
    pub fn of_section(name: &str) -> Option<Self> {
        let name = bare(name);
        let kind = name.split_once('/').map_or(name, |parts| parts.0);
        let fits = |row: &str| row.strip_suffix('+').map_or(row == name, |row| row == kind);
        SECTIONS.iter().chain(OWN).find(|row| fits(row.0)).map(|row| row.1)
    }

    /// The hook of a section that libbpf knows, or whose first word is the name of one that it knows.
    pub fn guess(section: &str) -> Option<Self> {
        Self::of_section(section).or_else(|| {
            let begins = |(stem, hook): (&str, Self)| {
                let rest = bare(section).strip_prefix(stem)?;
                let ends_word = |c: char| c.is_ascii_digit() || "/_-:".contains(c);
                rest.chars().next().is_none_or(ends_word).then_some((stem.len(), rest, hook))
            };
            let known = Self::sections().chain(STEMS.iter().copied());
            let (_, rest, hook) = known.filter_map(begins).max_by_key(|found| found.0)?;
            let is_plain = match hook.program_type {
                // These need a target, or their name is a common word.
                P::Tracing | P::Lsm | P::StructOps | P::Ext | P::Syscall => false,
                // `cgroup/sock_addr` is another type.
                P::CgroupSock => !rest.starts_with('_'),
                _ => true,
            };
            is_plain.then_some(hook)
        })
    }

    /// The hook whose context is the struct with this name, if that leaves no doubt.
    pub fn of_context(name: &str) -> Option<Self> {
        let mut hooks = Self::sections()
            .map(|row| row.1)
            .filter(|hook| !name.is_empty() && hook.context().name == name);
        let first = hooks.next()?;
        let depends_on_attachment =
            matches!(first.program_type, P::CgroupSock | P::CgroupSockAddr | P::CgroupSockopt);
        (!depends_on_attachment && hooks.all(|hook| hook.program_type == first.program_type))
            .then_some(first)
    }

    /// What follows the first slash of a section's name.
    pub fn target(section: &str) -> Option<&str> {
        section.split_once('/').map(|parts| parts.1).filter(|target| !target.is_empty())
    }

    /// Each of libbpf's section names, without a target, and its hook.
    pub fn sections() -> impl Iterator<Item = (&'static str, Self)> {
        SECTIONS.iter().map(|&(name, hook)| (name.trim_end_matches('+'), hook))
    }

    /// The same for kopsc's own hooks.
    pub fn own_sections() -> impl Iterator<Item = (&'static str, Self)> {
        OWN.iter().copied()
    }

    /// Each of libbpf's section names, without a target.
    pub fn section_names() -> impl Iterator<Item = &'static str> {
        Self::sections().map(|row| row.0)
    }
}
