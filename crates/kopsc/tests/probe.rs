//! `--probe-pads` and `kopsc probe --list`. A guest's tests place the probes.

#[path = "support/project.rs"]
mod project;

use std::fs;

use kopsc::probe::{self, PointKind};
use kopsc::{Cpu, Emit, Level, Object, Options, Profile};
use kopsc_audit::{Refusal, audit_module};
use project::{Project, repository};

fn compile(object: &Object, level: Level) -> Vec<u8> {
    let mut options = Options::new(Cpu::default(), level);
    options.probe_pads = true;
    let profile = Profile::built_in(options.cpu.arch());
    kopsc::compile(&kopsc::verify(object).unwrap(), "prog", &options, &profile, Emit::Ko).unwrap()
}

fn kinds(module: &[u8]) -> Vec<PointKind> {
    let lines = probe::list_file(module, &[]).unwrap().lines;
    lines.iter().flat_map(|line| &line.points).map(|point| point.kind).collect()
}

fn firewall() -> Project {
    let project = Project::new();
    project.write("firewall.c", fs::read(repository("examples/firewall.c")).unwrap());
    project.run("firewall.c -O1 --probe-pads").exits(0);
    project
}

#[test]
fn code_that_takes_no_kprobe_has_only_pads() {
    for (path, has_windows) in [
        ("examples/firewall.c", true),
        ("examples/hash_table.c", false),
        ("examples/line_times.c", false),
    ] {
        let object = kopsc::read_object(&repository(path)).unwrap();
        for level in [Level::Direct, Level::Optimised] {
            let kinds = kinds(&compile(&object, level));
            assert!(kinds.len() > 5, "{path}");
            assert_eq!(kinds.iter().any(|&kind| kind != PointKind::Pad), has_windows, "{path}");
        }
    }
}

#[test]
fn a_module_with_every_kind_of_point_is_proven_equal_to_its_object() {
    let project = Project::new();
    project.write("probed.c", fs::read(repository("fixtures/guest/programs/probed.c")).unwrap());
    project.run("probed.c -O1 --probe-pads").exits(0);
    let kinds = kinds(&project.read("probed.ko"));
    for kind in [PointKind::Window, PointKind::Widened, PointKind::Pad] {
        assert!(kinds.contains(&kind), "{kind:?}");
    }
    let ran = project.run("audit probed.ko --against probed.c").exits(0).says("proven");
    assert!(!ran.out.contains("not proven"), "{ran:?}");
}

#[test]
fn the_audit_refuses_a_pad_that_is_none() {
    let object = Object::from_text(
        "prog",
        ".heap\n.global runs 8\nldxw %r0, [%r1+12]\nldxw %r0, [%r0+0]\nexit",
    );
    let module = compile(&object.unwrap(), Level::Direct);
    let text = |offset| format!("{{\"offset\":{offset},\"kind\":\"pad\"");
    let first = probe::list_file(&module, &[]).unwrap().lines[0].points[0].offset;
    let at = memchr::memmem::find(&module, text(first).as_bytes()).unwrap();
    // Into the pad, and to the instruction after it.
    for offset in [first + 1, first + 5] {
        let mut moved = module.clone();
        moved[at..][..text(first).len()].copy_from_slice(text(offset).as_bytes());
        let Err(Refusal::Violation(violation)) = audit_module(&moved) else { panic!("{offset}") };
        assert_eq!(violation.problem, "is not what its probe expects");
    }
}

#[test]
fn lines_are_chosen_by_file_number_and_range() {
    let project = firewall();
    let numbers = |lines: &str| {
        let report = project.run(&format!("probe firewall.ko --list --format json {lines}")).json();
        let lines = report["lines"].as_array().unwrap().iter();
        Vec::from_iter(lines.map(|line| line["line"].as_u64().unwrap()))
    };
    assert_eq!(numbers("firewall.c:36 31"), [31, 36]);
    assert_eq!(numbers("30-36 33"), [31, 33, 36]);
    assert_eq!(numbers("firewall.c"), numbers("1-1000"));
    project
        .run("probe firewall.ko --list 36")
        .exits(0)
        .says("window  firewall.c:36  if (ip->frag_off");
    for (lines, cause) in [
        ("wall.c:36", "no file of the module is `wall.c`"),
        ("firewall.c:35", "`firewall.c:35` has no machine code"),
        ("0", "expected FILE"),
        ("9-3", "expected FILE"),
        ("firewall.c:99999999999", "expected FILE"),
    ] {
        project.run(&format!("probe firewall.ko --list {lines}")).exits(2).says(cause);
    }
}

#[test]
fn a_number_that_two_files_have_is_ambiguous() {
    let project = Project::new();
    project.write("a.h", "static int half(int n) { return n >> 1; }\n");
    project.write(
        "a.c",
        "static int half(int); __attribute__((section(\"xdp\"))) int f(int *c) { return half(c[3]); }\n#include \"a.h\"\n",
    );
    project.run("a.c -O1 --probe-pads").exits(0);
    project.run("probe a.ko --list 1").exits(2).says("give more of the file's path");
    project.run("probe a.ko --list a.h:1").exits(0).says("a.h:1");
}

#[test]
fn what_cannot_have_points_is_refused_with_the_reason() {
    let project = firewall();
    project.run("firewall.c -O1 --probe-pads --target aarch64").exits(2).says("only for x86-64");
    project.run("firewall.c -O1").exits(0);
    project.run("probe firewall.ko --list").exits(2).says("compile it with `--probe-pads`");
    project.write("bare.c", "__attribute__((section(\"xdp\"))) int f(void *c) { return 2; }");
    let mut clang = project.command("clang-19");
    assert!(clang.args(["-O2", "--target=bpf", "-c", "bare.c"]).status().unwrap().success());
    project.run("bare.o -O1 --probe-pads").exits(2).says("compile it with `-g`");
}
