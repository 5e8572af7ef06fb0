//! Follows x86-64 pads through the frames that they drop, on every chain of calls from one gate.
//!
//! A path knows whose frame is on top of the stack, how deep it is, and the calls of that function
//! whose return address may lie under it. Those are a range of the calls in the order of their
//! addresses, which a comparison of the return address with a place in the text cuts in two.
//! Dropping the return address goes on in the frame of each caller that is left. By then the point
//! must be set, and it stays so.

use std::collections::HashMap;

use iced_x86::{Code, ConditionCode, Instruction, OpKind, Register};
use kopsc_platform::cancel::Cause;

use super::insn::{self, Transfer};
use super::{CONVENTION, RETURN_ADDRESS};
use crate::auditor::{Auditor, Role};
use crate::sealed::point::{self, WRONG_POINT};
use crate::sealed::{Arrival, Escape, pad_function};
use crate::summary::Site;
use crate::{Problem, Violation};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    at: i64,
    function: usize,
    depth: u32,
    /// The start and the end of the range.
    calls: (usize, usize),
    known: Known,
    point: Carried,
}

/// What the point's register holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Carried {
    /// It has yet to be set for the site at this offset.
    Due(u32),
    /// The return address of a poll tells the site. This is the code so far, or 0.
    Polled(u32),
    Right,
}

/// What the last instruction has left.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Known {
    Nothing,
    /// The register has the address of this place.
    Place(Register, i64),
    /// The flags are those of comparing the return address with this place.
    Comparison(i64),
}

struct Descent<'a, 'b> {
    auditor: &'a mut Auditor<'b>,
    gate: usize,
    /// The calls of each function, with their callers, by ascending offset.
    calls: HashMap<usize, Vec<(usize, Site)>>,
    pending: Vec<Path>,
    arrivals: Vec<Arrival>,
}

/// Where the `escapes` of the `functions` behind a gate get to its frame. `entry` is its call of the
/// first of those.
pub(crate) fn descend(
    auditor: &mut Auditor,
    (gate, entry): (usize, Site),
    functions: &[usize],
    escapes: &[Escape],
) -> Result<Vec<Arrival>, Violation> {
    let mut calls = HashMap::from([(functions[0], vec![(gate, entry)])]);
    for &caller in functions {
        for (callee, site) in auditor.summary(caller).calls() {
            calls.entry(callee).or_default().push((caller, site));
        }
    }
    calls.values_mut().for_each(|calls| calls.sort_by_key(|call| call.1.end));
    let mut descent = Descent { auditor, gate, calls, pending: Vec::new(), arrivals: Vec::new() };
    for escape in escapes {
        let is_poll = descent.auditor.role(escape.function) == Role::Poll;
        let point = if is_poll { Carried::Polled(0) } else { Carried::Due(escape.site.offset) };
        descent.enter(escape.to.into(), escape.function, escape.site.depth, point);
    }
    // A path that is taken from `pending` has a lower frame or fewer calls than the one that left
    // it there. So a loop shows as one path that meets itself.
    let mut seen = HashMap::new();
    for number in 0.. {
        let Some(first) = descent.pending.pop() else { break };
        let mut next = Some(first);
        while let Some(path) = next {
            let outcome = match seen.insert(path, number) {
                Some(earlier) if earlier == number => Err("unwinds without end"),
                Some(_) => Ok(None),
                None => descent.step(path),
            };
            let native = descent.auditor.native;
            next = outcome.map_err(|problem| Violation::at(native, path.at as u32, problem))?;
        }
    }
    Ok(descent.arrivals)
}

impl Descent<'_, '_> {
    fn enter(&mut self, at: i64, function: usize, depth: u32, point: Carried) {
        let calls = (0, self.calls[&function].len());
        self.pending.push(Path { at, function, depth, calls, known: Known::Nothing, point });
    }

    fn step(&mut self, path: Path) -> Result<Option<Path>, Problem> {
        let native = self.auditor.native;
        let holder = pad_function(self.auditor, self.gate, path.at)?;
        if self.auditor.role(holder) != Role::Ordinary {
            return Err("is reached before the frames behind its gate are dropped");
        }
        let insn = insn::decode(self.auditor, &native.functions[holder], path.at as u32)?;
        let next = Path { at: insn.next_ip() as i64, known: Known::Nothing, ..path };
        let first = insn.op0_register();
        let is_free = first.is_gpr()
            && first.full_register() != Register::RSP
            && first.number() != CONVENTION.point
            && CONVENTION.saved >> first.number() & 1 == 0;
        let known = match (insn::transfer(native, &insn)?, insn.code(), path.known) {
            (Transfer::Jump(at), ..) => return Ok(Some(Path { at, ..next })),
            (Transfer::Branch(at), _, Known::Comparison(place)) => {
                return self.branch(insn.condition_code(), place, Path { at, ..next }, next);
            }
            (_, Code::Add_rm64_imm8 | Code::Add_rm64_imm32, _) if first == Register::RSP => {
                return self.drop_bytes(next, insn.immediate(1) as i64);
            }
            (_, Code::Mov_r32_imm32, _) if first.number() == CONVENTION.point => {
                let point = match (path.point, insn.immediate32()) {
                    (Carried::Due(site), code) => {
                        point::check(native, site, Cause::Fault, code).map(|()| Carried::Right)?
                    }
                    (Carried::Polled(_), code) => Carried::Polled(code),
                    (Carried::Right, _) => return Err(WRONG_POINT),
                };
                return Ok(Some(Path { point, ..next }));
            }
            (_, Code::Lea_r64_m, _) if is_free => insn::code_address(native, &insn)
                .map_or(Known::Nothing, |place| Known::Place(first, place)),
            (_, Code::Cmp_rm64_r64, Known::Place(register, place))
                if path.depth == 0 && is_top(&insn) && insn.op1_register() == register =>
            {
                Known::Comparison(place)
            }
            _ => return Err("is no part of dropping a frame"),
        };
        Ok(Some(Path { known, ..next }))
    }

    fn branch(
        &mut self,
        condition: ConditionCode,
        place: i64,
        taken: Path,
        other: Path,
    ) -> Result<Option<Path>, Problem> {
        let (mut low, mut high) = match condition {
            ConditionCode::be => (taken, other),
            ConditionCode::a => (other, taken),
            _ => return Err("is no part of dropping a frame"),
        };
        let (start, end) = taken.calls;
        let calls = &self.calls[&taken.function][start..end];
        let cut = start + calls.partition_point(|call| i64::from(call.1.end) <= place);
        (low.calls.1, high.calls.0) = (cut, cut);
        if cut == start || cut == end {
            return Ok(Some(if cut == start { high } else { low }));
        }
        self.pending.extend([low, high]);
        Ok(None)
    }

    fn drop_bytes(&mut self, path: Path, bytes: i64) -> Result<Option<Path>, Problem> {
        const UNBALANCED: Problem = "drops other than the frames that are there";
        let bytes = u32::try_from(bytes).or(Err(UNBALANCED))?;
        if let Some(depth) = path.depth.checked_sub(bytes) {
            return Ok(Some(Path { depth, ..path }));
        }
        let beyond = (bytes - path.depth).checked_sub(RETURN_ADDRESS).ok_or(UNBALANCED)?;
        for index in path.calls.0..path.calls.1 {
            let (caller, site) = self.calls[&path.function][index];
            let depth = site.depth.checked_sub(beyond).ok_or(UNBALANCED)?;
            match path.point {
                Carried::Due(_) => return Err(WRONG_POINT),
                Carried::Polled(code) => {
                    point::check(self.auditor.native, site.offset, Cause::Time, code)?;
                }
                Carried::Right => {}
            }
            self.auditor.descended.push(super::Descended { at: path.at, call: site.offset, depth });
            match caller == self.gate {
                true => self.arrivals.push(Arrival { at: path.at, depth: Some(depth) }),
                false => self.enter(path.at, caller, depth, Carried::Right),
            }
        }
        Ok(None)
    }
}

/// Whether its first operand is the word on top of the stack.
fn is_top(insn: &Instruction) -> bool {
    let parts = (insn.segment_prefix(), insn.memory_base(), insn.memory_index());
    insn.op0_kind() == OpKind::Memory
        && parts == (Register::None, Register::RSP, Register::None)
        && insn.memory_displacement64() == 0
}
