//! Follows the paths of one ARM64 function, with the state of its frame at each instruction.

mod frame;
mod insn;
mod text;

use kopsc_elf::{Native, NativeFunction, Reloc, Target};

use self::frame::Frame;
use self::insn::{Action, BTI_C, Insn, PACIASP};
pub(crate) use self::text::check_text;
use crate::summary::Summary;
use crate::{Problem, Violation};

/// The name of the Large System Extensions in `/proc/cpuinfo`.
const LSE: &str = "atomics";

struct Walk<'a> {
    native: &'a Native,
    summary: Summary,
    /// The offsets in the text that are still to be visited, with the frame there.
    pending: Vec<(i64, Frame)>,
}

/// The text has passed [`check_text`].
pub(crate) fn check(native: &Native, function: &NativeFunction) -> Result<Summary, Violation> {
    let words = native.text[function.offset as usize..][..function.size as usize].as_chunks().0;
    let word = |index: usize| words.get(index).copied().map(u32::from_le_bytes);
    if function.entry_of.is_some() && !matches!(word(0), Some(BTI_C | PACIASP)) {
        return Err(Violation::new(function, 0, "is an entry without a landing pad"));
    }
    let start = i64::from(function.offset);
    let pending = vec![(start, Frame::default())];
    let mut walk = Walk { native, summary: Summary::default(), pending };
    let mut frames = vec![None; words.len()];
    while let Some((at, frame)) = walk.pending.pop() {
        let index = usize::try_from((at - start) / 4).unwrap_or(usize::MAX);
        let outcome = match word(index).map(|word| (word, frames[index].replace(frame))) {
            None => Err("is outside the function, yet can be reached"),
            Some((_, Some(seen))) if seen != frame => Err("is reached with two different frames"),
            Some((_, Some(_))) => Ok(()),
            Some((word, None)) => insn::decode(word).and_then(|insn| walk.visit(at, &insn, frame)),
        };
        outcome.map_err(|problem| Violation::new(function, (at - start) as u32, problem))?;
    }
    Ok(walk.summary)
}

fn reloc_at(native: &Native, offset: u32) -> Option<&Reloc> {
    let index = native.relocs.binary_search_by_key(&offset, |reloc| reloc.offset).ok()?;
    Some(&native.relocs[index])
}

impl Walk<'_> {
    fn visit(&mut self, at: i64, insn: &Insn, frame: Frame) -> Result<(), Problem> {
        let frame = frame.after(insn)?;
        self.summary.frame = self.summary.frame.max(frame.depth);
        self.summary.cpu_features.extend(insn.is_lse.then_some(LSE));
        let next = (at + 4, frame);
        match insn.action {
            Action::Return => {}
            Action::Jump(distance) => self.pending.push((at + distance, frame)),
            Action::Branch(distance) => self.pending.extend([next, (at + distance, frame)]),
            Action::Call(distance) => {
                self.call(at, distance, frame.depth)?;
                self.pending.push(next);
            }
            _ => self.pending.push(next),
        }
        Ok(())
    }

    fn call(&mut self, at: i64, distance: i64, depth: u32) -> Result<(), Problem> {
        let target = match reloc_at(self.native, at as u32) {
            Some(Reloc { target: Target::Import(_), .. }) => return Ok(()),
            Some(reloc) => reloc.addend,
            None => at + distance,
        };
        let callee = self.native.functions.binary_search_by_key(&target, |f| f.offset.into());
        self.summary.calls.push((callee.or(Err("calls into the middle of a function"))?, depth));
        Ok(())
    }
}
