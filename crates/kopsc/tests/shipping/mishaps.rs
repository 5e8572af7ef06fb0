//! What goes wrong around kopsc gets one clear line, and leaves no file half written.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::project::{KOPSC, Project, Ran};

const REPORTS: [&str; 11] = [
    "check prog.o",
    "check prog.o --format sarif",
    "explain K0101",
    "stat prog.o",
    "run prog.o -O1 --format json",
    "dump prog.o -O1",
    "diff prog.o --left=-O1 --right=-O2",
    "prog.o -O1 -o -",
    "header",
    "completions bash",
    "doctor",
];

fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

/// The project, with an old output that must outlast all failures.
fn project() -> Project {
    let project = Project::with_firewall();
    project.write("out/prog.ko", "old");
    project
}

#[track_caller]
fn assert_untouched(project: &Project) {
    assert_eq!(project.shell("ls -A out; cat out/prog.ko").out, "prog.ko\nold");
}

#[test]
fn a_report_that_cannot_be_written_says_so() {
    let project = project();
    let full = || std::fs::File::create("/dev/full").unwrap().into();
    let sinks: [(&dyn Fn() -> Stdio, _); 2] = [(&closed_pipe, "Broken pipe"), (&full, "No space")];
    for (line, (sink, cause)) in REPORTS.into_iter().flat_map(|line| sinks.map(|it| (line, it))) {
        let ran = Ran::of(project.command(KOPSC).args(line.split(' ')).stdout(sink()));
        let expected = format!("error: cannot write to standard output: {cause}");
        assert!(ran.status == 2 && ran.err.contains(&expected), "{line}: {ran:?}");
    }
}

#[test]
fn a_note_that_nobody_reads_fails_nothing() {
    let project = project();
    for line in ["run prog.o -O1", "prog.o -O1 --target aarch64", "status"] {
        Ran::of(project.command(KOPSC).args(line.split(' ')).stderr(closed_pipe())).exits(0);
    }
}

#[test]
fn an_output_that_cannot_be_written_keeps_the_old_one() {
    let project = project();
    let cases = [
        (
            "ulimit -f 1; kopsc prog.o -O1 -o out/prog.ko",
            "cannot write out/prog.ko: File too large",
        ),
        ("kopsc prog.o -O1 -o out/prog.ko/x.ko", "cannot write out/prog.ko/x.ko: Not a directory"),
        ("kopsc prog.o -O1 -o out", "cannot write out: Is a directory"),
        ("ln -s loop loop; kopsc prog.o -O1 -o loop", "cannot write loop: Too many levels"),
        (
            "kopsc prog.o -O1 -o out/prog.ko --depfile none/prog.d",
            "cannot write none/prog.d: No such",
        ),
        ("kopsc prog.o -O1 -o out/prog.ko --depfile ./out/prog.ko", "would replace the output"),
        ("kopsc prog.c -O1 -o out/prog.ko --depfile prog.c", "would replace the input"),
        ("ln prog.o same.o; kopsc prog.o -O1 -o same.o", "would replace the input"),
        ("touch kopsc.toml; kopsc prog.o -O1 -o kopsc.toml", "would replace an input"),
    ];
    for (script, cause) in cases {
        let ran = project.shell(script).exits(2).says(cause);
        assert!(ran.err.lines().count() == 1 && !ran.err.contains(".kopsc"), "{ran:?}");
        assert_untouched(&project);
    }
}

#[test]
fn an_interrupt_waits_until_temporary_files_are_gone() {
    let project = project();
    project.write("tmp/kept", "").copy("prog.c", "other.c");
    for (signal, number) in [("INT", libc::SIGINT), ("TERM", libc::SIGTERM)] {
        // Only one of several runs sends it, since a second signal does not wait.
        let clang = format!(
            "mkdir sent-{signal} 2>/dev/null && kill -{signal} $PPID; exec clang-19 \"$@\""
        );
        project.script("bin/clang", &clang);
        let line =
            if signal == "INT" { "prog.c -o out/prog.ko" } else { "check -j2 prog.c other.c" };
        let mut kopsc = project.tool("env");
        kopsc.args(["--default-signal", "kopsc"]).args(line.split(' '));
        let output = kopsc.env("TMPDIR", project.path("tmp")).output().unwrap();
        assert_eq!(
            (output.status.signal(), &*output.stderr),
            (Some(number), &b"\nerror: interrupted\n"[..])
        );
        assert_eq!(project.shell("ls -A tmp").out, "kept\n");
        assert_untouched(&project);
    }
}

#[test]
fn names_may_have_spaces_and_any_bytes() {
    let script = r#"set -e; name=$'my \xff\xfe dir/a \xe9'; mkdir "${name%/*}"; cp prog.c "$name.c"; cp prog.o "$name.o"
        kopsc "$name.c" -O1 -o "$name.ko" --depfile "$name.d"; kopsc audit "$name.ko"; kopsc dump "$name.ko" >/dev/null
        kopsc diff "$name.ko" "$name.ko"; kopsc stat "$name.o"; kopsc run "$name.o" -O1; kopsc explain "$name.o"
        kopsc check "${name%/*}" --format sarif; kopsc check "${name%/*}" --format json"#;
    project().shell(script).exits(0).says("\"path\":\"my \u{fffd}\u{fffd} dir/a \u{fffd}.o\"");
}
