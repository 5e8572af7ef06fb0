//! Programs without branches, and their assembly. The host of `fixtures/seal/host.c` decides at
//! which [`Op::Touch`] or [`Op::Poll`] a run ends.

use std::collections::HashMap;
use std::process::Command;

use kopsc_elf::Native;
use kopsc_isa::{FuncId, HelperId};
use kopsc_platform::cancel::{Callback, Cause, Gate, Pad, Release, Service, run};
use kopsc_platform::{Arch, Export, Import};

/// What a body returns.
pub const RESULT: u32 = 0;
pub const VERDICT: i32 = 20;
/// What `on_cancel` adds to that.
pub const CHANGE: i32 = 3;

#[derive(Clone, Debug)]
pub enum Op {
    /// Loads from an address that the host gives.
    Touch,
    /// Polls, and tells the host if that changes a register.
    Poll,
    Cancel,
    /// Calls the function with this index.
    Call(usize),
    /// Has the host call this callback twice, and cancels if that was cancelled.
    Walk(usize),
    /// With this many more bytes of stack, a multiple of 16.
    Deeper(u32, Vec<Op>),
    /// Writes one of six callee-saved registers. The last is the record's on x86-64.
    Spoil(usize),
    /// Fills a slot: with its offset, or with a debt of that much.
    Hold(usize),
    /// Fills a slot with a debt, whose word faults if it `is_lost`.
    Owe {
        slot: usize,
        is_lost: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The body, then the bodies of the callbacks, then the others. Each calls only later ones.
    pub functions: Vec<Vec<Op>>,
    pub callbacks: usize,
    pub slots: Vec<Release>,
    pub on_cancel: bool,
}

impl Program {
    pub fn of(functions: Vec<Vec<Op>>) -> Self {
        Self { functions, ..Self::default() }
    }

    pub fn slot_offset(&self, slot: usize) -> u32 {
        run::SLOTS + self.slots[..slot].iter().map(|slot| slot.bytes()).sum::<u32>()
    }
}

/// The instruction that the first operation of a function stands for. Each of the others has the next,
/// in the order of the text. Those of one program differ in both halves of a point.
pub fn first_insn(function: usize) -> u32 {
    40_000 * function as u32
}

pub fn gates(programs: &[Program]) -> Vec<Gate> {
    let gate = |(number, program): (u32, &Program)| Gate {
        program: number,
        helpers_of: 0,
        name: format!("p{number}"),
        symbol: format!("kops_{number}_p"),
        body: format!("kops_{number}_f.0"),
        slots: program.slots.clone(),
        verdict: VERDICT,
        on_cancel: program.on_cancel.then(|| format!("kops_{number}_verdict")),
        callbacks: Vec::from_iter((1..=program.callbacks).map(|function| Callback {
            function: FuncId(function as _),
            data: Some(3),
            symbol: format!("kops_{number}_f.{function}.gate"),
            body: format!("kops_{number}_f.{function}"),
        })),
    };
    (0..).zip(programs).map(gate).collect()
}

/// The functions of the host, by the names that scripts have for them.
const HOST: [(&str, HelperId); 4] = [
    ("NEXT_ADDRESS", HelperId(9001)),
    ("WALK", HelperId(9002)),
    ("DEBT_WORD", HelperId(9003)),
    ("BROKEN", HelperId(9004)),
];

/// As a compiler would, a script leaves out what follows a call that never returns.
fn goes_on(op: &Op, returns: &[bool]) -> bool {
    match op {
        Op::Cancel => false,
        Op::Call(callee) => returns[*callee],
        Op::Deeper(_, ops) => ops.iter().all(|op| goes_on(op, returns)),
        _ => true,
    }
}

fn returns(program: &Program) -> Vec<bool> {
    let mut returns = vec![true; program.functions.len()];
    for (index, ops) in program.functions.iter().enumerate().rev() {
        returns[index] = ops.iter().all(|op| goes_on(op, &returns));
    }
    returns
}

struct Writer<'a> {
    arch: Arch,
    number: usize,
    program: &'a Program,
    /// For each function, whether it ever does.
    returns: Vec<bool>,
    insn: u32,
    text: String,
}

impl Writer<'_> {
    fn put(&mut self, x86: &str, arm64: &str) {
        self.text += if self.arch == Arch::X86_64 { x86 } else { arm64 };
        self.text += "\n";
    }

    fn both(&mut self, text: &str) {
        self.put(text, text);
    }

    fn call(&mut self, symbol: &str) {
        self.put(&format!("call {symbol}"), &format!("bl {symbol}"));
    }

    fn function(&mut self, name: &str, code: impl FnOnce(&mut Self)) {
        let name = format!("kops_{}_{name}", self.number);
        self.both(&format!(".type {name}, @function\n{name}:\n.loc 1 0"));
        code(self);
        self.both(&format!(".size {name}, . - {name}"));
    }

    /// Returns whether the code goes on.
    fn ops(&mut self, ops: &[Op]) -> bool {
        ops.iter().all(|op| {
            self.insn += 1;
            self.both(&format!(".loc 1 {}", self.insn));
            match op {
                Op::Deeper(bytes, ops) => {
                    self.put(&format!("sub ${bytes}, %rsp"), &format!("sub sp, sp, {bytes}"));
                    let goes_on = self.ops(ops);
                    if goes_on {
                        self.put(&format!("add ${bytes}, %rsp"), &format!("add sp, sp, {bytes}"));
                    }
                    goes_on
                }
                _ => {
                    self.op(op);
                    goes_on(op, &self.returns)
                }
            }
        })
    }

    fn op(&mut self, op: &Op) {
        match *op {
            Op::Touch => {
                self.call("NEXT_ADDRESS");
                self.put("pause; mov (%rax), %ecx", "yield; ldr w1, [x0]");
            }
            Op::Poll => self.poll(),
            Op::Cancel => self.call("kops.pad.cancel2"),
            Op::Call(function) => self.call(&format!("kops_{}_f.{function}", self.number)),
            Op::Walk(number) => {
                let (gate, point) = (Import::Pad(Pad::Callback(number as u32)), run::POINT);
                self.put(
                    &format!("lea {gate}(%rip), %rdi; mov %r13, %rsi"),
                    &format!("adrp x0, {gate}; add x0, x0, :lo12:{gate}; mov x1, x28"),
                );
                self.call("WALK");
                self.put(
                    &format!("cmpq $0, {point}(%r13); je 1f; call kops.pad.cancel2; 1:"),
                    &format!("ldr x0, [x28, {point}]; cbz x0, 1f; bl kops.pad.cancel2; 1:"),
                );
            }
            Op::Spoil(index) => {
                let x86 = ["rbx", "rbp", "r12", "r14", "r15", "r13"][index];
                let arm64 = [19, 21, 22, 24, 26, 27][index];
                self.put(&format!("mov $-1, %{x86}"), &format!("mov x{arm64}, -1"));
            }
            Op::Hold(slot) if self.program.slots[slot] == Release::Debt => {
                self.op(&Op::Owe { slot, is_lost: false });
            }
            Op::Hold(slot) => self.fill(self.program.slot_offset(slot), 0),
            Op::Owe { slot, is_lost } => {
                let at = self.program.slot_offset(slot);
                self.fill(at, 8);
                self.put(
                    &format!("mov ${}, %edi", u8::from(is_lost)),
                    &format!("mov w0, {}", u8::from(is_lost)),
                );
                self.call("DEBT_WORD");
                self.put(&format!("mov %rax, {at}(%r13)"), &format!("str x0, [x28, {at}]"));
            }
            Op::Deeper(..) => unreachable!("it is no single operation"),
        }
    }

    /// Stores a slot's offset into one of its words.
    fn fill(&mut self, slot: u32, word: u32) {
        let at = slot + word;
        self.put(
            &format!("movq ${slot}, {at}(%r13)"),
            &format!("mov x0, {slot}; str x0, [x28, {at}]"),
        );
    }

    fn poll(&mut self) {
        let registers = match self.arch {
            Arch::X86_64 => {
                Vec::from_iter("rax rcx rdx rsi rdi r8 r9 r10 r11".split(' ').map(String::from))
            }
            Arch::Aarch64 => Vec::from_iter((0..16).map(|number| format!("x{number}"))),
        };
        for (value, name) in (100..).zip(&registers) {
            self.put(&format!("mov ${value}, %{name}"), &format!("mov {name}, {value}"));
        }
        self.call("kops.pad.poll");
        for (value, name) in (100..).zip(&registers) {
            self.put(
                &format!("cmp ${value}, %{name}; jne 1f"),
                &format!("cmp {name}, {value}; b.ne 1f"),
            );
        }
        self.put("jmp 2f; 1: call BROKEN; 2:", "b 2f; 1: bl BROKEN; 2:");
    }

    fn program(&mut self) {
        for (index, ops) in self.program.functions.iter().enumerate() {
            self.insn = first_insn(index);
            self.function(&format!("f.{index}"), |writer| {
                writer.put("", "paciasp; stp x29, x30, [sp, -16]!; mov x29, sp");
                if writer.ops(ops) {
                    writer.put(
                        &format!("mov ${RESULT}, %eax; jmp __x86_return_thunk"),
                        &format!("mov w0, {RESULT}; ldp x29, x30, [sp], 16; autiasp; ret"),
                    );
                }
            });
        }
        self.function("verdict", |writer| {
            writer.put(
                &format!("lea {CHANGE}(%rdi), %eax; jmp __x86_return_thunk"),
                &format!("add w0, w0, {CHANGE}; ret"),
            );
        });
    }
}

/// What a back end would make of the programs.
pub fn assemble(programs: &[Program], arch: Arch) -> Native {
    let mut text = String::from(".file 1 \"script\"\n");
    for (number, program) in programs.iter().enumerate() {
        let mut writer = Writer { arch, number, program, returns: returns(program), insn: 0, text };
        writer.program();
        text = writer.text;
    }
    let named = |text: String, (name, id)| text.replace(name, &Import::Helper(0, id).to_string());
    read(&HOST.into_iter().fold(text, named), arch, programs.len() as u32)
}

/// Assembles the code of this many programs.
pub fn read(text: &str, arch: Arch, programs: u32) -> Native {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.s"), text).unwrap();
    let mut clang = Command::new("clang-19");
    clang.current_dir(&folder).arg(format!("--target={arch}-linux")).args(["-c", "a.s"]);
    assert!(clang.status().expect("clang-19 is installed").success());
    let helpers = HOST
        .map(|row| row.1)
        .into_iter()
        .chain(Release::PLAIN.into_iter().flat_map(Release::helper));
    let pads = (0..8).map(Pad::Callback).chain([Pad::Poll, Pad::Cancel(Cause::Fault)]);
    let imports = (helpers.map(|id| Import::Helper(0, id)).chain(pads.map(Import::Pad)))
        .chain([Service::Poll, Service::Cancelled].map(Import::Service))
        .chain((0..programs).map(Import::Control))
        .chain([Import::Export(Export::ReturnThunk)]);
    let entries = (0..programs).map(|number| (format!("kops_{number}_p"), format!("p{number}")));
    let object = std::fs::read(folder.path().join("a.o")).unwrap();
    Native::from_object(&object, imports, &HashMap::from_iter(entries)).unwrap()
}
