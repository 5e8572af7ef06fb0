//! Writes a plan together with what it must compute, and runs it.

use kopsc_elf::{Native, Section, Target};
use kopsc_isa::{BlockId, Operand, Reg, RegSet, Size, UnaryOp};
use kopsc_jit_arm64::{Arm64, registers};
use kopsc_lower::direct::{Block, End, Machine, Op, Place, Plan, Routine, Step};
use kopsc_platform::Cpu;

use crate::qemu;

/// It points to the log, and is no operand.
pub const LOG: Reg = Reg::SAVED[3];
/// Memory that is free for any use lies this far to either side.
pub const MIDDLE: u64 = qemu::DATA + 0x2_0000;
const LOG_START: usize = 0x4_0000;
/// What each cell holds.
pub const CELL: u64 = 0x1122_3344_5566_7788;
/// What stands in for `tpidr_el1`.
pub const CPU_OFFSET: u32 = 0x1230;
pub const FRAME: u32 = 520;

/// Each import: `x0 = x0 - x1 * 2 - x2 * 4 - x3 * 8 - x4 * 16`. Then it spoils what C lets it.
fn import() -> impl Iterator<Item = u32> {
    let differences = (1..5).map(|reg| 0xcb00_0000 | reg << 16 | reg << 10);
    differences.chain((1..18).map(|reg| 0x9280_0000 | reg)).chain([0xd65f_03c0])
}

pub struct Script {
    pub cpu: Cpu,
    pub random: fastrand::Rng,
    pub plan: Plan,
    blocks: Vec<Block>,
    steps: Vec<Step>,
    /// What the log must hold, and why.
    expected: Vec<(u64, String)>,
}

pub fn block(steps: Vec<Step>, end: End) -> Block {
    Block { steps, end, end_origin: None, depth: 0, starts_loop: false }
}

pub fn step(op: Op) -> Step {
    Step { op, origin: None, live: registers() }
}

pub fn routine(frame: u32, saved: RegSet, is_leaf: bool, blocks: Vec<Block>) -> Routine {
    Routine {
        symbol: "f".into(),
        entry_of: None,
        from_c: false,
        frame,
        saved,
        is_leaf,
        blocks: blocks.into(),
    }
}

impl Script {
    pub fn new(cpu: Cpu) -> Self {
        let (random, plan) = (fastrand::Rng::with_seed(1), Plan::default());
        let mut script =
            Self { cpu, random, plan, blocks: vec![], steps: vec![], expected: vec![] };
        script.op(Op::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst: LOG, src: Reg::ARGS[0] });
        script
    }

    /// The registers that a function must restore, but for the log's.
    pub fn saved(&self) -> RegSet {
        let all = Arm64(self.cpu).saved_spares().union(Reg::SAVED.into_iter().collect());
        all.without(LOG.into())
    }

    /// Registers that often coincide.
    pub fn pick<const N: usize>(&mut self) -> [Reg; N] {
        let all: Vec<_> = registers().iter().filter(|reg| ![LOG, Reg::FP].contains(reg)).collect();
        let first = self.random.usize(..all.len());
        [(); N].map(|()| all[(first + self.random.usize(..=N)) % all.len()])
    }

    pub fn op(&mut self, op: Op) {
        self.steps.push(step(op));
    }

    /// An operation after which `dead` is not read.
    pub fn last_use(&mut self, op: Op, dead: Reg) {
        self.steps.push(Step { live: registers().without(dead.into()), ..step(op) });
    }

    /// Returns what each register holds then, since some may be the same.
    pub fn set<const N: usize>(&mut self, regs: [Reg; N], values: [u64; N]) -> [u64; N] {
        regs.iter().zip(values).for_each(|(&dst, value)| self.op(Op::Const { dst, value }));
        regs.map(|reg| values[regs.iter().rposition(|&other| other == reg).unwrap()])
    }

    pub fn expect(&mut self, reg: Reg, value: u64, why: impl std::fmt::Debug) {
        let offset = (LOG_START + 8 * self.expected.len()) as i32;
        let to = Place { base: LOG, index: None, offset };
        self.op(Op::Store { size: Size::B8, to, src: Operand::Reg(reg) });
        self.expected.push((value, format!("{why:x?}")));
    }

    /// The block that comes `count` after the present one.
    pub fn ahead(&self, count: u32) -> BlockId {
        BlockId(self.blocks.len() as u32 + count)
    }

    pub fn end(&mut self, end: End) {
        self.blocks.push(block(std::mem::take(&mut self.steps), end));
    }

    /// The script is the plan's first routine.
    pub fn check(mut self) -> Native {
        self.end(End::Return);
        let main = routine(FRAME, self.saved().with(LOG), false, self.blocks);
        self.plan
            .routines
            .insert(0, Routine { entry_of: Some("main".into()), from_c: true, ..main });
        let native = kopsc_jit_arm64::compile(&self.plan, self.cpu).unwrap();
        let data = qemu::run(&link(&native), &vec![0; LOG_START + 8 * self.expected.len()]);
        for (word, (value, why)) in data[LOG_START..].chunks(8).zip(&self.expected) {
            let word = u64::from_le_bytes(word.try_into().unwrap());
            assert!(word == *value, "{why} gave {word:#x}, not {value:#x}");
        }
        native
    }
}

/// The text, then the import, the cell and the constants.
fn link(native: &Native) -> Vec<u8> {
    let words = native.text.chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap()));
    let in_user_space = |word| {
        if word & !31 == 0xd538_d080 { 0xd280_0000 | CPU_OFFSET << 5 | word & 31 } else { word }
    };
    let mut words: Vec<u32> = words.map(in_user_space).collect();
    let function = qemu::CODE + 4 * words.len() as u64;
    words.extend(import());
    words.resize(words.len().next_multiple_of(2), 0);
    let cell = qemu::CODE + 4 * words.len() as u64;
    for reloc in &native.relocs {
        let target = match reloc.target {
            Target::Import(import) if import.is_cell() => cell,
            Target::Import(_) => function,
            Target::Section(Section::Rodata) => cell + 8,
            Target::Section(Section::Text) => qemu::CODE,
        };
        let (word, at) =
            (&mut words[reloc.offset as usize / 4], qemu::CODE + u64::from(reloc.offset));
        *word = reloc.kind.apply(*word, at, target.wrapping_add_signed(reloc.addend)).unwrap();
    }
    let text = words.into_iter().flat_map(u32::to_le_bytes);
    text.chain(CELL.to_le_bytes()).chain(native.rodata.iter().copied()).collect()
}
