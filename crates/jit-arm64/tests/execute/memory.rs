//! Loads, stores, atomic operations and addresses.

use kopsc_isa::{AluOp, AtomicOp, MapId, Operand, Reg, Size, Width, eval};
use kopsc_jit_arm64::Arm64;
use kopsc_lower::direct::{Machine, Op, Place, Source};
use kopsc_platform::{Arch, Cpu, Import};

use crate::script::{CELL, CPU_OFFSET, FRAME, MIDDLE, Script};
use crate::{IMMEDIATES, WIDTHS, baseline, has};

const OFFSETS: [i32; 13] = [0, 1, 8, 255, 256, 257, 4095, 32760, 32768, 70001, -1, -256, -70001];
const WORD: u64 = 0x8192_a3b4_c5d6_e7f8;
const R0: Reg = Reg::R0;
const POINTER: Reg = Reg::SAVED[0];

fn at(base: Reg, offset: i32) -> Place {
    Place { base, index: None, offset }
}

impl Script {
    /// These two use only the plainest form.
    fn poke(&mut self, address: u64, value: u64) {
        self.set([POINTER, R0], [address, value]);
        self.op(Op::Store { size: Size::B8, to: at(POINTER, 0), src: Operand::Reg(R0) });
    }

    fn peek(&mut self, address: u64, value: u64, why: impl std::fmt::Debug) {
        self.set([R0], [address]);
        self.op(Op::Load { size: Size::B8, signed: false, dst: R0, from: at(R0, 0) });
        self.expect(R0, value, why);
    }
}

#[test]
fn each_place_is_reached() {
    let mut script = baseline();
    let ([base, index, reg, ..], machine) = (Reg::ARGS, Arm64(script.cpu));
    for size in Size::ALL {
        let indexed = (0..4).map(|shift| Place { index: Some((index, shift)), ..at(base, 0) });
        let indexed = indexed.filter(|&place| machine.has_place(size, place));
        for place in OFFSETS.map(|offset| at(base, offset)).into_iter().chain(indexed) {
            let scaled = place.index.map_or(0, |(_, shift)| -3 << shift);
            let address = MIDDLE.wrapping_add_signed(i64::from(place.offset) + scaled);
            let registers =
                |script: &mut Script| script.set([base, index, reg], [MIDDLE, !2, !WORD]);
            for (signed, dst) in [(false, base), (true, reg)] {
                script.poke(address, WORD);
                registers(&mut script);
                script.op(Op::Load { size, signed, dst, from: place });
                let value =
                    if signed { size.sign_extend(WORD) as u64 } else { size.truncate(WORD) };
                script.expect(dst, value, (size, signed, place));
            }
            let immediates = IMMEDIATES.map(|imm| (Operand::Imm(imm), i64::from(imm) as u64));
            for (src, value) in immediates.into_iter().chain([(Operand::Reg(reg), !WORD)]) {
                script.poke(address, WORD);
                registers(&mut script);
                script.op(Op::Store { size, to: place, src });
                script.peek(address, WORD ^ size.truncate(WORD ^ value), (size, place, src));
            }
        }
    }
    script.check();
}

#[test]
fn neighbours_are_paired_only_where_that_changes_nothing() {
    let mut script = baseline();
    let [base, a, b, ..] = Reg::ARGS;
    for size in [Size::B2, Size::B4, Size::B8] {
        let bytes = size.bytes() as i32;
        for (first, step) in
            [0, 2, 504, 512, -512].into_iter().flat_map(|first| [-1, 1, 2].map(|by| (first, by)))
        {
            let places = [at(base, first), at(base, first + step * bytes)];
            let values = [WORD, !WORD].map(|value| size.truncate(value));
            script.set([base, a, b], [MIDDLE, WORD, !WORD]);
            for (to, src) in places.into_iter().zip([a, b]) {
                script.op(Op::Store { size, to, src: Operand::Reg(src) });
            }
            for dsts in [[b, a], [a, a], [a, base]] {
                for (from, dst) in places.into_iter().zip(dsts) {
                    script.op(Op::Load { size, signed: false, dst, from });
                }
                script.expect(
                    dsts[0],
                    values[usize::from(dsts[0] == dsts[1])],
                    (size, places, dsts),
                );
                script.expect(dsts[1], values[1], (size, places, dsts));
            }
        }
    }
    // The second load goes through the pointer that the first gives.
    script.poke(MIDDLE, MIDDLE + 64);
    script.poke(MIDDLE + 72, 7);
    script.set([base], [MIDDLE]);
    for (dst, offset) in [(base, 0), (a, 8)] {
        script.op(Op::Load { size: Size::B8, signed: false, dst, from: at(base, offset) });
    }
    script.expect(a, 7, "a chain");
    let native = script.check();
    assert!(has(&native, "ldp w") && has(&native, "stp w"));
}

#[test]
fn atomic_operations_with_and_without_lse() {
    let modify = |op| [false, true].map(|fetch| AtomicOp::Modify { op, fetch });
    let mut ops = [AluOp::Add, AluOp::And, AluOp::Or, AluOp::Xor].map(modify).concat();
    ops.extend([AtomicOp::Exchange, AtomicOp::CompareExchange]);
    for (name, sign) in [("generic", "ldxr"), ("neoverse-n1", "casal")] {
        let mut script = Script::new(Cpu::named(Arch::Aarch64, name).unwrap());
        let [one, other, ..] = Reg::ARGS;
        let ways = [[one, other], [one, one], [R0, one], [one, R0], [R0, R0]];
        for (&op, width) in ops.iter().flat_map(|op| WIDTHS.map(|width| (op, width))) {
            for ([base, src], offset) in
                ways.into_iter().flat_map(|way| [0, 8, -32768].map(|by| (way, by)))
            {
                for old in [WORD, WORD ^ 1 << 40, MIDDLE, 5] {
                    let address = MIDDLE.wrapping_add_signed(offset.into());
                    script.poke(address, old);
                    let [r0, value, _] =
                        script.set([R0, src, base], [WORD, 0xf0f0_1234_8765_4321, MIDDLE]);
                    let step = Op::Atomic { op, width, at: at(base, offset), src };
                    script.op(step);
                    for (reg, before) in [(R0, r0), (src, value)] {
                        let is_result = op.result(src) == Some(reg);
                        script.expect(
                            reg,
                            if is_result { width.size().truncate(old) } else { before },
                            step,
                        );
                    }
                    let new = eval::atomic(op, width, old, value, r0);
                    script.peek(address, old ^ width.size().truncate(old ^ new), step);
                }
            }
        }
        let native = script.check();
        assert!(has(&native, sign) && has(&native, "ldxr") == has(&native, "dmb ish"));
    }
}

#[test]
fn addresses() {
    let mut script = baseline();
    let [dst, other, ..] = Reg::ARGS;
    script.op(Op::Cell { dst, import: Import::Map(MapId(0)) });
    script.expect(dst, CELL, "a cell");
    script.op(Op::AddCpuOffset { reg: dst });
    script.expect(dst, CELL + u64::from(CPU_OFFSET), "this CPU's");
    script.plan.rodata = (0..9000).map(|index| (index % 251) as u8).collect();
    for offset in [0, 8999] {
        script.op(Op::ConstantAddress { dst, offset });
        script.op(Op::Load { size: Size::B1, signed: false, dst, from: at(dst, 0) });
        script.expect(dst, (offset % 251).into(), "a constant");
    }
    let top = FRAME as i32 - 8;
    script.op(Op::Store { size: Size::B8, to: at(Reg::FP, top), src: Operand::Imm(-5) });
    script.op(Op::FrameAddress { dst: other, offset: 0 });
    script.op(Op::Load { size: Size::B8, signed: false, dst, from: at(other, top) });
    script.expect(dst, -5i64 as u64, "the frame");
    for offset in IMMEDIATES {
        script.op(Op::FrameAddress { dst, offset });
        script.op(Op::Binary {
            op: AluOp::Sub,
            width: Width::W64,
            dst,
            lhs: dst,
            rhs: Source::Reg(other),
        });
        script.expect(dst, i64::from(offset) as u64, offset);
    }
    script.check();
}
