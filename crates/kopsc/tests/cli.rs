//! `kopsc check` and `kopsc prog.o -o prog.ko`, as a user sees them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

/// From Debian's `libxdp1`.
const FILTER: &str = "/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_alw_all.o";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The exit status, standard output and standard error.
fn kopsc(folder: &Path, args: &[&str]) -> (i32, String, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_kopsc")).current_dir(folder).args(args).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

/// The source and the report of each program in a folder of `fixtures/cases`.
fn cases(kind: &str) -> Vec<(String, Value)> {
    let folder = repository("fixtures/cases");
    let check = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
        command.env("CPATH", &folder).args(["check", "--format=json"]).arg(&path);
        let output = command.output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let programs = report["objects"][0]["programs"].as_array().unwrap().clone();
        let is_refused = programs.iter().any(|program| program["verdict"] != "accepted");
        assert_eq!(output.status.code(), Some(is_refused.into()), "{path:?}");
        let source = fs::read_to_string(path).unwrap();
        programs.into_iter().map(move |program| (source.clone(), program))
    };
    fs::read_dir(folder.join(kind)).unwrap().flat_map(check).collect()
}

#[test]
fn each_unsafe_case_is_rejected_on_its_line() {
    let cases = cases("unsafe");
    assert!(cases.len() >= 13);
    for (source, program) in cases {
        let line = source.lines().position(|line| line.contains("FAULT")).unwrap() + 1;
        assert_eq!(
            (&program["verdict"], &program["diagnostics"][0]["line"]),
            (&json!("rejected"), &json!(line)),
            "{source}"
        );
    }
}

#[test]
fn each_safe_case_is_accepted_even_where_linux_refuses_it() {
    let cases = [cases("safe"), cases("gap")].concat();
    assert!(cases.len() >= 9);
    for (source, program) in cases {
        assert_eq!(program["verdict"], "accepted", "{source}");
    }
}

#[test]
fn a_rejection_shows_the_source_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(repository("examples/short_check.c"), folder.path().join("short_check.c")).unwrap();
    let (status, stdout, _) = kopsc(folder.path(), &["short_check.c", "-o", "out.ko"]);
    assert_eq!(status, 1);
    assert!(!folder.path().join("out.ko").exists());
    let readme = fs::read_to_string(repository("README.md")).unwrap();
    assert!(
        stdout.starts_with("error[K0101]") && readme.contains(&stdout),
        "the README should show:\n{stdout}"
    );
}

#[test]
fn the_json_has_the_promised_fields() {
    let (status, stdout, _) = kopsc(
        &repository("examples"),
        &["check", "--format", "json", "short_check.c", "missing.o"],
    );
    let mut document: Value = serde_json::from_str(&stdout).unwrap();
    assert!(document["objects"][0]["programs"][0]["time_us"].take().is_u64());
    let note = json!({
        "message": "this check covers only 14 bytes, 9 too few", "file": "./short_check.c", "line": 13,
        "column": 6, "end_column": 53, "insn": 5, "variable": null, "inlined": [],
    });
    let diagnostic = json!({
        "severity": "error", "code": "K0101", "message": "this may read 9 bytes past the end of the packet",
        "file": "./short_check.c", "line": 15, "column": 19, "end_column": 26, "insn": 6, "variable": "ip",
        "inlined": [], "notes": [note], "help": "first check that `data + 23 <= data_end`", "known": false,
        "witness": null,
    });
    let program = json!({"name": "drop_expiring", "section": "xdp", "verdict": "rejected", "time_us": null, "diagnostics": [diagnostic]});
    let objects = json!([
        {"path": "short_check.c", "error": null, "own_types": false, "programs": [program]},
        {"path": "missing.o", "error": "No such file or directory (os error 2)", "own_types": false, "programs": []},
    ]);
    assert_eq!((status, document), (2, json!({"version": 1, "objects": objects})));
}

#[test]
fn bad_input_gets_one_message_and_leaves_the_output_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (at, object) = (|name| folder.path().join(name), fs::read(FILTER).unwrap());
    fs::write(at("truncated.o"), &object[..object.len() / 2]).unwrap();
    fs::write(at("header.o"), &object[..20]).unwrap();
    fs::write(at("empty.o"), "").unwrap();
    fs::write(at("text.o"), "int main;").unwrap();
    fs::copy("/bin/true", at("host.o")).unwrap();
    fs::create_dir(at("folder.o")).unwrap();
    fs::write(at("out.ko"), "old").unwrap();
    let causes = [
        ("truncated.o", "is truncated"),
        ("header.o", "is truncated"),
        ("empty.o", "is empty"),
        ("text.o", "not an ELF file"),
        ("host.o", "not for eBPF"),
        ("folder.o", "folder"),
        ("missing.o", "No such file"),
    ];
    for (name, cause) in causes {
        for args in
            [&[name, "-o", "out.ko"][..], &["check", name], &["run", name], &["explain", name]]
        {
            let (status, stdout, stderr) = kopsc(folder.path(), args);
            assert_eq!(
                (status, stdout.as_str(), stderr.lines().count()),
                (2, "", 1),
                "{args:?}: {stderr}"
            );
            assert!(
                stderr.starts_with(&format!("error: {name}: "))
                    && stderr.matches(cause).count() == 1 + usize::from(name.contains(cause)),
                "{stderr}"
            );
        }
    }
    assert_eq!(fs::read(at("out.ko")).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 7);
}

#[test]
fn bad_flags_name_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(FILTER, folder.path().join("in.o")).unwrap();
    let causes = [
        ("-o in.o", "would replace the input"),
        ("-o nowhere/out.ko", "cannot write nowhere/out.ko"),
        ("-o /dev/full", "No space left"),
        ("--cpu i386", "no x86-64 CPU `i386`"),
        ("--target aarch64 --cpu haswell", "no ARM64 CPU `haswell`"),
        ("-O0", "the levels that make machine code are -O1 and -O2"),
        ("--program other", "it has xdpfilt_alw_all"),
        ("-G other=1", "no global variable `other`"),
    ];
    for (flags, cause) in causes {
        let args: Vec<&str> = ["in.o"].into_iter().chain(flags.split(' ')).collect();
        let (status, _, stderr) = kopsc(folder.path(), &args);
        assert!(status == 2 && stderr.contains(cause), "{flags}: {stderr}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    for (emit, start) in
        [("ko", "\x7fELF"), ("obj", "\x7fELF"), ("asm", "\t."), ("llvm-ir", "; ModuleID")]
    {
        let [first, second] = [0, 1].map(|_| {
            let folder = tempfile::tempdir().unwrap();
            let (status, _, stderr) = kopsc(folder.path(), &[FILTER, "--emit", emit, "-o", "out"]);
            assert!(status == 0 && stderr.lines().count() <= 1, "{stderr}");
            fs::read(folder.path().join("out")).unwrap()
        });
        assert!(first == second && first.starts_with(start.as_bytes()), "{emit}");
    }
}

#[test]
fn a_folder_gives_its_ebpf_objects_in_order_with_their_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("a")).unwrap();
    for name in ["b\x1b[2J.o", "a/z.o", "not-an-object.txt"] {
        fs::copy(FILTER, folder.path().join(name)).unwrap();
    }
    fs::copy("/bin/true", folder.path().join("host.o")).unwrap();
    std::os::unix::fs::symlink(".", folder.path().join("loop")).unwrap();
    let expected =
        "./a/z.o: xdpfilt_alw_all: accepted\n./b\\u{1b}[2J.o: xdpfilt_alw_all: accepted\n";
    let (status, out, _) = kopsc(folder.path(), &["check", "."]);
    assert_eq!((status, out.as_str()), (0, expected));
}

#[test]
fn max_entries_sizes_a_map() {
    let folder = tempfile::tempdir().unwrap();
    let balancer = repository("examples/load_balancer.c");
    let compile =
        |size| kopsc(folder.path(), &[balancer.to_str().unwrap(), "-O1", "--max-entries", size]);
    assert_eq!(compile("connections=0x100").0, 0);
    let bytes = fs::read(folder.path().join("load_balancer.ko")).unwrap();
    let maps = kopsc_elf::Module::read(&bytes).unwrap().description.maps;
    let size = |name| maps.iter().find(|map| map.name == name).unwrap().def.max_entries;
    assert_eq!((size("connections"), size("services")), (256, 1024));
    for (size, cause) in [
        ("absent=1", "declares no map `absent`"),
        (".rodata=2", "declares no map `.rodata`"),
        ("stages=2", "starts with an entry at 2"),
        ("services=0", "from 1 to"),
    ] {
        let (status, _, stderr) = compile(size);
        assert!(status == 2 && stderr.contains(cause), "{size}: {stderr}");
    }
}
