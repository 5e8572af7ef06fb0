//! `cargo xtask hunt`: its fixtures pass, and it notices what it must.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kopsc::{Arch, Cpu, Level, Object, Options};
use kopsc_runner::{Input, Job, Member, Runner, Setup};

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");
const NATIVE: [&str; 4] = ["x86_64-O1", "x86_64-O2", "aarch64-O1", "aarch64-O2"];
/// Two CPUs, and three policies on idioms.
const CHOICES: usize = 6;
const INPUT: &str = r#"#! input {"packet": "0102030405060708090a0b0c0d0e"}"#;

/// Gives all that it has printed, which must have each of `parts`.
#[track_caller]
fn hunt(flags: &str, paths: &[PathBuf], status: i32, parts: &[&str]) -> String {
    let output =
        Command::new(XTASK).arg("hunt").args(flags.split_whitespace()).args(paths).output();
    let output = output.unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{said}");
    for part in parts {
        assert!(said.contains(part), "no `{part}` in:\n{said}");
    }
    said
}

/// The quickest.
fn host() -> String {
    format!("--engines {}-O1", Arch::HOST.unwrap())
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/hunt")
}

fn write(folder: &Path, name: &str, lines: &str) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, lines.replace("; ", "\n")).unwrap();
    path
}

#[test]
fn every_fixture_passes_on_every_engine() {
    let all = files(&fixtures());
    let rows = NATIVE.map(|engine| format!("{engine}: {} pass", CHOICES * all.len()));
    hunt("", &all, 0, &rows.each_ref().map(String::as_str));
    let said = hunt("--engines x86_64-jit,aarch64-jit", &all, 0, &[]);
    assert!(!said.contains("the guest refuses it") && !said.contains("linux_rules.s"), "{said}");
}

#[test]
fn a_planted_miscompilation_is_caught_and_shrunk() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("{} --seeds 0..256 --plant arsh=rsh --max-failures 2 --out", host());
    hunt(&flags, &[folder.path().into()], 1, &["FAILED", "shrunk to"]);
    let shrunk = files(folder.path());
    assert_eq!(shrunk.len(), 2);
    for text in shrunk.iter().map(|path| fs::read_to_string(path).unwrap()) {
        let count = |start| text.lines().filter(|line| line.starts_with(start)).count();
        assert!(count("    ") <= 20 && count("    arsh ") == 1 && count("#! input") == 1, "{text}");
    }
    hunt("", &shrunk[..1], 0, &["0 programs fail"]);
    let rows = NATIVE.map(|engine| format!("{engine}: 0 pass, {CHOICES} fail"));
    hunt("--plant arsh=rsh", &shrunk[..1], 1, &rows.each_ref().map(String::as_str));
}

#[test]
fn each_kind_of_output_is_compared() {
    let folder = tempfile::tempdir().unwrap();
    let text = fs::read_to_string(fixtures().join("outputs.s")).unwrap();
    let kinds = [
        ("or", "result is", "the folded result is"),
        ("xor", "packet is 7802030405060708 from byte 0 on, and not 8a02", "the packet differs"),
        ("mul", "maps globals 0 1 is", "entry 0 of map 2 differs"),
        ("div", "maps table 0 1 is", "entry 0 of map 0 differs"),
        ("mod", "records 0 1 is", "ring 1 differs"),
    ];
    let with_sub =
        |name| write(folder.path(), name, &text.replace(&format!(" {name} %"), " sub %"));
    let paths = kinds.map(|kind| with_sub(kind.0));
    hunt(&format!("{} --plant sub=add", host()), &paths, 1, &kinds.map(|kind| kind.1));
    hunt("--engines x86_64-jit --plant sub=add", &paths, 1, &kinds.map(|kind| kind.2));
    let store = "lddw %r1, heap cells+5000; mov %r0, 9; sub %r0, 2; stxdw [%r1+0], %r0; mov %r0, 0";
    let heap =
        write(folder.path(), "heap", &format!("{INPUT}; .heap; .global cells 8192; {store}; exit"));
    hunt(
        &format!("{} --plant sub=add", host()),
        &[heap],
        1,
        &["run 0: heap", "is 0xb, and not 0x7"],
    );
}

#[test]
fn a_difference_that_an_address_can_explain_is_told_apart() {
    let spill = "stxdw [%r10-8], %r2";
    let output = "lddw %r1, map ring; mov %r2, %r10; add %r2, -16; mov %r3, 16; mov %r4, 0";
    let leaks = [
        "mov %r6, %r2".into(),
        "mov32 %r6, %r2".into(),
        "mov %r6, %r2; and %r6, 64".into(),
        "mov %r6, %r10; sub %r6, %r2".into(),
        "mov32 %r6, %r3; mov32 %r2, %r2; sub %r6, %r2".into(),
        "jgt32 %r2, %r3, +1; mov %r6, 1".into(),
        format!("{spill}; ldxb %r6, [%r10-7]"),
        format!("{spill}; stb [%r10-8], 0; ldxdw %r6, [%r10-8]"),
        format!("{spill}; {output}; call ringbuf_output"),
        "mov %r6, %r2; call local callee".into(),
        "mov %r3, %r1; lddw %r1, value format+0; mov %r2, 5; call trace_printk".into(),
        "mov %r3, %r10; lddw %r1, value format+0; mov %r2, 5; call trace_printk".into(),
    ];
    let harmless = [
        "mov %r6, %r3; sub %r6, %r2".into(),
        "mov32 %r6, %r3; add32 %r2, 1; sub32 %r6, %r2".into(),
        "jgt %r2, %r3, +1; mov %r6, 1".into(),
        format!("{spill}; ldxdw %r2, [%r10-8]; mov %r6, %r3; sub %r6, %r2"),
        format!("{spill}; stdw [%r10-8], 1; {output}; call ringbuf_output"),
        "mov %r7, %r2; mov %r6, %r3; call local callee; sub %r6, %r7".into(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let program = |(index, middle): (usize, &String)| {
        let start = ".map ring ringbuf max=4096; .rodata format 2570493400; ldxw %r2, [%r1+0]; ldxw %r3, [%r1+4]; mov %r6, 0";
        let end = "mov %r0, 3; mul %r0, 5; add %r0, %r6; exit";
        let callee = "callee:; mov %r6, 0; mov %r7, 0; mov %r0, 0; exit";
        write(
            folder.path(),
            &format!("{index}.s"),
            &format!("{INPUT}; {start}; {middle}; {end}; {callee}"),
        )
    };
    let paths = Vec::from_iter(leaks.iter().chain(&harmless).enumerate().map(program));
    let said = hunt(&format!("{} --plant mul=xor", host()), &paths, 1, &[]);
    for (index, middle) in leaks.iter().chain(&harmless).enumerate() {
        let line = said.lines().find(|line| line.contains(&format!("/{index}.s on"))).unwrap();
        let part = if index < leaks.len() { "uses an address" } else { "run 0: result is" };
        assert!(line.contains(part), "{middle}: {line}");
    }
}

#[test]
fn a_hunt_goes_on_from_its_record() {
    let folder = tempfile::tempdir().unwrap();
    let record = [folder.path().join("record.json")];
    let counts = |said: String| {
        let rows = said.lines().take_while(|line| !line.starts_with("seeds"));
        Vec::from_iter(rows.map(String::from))
    };
    hunt(&format!("{} --seeds 10..40 --record", host()), &record, 0, &["seeds 10..40 in"]);
    let parts = ["trying seeds 40..80", "seeds 10..80 in"];
    let resumed = hunt(&format!("{} --seeds 10..80 --record", host()), &record, 0, &parts);
    assert_eq!(counts(resumed), counts(hunt(&format!("{} --seeds 10..80", host()), &[], 0, &[])));
    let stored = fs::read(&record[0]).unwrap();
    hunt("--seeds 10..90 --record", &record, 2, &["it is the record of `--seeds 10.. --engines"]);
    assert_eq!(fs::read(&record[0]).unwrap(), stored);
}

#[test]
fn bad_input_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (lines, status, part) in [
        ("mov %r0, 0; exit".into(), 2, "it has no line `#! input"),
        (r#"exit; #! input {"pocket": ""}"#.into(), 2, "line 2: unknown field `pocket`"),
        (format!("{INPUT}; #! other"), 2, "line 2: after `#!` comes"),
        (format!("{INPUT}; jump"), 2, "line 2: `jump` is not an instruction"),
        (format!("{INPUT}; ldxb %r0, [%r10+0]; exit"), 1, "the verifier refuses it"),
        (r#"#! input {"packet": "00"}; mov %r0, 0; exit"#.into(), 1, "the packet has 1 bytes"),
    ] {
        hunt(&host(), &[write(folder.path(), "case.s", &lines)], status, &[part]);
    }
    hunt("--record", &[write(folder.path(), "notes", "text")], 2, &["it is no record of a hunt"]);
    hunt("--seeds 5..5", &[], 2, &["a number and a larger one"]);
    hunt("--engines O3", &[], 2, &["the engines are x86_64-O1"]);
    hunt("--plant add=exit", &[], 2, &["two operations on registers"]);
}

#[test]
fn a_runner_outlives_code_that_crashes_or_never_ends() {
    let (arch, object) = (Arch::HOST.unwrap(), &Object::from_text("", "mov %r0, 7\nexit").unwrap());
    let options = Options::new(Cpu::baseline(arch), Level::Direct);
    let whole = kopsc::codegen(&kopsc::verify(object).unwrap(), &options).unwrap().native;
    let members = &[Member { prefix: String::new(), inputs: vec![Input::packet([0; 14])] }];
    let mut command = Command::new(XTASK);
    command.arg("hunt-runner");
    let mut runner = Runner::new(command, 1);
    let mut run = |start: &[u8]| {
        let (native, entry) = (&mut whole.clone(), whole.entry("prog").unwrap().offset as usize);
        native.text[entry..][..start.len()].copy_from_slice(start);
        let job =
            Job { setup: &Setup::default(), object, native, layouts: &options.layouts, members };
        runner.outcomes(job).unwrap().map(|outcomes| outcomes[0][0].result)
    };
    let (undefined, endless): (&[u8], &[u8]) = match arch {
        Arch::X86_64 => (&[0x0f, 0x0b], &[0xeb, 0xfe]),
        Arch::Aarch64 => (&[0; 4], &[0, 0, 0, 0x14]),
    };
    assert!(run(undefined).unwrap_err().contains("SIGILL"));
    assert_eq!(run(endless), Err("the code still runs after 1 s".into()));
    assert_eq!(run(&[]), Ok(7));
}
