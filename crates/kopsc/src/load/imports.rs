//! What the loader needs to fill a module's imports.
//!
//! Addresses come from the *anchor*, a program that names each function and variable by its BTF and
//! stores what the kernel puts there. The loader keeps the anchor, and with it the modules that
//! those lie in, the object's BTF, and what the verifier makes ready for helpers.

use std::collections::btree_map::{BTreeMap, Entry};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use kopsc_btf::{Btf, Named, TypeId};
use kopsc_elf::{KernelSymbol, Module};
use kopsc_isa::Slot;
use kopsc_isa::text::{NoNames, assemble};
use kopsc_platform::rewrite::HOT_VARIABLE;
use kopsc_platform::stub::NO_STUB;
use kopsc_platform::{Import, ProgramType, helpers, managed};

use super::LoadError;
use super::bpf::{self, Program};
use super::error::Doing;
use super::running::{Found, Running};
use super::stubs::Chosen;

/// `KOPS_UNUSED`. The import's cell stays 0.
const UNUSED: u64 = u64::MAX;
/// As many addresses as the offsets of stores reach.
const MAX_NAMES: usize = 4096;

/// The kernel seeds `bpf_get_prandom_u32` for the first program that calls it.
const SEED: &str = "call 7";
/// It keeps buffers for call chains while a program has a call of `bpf_get_task_stack`.
const KEEP_BUFFERS: &str =
    "call 158\n mov %r1, %r0\n mov %r2, %r10\n add %r2, -8\n mov %r3, 0\n mov %r4, 0\n call 141";

pub struct Bindings {
    /// By import.
    pub addresses: Vec<u64>,
    /// By program.
    pub probes: Vec<Option<OwnedFd>>,
    pub anchor: Option<OwnedFd>,
}

/// `types` is the module's BTF in the kernel.
pub fn resolve(
    module: &Module,
    chosen: &[Chosen],
    types: &io::Result<OwnedFd>,
    kernel: &Running,
) -> Result<Bindings, LoadError> {
    let description = &module.description;
    let users =
        chosen.iter().rev().flat_map(|it| it.program.imports.iter().map(move |&at| (at, it)));
    let mut addresses = vec![UNUSED; description.imports.len()];
    let mut probes = Vec::from_iter(description.programs.iter().map(|_| None));
    let (mut anchor, mut symbols) = (Anchor::default(), SymbolList::default());
    for (at, user) in BTreeMap::from_iter(users) {
        let lacking = |name: &str| LoadError::Lacking {
            program: user.program.name.clone(),
            what: format!("`{name}`"),
        };
        let mut want = |name, kind| {
            let imports = match anchor.wanted.entry(name) {
                Entry::Occupied(known) => &mut known.into_mut().1,
                Entry::Vacant(new) => {
                    let found = kernel.find(name, kind)?.ok_or_else(|| lacking(name))?;
                    &mut new.insert((found, Vec::new())).1
                }
            };
            imports.push(at);
            Ok::<_, LoadError>(())
        };
        match description.imports[at] {
            Import::Helper(first_like, _) => {
                want(helpers_of(user.program.hook.program_type), Named::Function)?;
                if let probe @ None = &mut probes[first_like as usize] {
                    *probe = Some(user.probe(&description.license)?);
                }
            }
            Import::Function(function) => want(function.name(), Named::Function)?,
            Import::Symbol(id) => match &description.symbols[id.0 as usize] {
                KernelSymbol::Function(name) => want(name, Named::Function)?,
                KernelSymbol::Variable(name) => want(name, Named::Variable)?,
                KernelSymbol::Address { name, is_weak } => {
                    let weak = is_weak.then_some(UNUSED);
                    addresses[at] = symbols.address(name)?.or(weak).ok_or_else(|| lacking(name))?;
                }
            },
            Import::Meta(ty) => {
                let btf = types.as_ref().map_err(bpf::copy_error).doing("load the object's BTF")?;
                let own = btf_with_function(module, btf)?;
                if has_managed_fields(module, ty) {
                    want("btf_find_struct_meta", Named::Function)?;
                    anchor.types = Some(own);
                } else {
                    prepare_per_cpu(own, ty, kernel)?;
                }
            }
            Import::Hot => want(HOT_VARIABLE, Named::Variable)?,
            Import::StubId(_) => addresses[at] = NO_STUB,
            _ => addresses[at] = 0,
        }
    }
    let calls = |name| {
        let id = helpers::by_name(name);
        chosen.iter().any(|it| id.is_some_and(|id| it.program.needs.helpers.contains(&id)))
    };
    anchor.keeps_buffers = calls("get_stack") || calls("get_task_stack");
    let is_needed = !anchor.wanted.is_empty() || anchor.keeps_buffers || calls("get_prandom_u32");
    let anchor = is_needed.then(|| anchor.run(&mut addresses)).transpose();
    Ok(Bindings { anchor: anchor.doing("find the kernel's functions")?, addresses, probes })
}

#[derive(Default)]
struct Anchor<'a> {
    /// By name: a function or a variable, and the imports that get its address.
    wanted: BTreeMap<&'a str, (Found<'a>, Vec<usize>)>,
    types: Option<(&'a OwnedFd, TypeId)>,
    keeps_buffers: bool,
}

impl Anchor<'_> {
    fn run(&self, addresses: &mut [u64]) -> io::Result<OwnedFd> {
        if self.wanted.len() > MAX_NAMES {
            return Err(io::Error::other(format!("the code names more than {MAX_NAMES}")));
        }
        let store = |at| format!("lddw %r0, extern 0\n stxdw [%r1+{}], %r0\n", 8 * at);
        let stores: String = (0..self.wanted.len()).map(store).collect();
        let buffers = if self.keeps_buffers { KEEP_BUFFERS } else { "" };
        let text = format!("{stores} {SEED}\n {buffers}\n mov %r0, 0\n exit");
        let mut slots = assemble(&text, &NoNames).map_err(io::Error::other)?.slots;
        for (slots, ((id, btf), _)) in slots.chunks_mut(3).zip(self.wanted.values()) {
            (slots[0].imm, slots[1].imm) = (id.0 as i32, btf.map_or(0, AsRawFd::as_raw_fd));
        }
        let anchor = Program { types: self.types, ..Program::syscall("kops_anchor", &slots, &[]) };
        let (anchor, mut found) = (anchor.load()?, vec![0; self.wanted.len()]);
        bpf::run(&anchor, &mut found)?;
        for ((_, imports), address) in self.wanted.values().zip(found) {
            imports.iter().for_each(|&at| addresses[at] = address);
        }
        Ok(anchor)
    }
}

fn btf_with_function<'a>(
    module: &Module,
    btf: &'a OwnedFd,
) -> Result<(&'a OwnedFd, TypeId), LoadError> {
    let function = module.description.function_type.ok_or(io::ErrorKind::NotFound.into());
    Ok((btf, function.doing("find the object's BTF")?))
}

/// Code asks about a struct without such fields only if it allocates one for each CPU.
fn has_managed_fields(module: &Module, ty: TypeId) -> bool {
    let is_plain = |btf| managed::object_fields(&btf, ty).is_ok_and(|fields| fields.is_empty());
    !Btf::parse(&module.btf).is_ok_and(is_plain)
}

/// The kernel makes a cache for per-CPU objects of this size when it verifies such a call.
fn prepare_per_cpu(
    types: (&OwnedFd, TypeId),
    ty: TypeId,
    kernel: &Running,
) -> Result<(), LoadError> {
    let id = |name| kernel.types().find_function(name).map_or(0, |function| function.id.0);
    let text = format!(
        "mov %r1, {}\n mov %r2, 0\n call kfunc {}\n jeq %r0, 0, done
         mov %r1, %r0\n mov %r2, 0\n call kfunc {}\n done:\n mov %r0, 0\n exit",
        ty.0,
        id("bpf_percpu_obj_new_impl"),
        id("bpf_percpu_obj_drop_impl"),
    );
    let load = |slots: &[Slot]| {
        Program { types: Some(types), ..Program::syscall("kops_probe", slots, &[]) }.load()
    };
    let probe = assemble(&text, &NoNames).map_err(io::Error::other).and_then(|it| load(&it.slots));
    probe.map(drop).doing("prepare the kernel's allocator of per-CPU objects")
}

/// Where libbpf finds the symbols that have no type. It is read on first use.
#[derive(Default)]
struct SymbolList(String);

impl SymbolList {
    fn address(&mut self, name: &str) -> Result<Option<u64>, LoadError> {
        if self.0.is_empty() {
            self.0 = fs::read_to_string("/proc/kallsyms").doing("read /proc/kallsyms")?;
        }
        let (list, word) = (self.0.as_str(), format!(" {name}"));
        let mut addresses = memchr::memmem::find_iter(list.as_bytes(), &word).filter_map(|at| {
            let line = list[..at].rsplit('\n').next()?;
            let is_whole = list[at + word.len()..].starts_with(['\n', '\t']);
            u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|_| is_whole)
        });
        match addresses.next() {
            Some(0) => Err(LoadError::HiddenAddress(name.into())),
            Some(first) if addresses.any(|other| other != first) => {
                Err(LoadError::Ambiguous(name.into()))
            }
            address => Ok(address),
        }
    }
}

/// The `get_func_proto` of a type of program.
fn helpers_of(program_type: ProgramType) -> &'static str {
    use ProgramType as P;
    match program_type {
        P::SocketFilter => "sk_filter_func_proto",
        P::Kprobe => "kprobe_prog_func_proto",
        P::SchedCls | P::SchedAct => "tc_cls_act_func_proto",
        P::Tracepoint => "tp_prog_func_proto",
        P::Xdp => "xdp_func_proto",
        P::PerfEvent => "pe_prog_func_proto",
        P::CgroupSkb => "cg_skb_func_proto",
        P::CgroupSock => "sock_filter_func_proto",
        P::LwtIn => "lwt_in_func_proto",
        P::LwtOut => "lwt_out_func_proto",
        P::LwtXmit => "lwt_xmit_func_proto",
        P::LwtSeg6local => "lwt_seg6local_func_proto",
        P::SockOps => "sock_ops_func_proto",
        P::SkSkb => "sk_skb_func_proto",
        P::CgroupDevice => "cgroup_dev_func_proto",
        P::SkMsg => "sk_msg_func_proto",
        P::RawTracepoint | P::RawTracepointWritable => "raw_tp_prog_func_proto",
        P::Seccomp | P::Ekcfi => helpers_of(program_type.of_stub()),
        P::CgroupSockAddr => "sock_addr_func_proto",
        P::LircMode2 => "lirc_mode2_func_proto",
        P::SkReuseport => "sk_reuseport_func_proto",
        P::FlowDissector => "flow_dissector_func_proto",
        P::CgroupSysctl => "sysctl_func_proto",
        P::CgroupSockopt => "cg_sockopt_func_proto",
        P::Tracing => "tracing_prog_func_proto",
        P::Lsm => "bpf_lsm_func_proto",
        P::SkLookup => "sk_lookup_func_proto",
        P::Syscall => "syscall_prog_func_proto",
        P::Netfilter => "bpf_nf_func_proto",
        P::StructOps | P::Ext => unreachable!("no such program is chosen"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_without_a_type_needs_one_visible_address() {
        let list = "10 T first\n20 t first_too\n30 t twice\n40 t twice\t[veth]\n0 D hidden\n50 d last\t[veth]\n";
        let address = |name: &str| SymbolList(list.into()).address(name);
        let found = ["first", "last", "firs", "T"].map(|name| address(name).unwrap());
        assert_eq!(found, [Some(0x10), Some(0x50), None, None]);
        assert!(matches!(address("twice"), Err(LoadError::Ambiguous(_))));
        assert!(matches!(address("hidden"), Err(LoadError::HiddenAddress(_))));
    }
}
