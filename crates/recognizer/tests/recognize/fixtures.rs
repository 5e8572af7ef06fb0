//! Runs the cases in `fixtures/einsn/*.s`.
//!
//! A file starts with declarations that all its cases share. A case starts at `=== TAKEN: WHY`,
//! where `TAKEN` names the idiom of each site that is taken, or is `nothing`. With
//! `=== TAKEN | CPU POLICY: WHY` it has other settings than `x86-64 auto`. It runs with `r1` at a
//! packet of 128 bytes, and ends by returning `r0`. A `;` parts instructions on one line.
//!
//! The file's snapshot has what each case becomes, and why sites were not taken.

use std::fmt::Write;

use kopsc_elf::Object;
use kopsc_isa::InsnId;
use kopsc_recognizer::{Recognized, recognize};

use crate::{FOLDER, run, settings};

const PROLOGUE: &str = "ldxw %r2, [%r1+4]; ldxw %r1, [%r1+0]; \
    mov %r0, %r1; add %r0, 128; jle %r0, %r2, +2; mov %r0, 0; exit";
/// A case's own first instruction.
const FIRST: InsnId = InsnId(7);

fn listing(recognized: &Recognized) -> String {
    let (mut text, code) = (String::new(), recognized.lowered().code());
    for (at, insn) in code.insns().iter().filter(|&(at, _)| recognized.origin(at) >= FIRST) {
        match recognized.regions().iter().find(|region| (region.start..region.end).contains(&at)) {
            Some(region) if region.start == at => writeln!(text, "{at:>4}  <{}>", region.einsn),
            Some(_) => Ok(()),
            None => writeln!(text, "{at:>4}  {insn}"),
        }
        .unwrap();
    }
    text
}

/// Gives the case's part of the snapshot, and what is wrong with it.
fn check(shared: &str, title: &str, body: &str) -> (String, Option<String>) {
    let heading = title.split_once(':').unwrap().0;
    let (expected, options) = heading.split_once(" | ").unwrap_or((heading, "x86-64 auto"));
    let (cpu, policy) = options.split_once(' ').unwrap();
    let source = format!("{shared}\n{PROLOGUE}\n{body}\nexit").replace(';', "\n");
    let object = Object::from_text("case", &source).unwrap_or_else(|e| panic!("{title}: {e}"));
    let verified = kopsc_verifier::verify(&object, &object.programs[0]);
    let verified = verified.unwrap_or_else(|finding| panic!("{title}: {}", finding.message));
    let recognized = recognize(&verified, settings(cpu, policy));
    run::compare(&recognized);
    let (taken, left): (Vec<_>, Vec<_>) = recognized.sites().iter().partition(|s| s.is_taken());
    let mut text = format!("=== {title}\n");
    if !taken.is_empty() {
        text += &listing(&recognized);
    }
    left.iter().for_each(|site| writeln!(text, "      {} {}", site.idiom, site.outcome).unwrap());
    let names = Vec::from_iter(taken.iter().map(|site| site.idiom.name())).join(" ");
    let is_right = names == if expected == "nothing" { "" } else { expected };
    (text, (!is_right).then(|| format!("{title}: took `{names}`")))
}

#[test]
fn every_case_takes_its_sites_and_keeps_its_meaning() {
    let (mut wrong, mut snapshots) = (Vec::new(), Vec::new());
    insta::glob!(FOLDER, "*.s", |path| {
        let (text, mut snapshot) = (std::fs::read_to_string(path).unwrap(), String::new());
        let mut parts = text.split("\n=== ");
        let shared = parts.next().unwrap();
        for (title, body) in parts.map(|case| case.split_once('\n').unwrap()) {
            let (text, fault) = check(shared, title, body);
            snapshot += &text;
            wrong.extend(fault);
        }
        snapshots.push((path.file_stem().unwrap().to_str().unwrap().to_owned(), snapshot));
    });
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(FOLDER);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (name, snapshot) in snapshots {
        settings.bind(|| insta::assert_snapshot!(name, snapshot));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
