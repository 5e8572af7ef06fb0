//! Gives a match its registers.
//!
//! The instructions of an idiom destroy its inputs, but most of them fall idle once it is replaced.
//! So this walks back from the site as if it were, until it meets each input in a register. If an
//! instruction that stays overwrites that register, the input moves to one that nothing touches.

use kopsc_isa::{Address, Insn, InsnId, Reg, RegSet, Size, UnaryOp, Wide};

use crate::draft::Piece;
use crate::needs::Needs;
use crate::scene::{Match, Scene, Step, Want};
use crate::values::{Place, Registers};

pub(crate) const NO_REGISTER: &str = "no register is free for it";
const LOST: &str = "its operands cannot be kept in registers";
const SHARED_LOAD: &str = "what is loaded is also used as it is";

/// The edits that take a match.
pub(crate) struct Plan {
    /// New code, in order, each piece with the instruction that it comes before.
    pub pieces: Vec<(InsnId, Piece)>,
    /// The earlier instructions that go.
    pub removed: Vec<InsnId>,
    /// The first instruction that is affected.
    pub start: InsnId,
    /// What matters after the new code.
    pub after: Needs,
}

struct Walk<'a> {
    scene: &'a Scene<'a>,
    wants: &'a [Want],
    held: Vec<Option<Address>>,
    /// What matters at the point reached.
    needs: Needs,
    /// The registers that are written between there and the site.
    written: RegSet,
    /// What brings the wants to their registers, last first.
    fetches: Vec<(InsnId, Step)>,
}

impl Plan {
    /// `registers` gives what they hold right before an instruction.
    pub fn new<'a>(
        scene: &Scene,
        found: &Match,
        registers: impl Fn(InsnId) -> &'a Registers,
    ) -> Result<Self, &'static str> {
        let after = found.arms.as_ref().map_or(*scene.after, |arms| *scene.liveness.before(arms.1));
        let (wants, held) = (&found.wants, vec![None; found.wants.len()]);
        let mut walk =
            Walk { scene, wants, held, needs: after, written: RegSet::NONE, fetches: Vec::new() };
        walk.needs.replace(scene.body.insn(scene.at).writes(), RegSet::NONE, RegSet::NONE);
        let from = found.from.max(scene.body.flow().blocks[scene.block].first);
        let (mut at, mut removed, horizon) = (scene.at, Vec::new(), scene.horizon().min(from));
        let mut absorbed = found.absorbed.clone();
        absorbed.sort_unstable();
        loop {
            walk.look(at, registers(at));
            let is_served = walk.held.iter().all(Option::is_some) && absorbed.is_empty();
            if is_served && at <= from {
                break;
            } else if at == horizon {
                return Err(LOST);
            }
            let is_absorbed = absorbed.pop_if(|last| last.next() == at).is_some();
            removed.extend(walk.step_back(at, is_absorbed)?);
            at = InsnId(at.0 - 1);
        }
        let held: Vec<Address> = walk.held.into_iter().flatten().collect();
        let mut pieces = Vec::new();
        let (mut needs, place) =
            (after, if found.is_addition { scene.at.next() } else { scene.at });
        for step in (found.build)(&held).into_iter().rev() {
            let piece = piece(step, needs.free())?;
            needs.pass_piece(&piece);
            pieces.push((place, piece));
        }
        for (before, step) in walk.fetches {
            pieces.push((before, piece(step, RegSet::NONE)?));
        }
        pieces.reverse();
        Ok(Self { pieces, removed, start: at, after })
    }
}

fn piece(step: Step, free: RegSet) -> Result<Piece, &'static str> {
    Ok(match step {
        Step::Plain(insn) => Piece::Plain(insn),
        Step::Operation(einsn) => {
            let free = free.without(einsn.writes());
            Piece::Operation { einsn, free, proof: einsn.proof(free).ok_or(NO_REGISTER)? }
        }
    })
}

impl Walk<'_> {
    /// Goes from right before `at` to right before the previous instruction, and gives that if it
    /// is to be removed.
    fn step_back(&mut self, at: InsnId, is_absorbed: bool) -> Result<Option<InsnId>, &'static str> {
        let Scene { body, draft, .. } = *self.scene;
        self.needs.pass_inserted(&draft[at]);
        draft[at].inserted.iter().for_each(|new| self.written = self.written.union(new.1.writes()));
        let previous = InsnId(at.0 - 1);
        let writes = body.insn(previous).writes();
        if draft[previous].is_removed {
            Ok(None)
        } else if is_absorbed && self.needs.regs.intersection(writes) != RegSet::NONE {
            Err(SHARED_LOAD)
        } else if is_absorbed || self.needs.is_idle(body, previous) {
            Ok(Some(previous))
        } else {
            self.needs.pass(body, previous);
            self.written = self.written.union(writes);
            Ok(None)
        }
    }

    /// Serves the wants that can be right before `at`, first those that need no new code.
    fn look(&mut self, at: InsnId, registers: &Registers) {
        for serve in [Self::take, Self::fetch] {
            for (index, &want) in self.wants.iter().enumerate() {
                if self.held[index].is_none() {
                    self.held[index] = serve(self, at, registers, want);
                }
            }
        }
    }

    fn take(&mut self, _: InsnId, registers: &Registers, want: Want) -> Option<Address> {
        let held = self.find(registers, want, RegSet::ALL.without(self.written))?;
        self.needs.replace(RegSet::NONE, held.base.into(), held.base.into());
        Some(held)
    }

    fn fetch(&mut self, at: InsnId, registers: &Registers, want: Want) -> Option<Address> {
        let untouched = self.needs.free().without(self.written);
        let own = untouched.intersection(self.scene.body.insn(self.scene.at).writes());
        let dst = own.iter().chain(untouched.iter()).next()?;
        let (step, reads, offset) = match want {
            Want::Number(number) => {
                (Step::Plain(Insn::Set { dst, value: Wide::Const(number) }), RegSet::NONE, 0)
            }
            Want::Loaded(load) => {
                (load.earliest..=load.latest).contains(&at).then_some(())?;
                let pointer = Want::Pointer(load.from, load.size.bytes());
                let address = self.find(registers, pointer, RegSet::ALL)?;
                let einsn = (load.einsn)(load.size, dst, address, load.big_endian);
                (Step::Operation(einsn), address.base.into(), 0)
            }
            Want::Value(_) | Want::Pointer(..) => {
                let Address { base: src, offset } = self.find(registers, want, RegSet::ALL)?;
                let op = UnaryOp::ZeroExtend(Size::B8);
                (Step::Plain(Insn::Unary { op, dst, src }), src.into(), offset)
            }
        };
        self.fetches.push((at, step));
        self.written = self.written.with(dst);
        self.needs.replace(RegSet::NONE, reads, reads);
        Some(Address { base: dst, offset })
    }

    /// A register that has what is wanted. The best is the site's own for a value, and then one
    /// that matters anyway.
    fn find(&self, registers: &Registers, want: Want, among: RegSet) -> Option<Address> {
        let (values, own) = (self.scene.values, self.scene.body.insn(self.scene.at).writes());
        let holders = among.iter().filter_map(|base| {
            let held = registers[base.index()]?;
            let offset = match want {
                Want::Value(value) => (held == value && base != Reg::FP).then_some(0)?,
                Want::Pointer(place, bytes) => distance(values[held].place, place, bytes)?,
                Want::Number(_) | Want::Loaded(_) => return None,
            };
            Some(Address { base, offset })
        });
        holders.max_by_key(|Address { base, offset }| {
            let is_own = matches!(want, Want::Value(_)) && own.contains(*base);
            let is_live = self.needs.regs.contains(*base);
            (is_own, *base == Reg::FP, is_live, -i32::from(*offset).abs())
        })
    }
}

fn distance(from: Place, to: Place, bytes: u32) -> Option<i16> {
    let distance = (from.base == to.base).then_some(to.offset - from.offset)?;
    i16::try_from(distance + i64::from(bytes)).and(i16::try_from(distance)).ok()
}
