//! The emit of each EInsn operation. `kopsc prove` holds each against its proof sequence.

use kopsc_isa::{Address, AluOp, Operand, Size, UnaryOp, Width};
use kopsc_recognizer::{
    Bulk, Contents, Direction, EInsn, Extract, Lea, Rotate, Select, Swap, Transfer, Wide,
};

use crate::asm::Asm;
use crate::inst::{self, Access, Indexing, Inst, PairOffset, Shift, Shifted, Variable};
use crate::registers::{FROM, OTHER, TO, VALUE};
use crate::{X, machine_register as x};

/// `pldl1keep`, in the place of a register.
const FOR_READING: X = X(0);

impl Asm {
    pub fn einsn(&mut self, einsn: EInsn) {
        match einsn {
            EInsn::Rotate(rotate) => self.rotate(rotate),
            EInsn::Select(select) => self.select(select),
            EInsn::Extract(Extract { width, dst, src, start, bits, signed }) => {
                self.extract(signed, width, x(dst), x(src), start, bits);
            }
            EInsn::Swap(swap) => self.swap(swap),
            EInsn::Wide(wide) => self.wide(wide),
            EInsn::Bulk(bulk) => self.bulk(bulk),
            EInsn::Lea(lea) => self.lea(lea),
            EInsn::Prefetch(prefetch) => {
                self.access_address(Access::LoadSigned, Size::B8, FOR_READING, prefetch.address);
            }
        }
    }

    fn access_address(&mut self, access: Access, size: Size, rt: X, address: Address) {
        self.access(access, size, rt, x(address.base), address.offset.into());
    }

    fn rotate(&mut self, Rotate { width, direction, dst, src, count }: Rotate) {
        let (rd, rn) = (x(dst), x(src));
        let by = |rm| Inst::Variable { op: Variable::Rorv, width, rd, rn, rm };
        let by_constant =
            |count: i32| Inst::Ror { width, rd, rn, count: count as u32 % width.bits() };
        let inst = match (direction, count) {
            (Direction::Right, Operand::Imm(count)) => by_constant(count),
            (Direction::Left, Operand::Imm(count)) => by_constant(count.wrapping_neg()),
            (Direction::Right, Operand::Reg(count)) => by(x(count)),
            (Direction::Left, Operand::Reg(count)) => {
                self.unary(UnaryOp::Neg(width), VALUE, x(count));
                by(VALUE)
            }
        };
        self.push(inst);
    }

    fn select(&mut self, select: Select) {
        let Select { cond, compared, lhs, rhs, width, dst, mut then, mut otherwise } = select;
        let mut cond = self.compare(cond, compared, x(lhs), rhs);
        // The second operand can be 1 or -1 at no cost.
        if matches!(then, Operand::Imm(1 | -1)) {
            (cond, then, otherwise) = (cond.inverse(), otherwise, then);
        }
        let rn = self.operand(width.size(), then, VALUE);
        let (op, rm) = match otherwise {
            Operand::Imm(1) => (inst::Select::Csinc, X::ZR),
            Operand::Imm(-1) => (inst::Select::Csinv, X::ZR),
            _ => (inst::Select::Csel, self.operand(width.size(), otherwise, OTHER)),
        };
        self.push(Inst::Select { op, width, rd: x(dst), rn, rm, cond });
    }

    fn swap(&mut self, Swap { transfer, size, reg, address }: Swap) {
        match transfer {
            Transfer::Load => {
                self.access_address(Access::Load, size, x(reg), address);
                self.push(Inst::Rev { size, rd: x(reg), rn: x(reg) });
            }
            Transfer::Store => {
                self.push(Inst::Rev { size, rd: VALUE, rn: x(reg) });
                self.access_address(Access::Store, size, VALUE, address);
            }
        }
    }

    fn wide(&mut self, wide: Wide) {
        let access = match (wide.as_swap(), wide.transfer) {
            (Some(swap), _) => return self.swap(swap),
            (None, Transfer::Load) => Access::Load,
            (None, Transfer::Store) => Access::Store,
        };
        self.access_address(access, wide.size, x(wide.reg), wide.address);
    }

    fn lea(&mut self, Lea { width, dst, base, index, shift, offset }: Lea) {
        let (rd, scaled) = (x(dst), Shifted(x(index), Shift::Lsl, shift));
        match base {
            Some(base) => self.with_register(AluOp::Add, width, rd, x(base), scaled),
            None => self.shift(width, rd, scaled),
        }
        if offset != 0 {
            self.add(width, rd, rd, offset.into());
        }
    }

    fn bulk(&mut self, bulk: Bulk) {
        let mut to = Cursor::new(bulk.to, TO);
        let (mut from, carriers) = match bulk.contents {
            Contents::Copy(from) => (Some(Cursor::new(from, FROM)), [VALUE, OTHER]),
            Contents::Fill(byte) => {
                let widest = bulk.pieces().next().map_or(Size::B1, |piece| piece.1);
                (None, [self.hold(widest, i64::from_le_bytes([byte; 8]), VALUE); 2])
            }
        };
        let paired = bulk.bytes / 16 * 16;
        for at in (0..paired).step_by(16) {
            if let Some(from) = &mut from {
                from.pair(self, true, carriers, at);
            }
            to.pair(self, false, carriers, at);
        }
        for (at, size) in bulk.pieces().filter(|piece| piece.0 >= paired) {
            if let Some(from) = &from {
                self.access(Access::Load, size, carriers[0], from.base, from.offset(at));
            }
            self.access(Access::Store, size, carriers[0], to.base, to.offset(at));
        }
    }
}

/// One stretch of a [`Bulk`], which starts at `base + start`.
struct Cursor {
    base: X,
    start: i64,
    /// It becomes the base when a pair is out of reach.
    scratch: X,
}

impl Cursor {
    fn new(address: Address, scratch: X) -> Self {
        Self { base: x(address.base), start: address.offset.into(), scratch }
    }

    fn offset(&self, at: u32) -> i64 {
        self.start + i64::from(at)
    }

    fn pair(&mut self, asm: &mut Asm, loads: bool, rt: [X; 2], at: u32) {
        let width = Width::W64;
        let offset = PairOffset::new(width, self.offset(at)).unwrap_or_else(|| {
            asm.add(width, self.scratch, self.base, self.offset(at));
            (self.base, self.start) = (self.scratch, -i64::from(at));
            PairOffset::ZERO
        });
        asm.push(Inst::Pair { loads, width, rt, rn: self.base, offset, indexing: Indexing::Never });
    }
}
