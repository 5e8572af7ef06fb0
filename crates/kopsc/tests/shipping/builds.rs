//! Builds by make and Cargo, and outputs that a cache can share.

use crate::project::{Project, Ran};

/// Gives a file a time after all that has been built.
const EDIT: &str = "sed -i s/ETH_P_IPX/ETH_P_ARP/ make/policy.h; touch -d '1 minute' make/policy.h";

#[test]
fn make_compiles_again_only_after_a_change() {
    let project = Project::with_firewall();
    project.import("examples/make");
    project.shell("make -C make check all && kopsc audit make/filter.ko && make -qC make").exits(0);
    let first = project.read("make/filter.ko");
    project.shell(&format!("{EDIT}; make -C make")).exits(0);
    assert!(project.read("make/filter.ko") != first);
    let without = "rm make/policy.h; sed -i /policy.h/d make/filter.c";
    project.shell(&format!("{without}; make -C make KOPSCFLAGS=-DUNWANTED=1")).exits(0);
}

#[test]
fn cargo_does_so_too() {
    let project = Project::with_firewall();
    ["examples/make", "examples/cargo"].into_iter().for_each(|path| project.import(path));
    let cargo = "cargo run --offline --manifest-path cargo/Cargo.toml --target-dir built";
    let build =
        |name: &str| project.shell(&format!("{cargo} >{name} && kopsc audit {name}")).exits(0).err;
    assert!(build("first.ko").contains("Compiling") && !build("second.ko").contains("Compiling"));
    project.shell(EDIT).exits(0);
    assert!(build("third.ko").contains("Compiling"));
    assert!(project.read("third.ko") != project.read("first.ko"));
}

#[test]
fn a_depfile_names_each_source_as_make_reads_it() {
    let project = Project::with_firewall();
    let source = "#include <kflex.h>\n#include <odd.h>\n__attribute__((section(\"xdp\"))) int f(void *c) { return VERDICT; }";
    project
        .write("a b.c", source)
        .write("my $ #inc/odd.h", "#define VERDICT ONE")
        .write("kopsc.toml", "");
    project.shell("kopsc 'a b.c' -O1 -I 'my $ #inc' -D ONE=1 --depfile rule.d").exits(0);
    let rule = String::from_utf8(project.read("rule.d")).unwrap();
    assert!(rule.starts_with("a\\ b.ko: \\\n  a\\ b.c \\\n") && !rule.contains("kflex"), "{rule}");
    assert!(
        rule.contains("\n  my\\ $$\\ \\#inc/odd.h") && rule.contains("\n  kopsc.toml"),
        "{rule}"
    );
    project.write("Makefile", "include rule.d\na\\ b.ko:\n\tfalse\n").shell("make -q").exits(0);
    project.shell("touch -d '1 minute' my*/odd.h; make -q").exits(1);
    project
        .shell("kopsc prog.o -O1 -o 'a;b.ko' --depfile x.d")
        .exits(2)
        .says("cannot name a file with ';'");
}

#[test]
fn neither_folder_nor_threads_nor_environment_change_a_byte() {
    for level in ["-O1", "-O2"] {
        let [first, second] = [("a", "-j1", "C"), ("b/deep er", "-j3", "tr_TR.UTF-8")].map(|(folder, jobs, locale)| {
            let project = Project::with_firewall();
            project.import("examples");
            let script = format!(
                "mkdir -p '{folder}' && mv examples '{folder}' && cd '{folder}' && export TMPDIR=$PWD LC_ALL={locale}
                 for name in load_balancer hash_table; do kopsc examples/$name.c {level} {jobs} -o - || exit; done | md5sum
                 exit ${{PIPESTATUS[0]}}"
            );
            project.shell(&script).exits(0).out
        });
        assert_eq!(first, second);
    }
}

#[test]
fn llvm_19_and_22_give_code_that_does_what_the_interpreter_does() {
    let project = Project::with_firewall();
    project.import("examples");
    let run = |version: &str, line: String| {
        Ran::of(project.tool("kopsc").env("KOPSC_LLVM", version).args(line.split(' '))).exits(0)
    };
    run("", "doctor".into()).says("LLVM 19.");
    run("22", "doctor".into()).says("LLVM 22.");
    for name in ["firewall", "load_balancer", "hash_table", "memcached/offload"] {
        let on_traffic = format!(
            "run examples/{name}.c --pcap examples/traffic.pcap --format json --no-direct-tail-calls"
        );
        let expected = run("", format!("{on_traffic} -O0")).json()["runs"].take();
        for version in ["19", "22"] {
            assert!(run(version, on_traffic.clone()).json()["runs"] == expected, "{name}");
        }
        for target in ["x86_64", "aarch64"] {
            let said = run("22", format!("examples/{name}.c --target {target}")).err;
            assert!(said.lines().all(|line| line.starts_with("note: ")), "{said}");
        }
    }
    let old = Ran::of(project.tool("kopsc").env("KOPSC_LLVM", "14").arg("prog.o"));
    old.exits(2).says("needs LLVM 19 to 22");
}
