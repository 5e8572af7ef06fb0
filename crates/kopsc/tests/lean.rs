//! The build with neither LLVM nor Z3: `cargo test --no-default-features --test lean`.
#![cfg(not(any(feature = "llvm", feature = "z3")))]

#[path = "support/project.rs"]
mod project;

use project::{Project, repository};

fn project() -> Project {
    let project = Project::new();
    project.build("prog", &std::fs::read_to_string(repository("examples/firewall.c")).unwrap());
    project
}

#[test]
fn all_that_needs_neither_works_with_no_more_flags() {
    let project = project();
    for line in ["check", "explain", "stat", "dump", "run", "diff prog.o", "-O1 -o prog.ko"] {
        project.run(&format!("{line} prog.o")).exits(0);
    }
    let direct = project.read("prog.ko");
    project.run("prog.o").exits(0);
    assert!(project.read("prog.ko") == direct);
    project.run("audit prog.ko").exits(0);
}

#[test]
fn all_else_names_its_feature() {
    let project = project();
    project.run("prog.o").exits(0);
    let llvm = ["prog.o -O2", "prog.o --emit llvm-ir", "run prog.o -O2", "dump prog.o -O2"];
    let z3 =
        ["prove", "prove --domain", "check prog.o --witness", "audit prog.ko --against prog.o"];
    for (feature, lines) in [("llvm", llvm), ("z3", z3)] {
        let words = format!("needs the `{feature}` feature");
        lines.into_iter().for_each(|line| drop(project.run(line).exits(2).says(&words)));
        project.run("doctor").exits(0).says(&words);
    }
}
