//! Finding types by name, and tags by what they are on. Each index is built on demand.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::fast::RandomState;

use crate::types::code;
use crate::{Btf, Error, Kind, Tag, Type, TypeId};

/// A name without its CO-RE flavour: `task_struct` for `task_struct___old`.
pub fn without_flavour(name: &str) -> &str {
    &name[..essential_len(name.as_bytes())]
}

/// Where the last run of exactly three underscores starts that has something on both sides.
fn essential_len(name: &[u8]) -> usize {
    let is_separator = |five: &[u8]| five[1..4] == *b"___" && five[0] != b'_' && five[4] != b'_';
    name.windows(5).rposition(is_separator).map_or(name.len(), |before| before + 1)
}

/// Functions have an index of their own: they are most of a kernel's names, and few objects
/// look for one.
#[derive(Clone, Default)]
pub(crate) struct Indexes {
    /// By the name without its flavour.
    types: Lazy,
    functions: Lazy,
    /// Each declaration tag after the type that it is on, ascending.
    tags: OnceLock<Vec<(TypeId, TypeId)>>,
}

/// How many searches scan before an index is built: together they cost about as much as it does.
const SCANS: usize = 32;

/// The first four bytes as a number, or as many as there are.
fn head(bytes: &[u8]) -> u32 {
    match bytes.first_chunk() {
        Some(&four) => u32::from_le_bytes(four),
        None => bytes.iter().rfold(0, |head, &byte| head << 8 | u32::from(byte)),
    }
}

/// An index that is built once it has been wanted often enough.
#[derive(Default)]
struct Lazy {
    searches: AtomicUsize,
    ids: OnceLock<Vec<TypeId>>,
    /// The [`head`] of the name of each of `ids`, so that only one scan visits all the strings.
    heads: OnceLock<Vec<u32>>,
    names: OnceLock<Names>,
}

impl Clone for Lazy {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Lazy {
    /// The types with an `indexed` code whose `key`, which starts their name, is `wanted`.
    fn search<'a>(
        &'a self,
        btf: &'a Btf,
        indexed: impl Fn(u8) -> bool,
        key: impl Fn(TypeId) -> &'a [u8] + Copy,
        wanted: &[u8],
    ) -> impl Iterator<Item = Type<'a>> {
        let ids = self.ids.get_or_init(|| btf.ids_with(indexed));
        let scans =
            self.names.get().is_none() && self.searches.fetch_add(1, Ordering::Relaxed) < SCANS;
        let scanned = scans.then(|| self.scan(btf, ids, wanted));
        let hashed = (!scans).then(|| {
            self.names.get_or_init(|| Names::new(ids, key)).near(wanted).map(|at| ids[at])
        });
        let near = scanned.into_iter().flatten().chain(hashed.into_iter().flatten());
        near.filter(move |&id| !wanted.is_empty() && key(id) == wanted)
            .filter_map(|id| btf.get(id).ok())
    }

    /// Those of `ids` whose names start with `prefix`.
    fn scan(&self, btf: &Btf, ids: &[TypeId], prefix: &[u8]) -> Vec<TypeId> {
        let read_heads = || ids.iter().map(|&id| head(btf.name_onwards(id))).collect();
        let (wanted, mask) = (head(prefix), head(&[u8::MAX; 4][..prefix.len().min(4)]));
        let heads = self.heads.get_or_init(read_heads).iter().zip(ids);
        let near = heads.filter(|&(own, _)| own & mask == wanted).map(|(_, &id)| id);
        near.filter(|&id| btf.name_onwards(id).starts_with(prefix)).collect()
    }
}

/// A chained hash table of positions in a list of types. It keeps no keys.
struct Names {
    hasher: RandomState,
    /// The first of each bucket and the next after each entry, as positions plus one.
    heads: Vec<u32>,
    next: Vec<u32>,
}

impl Names {
    fn new<'a>(ids: &[TypeId], key: impl Fn(TypeId) -> &'a [u8]) -> Self {
        let heads = vec![0; (ids.len() / 8).next_power_of_two()];
        let mut names = Self { hasher: RandomState::default(), heads, next: vec![0; ids.len()] };
        for (index, &id) in ids.iter().enumerate().rev() {
            let key = key(id);
            if !key.is_empty() {
                let bucket = names.bucket(key);
                names.next[index] = std::mem::replace(&mut names.heads[bucket], index as u32 + 1);
            }
        }
        names
    }

    fn bucket(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize & (self.heads.len() - 1)
    }

    /// The positions that may have this key, ascending.
    fn near(&self, key: &[u8]) -> impl Iterator<Item = usize> + use<'_> {
        let index = |link: u32| (link as usize).checked_sub(1);
        let first = index(self.heads[self.bucket(key)]);
        std::iter::successors(first, move |&at| index(self.next[at]))
    }
}

impl Btf {
    /// The types other than functions that have this name once both have lost their flavours,
    /// ascending.
    pub fn flavours(&self, name: &str) -> impl Iterator<Item = Type<'_>> {
        let key = |id| {
            let name = self.raw_name(id);
            &name[..essential_len(name)]
        };
        let may_be_named = |kind| {
            use code::*;
            !matches!(kind, POINTER | ARRAY | VOLATILE | CONST | RESTRICT | PROTOTYPE | FUNCTION)
        };
        self.indexes.types.search(self, may_be_named, key, without_flavour(name).as_bytes())
    }

    /// The first function with this name.
    pub fn find_function(&self, name: &str) -> Option<Type<'_>> {
        let (is_function, key) = (|kind| kind == code::FUNCTION, |id| self.raw_name(id));
        self.indexes.functions.search(self, is_function, key, name.as_bytes()).next()
    }

    /// The first type with this name whose kind is `wanted`. Functions come last.
    pub fn find(&self, name: &str, wanted: impl Fn(Kind) -> bool) -> Option<(TypeId, Type<'_>)> {
        let found = self.flavours(name).find(|ty| ty.name == name && wanted(ty.kind));
        let found = found.or_else(|| self.find_function(name).filter(|ty| wanted(ty.kind)));
        found.map(|ty| (ty.id, ty))
    }

    /// The first struct with this name.
    pub fn find_struct(&self, name: &str) -> Option<TypeId> {
        let is_it = |ty: &Type| ty.name == name && matches!(ty.kind, Kind::Struct { .. });
        self.flavours(name).find(is_it).map(|ty| ty.id)
    }

    /// The declaration tags on a type, function or variable, and on its members or parameters.
    pub fn tags(&self, on: TypeId) -> Result<Vec<Tag<'_>>, Error> {
        let all = self.indexes.tags.get_or_init(|| {
            let pair = |id| match self.kind(id) {
                Ok(Kind::DeclTag(target)) => Some((target, id)),
                _ => None,
            };
            let ids = self.ids_with(|code| code == code::DECL_TAG);
            let mut all: Vec<_> = ids.into_iter().filter_map(pair).collect();
            all.sort_unstable();
            all
        });
        all[all.partition_point(|&(target, _)| target < on)..]
            .iter()
            .take_while(|&&(target, _)| target == on)
            .map(|&(_, id)| {
                self.get(id).map(|tag| Tag { text: tag.name, component: tag.component() })
            })
            .collect()
    }
}
