//! Dynptrs and iterators over numbers, which the kernel keeps in a program's stack.

use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width};
use kopsc_platform::{Access, Arg, Dynptr, Ret};
use kopsc_scenario::Outcome;

use super::Hazard;
use super::call::{Call, errno};
use super::memory::Memory;
use super::path::{Result, Stop};
use super::region::{Kind, Life, Place, Value};
use super::run::{Run, Spot};
use crate::Term;

const DYNPTR_SIZE: u32 = 16;
const E2BIG: i32 = 7;
const EINVAL: i32 = 22;

/// What a dynptr spans.
#[derive(Clone, Copy)]
pub(super) struct Span {
    kind: Dynptr,
    /// NULL if making it failed. A packet's is looked up at each use.
    data: Value,
    size: Term,
}

#[derive(Clone, Copy)]
pub(super) enum Resident {
    Dynptr(Span),
    Count { size: u32, next: Term, end: Term },
}

impl Run<'_> {
    /// Checks a plain access to the stack. A write ends a dynptr that owns nothing.
    pub fn touch_residents(&mut self, place: Place, access: Access) -> Result<()> {
        let own = self.residents.range((place.region, i64::MIN)..(place.region, 0));
        for (spot, resident) in own.map(|(&spot, &each)| (spot, each)).collect::<Vec<_>>() {
            let (size, may_end) = match resident {
                Resident::Dynptr(span) => {
                    (DYNPTR_SIZE, span.kind != Dynptr::Ringbuf && !access.reads())
                }
                Resident::Count { size, .. } => (size, false),
            };
            let touches = self.overlaps(place, spot.1, size.into());
            if !may_end {
                self.forbid(touches, Hazard::Managed)?;
            } else if self.path.decide(touches, false)? {
                self.residents.remove(&spot);
            }
        }
        Ok(())
    }

    /// Whether the argument is of the right kind.
    pub fn resident_argument(&mut self, call: &mut Call, index: usize, arg: Arg) -> Result<bool> {
        let size = match arg {
            Arg::NewDynptr(_) | Arg::CloneDynptr => Some(DYNPTR_SIZE),
            Arg::NewIterator(kind) => Some(kind.size),
            Arg::Dynptr(_) | Arg::ReleaseDynptr | Arg::NextOf(_) | Arg::EndIterator(_) => None,
            _ => return Err(Stop::Dead),
        };
        let pointer = call.given[index];
        if self.kind(pointer) != Some(Kind::Stack) {
            return Ok(false);
        }
        let spot = self.spot(pointer)?;
        Ok(match (arg, size, self.residents.get(&spot)) {
            _ if spot.1 % 8 != 0 => false,
            (_, Some(size), _) => {
                self.place(pointer, Term::Const(size.into()), Access::Write).map(|_| true)?
            }
            (Arg::Dynptr(_) | Arg::ReleaseDynptr, _, Some(&Resident::Dynptr(span))) => {
                call.dynptr = Some(span);
                arg != Arg::ReleaseDynptr || span.kind == Dynptr::Ringbuf
            }
            (Arg::NextOf(_) | Arg::EndIterator(_), _, Some(Resident::Count { .. })) => true,
            _ => false,
        })
    }

    /// Makes the call, if it is one that works on a dynptr or an iterator.
    pub fn resident_result(&mut self, call: &Call) -> Result<Option<Value>> {
        // A copy comes after its original, so the last such argument says what the call does.
        for (&arg, pointer) in call.row.args.iter().zip(call.given).rev() {
            let result = match (arg, call.dynptr) {
                (Arg::NewDynptr(kind), _) => {
                    let span = self.new_span(call, kind)?;
                    self.settle(pointer, span)?
                }
                (Arg::CloneDynptr, Some(span)) => self.settle(pointer, span)?,
                (Arg::ReleaseDynptr, Some(span)) => {
                    let spot = self.spot(pointer)?;
                    self.release_span(spot, span)
                }
                (Arg::Dynptr(_), Some(span)) => return self.use_span(call, span).map(Some),
                (Arg::NewIterator(kind), _) => self.start_count(call, pointer, kind.size)?,
                (Arg::NextOf(_), _) => return self.next_count(pointer).map(Some),
                (Arg::EndIterator(_), _) => {
                    let spot = self.spot(pointer)?;
                    self.residents.remove(&spot);
                    self.held.remove(&spot);
                    Term::ZERO
                }
                _ => continue,
            };
            return Ok(Some(result.into()));
        }
        Ok(None)
    }

    fn settle(&mut self, pointer: Value, span: Span) -> Result<Term> {
        let spot = self.spot(pointer)?;
        self.residents.insert(spot, Resident::Dynptr(span));
        Ok(if span.data == Value::NULL { errno(EINVAL) } else { Term::ZERO })
    }

    fn new_span(&mut self, call: &Call, kind: Dynptr) -> Result<Span> {
        // The flags come just before the dynptr.
        self.assume_zero(call, call.row.args.len() - 2)?;
        let (data, size) = match kind {
            Dynptr::Local => (call.given[0], self.word(call, 1)),
            Dynptr::Ringbuf => {
                let record = self.reserve(call, 1)?;
                self.inputs.script(call.row, record.map_or(errno(EINVAL), |_| Term::ZERO), None);
                (record.map_or(Value::NULL, Value::from), self.word(call, 1))
            }
            _ if call.row.args[0] == Arg::Context => (call.given[0], self.packet.length),
            _ => return Err(Stop::Dead),
        };
        Ok(Span { kind, data, size })
    }

    fn release_span(&mut self, spot: Spot, span: Span) -> Term {
        self.residents.retain(|&other, resident| match resident {
            Resident::Dynptr(copy) if span.data != Value::NULL => copy.data != span.data,
            _ => other != spot,
        });
        if let Some(record) = span.data.region {
            self.release(record);
        }
        Term::ZERO
    }

    fn use_span(&mut self, call: &Call, span: Span) -> Result<Value> {
        let is_packet = matches!(span.kind, Dynptr::Skb | Dynptr::Xdp);
        let is_read_only = is_packet && self.subject.hook.packet() != Some(Access::ReadWrite);
        let (size, writes, is_served) = match (call.row.ret, call.buffer) {
            (Ret::Slice { writable, may_copy }, _) => {
                let index = call.position(|arg| arg == Arg::RecordSize)?;
                (self.word(call, index), writable, may_copy || !is_packet)
            }
            (_, Some((buffer, access))) if Outcome::of(call.row) == Outcome::CopiesDynptr => {
                self.assume_zero(call, 4)?;
                (buffer.size, !access.writes(), true)
            }
            _ => return Err(Stop::Dead),
        };
        let offset = self.word(call, call.position(|arg| matches!(arg, Arg::Dynptr(_)))? + 1);
        let end = self.path.terms.wide(AluOp::Add, offset, size);
        let fits = self.path.terms.is(end, Cond::Le, span.size);
        let is_usable = span.data != Value::NULL && is_served && !(writes && is_read_only);
        let fits = is_usable && self.path.decide(fits, true)?;
        let data = if is_packet { self.packet.region.into() } else { span.data };
        let data = data.plus(&mut self.path.terms, offset);
        let Some((buffer, _)) = call.buffer.filter(|_| call.row.ret == Ret::Number) else {
            return Ok(if fits { data } else { Value::NULL });
        };
        let moves = call.row.moves_packet && span.kind == Dynptr::Skb;
        if fits {
            let theirs =
                self.place(data, size, if writes { Access::Write } else { Access::Read })?;
            let (from, to) = if writes { (buffer, theirs) } else { (theirs, buffer) };
            let source = self.snapshot(from)?;
            self.fill(to, source);
        }
        if moves {
            self.move_packet(if fits { Life::Gone } else { Life::Doubtful });
        }
        Ok(if fits { Term::ZERO } else { errno(if is_usable { E2BIG } else { EINVAL }) }.into())
    }

    fn start_count(&mut self, call: &Call, pointer: Value, size: u32) -> Result<Term> {
        if Outcome::of(call.row) != Outcome::StartsCount {
            return Err(Stop::Dead);
        }
        let [next, end] = [1, 2].map(|index| {
            let word = self.word(call, index);
            self.path.terms.unary(UnaryOp::SignExtend(Size::B4, Width::W64), word)
        });
        let rounds = self.path.terms.wide(AluOp::Sub, end, next);
        let is_allowed = self.path.terms.is(rounds, Cond::Le, Term::Const(Outcome::MAX_ROUNDS));
        self.path.assume(is_allowed)?;
        let spot = self.spot(pointer)?;
        self.residents.insert(spot, Resident::Count { size, next, end });
        self.held.insert(spot, self.path.at);
        Ok(Term::ZERO)
    }

    fn next_count(&mut self, pointer: Value) -> Result<Value> {
        let spot = self.spot(pointer)?;
        let Some(Resident::Count { next, end, .. }) = self.residents.get_mut(&spot) else {
            return Err(Stop::Dead);
        };
        let goes_on = self.path.terms.is(*next, Cond::SLt, *end);
        if !self.path.decide(goes_on, true)? {
            return Ok(Value::NULL);
        }
        let mut memory = Memory::default();
        memory.write(&mut self.path.terms, Term::ZERO, Size::B4, (*next).into());
        *next = self.path.terms.wide(AluOp::Add, *next, Term::ONE);
        Ok(self.add_region(Kind::Buffer { size: 4, writable: false }, memory).into())
    }
}
