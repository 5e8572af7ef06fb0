//! Makes room for probes that need no trap, in the finished bodies of either back end.
//!
//! The instructions of a *stretch*, a basic block that is cut after each call, all run equally often.
//! So one point serves all the lines that start there. Where the kernel can make a kprobe a jump, the
//! point costs no instruction. Any other is a no-op of five bytes.

mod decode;
mod lines;
mod rewrite;
mod stretch;
#[cfg(test)]
mod tests;
mod window;

use std::collections::HashSet;

use iced_x86::Code;
use kopsc_elf::{Native, NativeFunction, PointKind, ProbePoint};
use kopsc_isa::InsnId;

use self::decode::{Op, decode};

/// What is known of the functions besides their code.
pub trait Sources {
    /// A number for the source line of an instruction of the function's program.
    fn line(&self, function: &NativeFunction, at: InsnId) -> Option<usize>;
    /// Whether a kprobe may lie in the function, and would see its runs.
    fn takes_kprobes(&self, function: &NativeFunction) -> bool;
}

/// The code cannot be moved. This is a bug in kopsc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Immovable {
    /// The offset of an instruction that does not decode, or whose target is no instruction or is
    /// out of reach.
    pub offset: u32,
}

/// Gives every line that has code its points, and returns them by ascending offset. The code is yet
/// to be sealed and audited.
pub fn add_probe_points(
    native: &mut Native,
    sources: &impl Sources,
) -> Result<Vec<ProbePoint>, Immovable> {
    let functions = native.functions.iter().map(|function| decode(native, function, sources));
    let mut functions = functions.collect::<Result<Vec<_>, _>>()?;
    let targets: HashSet<u32> = functions.iter().flatten().filter_map(|op| op.target).collect();
    let mut points = Vec::new();
    for (function, ops) in native.functions.iter().zip(&mut functions) {
        // The kernel optimises no kprobe in a function that has an exception entry.
        let has_windows =
            sources.takes_kprobes(function) && ops.iter().all(|op| op.fixup.is_none());
        let stretches = stretch::cut(ops);
        for (stretch, lines) in stretches.iter().zip(lines::starts(&stretches, ops)) {
            if !lines.is_empty() {
                let (op, kind) = make_point(&mut ops[stretch.ops.clone()], has_windows, &targets);
                points.push(ProbePoint { offset: op, kind, lines });
            }
        }
    }
    let moved = rewrite::rewrite(native, functions)?;
    points.iter_mut().for_each(|point| point.offset = moved(point.offset));
    Ok(points)
}

/// Returns the old offset of the instruction at which the point is.
fn make_point(ops: &mut [Op], has_windows: bool, targets: &HashSet<u32>) -> (u32, PointKind) {
    // A landing pad must stay first.
    let skipped = usize::from(ops.len() > 1 && ops[0].insn.code() == Code::Endbr64);
    let ops = &mut ops[skipped..];
    has_windows.then(|| window::open(ops, targets)).flatten().unwrap_or_else(|| {
        ops[0].has_pad = true;
        (ops[0].offset(), PointKind::Pad)
    })
}
