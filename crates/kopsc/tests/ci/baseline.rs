//! `--baseline`.

use crate::{COSTLY, Project, SAFE, UNSAFE, savings};

const CHECK: &str = "check . --baseline known.json";

fn with_baseline() -> Project {
    let project = Project::new();
    project.build("a", UNSAFE).run(CHECK).exits(1).says("does not exist: 1 new, 0 known");
    assert!(!project.path("known.json").exists());
    project.run(&format!("{CHECK} --update-baseline")).exits(0);
    project
}

#[test]
fn a_known_finding_fails_nothing_even_after_it_moved() {
    let project = with_baseline();
    let moved = UNSAFE.replace("int key = 0;", "\n\nint key = bpf_get_prandom_u32();");
    project.build("a", &moved.replace("    return *", "\treturn  *"));
    assert_eq!(project.run(CHECK).exits(0).out, "./a.o: look: rejected (1 known)\n");
    assert_eq!(project.run(&format!("{CHECK} --format=github")).exits(0).out, "");
    let json = project.run(&format!("{CHECK} --format=json")).exits(0).json();
    assert_eq!(json["objects"][0]["programs"][0]["diagnostics"][0]["known"], true);
    let sarif = project.run(&format!("{CHECK} --format=sarif")).exits(0).json();
    assert_eq!(sarif["runs"][0]["results"][0]["baselineState"], "unchanged");
    project.build("a", SAFE).run(CHECK).exits(0).says("0 new, 0 known, 1 gone");
}

#[test]
fn what_got_worse_fails() {
    let project = with_baseline();
    project.copy("a.o", "b.o").run(CHECK).exits(1).says("1 new, 1 known");
    project.write("b.o", "junk").run(CHECK).exits(2);
    project.build("b", SAFE).build("a", &UNSAFE.replace("return *value", "return *value = 1"));
    project.run(CHECK).exits(1).says("1 new, 0 known, 1 gone");

    let twice = COSTLY.replace("to = from;", "to = from;\n bpf_ktime_get_ns();\n to = from;");
    let strict = format!("{CHECK} --deny warnings");
    project.build("a", COSTLY).run(&format!("{strict} --update-baseline")).exits(0);
    project.run(&strict).exits(0);
    project.build("a", &twice).run(&strict).exits(1).says("1 new, 1 known");
    project.run(CHECK).exits(0).says("warning[W0001]");
}

#[test]
fn an_update_keeps_the_entries_of_what_it_did_not_check() {
    let project = with_baseline();
    let (before, update) = (project.read("known.json"), "--baseline known.json --update-baseline");
    project.build("a", &[UNSAFE, SAFE].concat()).build("b", SAFE);
    project.run(&format!("check b.o {update}")).exits(0);
    project.run(&format!("check a.o --program pass {update}")).exits(0);
    project.write("a.o", "junk").run(&format!("check . {update}")).exits(2);
    assert_eq!(project.read("known.json"), before);
    project.build("a", SAFE).run(&format!("check . {update}")).exits(0);
    assert_eq!(project.read("known.json"), b"{\n  \"version\": 1,\n  \"findings\": []\n}\n");
}

#[test]
fn version_1_is_read_however_it_was_saved_and_from_any_folder_of_the_project() {
    let project = Project::new();
    project.build("d/a", UNSAFE).write("kopsc.toml", "");
    let stored = r#"{"version": 1, "findings": [
        {"object": "d/a.o", "program": "look", "code": "K0201", "source": " return  *value;"}]}"#;
    for bytes in savings(stored) {
        project.write("known.json", bytes).run(CHECK).exits(0);
    }
    project.run_in("d", "check a.o --baseline ../known.json").exits(0);
}

#[test]
fn a_file_that_is_no_baseline_is_refused_and_left_alone() {
    let project = with_baseline();
    let report = project.run("check . --format=json").out;
    let cases = [
        (r#"{"version": 2, "other": 0}"#, "has version 2"),
        ("{\n<<<<<<< HEAD", "line 2"),
        (&report, "not a baseline"),
    ];
    for (text, problem) in cases {
        project.write("known.json", text);
        project.run(&format!("{CHECK} --update-baseline")).exits(2).says(problem);
        assert_eq!(project.read("known.json"), text.as_bytes());
    }
}
