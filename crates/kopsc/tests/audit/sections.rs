//! The reader, and the sections by which the kernel and the loader change the code.

use kopsc::{Arch, Cpu, Level, Object, Options};
use kopsc_audit::audit_module;
use kopsc_platform::Profile;

use super::{assemble, compile, compile_for, object, replaced, section, violation};

/// It has a heap, a helper, a per-CPU lookup and an open loop.
fn varied() -> Object {
    assemble(
        ".heap; .global play 64; .map counts percpu_array key=4 value=8 max=2
        stw [%r10-4], 0; lddw %r1, map counts; mov %r2, %r10; add %r2, -4; call map_lookup_elem
        jeq %r0, 0, +1; stdw [%r0+0], 1; call ktime_get_ns
        L:; ldxdw %r0, [%r0+8]; jne %r0, 0, L; exit",
    )
}

#[test]
fn a_module_is_read_back_as_it_was_compiled() {
    let object = object("fixtures/unwinding/callbacks.c");
    for arch in Arch::ALL {
        let options = Options::new(Cpu::baseline(arch), Level::Direct);
        let made = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
        let mut read = audit_module(&compile(&object, arch, Level::Direct)).unwrap().native;
        for (read, made) in read.functions.iter_mut().zip(&made.functions) {
            assert_eq!(read.name, made.name.replace('.', "_"));
            read.name.clone_from(&made.name);
        }
        read.origins.clone_from(&made.origins);
        assert!(read == made, "{arch}");
    }
}

#[test]
fn plain_returns_pass_only_where_they_are_claimed() {
    let mut profile = Profile::built_in(Arch::X86_64);
    profile.has_plain_returns = true;
    let module = compile_for(&assemble("mov %r0, 2; exit"), &profile, Level::Direct);
    let first = audit_module(&module).unwrap().native.claims.plain_returns[0];
    let claim = format!("\"plain_returns\":[{first}]");
    let bare = replaced(&module, &claim, &claim.replace(|c: char| c.is_ascii_digit(), " "));
    assert_eq!(violation(&bare).problem, "transfers control in a way that kernel code may not");
    let mut open = module.clone();
    open[section(&module, ".text")][first as usize + 1] = 0x90;
    assert_eq!(violation(&open).problem, "is no plain return, or may be none");
}

#[test]
fn each_byte_and_relocation_of_a_table_counts() {
    let shared = [".init.text", ".exit.text", "_kprobe_blacklist", ".kops.table"];
    let own: [&[&str]; 2] = [
        &[".return_sites", ".ibt_endbr_seal", ".orc_unwind_ip", ".static_call_sites"],
        &[".kops.text", ".altinstructions"],
    ];
    let unlinked: [&[&str]; 2] = [&["__ex_table", ".orc_unwind", ".kops.guard"], &["__ex_table"]];
    for (index, arch) in [Arch::X86_64, Arch::Aarch64].into_iter().enumerate() {
        let module = compile(&varied(), arch, Level::Direct);
        let linked = shared.iter().chain(own[index]);
        let bytes = linked.clone().chain(unlinked[index]).flat_map(|name| section(&module, name));
        // The low bytes of the offset, the type and the addend.
        let relocations =
            linked.flat_map(|name| section(&module, &format!(".rela{name}")).step_by(8));
        for at in bytes.chain(relocations) {
            let mut damaged = module.clone();
            damaged[at] ^= 1;
            assert!(audit_module(&damaged).is_err(), "{arch}: byte {at:#x}");
        }
    }
}

#[test]
fn the_loader_binds_what_the_description_says() {
    let module = compile(&varied(), Arch::X86_64, Level::Direct);
    for row in section(&module, ".kops.imports").step_by(32) {
        // Its kind, its map and its cell.
        for at in [row, row + 4, row + 16] {
            let mut damaged = module.clone();
            damaged[at] ^= 1;
            assert_eq!(violation(&damaged).problem, "disagrees with the description");
        }
    }
    let renamed = replaced(&module, "kops__prog__0", "kops__prog__1");
    let renamed = replaced(&renamed, "kops__prog__0", "kops__prog__1");
    assert_eq!(violation(&renamed).problem, "is not its program's entry");
    let unknown = replaced(&module, ".kops.guard", ".smp_locks\0");
    assert_eq!(violation(&unknown).problem, "is no section that a module may load");
}

#[test]
fn a_module_says_what_it_needs_of_a_cpu() {
    let object = assemble("ldxw %r2, [%r1+16]; ldxw %r0, [%r1+12]; lsh %r0, %r2; and %r0, 3; exit");
    let options = Options::new(Cpu::named(Arch::X86_64, "x86-64-v3").unwrap(), Level::Direct);
    let (verified, profile) = (kopsc::verify(&object).unwrap(), Profile::built_in(Arch::X86_64));
    let module = kopsc::compile(&verified, "prog", &options, &profile, kopsc::Emit::Ko).unwrap();
    let silent = replaced(&module, "[\"bmi2\"]", "[      ]");
    assert_eq!(violation(&silent).problem, "needs more of a CPU than the module says");
}

#[test]
fn no_damage_makes_the_audit_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for arch in Arch::ALL {
        let module = compile(&varied(), arch, Level::Direct);
        let parts = [".text", ".rela.text", ".rela__ex_table", ".symtab", ".kops.claims"];
        let parts = Vec::from_iter(
            parts.map(|name| section(&module, name)).into_iter().chain(Some(0..module.len())),
        );
        let is_refused = |_: &u32| {
            let (mut damaged, part) = (module.clone(), random.choice(&parts).unwrap());
            for _ in 0..random.u32(1..4) {
                damaged[random.usize(part.clone())] = random.u8(..);
            }
            audit_module(&damaged).is_err()
        };
        assert!((0..2000).filter(is_refused).count() > 1000, "{arch}");
    }
}
