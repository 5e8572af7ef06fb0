//! The part of what the verifier accepts that native code can do.

use kopsc_isa::{FuncId, Insn, InsnId};
use kopsc_platform::helpers;
use kopsc_platform::stub::MAX_STATE_BYTES;
use kopsc_verifier::{Agreed, ErrorCode, Finding, Verified};

use crate::{Callback, HelperCall, TailCalls, field, rewrite};

/// Names the first thing in a program that no back end can emit. Back ends take only programs that
/// pass this.
pub fn check_native(program: &Verified) -> Result<(), Finding> {
    let whole = if program.object().big_endian {
        Some("a big-endian object".into())
    } else {
        let reason = program.program().hook.and_then(|hook| hook.refusal());
        reason.map(|why| format!("programs in section `{}`: {why}", program.program().section))
    };
    let reached = program.code().insns().ids().filter(|&at| program.facts().insns[at].reached);
    let parts = reached.filter_map(|at| Some((at, lacking(program, at)?)));
    let first = whole.map(|what| (InsnId(0), what)).into_iter().chain(parts).next();
    let cycle =
        || Some((kopsc_sfi::cyclic_call(program)?, "functions that call each other".into()));
    let first = first
        .or_else(cycle)
        .or_else(|| heavy_tail_call(program))
        .or_else(|| stray_exception(program));
    first.map_or(Ok(()), |(at, what)| {
        Err(Finding::new(ErrorCode::Unsupported, at, format!("kopsc cannot compile or run {what}"))
            .help("the program is safe, and `kopsc check` accepts it"))
    })
}

fn stray_exception(program: &Verified) -> Option<(InsnId, String)> {
    let function = kopsc_sfi::stray_thrower(program)?;
    let what =
        "a callback that shares a function with `bpf_throw` in it; make that `__always_inline`";
    Some((program.code().functions()[function].start, what.into()))
}

fn heavy_tail_call(program: &Verified) -> Option<(InsnId, String)> {
    let mut sites = TailCalls::new(program).sites.into_iter();
    let site = sites.find(|site| site.state_bytes() > MAX_STATE_BYTES)?;
    let bytes = site.state_bytes();
    Some((
        site.at,
        format!(
            "a tail call after which {bytes} bytes of stack and registers are still needed; the limit is {MAX_STATE_BYTES}"
        ),
    ))
}

fn lacking(program: &Verified, at: InsnId) -> Option<String> {
    let facts = &program.facts().insns[at];
    match program.code()[at] {
        _ if facts.callback == Agreed::Several => {
            Some("a call that is given different callbacks on different paths".into())
        }
        Insn::CallHelper(_) | Insn::CallKernel(_) => lacking_call(program, at),
        _ => {
            let field = field::rewritten(program, at)?;
            if !field.is_native(program.hook()) {
                return Some(format!("a use of `{}`", field.name));
            }
            let varies = facts.record_offset == Agreed::Several;
            varies.then(|| {
                format!("an access to different parts of `{}` on different paths", field.name)
            })
        }
    }
}

fn lacking_call(program: &Verified, at: InsnId) -> Option<String> {
    let name = || match program.code()[at] {
        Insn::CallHelper(id) => helpers::c_name(id).unwrap_or_default(),
        _ => program.row(at).map(|row| row.c_name().into()).unwrap_or_default(),
    };
    match HelperCall::plan(program, at) {
        None => Some(format!("a call to `{}`", name())),
        Some(HelperCall::Tail) if at >= program.code().functions()[FuncId::ENTRY].end => {
            Some("a tail call inside a subprogram; make the function `__always_inline`".into())
        }
        // Nothing could tell its callback's gate of the run.
        Some(HelperCall::Call { callback: Some(Callback::Lent { data: None, .. }), .. })
            if program.object().cancels() =>
        {
            Some(format!("a call to `{}` in a program that can be cancelled", name()))
        }
        Some(HelperCall::Call { row, .. }) => rewrite::lacking(program, at, row),
        Some(_) => None,
    }
}
