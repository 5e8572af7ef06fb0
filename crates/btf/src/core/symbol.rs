//! Whether an object's declaration of a kernel symbol fits the kernel's.

use super::compare::Comparison;
use super::{Budget, MAX_STEPS};
use crate::{Btf, TypeId};

/// Whether two types or prototypes have the same kinds, whatever their names and members. Damaged
/// types fit nothing.
pub fn are_compatible(local: &Btf, local_ty: TypeId, target: &Btf, target_ty: TypeId) -> bool {
    let comparison = Comparison { local, target, budget: &Budget(MAX_STEPS.into()) };
    comparison.are_compatible(local_ty, target_ty) == Ok(true)
}
