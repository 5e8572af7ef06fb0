//! A program with all that can be known of it before it is interpreted.

use kopsc_elf::{Object, Program};
use kopsc_isa::{
    Code, Flow, FuncId, IdVec, Insn, InsnId, Liveness, MAX_FRAMES, MAX_LOOP_DEPTH, MalformedKind,
    Reg, RegSet,
};
use kopsc_platform::{Hook, helpers};

use crate::{ErrorCode, Finding};

#[derive(Debug)]
pub(crate) struct Subject<'a> {
    pub object: &'a Object,
    pub program: &'a Program,
    pub hook: Hook,
    pub code: Code,
    pub functions: IdVec<FuncId, Function>,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub flow: Flow,
    pub liveness: Liveness,
    /// How many of `r1` to `r5` it may read.
    pub argument_count: usize,
}

impl<'a> Subject<'a> {
    pub fn new(object: &'a Object, program: &'a Program) -> Result<Self, Finding> {
        let hook = program.hook.filter(|hook| hook.is_native()).ok_or_else(|| {
            Finding::unsupported(
                InsnId(0),
                format_args!("programs in section `{}`", program.section),
            )
            .help(format!(
                "only XDP is supported; if this is XDP, pass `--type {}=xdp`",
                program.section
            ))
        })?;
        let code = program.code().map_err(|error| {
            let is_limit = error.kind == MalformedKind::TooLong;
            let code = if is_limit { ErrorCode::Limit } else { ErrorCode::Malformed };
            Finding::new(code, error.at, error.kind.to_string())
        })?;
        let functions = analyse_functions(&code, hook)?;
        Ok(Self { object, program, hook, code, functions })
    }
}

/// A function's arguments depend on those of its callees, so each pass starts from the counts of
/// the one before. Every count is an upper bound, so stopping at any pass is safe.
fn analyse_functions(code: &Code, hook: Hook) -> Result<IdVec<FuncId, Function>, Finding> {
    let flows = code.functions().ids().map(|function| Flow::new(code, function));
    let flows: IdVec<FuncId, Flow> = flows.collect::<Result<_, _>>().map_err(|error| {
        let message = format!("loops nest deeper than the limit of {MAX_LOOP_DEPTH}");
        Finding::new(ErrorCode::Limit, error.at, message)
    })?;
    let mut counts: IdVec<FuncId, usize> = vec![Reg::ARGS.len(); flows.len()].into();
    let mut solved = Vec::new();
    for _ in 0..MAX_FRAMES {
        let mut is_settled = true;
        solved.clear();
        for (id, flow) in flows.iter().rev() {
            let liveness = Liveness::new(code, flow, |insn| arguments(insn, hook, &counts));
            let live = liveness.at(Flow::ENTRY).regs;
            let count =
                Reg::ARGS.iter().rposition(|&reg| live.contains(reg)).map_or(0, |last| last + 1);
            is_settled &= count == counts[id] || id == FuncId::ENTRY;
            counts[id] = count;
            solved.push(liveness);
        }
        if is_settled {
            break;
        }
    }
    let parts = flows.into_iter().zip(solved.into_iter().rev()).zip(counts);
    Ok(parts
        .map(|((flow, liveness), argument_count)| Function { flow, liveness, argument_count })
        .collect())
}

fn arguments(insn: &Insn, hook: Hook, counts: &IdVec<FuncId, usize>) -> RegSet {
    let count = match *insn {
        Insn::CallHelper(id) => {
            helpers::find_native(hook, id).map_or(0, |helper| helper.args.len())
        }
        Insn::CallLocal(callee) => counts[callee],
        _ => 0,
    };
    Reg::ARGS.into_iter().take(count).collect()
}
