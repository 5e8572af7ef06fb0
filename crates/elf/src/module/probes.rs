//! Where the source lines of x86-64 code can be probed without a trap.

use serde::{Deserialize, Serialize};

/// What `--probe-pads` records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbePoints {
    /// The source files.
    pub paths: Vec<String>,
    /// Each line that has bytecode which can be reached, by path and number.
    pub lines: Vec<ProbeLine>,
    /// By ascending offset.
    pub points: Vec<ProbePoint>,
}

/// A source line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeLine {
    /// The index of its file in [`ProbePoints::paths`].
    pub path: usize,
    /// Its number, from 1.
    pub line: u32,
    /// Its text, or "" if that is unknown.
    pub text: String,
}

/// Five bytes that a probe may replace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbePoint {
    /// Their offset in the text.
    pub offset: u32,
    /// What they are.
    pub kind: PointKind,
    /// The lines that it counts, as indices in [`ProbePoints::lines`].
    pub lines: Vec<usize>,
}

/// What lies at a [`ProbePoint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PointKind {
    /// Instructions over which the kernel makes a kprobe a jump.
    Window,
    /// A window that is long enough only with idle prefixes.
    Widened,
    /// [`ProbePoint::PAD`], which becomes a call.
    Pad,
}

impl ProbePoint {
    /// The only no-operation that the kernel turns into a call.
    pub const PAD: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
}

impl ProbePoints {
    /// Whether each index names something, and the points ascend and lie apart.
    pub(super) fn is_closed(&self) -> bool {
        let end = |point: &ProbePoint| u64::from(point.offset) + ProbePoint::PAD.len() as u64;
        self.lines.iter().all(|line| line.path < self.paths.len())
            && self.points.iter().flat_map(|it| &it.lines).all(|&line| line < self.lines.len())
            && self.points.is_sorted_by(|a, b| end(a) <= b.offset.into())
    }
}
