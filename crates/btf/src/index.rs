//! Finding types by name, and tags by what they are on. Each index is built on first use.

use std::hash::BuildHasher;
use std::sync::OnceLock;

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
    types: OnceLock<Names>,
    functions: OnceLock<Names>,
    /// Each declaration tag after the type that it is on, ascending.
    tags: OnceLock<Vec<(TypeId, TypeId)>>,
}

/// A chained hash table that keeps no keys.
#[derive(Clone)]
struct Names {
    hasher: RandomState,
    ids: Vec<TypeId>,
    /// The first of each bucket and the next after each entry, as indexes of `ids` plus one.
    heads: Vec<u32>,
    next: Vec<u32>,
}

impl Names {
    fn new<'a>(ids: Vec<TypeId>, key: impl Fn(TypeId) -> &'a [u8]) -> Self {
        let heads = vec![0; (ids.len() / 8).next_power_of_two()];
        let mut names =
            Self { hasher: RandomState::default(), heads, next: vec![0; ids.len()], ids };
        for index in (0..names.ids.len()).rev() {
            let key = key(names.ids[index]);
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

    /// The types that may have this key, ascending.
    fn near(&self, key: &[u8]) -> impl Iterator<Item = TypeId> + use<'_> {
        let index = |link: u32| (link as usize).checked_sub(1);
        let first = index(self.heads[self.bucket(key)]);
        std::iter::successors(first, move |&at| index(self.next[at])).map(|at| self.ids[at])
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
        let names = self.indexes.types.get_or_init(|| {
            use code::*;
            let unnamed = [POINTER, ARRAY, VOLATILE, CONST, RESTRICT, PROTOTYPE, FUNCTION];
            let skipped = unnamed.iter().fold(0u32, |set, code| set | 1 << code);
            Names::new(self.ids_with(|code| skipped >> (code & 31) & 1 == 0), key)
        });
        let wanted = without_flavour(name).as_bytes();
        names.near(wanted).filter(move |&id| key(id) == wanted).filter_map(|id| self.get(id).ok())
    }

    /// The first function with this name.
    pub fn find_function(&self, name: &str) -> Option<Type<'_>> {
        let names = self.indexes.functions.get_or_init(|| {
            Names::new(self.ids_with(|code| code == code::FUNCTION), |id| self.raw_name(id))
        });
        let id = names.near(name.as_bytes()).find(|&id| self.raw_name(id) == name.as_bytes())?;
        self.get(id).ok()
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
