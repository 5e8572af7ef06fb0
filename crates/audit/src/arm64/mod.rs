//! Follows the paths of one ARM64 function, with the state of its frame at each instruction.

mod arrivals;
mod frame;
mod insn;
mod lift;
mod operations;
mod text;

use kopsc_elf::{Native, NativeFunction, Reloc, Section, Target};
use kopsc_platform::Import;
use kopsc_platform::cancel::Pad;

pub(crate) use self::arrivals::arrivals;
use self::frame::Frame;
use self::insn::{Access, Action, BTI_C, FP, Insn, PACIASP, RECORD, SP};
pub(crate) use self::lift::{CONVENTION, lift, point};
pub(crate) use self::operations::operations;
pub(crate) use self::text::{check_text, cpu_offset_reads};
use crate::auditor::Auditor;
use crate::summary::{Site, SiteKind, Summary};
use crate::{Failure, NO_LANDING_PAD, OUTSIDE, Violation, holder};

/// The name of the Large System Extensions in `/proc/cpuinfo`.
const LSE: &str = "atomics";

struct Walk<'a, 'b> {
    auditor: &'a mut Auditor<'b>,
    function: &'a NativeFunction,
    summary: Summary,
    /// The offsets in the text that are still to be visited, with the frame there.
    pending: Vec<(i64, Frame)>,
}

/// The text has passed [`check_text`].
pub(crate) fn check(
    auditor: &mut Auditor,
    function: &NativeFunction,
) -> Result<Summary, Violation> {
    let text = &auditor.native.text;
    let words = text[function.offset as usize..][..function.size as usize].as_chunks().0;
    let word = |index: usize| words.get(index).copied().map(u32::from_le_bytes);
    if function.entry_of.is_some() && !matches!(word(0), Some(BTI_C | PACIASP)) {
        return Err(Violation::new(function, 0, NO_LANDING_PAD));
    }
    let start = i64::from(function.offset);
    let pending = vec![(start, Frame::default())];
    let mut walk = Walk { auditor, function, summary: Summary::default(), pending };
    let mut frames = vec![None; words.len()];
    while let Some((at, frame)) = walk.pending.pop() {
        let index = usize::try_from((at - start) / 4).unwrap_or(usize::MAX);
        let outcome = match word(index).map(|word| (word, frames[index].replace(frame))) {
            None => Err(OUTSIDE.into()),
            Some((_, Some(seen))) if seen != frame => {
                Err("is reached with two different frames".into())
            }
            Some((_, Some(_))) => Ok(()),
            Some((word, None)) => walk.visit(at, word, frame),
        };
        outcome.map_err(|failure| failure.at(function, (at - start) as u32))?;
    }
    Ok(walk.summary)
}

fn reloc_at(native: &Native, offset: u32) -> Option<&Reloc> {
    let index = native.relocs.binary_search_by_key(&offset, |reloc| reloc.offset).ok()?;
    Some(&native.relocs[index])
}

fn may_fault(access: Access) -> bool {
    let is_in_record = access.base == RECORD && access.offset.is_some();
    !(access.is_prefetch || is_in_record || matches!(access.base, SP | FP))
}

impl Walk<'_, '_> {
    fn visit(&mut self, at: i64, word: u32, before: Frame) -> Result<(), Failure> {
        let insn = insn::decode(word)?;
        let frame = before.after(&insn)?;
        self.summary.frame = self.summary.frame.max(frame.depth);
        self.auditor.cpu_features.extend(insn.is_lse.then_some(LSE));
        self.note_registers(&insn);
        let kind = self.kind(at, &insn)?;
        let (offset, depth) = (at as u32, before.depth);
        self.summary.sites.extend(kind.map(|kind| Site { offset, end: offset + 4, depth, kind }));
        let next = (at + 4, frame);
        match (insn.action, kind) {
            (_, Some(SiteKind::Exit(_) | SiteKind::Pad(Pad::Cancel(_)))) => {}
            (_, Some(SiteKind::Call(callee))) if !self.auditor.summary(callee).returns => {}
            (Action::Return, _) => self.summary.returns = true,
            (Action::Jump(distance), _) => self.pending.push((at + distance, frame)),
            (Action::Branch(distance), _) => self.pending.extend([next, (at + distance, frame)]),
            _ => self.pending.push(next),
        }
        Ok(())
    }

    fn note_registers(&mut self, insn: &Insn) {
        let stepped = match insn.action {
            Action::Access(access) => access.step.map(|_| access.base),
            _ => None,
        };
        for register in insn.results.into_iter().chain([stepped]).flatten() {
            self.summary.written |= 1 << register;
        }
        self.summary.reads_record |= insn.names_record;
    }

    fn kind(&mut self, at: i64, insn: &Insn) -> Result<Option<SiteKind>, Failure> {
        let native = self.auditor.native;
        let reloc = reloc_at(native, at as u32).map(|reloc| (reloc.target, reloc.addend));
        Ok(match (insn.action, reloc) {
            (_, Some((Target::Import(Import::Pad(pad)), _))) => Some(SiteKind::Pad(pad)),
            (Action::Call(_), Some((Target::Section(_), to))) => {
                Some(SiteKind::Call(self.auditor.callee(to)?))
            }
            (_, Some((Target::Section(Section::Text), place))) => {
                self.auditor.callback(place)?.map(SiteKind::Callback)
            }
            (Action::Call(distance), None) => {
                Some(SiteKind::Call(self.auditor.callee(at + distance)?))
            }
            (Action::Jump(distance), _) => holder(native, at + distance)
                .filter(|&index| native.functions[index].offset != self.function.offset)
                .map(|_| SiteKind::Exit((at + distance) as u32)),
            (Action::Access(access), None) if may_fault(access) => Some(SiteKind::Access),
            _ => None,
        })
    }
}
