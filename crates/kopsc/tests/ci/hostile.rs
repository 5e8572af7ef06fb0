//! Names and source text stay text in every format.

use crate::{KOPSC, Project, Ran, UNSAFE};

/// As long as the name that it replaces in the object.
const NAME: &str = "=1+1;=2\n::error::a\r##[error]b\x1b[2J\u{9b}\u{202e}%0A,\"[c](d){0}";
const FILE: &str = "::warning::a\n::stop-commands::b ##[group]\x1b[31m\u{2066}.o";

fn hostile_project() -> Project {
    let project = Project::new();
    let plain = "x".repeat(NAME.len());
    let line = "*value; // ##[error]c \x1b[2J \u{202e} \u{2028}::error::d";
    let source = UNSAFE.replace("look(", &format!("{plain}(")).replace("*value;", line);
    let source = format!("#line 3 \"::notice::e\\n::error::f ##[debug].c\"\n{source}");
    for (stem, source) in [("a", &source), ("b", &source.replace("#line", "//"))] {
        let mut bytes = project.build(stem, source).read(&format!("{stem}.o"));
        while let Some(at) = bytes.windows(NAME.len()).position(|it| it == plain.as_bytes()) {
            bytes[at..at + NAME.len()].copy_from_slice(NAME.as_bytes());
        }
        project.write(&format!("{stem}.o"), bytes);
    }
    project.copy("a.o", FILE).write(&format!("{FILE}.o"), "junk");
    project.write("broken.c", "#error ##[error]g \x1b[2J\n");
    project
}

fn run(project: &Project, words: &str) -> Ran {
    let files = [FILE, &format!("{FILE}.o"), "b.o", "broken.c"];
    Ran::of(project.command(KOPSC).args(words.split(' ')).args(files)).exits(2)
}

/// The lines that GitHub's runner would take as commands. Nothing else may be active.
fn commands(ran: &Ran) -> Vec<&str> {
    let lines = || ran.out.split('\n').chain(ran.err.split('\n'));
    for line in lines() {
        let is_active = |c: char| c.is_control() || "\u{202e}\u{2028}\u{2066}".contains(c);
        assert!(!line.contains(is_active) && !line.contains("##["), "{line:?}");
    }
    let is_command = |line: &&str| line.starts_with("::") && !line.starts_with("::: ");
    lines().map(str::trim_start).filter(is_command).collect()
}

#[test]
fn no_format_lets_an_object_command_a_log_or_a_terminal() {
    let project = hostile_project();
    for words in ["check", "check --format=json", "check --format=sarif", "stat", "stat -ocsv"] {
        assert_eq!(commands(&run(&project, words).says("=1+1")), [""; 0], "{words}");
    }
    let ran = run(&project, "check --format=github");
    assert_eq!(commands(&ran).len(), 4);
    for command in commands(&ran) {
        let properties = command.strip_prefix("::error ").unwrap().split("::").next().unwrap();
        let keys = Vec::from_iter(properties.split(',').map(|it| it.split('=').next().unwrap()));
        let places =
            [&["file", "title"][..], &["file", "line", "title"], &["file", "line", "col", "title"]];
        assert!(places.contains(&&keys[..]), "{command}");
    }
    ran.says("%250A%2C");
}

#[test]
fn json_and_baselines_keep_names_exactly() {
    let project = hostile_project();
    let object = &run(&project, "check --format=json").json()["objects"][0];
    assert_eq!([&object["path"], &object["programs"][0]["name"]], [FILE, NAME]);
    run(&project, "check --baseline=known --update-baseline");
    run(&project, "check --baseline=known").says("0 new, 2 known");
}

#[test]
fn no_cell_is_a_formula_and_replaying_changes_none() {
    let project = hostile_project();
    for name in ["+a.o", "-a.o", "@a.o", "'=a.o", " =a.o"] {
        project.copy("a.o", &format!("d/{name}"));
    }
    let written = project.run("stat d -o csv -e file,prog").exits(1).out;
    let rows = csv::Reader::from_reader(written.as_bytes()).into_records().map(Result::unwrap);
    let rows = Vec::from_iter(rows);
    let files = Vec::from_iter(rows.iter().map(|row| &row[0]));
    assert_eq!(files, ["' =a.o", "''=a.o", "'+a.o", "'-a.o", "'@a.o"]);
    assert!(rows.iter().all(|row| row[1].starts_with("'=1+1") && !row[1].contains(';')));
    assert_eq!(
        project.write("a.csv", &written).run("stat -R a.csv -o csv -e file,prog").out,
        written
    );
}
