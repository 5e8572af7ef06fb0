//! Reads the path to a fault for what the user needs to know: where the value at fault came from,
//! which check was too weak, and which branches lead there.

use std::collections::HashMap;

use kopsc_isa::{AluOp, Insn, Operand, Reg, Wide};
use kopsc_platform::{Arg, ProgramType};

use super::path::range_words;
use crate::engine::{Event, Glimpse};
use crate::finding::Cause;
use crate::state::Region;
use crate::subject::Subject;
use crate::{ErrorCode, Finding};

/// How many of the branches that lead to a fault are shown.
const MAX_BRANCHES: usize = 2;

/// Where a value comes from, by the indexes of events.
#[derive(Clone, Debug, Default)]
struct Roots {
    /// The loads and calls whose numbers went into it, latest first.
    numbers: Vec<usize>,
    /// What made it a pointer, or made a constant of it.
    maker: Option<usize>,
    /// Whether arithmetic has changed it, beyond cutting it to a size.
    is_computed: bool,
}

impl Roots {
    const MOST: usize = 4;

    fn with(&self, other: &Self) -> Self {
        let mut numbers = [&self.numbers[..], &other.numbers].concat();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        numbers.dedup();
        numbers.truncate(Self::MOST);
        Self { numbers, maker: self.maker.or(other.maker), is_computed: true }
    }

    fn meets(&self, other: &Self) -> bool {
        self.numbers.iter().any(|own| other.numbers.contains(own))
    }
}

struct Story<'a> {
    subject: &'a Subject<'a>,
    events: &'a [Event],
    /// The registers of the frame at fault.
    regs: [Roots; Reg::COUNT],
    /// Each branch's index, with the roots of its operands.
    branches: Vec<(usize, [Roots; 2])>,
}

pub(super) fn tell(subject: &Subject, events: &[Event], finding: &mut Finding) {
    let story = Story::read(subject, events);
    let roots = finding.subject.map(|reg| story.regs[reg.index()].clone()).unwrap_or_default();
    let is_of_value = matches!(
        finding.code,
        ErrorCode::ValueBounds | ErrorCode::StackBounds | ErrorCode::NotAPointer
    );
    if let Some(&root) = roots.numbers.last().filter(|_| is_of_value && finding.cause == Cause::Own)
    {
        finding.cause = Cause::Named(format!("the number from {}", events[root].at));
    }
    match finding.code {
        ErrorCode::ValueBounds | ErrorCode::StackBounds => {
            story.number(&roots, "the index", finding);
            story.size(finding);
        }
        ErrorCode::PacketBounds => {
            story.origin(&roots, "the offset", finding);
            story.size(finding);
        }
        ErrorCode::Argument | ErrorCode::ContextAccess | ErrorCode::KernelAccess => {
            story.number(&roots, "it", finding);
        }
        ErrorCode::ReturnValue => {
            story.number(&roots, "the result", finding);
            story.constant(&roots, "the result is set here", finding);
        }
        ErrorCode::NotAPointer => story.not_a_pointer(&roots, finding),
        ErrorCode::MaybeNull if finding.notes.is_empty() => story.null(&roots, finding),
        ErrorCode::Unset if story.is_parameter(finding) => {
            finding.cause = Cause::Named("the parameters".into());
            finding.help = Some("a program gets one argument, its context; take the others from that, as `BPF_PROG` and `BPF_KPROBE` do".into());
        }
        ErrorCode::Leak
        | ErrorCode::Unset
        | ErrorCode::NotHeld
        | ErrorCode::Stale
        | ErrorCode::Lock => {
            story.branches(finding);
        }
        _ => {}
    }
}

impl<'a> Story<'a> {
    fn read(subject: &'a Subject<'a>, events: &'a [Event]) -> Self {
        let mut frames = vec![<[Roots; Reg::COUNT]>::default(); subject.object.max_frames() + 1];
        let (mut slots, mut branches, mut last_depth) = (HashMap::new(), Vec::new(), 0);
        for (index, event) in events.iter().enumerate() {
            let depth = usize::from(event.depth);
            if depth > last_depth {
                frames[depth] = frames[last_depth].clone();
            } else if depth < last_depth {
                frames[depth][0] = frames[last_depth][0].clone();
            }
            last_depth = depth;
            let regs = &mut frames[depth];
            let of = |operand: Operand| {
                operand.reg().map(|reg| regs[reg.index()].clone()).unwrap_or_default()
            };
            let fresh = || match event.glimpses[0] {
                Some(Glimpse { region: None, ends: (lo, hi), .. }) if lo != hi => {
                    Roots { numbers: vec![index], ..Roots::default() }
                }
                _ => Roots { maker: Some(index), ..Roots::default() },
            };
            let (dst, roots) = match subject.code[event.at] {
                Insn::Alu {
                    op: AluOp::Lsh | AluOp::Rsh | AluOp::Arsh,
                    src: Operand::Imm(32),
                    ..
                }
                | Insn::Alu { op: AluOp::And, src: Operand::Imm(0xff | 0xffff), .. } => continue,
                Insn::Alu { dst, src, .. } => (dst, regs[dst.index()].with(&of(src))),
                Insn::Unary { dst, src, .. } => (dst, regs[src.index()].clone()),
                Insn::Set { dst, .. } => (dst, fresh()),
                Insn::Load { dst, .. } => (
                    dst,
                    event.slot.and_then(|slot| slots.get(&slot).cloned()).unwrap_or_else(fresh),
                ),
                Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::LoadPacket { .. } => {
                    (Reg::R0, fresh())
                }
                Insn::Store { src, .. } => {
                    slots.extend(event.slot.map(|slot| (slot, of(src))));
                    continue;
                }
                Insn::Branch { lhs, rhs, .. } => {
                    branches.push((index, [regs[lhs.index()].clone(), of(rhs)]));
                    continue;
                }
                _ => continue,
            };
            regs[dst.index()] = roots;
        }
        Self { subject, events, regs: std::mem::take(&mut frames[last_depth]), branches }
    }

    fn note(&self, index: usize, message: String, reg: Option<Reg>, finding: &mut Finding) {
        let at = self.events[index].at;
        let place = |at| self.subject.program.sources.source(at).map(|own| (own.line, own.column));
        let mut others = finding.notes.iter().map(|note| note.at).chain([finding.at]);
        if !others.any(|other| other == at || place(at).is_some() && place(other) == place(at)) {
            finding.add_note(at, message, reg);
        }
    }

    fn origin(&self, roots: &Roots, what: &str, finding: &mut Finding) {
        if let Some((&index, Some(glimpse))) =
            roots.numbers.first().map(|index| (index, self.events[*index].glimpses[0]))
        {
            let message =
                format!("{what} comes from this, which may be {}", range_words(glimpse.ends));
            self.note(index, message, None, finding);
        }
    }

    /// Where a number comes from, and the last check of it.
    fn number(&self, roots: &Roots, what: &str, finding: &mut Finding) {
        let checks = self.branches.iter().rev().flat_map(|(index, operands)| {
            let sides = operands.iter().zip(self.events[*index].glimpses);
            sides
                .filter(|side| side.0.meets(roots))
                .filter_map(|side| Some((*index, side.0, side.1?)))
        });
        let mut checks = checks
            .filter(|(index, _, glimpse)| self.events[*index].is_fork && glimpse.region.is_none());
        self.origin(roots, what, finding);
        if let Some((index, checked, glimpse)) = checks.next() {
            let message = match (checked.is_computed, checked.numbers.len()) {
                (false, _) => format!("this check lets through {}", range_words(glimpse.ends)),
                (true, 1) => "this check of it is not enough".into(),
                (true, _) => "this checks only a result, which may have wrapped around".into(),
            };
            self.note(index, message, Some(glimpse.reg), finding);
        }
    }

    /// A buffer's size follows it, and is as likely to be at fault.
    fn size(&self, finding: &mut Finding) {
        let is_call =
            matches!(self.subject.code[finding.at], Insn::CallHelper(_) | Insn::CallKernel(_));
        if let Some(reg) =
            finding.subject.filter(|_| is_call).and_then(|reg| Reg::ARGS.get(reg.index()))
        {
            self.number(&self.regs[reg.index()], "the size", finding);
        }
    }

    /// Whether the register at fault would hold a parameter of the entry, had it been given one.
    fn is_parameter(&self, finding: &Finding) -> bool {
        let index = Reg::ARGS.iter().position(|&reg| Some(reg) == finding.subject);
        let declared = self.subject.program.signature.as_ref().map(|own| own.params.len());
        let is_kept = |event: &Event| {
            finding.subject.is_some_and(|reg| !self.subject.code[event.at].writes().contains(reg))
        };
        let is_call = self.subject.row(&self.subject.code[finding.at], true).is_some();
        // With no prototype, a missing argument or a branch that skips a write is as likely.
        let is_evident = !is_call && !self.events.iter().any(|event| event.is_fork);
        index.is_some_and(|index| declared.map_or(is_evident, |declared| index < declared))
            && self.events.iter().all(is_kept)
    }

    fn constant(&self, roots: &Roots, message: &str, finding: &mut Finding) {
        let is_constant = |&index: &usize| {
            matches!(
                self.subject.code[self.events[index].at],
                Insn::Set { value: Wide::Const(_), .. }
            )
        };
        if let Some(index) =
            roots.maker.filter(|index| roots.numbers.is_empty() && is_constant(index))
        {
            // A compiler sets it ahead of the branch that chooses it, and gives it that line.
            let line =
                |event: &Event| self.subject.program.sources.source(event.at).map(|own| own.line);
            let own = line(&self.events[index]);
            let is_hoisted = own.is_some()
                && self.events[index..].iter().any(|later| later.is_fork && line(later) == own);
            let message = if is_hoisted {
                &message.replace("here", "where this branch leads")
            } else {
                message
            };
            self.note(index, message.into(), None, finding);
            if !is_hoisted {
                self.branches(finding);
            }
        }
    }

    fn null(&self, roots: &Roots, finding: &mut Finding) {
        let is_its =
            |operands: &[Roots; 2]| roots.maker.is_some() && operands[0].maker == roots.maker;
        let check =
            self.branches.iter().rev().find(|own| self.events[own.0].is_fork && is_its(&own.1));
        match check {
            Some(&(index, _)) => self.note(
                index,
                "this finds that it is NULL, and the program goes on".into(),
                None,
                finding,
            ),
            None => self.constant(roots, "it is set to NULL here", finding),
        }
        finding
            .help
            .get_or_insert_with(|| "return, or skip the access, where the pointer is NULL".into());
    }

    fn not_a_pointer(&self, roots: &Roots, finding: &mut Finding) {
        let Some(&index) = roots.numbers.last().filter(|_| finding.notes.is_empty()) else {
            return self.lost_pointer(roots, finding);
        };
        if roots.maker.is_some_and(|maker| {
            self.events[maker].glimpses[0].is_some_and(|own| own.region.is_some())
        }) {
            return self.lost_pointer(roots, finding);
        }
        self.note(
            index,
            "this gives a number, which nothing shows to be a valid address".into(),
            None,
            finding,
        );
        let hook = self.subject.hook;
        let insn = self.subject.code[finding.at];
        let index = Reg::ARGS.iter().position(|&reg| Some(reg) == finding.subject);
        let argument =
            self.subject.row(&insn, false).zip(index).and_then(|(row, at)| row.args.get(at));
        if matches!(argument, Some(Arg::Key | Arg::Value(_))) {
            finding.help.get_or_insert_with(|| "keys and values are passed by address: put this in a local variable, and pass `&variable`".into());
        }
        let can_probe = hook.is_tracing()
            || matches!(hook.program_type, ProgramType::Tracing | ProgramType::Lsm);
        finding.help.get_or_insert_with(|| match can_probe {
            true => "copy the memory with `BPF_CORE_READ`, `bpf_probe_read_kernel` or `bpf_probe_read_user`".into(),
            false => "a pointer that is kept in a map, a global or the packet comes back as a number: keep an offset or a key there instead".into(),
        });
    }

    /// The value began as a pointer or a constant.
    fn lost_pointer(&self, roots: &Roots, finding: &mut Finding) {
        let Some(maker) = roots.maker else { return };
        let region = self.events[maker].glimpses[0].and_then(|glimpse| glimpse.region);
        if region.is_none() {
            self.constant(roots, "it is set to a constant here", finding);
            finding.help.get_or_insert_with(|| {
                "give the pointer an address on every path that uses it".into()
            });
        } else if !matches!(region, Some(Region::Context | Region::Map(_))) {
            self.note(maker, "it starts as a pointer here".into(), None, finding);
            finding.help.get_or_insert_with(|| {
                "keep the pointer in 64 bits, and only add numbers to it or subtract them".into()
            });
        }
    }

    /// The last branches that could have gone another way.
    fn branches(&self, finding: &mut Finding) {
        let last = |at| self.events.iter().rposition(|event| event.at == at);
        let start = last(finding.at).unwrap_or(0);
        // Checks of pointers before a resource is locked or lost only let the program get there.
        let cause = finding.notes.first().filter(|_| finding.code != ErrorCode::Leak);
        let cause = cause.and_then(|note| last(note.at)).unwrap_or(0);
        let matters = |&index: &usize| {
            let Event { is_fork, glimpses: [first, _], .. } = self.events[index];
            is_fork
                && index > start
                && (index > cause || first.is_some_and(|own| own.region.is_none()))
        };
        for index in self.branches.iter().rev().map(|own| own.0).filter(matters).take(MAX_BRANCHES)
        {
            let message = match self.events[index].glimpses[0] {
                Some(Glimpse { region: None, ends, .. }) => {
                    format!("on the path where this is {}", range_words(ends))
                }
                Some(Glimpse { region: Some(Region::Packet), .. }) | None => {
                    "on a path through this branch".into()
                }
                Some(_) => "on the path where this is not NULL".into(),
            };
            self.note(index, message, self.events[index].glimpses[0].map(|own| own.reg), finding);
        }
    }
}
