//! Finds the `kflex_spinlock_t` in the types of a heap's variables.

use std::collections::HashMap;
use std::rc::Rc;

use kopsc_btf::{Btf, Error, Kind, MAX_TYPE_DEPTH, TypeId};

use super::Result;
use crate::{HeapError, MAX_LOCK_RUNS};

const LOCK_TYPE: &str = "kflex_spinlock_t";
const LOCK_BYTES: u64 = 8;
/// How many runs may be made on the way, for all types together.
const MAX_WORK: usize = 16 * MAX_LOCK_RUNS;

/// Evenly spaced locks: `(first, stride, count)`.
type Run = (u64, u64, u64);

pub(super) struct Locks<'a> {
    pub found: Vec<Run>,
    btf: &'a Btf,
    known: HashMap<TypeId, Rc<[Run]>>,
    work: usize,
}

impl<'a> Locks<'a> {
    pub fn new(btf: &'a Btf) -> Self {
        Self { found: Vec::new(), btf, known: HashMap::new(), work: 0 }
    }

    /// Adds those of a variable at an offset. Types may lie, so only those before `end` count.
    pub fn add(&mut self, ty: TypeId, offset: u64, end: u64) -> Result<()> {
        let runs = self.of(ty, 0)?;
        self.spend(runs.len() as u64)?;
        let is_inside = |&(first, stride, count): &Run| {
            let last = first.saturating_add(stride.saturating_mul(count - 1));
            last.saturating_add(LOCK_BYTES) <= end
        };
        self.found.extend(runs.iter().map(|&run| moved(run, offset)).filter(is_inside));
        if self.found.len() > MAX_LOCK_RUNS { Err(HeapError::TooManyLocks.into()) } else { Ok(()) }
    }

    fn spend(&mut self, runs: u64) -> Result<()> {
        self.work = self.work.saturating_add(runs as usize);
        if self.work > MAX_WORK { Err(HeapError::TooManyLocks.into()) } else { Ok(()) }
    }

    /// A member of a union may be something else at any time, so it does not count.
    fn of(&mut self, id: TypeId, depth: usize) -> Result<Rc<[Run]>> {
        if let Some(known) = self.known.get(&id) {
            return Ok(known.clone());
        }
        if depth > MAX_TYPE_DEPTH {
            return Err(Error::TooDeep.into());
        }
        let (btf, mut runs) = (self.btf, Vec::new());
        let ty = btf.get(id)?;
        match ty.kind {
            Kind::Typedef(_) if ty.name == LOCK_TYPE => runs.push((0, LOCK_BYTES, 1)),
            Kind::Typedef(inner) | Kind::Qualifier(inner) | Kind::TypeTag(inner) => {
                return self.of(inner, depth + 1);
            }
            Kind::Struct { .. } => {
                for member in btf.members(&ty)? {
                    let inner = self.of(member.ty, depth + 1)?;
                    self.spend(inner.len() as u64)?;
                    runs.extend(
                        inner.iter().map(|&run| moved(run, (member.bit_offset / 8).into())),
                    );
                }
            }
            Kind::Array { element, len: len @ 1.. } => {
                for &run in self.of(element, depth + 1)?.iter() {
                    self.repeat(run, btf.size_of(element)?.into(), len.into(), &mut runs)?;
                }
            }
            _ => {}
        }
        Ok(self.known.entry(id).or_insert(runs.into()).clone())
    }

    /// Adds a run of each of `len` elements of `size` bytes, in as few runs as there can be.
    fn repeat(&mut self, run: Run, size: u64, len: u64, runs: &mut Vec<Run>) -> Result<()> {
        let (first, stride, count) = run;
        let (run, step, times) = if stride.checked_mul(count) == Some(size) {
            ((first, stride, count.saturating_mul(len)), 0, 1)
        } else if count <= len {
            ((first, size, len), stride, count)
        } else {
            (run, size, len)
        };
        self.spend(times)?;
        runs.extend((0..times).map(|index| moved(run, index * step)));
        Ok(())
    }
}

fn moved((first, stride, count): Run, by: u64) -> Run {
    (first.saturating_add(by), stride, count)
}
