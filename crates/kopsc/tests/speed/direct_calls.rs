//! Tail calls that skip the kernel while their slots are as the object declares them.

use kopsc::equivalence::Standing;
use kopsc::{Arch, Emit, Level, Object};
use kopsc_elf::{Entry, Program};
use kopsc_isa::MapId;
use kopsc_runner::{Hex, Input, Outcome, interpret};

use crate::{assemble, emit, options, run};

const LEVELS: [Level; 2] = [Level::Direct, Level::Optimised];

/// The programs `p0`, `p1` and so on. Each but the first is in the slot with its number.
fn object(bodies: &[&str]) -> Object {
    let one = |body| {
        assemble(&format!(
            ".map slots prog_array key=4 value=4 max=8; .data count 00000000; {body}"
        ))
    };
    let mut object = one(bodies[0]);
    let program =
        |(place, body)| Program { name: format!("p{place}"), ..one(body).programs.remove(0) };
    object.programs = bodies.iter().copied().enumerate().map(program).collect();
    object.maps[MapId(0)].entries =
        (1..bodies.len() as u32).map(|key| (key, Entry::Program(format!("p{key}")))).collect();
    object
}

/// Counts its runs, leaves rubbish on the stack, calls a slot, and returns a number if that fails.
fn calling(key: u32, failed: u32) -> String {
    format!(
        "lddw %r2, value count+0; ldxw %r3, [%r2+0]; add %r3, 1; stxw [%r2+0], %r3; stdw [%r10-8], {failed}
         lddw %r2, map slots; mov %r3, {key}; call tail_call; ldxdw %r0, [%r10-8]; exit"
    )
}

/// Reads a word of its stack that it has not written, and calls a function.
const LAST: &str = "ldxdw %r1, [%r10-8]; add %r1, 1; jlt %r1, 9, +1; mov %r1, 50
    call local twice; exit; twice:; mov %r0, %r1; add %r0, %r1; exit";

fn relinking(key: u32, name: &str) -> Input {
    let links = vec![("slots".into(), Hex(key.to_le_bytes().into()), name.into())];
    Input { links, ..Input::packet(vec![0; 14]) }
}

/// For each input, the result and how many tail calls went through a stub.
fn calls(object: &Object, inputs: &[Input]) -> Vec<(u64, usize)> {
    let bare = |all: &[Outcome]| {
        Vec::from_iter(all.iter().map(|it| Outcome { tail_calls: Vec::new(), ..it.clone() }))
    };
    let expected = bare(&interpret(object, inputs).unwrap());
    let engines = Arch::ALL.into_iter().flat_map(|arch| LEVELS.map(|level| options(arch, level)));
    let mut all = Vec::from_iter(engines.map(|options| run(object, &options, inputs).1));
    all.dedup();
    assert_eq!((all.len(), bare(&all[0])), (1, expected));
    all[0].iter().map(|it| (it.result, it.tail_calls.len())).collect()
}

#[test]
fn a_call_is_direct_only_while_its_slot_is_unchanged() {
    let object = object(&[&calling(1, 10), &calling(2, 11), LAST, "mov %r0, 33; exit"]);
    let inputs =
        [(1, "p1"), (2, "p3"), (2, "p2"), (1, "p2"), (1, "p1")].map(|it| relinking(it.0, it.1));
    assert_eq!(calls(&object, &inputs), [(2, 0), (33, 1), (2, 0), (2, 1), (2, 0)]);

    let mut options = options(Arch::X86_64, Level::Direct);
    options.direct_tail_calls = false;
    assert_eq!(run(&object, &options, &inputs).1, interpret(&object, &inputs).unwrap());
}

#[test]
fn a_call_with_one_of_a_few_keys_is_direct_if_all_are_declared() {
    let choosing = |mask| {
        format!(
            "ldxw %r2, [%r1+0]; ldxw %r3, [%r1+4]; sub %r3, %r2; and %r3, {mask}; lddw %r2, map slots
             call tail_call; mov %r0, 10; exit"
        )
    };
    let packets = [16, 17].map(|size| Input::packet(vec![0; size]));
    let mut few = object(&[&choosing(1), LAST, "mov %r0, 33; exit"]);
    assert_eq!(calls(&few, &packets), [(10, 0), (2, 1)]);
    few.maps[MapId(0)].entries.insert(0, (0, Entry::Program("p2".into())));
    assert_eq!(calls(&few, &packets), [(33, 0), (2, 0)]);
}

#[test]
fn a_chain_that_may_not_end_is_counted_by_the_kernel() {
    let packet = [Input::packet(vec![0; 14])];
    let cycle = object(&[&calling(1, 10), &calling(2, 11), &calling(1, 12)]);
    assert_eq!(calls(&cycle, &packet), [(11, 33)]);
    let twice = calling(1, 11).replace(
        "ldxdw %r0",
        "mov %r1, %r6; lddw %r2, map slots; mov %r3, 2; call tail_call; ldxdw %r0",
    );
    let exhausted = object(&[&calling(1, 10), &format!("mov %r6, %r1; {twice}"), LAST]);
    assert_eq!(calls(&exhausted, &packet), [(11, 33)]);
    let open = object(&[&calling(1, 10), &calling(7, 11)]);
    assert_eq!(calls(&open, &packet), [(11, 1)]);
}

#[test]
fn a_module_with_direct_calls_is_proven() {
    let object = object(&[&calling(1, 10), &calling(2, 11), LAST]);
    for arch in Arch::ALL {
        let module = emit(&object, &options(arch, Level::Direct), Emit::Ko);
        let audited = kopsc_audit::audit_module(&module).unwrap();
        let direct = audited.description.programs.iter().map(|it| it.needs.has_direct_calls);
        assert!(direct.eq([true, true, false]));
        let found =
            kopsc::equivalence::prove(&module, &audited, &kopsc::verify(&object).unwrap()).unwrap();
        assert!(found.functions.iter().all(|it| it.verdict == Standing::Proven), "{found:?}");
        assert_eq!(found.functions.len(), 6);
    }
}

#[test]
fn no_file_may_ask_about_a_slot() {
    let mut object = object(&["lddw %r0, map slots; mov %r0, 0; exit"]);
    object.programs[0].slots[0].src = kopsc_isa::Slot::SRC_REPLACED;
    assert!(kopsc::verify(&object).is_err());
}
