//! `kopsc sandbox` under the notifier, as a command among others. Guests test the filters themselves.

use crate::project::{Project, Ran, repository};

/// It has the tool `syscalls`, and `verdicts.c`.
fn project() -> Project {
    let project = Project::with_firewall();
    project.import("fixtures/guest/programs/verdicts.c");
    let tool = repository("fixtures/guest/tools/syscalls.c");
    Ran::of(project.command("clang-19").arg(tool).args(["-o", "syscalls"])).exits(0);
    project
}

const SANDBOX: &str = "kopsc sandbox verdicts.c --mode notifier";

#[test]
fn a_command_keeps_its_streams_words_and_status() {
    let project = project();
    for level in ["-O1", "-O2"] {
        let ran =
            project.shell(&format!("{SANDBOX} {level} -- ./syscalls count thread count count own"));
        assert_eq!(ran.exits(0).out, "11 11 12 1 ");
    }
    let echo = r#"sh -c 'cat; printf "%s|" "$0" "$WORD"; yes | head -c1; exit 9' '-a $b'"#;
    let ran = project.shell(&format!("echo in | WORD=word {SANDBOX} -- {echo}")).exits(9);
    assert_eq!((&*ran.out, &*ran.err), ("in\n-a $b|word|y", ""));
    project.shell(&format!("{SANDBOX} -- ./syscalls verdict=0")).exits(159).says("has killed");
}

#[test]
fn a_child_from_before_the_sandbox_is_not_waited_for() {
    let script = format!("mkfifo go; (cat go & exec {SANDBOX} -- true) && echo later >go; wait");
    assert_eq!(project().shell(&script).exits(0).out, "later\n");
}

#[test]
fn a_signal_reaches_the_command() {
    let script = format!(
        "mkfifo up; {SANDBOX} -- sh -c 'trap \"exit 5\" USR1; echo >up; while sleep 0.1; do :; done' &
         read <up; kill -USR1 $!; wait $!"
    );
    project().shell(&script).exits(5);
}

#[test]
fn calls_fail_once_the_supervisor_is_gone() {
    // The last call asks for a listener, which would let the process answer its own calls.
    let inner =
        "(echo >up; read -r _ <go; exec ./syscalls verdict=0x7fff0000 classic=8 >said) & wait";
    let script = format!(
        "mkfifo up go said; {SANDBOX} -- sh -c '{inner}' &
         read <up; kill -9 $!; wait; echo >go; cat said"
    );
    assert_eq!(project().shell(&script).exits(0).out, "38 38 ");
}

#[test]
fn the_command_does_not_run_without_its_filter() {
    let project = project();
    let filter = |name: &str, body: &str| {
        format!("SEC(\"seccomp\") int {name}(struct seccomp_data *call) {{ {body} }}\n")
    };
    let write =
        |name, text: String| project.write(name, format!("#include <kops_seccomp.h>\n{text}"));
    let read = "char path[8]; bpf_probe_read_user(path, 8, (void *)call->args[0]); return path[0];";
    write("path.c", filter("path", read));
    write("change.c", filter("change", "call->nr = 0; return SECCOMP_RET_ALLOW;"));
    write("past.c", filter("past", "return call[1].nr;"));
    let map = |kind| {
        format!(
            "struct {{ __uint(type, {kind}); __uint(max_entries, 1); __type(key, int); __type(value, int); }} m SEC(\".maps\");\n"
        )
    };
    let lookup = "int key = 0, *v = bpf_map_lookup_elem(&m, &key);";
    // A test run of the stub may have no context.
    let same = r#"asm goto("if %0 != %1 goto %l2" :: "r"(v), "r"(call) :: out);"#;
    let null = format!("{lookup} {same} *v = 1; out: return 0;");
    write("null.c", map("BPF_MAP_TYPE_HASH") + &filter("null", &null));
    write(
        "cpus.c",
        map("BPF_MAP_TYPE_PERCPU_ARRAY") + &filter("cpus", &format!("{lookup} return !v;")),
    );
    write("two.c", filter("yes", "return SECCOMP_RET_ALLOW;") + &filter("no", "return 0;"));
    for (flags, status, text) in [
        ("path.c", 1, "can change between the filter's check and the call's use"),
        ("null.c", 1, "K0201"),
        ("cpus.c", 1, "PERCPU_ARRAY, which this helper does not take"),
        ("change.c", 1, "may not change `nr`"),
        ("past.c", 1, "no field at offset 64"),
        ("two.c", 2, "pick one with `--program`: yes, no"),
        ("two.c --program no", 159, "has killed"),
        ("prog.o", 2, "no program in the section `seccomp`"),
        ("prog.ko", 2, "needs the object or its source"),
        ("verdicts.c --pin there", 2, "no maps that `--pin` could pin"),
    ] {
        project
            .run(&format!("sandbox --mode notifier {flags} -- touch ran"))
            .exits(status)
            .says(text);
        assert!(!project.path("ran").exists(), "{flags}");
    }
    project.shell(&format!("{SANDBOX} -- no-such-command")).exits(2).says("in no folder of PATH");
    project.run("check two.c --as-linux 6.12").exits(1).says("only kopsc compiles and runs them");
}

#[test]
fn the_interpreter_takes_a_call_from_a_scenario() {
    let project = Project::new();
    project.import("examples/seccomp/two_phase.c");
    let scenario = r#"{"version":1,"context":{"nr":0,"arch":3}}"#;
    let ran = project.run(&format!("run -O0 two_phase.c --format json --scenario-text {scenario}"));
    assert_eq!(ran.exits(0).json()["runs"][0]["return"], 0x8000_0000_u32);
}
