//! The arguments that the kernel adds to a call.

use kopsc_btf::{Btf, Kind, TypeId};
use kopsc_isa::InsnId;
use kopsc_platform::rewrite::Hidden;
use kopsc_platform::{Formula, Import};
use kopsc_verifier::{CallFacts, Verified};

// No option of Linux 6.12 moves these bits.
pub(super) const GFP_ATOMIC: i64 = 0x820;
const GFP_KERNEL: i64 = 0xcc0;

/// How deep Linux lets structs nest in a per-CPU object.
const MAX_NESTING: u32 = 3;

const SEVERAL_TYPES: &str = "which is given objects of different types on different paths";

pub(super) fn facts(program: &Verified, at: InsnId) -> CallFacts {
    program.facts().calls.get(&at).copied().unwrap_or_default()
}

/// One such argument of a call in the `index`th program, or why there is no one value for it.
pub(super) fn argument(
    program: &Verified,
    index: u32,
    at: InsnId,
    hidden: Hidden,
) -> Result<Formula, &'static str> {
    let (facts, types) = (facts(program, at), &program.object().types);
    let object = facts.object.one().ok_or(SEVERAL_TYPES);
    let number = |number: u32| Formula::Const(number.into());
    let meta = |ty| Formula::Cell(Import::Meta(ty));
    Ok(match hidden {
        Hidden::Aux => Formula::Cell(Import::Aux(index)),
        Hidden::AllocationFlags if facts.may_sleep.one() == Some(true) => GFP_KERNEL.into(),
        Hidden::AllocationFlags => GFP_ATOMIC.into(),
        Hidden::Size => number(types.size_of(object?).map_err(|_| "whose type has no size")?),
        Hidden::Meta => facts.managed.one().ok_or(SEVERAL_TYPES)?.map_or(number(0), meta),
        Hidden::PerCpuMeta if has_only_numbers(types, object?, MAX_NESTING) => meta(object?),
        Hidden::PerCpuMeta => return Err("whose struct holds more than numbers and their arrays"),
        Hidden::NodeOffset => number(
            facts.node_offset.one().ok_or("which is given different nodes on different paths")?,
        ),
        Hidden::Null => number(0),
    })
}

/// Whether Linux prepares its per-CPU allocator for a struct.
fn has_only_numbers(types: &Btf, record: TypeId, depth: u32) -> bool {
    let is_number = |ty| matches!(types.strip(ty), Ok((_, Kind::Int { .. } | Kind::Enum { .. })));
    let members = types.resolve(record).and_then(|record| types.members(&record));
    members.is_ok_and(|members| {
        members.iter().all(|member| match types.strip(member.ty) {
            Ok((ty, kind)) if kind.is_record() => {
                depth > 0 && has_only_numbers(types, ty, depth - 1)
            }
            Ok((_, Kind::Array { element, len })) => len > 0 && is_number(element),
            _ => is_number(member.ty),
        })
    })
}
