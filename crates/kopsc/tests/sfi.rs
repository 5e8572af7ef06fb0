//! Runs the cases in `fixtures/sfi/*.s`.
//!
//! A file starts with declarations that all its cases share. A case starts at `=== POINTS: WHY`,
//! where `POINTS` names its cancellation points at `-O2` in order, or is `nothing`. It runs with `r6`
//! at a packet of 64 bytes, `r7` and `r8` its first two words, and `r9` the context. The first word is
//! good and bad pointers to the variable `play`, and the second is a number. A `;` parts instructions
//! on one line. Both levels on both targets must do as the interpreter does, and leak nothing.
//!
//! The file's snapshot has each case's tables.

#![cfg(target_arch = "x86_64")]

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use kopsc::inspect::{CancelKind, Dump, HeapGuard};
use kopsc::{Arch, Cpu, Emit, Level, Object, Options};
use kopsc_platform::Profile;
use kopsc_platform::cancel::Cause;
use kopsc_runner::{Input, Outcome, Setup};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/sfi");
const PROLOGUE: &str = "mov %r9, %r1; ldxw %r6, [%r1+0]; ldxw %r2, [%r1+4]; sub %r2, %r6; \
    mov %r0, 0; jge %r2, 64, +1; exit; ldxdw %r7, [%r6+0]; ldxdw %r8, [%r6+8]";
/// The cases of a file with this line never end by themselves, whatever their input.
const ENDLESS: &str = "# Every run is cancelled for its time.";

fn inputs(object: &Object) -> Vec<Input> {
    let play =
        object.heap.as_ref().and_then(|it| Some(it.base + u64::from(it.global("play")?.offset)));
    let play = play.unwrap_or_default();
    let pointers = [play, play + 72, play | 0xffff << 48, 0, u64::MAX, play + (1 << 29)];
    let pairs = pointers.into_iter().flat_map(|a| [0, 1, 5, 64, u64::MAX].map(|b| [a, b]));
    let packet =
        |pair: [u64; 2]| Vec::from_iter(pair.into_iter().flat_map(u64::to_le_bytes).chain(16..64));
    pairs.map(packet).map(Input::packet).collect()
}

fn points(object: &Object) -> String {
    let dump = Dump::of_object(object, &Options::default()).unwrap();
    let lines = dump.programs[0].functions.iter().flat_map(|function| &function.lines);
    let points = lines.flat_map(|line| &line.bytecode).flat_map(|it| &it.cancellation);
    let names = points.map(|point| match point.kind {
        CancelKind::HeapAccess { guard: HeapGuard::Masked } => "masked",
        CancelKind::HeapAccess { guard: HeapGuard::Carried } => "carried",
        CancelKind::HeapAccess { .. } => "proven",
        CancelKind::BackEdge { .. } => "edge",
        CancelKind::Stretch { .. } => "stretch",
        _ => "call",
    });
    Some(Vec::from_iter(names).join(" ")).filter(|it| !it.is_empty()).unwrap_or("nothing".into())
}

/// LLVM may report a fault at the instruction that it has merged the access into.
fn comparable(outcome: Outcome, is_endless: bool) -> Outcome {
    let heap = if is_endless { Default::default() } else { outcome.heap };
    Outcome { cancelled_at: None, heap, ..outcome }
}

#[allow(unsafe_code)]
fn compare(title: &str, whole: &Object, split: &Object, is_endless: bool) {
    let mut setup = Setup { continues: true, shows_heap: true, ..Setup::default() };
    setup.sockets.push("udp:53".parse().unwrap());
    let mut inputs = inputs(split);
    if is_endless {
        setup.time_limit = Some(Duration::from_micros(200));
        inputs.truncate(3);
    }
    let run = |outcomes: Vec<Outcome>| {
        Vec::from_iter(outcomes.into_iter().map(|it| comparable(it, is_endless)))
    };
    let expected = run(setup.interpret(whole, &inputs).unwrap_or_else(|e| panic!("{title}: {e}")));
    assert!(expected.iter().all(|outcome| outcome.leaked == 0), "{title}: leaks");
    let timed_out = expected.iter().filter(|it| it.cancelled == Some(Cause::Time)).count();
    assert_eq!(timed_out, if is_endless { inputs.len() } else { 0 }, "{title}");
    assert!(is_endless || expected[0].cancelled.is_none(), "{title}: a good pointer faults");
    let verified = kopsc::verify(split).unwrap();
    for (arch, level) in [Arch::X86_64, Arch::Aarch64]
        .into_iter()
        .flat_map(|arch| [Level::Direct, Level::Optimised].map(|level| (arch, level)))
    {
        let options = Options::new(Cpu::baseline(arch), level);
        let compiled = kopsc::codegen(&verified, &options);
        let native = compiled.unwrap_or_else(|e| panic!("{title}: {arch}, {level:?}: {e}")).native;
        // SAFETY: the compiler has just made this code for this object, and for a baseline CPU.
        let found =
            run(unsafe { setup.execute(split, &native, &options.layouts, &inputs) }.unwrap());
        for ((found, expected), input) in found.iter().zip(&expected).zip(&inputs) {
            assert_eq!(found, expected, "{title}: {arch}, {level:?}, on {}", input.packet);
        }
    }
}

/// Gives the case's part of the snapshot, and what is wrong with it.
fn check(shared: &str, title: &str, body: &str) -> (String, Option<String>) {
    let source =
        format!("{}\n{PROLOGUE}\n{body}\nend:\nexit", shared.trim_end()).replace(';', "\n");
    let whole = Object::from_text("case", &source).unwrap_or_else(|e| panic!("{title}: {e}"));
    let mut split = whole.clone();
    split.split_paths();
    let verified = kopsc::verify(&split).unwrap_or_else(|refusal| panic!("{title}: {refusal}"));
    compare(title, &whole, &split, shared.contains(ENDLESS));
    let profile = Profile::built_in(Arch::X86_64);
    let tables = kopsc::compile(&verified, "case", &Options::default(), &profile, Emit::Tables);
    let (text, found) = (String::from_utf8(tables.unwrap()).unwrap(), points(&split));
    let is_right = title.split_once(':').unwrap().0 == found;
    (format!("=== {title}\n{text}\n"), (!is_right).then(|| format!("{title}: has `{found}`")))
}

#[test]
fn every_case_has_its_points_and_keeps_its_meaning() {
    let (mut wrong, mut snapshots) = (Vec::new(), Vec::new());
    insta::glob!(FOLDER, "*.s", |path| {
        let (text, mut snapshot) = (std::fs::read_to_string(path).unwrap(), String::new());
        let mut parts = text.split("\n=== ");
        let shared = parts.next().unwrap();
        for (title, body) in parts.map(|case| case.split_once('\n').unwrap()) {
            let checked = std::panic::catch_unwind(|| check(shared, title, body));
            let (text, fault) = checked.unwrap_or_else(|_| (String::new(), Some(title.into())));
            snapshot += &text;
            wrong.extend(fault);
        }
        snapshots.push((path.file_stem().unwrap().to_str().unwrap().to_owned(), snapshot));
    });
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(FOLDER);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (name, snapshot) in snapshots {
        settings.bind(|| insta::assert_snapshot!(name, snapshot));
    }
}

#[test]
#[allow(unsafe_code)]
fn plain_c_may_mix_the_kinds_of_pointers() {
    let source = Path::new(FOLDER).with_file_name("split").join("plain.c");
    let object = kopsc::read_object(&source).unwrap();
    let (program, code) = (&object.programs[0], object.programs[0].code().unwrap());
    let names = code.functions().values().iter().map(|it| program.sources.function(it.start));
    assert_eq!(names.filter(|&name| name == Some("mix")).count(), 2);

    let (mut model, mut inputs, mut expected) = (BTreeMap::new(), Vec::new(), Vec::new());
    let packet = |words: [u64; 4]| Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
    for step in 0..60 {
        let (stores, key) = (u64::from(step % 3 == 0), step * 7 % 11);
        inputs.push(Input::packet(packet([stores, key, step, 0])));
        let value = *model
            .entry(key)
            .and_modify(|old| *old = [*old, step][stores as usize])
            .or_insert(stores * step);
        let sum = model.range(..key).next_back().map_or(0, |(key, value)| key * 31 + value);
        expected.push(packet([stores, key, value, sum]));
    }
    for level in [Level::Direct, Level::Optimised] {
        let options = Options::new(Cpu::default(), level);
        let native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
        // SAFETY: the compiler has just made this code for this object, and for a baseline CPU.
        let found = unsafe { kopsc_runner::execute(&object, &native, &options.layouts, &inputs) };
        assert_eq!(Vec::from_iter(found.unwrap().into_iter().map(|it| it.packet.0)), expected);
    }
}
