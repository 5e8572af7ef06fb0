//! CO-RE: finds in a kernel's types what an object's instructions assume of its own.
//!
//! The answers are libbpf's, since programs are written against them.

mod compare;
mod failure;
mod path;
mod symbol;
mod value;

use std::cell::Cell;

use foldhash::HashMap;

pub use failure::Failure;
pub use symbol::are_compatible;

use crate::{Btf, CoreKind, CoreRecord, Type, TypeId, without_flavour};
use compare::{Comparison, same_kind};
use path::{Path, Spot};

/// How many members and types all relocations of one object may look at.
pub const MAX_STEPS: usize = 10_000_000;

/// How to change an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    /// Its new constant, or its new offset if it is a load or store.
    pub value: u64,
    /// What it must hold now, unless compilers may differ on that.
    pub original: Option<u64>,
    /// What else happens to it if it is a load or store.
    pub access: Access,
}

/// What a relocation does to the size of a load or store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Access {
    /// Nothing.
    Same,
    /// It must have `from` bytes, and gets `to`.
    Resized { from: u32, to: u32 },
    /// No size would give the right value, so it must never run.
    Refused(Failure),
}

/// What is left of [`MAX_STEPS`].
struct Budget(Cell<usize>);

impl Budget {
    fn spend(&self, steps: usize) -> Result<(), Failure> {
        let left = self.0.get().checked_sub(steps);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or(Failure::TooComplex)
    }
}

/// Resolves the relocations of one object.
pub struct Relocator<'a> {
    local: &'a Btf,
    target: &'a Btf,
    is_own_target: bool,
    big_endian: bool,
    budget: Budget,
    /// The kernel's types that each of the object's may stand for.
    candidates: HashMap<TypeId, Vec<Type<'a>>>,
    /// By the access string, since inlining repeats a relocation many times.
    known: HashMap<(TypeId, CoreKind), HashMap<String, Patch>>,
}

impl<'a> Relocator<'a> {
    /// For an object with the types `local` and a kernel with `target`. If they are the same,
    /// each type stands for itself, whatever other flavours there are.
    pub fn new(local: &'a Btf, target: &'a Btf, big_endian: bool) -> Self {
        Self {
            local,
            target,
            is_own_target: std::ptr::eq(local, target) || local.bytes() == target.bytes(),
            big_endian,
            budget: Budget(Cell::new(MAX_STEPS)),
            candidates: HashMap::default(),
            known: HashMap::default(),
        }
    }

    /// Works out one relocation. Where the kernel has several types of one name, those that do
    /// not fit it are left out of later ones, so give relocations in the object's order.
    pub fn resolve(&mut self, record: &CoreRecord) -> Result<Patch, Failure> {
        let key = (record.ty, record.kind);
        if let Some(patch) = self.known.get(&key).and_then(|known| known.get(record.access)) {
            return Ok(patch.clone());
        }
        let patch = self.work_out(record)?;
        self.known.entry(key).or_default().insert(record.access.into(), patch.clone());
        Ok(patch)
    }

    fn work_out(&mut self, record: &CoreRecord) -> Result<Patch, Failure> {
        self.budget.spend(1)?;
        let (path, own) = Path::parse(self.local, record, &self.budget)?;
        let patch =
            |found: Option<&Spot>| value::patch(record.kind, &path, &own, found, self.big_endian);
        if self.is_own_target || record.kind == CoreKind::LocalTypeId {
            return patch(Some(&own));
        }
        let root = path.root;
        if root.name.is_empty() {
            return Err(Failure::Anonymous(path.to_string()));
        }
        let candidates = self
            .candidates
            .entry(root.id)
            .or_insert_with(|| self.target.flavours(root.name).collect());
        self.budget.spend(candidates.len())?;
        let comparison =
            Comparison { local: self.local, target: self.target, budget: &self.budget };
        let (mut fitting, mut answer, mut miss) = (Vec::new(), None::<(Patch, u64)>, None);
        for candidate in candidates.iter().filter(|candidate| same_kind(candidate, &root)) {
            match path.follow(&comparison, record.kind, candidate) {
                Ok(found) => {
                    let this = (patch(Some(&found))?, found.bit_offset());
                    let first = answer.get_or_insert_with(|| this.clone());
                    if (first.0.value, first.1) != (this.0.value, this.1) {
                        return Err(Failure::Ambiguous(path.to_string()));
                    }
                    fitting.push(*candidate);
                }
                Err(failure) if failure.is_missing() => miss = miss.or(Some(failure)),
                Err(failure) => return Err(failure),
            }
        }
        match answer {
            Some((patch, _)) => {
                *candidates = fitting;
                Ok(patch)
            }
            None if value::is_zero_if_missing(record.kind) => patch(None),
            None => Err(miss.unwrap_or_else(|| {
                Failure::NoType(Type { name: without_flavour(root.name), ..root }.to_string())
            })),
        }
    }
}
