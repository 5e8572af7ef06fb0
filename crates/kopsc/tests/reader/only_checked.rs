//! What `check` accepts, but native code cannot do.

use kopsc::{CompileError, Emit, Object, Options};
use kopsc_elf::Unfit;
use kopsc_platform::Profile;

use crate::command_line::kopsc;
use crate::{Build, clang};

/// Each of `commands` refuses a program that is safe, names `what` and writes nothing.
#[track_caller]
fn refused(build: &Build, commands: &[&str], program: &str, what: &str) {
    let input = format!("in.o --btf types.btf --program {program}");
    let (status, out, error) = kopsc(build, &format!("check {input}"));
    assert_eq!(status, 0, "{program}: {out}{error}");
    for command in commands {
        let (status, out, error) = kopsc(build, &format!("{command} {input}"));
        let said = out + &error;
        assert!(status == 1 && said.contains(what), "{command} {program}: {status} {said}");
    }
    assert_eq!(std::fs::read_dir(build.0.path()).unwrap().count(), 2);
}

fn build(flags: &[&str]) -> Build {
    let object = clang("only_checked.c", flags);
    Build::new(&object).with("types.btf", Object::read(&object).unwrap().types.bytes())
}

const COMMANDS: [&str; 3] = ["-o out.ko", "run", "run -O0"];

#[test]
fn compiling_and_running_name_what_they_lack() {
    let build = build(&[]);
    refused(&build, &COMMANDS[..1], "other_hook", "programs in section `lirc_mode2`");
    refused(&build, &COMMANDS[..1], "inner_tail_call", "a tail call inside a subprogram");
    let (status, _, error) = kopsc(&build, "run in.o --btf types.btf --program other_helper");
    assert!(status == 2 && error.contains("has no helper `bpf_get_current_task`"), "{error}");
}

#[test]
fn the_kernels_structs_are_not_taken_on_trust() {
    let object = Object::from_text(
        "typed",
        ".section fentry/do_unlinkat\nldxdw %r2, [%r1+0]\nmov %r0, 0\nexit",
    )
    .unwrap();
    let (verified, profile) =
        (kopsc::verify(&object).unwrap(), Profile::built_in(kopsc::Arch::X86_64));
    let made = kopsc::compile(&verified, "m", &Options::default(), &profile, Emit::Ko);
    assert!(matches!(made, Err(CompileError::Unfit(Unfit::OwnTypes))), "{made:?}");
}

#[test]
fn a_big_endian_object_is_neither_compiled_nor_run() {
    refused(&build(&["--target=bpfeb"]), &COMMANDS, "plain", "a big-endian object");
}

#[test]
fn the_library_makes_no_code_from_what_it_does_not_know() {
    let only = |name: &str| {
        let mut object = Object::read(&clang("kernel_user.c", &[])).unwrap();
        object.programs.retain(|program| program.name == name);
        object
    };
    let made = kopsc::codegen(&kopsc::verify(&only("hz")).unwrap(), &Options::default());
    assert!(matches!(made, Err(CompileError::Unfit(Unfit::UnknownValue(_)))), "{made:?}");
    let (object, profile) = (only("guarded"), Profile::built_in(kopsc::Arch::X86_64));
    let made = kopsc::compile(
        &kopsc::verify(&object).unwrap(),
        "m",
        &Options::default(),
        &profile,
        Emit::Ko,
    );
    assert!(matches!(made, Err(CompileError::Unfit(Unfit::NoKernelTypes(_)))), "{made:?}");
}
