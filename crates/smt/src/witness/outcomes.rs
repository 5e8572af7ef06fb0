//! The calls that return a number: one case for each kind of [`Outcome`].

use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width};
use kopsc_platform::{Access, Arg, ProgramType};
use kopsc_scenario::{Framing, Outcome, is_built_in, packet_lengths};

use super::call::{Call, errno};
use super::inputs::between;
use super::memory::Source;
use super::path::{Result, Stop};
use super::region::{Kind, Life, Place, Value};
use super::run::Run;
use crate::Term;

const ENOMEM: i32 = 12;
const EFAULT: i32 = 14;
const EINVAL: i32 = 22;
/// The room in front of an XDP packet.
const HEADROOM: i64 = 216;
/// `BPF_F_RECOMPUTE_CSUM | BPF_F_INVALIDATE_HASH`.
const STORE_FLAGS: u64 = 3;
/// Addresses at which memory can be, in user space and in the kernel of x86-64.
const USER: (i64, i64) = (1 << 16, 1 << 46);
const KERNEL: (i64, i64) = (-0x7780_0000_0000, -0x7780_0000_0000 + (1 << 36));

impl Run<'_> {
    /// `has_maps` says whether the runtime holds the call's map, if it has one.
    pub fn number(&mut self, call: &Call, has_maps: bool) -> Result<Term> {
        let (row, terms) = (call.row, &mut self.path.terms);
        let latest = self.inputs.latest.get(row.c_name()).copied();
        let result = match Outcome::of(row) {
            Outcome::Random { most } => between(terms, 0, most),
            Outcome::Steady { least, most } => {
                latest.unwrap_or_else(|| between(terms, least, most))
            }
            Outcome::SteadyHalves { least, most } => latest.unwrap_or_else(|| {
                let [low, high] = [(); 2].map(|()| between(terms, least, most));
                let high = terms.wide(AluOp::Lsh, high, Term::Const(32));
                terms.wide(AluOp::Or, high, low)
            }),
            Outcome::Clock => {
                let passed = terms.variable(if latest.is_some() { 24 } else { 52 });
                terms.wide(AluOp::Add, passed, latest.unwrap_or(Term::ONE))
            }
            Outcome::Status(error) => self.status(call, error)?,
            Outcome::ReadsMemory { text, user } => return self.read_memory(call, text, user),
            Outcome::TaskName => return self.task_name(call),
            Outcome::CopiesPacket(error) => {
                let offset = self.word(call, 1);
                return self.copy_packet(call, offset, error);
            }
            Outcome::PullsPacket => {
                let wanted = self.word(call, 1);
                let fits = self.path.terms.is(wanted, Cond::Le, self.packet.length);
                return self.try_move(fits, ENOMEM);
            }
            Outcome::PacketLength if is_built_in(self.subject.hook, row) => {
                return Ok(self.packet.length);
            }
            outcome @ (Outcome::MovesStart | Outcome::MovesEnd) => {
                return self.resize(call, outcome);
            }
            _ => {
                self.spoil(call, Life::Doubtful);
                // The helpers of a socket buffer may change fields, which the path does not follow.
                let is_skbs = Framing::of_skb(self.subject.hook).is_some()
                    && row.args.first() == Some(&Arg::Context);
                if is_skbs || !(has_maps && is_built_in(self.subject.hook, row)) {
                    self.inputs.script(row, Term::ZERO, None);
                }
                return Ok(self.path.terms.unknown());
            }
        };
        self.inputs.latest.insert(row.c_name(), result);
        self.inputs.script(row, result, None);
        Ok(result)
    }

    /// Forgets all that a call may have changed.
    fn spoil(&mut self, call: &Call, packet: Life) {
        if let Some((place, _)) = call.buffer.filter(|(_, access)| access.writes()) {
            self.fill(place, Source::Unknown);
        }
        if call.row.moves_packet {
            self.move_packet(packet);
            self.packet.length = self.path.terms.unknown();
            self.inputs.metadata = self.path.terms.unknown();
            self.packet.memory.fill(
                Term::signed(i32::MIN.into()),
                Term::Const(1 << 32),
                Source::Unknown,
            );
        }
    }

    fn status(&mut self, call: &Call, error: i32) -> Result<Term> {
        let name = call.row.c_name();
        if !call.row.moves_packet {
            self.spoil(call, Life::Gone);
            let fails = self.path.terms.variable(1);
            self.inputs
                .assume(Some(fails), format!("`{name}` can give its result with these arguments"));
            return Ok(self.path.terms.select(fails, errno(error), Term::ZERO));
        }
        // A call that may have to copy the packet can always fail for want of memory.
        if !self.path.choose(true)? {
            self.move_packet(Life::Doubtful);
            return Ok(errno(error));
        }
        self.spoil(call, Life::Gone);
        self.inputs.assume(None, format!("`{name}` can succeed with these arguments"));
        Ok(Term::ZERO)
    }

    fn try_move(&mut self, succeeds: Term, error: i32) -> Result<Term> {
        let succeeds = self.path.decide(succeeds, true)?;
        self.move_packet(if succeeds { Life::Gone } else { Life::Doubtful });
        Ok(if succeeds { Term::ZERO } else { errno(error) })
    }

    fn resize(&mut self, call: &Call, outcome: Outcome) -> Result<Term> {
        let lengths = packet_lengths(self.subject.hook).ok_or(Stop::Dead)?;
        let (delta, old) = (self.word(call, 1), (self.packet.start, self.packet.length));
        let terms = &mut self.path.terms;
        let delta = terms.unary(UnaryOp::SignExtend(Size::B4, Width::W64), delta);
        let old_end = terms.wide(AluOp::Add, old.0, old.1);
        let (start, end) = match outcome {
            Outcome::MovesStart => (terms.wide(AluOp::Add, old.0, delta), old_end),
            _ => (old.0, terms.wide(AluOp::Add, old_end, delta)),
        };
        let length = terms.wide(AluOp::Sub, end, start);
        let fits = [
            terms.is(start, Cond::SGe, Term::signed(-HEADROOM)),
            terms.is(end, Cond::SLe, Term::Const(*lengths.end())),
            terms.is(length, Cond::SGe, Term::Const(*lengths.start())),
        ];
        let fits = terms.all(&fits);
        let result = self.try_move(fits, EINVAL)?;
        if result == Term::ZERO {
            // The room on either side of the packet holds zeros.
            let first =
                if outcome == Outcome::MovesStart { Term::signed(-HEADROOM) } else { old_end };
            let is_first = old.0 == Term::ZERO || outcome == Outcome::MovesEnd;
            let count =
                if outcome == Outcome::MovesStart { HEADROOM as u64 } else { *lengths.end() };
            if is_first {
                self.packet.memory.fill(first, Term::Const(count), Source::Zeros);
            }
            (self.packet.start, self.packet.length) = (start, length);
        }
        Ok(result)
    }

    /// Fills the call's buffer from the packet if the call writes that buffer, or else the reverse.
    pub fn copy_packet(&mut self, call: &Call, offset: Term, error: i32) -> Result<Term> {
        let (buffer, access) = call.buffer.ok_or(Stop::Dead)?;
        let terms = &mut self.path.terms;
        let end = terms.wide(AluOp::Add, offset, buffer.size);
        let flags = terms.wide(AluOp::And, call.given[4].term, Term::Const(!STORE_FLAGS));
        let fits = [terms.is(end, Cond::Le, self.packet.length), terms.not(flags)];
        let fits = terms.all(&fits);
        if terms.is_opaque(fits) {
            self.spoil(call, Life::Doubtful);
            return Ok(self.path.terms.unknown());
        }
        let fits = self.path.decide(fits, true)?;
        let span = Place { region: self.packet.region, offset, size: buffer.size };
        let (from, to) = if access.writes() { (span, buffer) } else { (buffer, span) };
        if fits {
            let source = self.snapshot(from)?;
            self.fill(to, source);
        } else if access.writes() {
            self.fill(buffer, Source::Zeros);
        }
        if call.row.moves_packet {
            self.move_packet(if fits { Life::Gone } else { Life::Doubtful });
        }
        Ok(if fits { Term::ZERO } else { errno(error) })
    }

    fn task_name(&mut self, call: &Call) -> Result<Term> {
        let (buffer, _) = call.buffer.ok_or(Stop::Dead)?;
        let terms = &mut self.path.terms;
        let (array, length) = (terms.array(), between(terms, 0, 15));
        let room = terms.wide(AluOp::Sub, buffer.size, Term::ONE);
        let source =
            Source::Free { array, first: Term::ZERO, count: terms.min(length, room), text: true };
        self.give_bytes(call, buffer, source, Term::ZERO)
    }

    fn give_bytes(
        &mut self,
        call: &Call,
        place: Place,
        source: Source,
        result: Term,
    ) -> Result<Term> {
        self.fill(place, source.clone());
        self.inputs.script(call.row, result, Some((source, place.size)));
        Ok(result)
    }

    fn read_memory(&mut self, call: &Call, text: bool, user: bool) -> Result<Term> {
        let ((buffer, _), address) = (call.buffer.ok_or(Stop::Dead)?, call.given[2]);
        let is_mapped = match self.kind(address) {
            Some(_) if user => Term::ZERO,
            Some(Kind::Struct(..)) => Term::ONE,
            Some(kind) => return self.read_own_memory(call, buffer, kind, text),
            None if self.path.terms.is_opaque(address.term) => Term::ONE,
            None => {
                let (least, most) = if user { USER } else { KERNEL };
                self.is_within(address.term, least, most)
            }
        };
        let terms = &mut self.path.terms;
        let (array, fails) = (terms.array(), terms.variable(1));
        let stays = terms.not(fails);
        let succeeds = terms.all(&[is_mapped, stays]);
        if !user {
            let clause = format!("the kernel's memory can hold what `{}` reads", call.row.c_name());
            self.inputs.assume(Some(fails), clause);
        }
        let (mut written, mut count, mut result) = (buffer.size, buffer.size, Term::ZERO);
        if text {
            let length = between(terms, 1, 1 << 16);
            result = terms.min(length, buffer.size);
            count = terms.wide(AluOp::Sub, result, Term::ONE);
            written = terms.select(succeeds, result, buffer.size);
        }
        let count = terms.select(succeeds, count, Term::ZERO);
        let result = terms.select(succeeds, result, errno(EFAULT));
        let source = Source::Free { array, first: Term::ZERO, count, text };
        self.give_bytes(call, Place { size: written, ..buffer }, source, result)
    }

    /// A read of memory that the program itself has.
    fn read_own_memory(
        &mut self,
        call: &Call,
        buffer: Place,
        kind: Kind,
        text: bool,
    ) -> Result<Term> {
        use ProgramType::{Kprobe, RawTracepoint, Tracepoint};
        let address @ Value { term: offset, .. } = call.given[2];
        // Only these contexts lie in the kernel's memory as bytecode sees them.
        let hook = self.subject.hook;
        let is_plain = matches!(hook.program_type, Kprobe | Tracepoint | RawTracepoint);
        let place = match (kind, self.subject.object.context(hook).fields) {
            _ if text => None,
            (Kind::Context, [field]) if is_plain => {
                let end = self.path.terms.wide(AluOp::Add, offset, buffer.size);
                let (least, most) = (field.offset.into(), (field.offset + field.length).into());
                for edge in [offset, end] {
                    let is_inside = self.is_within(edge, least, most);
                    self.path.assume(is_inside)?;
                }
                Some(Place { region: self.follow(address)?, offset, size: buffer.size })
            }
            (Kind::Stack | Kind::Packet | Kind::Value(_), _)
                if self.path.at != self.subject.goal.at =>
            {
                Some(self.place(address, buffer.size, Access::Read)?)
            }
            _ => None,
        };
        let Some(place) = place else {
            self.inputs.script(call.row, Term::ZERO, None);
            self.fill(buffer, Source::Unknown);
            return Ok(self.path.terms.unknown());
        };
        let source = self.snapshot(place)?;
        self.give_bytes(call, buffer, source, Term::ZERO)
    }
}
