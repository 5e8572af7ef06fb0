//! Generates, from the tables of contexts, programs that make and record every access.

use std::fmt::Write;

use kopsc::Arch;
use kopsc_isa::Size;
use kopsc_platform::{
    Access, ContextField, FieldAccess, FieldValue, Hook, ProgramType, Record, View,
};

/// Every event has the whole context.
const ALL: u32 = u32::MAX;

/// Each program's name, section and verdict, and how many bytes of its context exist.
#[rustfmt::skip]
const PROGRAMS: &[(&str, &str, i32, u32)] = &[
    ("xdp", "xdp", 2, ALL), ("devmap", "xdp/devmap", 1, ALL),
    ("tc", "tc", -1, ALL), ("tc_unaware", "tc", -1, ALL), ("action", "action", 0, ALL),
    ("socket_filter", "socket", -1, ALL), ("cgroup_skb", "cgroup_skb/egress", 1, ALL),
    ("lwt_in", "lwt_in", 0, ALL), ("lwt_out", "lwt_out", 0, ALL), ("lwt_xmit", "lwt_xmit", 0, ALL),
    ("lwt_seg6local", "lwt_seg6local", 2, ALL), ("flow_dissector", "flow_dissector", 0, ALL),
    ("sk_skb", "sk_skb/stream_verdict", 1, ALL), ("sk_msg", "sk_msg", 1, ALL),
    ("sk_reuseport", "sk_reuseport", 1, ALL), ("sk_lookup", "sk_lookup", 1, ALL),
    ("netfilter", "netfilter", 1, ALL), ("sockops", "sockops", 1, ALL),
    ("sock_release", "cgroup/sock_release", 1, ALL),
    ("post_bind4", "cgroup/post_bind4", 1, ALL), ("post_bind6", "cgroup/post_bind6", 1, ALL),
    ("connect4", "cgroup/connect4", 1, ALL), ("connect6", "cgroup/connect6", 1, ALL),
    ("sendmsg4", "cgroup/sendmsg4", 1, ALL), ("sendmsg6", "cgroup/sendmsg6", 1, ALL),
    ("getsockopt", "cgroup/getsockopt", 1, ALL), ("setsockopt", "cgroup/setsockopt", 1, ALL),
    ("sysctl", "cgroup/sysctl", 1, ALL), ("device", "cgroup/dev", 1, ALL),
    ("kprobe", "kprobe/bpf_fentry_test6", 0, ALL), ("perf_event", "perf_event", 0, ALL),
    ("tracepoint", "tp/syscalls/sys_enter_setpgid", 0, 32), ("raw_tp", "raw_tp", 0, ALL),
    ("raw_tp_writable", "raw_tp.w/task_rename", 0, 16), ("syscall", "syscall", 0, 96),
    ("tp_btf", "tp_btf/task_rename", 0, 16), ("lsm", "lsm/task_setnice", 0, 24),
    ("fentry", "fentry/bpf_fentry_test6", 0, 48), ("fexit", "fexit/bpf_fentry_test6", 0, 56),
    ("fmod_ret", "fmod_ret/bpf_modify_return_test", 0, 24),
];

/// The program that reads each view, and how it gets one.
const VIEWS: [(View, &str, &str); 4] = [
    (View::SocketCommon, "sk_skb", "((struct __sk_buff *)ctx)->sk"),
    (View::Socket, "sk_msg", "((struct sk_msg_md *)ctx)->sk"),
    (View::TcpSocket, "cgroup_skb", "tcp_socket(ctx)"),
    (View::XdpSocket, "xdp", "xdp_socket()"),
];

/// Only so many bytes at each end of a long field are accessed in every size.
const EDGE: u32 = 16;
/// What is stored, once cut to size. The first is a queue's number, and the second is none.
const STORED: [u64; 2] = [0x4321, 0x0fed_cba9_8765_4321];

/// The field that is accessed. A slot of a typed context has none.
type Owner = Option<(&'static Record, &'static ContextField)>;

/// What is stored as a constant of the instruction.
pub const IMMEDIATE: u64 = 0x1357;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// A load that extends the sign.
    Signed,
    /// A store of [`IMMEDIATE`].
    Immediate,
}

/// One access, whose place among its program's is its number.
pub struct Step {
    pub field: Owner,
    pub access: FieldAccess,
    pub form: Form,
    /// Whether it is a load that comes before any store.
    pub is_first: bool,
}

pub struct Program {
    pub name: &'static str,
    pub hook: Hook,
    pub steps: Vec<Step>,
    has_stored: bool,
    text: String,
}

pub fn all(arch: Arch) -> Vec<Program> {
    let make =
        |(index, &(name, section, verdict, bytes)): (usize, &(&'static str, &str, i32, u32))| {
            let hook = Hook::of_section(section).unwrap();
            let mut program =
                Program { name, hook, steps: Vec::new(), has_stored: false, text: String::new() };
            program.body(arch, bytes);
            let when = |holds: bool, text: String| if holds { text } else { String::new() };
            // Linux lets these make no tail call.
            let hands_over =
                !hook.sleepable && hook.program_type != ProgramType::RawTracepointWritable;
            let is_prepared = matches!(section, "tc" | "action" | "sockops");
            let prepare = when(is_prepared, format!("PREPARE({section});"));
            let twin = when(hands_over, format!("TWIN({name})"));
            let hand_over = when(hands_over, format!("HAND_OVER({name});"));
            let (body, count) = (&program.text, program.steps.len());
            program.text = format!(
                "_Static_assert({count} <= MAX_ACCESSES, \"\");\n{twin}\n\
             SEC(\"{section}\") int on_{name}(void *ctx)\n{{\n\
             volatile __u64 *out = next_record({index});\n\
             {prepare}\nif (out) {{\n{body}}}\n{prepare}\n{hand_over}\nreturn {verdict};\n}}\n"
            );
            program
        };
    PROGRAMS.iter().enumerate().map(make).collect()
}

pub fn source(programs: &[Program]) -> String {
    programs.iter().map(|program| program.text.as_str()).collect()
}

impl Program {
    fn body(&mut self, arch: Arch, bytes: u32) {
        if self.hook.has_typed_context() {
            return (0..bytes).step_by(8).for_each(|at| self.load("ctx", None, at, Size::B8));
        }
        let record = self.hook.context_on(arch);
        self.loads("ctx", record, bytes);
        let name = self.name;
        for (view, _, expression) in VIEWS.into_iter().filter(|row| row.1 == name) {
            self.text += &format!("{{ void *view = {expression};\nif (view) {{\n");
            self.loads("view", view.record(), ALL);
            self.text += "} }\n";
        }
        for field in record.fields {
            self.stores(record, field, bytes);
        }
    }

    /// Reading this field changes what `tstamp` means.
    fn knows_tstamp_type(&self) -> bool {
        matches!(self.name, "tc" | "action")
    }

    fn places(
        &self,
        record: &'static Record,
        field: &ContextField,
        bytes: u32,
        how: Access,
    ) -> Vec<(u32, Size)> {
        let end = bytes.min(field.offset + field.length);
        let all =
            Size::ALL.into_iter().flat_map(|size| (field.offset..end).map(move |at| (at, size)));
        all.filter(|&(at, size)| size == Size::B8 || at < field.offset + EDGE || at + EDGE >= end)
            .filter(|_| field.name != "tstamp_type" || self.knows_tstamp_type())
            .filter(|&(at, size)| record.access(self.hook, at.into(), size, how).is_ok())
            .collect()
    }

    fn loads(&mut self, base: &str, record: &'static Record, bytes: u32) {
        for field in record.fields {
            let (owner, places) =
                (Some((record, field)), self.places(record, field, bytes, Access::Read));
            for &(at, size) in &places {
                self.load(base, owner, at, size);
            }
            if let Some(&(at, size)) = places
                .first()
                .filter(|place| place.1 < Size::B8 && field.value == FieldValue::Number)
            {
                let (id, bits) = (self.step(owner, (at, size), false, Form::Signed), size.bits());
                writeln!(self.text, "LOAD({id}, {base}, s{bits}, {at}, __u64);").unwrap();
            }
        }
    }

    /// Makes each store to a field, reads back what lies around it, and puts the old value back.
    fn stores(&mut self, record: &'static Record, field: &'static ContextField, bytes: u32) {
        let (owner, unit) = (Some((record, field)), field.size.max(Size::B4));
        for (at, size) in self.places(record, field, bytes, Access::Write) {
            let around = size.max(unit);
            let (start, old) = (at - at % around.bytes(), self.steps.len());
            self.load("ctx", owner, start, around);
            for value in &STORED[usize::from(field.length > field.size.bytes())..] {
                self.store(owner, at, size, &format!("{:#x}", size.truncate(*value)));
                self.load("ctx", owner, start, around);
            }
            if (at, size) == (field.offset, unit) {
                let (id, bits) = (self.step(owner, (at, size), true, Form::Immediate), size.bits());
                writeln!(self.text, "STORE_IMMEDIATE({id}, ctx, u{bits}, {at}, {IMMEDIATE});")
                    .unwrap();
                self.load("ctx", owner, start, around);
            }
            self.store(owner, start, around, &format!("out[{old}]"));
        }
    }

    fn step(
        &mut self,
        field: Owner,
        (offset, size): (u32, Size),
        writes: bool,
        form: Form,
    ) -> usize {
        let (hook, knows_tstamp_type) = (self.hook, self.knows_tstamp_type());
        let access = FieldAccess { hook, offset, size, writes, knows_tstamp_type };
        self.has_stored |= writes;
        self.steps.push(Step { field, access, form, is_first: !self.has_stored });
        self.steps.len() - 1
    }

    fn load(&mut self, base: &str, field: Owner, at: u32, size: Size) {
        let is_number = field.is_some_and(|(_, field)| field.value == FieldValue::Number);
        let (id, bits) = (self.step(field, (at, size), false, Form::Plain), size.bits());
        let kept = if is_number { bits } else { 64 };
        writeln!(self.text, "LOAD({id}, {base}, u{bits}, {at}, __u{kept});").unwrap();
    }

    fn store(&mut self, field: Owner, at: u32, size: Size, value: &str) {
        let (id, bits) = (self.step(field, (at, size), true, Form::Plain), size.bits());
        writeln!(self.text, "STORE({id}, ctx, u{bits}, {at}, {value});").unwrap();
    }
}
