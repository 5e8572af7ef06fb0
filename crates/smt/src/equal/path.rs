//! The state of both sides on one path.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use kopsc_isa::Size;

use super::memory::{Address, Byte, Kind, Memory, Slots};
use crate::circuit::{Bit, Known, Word};

/// A private byte of a frame.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub bits: Byte,
    /// Its place in the value that was stored, which only guides the guesses at a loop's head.
    pub place: u8,
}

#[derive(Clone)]
pub(super) struct Side {
    /// A step of the source, or an offset in the text.
    pub at: usize,
    pub registers: Vec<Word>,
    /// By their offsets from `r10`, or from the first stack pointer. Others may hold anything.
    pub frame: BTreeMap<i64, Cell>,
    pub memory: Memory,
}

/// What the bytecode has touched since the last call or cut.
#[derive(Clone, Default)]
pub(super) struct Touched {
    /// These are there.
    pub bytes: HashMap<Address, Kind>,
    /// The address of each access, in order.
    pub starts: Vec<(Word, i32)>,
    /// These loads may fault.
    pub probes: HashSet<(Address, Size)>,
    /// The addresses in the heap that the machine must load from too.
    pub owed: Vec<Word>,
    /// Those that it has loaded from.
    pub loaded: Vec<Word>,
    /// The slots as they were before each instruction that changes them.
    pub held: Vec<Slots>,
}

/// Stands for each pair of states that some values of the variables give, if those keep the
/// assumptions.
#[derive(Clone)]
pub(super) struct Path {
    /// The circuit has these while the path is followed.
    pub known: Known,
    pub bytecode: Side,
    pub machine: Side,
    pub flags: Option<[Bit; 4]>,
    pub touched: Touched,
    /// Whether the bytecode has made a step since the last cut.
    pub has_moved: bool,
    /// Whether the machine has given up the part of its frame that holds the shared bytes.
    pub has_left: bool,
}
