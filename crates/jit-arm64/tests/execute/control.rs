//! Branches, calls and frames.

use kopsc_isa::{AluOp, BlockId, Cond, HelperId, Operand, Reg, RegSet, Size, UnaryOp, Width, eval};
use kopsc_lower::direct::{Callee, End, Op, Place, Source};
use kopsc_platform::Import;

use crate::script::{Script, block, routine, step};
use crate::{WIDTHS, baseline, for_operands};

const IMPORT: Callee = Callee::Import(Import::Helper(0, HelperId(1)));

impl Script {
    /// `dst` = whether the branch is taken. `layout` says which arm follows it: 2 is for neither.
    fn choose(&mut self, dst: Reg, layout: u32, branch: impl Fn(BlockId, BlockId) -> End) {
        let (gap, is_swapped) = (layout / 2, layout == 1);
        let ([first, second], after) =
            ([1, 2].map(|arm| self.ahead(gap + arm)), self.ahead(gap + 3));
        self.end(if is_swapped { branch(second, first) } else { branch(first, second) });
        (0..gap).for_each(|_| self.end(End::Return));
        for is_taken in [!is_swapped, is_swapped] {
            self.op(Op::Const { dst, value: is_taken.into() });
            self.end(End::Jump(after));
        }
    }
}

#[test]
fn branches() {
    use Cond::*;
    let mut script = baseline();
    for cond in [Eq, Ne, Gt, Ge, Lt, Le, SGt, SGe, SLt, SLe, Set] {
        for width in WIDTHS {
            for_operands(&mut script, |script, [dst, lhs], rhs, [a, b]| {
                let layout = script.random.u32(..3);
                script.choose(dst, layout, |then, otherwise| End::Branch {
                    cond,
                    width,
                    lhs,
                    rhs,
                    then,
                    otherwise,
                });
                script.expect(
                    dst,
                    eval::compare(cond, width, a, b).into(),
                    (cond, width, rhs, a, b),
                );
            });
        }
    }
    script.check();
}

#[test]
fn branches_reach_across_any_distance() {
    let mut script = baseline();
    let ([lhs, count, ..], width) = (Reg::ARGS, Width::W64);
    let add = |dst, imm| Op::Binary { op: AluOp::Add, width, dst, lhs: dst, rhs: Source::Imm(imm) };
    let near_limits = (8185..8195).map(|distance| (Cond::Set, 1, distance));
    for (cond, imm, distance) in near_limits.chain([(Cond::Ne, 0, 1 << 18), (Cond::Gt, 0, 9)]) {
        let rhs = Operand::Imm(imm);
        script.set([lhs, count], [2, 0]);
        // Two rounds, of which the first skips the body.
        script.end(End::Jump(script.ahead(1)));
        let [head, body, tail, after] = [0, 1, 2, 3].map(|count| script.ahead(count));
        script.op(add(lhs, -1));
        script.end(End::Branch { cond, width, lhs, rhs, then: tail, otherwise: body });
        (0..distance).for_each(|_| script.op(add(count, 1)));
        script.end(End::Jump(tail));
        script.op(add(count, 1));
        script.end(End::Branch { cond, width, lhs, rhs, then: head, otherwise: after });
        script.expect(count, distance + 2, (cond, distance));
    }
    script.check();
}

#[test]
fn an_import_gets_its_arguments_however_the_first_was_made() {
    let mut script = baseline();
    let (r0, [r1, r2, r3, r4, r5], kept) = (Reg::R0, Reg::ARGS, Reg::SAVED[0]);
    let copy = |dst, src| Op::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, src };
    let store = Op::Store {
        size: Size::B8,
        to: Place { base: Reg::FP, index: None, offset: 0 },
        src: Operand::Reg(r1),
    };
    let lead_ups: [(&[Op], [i64; 2]); 6] = [
        (&[], [1000, 20]),
        (&[copy(r1, r0)], [7, 20]),
        (&[copy(r1, r3), copy(r2, r0)], [3, 7]),
        (&[copy(r1, r3), copy(r2, r1)], [3, 3]),
        (&[copy(r1, r3), copy(r0, r4)], [3, 20]),
        (&[copy(r1, r3), store], [3, 20]),
    ];
    for (steps, [first, second]) in lead_ups {
        script.set([r0, r1, r2, r3, r4, r5, kept], [7, 1000, 20, 3, 4, 5, 99]);
        steps.iter().for_each(|&op| script.op(op));
        script.op(Op::Call { callee: IMPORT, arguments: 5 });
        script.expect(r0, (first - 2 * second - 4 * 3 - 8 * 4 - 16 * 5) as u64, steps);
        script.expect(kept, 99, steps);
    }
    script.check();
}

#[test]
fn a_function_restores_what_it_saves_and_keeps_its_frame() {
    let mut script = baseline();
    let (all, [r1, r2, ..]): (Vec<Reg>, _) = (script.saved().iter().collect(), Reg::ARGS);
    for count in 0..=all.len() {
        for (frame, is_leaf) in
            [0, 8, 512, 4104].into_iter().flat_map(|size| [(size, true), (size, false)])
        {
            let saved: RegSet = all[..count].iter().copied().collect();
            let mut ops: Vec<_> = saved.iter().map(|dst| Op::Const { dst, value: 0 }).collect();
            let slots =
                (0..frame as i32).step_by(8).filter(|at| *at < 16 || frame as i32 - at < 32);
            let to = |offset| Place { base: Reg::FP, index: None, offset };
            ops.extend(slots.map(|at| Op::Store {
                size: Size::B8,
                to: to(at),
                src: Operand::Imm(-1),
            }));
            ops.extend((!is_leaf).then_some(Op::Call { callee: IMPORT, arguments: 0 }));
            let result = |value| {
                let steps = ops.iter().copied().chain([Op::Const { dst: Reg::R0, value }]);
                block(steps.map(step).collect(), End::Return)
            };
            let (cond, width, [then, otherwise]) = (Cond::Eq, Width::W64, [1, 2].map(BlockId));
            let branch =
                End::Branch { cond, width, lhs: r1, rhs: Operand::Reg(r2), then, otherwise };
            let blocks = vec![block(vec![], branch), result(0), result(1)];
            script.plan.routines.push(routine(frame, saved, is_leaf, blocks));
            for way in [0, 1] {
                script.set([r1, r2], [0, way]);
                all.iter().for_each(|&dst| script.op(Op::Const { dst, value: dst.index() as u64 }));
                script.op(Op::Call {
                    callee: Callee::Routine(script.plan.routines.len()),
                    arguments: 2,
                });
                script.expect(Reg::R0, way, (saved, frame, is_leaf));
                all.iter().for_each(|&reg| {
                    script.expect(reg, reg.index() as u64, (saved, frame, is_leaf))
                });
            }
        }
    }
    let native = script.check();
    kopsc_audit::audit(&native).unwrap();
    // With nothing to save and no frame: a comparison, a branch, and twice a move and `ret`.
    assert_eq!(native.functions[1].size, 6 * 4);
}
