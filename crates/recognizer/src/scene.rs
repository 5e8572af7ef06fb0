//! What a matcher is shown, and what it answers.

use kopsc_isa::{Address, BlockId, IdVec, Insn, InsnId, Reg, Size};

use crate::body::Body;
use crate::draft::Draft;
use crate::needs::{Liveness, Needs};
use crate::values::{Access, Accesses, Place, Registers, ValueId, Values};
use crate::{EInsn, Settings};

/// How many instructions back a site may reach for a load, and for any other part. These bound the
/// work for each.
pub(crate) const WINDOW: u32 = 512;
const REACH: u32 = 96;

/// An instruction that may complete an idiom. What comes after it in its block is settled.
pub(crate) struct Scene<'a> {
    pub body: Body<'a>,
    pub settings: Settings,
    pub values: &'a Values,
    pub accesses: &'a Accesses,
    pub liveness: &'a Liveness,
    pub draft: &'a Draft,
    /// How many ways lead to each block.
    pub ways_in: &'a IdVec<BlockId, u32>,
    pub block: BlockId,
    /// The registers at the block's end.
    pub exit: &'a Registers,
    pub at: InsnId,
    /// The register that the instruction sets, and its value, unless that existed before.
    pub result: Option<(Reg, ValueId)>,
    pub after: &'a Needs,
}

impl Scene<'_> {
    /// The earliest instruction that may compute a part.
    pub fn horizon(&self) -> InsnId {
        self.body.flow().blocks[self.block].first.max(InsnId(self.at.0.saturating_sub(REACH)))
    }

    /// The instruction that computes a value, if a site may include it.
    pub fn near(&self, value: ValueId) -> Option<InsnId> {
        self.values[value].at.filter(|at| (self.horizon()..=self.at).contains(at))
    }

    /// The instruction as a store that an operation may replace, with what it stores.
    pub fn store(&self) -> Option<(&Access, ValueId)> {
        matches!(self.body.insn(self.at), Insn::Store { .. }).then_some(())?;
        self.accesses.get(self.at).and_then(|store| Some((store, store.value?)))
    }
}

/// Something that new code wants in a register.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Want {
    Value(ValueId),
    /// A pointer from which this many bytes at a place can be reached by offsets.
    Pointer(Place, u32),
    Number(u64),
    Loaded(Load),
}

/// A load that may come right before any instruction from `earliest` to `latest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub from: Place,
    pub size: Size,
    pub big_endian: bool,
    pub earliest: InsnId,
    pub latest: InsnId,
    /// Makes the operation.
    pub einsn: fn(Size, Reg, Address, bool) -> EInsn,
}

/// New code whose operands have registers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Plain(Insn),
    Operation(EInsn),
}

/// Makes the code that replaces the instruction, from where each want is. Only that of a
/// [`Want::Pointer`] has an offset.
pub(crate) type Build = Box<dyn Fn(&[Address]) -> Vec<Step>>;

/// An idiom that an instruction completes.
pub(crate) struct Match {
    pub wants: Vec<Want>,
    pub build: Build,
    /// The first instruction that may fall idle.
    pub from: InsnId,
    /// Earlier loads and stores whose work the new code does.
    pub absorbed: Vec<InsnId>,
    /// Blocks whose work it does, and the block at which it then goes on.
    pub arms: Option<(Vec<BlockId>, BlockId)>,
    /// Whether it comes after the instruction, and not in its place.
    pub is_addition: bool,
    /// A register whose upper half it gets wrong, which is taken not to matter.
    pub narrowed: Option<Reg>,
    /// What it gains beyond the instructions that fall idle, as a [cost](crate::cost).
    pub credit: u32,
    /// Why it may not pay, whatever it costs.
    pub doubt: Option<&'static str>,
    /// Why it cannot be taken.
    pub obstacle: Option<&'static str>,
}

impl Match {
    pub fn new(
        from: InsnId,
        wants: Vec<Want>,
        build: impl Fn(&[Address]) -> Vec<Step> + 'static,
    ) -> Self {
        Self {
            wants,
            build: Box::new(build),
            from,
            absorbed: Vec::new(),
            arms: None,
            is_addition: false,
            narrowed: None,
            credit: 0,
            doubt: None,
            obstacle: None,
        }
    }

    /// One operation, which makes `parts` needless unless something else uses them.
    pub fn of<T: Into<EInsn>>(
        scene: &Scene,
        parts: impl IntoIterator<Item = ValueId>,
        inputs: impl IntoIterator<Item = ValueId>,
        build: impl Fn(&[Address]) -> T + 'static,
    ) -> Self {
        let first = parts.into_iter().filter_map(|part| scene.near(part)).min();
        // The first part often comes right after the copy that it works on, and its wide mask.
        let from = InsnId(first.unwrap_or(scene.at).0.saturating_sub(3));
        let wants = inputs.into_iter().map(Want::Value).collect();
        Self::new(from, wants, move |held| vec![Step::Operation(build(held).into())])
    }
}
