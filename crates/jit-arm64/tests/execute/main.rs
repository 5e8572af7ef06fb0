//! The code of each operation gives the result that `kopsc_isa::eval` does, under QEMU. The EInsn
//! emits are proven instead.

mod control;
mod memory;
mod qemu;
mod script;

use kopsc_isa::{AluOp, Operand, Size, UnaryOp, Width, eval};
use kopsc_jit_arm64::Arm64;
use kopsc_lower::direct::{Machine, Op, Source};
use kopsc_platform::{Arch, Cpu};

use crate::script::Script;

const WIDTHS: [Width; 2] = [Width::W32, Width::W64];
const VALUES: [u64; 9] =
    [0, 1, 33, 4096, 1 << 31, 0xffff_ffff, 1 << 63, u64::MAX, 0x8123_4567_f9ab_cd8f];
/// Where some encoding or short cut starts or ends.
const IMMEDIATES: [i32; 22] = [
    0,
    1,
    2,
    3,
    7,
    9,
    64,
    0xff0,
    4095,
    4096,
    4097,
    0xff_ffff,
    0x100_0000,
    0x1234_5678,
    i32::MAX,
    -1,
    -2,
    -7,
    -4096,
    -0x12345,
    i32::MIN + 1,
    i32::MIN,
];

fn baseline() -> Script {
    Script::new(Cpu::baseline(Arch::Aarch64))
}

#[test]
fn constants_take_few_instructions() {
    let halves = [0, 0xffff, 0x00ff, 0x5a5a, 0x1234];
    let mut script = baseline();
    for choice in 0..halves.len().pow(4) {
        let half = |at: u32| halves[choice / halves.len().pow(at) % halves.len()] << (16 * at);
        let ([dst], value) = (script.pick(), (0..4).map(half).sum());
        script.op(Op::Const { dst, value });
        script.expect(dst, value, value);
    }
    script.check();
    let size = |value| {
        let mut script = baseline();
        script.op(Op::Const { dst: kopsc_isa::Reg::R0, value });
        script.check().text.len() / 4
    };
    let values =
        [0xffff_1234, !0x1234_0000, 0x00ff_00ff_00ff_00ff, 0x1_0002, 0x5a5a_5a5a_5a5a_5a5a];
    let least = size(0);
    assert_eq!(values.map(|value| size(value) - least + 1), [1, 1, 1, 2, 3]);
}

#[test]
fn operations_on_one_value() {
    let mut ops = WIDTHS.map(UnaryOp::Neg).to_vec();
    ops.push(UnaryOp::Rebase(0x2000));
    for size in Size::ALL {
        ops.extend([UnaryOp::ZeroExtend(size), UnaryOp::Swap(size)]);
        ops.extend(WIDTHS.map(|width| UnaryOp::SignExtend(size, width)));
    }
    let mut script = baseline();
    for (op, a) in ops.into_iter().flat_map(|op| VALUES.map(|a| (op, a))) {
        let [dst, src] = script.pick();
        script.set([src], [a]);
        script.op(Op::Unary { op, dst, src });
        script.expect(dst, eval::unary(op, a), (op, dst, src, a));
    }
    script.check();
}

#[test]
fn arithmetic() {
    use AluOp::*;
    let mut script = baseline();
    let machine = Arm64(script.cpu);
    let ops = [Add, Sub, Mul, And, Or, Xor, Lsh, Rsh, Arsh];
    for (op, width) in ops.into_iter().flat_map(|op| WIDTHS.map(|width| (op, width))) {
        let counts = [0, 1, 17, width.bits() as u8 - 1];
        let mut immediates = IMMEDIATES.map(i64::from).to_vec();
        match (op, width) {
            (Lsh | Rsh | Arsh, _) => immediates = counts.map(i64::from).into(),
            (_, Width::W64) => immediates.extend([i64::MIN, i64::MAX, 0xffff_ffff, (1 << 40) + 1]),
            _ => {}
        }
        for (index, a) in VALUES.into_iter().cycle().take(VALUES.len().pow(2)).enumerate() {
            let [dst, lhs, reg] = script.pick();
            let (shift, count) = ([Lsh, Rsh, Arsh][index / 4 % 3], counts[index % 4]);
            let mut sources = vec![Source::Reg(reg), Source::Shifted(reg, shift, count)];
            sources.retain(|&source| machine.has_source(op, width, source));
            sources.extend(
                immediates.iter().filter(|_| index < VALUES.len()).map(|&imm| Source::Imm(imm)),
            );
            for rhs in sources {
                let [a, b] = script.set([lhs, reg], [a, VALUES[index / VALUES.len()]]);
                let b = match rhs {
                    Source::Imm(imm) => imm as u64,
                    Source::Shifted(..) => eval::alu(shift, width, b, count.into()),
                    _ => b,
                };
                let step = Op::Binary { op, width, dst, lhs, rhs };
                script.op(step);
                script.expect(dst, eval::alu(op, width, a, b), (step, a, b));
            }
        }
    }
    script.check();
}

/// Calls `each` with every edge value beside every other, and beside every immediate.
fn for_operands(
    script: &mut Script,
    mut each: impl FnMut(&mut Script, [kopsc_isa::Reg; 2], Operand, [u64; 2]),
) {
    for a in VALUES {
        for b in VALUES {
            let [dst, lhs, rhs] = script.pick();
            let values = script.set([lhs, rhs], [a, b]);
            each(script, [dst, lhs], Operand::Reg(rhs), values);
        }
    }
    for imm in IMMEDIATES {
        let b = i64::from(imm) as u64;
        for a in VALUES.into_iter().chain([b, b.wrapping_sub(1), b.wrapping_add(1)]) {
            let regs: [_; 2] = script.pick();
            script.set([regs[1]], [a]);
            each(script, regs, Operand::Imm(imm), [a, b]);
        }
    }
}

#[test]
fn division() {
    let mut script = baseline();
    for op in [AluOp::Div, AluOp::SDiv, AluOp::Mod, AluOp::SMod] {
        for width in WIDTHS {
            for_operands(&mut script, |script, [dst, lhs], rhs, [a, b]| {
                let step =
                    Op::Divide { op, width, dst, lhs, rhs, by_zero: true, by_minus_one: true };
                script.op(step);
                script.expect(dst, eval::alu(op, width, a, b), (step, a, b));
            });
        }
    }
    script.check();
}

#[test]
fn a_product_joins_a_sum_only_if_nothing_else_needs_it() {
    let mut script = baseline();
    for _ in 0..2000 {
        let regs @ [product, x, y, dst, lhs, rhs] = script.pick();
        let values = [(); 6].map(|()| script.random.u64(..));
        let mut values = script.set(regs, values);
        let [first, second] = [(); 2].map(|()| WIDTHS[script.random.usize(..2)]);
        let op = [AluOp::Add, AluOp::Sub, AluOp::Xor][script.random.usize(..3)];
        let made = eval::alu(AluOp::Mul, first, values[1], values[2]);
        (0..6).filter(|&at| regs[at] == product).for_each(|at| values[at] = made);
        let steps = [
            Op::Binary { op: AluOp::Mul, width: first, dst: product, lhs: x, rhs: Source::Reg(y) },
            Op::Binary { op, width: second, dst, lhs, rhs: Source::Reg(rhs) },
        ];
        script.op(steps[0]);
        if product != dst && script.random.bool() {
            script.last_use(steps[1], product);
        } else {
            script.op(steps[1]);
            (product != dst).then(|| script.expect(product, made, steps));
        }
        script.expect(dst, eval::alu(op, second, values[4], values[5]), steps);
    }
    assert!(has(&script.check(), "madd"));
}

fn has(native: &kopsc_elf::Native, start: &str) -> bool {
    let all = kopsc_jit_arm64::text::disassemble(&native.text, 0, &[]);
    all.iter().any(|insn| insn.text.starts_with(start))
}
