//! The calls that become a few instructions.

use kopsc_isa::Size::{B4, B8};
use kopsc_isa::{AluOp, Cond, UnaryOp, Width};
use kopsc_platform::members::{CONFIG_LIVEPATCH, HOT_CPU, HOT_TASK, TASK_PID, TASK_TGID};
use kopsc_platform::rewrite::{Hot, Inline};
use kopsc_platform::{Formula, Hook, Import, KernelField, Layouts, ProgramType};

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

/// `None` where the call must stay.
pub(super) fn hot(wanted: Hot, hook: Hook, layouts: &Layouts) -> Option<Formula> {
    // Early releases of 6.12 let a netfilter program move to another CPU between the two loads.
    let may_move = hook.program_type == ProgramType::Netfilter && wanted != Hot::Cpu;
    (layouts.get(CONFIG_LIVEPATCH) == Ok(1) && !may_move).then_some(())?;
    let load = |base: Formula, field: KernelField| {
        Some(base.load(field.size, layouts.offset(field).ok()? as i32))
    };
    let own = |field| load(Formula::ThisCpu(Formula::Cell(Import::Hot).into()), field);
    match wanted {
        Hot::Cpu => own(HOT_CPU),
        Hot::Task => own(HOT_TASK),
        Hot::TaskIds => {
            let (tgid, pid) = (layouts.offset(TASK_TGID).ok()?, layouts.offset(TASK_PID).ok()?);
            let ids = |task: Formula| {
                let high = task.clone().load(B4, tgid as i32).alu(AluOp::Lsh, 32);
                high.alu(AluOp::Or, task.load(B4, pid as i32))
            };
            Some(own(HOT_TASK)?.bind(ids))
        }
    }
}
