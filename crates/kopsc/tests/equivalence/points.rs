//! Damage that shows only if a run faults or is cancelled at one place. The code is moved about, which
//! its module's tables would not follow, so it goes to the prover itself.

use std::ops::Range;

use kopsc::{Arch, Cpu, Level, Object, Options};
use kopsc_audit::{Audited, audit_module};
use kopsc_elf::{Instruction, Native};
use kopsc_smt::equal::Pair;

use super::damage::{condition, disassemble};
use super::{TARGETS, compile_with, fixture};

const SLOTS: &str = "the slots may not hold what the run does";

/// A program of `points.c` at `-O1`.
#[derive(Clone)]
struct Subject {
    object: Object,
    audited: Audited,
}

fn bytes(insn: &Instruction) -> Range<u32> {
    insn.offset..insn.offset + insn.size
}

impl Subject {
    fn new(program: &str, cpu: Cpu) -> Self {
        let mut object = kopsc::read_object(&fixture("equivalence/points.c")).unwrap();
        object.programs.retain(|it| it.name == program);
        let options = Options::new(cpu, Level::Direct);
        let mut audited = audit_module(&compile_with(&object, &options)).unwrap();
        let compiled = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap();
        audited.native.origins = compiled.native.origins;
        let subject = Self { object, audited };
        assert_eq!(subject.obstacle(), None, "{program}, {}", cpu.arch());
        subject
    }

    fn native(&self) -> &Native {
        &self.audited.native
    }

    fn is_x86(&self) -> bool {
        self.native().arch == Arch::X86_64
    }

    fn obstacle(&self) -> Option<String> {
        let Audited { native, description, .. } = &self.audited;
        let program = &kopsc_verifier::verify(&self.object, &self.object.programs[0]).unwrap();
        let starts = &vec![native.entry(&program.program().name).map(|it| it.offset)].into();
        let (layouts, needs) = (&description.layouts, &description.programs[0].needs);
        let pair = Pair { program, index: 0, native, starts, layouts, needs, is_direct: true };
        kopsc_smt::equal::prove(&pair).unwrap().remove(0).obstacle.map(|it| it.message)
    }

    #[track_caller]
    fn assert_refused(&self, problem: &str) {
        let (obstacle, name) = (self.obstacle(), &self.object.programs[0].name);
        let context = format!("{name}, {}: {obstacle:?}", self.native().arch);
        assert!(obstacle.is_some_and(|it| it.contains(problem)), "{context}");
    }

    /// The bytes of the function whose name ends so, or of the gate.
    fn function(&self, suffix: Option<&str>) -> Range<u32> {
        let mut functions = self.native().functions.iter();
        let found =
            functions.find(|it| suffix.map_or(it.entry_of.is_some(), |s| it.name.ends_with(s)));
        found.map(|it| it.offset..it.offset + it.size).unwrap()
    }

    fn code(&self, bytes: Range<u32>) -> Vec<Instruction> {
        let mut all = disassemble(self.native().arch, &self.native().text);
        all.retain(|it| bytes.contains(&it.offset));
        all
    }

    fn text(&mut self, bytes: Range<u32>) -> &mut [u8] {
        &mut self.audited.native.text[bytes.start as usize..bytes.end as usize]
    }

    fn erase(&mut self, bytes: Range<u32>) {
        let nop: &[u8] = if self.is_x86() { &[0x90] } else { &[0x1f, 0x20, 0x03, 0xd5] };
        self.text(bytes).chunks_mut(nop.len()).for_each(|it| it.copy_from_slice(nop));
    }

    /// A jump or a call.
    fn transfer(&self, from: u32, to: u32, is_call: bool) -> Vec<u8> {
        let distance = to.wrapping_sub(from);
        match self.is_x86() {
            true => {
                [&[0xe9 - u8::from(is_call)][..], &distance.wrapping_sub(5).to_le_bytes()].concat()
            }
            false => (u32::from(is_call) << 31 | 5 << 26 | distance << 4 >> 6).to_le_bytes().into(),
        }
    }

    /// Runs `code` at the end of the text in the place of these bytes. Gives the end of the jump there.
    fn detour(&mut self, bytes: Range<u32>, code: &[u8]) -> u32 {
        let start = self.native().text.len() as u32;
        let there = self.transfer(bytes.start, start, false);
        let back = self.transfer(start + code.len() as u32, bytes.end, false);
        self.erase(bytes.clone());
        self.text(bytes.clone())[..there.len()].copy_from_slice(&there);
        let Native { text, functions, .. } = &mut self.audited.native;
        text.extend([code, &back].concat());
        // It now spans those after it, which keep their own bytes by coming first.
        let index = functions.iter().rposition(|it| it.offset <= bytes.start).unwrap();
        functions[index].size = text.len() as u32 - functions[index].offset;
        functions[index..].rotate_left(1);
        bytes.start + there.len() as u32
    }

    /// The store that fills the slot of `holds`, and that which empties it.
    fn slot_stores(&self) -> [Range<u32>; 2] {
        let all = self.audited.evidence.claims.slot_stores.iter();
        Vec::from_iter(all.map(|it| bytes(&self.code(it.0..it.0 + 1)[0]))).try_into().unwrap()
    }
}

#[test]
fn each_page_of_a_buffer_must_be_read_before_its_helper_runs() {
    for arch in TARGETS {
        for program in ["lends", "lends_some", "lends_pages"] {
            let subject = Subject::new(program, Cpu::baseline(arch));
            let code = subject.code(subject.function(Some("body")));
            let is_touch = |it: &&Instruction| {
                ["movzbl", "ldrb", "ldurb"].iter().any(|name| it.text.starts_with(name))
            };
            let touches = Vec::from_iter(code.iter().filter(is_touch));
            assert_eq!(touches.len(), 2, "{program}, {arch}");
            let mut losses = Vec::from_iter(touches.iter().map(|&it| vec![it]));
            // Without the test for an empty buffer too, the code has no trace of them.
            let mut before = code.iter().take_while(|it| it.offset < touches[0].offset);
            let test = before.find(|it| condition(&it.text).is_some());
            assert_eq!(test.is_some(), program == "lends_some", "{program}, {arch}");
            let count = losses.len();
            losses.extend(test.map(|it| vec![it, touches[0], touches[1]]));
            for (index, lost) in losses.into_iter().enumerate() {
                let mut damaged = subject.clone();
                lost.into_iter().for_each(|it| damaged.erase(bytes(it)));
                damaged.assert_refused(if index < count {
                    "may not be read"
                } else {
                    "may not branch"
                });
            }
        }
    }
}

#[test]
fn a_slot_must_be_true_at_each_heap_access() {
    for arch in TARGETS {
        let subject = Subject::new("holds", Cpu::baseline(arch));
        let [fill, empty] = subject.slot_stores();
        let mut accesses = subject.code(fill.end..empty.start);
        accesses.retain(|insn| subject.native().faults.iter().any(|it| it.offset == insn.offset));
        let (mut late, mut early) = (subject.clone(), subject.clone());
        late.text(fill.start..bytes(&accesses[0]).end).rotate_left(fill.len());
        late.assert_refused(SLOTS);
        early.text(accesses.last().unwrap().offset..empty.end).rotate_right(empty.len());
        early.assert_refused(SLOTS);
    }
}

#[test]
fn and_at_each_poll() {
    for arch in TARGETS {
        let subject = Subject::new("holds", Cpu::baseline(arch));
        let (own, code) =
            (subject.function(Some("poll")), subject.code(subject.function(Some("body"))));
        let poll =
            code.iter().filter_map(|it| it.target?.try_into().ok()).find(|to| own.contains(to));
        // `js` or `b.mi`, over a call.
        let skip: &[u8] = if subject.is_x86() { &[0x78, 5] } else { &[0x44, 0, 0, 0x54] };
        for (store, is_filling) in subject.slot_stores().into_iter().zip([true, false]) {
            let room = subject.transfer(0, 0, false).len() as u32;
            let moved = store.start
                ..bytes(subject.code(store.start..store.start + room).last().unwrap()).end;
            for is_poll_first in [false, true] {
                let mut changed = subject.clone();
                let mut code = changed.text(moved.clone()).to_vec();
                let place = if is_poll_first { 0 } else { code.len() };
                let at = (subject.native().text.len() + place + skip.len()) as u32;
                code.splice(
                    place..place,
                    [skip, &subject.transfer(at, poll.unwrap(), true)].concat(),
                );
                changed.detour(moved.clone(), &code);
                match is_poll_first == is_filling {
                    true => changed.assert_refused(SLOTS),
                    false => assert_eq!(changed.obstacle(), None, "{arch}"),
                }
            }
        }
    }
}

#[test]
fn a_payment_that_faults_must_go_on_as_one_that_does_not() {
    for cpu in TARGETS.into_iter().flat_map(|it| [Cpu::baseline(it), Cpu::all(it).last().unwrap()])
    {
        let subject = Subject::new("locks", cpu);
        let (gate, faults) = (subject.function(None), &subject.native().faults);
        let own = Vec::from_iter((0..faults.len()).filter(|&it| gate.contains(&faults[it].offset)));
        assert!(!own.is_empty());
        for index in own {
            let mut damaged = subject.clone();
            let fixup = &mut damaged.audited.native.faults[index].fixup;
            *fixup = subject.code(*fixup..gate.end)[1].offset;
            damaged.assert_refused("the payment of a debt faults");
        }
    }
}

/// Unwinding would come to the place after it.
#[test]
fn a_return_that_no_path_reaches_still_tells_the_landing() {
    for arch in TARGETS {
        let mut subject = Subject::new("holds", Cpu::baseline(arch));
        let code = subject.code(subject.function(None));
        let is = |it: &&Instruction, names: [&str; 2]| {
            names.contains(&it.text.split(' ').next().unwrap())
        };
        let call = code.iter().find(|it| is(it, ["call", "bl"])).unwrap();
        let exit = code.iter().find(|it| is(it, ["jmp", "ret"])).unwrap();
        let epilogue = bytes(call).end..exit.offset;
        let moved = subject.text(epilogue.clone()).to_vec();
        let free = subject.detour(epilogue.clone(), &moved);
        assert_eq!(subject.obstacle(), None, "{arch}");
        let ret: &[u8] = if subject.is_x86() { &[0xc3] } else { &[0xc0, 0x03, 0x5f, 0xd6] };
        subject.text(free..epilogue.end)[..ret.len()].copy_from_slice(ret);
        subject.assert_refused("the bytecode does");
    }
}
