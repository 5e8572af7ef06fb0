//! The calls that become a few instructions.

use kopsc_isa::Size::{B4, B8};
use kopsc_isa::{AluOp, Cond, UnaryOp, Width};
use kopsc_platform::Formula;
use kopsc_platform::rewrite::Inline;

use crate::MAX_LOOPS;

const E2BIG: i64 = 7;
const EINVAL: i64 = 22;

// A trampoline's context is the traced function's arguments and then its result. These lie before.
const COUNT: i32 = -8;
const ADDRESS: i32 = -16;

// A `struct bpf_iter_num` is two `int`s: the latest number, and the first that is not given.
const LATEST: i32 = 0;
const END: i32 = 4;

pub(super) fn formula(inline: Inline) -> Formula {
    let [first, second, third] = [0, 1, 2].map(|index| move || Formula::argument(index));
    let count = || first().load(B8, COUNT);
    let slot = |index: Formula| first().alu(AluOp::Add, index.alu(AluOp::Lsh, 3)).load(B8, 0);
    let int = |value: Formula| value.unary(UnaryOp::SignExtend(B4, Width::W64));
    let clear = || first().store(B8, LATEST, 0);
    match inline {
        Inline::Cast => first(),
        Inline::Error(number) => Formula::Const(-i64::from(number)),
        Inline::TracedArgument => second().unary(UnaryOp::ZeroExtend(B4)).bind(|index| {
            index.clone().choose(Cond::Lt, count(), third().store(B8, 0, slot(index)), -EINVAL)
        }),
        Inline::TracedResult => second().store(B8, 0, slot(count())),
        Inline::TracedCount => count(),
        Inline::TracedAddress => first().load(B8, ADDRESS),
        Inline::StartCount => int(third()).alu(AluOp::Sub, int(second())).bind(|rounds| {
            let start = first().store(B4, LATEST, second().alu(AluOp::Sub, 1));
            let start = start.then(first().store(B4, END, third()));
            let fail = clear().then(rounds.clone().choose(Cond::SLt, 0, -EINVAL, -E2BIG));
            rounds.choose(Cond::Le, i64::from(MAX_LOOPS), start, fail)
        }),
        Inline::NextCount => int(first().load(B4, LATEST).alu(AluOp::Add, 1)).bind(|next| {
            let give = first().store(B4, LATEST, next.clone()).then(first());
            next.choose(Cond::SLt, int(first().load(B4, END)), give, clear())
        }),
        Inline::EndCount => clear(),
    }
}
