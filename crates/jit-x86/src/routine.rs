//! The code of one routine, in pieces whose places are still open.

use std::ops::Range;

use iced_x86::{Code, Instruction, MemoryOperand, Register};
use kopsc_elf::{Origin, Reloc, Section, Target};
use kopsc_isa::{AluOp, BlockId, Id, IdVec, InsnId, Operand, Reg, Width};
use kopsc_lower::direct::{Callee, End, Op, Place, Routine, Step};
use kopsc_platform::cancel::Pad;
use kopsc_platform::{Cpu, Export, Import};

use crate::asm::{Asm, conditional};
use crate::divide::Division;
use crate::regs::machine_register as at;

/// The code of a block, but for the jumps that end it. The first one's follows the prologue.
pub(crate) struct Piece {
    pub bytes: Range<usize>,
    /// Each in its short form.
    pub jumps: Vec<(Code, BlockId)>,
    pub starts_loop: bool,
}

/// All offsets are into `bytes`.
pub(crate) struct Emitted {
    pub bytes: Vec<u8>,
    pub pieces: IdVec<BlockId, Piece>,
    pub relocs: Vec<Reloc>,
    /// The end of each call of a routine, with that routine.
    pub calls: Vec<(usize, usize)>,
    /// The loads that may fault.
    pub probes: Vec<Range<usize>>,
    /// By block. One at the end of a piece is of its jumps.
    pub origins: Vec<(BlockId, Origin)>,
}

struct Emitter<'a> {
    routine: &'a Routine,
    asm: Asm,
    calls: Vec<(usize, usize)>,
    probes: Vec<Range<usize>>,
    origins: Vec<(BlockId, Origin)>,
}

pub(crate) fn emit(routine: &Routine, cpu: Cpu) -> Emitted {
    let mut emitter = Emitter {
        routine,
        asm: Asm::new(cpu),
        calls: Vec::new(),
        probes: Vec::new(),
        origins: Vec::new(),
    };
    emitter.prologue();
    let pieces = routine.blocks.ids().map(|id| emitter.block(id)).collect();
    let Emitter { asm, calls, probes, origins, .. } = emitter;
    Emitted { bytes: asm.bytes, pieces, relocs: asm.relocs, calls, probes, origins }
}

fn near_rip() -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, 0)
}

impl Emitter<'_> {
    fn prologue(&mut self) {
        if self.routine.entry_of.is_some() {
            self.asm.plain(Code::Endbr64);
        }
        for reg in self.routine.saved.iter() {
            self.asm.put(Instruction::with1(Code::Push_r64, at(reg)));
        }
        self.move_stack(AluOp::Sub);
    }

    fn epilogue(&mut self) {
        self.move_stack(AluOp::Add);
        for reg in Vec::from_iter(self.routine.saved.iter()).into_iter().rev() {
            self.asm.put(Instruction::with1(Code::Pop_r64, at(reg)));
        }
        self.asm.put(Instruction::with_branch(Code::Jmp_rel32_64, 0));
        self.asm.relocate(Target::Import(Import::Export(Export::ReturnThunk)), 0);
    }

    fn move_stack(&mut self, op: AluOp) {
        if self.routine.frame != 0 {
            self.asm.with_number(
                op,
                Width::W64,
                Register::RSP,
                Register::RSP,
                self.routine.frame as i32,
            );
        }
    }

    fn mark(&mut self, block: BlockId, insn: Option<InsnId>) {
        self.origins.push((block, Origin { offset: self.asm.bytes.len() as u32, insn }));
    }

    fn block(&mut self, id: BlockId) -> Piece {
        let (block, start) = (&self.routine.blocks[id], self.asm.bytes.len());
        for step in &block.steps {
            self.mark(id, step.origin);
            self.step(step);
        }
        self.mark(id, block.end_origin);
        let follows = |target: BlockId| target.index() == id.index() + 1;
        let mut jumps = match block.end {
            End::Jump(target) => vec![(Code::Jmp_rel8_64, target)],
            End::Branch { cond, width, lhs, rhs, then, otherwise } => {
                let (jump, ..) = conditional(self.asm.compare(cond, width, lhs, rhs));
                // Of two jumps, one that closes a loop goes first.
                match follows(then) || otherwise <= id && then > id {
                    true => {
                        vec![(jump.negate_condition_code(), otherwise), (Code::Jmp_rel8_64, then)]
                    }
                    false => vec![(jump, then), (Code::Jmp_rel8_64, otherwise)],
                }
            }
            End::Return => {
                self.epilogue();
                Vec::new()
            }
        };
        jumps.pop_if(|last| follows(last.1));
        Piece { bytes: start..self.asm.bytes.len(), jumps, starts_loop: block.starts_loop }
    }

    fn step(&mut self, step: &Step) {
        let asm = &mut self.asm;
        match step.op {
            Op::Const { dst, value } => asm.set(at(dst), value),
            Op::Unary { op, dst, src } => asm.unary(op, at(dst), at(src)),
            Op::Binary { op, width, dst, lhs, rhs } => asm.binary(op, width, at(dst), at(lhs), rhs),
            Op::Divide { op, width, dst, lhs, rhs, by_zero, by_minus_one } => {
                let (dst, lhs) = (at(dst), at(lhs));
                asm.divide(
                    &Division { op, width, dst, lhs, rhs, by_zero, by_minus_one },
                    step.live,
                );
            }
            Op::FrameAddress { dst, offset: 0 } => asm.mov(Width::W64, at(dst), Register::RSP),
            Op::FrameAddress { dst, offset } => {
                asm.lea(Width::W64, at(dst), asm.place(Place::at(Reg::FP, offset)))
            }
            Op::ConstantAddress { dst, offset } => {
                asm.lea(Width::W64, at(dst), near_rip());
                asm.relocate(Target::Section(Section::Rodata), offset);
            }
            Op::Cell { dst, import } => {
                asm.mov(Width::W64, at(dst), near_rip());
                asm.relocate(Target::Import(import), 0);
            }
            Op::AddCpuOffset { reg } => {
                let offset = MemoryOperand { segment_prefix: Register::GS, ..near_rip() };
                asm.put(Instruction::with2(Code::Add_r64_rm64, at(reg), offset));
                asm.relocate(Target::Import(Import::Export(Export::ThisCpuOffset)), 0);
            }
            Op::Load { size, signed: false, dst, from } => {
                asm.zero_extend(size, at(dst), asm.place(from).into())
            }
            Op::Load { size, dst, from, .. } => {
                asm.sign_extend(size, Width::W64, at(dst), asm.place(from).into())
            }
            Op::Probe { size, signed, dst, base, offset } => {
                self.probes.push(asm.probe(size, signed, at(dst), at(base), offset))
            }
            Op::Store { size, to, src: Operand::Reg(src) } => {
                asm.store(size, asm.place(to), at(src))
            }
            Op::Store { size, to, src: Operand::Imm(imm) } => {
                asm.store_number(size, asm.place(to), imm)
            }
            Op::Atomic { op, width, at: place, src } => asm.atomic(op, width, place, at(src)),
            Op::Call { callee, arguments } => self.call(callee, arguments),
            Op::Poll => self.call(Callee::Import(Import::Pad(Pad::Poll)), 0),
            Op::Relax => asm.plain(Code::Pause),
            Op::GateAddress { dst, pad } => {
                asm.lea(Width::W64, at(dst), near_rip());
                asm.relocate(Target::Import(Import::Pad(pad)), 0);
            }
            Op::EInsn(einsn) => asm.einsn(einsn),
        }
    }

    fn call(&mut self, callee: Callee, arguments: usize) {
        if matches!(callee, Callee::Import(_)) && arguments >= 4 {
            self.asm.mov(Width::W64, Register::RCX, at(Reg::ARGS[3]));
        }
        self.asm.put(Instruction::with_branch(Code::Call_rel32_64, 0));
        match callee {
            Callee::Import(import) => self.asm.relocate(Target::Import(import), 0),
            Callee::Routine(routine) => self.calls.push((self.asm.bytes.len(), routine)),
        }
    }
}
