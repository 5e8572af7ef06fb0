//! The tables by which an x86-64 kernel takes backtraces.

use kopsc_platform::Arch;
use object::SectionKind;
use object::write::SectionId;

use super::x86::distances;
use crate::write::Writer;
use crate::{Frame, Native};

/// `ORC_REG_PREV_SP`, `ORC_REG_SP` and `ORC_TYPE_CALL`.
const CALLERS_STACK: u8 = 1;
const OWN_STACK: u8 = 5;
const CALL: u8 = 2;
const RETURN_ADDRESS: u32 = 8;

/// A `struct orc_entry`. One of zeros ends a backtrace, and marks it as unreliable.
fn entry(frame: Frame) -> Option<[u8; 6]> {
    let below_caller = |depth: u32| i16::try_from(depth.checked_add(RETURN_ADDRESS)?).ok();
    let (rbp_base, rbp_offset) = match frame.saved_rbp {
        Some(depth) => (CALLERS_STACK, -below_caller(depth)?),
        None => (0, 0),
    };
    let ([a, b], [c, d]) = (below_caller(frame.depth)?.to_le_bytes(), rbp_offset.to_le_bytes());
    Some([a, b, c, d, OWN_STACK | rbp_base << 4, CALL])
}

/// `leaves` are the other sections of code, with their sizes. They never move the stack pointer.
pub(super) fn write(writer: &mut Writer, native: &Native, leaves: &[(SectionId, usize)]) {
    if native.arch != Arch::X86_64 {
        return;
    }
    let text = writer.text;
    let mut runs =
        Vec::from_iter(native.frames.iter().map(|it| ((text, it.offset.into()), it.frame)));
    runs.push(((text, native.text.len() as u64), None));
    for &(section, size) in leaves {
        runs.extend([((section, 0), Some(Frame::default())), ((section, size as u64), None)]);
    }
    let (places, frames): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let entries = frames.into_iter().flat_map(|frame| frame.and_then(entry).unwrap_or_default());
    writer.section(".orc_unwind", SectionKind::ReadOnlyData, &Vec::from_iter(entries), 2);
    distances(writer, ".orc_unwind_ip", SectionKind::ReadOnlyData, &places);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_count_from_the_callers_stack_pointer() {
        assert_eq!(entry(Frame::default()), Some([8, 0, 0, 0, 0x05, 2]));
        let saved = Frame { depth: 0x100, saved_rbp: Some(8) };
        assert_eq!(entry(saved), Some([8, 1, 0xf0, 0xff, 0x15, 2]));
        assert_eq!(entry(Frame { depth: 0x7ff8, saved_rbp: None }), None);
    }
}
