//! Finds the places whose values become the address of an access that sees both kinds.

use kopsc_isa::{
    AluOp, Block, BlockId, Code, Flow, FuncId, IdVec, Insn, Reg, RegSet, Size, UnaryOp,
};
use kopsc_platform::{Arg, helpers};

use super::kinds::{Guess, Places};

/// Those places before each block.
pub(super) struct Needs(IdVec<FuncId, IdVec<BlockId, Places>>);

/// What an instruction has to do with them.
struct Use {
    insn: Insn,
    /// The registers that are addresses of both kinds there.
    mixed: RegSet,
    /// The word of the frame that it loads or stores.
    word: Option<usize>,
}

fn places(regs: impl IntoIterator<Item = Reg>) -> Places {
    regs.into_iter().fold(0, |set, reg| set | 1 << reg.index())
}

fn uses(code: &Code, guess: &Guess, function: FuncId, id: BlockId, block: &Block) -> Vec<Use> {
    let mut kinds = guess.at(function, id).clone();
    let each = block.insns().map(|at| {
        let insn = code[at];
        let (addresses, word) = match insn {
            Insn::Load { address, size, .. } | Insn::Store { address, size, .. } => {
                (address.base.into(), kinds.word(address, size))
            }
            Insn::Atomic { address, .. } => (address.base.into(), None),
            Insn::CallHelper(id) => {
                let args = helpers::find(guess.hook, id).map_or(&[][..], |row| row.args);
                let is_address = |arg| {
                    !matches!(arg, Arg::Number | Arg::Optional | Arg::Unused | Arg::CallbackData)
                };
                let each = Reg::ARGS.into_iter().zip(args);
                (each.filter_map(|(reg, &arg)| is_address(arg).then_some(reg)).collect(), None)
            }
            _ => (RegSet::NONE, None),
        };
        let mixed = addresses.iter().filter(|&reg| kinds.is_mixed(reg)).collect();
        guess.step(&mut kinds, at);
        Use { insn, mixed, word }
    });
    each.collect()
}

impl Needs {
    /// `None` if no access sees both kinds.
    pub fn new(code: &Code, flows: &IdVec<FuncId, Flow>, guess: &Guess) -> Option<Self> {
        let of_function = |(function, flow): (FuncId, &Flow)| {
            flow.blocks.iter().map(|(id, block)| uses(code, guess, function, id, block)).collect()
        };
        let uses: IdVec<FuncId, IdVec<BlockId, _>> = flows.iter().map(of_function).collect();
        let mut all = uses.values().iter().flat_map(IdVec::values).flatten();
        all.any(|one| one.mixed != RegSet::NONE).then_some(())?;

        let mut needs =
            Self(flows.values().iter().map(|flow| vec![0; flow.blocks.len()].into()).collect());
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for (function, flow) in flows.iter().rev() {
                for (id, block) in flow.blocks.iter().rev() {
                    let after =
                        block.successors().fold(0, |all, next| all | needs.at(function, next));
                    let before = uses[function][id]
                        .iter()
                        .rfold(after, |after, one| needs.before(one, after));
                    has_grown |= std::mem::replace(&mut needs.0[function][id], before) != before;
                }
            }
        }
        Some(needs)
    }

    pub fn at(&self, function: FuncId, block: BlockId) -> Places {
        self.0[function][block]
    }

    fn before(&self, &Use { insn, mixed, word }: &Use, after: Places) -> Places {
        let word = word.map_or(0, |word| 1 << word);
        let (written, sources) = match insn {
            Insn::Store { src, .. } => (word, places(src.reg())),
            Insn::Load { dst, .. } => (places([dst]), word),
            Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, .. }
            | Insn::Alu { op: AluOp::Add | AluOp::Sub | AluOp::Or, dst, .. } => {
                (places([dst]), places(insn.reads().iter()))
            }
            _ => (places(insn.writes().iter()), 0),
        };
        let passed = match insn {
            Insn::CallLocal(callee) => self.at(callee, Flow::ENTRY) & places(Reg::ARGS),
            _ => 0,
        };
        after & !written
            | if after & written != 0 { sources } else { 0 }
            | passed
            | places(mixed.iter())
    }
}
