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

fn object(source: &str) -> Object {
    Object::from_text("case", &source.replace(';', "\n")).unwrap()
}

/// The poll falls on each instruction in turn, as the work before the tree grows.
#[test]
fn no_table_passes_over_a_poll() {
    let (profile, mut in_trees) = (Profile::built_in(Arch::X86_64), 0);
    let arms = (0..7).map(|key| format!("mov %r0, {}; jeq %r7, {key}, done", key * key % 7));
    let tree = Vec::from_iter(arms).join(";");
    for rounds in 8182..8188 {
        let object = object(&format!(
            ".cancel; ldxw %r7, [%r1+16]; mov %r0, 2; mov %r1, 0
            L:; add %r1, 1; jlt %r1, {rounds}, L; jgt %r7, 6, done; {tree}; done:; exit"
        ));
        let verified = kopsc::verify(&object).unwrap();
        let code = kopsc::compile(&verified, "case", &Options::default(), &profile, Emit::LlvmIr);
        let polls = String::from_utf8(code.unwrap()).unwrap().matches("call preserve_most").count();
        assert_eq!(polls, points(&object).matches("stretch").count(), "after {rounds} rounds");
        in_trees += usize::from(polls > 1);
    }
    assert!(in_trees > 0);
}

#[test]
#[allow(unsafe_code)]
fn a_value_for_a_per_cpu_hash_has_memory_up_to_a_whole_word() {
    let faults = Some(Cause::Fault);
    let cases = [
        ("hash", 4, None),
        ("percpu_hash", 8, None),
        ("percpu_hash", 4, faults),
        ("lru_percpu_hash", 4, faults),
    ];
    for (map, before_end, expected) in cases {
        let object = object(&format!(
            ".arena pages=1; .global play 4096; .map table {map} key=4 value=4 max=4
            lddw %r1, map table; lddw %r2, heap play; lddw %r3, heap play+{}; mov %r4, 0
            call map_update_elem; exit",
            4096 - before_end
        ));
        let (setup, inputs) = (Setup::default(), [Input::packet(vec![0; 64])]);
        assert_eq!(setup.interpret(&object, &inputs).unwrap()[0].cancelled, expected, "{map}");
        for level in [Level::Direct, Level::Optimised] {
            let options = Options::new(Cpu::default(), level);
            let native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
            // SAFETY: the compiler has just made this code for this object, and for a baseline CPU.
            let found = unsafe { setup.execute(&object, &native, &options.layouts, &inputs) };
            assert_eq!(found.unwrap()[0].cancelled, expected, "{map}, {level:?}");
        }
    }
}

#[test]
fn functions_that_call_each_other_are_not_compiled() {
    let object = object(
        ".cancel; mov %r1, 1; call local f; mov %r1, 1; call local g; exit
        f:; jeq %r1, 0, +2; mov %r1, 0; call local g; mov %r0, 0; exit
        g:; jeq %r1, 0, +2; mov %r1, 0; call local f; mov %r0, 0; exit",
    );
    let refusal = kopsc::verify(&object).expect_err("it is refused").to_string();
    assert!(refusal.contains("functions that call each other"), "{refusal}");
}

#[test]
fn a_helper_weighs_as_much_as_its_buffer_or_its_map() {
    for (size, copy, walk) in [(8, "nothing", "edge"), (1 << 20, "stretch", "edge stretch")] {
        let update = object(&format!(
            ".cancel; .map array array key=4 value={size} max=2
            stw [%r10-4], 0; lddw %r1, map array; mov %r2, %r10; add %r2, -4; call map_lookup_elem
            jeq %r0, 0, end; stw [%r10-4], 1; lddw %r1, map array; mov %r2, %r10; add %r2, -4
            mov %r3, %r0; mov %r4, 0; call map_update_elem; end:; exit"
        ));
        assert_eq!(points(&update), copy);
        let for_each = object(&format!(
            ".cancel; .map table hash key=4 value=8 max={size}
            lddw %r1, map table; lddw %r2, function zero; mov %r3, 0; mov %r4, 0
            call for_each_map_elem; exit; zero:; mov %r0, 0; exit"
        ));
        assert_eq!(points(&for_each), walk);
    }
}
