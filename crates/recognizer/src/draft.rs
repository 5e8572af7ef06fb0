//! Edits to a program, by its original instructions, and the code that they make.

use kopsc_isa::{Code, Id, IdVec, Insn, InsnId, RegSet};

use crate::{EInsn, Region};

/// New code.
#[derive(Clone, Debug)]
pub(crate) enum Piece {
    /// An instruction. A jump names an original instruction.
    Plain(Insn),
    /// An operation, with the proof sequence that it has for these free registers.
    Operation { einsn: EInsn, free: RegSet, proof: Vec<Insn> },
}

impl Piece {
    pub fn insns(&self) -> &[Insn] {
        match self {
            Self::Plain(insn) => std::slice::from_ref(insn),
            Self::Operation { proof, .. } => proof,
        }
    }

    pub fn writes(&self) -> RegSet {
        self.insns().iter().fold(RegSet::NONE, |all, insn| all.union(insn.writes()))
    }
}

/// What becomes of one instruction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Edit {
    /// What runs before it, each with the site that it belongs to. A jump to it leads here.
    pub inserted: Vec<(InsnId, Piece)>,
    pub is_removed: bool,
}

pub(crate) type Draft = IdVec<InsnId, Edit>;

/// A rewritten program that nothing has checked yet.
#[derive(Default)]
pub(crate) struct Assembled {
    pub insns: IdVec<InsnId, Insn>,
    pub starts: Vec<InsnId>,
    pub origins: IdVec<InsnId, InsnId>,
    /// Each with the registers that its proof sequence may spoil.
    pub regions: Vec<(Region, RegSet)>,
}

impl Assembled {
    pub fn new(code: &Code, draft: &Draft) -> Self {
        let mut new = Self::default();
        let mut places: IdVec<InsnId, InsnId> = IdVec::default();
        let mut jumps = Vec::new();
        for (at, edit) in draft.iter() {
            places.push(new.end());
            let kept = (!edit.is_removed && code[at] != Insn::Filler)
                .then(|| (at, Piece::Plain(code[at])));
            for (origin, piece) in edit.inserted.iter().chain(&kept) {
                if matches!(piece, Piece::Plain(insn) if insn.target().is_some()) {
                    jumps.push(new.end());
                }
                new.push(*origin, piece);
            }
        }
        for at in jumps {
            new.insns[at] = retarget(new.insns[at], |target| places[target]);
        }
        new.starts = code.functions().values().iter().map(|f| places[f.start]).collect();
        new
    }

    fn end(&self) -> InsnId {
        InsnId::new(self.insns.len())
    }

    fn push(&mut self, origin: InsnId, piece: &Piece) {
        let start = self.end();
        let first = if matches!(piece, Piece::Plain(_)) { 0 } else { start.0 };
        for &insn in piece.insns() {
            self.insns.push(retarget(insn, |target| InsnId(first + target.0)));
            self.origins.push(origin);
        }
        if let Piece::Operation { einsn, free, .. } = *piece {
            self.regions.push((Region { start, end: self.end(), einsn }, free));
        }
    }
}

pub(crate) fn retarget(mut insn: Insn, moved: impl Fn(InsnId) -> InsnId) -> Insn {
    if let Insn::Jump { target } | Insn::Branch { target, .. } | Insn::MayGoto { target } =
        &mut insn
    {
        *target = moved(*target);
    }
    insn
}
