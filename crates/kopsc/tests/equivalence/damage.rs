//! Changes one operand or one condition of a finished `-O1` module. What is still proven must behave
//! as before: it is run, on a processor or under QEMU, and held against the interpreter.

use std::path::PathBuf;

use fastrand::Rng;
use kopsc::equivalence;
use kopsc::{Arch, Level, Object};
use kopsc_audit::{Audited, audit_module};
use kopsc_elf::Instruction;
use kopsc_platform::MapType;
use kopsc_runner::{Hex, Input, Outcome, Setup};

use super::{TARGETS, compile, fixture, text};

const PACKETS: usize = 200;

#[derive(Debug, Default)]
struct Counts {
    operands: usize,
    conditions: usize,
    /// By the audit of the module alone.
    refused: usize,
    not_proven: usize,
    /// Still proven, and the same on every packet.
    harmless: usize,
}

pub fn disassemble(arch: Arch, code: &[u8]) -> Vec<Instruction> {
    match arch {
        Arch::X86_64 => kopsc_jit_x86::text::disassemble(code, 0, &[]),
        Arch::Aarch64 => kopsc_jit_arm64::text::disassemble(code, 0, &[]),
    }
}

/// The name of a conditional instruction without its condition, and that.
pub fn condition(text: &str) -> Option<(&str, &str)> {
    let name = text.split(' ').next()?;
    let stems = ["j", "cmov", "set", "b.", "cb", "tb"].into_iter().filter(|_| name != "jmp");
    let in_name = stems.clone().find_map(|stem| Some((stem, name.strip_prefix(stem)?)));
    in_name.or_else(|| Some((name, text.rsplit_once(' ')?.1)).filter(|_| name.starts_with("cs")))
}

/// Flips one bit so that an instruction gets another operand, or another condition.
fn damaged(arch: Arch, code: &[u8], of_condition: bool, random: &mut Rng) -> (Vec<u8>, String) {
    let mut all = disassemble(arch, code);
    all.retain(|it| it.text.contains(' ') && !it.text.starts_with("nop"));
    all.retain(|it| !of_condition || condition(&it.text).is_some());
    loop {
        let chosen = &all[random.usize(..all.len())];
        let bytes = chosen.offset as usize..(chosen.offset + chosen.size) as usize;
        let mut changed = code.to_vec();
        changed[random.usize(bytes.clone())] ^= 1 << random.u32(..8);
        let [old, new] = [code, &changed].map(|it| disassemble(arch, &it[bytes.clone()]).remove(0));
        let is_wanted = match (condition(&old.text), condition(&new.text)) {
            (Some(a), Some(b)) if a.0 == b.0 && a.1 != b.1 => of_condition,
            _ => !of_condition && old.text.split(' ').next() == new.text.split(' ').next(),
        };
        if is_wanted && old.size == new.size && (&old.text, old.target) != (&new.text, new.target) {
            return (
                changed,
                format!("at {:#x}, `{}` became `{}`", chosen.offset, old.text, new.text),
            );
        }
    }
}

/// Changes of a packet, most with its length and its first bytes.
fn packets(object: &Object, base: &[u8], random: &mut Rng) -> Vec<Input> {
    let packet = |index: usize| {
        let mut packet = base.to_vec();
        let (kept, odds) = ([0, 16][index % 2], [1, 2, 16][index % 3]);
        for byte in &mut packet[kept..] {
            if random.u32(..odds) == 0 {
                *byte =
                    [0, 0, 1, 0x7f, 0x80, 0xff, random.u8(..), random.u8(..)][random.usize(..8)];
            }
        }
        packet.truncate(if index % 8 == 7 { random.usize(14..=base.len()) } else { base.len() });
        packet
    };
    let mut inputs = Vec::from_iter((0..PACKETS).map(packet).map(Input::packet));
    // From halfway on a program calls itself, until the chain is too long and the call fails.
    for map in object.maps.values().iter().filter(|it| it.def.map_type == MapType::PROG_ARRAY) {
        let link = |key: u32| {
            (map.name.clone(), Hex(key.to_le_bytes().into()), object.programs[0].name.clone())
        };
        inputs[PACKETS / 2].links.extend([1, 3].map(link));
    }
    inputs
}

#[allow(unsafe_code)]
fn execute(setup: &Setup, object: &Object, proven: &Audited, inputs: &[Input]) -> Vec<Outcome> {
    // SAFETY: the code does what the object's verified bytecode does, or else this test must fail.
    unsafe { setup.execute(object, &proven.native, &proven.description.layouts, inputs) }.unwrap()
}

/// Every fourth mutant has another condition. Each object has one program, and comes with a packet.
fn damage(subjects: &[(Object, Vec<u8>)], mutants: usize) {
    let setup = &Setup { shows_heap: true, ..Setup::default() };
    for arch in TARGETS {
        let (mut counts, mut random) = (Counts::default(), Rng::with_seed(1));
        for (object, base) in subjects {
            let (module, name) = (compile(object, arch, Level::Direct), &object.programs[0].name);
            let (verified, code) = (kopsc::verify(object).unwrap(), text(&module));
            let is_proven = |module: &[u8], audited: &_| {
                equivalence::prove(module, audited, &verified).unwrap().is_complete()
            };
            assert!(is_proven(&module, &audit_module(&module).unwrap()), "{name}, {arch}");
            let (packets, mut expected) = (packets(object, base, &mut random), None);
            let all = disassemble(arch, &module[code.clone()]);
            let has_condition = all.iter().any(|it| condition(&it.text).is_some());
            for of_condition in (0..mutants).map(|index| has_condition && index % 4 == 0) {
                *if of_condition { &mut counts.conditions } else { &mut counts.operands } += 1;
                let (changed, how) =
                    damaged(arch, &module[code.clone()], of_condition, &mut random);
                let mutant = [&module[..code.start], &changed, &module[code.end..]].concat();
                match audit_module(&mutant) {
                    Err(_) => counts.refused += 1,
                    Ok(audited) if !is_proven(&mutant, &audited) => counts.not_proven += 1,
                    Ok(audited) => {
                        println!("still proven: {name}, {arch}: {how}");
                        let expected = expected
                            .get_or_insert_with(|| setup.interpret(object, &packets).unwrap());
                        assert!(
                            execute(setup, object, &audited, &packets) == *expected,
                            "it behaves otherwise"
                        );
                        counts.harmless += 1;
                    }
                }
            }
        }
        println!("{arch}: {counts:?}");
        assert!(counts.not_proven > counts.harmless, "{counts:?}");
    }
}

/// The XDP programs of a fixture that have a model.
fn subjects(name: &str) -> Vec<(Object, Vec<u8>)> {
    let object = kopsc::read_object(&fixture(name)).unwrap();
    let alone = |program: &_| Object { programs: vec![Clone::clone(program)], ..object.clone() };
    let programs = object.programs.iter().filter(|it| it.section == "xdp" && it.name != "walk");
    programs.map(|it| (alone(it), (0..80).collect())).collect()
}

/// `KOPSC_MUTANTS` multiplies it.
fn mutants(usual: usize) -> usize {
    usual * std::env::var("KOPSC_MUTANTS").map_or(1, |it| it.parse().unwrap())
}

#[test]
fn damage_that_changes_behaviour_is_caught() {
    damage(&subjects("equivalence/shapes.c"), mutants(24));
}

#[test]
fn so_is_damage_around_maps_and_tail_calls() {
    damage(&subjects("equivalence/maps.c"), mutants(24));
}

#[test]
fn so_is_damage_to_a_program_with_a_heap() {
    damage(&subjects("equivalence/heap.c"), mutants(64));
}

/// The folder has a `NAME.packet` beside each `NAME.o`.
#[test]
#[ignore = "needs KOPSC_OBJECTS, a folder of XDP programs"]
fn so_is_damage_to_a_corpus() {
    let folder = std::env::var_os("KOPSC_OBJECTS").expect("KOPSC_OBJECTS is set");
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "packet"));
    paths.sort();
    let subject = |path: &PathBuf| {
        (kopsc::read_object(&path.with_extension("o")).unwrap(), std::fs::read(path).unwrap())
    };
    damage(&Vec::from_iter(paths.iter().map(subject)), 4);
}
