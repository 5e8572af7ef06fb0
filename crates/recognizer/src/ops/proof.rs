//! What descriptors share: writing a proof sequence, and the operands of samples.

use kopsc_isa::{Address, AluOp, Insn, Operand, Reg, RegSet, Size, UnaryOp, Wide, Width};

use super::Part;

pub(super) const WIDTHS: [Width; 2] = [Width::W32, Width::W64];
/// Five different registers.
pub(super) const REGS: [Reg; 5] = Reg::ARGS;

/// A proof sequence that is being written.
#[derive(Default)]
pub(super) struct Proof(pub Vec<Insn>);

impl Proof {
    /// A move, unless it would do nothing.
    pub fn mov(&mut self, width: Width, dst: Reg, src: Operand) {
        self.0.extend(match src {
            Operand::Reg(src) if src == dst && width == Width::W64 => None,
            Operand::Reg(src) => {
                Some(Insn::Unary { op: UnaryOp::ZeroExtend(width.size()), dst, src })
            }
            Operand::Imm(imm) => {
                let value = Wide::Const(width.size().truncate(i64::from(imm) as u64));
                Some(Insn::Set { dst, value })
            }
        });
    }

    pub fn copy(&mut self, dst: Reg, src: Reg) {
        self.mov(Width::W64, dst, Operand::Reg(src));
    }

    pub fn alu(&mut self, op: AluOp, width: Width, dst: Reg, src: Operand) {
        self.0.push(Insn::Alu { op, width, dst, src });
    }

    /// A shift, unless it is by nothing.
    pub fn shift(&mut self, op: AluOp, width: Width, dst: Reg, count: u32) {
        if count != 0 {
            self.alu(op, width, dst, Operand::Imm(count as i32));
        }
    }

    pub fn unary(&mut self, op: UnaryOp, reg: Reg) {
        self.0.push(Insn::Unary { op, dst: reg, src: reg });
    }

    pub fn load(&mut self, size: Size, dst: Reg, address: Address) {
        self.0.push(Insn::Load { size, signed: false, dst, address });
    }

    pub fn store(&mut self, size: Size, address: Address, src: Operand) {
        self.0.push(Insn::Store { size, address, src });
    }
}

/// A free register that is none of `taken`.
pub(super) fn pick(free: RegSet, taken: &[Reg]) -> Option<Reg> {
    free.iter().find(|reg| !taken.contains(reg))
}

pub(super) fn visit_operand(operand: &mut Operand, each: &mut impl FnMut(Part)) {
    if let Operand::Reg(reg) = operand {
        each(Part::Input(reg));
    }
}

/// Addresses at the offsets where some target changes its encoding.
pub(super) fn edge_addresses(base: Reg) -> impl Iterator<Item = Address> + Clone {
    let offsets = [0, 1, 127, 128, 255, 256, 4088, 4097, 8192, 16384, 32760, i16::MAX];
    let offsets = offsets.into_iter().chain([-1, -128, -129, -256, -257, i16::MIN]);
    offsets.map(move |offset| Address { base, offset })
}
