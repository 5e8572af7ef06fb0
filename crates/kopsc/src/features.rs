//! What a build can leave out.

/// A Cargo feature of this crate. Both are on by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// `llvm`: `-O2`.
    Llvm,
    /// `z3`: witnesses and proofs.
    Z3,
}

/// Something was asked of a build that lacks its feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} needs the `{}` feature, and this kopsc was built without it", feature.name())]
pub struct MissingFeature {
    what: &'static str,
    feature: Feature,
}

impl Feature {
    /// Its name in Cargo.
    pub fn name(self) -> &'static str {
        match self {
            Self::Llvm => "llvm",
            Self::Z3 => "z3",
        }
    }

    /// The error of a build without it, where `what` needs it.
    pub fn missing_for(self, what: &'static str) -> MissingFeature {
        MissingFeature { what, feature: self }
    }
}
