//! The 512 bytes of one frame. Bytes that no cell covers may hold anything.

use std::ops::Range;
use std::rc::Rc;

use kopsc_isa::{AluOp, Width};

use super::Value;
use crate::FrameBytes;
use crate::domain::{Bits, Scalar};

/// One to eight bytes that hold `value`, zero-extended. Only eight can hold a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell {
    pub offset: i32,
    pub size: i32,
    pub value: Value,
}

impl Cell {
    fn end(&self) -> i32 {
        self.offset + self.size
    }

    /// Its bytes that lie in `bytes`, of which there must be some.
    fn slice(&self, bytes: &Range<i32>) -> Self {
        let (offset, end) = (self.offset.max(bytes.start), self.end().min(bytes.end));
        if (offset, end) == (self.offset, self.end()) {
            return *self;
        }
        let (skipped, size) = ((offset - self.offset) as u64 * 8, end - offset);
        let apply = |op, a: &Scalar, b| Scalar::alu(op, Width::W64, a, &Scalar::constant(b));
        let shifted = apply(AluOp::Rsh, &self.value.bits().scalar, skipped);
        Self { offset, size, value: apply(AluOp::And, &shifted, (1 << (size * 8)) - 1).into() }
    }
}

/// Offsets count from `r10`, so they are negative.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stack {
    /// Ascending and disjoint. States share them until one writes.
    cells: Rc<Vec<Cell>>,
    /// The bytes that every path has written.
    pub written: FrameBytes,
}

impl Stack {
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    fn overlapping(&self, bytes: &Range<i32>) -> Range<usize> {
        let first = self.cells.partition_point(|cell| cell.end() <= bytes.start);
        first..first + self.cells[first..].partition_point(|cell| cell.offset < bytes.end)
    }

    /// The value of the cell that covers exactly these bytes, if there is one.
    pub fn whole(&self, bytes: Range<i32>) -> Option<&Value> {
        match &self.cells[self.overlapping(&bytes)] {
            [cell] if (cell.offset..cell.end()) == bytes => Some(&cell.value),
            _ => None,
        }
    }

    /// Whether nothing is known of these bytes.
    pub fn is_blank(&self, bytes: Range<i32>) -> bool {
        self.overlapping(&bytes).is_empty()
    }

    /// The value of one to eight bytes.
    pub fn read(&self, bytes: Range<i32>) -> Value {
        let mut bits = Scalar::of_bytes(bytes.len() as u32).bits();
        for cell in &self.cells[self.overlapping(&bytes)] {
            let part = cell.slice(&bytes);
            if (part.offset..part.end()) == bytes {
                return part.value;
            }
            let shift = (part.offset - bytes.start) * 8;
            let elsewhere = !(((1 << (part.size * 8)) - 1) << shift);
            let placed = part.value.bits().scalar.bits().permute(|bits| bits << shift);
            bits = bits.and(Bits::constant(elsewhere)).or(placed);
        }
        Scalar::of_bits(bits).into()
    }

    /// Stores a value that fits in the bytes.
    pub fn write(&mut self, bytes: Range<i32>, value: Value) {
        self.written.insert(bytes.clone());
        self.remember(bytes, value);
    }

    /// Notes a value that the bytes already hold.
    pub fn remember(&mut self, bytes: Range<i32>, value: Value) {
        self.replace(&bytes, Some(Cell { offset: bytes.start, size: bytes.len() as i32, value }));
    }

    /// Any of these bytes may have changed.
    pub fn forget(&mut self, bytes: Range<i32>) {
        if !bytes.is_empty() && !self.is_blank(bytes.clone()) {
            self.replace(&bytes, None);
        }
    }

    fn replace(&mut self, bytes: &Range<i32>, with: Option<Cell>) {
        let hit = self.overlapping(bytes);
        let old = &self.cells[hit.clone()];
        let before = old.first().filter(|cell| cell.offset < bytes.start);
        let after = old.last().filter(|cell| cell.end() > bytes.end);
        let before = before.map(|cell| cell.slice(&(i32::MIN..bytes.start)));
        let after = after.map(|cell| cell.slice(&(bytes.end..0)));
        Rc::make_mut(&mut self.cells).splice(hit, before.into_iter().chain(with).chain(after));
    }

    pub fn retain(&mut self, keep: impl Fn(&Cell) -> bool) {
        if !self.cells.iter().all(&keep) {
            Rc::make_mut(&mut self.cells).retain(keep);
        }
    }

    /// The values, to change, unless none is `wanted`: then the cells stay shared.
    pub fn values_mut(
        &mut self,
        wanted: impl Fn(&Value) -> bool,
    ) -> impl Iterator<Item = &mut Value> {
        let is_needed = self.cells.iter().any(|cell| wanted(&cell.value));
        let cells = is_needed.then(|| Rc::make_mut(&mut self.cells));
        cells.into_iter().flatten().map(|cell| &mut cell.value)
    }

    /// Whether every pointer in either stack has its like in the other.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_matched = |own: &Self, other: &Self| {
            let mut pointers = own.cells.iter().filter(|cell| cell.value.pointer().is_some());
            pointers.all(|cell| cell.value.is_like(&other.read(cell.offset..cell.end())))
        };
        Rc::ptr_eq(&self.cells, &other.cells) || is_matched(self, other) && is_matched(other, self)
    }

    /// The parts of both stacks that cover the same bytes, in pairs.
    pub fn common<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Cell, Cell)> + 'a {
        self.cells.iter().flat_map(|own| {
            let bytes = own.offset..own.end();
            other.cells[other.overlapping(&bytes)].iter().map(move |theirs| {
                (own.slice(&(theirs.offset..theirs.end())), theirs.slice(&bytes))
            })
        })
    }

    /// Merges two stacks, given a way to merge two values.
    pub fn join(&self, other: &Self, mut join: impl FnMut(&Value, &Value) -> Value) -> Self {
        let cells = self.common(other).map(|(a, b)| Cell { value: join(&a.value, &b.value), ..a });
        let cells: Vec<Cell> = cells.collect();
        let cells = if cells == *self.cells { self.cells.clone() } else { Rc::new(cells) };
        Self { cells, written: self.written.intersection(&other.written) }
    }
}
