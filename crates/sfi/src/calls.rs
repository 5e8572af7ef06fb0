//! Which function runs which.

use std::collections::BTreeSet;

use kopsc_isa::{FuncId, IdVec, Insn, InsnId};
use kopsc_platform::{Arg, Effect, Param, Runs};
use kopsc_verifier::Verified;

/// An entry, with what can run from it.
#[derive(Clone, Debug)]
pub struct Run {
    /// The program's own entry, or a callback that runs later.
    pub root: FuncId,
    /// That and all others, ascending.
    pub functions: Vec<FuncId>,
}

/// A function that a helper calls before it returns. `bpf_loop` is inlined, and so calls none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lent {
    /// The function.
    pub function: FuncId,
    /// The index of its parameter with the helper's data.
    pub data: Option<usize>,
}

/// The calls between the functions of a program, which has no [`cyclic_call`].
#[derive(Debug)]
pub(crate) struct Calls {
    /// Each function's calls that can run, with the function that they run.
    pub sites: IdVec<FuncId, Vec<(InsnId, FuncId)>>,
    /// The functions that can run, each after all that it calls.
    pub order: Vec<FuncId>,
    /// Whether some entry leads to each.
    pub in_run: IdVec<FuncId, bool>,
    /// Whether the cancel callback does.
    pub after_run: IdVec<FuncId, bool>,
    /// That callback, if it can run.
    pub on_cancel: Option<FuncId>,
    /// Ascending.
    pub lent: Vec<Lent>,
    /// The program's own comes first.
    pub runs: Vec<Run>,
    /// Whether an exception may leave each function.
    pub throws: IdVec<FuncId, bool>,
}

/// The function that a call is given, unless that is never reached, and how it is called.
fn callback(program: &Verified, at: InsnId) -> Option<(FuncId, &'static kopsc_platform::Callback)> {
    let function =
        program.facts().insns[at].callback.one().filter(|&it| is_reached(program, it))?;
    program.row(at)?.args.iter().find_map(|arg| match *arg {
        Arg::Callback(callback) => Some((function, callback)),
        _ => None,
    })
}

/// The function that a call lends to its helper.
pub fn lent(program: &Verified, at: InsnId) -> Option<Lent> {
    let (function, callback) = callback(program, at)?;
    let data = callback.params.iter().position(|&param| param == Param::Data);
    (callback.runs == Runs::Repeatedly).then_some(Lent { function, data })
}

/// The function that a call has the kernel run later.
pub fn deferred(program: &Verified, at: InsnId) -> Option<FuncId> {
    let (function, callback) = callback(program, at)?;
    matches!(callback.runs, Runs::Later { .. }).then_some(function)
}

fn is_reached(program: &Verified, function: FuncId) -> bool {
    program.facts().insns[program.code().functions()[function].start].reached
}

fn is_throw(program: &Verified, at: InsnId) -> bool {
    let is_kfunc = matches!(program.code()[at], Insn::CallKernel(_));
    let is_reached = program.facts().insns[at].reached;
    is_kfunc && is_reached && program.row(at).is_some_and(|row| row.effect == Effect::Throw)
}

/// The function that an instruction runs before it is done, unless that is never reached.
pub(crate) fn callee(program: &Verified, at: InsnId) -> Option<FuncId> {
    let function = match program.code()[at] {
        Insn::CallLocal(function) => function,
        _ if is_throw(program, at) => program.exception_callback()?,
        _ => callback(program, at).filter(|it| !matches!(it.1.runs, Runs::Later { .. }))?.0,
    };
    (program.facts().insns[at].reached && is_reached(program, function)).then_some(function)
}

/// A call that closes a cycle of functions. The verifier only shows that no one run goes round it,
/// but weights, slots and the depth of the stack are summed over all calls.
pub fn cyclic_call(program: &Verified) -> Option<InsnId> {
    let Calls { sites, order, .. } = Calls::new(program);
    let mut is_done: IdVec<FuncId, bool> = vec![false; sites.len()].into();
    order.into_iter().find_map(|function| {
        let early = sites[function].iter().find(|site| !is_done[site.1]);
        is_done[function] = true;
        Some(early?.0)
    })
}

/// A callback that has no record of the run, and yet calls a function that may throw. It never does
/// so there, but its callers look at the record on every path.
pub fn stray_thrower(program: &Verified) -> Option<FuncId> {
    let Calls { lent, on_cancel, throws, .. } = Calls::new(program);
    let without_data = lent.iter().filter(|lent| lent.data.is_none()).map(|lent| lent.function);
    without_data.chain(on_cancel).find(|&function| throws[function])
}

impl Calls {
    pub fn new(program: &Verified) -> Self {
        let functions = program.code().functions();
        let sites_of = |function: &kopsc_isa::Function| {
            function.insns().filter_map(|at| Some((at, callee(program, at)?))).collect()
        };
        let sites: IdVec<FuncId, Vec<_>> = functions.values().iter().map(sites_of).collect();
        let on_cancel = program.cancel_callback().filter(|&id| is_reached(program, id));
        let insns = || program.code().insns().ids();
        let later = BTreeSet::from_iter(insns().filter_map(|at| deferred(program, at)));
        let mut order = Vec::new();
        let mut from = |roots: &[FuncId]| {
            let mut seen = vec![false; functions.len()].into();
            roots.iter().for_each(|&root| visit(&sites, root, &mut seen, &mut order));
            seen
        };
        let roots = Vec::from_iter([FuncId::ENTRY].into_iter().chain(later));
        let (after_run, in_run) = (from(on_cancel.as_slice()), from(&roots));
        let run = |&root: &FuncId| {
            let own = from(&[root]);
            let is_part = |&id: &FuncId| own[id] || root == FuncId::ENTRY && after_run[id];
            Run { root, functions: functions.ids().filter(is_part).collect() }
        };
        let runs = roots.iter().map(run).collect();
        let mut is_listed: IdVec<FuncId, bool> = vec![false; functions.len()].into();
        order.retain(|&id| !std::mem::replace(&mut is_listed[id], true));

        let mut throws: IdVec<FuncId, bool> = vec![false; functions.len()].into();
        for &id in &order {
            throws[id] = functions[id].insns().any(|at| is_throw(program, at))
                || sites[id].iter().any(|site| throws[site.1]);
        }
        let lent = BTreeSet::from_iter(insns().filter_map(|at| lent(program, at)));
        let lent = lent.into_iter().collect();
        Self { sites, order, in_run, after_run, on_cancel, lent, runs, throws }
    }
}

fn visit(
    sites: &IdVec<FuncId, Vec<(InsnId, FuncId)>>,
    function: FuncId,
    seen: &mut IdVec<FuncId, bool>,
    order: &mut Vec<FuncId>,
) {
    if !std::mem::replace(&mut seen[function], true) {
        sites[function].iter().for_each(|site| visit(sites, site.1, seen, order));
        order.push(function);
    }
}
