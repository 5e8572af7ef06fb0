//! Builds `fixtures/einsn/idioms.c` with every compiler. The name of each program starts with the
//! idiom that must be found in it.

use std::process::Command;

use kopsc_elf::Object;
use kopsc_recognizer::recognize;

use crate::{FOLDER, run, settings};

const BUILDS: [&str; 9] = [
    "clang-14 --target=bpfel -O2 -mcpu=v1",
    "clang-14 --target=bpfel -O2 -mcpu=v3",
    "clang-19 --target=bpfel -O2 -mcpu=v1",
    "clang-19 --target=bpfel -O2 -mcpu=v2",
    "clang-19 --target=bpfel -O2 -mcpu=v3",
    "clang-19 --target=bpfel -O2 -mcpu=v4",
    "clang-22 --target=bpfel -O2 -mcpu=v1",
    "clang-22 --target=bpfel -O2 -mcpu=v4",
    "bpf-gcc -O2",
];

fn build(command: &str) -> Object {
    let folder = tempfile::tempdir().unwrap();
    let (mut words, output) = (command.split(' '), folder.path().join("idioms.o"));
    let mut compiler = Command::new(words.next().unwrap());
    compiler.args(words).args(["-Werror", "-c", &format!("{FOLDER}/idioms.c"), "-o"]).arg(&output);
    assert!(compiler.status().is_ok_and(|status| status.success()), "`{command}` fails");
    Object::read(&std::fs::read(output).unwrap()).unwrap()
}

#[test]
fn each_idiom_is_found_in_what_every_compiler_makes_of_it() {
    let mut missed = Vec::new();
    for command in BUILDS {
        let object = build(command);
        assert!(object.programs.len() >= 20, "`{command}` lost programs");
        for program in &object.programs {
            let verified = kopsc_verifier::verify(&object, program);
            let verified = verified.unwrap_or_else(|f| panic!("{}: {}", program.name, f.message));
            run::compare(&recognize(&verified, settings("x86-64", "auto")));
            let recognized = recognize(&verified, settings("aarch64", "all"));
            run::compare(&recognized);
            let mut taken = recognized.sites().iter().filter(|site| site.is_taken());
            if !taken.any(|site| program.name.starts_with(site.idiom.name())) {
                missed.push(format!("{} by `{command}`:\n{}", program.name, verified.code()));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
