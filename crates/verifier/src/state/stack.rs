//! The 512 bytes of one frame. Bytes that no cell covers may hold anything.

use std::ops::Range;
use std::rc::Rc;

use kopsc_isa::{AluOp, Width};

use super::{Pointer, Region, Resident, Value};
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

    /// How far the bits of `part`, which lies inside it, are from its lowest.
    fn shift_of(&self, part: Range<i32>, big_endian: bool) -> u64 {
        8 * if big_endian { self.end() - part.end } else { part.start - self.offset } as u64
    }

    /// Its bytes that lie in `bytes`, of which there must be some.
    fn slice(&self, bytes: &Range<i32>, big_endian: bool) -> Self {
        let (offset, end) = (self.offset.max(bytes.start), self.end().min(bytes.end));
        if (offset, end) == (self.offset, self.end()) {
            return *self;
        }
        let (skipped, size) = (self.shift_of(offset..end, big_endian), end - offset);
        let apply = |op, a: &Scalar, b| Scalar::alu(op, Width::W64, a, &Scalar::constant(b));
        let shifted = apply(AluOp::Rsh, &self.value.bits().scalar, skipped);
        Self { offset, size, value: apply(AluOp::And, &shifted, (1 << (size * 8)) - 1).into() }
    }
}

/// Offsets count from `r10`, so they are negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stack {
    /// Ascending and disjoint. States share them until one writes.
    cells: Rc<Vec<Cell>>,
    /// The bytes that every path has written.
    pub written: FrameBytes,
    big_endian: bool,
    /// Whether a cell has ever held a [`Resident`].
    has_residents: bool,
}

impl Stack {
    pub fn new(big_endian: bool) -> Self {
        Self {
            cells: Rc::default(),
            written: FrameBytes::default(),
            big_endian,
            has_residents: false,
        }
    }

    /// Puts something of the kernel's in whole words, from `start` on. `marker` has its region.
    pub fn house(&mut self, start: i32, size: u32, marker: Pointer) {
        self.has_residents = true;
        for offset in (0..size as i32).step_by(8) {
            let word = Pointer { offset: super::Number::constant(offset as u64), ..marker };
            self.write(start + offset..start + offset + 8, Value::Pointer(word));
        }
    }

    /// The words of residents that overlap these bytes.
    pub fn residents(&self, bytes: Range<i32>) -> impl Iterator<Item = (Resident, &Pointer)> {
        let is_possible = self.has_residents && !bytes.is_empty();
        let cells = if is_possible { &self.cells[self.overlapping(&bytes)] } else { &[] };
        cells.iter().filter_map(|cell| match cell.value.pointer()? {
            word @ Pointer { region: Region::Resident(resident), .. } => Some((*resident, word)),
            _ => None,
        })
    }

    /// The resident that fills exactly `size` bytes from `start` on, which is a multiple of 8.
    pub fn resident(&self, start: i32, size: u32) -> Option<(Resident, Pointer)> {
        let (resident, first) = self.residents(start..start + 8).next()?;
        let words = self.residents(start..start + size as i32).zip((0..).step_by(8));
        let fitting = words.filter(|((_, word), offset)| {
            word.same_base(first) && word.offset.scalar.as_constant() == Some(*offset)
        });
        (fitting.count() * 8 == size as usize).then_some((resident, *first))
    }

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
        let whole = Cell { offset: bytes.start, size: bytes.len() as i32, value: Value::Unset };
        for cell in &self.cells[self.overlapping(&bytes)] {
            let part = cell.slice(&bytes, self.big_endian);
            if (part.offset..part.end()) == bytes {
                return part.value;
            }
            let shift = whole.shift_of(part.offset..part.end(), self.big_endian);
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
        let before = before.map(|cell| cell.slice(&(i32::MIN..bytes.start), self.big_endian));
        let after = after.map(|cell| cell.slice(&(bytes.end..0), self.big_endian));
        Rc::make_mut(&mut self.cells).splice(hit, before.into_iter().chain(with).chain(after));
    }

    pub fn retain(&mut self, keep: impl Fn(&Cell) -> bool) {
        let is_resident = |cell: &Cell| {
            matches!(cell.value, Value::Pointer(Pointer { region: Region::Resident(_), .. }))
        };
        let keep = |cell: &Cell| keep(cell) || is_resident(cell);
        if !self.cells.iter().all(keep) {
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
        self.cells.iter().flat_map(move |own| {
            let bytes = own.offset..own.end();
            other.cells[other.overlapping(&bytes)].iter().map(move |theirs| {
                let order = self.big_endian;
                (own.slice(&(theirs.offset..theirs.end()), order), theirs.slice(&bytes, order))
            })
        })
    }

    /// Merges two stacks, given a way to merge two values.
    pub fn join(&self, other: &Self, mut join: impl FnMut(&Value, &Value) -> Value) -> Self {
        let cells = self.common(other).map(|(a, b)| Cell { value: join(&a.value, &b.value), ..a });
        let cells: Vec<Cell> = cells.collect();
        let cells = if cells == *self.cells { self.cells.clone() } else { Rc::new(cells) };
        Self {
            cells,
            written: self.written.intersection(&other.written),
            big_endian: self.big_endian,
            has_residents: self.has_residents || other.has_residents,
        }
    }
}
