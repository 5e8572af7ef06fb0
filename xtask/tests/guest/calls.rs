//! Helpers and kfuncs in a real kernel: each binds, and does what it does under the kernel's JIT.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use kopsc::Arch::{self, Aarch64, X86_64};
use kopsc::kernel::LazyKernel;
use kopsc::{Cpu, Level, Options};
use kopsc_elf::{KernelLink, Object, Program, Target};
use kopsc_isa::HelperId;
use kopsc_platform::{
    Attach, Effect, Helper, Hook, Import, KernelFunction, Returns, helpers, kfuncs,
};

use crate::PLAIN;
use crate::guest::{Guest, fixture};
use crate::prototypes::with_types;

/// The helpers that the test kernels lack.
const ABSENT_HELPERS: &[&str] = &["override_return", "perf_event_read_value"];

/// The starts of the names of such kfuncs.
const ABSENT_KFUNCS: &[&str] = &["scx_bpf_", "bpf_iter_scx_"];
/// Few enough for one anchor to find all their imports.
const PROGRAMS_PER_MODULE: usize = 28;

#[test]
fn all_bind_and_agree_with_the_kernels_jit_on_x86_64() {
    bind_and_compare(X86_64, &["all", "sessions"]);
}

#[test]
fn all_bind_and_agree_with_the_kernels_jit_on_aarch64() {
    bind_and_compare(Aarch64, &["all"]);
}

fn bind_and_compare(arch: Arch, objects: &[&str]) {
    let guest = Guest::new(arch, "");
    for name in objects {
        guest.program_at(&fixture(&format!("programs/calls/{name}.c")), name, &["O1", "O2"], &[]);
    }
    guest.tool("calls");
    let mut programs = every_helper();
    programs[0].functions = present_functions(arch);
    for (index, some) in programs.chunks(PROGRAMS_PER_MODULE).enumerate() {
        write_importer(&guest, &format!("importer{index}"), some);
    }
    for name in ABSENT_HELPERS {
        let id = helpers::by_name(name).unwrap();
        let program = Importer::new(helpers::hooks_with(id)[0].into(), vec![id]);
        write_importer(&guest, &format!("absent_{name}"), &[program]);
    }
    guest.passes("calls.sh", PLAIN);
}

/// What one program imports.
struct Importer {
    section: String,
    helpers: Vec<HelperId>,
    functions: Vec<KernelFunction>,
}

impl Importer {
    fn new(section: String, helpers: Vec<HelperId>) -> Self {
        Self { section, helpers, functions: Vec::new() }
    }

    fn imports(&self, index: u32) -> impl Iterator<Item = Import> {
        let helpers = self.helpers.iter().map(move |&id| Import::Helper(index, id));
        helpers.chain(self.functions.iter().copied().map(Import::Function))
    }
}

/// Targets at which a hook has, between them, all its helpers.
fn targets(hook: Hook) -> &'static [&'static str] {
    match hook.attach {
        Attach::TraceFentry | Attach::TraceFexit | Attach::ModifyReturn => {
            if hook.sleepable {
                &["bpf_fentry_test1"]
            } else {
                &["security_file_open"]
            }
        }
        Attach::TraceRawTp => &["sys_enter"],
        Attach::TraceIter if hook.sleepable => &["task"],
        Attach::TraceIter => &["tcp", "unix"],
        Attach::LsmMac => &["file_open"],
        Attach::LsmCgroup => &["socket_post_create", "sock_graft"],
        _ => &[""],
    }
}

/// One program for each served hook and target. Unless `KOPSC_ALL_CALLS` is set, only the first
/// has the helpers that all hooks have.
fn every_helper() -> Vec<Importer> {
    let mut hooks = Vec::new();
    for (section, hook) in Hook::sections().filter(|row| row.1.is_native()) {
        hooks.extend(hooks.iter().all(|&(_, seen)| seen != hook).then_some((section, hook)));
    }
    let is_common = |id| hooks.iter().all(|&(_, hook)| helpers::find(hook, id).is_some());
    let wants_all = std::env::var_os("KOPSC_ALL_CALLS").is_some();
    let mut all = Vec::new();
    for &(section, hook) in &hooks {
        for target in targets(hook) {
            let is_wanted = |row: &&Helper| {
                row.effect != Effect::TailCall
                    && !ABSENT_HELPERS.contains(&row.name())
                    && (hook.sleepable || !row.sleeps)
                    && helpers::allows_target(hook, target, row.id)
                    && (wants_all || all.is_empty() || !is_common(row.id))
            };
            let ids = helpers::all(hook).filter(is_wanted).map(|row| row.id).collect();
            all.push(Importer::new(
                format!("{section}/{target}").trim_end_matches('/').into(),
                ids,
            ));
        }
    }
    all
}

/// Checks that those which the kernel's BTF lacks are the listed ones, or may lie in modules.
fn present_functions(arch: Arch) -> Vec<KernelFunction> {
    let is_listed = |name: &str| ABSENT_KFUNCS.iter().any(|start| name.starts_with(start));
    let (present, absent): (BTreeSet<_>, BTreeSet<_>) = with_types(arch, |btf| {
        KernelFunction::all().partition(|function| btf.find_function(function.name()).is_some())
    });
    let absent = absent.iter().map(|it| it.name()).filter(|name| !kfuncs::is_in_module(name));
    let listed = present.iter().map(|it| it.name()).filter(|name| is_listed(name));
    assert_eq!(Vec::from_iter(absent.filter(|name| !is_listed(name)).chain(listed)), [""; 0]);
    Vec::from_iter(present)
}

/// A module that must never run: its calls of one helper have been turned to these imports.
fn write_importer(guest: &Guest, name: &str, programs: &[Importer]) {
    let kernel =
        KernelLink::new(Arc::new(LazyKernel::new(Some(&guest.kernel.root), None).unwrap()));
    let mut object = Object { license: "GPL".into(), kernel, ..Object::default() };
    for (index, importer) in (0..).zip(programs) {
        let (section, calls) =
            (&importer.section, "call 5\n".repeat(importer.imports(index).count()));
        let returns = Hook::of_section(section).unwrap().returns();
        let result = if let Returns::Within { most, .. } = returns { most } else { 0 };
        let text = format!(".section {section}\n{calls}mov %r0, {result}\nexit");
        let program = Object::from_text(name, &text).unwrap().programs.remove(0);
        object.programs.push(Program { name: format!("p{index}"), ..program });
    }
    let profile = &guest.kernel.profile;
    let options = Options::new(Cpu::baseline(profile.arch), Level::Direct);
    let mut native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
    let mut wanted = (0..).zip(programs).flat_map(|(index, program)| program.imports(index));
    native.relocs.sort_by_key(|reloc| reloc.offset);
    for reloc in &mut native.relocs {
        if let Target::Import(import @ Import::Helper(..)) = &mut reloc.target {
            *import = wanted.next().unwrap();
        }
    }
    assert_eq!(wanted.next(), None);
    let module = kopsc_elf::write_module(name, &object, &native, &[], profile, &[]).unwrap();
    fs::write(guest.path(&format!("{name}.ko")), module).unwrap();
}
