//! Array lookups, inlined.

use kopsc_isa::{Address, AluOp, BlockId, Cond, MapId, Operand, Reg, Size, Width};
use kopsc_platform::{Import, Storage};
use kopsc_sfi::Guard;
use kopsc_verifier::Memory;

use super::{Translator, binary};
use crate::direct::{Block, End, Op, Place};

/// The most steps between an array lookup and the test of its result that are copied to skip it.
const MAX_COPIED: usize = 4;

/// An array lookup's two outcomes, which both lead to the rest of its block.
pub(super) struct Lookup {
    present: BlockId,
    absent: BlockId,
    rest: BlockId,
}

impl Translator<'_> {
    /// The argument registers are free here, since a call would spoil them.
    pub fn array_lookup(&mut self, map: MapId, storage: Storage) {
        let (def, [_, key, stride, ..]) = (&self.program.object().maps[map].def, Reg::ARGS);
        let [present, absent, rest] = self.new_blocks();
        let address = Address { base: key, offset: 0 };
        let from = match self.facts(self.at).memory.one() {
            Some(Memory::Heap) => self.heap_place(address, Size::B4, Guard::Masked),
            _ => self.place(address, Size::B4),
        };
        self.push(Op::Load { size: Size::B4, signed: false, dst: key, from });
        let (cond, rhs) = (Cond::Ge, Operand::Imm(def.max_entries as i32));
        self.close(End::Branch {
            cond,
            width: Width::W32,
            lhs: key,
            rhs,
            then: absent,
            otherwise: present,
        });

        self.aside(absent, rest, |this| this.push(Op::Const { dst: Reg::R0, value: 0 }));

        self.open(present);
        let apply = |op, dst, src| binary(op, dst, dst, Operand::Reg(src));
        let value = if storage == Storage::Flat { def.stride() } else { 8 };
        self.push(Op::Const { dst: stride, value });
        self.push(apply(AluOp::Mul, key, stride));
        self.push(Op::Cell { dst: Reg::R0, import: Import::Storage(map) });
        self.push(apply(AluOp::Add, Reg::R0, key));
        if storage == Storage::PerCpu {
            self.push(Op::Load {
                size: Size::B8,
                signed: false,
                dst: Reg::R0,
                from: Place::at(Reg::R0, 0),
            });
            self.push(Op::AddCpuOffset { reg: Reg::R0 });
        }
        self.close(End::Jump(rest));
        self.open(rest);
        self.lookups.push(Lookup { present, absent, rest });
    }

    /// Where a lookup's result is tested at once, each outcome goes straight on.
    pub fn skip_test(&mut self, &Lookup { present, absent, rest }: &Lookup) {
        let Block { ref steps, end, .. } = self.blocks[rest];
        let End::Branch {
            cond,
            width: Width::W64,
            lhs: Reg::R0,
            rhs: Operand::Imm(0),
            then,
            otherwise,
        } = end
        else {
            return;
        };
        let targets = match cond {
            _ if steps.len() > MAX_COPIED => return,
            _ if steps.iter().any(|step| step.op.results().contains(Reg::R0)) => return,
            Cond::Eq => [(absent, then), (present, otherwise)],
            Cond::Ne => [(present, then), (absent, otherwise)],
            _ => return,
        };
        let steps = steps.clone();
        for (outcome, target) in targets {
            self.blocks[outcome].steps.extend(&steps);
            self.blocks[outcome].end = End::Jump(target);
        }
    }
}
