//! One function: its blocks, its steps and its calls.

use kopsc_elf::{RelocKind, Section, Target};
use kopsc_isa::{BlockId, IdVec, Reg, Width};
use kopsc_lower::direct::{Callee, End, Op, Routine, Step};
use kopsc_platform::cancel::Pad;
use kopsc_platform::{Cpu, Import};

use crate::asm::{Asm, Label};
use crate::frame::Frame;
use crate::inst::Inst;
use crate::neighbours;
use crate::{X, machine_register as x};

/// An epilogue of up to this many instructions is repeated, and a longer one is shared.
const SHORT_EPILOGUE: usize = 3;

struct Emitter<'a> {
    asm: &'a mut Asm,
    cpu: Cpu,
    routines: &'a [Label],
    blocks: IdVec<BlockId, Label>,
    frame: Frame,
    epilogue: Option<Label>,
}

/// `routines` has the start of each routine of the plan.
pub(crate) fn emit(asm: &mut Asm, routine: &Routine, cpu: Cpu, routines: &[Label]) {
    let (blocks, frame) =
        (routine.blocks.ids().map(|_| asm.label()).collect(), Frame::new(routine));
    asm.origin(None);
    frame.prologue(asm);
    if routine.from_c {
        asm.mov(Width::W64, x(Reg::ARGS[0]), X(0));
    }
    let mut emitter = Emitter { asm, cpu, routines, blocks, frame, epilogue: None };
    for (id, block) in routine.blocks.iter() {
        emitter.asm.bind(emitter.blocks[id]);
        emitter.steps(&block.steps);
        emitter.asm.origin(block.end_origin);
        emitter.end(block.end, BlockId(id.0 + 1));
    }
}

fn call_import(asm: &mut Asm, import: Import) {
    let call = Inst::Jump { links: true, distance: 0 };
    asm.push_relocated(call, RelocKind::Call26, Target::Import(import), 0);
}

impl Emitter<'_> {
    fn steps(&mut self, steps: &[Step]) {
        let steps = neighbours::with_arguments_in_r0(steps);
        let mut rest = &steps[..];
        while let [step, after @ ..] = rest {
            self.asm.origin(step.origin);
            rest = match after.first().and_then(|next| neighbours::fuse(step, next)) {
                Some(both) => {
                    self.asm.push(both);
                    &after[1..]
                }
                None => {
                    self.op(step.op);
                    after
                }
            };
        }
    }

    fn op(&mut self, op: Op) {
        let asm = &mut *self.asm;
        match op {
            Op::Const { dst, value } => asm.constant(x(dst), value),
            Op::Unary { op, dst, src } => asm.unary(op, x(dst), x(src)),
            Op::Binary { op, width, dst, lhs, rhs } => asm.binary(op, width, x(dst), x(lhs), rhs),
            Op::Divide { op, width, dst, lhs, rhs, .. } => {
                asm.divide(op, width, x(dst), x(lhs), rhs)
            }
            Op::FrameAddress { dst, offset } => asm.add(Width::W64, x(dst), X::SP, offset.into()),
            Op::ConstantAddress { dst, offset } => {
                asm.address(x(dst), Target::Section(Section::Rodata), offset)
            }
            Op::Cell { dst, import } => asm.cell(x(dst), import),
            Op::AddCpuOffset { reg } => asm.add_cpu_offset(x(reg)),
            Op::Load { size, signed, dst, from } => asm.load(size, signed, x(dst), from),
            Op::Probe { size, signed, dst, base, offset } => {
                asm.probe(size, signed, x(dst), x(base), offset)
            }
            Op::Store { size, to, src } => asm.store(size, to, src),
            Op::Atomic { op, width, at, src } => asm.atomic(self.cpu, op, width, at, src),
            Op::Call { callee: Callee::Routine(index), .. } => asm.call(self.routines[index]),
            Op::Call { callee: Callee::Import(import), .. } => call_import(asm, import),
            Op::Poll => call_import(asm, Import::Pad(Pad::Poll)),
            Op::Relax => asm.push(Inst::Yield),
            Op::GateAddress { dst, pad } => {
                asm.address(x(dst), Target::Import(Import::Pad(pad)), 0)
            }
            Op::EInsn(einsn) => asm.einsn(einsn),
        }
    }

    fn end(&mut self, end: End, next: BlockId) {
        let onward = match end {
            End::Jump(to) => to,
            End::Branch { cond, width, lhs, rhs, then, otherwise } => {
                let test = self.asm.test(cond, width, x(lhs), rhs);
                let (test, to, onward) = if then == next {
                    (test.inverse(), otherwise, then)
                } else {
                    (test, then, otherwise)
                };
                self.asm.branch(test, self.blocks[to]);
                onward
            }
            End::Return => return self.leave(),
        };
        if onward != next {
            self.asm.jump(self.blocks[onward]);
        }
    }

    fn leave(&mut self) {
        match self.epilogue {
            Some(shared) if self.frame.epilogue_size() > SHORT_EPILOGUE => self.asm.jump(shared),
            _ => {
                self.epilogue = Some(self.asm.here());
                self.frame.epilogue(self.asm);
            }
        }
    }
}
