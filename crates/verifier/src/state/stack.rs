//! The 512 bytes of one frame. Bytes that no cell covers may hold anything.

use std::ops::Range;
use std::rc::Rc;

use kopsc_isa::{AluOp, Live, Width};

use super::{Pointer, Region, Resident, Value};
use crate::FrameBytes;
use crate::domain::{Bits, Scalar};

/// One to eight bytes that hold `value`, zero-extended. Only eight can hold a pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cell {
    pub offset: i32,
    pub size: i32,
    /// Shared, so that copying a stack copies little.
    pub value: Rc<Value>,
}

impl Cell {
    fn end(&self) -> i32 {
        self.offset + self.size
    }

    fn bytes(&self) -> Range<i32> {
        self.offset..self.end()
    }

    /// Its bytes that lie in `bytes`, of which there must be some.
    fn slice(&self, bytes: &Range<i32>, big_endian: bool) -> Self {
        let (offset, end) = (self.offset.max(bytes.start), self.end().min(bytes.end));
        if (offset, end) == (self.offset, self.end()) {
            return self.clone();
        }
        let (skipped, size) = (shift_of(offset..end, self.bytes(), big_endian), end - offset);
        let apply = |op, a: &Scalar, b| Scalar::alu(op, Width::W64, a, &Scalar::constant(b));
        let shifted = apply(AluOp::Rsh, &self.value.bits().scalar, skipped);
        Self {
            offset,
            size,
            value: Rc::new(apply(AluOp::And, &shifted, (1 << (size * 8)) - 1).into()),
        }
    }
}

/// How far the bits of `part` are from the lowest of `whole`, in which it lies.
fn shift_of(part: Range<i32>, whole: Range<i32>, big_endian: bool) -> u64 {
    8 * if big_endian { whole.end - part.end } else { part.start - whole.start } as u64
}

/// Offsets count from `r10`, so they are negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stack {
    /// Ascending and disjoint. States share them until one writes.
    cells: Rc<Vec<Cell>>,
    /// The bytes that every path has written.
    pub written: FrameBytes,
    /// The bytes that may hold parts of a kernel address, whatever their cells say. It is empty in
    /// an object with no heap.
    pub tainted: FrameBytes,
    big_endian: bool,
    /// Whether a cell has ever held a [`Resident`].
    has_residents: bool,
}

impl Stack {
    pub fn new(big_endian: bool) -> Self {
        Self {
            cells: Rc::default(),
            written: FrameBytes::default(),
            tainted: FrameBytes::default(),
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
        first..first + self.cells[first..].iter().take_while(|cell| cell.offset < bytes.end).count()
    }

    /// The value of the cell that covers exactly these bytes, if there is one.
    pub fn whole(&self, bytes: Range<i32>) -> Option<&Value> {
        match &self.cells[self.overlapping(&bytes)] {
            [cell] if (cell.offset..cell.end()) == bytes => Some(&cell.value),
            _ => None,
        }
    }

    /// The bytes of the number of which these are the low ones, if they are not all of it.
    pub fn with_low_part(&self, bytes: Range<i32>) -> Option<Range<i32>> {
        let [cell] = &self.cells[self.overlapping(&bytes)] else { return None };
        let is_part = cell.size as usize > bytes.len()
            && cell.offset <= bytes.start
            && bytes.end <= cell.end();
        let is_low = is_part && shift_of(bytes, cell.bytes(), self.big_endian) == 0;
        (is_low && matches!(*cell.value, Value::Number(_))).then(|| cell.bytes())
    }

    /// Whether nothing is known of these bytes.
    pub fn is_blank(&self, bytes: Range<i32>) -> bool {
        self.overlapping(&bytes).is_empty()
    }

    /// The value of one to eight bytes.
    pub fn read(&self, bytes: Range<i32>) -> Value {
        let mut bits = Scalar::of_bytes(bytes.len() as u32).bits();
        for cell in &self.cells[self.overlapping(&bytes)] {
            let part = cell.slice(&bytes, self.big_endian);
            if (part.offset..part.end()) == bytes {
                return *part.value;
            }
            let shift = shift_of(part.bytes(), bytes.clone(), self.big_endian);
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
        self.replace(
            &bytes,
            Some(Cell { offset: bytes.start, size: bytes.len() as i32, value: Rc::new(value) }),
        );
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
        let cells = Rc::make_mut(&mut self.cells);
        match (before, with, after) {
            (None, Some(cell), None) if hit.len() == 1 => cells[hit.start] = cell,
            (None, Some(cell), None) if hit.is_empty() => cells.insert(hit.start, cell),
            (before, with, after) => {
                drop(cells.splice(hit, before.into_iter().chain(with).chain(after)))
            }
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Cell) -> bool) {
        let is_resident = |cell: &Cell| {
            matches!(*cell.value, Value::Pointer(Pointer { region: Region::Resident(_), .. }))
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
        let cells = cells.into_iter().flatten().filter(move |cell| wanted(&cell.value));
        cells.map(|cell| Rc::make_mut(&mut cell.value))
    }

    /// Each cell, with the one of `other` that covers exactly the same bytes if there is one.
    pub fn paired<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a Cell, Option<&'a Cell>)> {
        let mut rest = other.cells.as_slice();
        self.cells.iter().map(move |own| {
            while rest.first().is_some_and(|theirs| theirs.offset < own.offset) {
                rest = &rest[1..];
            }
            (own, rest.first().filter(|theirs| theirs.bytes() == own.bytes()))
        })
    }

    /// Whether every pointer in either stack has its like in the other.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_matched = |own: &Self, other: &Self| {
            own.paired(other).all(|(cell, twin)| match twin {
                Some(twin) => {
                    Rc::ptr_eq(&cell.value, &twin.value) || cell.value.is_like(&twin.value)
                }
                None => {
                    cell.value.pointer().is_none() || cell.value.is_like(&other.read(cell.bytes()))
                }
            })
        };
        Rc::ptr_eq(&self.cells, &other.cells) || is_matched(self, other) && is_matched(other, self)
    }

    /// Shows `compare` the two values of each cell in `focus` that either stack has.
    pub fn compare(&self, other: &Self, focus: Live, mut compare: impl FnMut(&Value, &Value)) {
        if Rc::ptr_eq(&self.cells, &other.cells) {
            return;
        }
        for (cell, twin) in self.paired(other) {
            match twin {
                Some(twin) if Rc::ptr_eq(&cell.value, &twin.value) => {}
                _ if !focus.stack(cell.offset, cell.size) => {}
                Some(twin) => compare(&cell.value, &twin.value),
                None => compare(&cell.value, &other.read(cell.bytes())),
            }
        }
        for (cell, twin) in other.paired(self) {
            if twin.is_none() && focus.stack(cell.offset, cell.size) {
                compare(&self.read(cell.bytes()), &cell.value);
            }
        }
    }

    /// Merges two stacks, given a way to merge two values. It keeps the bytes that both know.
    pub fn join(&self, other: &Self, mut join: impl FnMut(&Value, &Value) -> Value) -> Self {
        let mut cells = Vec::with_capacity(self.cells.len());
        let mut add = |a: &Cell, b: &Cell| {
            let is_plain =
                matches!(&*a.value, Value::Number(own) if own.form.is_none() && own.low.is_none());
            let joined = (!is_plain || a.value != b.value).then(|| join(&a.value, &b.value));
            let changed = joined.filter(|joined| *joined != *a.value);
            cells.push(Cell { value: changed.map_or_else(|| a.value.clone(), Rc::new), ..*a });
        };
        for (own, twin) in self.paired(other) {
            match twin {
                Some(twin) => add(own, twin),
                None => other.cells[other.overlapping(&own.bytes())].iter().for_each(|theirs| {
                    let order = self.big_endian;
                    add(&own.slice(&theirs.bytes(), order), &theirs.slice(&own.bytes(), order));
                }),
            }
        }
        let is_same =
            |(a, b): (&Cell, &Cell)| a.bytes() == b.bytes() && Rc::ptr_eq(&a.value, &b.value);
        let is_same =
            cells.len() == self.cells.len() && cells.iter().zip(&*self.cells).all(is_same);
        Self {
            cells: if is_same { self.cells.clone() } else { Rc::new(cells) },
            written: self.written.intersection(&other.written),
            tainted: self.tainted.union(&other.tainted),
            big_endian: self.big_endian,
            has_residents: self.has_residents || other.has_residents,
        }
    }
}
