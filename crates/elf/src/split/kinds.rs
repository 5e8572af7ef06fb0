//! Guesses which registers and spill slots hold numbers, and which hold the kernel's pointers.

use kopsc_isa::{
    Address, AluOp, BlockId, Code, FRAME_SIZE, Flow, FuncId, IdVec, Insn, InsnId, MAX_FRAMES,
    Operand, Reg, Size, UnaryOp, Wide, Width,
};
use kopsc_platform::{Access, FieldValue, Hook, Ret, helpers};

use crate::Program;

/// The registers, and then the words of the frame.
const PLACES: usize = Reg::COUNT + FRAME_SIZE / 8;

/// A set of those, with a bit for each.
pub(super) type Places = u128;

/// Which of some places may hold a number, and which a pointer.
pub(super) type Key = [Places; 2];

/// What a pointer leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Context,
    /// This offset from the running function's `r10`.
    Frame(i16),
    Other,
}

/// What a value may be. The constant 0 is neither, since it may be NULL of either kind.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Kind {
    number: bool,
    pointer: Option<Target>,
}

impl Kind {
    const NUMBER: Self = Self { number: true, pointer: None };
    const POINTER: Self = Self::to(Target::Other);

    const fn to(target: Target) -> Self {
        Self { number: false, pointer: Some(target) }
    }

    fn join(self, other: Self) -> Self {
        let pointer = match (self.pointer, other.pointer) {
            (Some(a), Some(b)) if a != b => Some(Target::Other),
            (a, b) => a.or(b),
        };
        Self { number: self.number || other.number, pointer }
    }

    /// As another function sees it.
    fn foreign(self) -> Self {
        let is_frame = matches!(self.pointer, Some(Target::Frame(_)));
        if is_frame { self.join(Self::POINTER) } else { self }
    }

    fn plus(self, constant: i32) -> Self {
        let moved = |offset: i16| offset.checked_add(constant.try_into().ok()?);
        let pointer = self.pointer.map(|target| match target {
            Target::Frame(offset) => moved(offset).map_or(Target::Other, Target::Frame),
            _ => Target::Other,
        });
        Self { pointer, ..self }
    }

    fn sum(self, op: AluOp, other: Self) -> Self {
        let [a, b] = [self, other].map(|kind| kind.number || kind.pointer.is_none());
        let [p, q] = [self, other].map(|kind| kind.pointer.is_some());
        let (number, is_pointer) = match op {
            AluOp::Add => (a && b, p || q),
            _ => (a && b || p && q, p && b),
        };
        Self { number, pointer: is_pointer.then_some(Target::Other) }
    }
}

/// The kind of each place.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Kinds([Kind; PLACES]);

impl Kinds {
    fn entry(arguments: [Kind; 5]) -> Self {
        let mut kinds = Self([Kind::default(); PLACES]);
        kinds.0[Reg::ARGS[0].index()..][..5].copy_from_slice(&arguments);
        kinds.0[Reg::FP.index()] = Kind::to(Target::Frame(0));
        kinds
    }

    /// Those with which a callee starts.
    pub fn passed(&self) -> Self {
        Self::entry(Reg::ARGS.map(|reg| self.0[reg.index()].foreign()))
    }

    /// Tells whether it grew.
    fn absorb(&mut self, other: &Self) -> bool {
        let joined = Self(std::array::from_fn(|place| self.0[place].join(other.0[place])));
        std::mem::replace(self, joined) != *self
    }

    pub fn key(&self, among: Places) -> Key {
        let those = |has: fn(&Kind) -> bool| {
            self.0.iter().rfold(0, |set, kind| set << 1 | Places::from(has(kind)))
        };
        [those(|kind| kind.number) & among, those(|kind| kind.pointer.is_some()) & among]
    }

    /// Without what the key of some places rules out.
    pub fn narrowed(&self, among: Places, [numbers, pointers]: Key) -> Self {
        Self(std::array::from_fn(|place| {
            let (kind, may) = (self.0[place], |set: Places| (set | !among) >> place & 1 == 1);
            Kind {
                number: kind.number && may(numbers),
                pointer: kind.pointer.filter(|_| may(pointers)),
            }
        }))
    }

    pub fn is_mixed(&self, reg: Reg) -> bool {
        matches!(self.0[reg.index()], Kind { number: true, pointer: Some(_) })
    }

    /// The word of the frame that an access is certain to be.
    pub fn word(&self, address: Address, size: Size) -> Option<usize> {
        let Kind { number: false, pointer: Some(Target::Frame(base)) } =
            self.0[address.base.index()]
        else {
            return None;
        };
        let offset = usize::try_from(-i32::from(base) - i32::from(address.offset)).ok()?;
        let is_word = size == Size::B8 && offset % 8 == 0 && (8..=FRAME_SIZE).contains(&offset);
        is_word.then(|| Reg::COUNT + offset / 8 - 1)
    }
}

/// The kinds on all paths together.
pub(super) struct Guess<'a> {
    code: &'a Code,
    pub hook: Hook,
    /// The functions that are entered other than by a call.
    pub roots: Vec<FuncId>,
    starts: IdVec<FuncId, IdVec<BlockId, Option<Box<Kinds>>>>,
    results: IdVec<FuncId, Kind>,
    nothing: Kinds,
}

impl<'a> Guess<'a> {
    /// `None` if the program is not worth the time.
    pub fn new(program: &Program, code: &'a Code, flows: &IdVec<FuncId, Flow>) -> Option<Self> {
        /// A block takes about half a kilobyte.
        const MAX_BLOCKS: usize = 50_000;
        const MAX_PASSES: usize = 8 * MAX_FRAMES;
        let sizes = flows.values().iter().map(|flow| flow.blocks.len());
        (sizes.clone().sum::<usize>() <= MAX_BLOCKS).then_some(())?;
        let mut guess = Self {
            code,
            hook: program.hook.unwrap_or(Hook::XDP),
            roots: Vec::new(),
            starts: sizes.map(|size| vec![None; size].into()).collect(),
            results: vec![Kind::default(); flows.len()].into(),
            nothing: Kinds::entry(Default::default()),
        };
        guess.add_root(FuncId::ENTRY, Kind::to(Target::Context));
        let handlers = [program.exception_callback, program.cancel_callback].into_iter().flatten();
        handlers
            .filter_map(|at| code.function_at(at))
            .for_each(|id| guess.add_root(id, Kind::NUMBER));
        for insn in code.insns().values() {
            if let Insn::Set { value: Wide::Function(callback), .. } = *insn {
                guess.add_root(callback, Kind::default());
            }
        }
        (0..MAX_PASSES).any(|_| !guess.pass(flows)).then_some(guess)
    }

    fn add_root(&mut self, function: FuncId, first: Kind) {
        let mut arguments = [Kind::default(); 5];
        arguments[0] = first;
        if self.enter(function, Flow::ENTRY, &Kinds::entry(arguments)) {
            self.roots.push(function);
        }
    }

    /// The kinds before a block.
    pub fn at(&self, function: FuncId, block: BlockId) -> &Kinds {
        self.starts[function][block].as_deref().unwrap_or(&self.nothing)
    }

    fn enter(&mut self, function: FuncId, block: BlockId, kinds: &Kinds) -> bool {
        match &mut self.starts[function][block] {
            Some(old) => old.absorb(kinds),
            new => new.replace(Box::new(kinds.clone())).is_none(),
        }
    }

    /// Tells whether anything grew.
    fn pass(&mut self, flows: &IdVec<FuncId, Flow>) -> bool {
        let mut has_grown = false;
        for (function, flow) in flows.iter() {
            for (id, block) in flow.blocks.iter() {
                let Some(mut kinds) = self.starts[function][id].as_deref().cloned() else {
                    continue;
                };
                for at in block.insns() {
                    match self.code[at] {
                        Insn::CallLocal(callee) => {
                            has_grown |= self.enter(callee, Flow::ENTRY, &kinds.passed())
                        }
                        Insn::Exit => {
                            let result =
                                self.results[function].join(kinds.0[Reg::R0.index()].foreign());
                            has_grown |=
                                std::mem::replace(&mut self.results[function], result) != result;
                        }
                        _ => {}
                    }
                    self.step(&mut kinds, at);
                }
                block.successors().for_each(|next| has_grown |= self.enter(function, next, &kinds));
            }
        }
        has_grown
    }

    pub fn step(&self, kinds: &mut Kinds, at: InsnId) {
        let (insn, of) = (self.code[at], |reg: Reg| kinds.0[reg.index()]);
        let result = match insn {
            Insn::Store { size, address, src } => {
                let kind = src.reg().map_or(Kind::default(), of);
                return kinds.word(address, size).into_iter().for_each(|word| kinds.0[word] = kind);
            }
            Insn::Load { size, address, .. } => {
                match (kinds.word(address, size), of(address.base).pointer) {
                    // A store through a pointer may have put a number there.
                    (Some(word), _) if kinds.0[word].pointer.is_some() => kinds.0[word],
                    (None, Some(Target::Context)) => self.field(address.offset, size),
                    _ => Kind::NUMBER,
                }
            }
            Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), src, .. } => of(src),
            Insn::Alu { op: op @ (AluOp::Add | AluOp::Sub), width: Width::W64, dst, src } => {
                match src {
                    Operand::Imm(imm) => {
                        of(dst).plus(if op == AluOp::Add { imm } else { imm.wrapping_neg() })
                    }
                    Operand::Reg(src) => of(dst).sum(op, of(src)),
                }
            }
            // A compiler adds to an aligned address of the frame in this way.
            Insn::Alu { op: AluOp::Or, width: Width::W64, dst, src: Operand::Imm(imm) } => {
                of(dst).plus(imm)
            }
            Insn::Set { value: Wide::Const(0), .. } => Kind::default(),
            Insn::Set { value: Wide::Const(_), .. } => Kind::NUMBER,
            Insn::Set { .. } | Insn::CallKernel(_) => Kind::POINTER,
            Insn::CallLocal(callee) => self.results[callee],
            Insn::CallHelper(id) => match helpers::find(self.hook, id).map(|row| row.ret) {
                None | Some(Ret::Nothing | Ret::Number | Ret::Length | Ret::Cpu) => Kind::NUMBER,
                Some(_) => Kind::POINTER,
            },
            _ => Kind::NUMBER,
        };
        // Of the registers that a call writes, only the first has a value.
        let mut results = std::iter::once(result);
        insn.writes()
            .iter()
            .for_each(|reg| kinds.0[reg.index()] = results.next().unwrap_or_default());
    }

    fn field(&self, offset: i16, size: Size) -> Kind {
        let field = self.hook.context().access(self.hook, offset as u64, size, Access::Read);
        if field.is_ok_and(|field| field.value != FieldValue::Number) {
            Kind::POINTER
        } else {
            Kind::NUMBER
        }
    }
}
