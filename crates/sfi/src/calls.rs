//! Which function runs which.

use kopsc_isa::{FuncId, IdVec, Insn, InsnId};
use kopsc_platform::helpers;
use kopsc_verifier::Verified;

/// The calls between the functions of a program, which has no [`cyclic_call`].
#[derive(Debug)]
pub(crate) struct Calls {
    /// Each function's calls that can run, with the function that they run.
    pub sites: IdVec<FuncId, Vec<(InsnId, FuncId)>>,
    /// The functions that can run, each after all that it calls.
    pub order: Vec<FuncId>,
    /// Whether the entry leads to each.
    pub in_run: IdVec<FuncId, bool>,
    /// Whether the cancel callback does.
    pub after_run: IdVec<FuncId, bool>,
    /// That callback, if it can run.
    pub on_cancel: Option<FuncId>,
    /// The functions that a helper calls, ascending. `bpf_loop` is inlined, and so calls none.
    pub lent: Vec<FuncId>,
}

/// The function that an instruction runs before it is done, unless that is never reached.
pub(crate) fn callee(program: &Verified, at: InsnId) -> Option<FuncId> {
    let facts = &program.facts().insns;
    let function = match program.code()[at] {
        Insn::CallLocal(function) => function,
        _ => facts[at].callback.one()?,
    };
    let start = program.code().functions()[function].start;
    (facts[at].reached && facts[start].reached).then_some(function)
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

impl Calls {
    pub fn new(program: &Verified) -> Self {
        let functions = program.code().functions();
        let sites_of = |function: &kopsc_isa::Function| {
            function.insns().filter_map(|at| Some((at, callee(program, at)?))).collect()
        };
        let sites: IdVec<FuncId, Vec<_>> = functions.values().iter().map(sites_of).collect();
        let is_reached = |&id: &FuncId| program.facts().insns[functions[id].start].reached;
        let on_cancel = program.cancel_callback().filter(is_reached);
        let mut order = Vec::new();
        let mut from = |root: Option<FuncId>| {
            let mut seen = vec![false; functions.len()].into();
            root.into_iter().for_each(|root| visit(&sites, root, &mut seen, &mut order));
            seen
        };
        let (after_run, in_run) = (from(on_cancel), from(Some(FuncId::ENTRY)));
        let mut is_listed: IdVec<FuncId, bool> = vec![false; functions.len()].into();
        order.retain(|&id| !std::mem::replace(&mut is_listed[id], true));

        let is_lent = |site: &&(InsnId, FuncId)| {
            program.code()[site.0] == Insn::CallHelper(helpers::FOR_EACH_MAP_ELEM)
        };
        let mut lent: Vec<_> =
            sites.values().iter().flatten().filter(is_lent).map(|site| site.1).collect();
        lent.sort_unstable();
        lent.dedup();
        Self { sites, order, in_run, after_run, on_cancel, lent }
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
