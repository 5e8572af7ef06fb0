//! Atomic operations, ordered as Linux orders its own: one with no result orders nothing, and any
//! other is a full barrier, but for a compare-and-exchange that fails.

use kopsc_isa::{AluOp, AtomicOp, Cond, Operand, Reg, Width};
use kopsc_lower::direct::Place;
use kopsc_platform::{Cpu, Feature};

use crate::asm::Asm;
use crate::inst::{Inst, Lse, Test};
use crate::registers::{OTHER, STATUS, TO, VALUE};
use crate::{X, machine_register};

impl Asm {
    pub fn atomic(&mut self, cpu: Cpu, op: AtomicOp, width: Width, at: Place, src: Reg) {
        assert_eq!(at.index, None);
        let mut address = machine_register(at.base);
        if at.offset != 0 {
            self.add(Width::W64, TO, address, at.offset.into());
            address = TO;
        }
        let result = op.result(src).map(machine_register);
        let emit = if cpu.has(Feature::Lse) { Self::in_one } else { Self::in_a_loop };
        emit(self, op, width, address, machine_register(src), result);
    }

    fn in_one(&mut self, op: AtomicOp, width: Width, rn: X, src: X, result: Option<X>) {
        let rt = result.unwrap_or(X::ZR);
        let (op, rs) = match op {
            AtomicOp::CompareExchange => {
                return self.push(Inst::Casal { width, rs: rt, rt: src, rn });
            }
            AtomicOp::Exchange => (Lse::Swp, src),
            AtomicOp::Modify { op: AluOp::Add, .. } => (Lse::Ldadd, src),
            AtomicOp::Modify { op: AluOp::Or, .. } => (Lse::Ldset, src),
            AtomicOp::Modify { op: AluOp::Xor, .. } => (Lse::Ldeor, src),
            AtomicOp::Modify { op: AluOp::And, .. } => {
                self.push(Inst::Mvn { width, rd: VALUE, rm: src });
                (Lse::Ldclr, VALUE)
            }
            AtomicOp::Modify { op, .. } => unreachable!("bytecode has no atomic {op:?}"),
        };
        self.push(Inst::Lse { op, is_ordered: result.is_some(), width, rs, rt, rn });
    }

    /// The loop writes only scratch registers, since a retry needs the operands again.
    fn in_a_loop(&mut self, op: AtomicOp, width: Width, rn: X, src: X, result: Option<X>) {
        let (retry, done, old) = (self.here(), self.label(), VALUE);
        self.push(Inst::Ldxr { width, rt: old, rn });
        let new = match op {
            AtomicOp::Modify { op, .. } => {
                self.with_register(op, width, OTHER, old, src.into());
                OTHER
            }
            AtomicOp::Exchange => src,
            AtomicOp::CompareExchange => {
                let differs = self.test(Cond::Ne, width, old, Operand::Reg(Reg::R0));
                self.branch(differs, done);
                src
            }
        };
        self.push(Inst::Stxr { releases: result.is_some(), width, rs: STATUS, rt: new, rn });
        self.branch(Test::Register { width: Width::W32, rt: STATUS, is_set: true }, retry);
        if let Some(result) = result {
            self.push(Inst::DmbIsh);
            self.bind(done);
            self.mov(width, result, old);
        }
    }
}
