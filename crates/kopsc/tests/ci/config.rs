//! `kopsc.toml`, and the flags that override it.

use crate::{COSTLY, Project, SAFE, UNSAFE, savings};

const TUNABLE: &str = r#"const volatile int risky = 1, verdict = XDP_PASS;
SEC("mine") int tunable(struct xdp_md *ctx) { return risky ? *(char *)(long)ctx->data : verdict; }
"#;

const SETTINGS: &str =
    "[types]\nmine = \"xdp\"\n\n[globals]\nrisky = false\nverdict = \"0x3\"\nelsewhere = 7\n";

#[test]
fn types_and_globals_serve_every_command_from_any_folder_below() {
    let project = Project::new();
    project.build("d/e/a", TUNABLE);
    for bytes in savings(SETTINGS) {
        project.write("kopsc.toml", bytes).run_in("d/e", "check a.o").exits(0);
    }
    project.run("stat d").exits(0);
    project.run("d/e/a.o --emit asm -o -").exits(0).says("kopsc.toml sets risky, verdict");
    let run = |flags| project.run(&format!("run -O0 --format=json d/e/a.o {flags}")).json();
    assert_eq!(run("")["runs"][0]["return"], 3);
    assert_eq!(run("-G verdict=1")["runs"][0]["return"], 1);

    project.run("check d -G risky=1").exits(1).says("K0101");
    project.run("check d --type mine=kprobe -G risky=1").exits(1).says("K0202");
    project.run("check d --no-config").exits(1);
    project.write("other.toml", "types.mine = 'xdp'").run("check d --config other.toml").exits(1);
    project.run("check d --config none.toml").exits(2).says("none.toml: No such file");
    project.write("kopsc.toml", "globals.risky = 0x100000000");
    project.run("check d").exits(2).says("kopsc.toml: 4294967296 does not fit");
}

#[test]
fn exclusions_start_at_the_file_and_take_whole_folders() {
    let project = Project::new();
    project.build("a", SAFE).write("kopsc.toml", "exclude = ['vendor/', '/b.o', 'd/*.tmp.o']");
    for name in ["b.o", "d/b.o", "d/c.tmp.o", "d/e/c.tmp.o", "d/vendor/e/f.o", "g/vendor/h.o"] {
        project.copy("a.o", name);
    }
    assert_eq!(project.checked("."), ["./a.o", "./d/b.o", "./d/e/c.tmp.o"]);
    project.run_in("d", "check .").exits(0).says("files: 2 read");
    project.run("check g").exits(0);
    project.run("check d/vendor/e/f.o").exits(0).says("note: kopsc.toml excludes d/vendor/e/f.o");
}

#[test]
fn flags_come_before_the_file_and_one_lint_before_all() {
    let project = Project::new();
    project.build("a", COSTLY);
    let cases = [
        ("", "", "warning"),
        ("word-copy = 'deny'", "", "error"),
        ("W0001 = 'allow'\nwarnings = 'deny'", "", ""),
        ("word_copy = 'deny'", "--allow warnings", ""),
        ("word-copy = 'allow'", "--deny w0002,W0001", "error"),
        ("warnings = 'allow'", "--warn word-copy --deny warnings", "warning"),
    ];
    for (lints, flags, severity) in cases {
        project.write("kopsc.toml", format!("[lints]\n{lints}"));
        let ran = project.run(&format!("check a.o --format=json {flags}"));
        let program = &ran.exits((severity == "error").into()).json()["objects"][0]["programs"][0];
        assert_eq!(program["diagnostics"][0]["severity"].as_str().unwrap_or(""), severity);
        assert_eq!(program["verdict"], "accepted");
    }
    project.run("check a.o --allow W0001 --deny word-copy").exits(2).says("two levels");
}

#[test]
fn no_error_can_be_allowed() {
    let project = Project::new();
    project.build("a", UNSAFE).run("check a.o --allow warnings").exits(1);
    project.run("check a.o --allow K0201").exits(2).says("only warnings have levels");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let project = Project::new();
    project.build("a", SAFE);
    let cases = [
        ("\n[lint]", "unknown field `lint`"),
        ("[lints]\nK0101 = 'allow'", "only warnings have levels"),
        ("[lints]\nword-cpy = 'allow'", "there are word-copy (W0001)"),
        ("[lints]\nword-copy = 'off'", "`allow`, `warn`, `deny`"),
        ("[types]\nmine = 'xpd'", "`mine`: a type is a section name"),
        ("[types]\nmine = xdp", "quoted"),
        ("[globals]\nrate = 1.5", "`rate`: the value must be a whole number"),
        ("exclude = ['a',\n'[']", "unclosed character class"),
    ];
    for (text, problem) in cases {
        project.write("kopsc.toml", text);
        for command in ["check a.o", "run -O0 a.o"] {
            project.run(command).exits(2).says("error: kopsc.toml:2: ").says(problem);
        }
    }
}
