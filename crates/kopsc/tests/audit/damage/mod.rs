//! Seeded damage to finished modules. The sites are found in a module's dump, and not by the audit.
//! Each damage must be refused, and for a reason of its own kind.

mod guards;
mod polls;
mod tables;

use std::collections::{BTreeMap, HashMap};

use kopsc::inspect::{Bytecode, Dump, Machine};
use kopsc::{Arch, Level};
use kopsc_audit::{Refusal, audit_module};
use kopsc_elf::Native;

use super::{compile, object, section};

const SOURCES: [&str; 7] = [
    "examples/linked_list.c",
    "examples/red_black_tree.c",
    "examples/skip_list.c",
    "fixtures/unwinding/callbacks.c",
    "fixtures/unwinding/kernel_lock.c",
    "fixtures/unwinding/orders.c",
    "fixtures/guest/programs/wild.c",
];
/// How many of one kind of damage are tried on one module.
const SAMPLE: usize = 30;

/// Bytes to write at offsets in a module's file.
type Patch = Vec<(usize, Vec<u8>)>;

struct Kind {
    name: &'static str,
    sites: fn(&Subject) -> Vec<Patch>,
    /// A part of each problem that counts.
    problems: &'static [&'static str],
}

const UNCONFINED: &[&str] = &["without a guard", "neither confined"];
const KINDS: [Kind; 5] = [
    Kind { name: "guard dropped", sites: guards::dropped, problems: UNCONFINED },
    Kind { name: "mask widened", sites: guards::widened, problems: UNCONFINED },
    Kind {
        name: "poll removed",
        sites: polls::removed,
        problems: &["cycle", "poll", "exception entry"],
    },
    Kind { name: "slot moved", sites: tables::moved_slots, problems: &["slot", "object table"] },
    Kind {
        name: "entry removed",
        sites: tables::lost_entries,
        problems: &["exception entry", "neither confined"],
    },
];

/// An instruction, with the bytecode that it stands for.
struct Item {
    machine: Machine,
    bytecode: Option<Bytecode>,
}

struct Subject {
    module: Vec<u8>,
    native: Native,
    /// Where its text starts in the file.
    text: usize,
    /// In the order of the text.
    code: Vec<Item>,
}

impl Subject {
    fn new(module: Vec<u8>) -> Self {
        let mut code = Vec::new();
        for program in Dump::of_module(&module).unwrap().programs {
            let lines = program.functions.iter().flat_map(|function| &function.lines);
            let bytecode = lines.flat_map(|line| &line.bytecode).map(|it| (it.insn, it));
            let bytecode = HashMap::<_, _>::from_iter(bytecode);
            code.extend(program.code().into_iter().map(|machine| Item {
                bytecode: machine.insn.map(|insn| bytecode[&insn].clone()),
                machine: machine.clone(),
            }));
        }
        code.sort_by_key(|item| item.machine.offset);
        let (native, text) =
            (audit_module(&module).unwrap().native, section(&module, ".text").start);
        Self { module, native, text, code }
    }

    fn is_x86(&self) -> bool {
        self.native.arch == Arch::X86_64
    }

    fn bytes(&self, machine: &Machine) -> &[u8] {
        &self.module[self.text + machine.offset as usize..][..machine.size as usize]
    }

    fn word(&self, machine: &Machine) -> u32 {
        u32::from_le_bytes(self.bytes(machine).try_into().unwrap())
    }

    fn patch(&self, machine: &Machine, bytes: &[u8]) -> Patch {
        assert_eq!(bytes.len(), machine.size as usize);
        vec![(self.text + machine.offset as usize, bytes.into())]
    }

    fn patch_word(&self, machine: &Machine, word: u32) -> Patch {
        self.patch(machine, &word.to_le_bytes())
    }

    fn erase(&self, machine: &Machine) -> Patch {
        match self.is_x86() {
            true => self.patch(machine, &vec![0x90; machine.size as usize]),
            false => self.patch_word(machine, 0xd503_201f),
        }
    }

    /// The instructions that run on into the one with this index, from the nearest.
    fn before(&self, index: usize) -> impl Iterator<Item = &Item> {
        let runs_on =
            |it: &&Item| !["jmp", "b", "ret", "call", "bl"].contains(&mnemonic(&it.machine));
        self.code[..index].iter().rev().take_while(runs_on)
    }

    /// Gives what the audit says, if that is not one of `problems`.
    fn miss(&self, patch: &Patch, problems: &[&str]) -> Option<String> {
        let mut damaged = self.module.clone();
        patch.iter().for_each(|(at, bytes)| damaged[*at..][..bytes.len()].copy_from_slice(bytes));
        match audit_module(&damaged) {
            Err(Refusal::Violation(it))
                if problems.iter().any(|part| it.problem.contains(part)) =>
            {
                None
            }
            other => {
                Some(format!("text+{:#x}: {:?}", patch[0].0.wrapping_sub(self.text), other.err()))
            }
        }
    }
}

fn mnemonic(machine: &Machine) -> &str {
    machine.text.split(' ').next().unwrap()
}

/// The index of the ModRM byte of an x86-64 instruction that has one, and no VEX prefix.
fn mod_rm(bytes: &[u8]) -> usize {
    let opcode = bytes.iter().position(|byte| !matches!(byte, 0x66 | 0xf0 | 0x40..=0x4f)).unwrap();
    opcode + 1 + usize::from(bytes[opcode] == 0x0f)
}

#[test]
fn every_damage_is_caught() {
    let (mut random, mut counts, mut misses) =
        (fastrand::Rng::with_seed(8), BTreeMap::new(), Vec::new());
    for (source, object) in SOURCES.map(|source| (source, object(source))) {
        for (arch, level) in Arch::ALL.into_iter().flat_map(|arch| [(arch, 1), (arch, 2)]) {
            let subject =
                Subject::new(compile(&object, arch, [Level::Direct, Level::Optimised][level - 1]));
            for Kind { name, sites, problems } in KINDS {
                let mut patches = sites(&subject);
                patches.sort();
                patches.dedup();
                let patches = random.choose_multiple(patches, SAMPLE);
                *counts.entry((name, arch.name(), level)).or_insert(0) += patches.len();
                let missed = patches.iter().filter_map(|patch| subject.miss(patch, problems));
                misses.extend(
                    missed.map(|it| format!("{source}, {arch}, -O{level}, {name} at {it}")),
                );
            }
        }
    }
    for ((name, arch, level), count) in &counts {
        println!("{name}, {arch}, -O{level}: {count}");
    }
    println!("{} of {} are missed", misses.len(), counts.values().sum::<usize>());
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    assert!(counts.values().all(|&count| count >= SAMPLE), "some kind has too few sites");
}
