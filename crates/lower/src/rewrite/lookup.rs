//! Lookups in a map that is the same on every path.

use kopsc_isa::MapId;
use kopsc_platform::{Formula, Import, Layouts, MapOp, MissingField};
use kopsc_verifier::Verified;

pub(super) fn formula(
    _program: &Verified,
    map: MapId,
    _layouts: &Layouts,
) -> Result<Formula, MissingField> {
    Ok(Formula::plain_call(Import::MapOp(map, MapOp::Lookup), 2))
}
