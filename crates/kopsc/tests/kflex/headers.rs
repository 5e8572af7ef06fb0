//! The headers with every compiler, and the tests of them that are C programs.

use std::fs;
use std::process::Command;

use kopsc_runner::Input;

use crate::{CLANG, compiler, object, repository, succeed};

fn check_every_call(build: &str) {
    let object = object(build, "fixtures/kflex/every_call.c");
    kopsc::verify(&object).unwrap_or_else(|refusal| panic!("{build}: {refusal}"));
    let outcome = &kopsc_runner::interpret(&object, &[Input::packet([0; 14])]).unwrap()[0];
    assert_eq!((outcome.result, outcome.leaked), (1234, 0), "{build}");
}

#[test]
fn every_compiler_builds_a_working_allocator_and_locks() {
    for (version, newest) in [(14, 3), (19, 4), (22, 4)] {
        for cpu in (1..=newest).map(|n| format!("-mcpu=v{n}")).chain([String::new()]) {
            check_every_call(&format!("clang-{version} --target=bpf -O2 -g {cpu}"));
        }
    }
    check_every_call("bpf-gcc -O2 -gbtf");
}

#[test]
fn it_may_follow_the_usual_headers() {
    check_every_call(&format!("{CLANG} -include linux/bpf.h -include bpf/bpf_helpers.h"));
    let folder = tempfile::tempdir().unwrap();
    let types = folder.path().join("vmlinux.h");
    let mut dump = Command::new("/usr/sbin/bpftool");
    let kernel = repository("fixtures/reader/kernel.c");
    let small = folder.path().join("kernel.o");
    succeed(
        Command::new("clang-19").args(["--target=bpf", "-g", "-c", "-o"]).args([&small, &kernel]),
    );
    dump.args(["btf", "dump", "file"]).arg(small).args(["format", "c"]);
    succeed(dump.stdout(fs::File::create(&types).unwrap()));
    check_every_call(&format!("{CLANG} -include {}", types.display()));
}

#[test]
fn without_a_heap_it_adds_nothing_but_the_callback() {
    for version in [14, 19, 22] {
        let build = format!("clang-{version} --target=bpf -O2 -g");
        let object = object(&build, "fixtures/kflex/no_heap.c");
        assert!(object.heap.is_none() && object.maps.values().is_empty(), "{build}");
        assert!(object.programs[0].cancel_callback.is_some(), "{build}");
    }
}

fn build_and_run(build: &str, name: &str) {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join(name);
    succeed(&mut compiler(build, &format!("fixtures/kflex/{name}.c"), &program));
    succeed(&mut Command::new(program));
}

#[test]
fn the_lock_is_fair_in_any_interleaving() {
    build_and_run("gcc-12 -O2 -U_FORTIFY_SOURCE", "lock_interleaved");
}

#[test]
fn the_allocator_is_sound_in_any_interleaving() {
    build_and_run("gcc-12 -O2 -U_FORTIFY_SOURCE", "alloc_interleaved");
}

#[test]
fn threads_of_a_process_share_a_heap() {
    build_and_run("gcc-12 -O2 -pthread", "process");
    build_and_run("clang-19 -O2 -pthread -D_GNU_SOURCE", "process");
}
