//! Collects the managed fields of a type, and checks them as a whole.

use std::collections::HashMap;

use kopsc_btf::{Btf, Error, Kind, TypeId};

use super::declaration::{Declared, Site, classify};
use super::{Field, FieldError, FieldKind, Graph, KptrKind, MAX_FIELDS, MAX_NESTING};

/// What part of a value holds.
#[derive(Clone, Default)]
struct Found {
    fields: Vec<Field>,
    /// What makes Linux give up on the value. That matters only if it has managed fields.
    obstacle: Option<FieldError>,
    /// How many levels of structs it has.
    nesting: usize,
    /// Whether a member is itself a field of an allocated object, and no array or struct of them.
    is_direct: bool,
}

impl Found {
    /// Adds `count` copies of `inner`, `stride` bytes apart.
    fn add(
        &mut self,
        inner: Found,
        offset: u32,
        count: u32,
        stride: u32,
    ) -> Result<(), FieldError> {
        self.obstacle = self.obstacle.take().or(inner.obstacle);
        self.nesting = self.nesting.max(inner.nesting);
        for field in inner.fields {
            let (name, align) = (field.kind.name(), field.kind.align());
            if count > 1 && !matches!(field.kind, FieldKind::Kptr { .. } | FieldKind::Root { .. }) {
                return Err(FieldError::InArray(name));
            }
            for index in 0..u64::from(count) {
                let at = u64::from(offset) + index * u64::from(stride) + u64::from(field.offset);
                if self.fields.len() == MAX_FIELDS {
                    return Err(FieldError::TooMany);
                } else if at % u64::from(align) != 0 {
                    return Err(FieldError::Misaligned { name, align });
                }
                let offset = u32::try_from(at).map_err(|_| FieldError::Overlaps(name))?;
                self.fields.push(Field { offset, ..field });
            }
        }
        Ok(())
    }

    /// The fields of a whole value, ascending.
    fn finish(self) -> Result<Vec<Field>, FieldError> {
        use FieldKind::*;
        let mut fields = self.fields;
        if let Some(obstacle) = self.obstacle.filter(|_| !fields.is_empty()) {
            return Err(obstacle);
        }
        fields.sort_by_key(|field| field.offset);
        let count = |kind| fields.iter().filter(|field| field.kind == kind).count();
        if let Some(kind) =
            [Lock, Timer, Workqueue, Refcount].into_iter().find(|&kind| count(kind) > 1)
        {
            return Err(FieldError::Several(kind.name()));
        }
        if let Some(pair) =
            fields.windows(2).find(|pair| pair[1].offset - pair[0].offset < pair[0].size)
        {
            return Err(FieldError::Overlaps(pair[0].kind.name()));
        }
        match fields.iter().find(|field| matches!(field.kind, Root { .. })) {
            Some(root) if count(Lock) == 0 => Err(FieldError::NoLock(root.kind.name())),
            _ => Ok(fields),
        }
    }
}

/// A search, which looks at each struct once.
pub(super) struct Search<'a> {
    btf: &'a Btf,
    structs: HashMap<TypeId, Found>,
    /// The longest chain of owners that each type starts.
    depths: HashMap<TypeId, usize>,
}

impl<'a> Search<'a> {
    pub fn new(btf: &'a Btf) -> Self {
        Self { btf, structs: HashMap::new(), depths: HashMap::new() }
    }

    pub fn in_parts(
        &mut self,
        parts: impl IntoIterator<Item = (u32, TypeId)>,
    ) -> Result<Vec<Field>, FieldError> {
        let mut found = Found::default();
        for (offset, part) in parts {
            match self.btf.strip(part)? {
                (owner, Kind::Variable(ty)) => {
                    self.declaration(&mut found, Site { owner, component: None }, offset, ty, 0)?;
                }
                (id, Kind::Struct { .. }) => found.add(self.in_struct(id, 0)?, offset, 1, 0)?,
                _ => {}
            }
        }
        found.finish()
    }

    pub fn in_object(&mut self, id: TypeId) -> Result<Vec<Field>, FieldError> {
        use FieldKind::*;
        let mut found = self.in_struct(id, 0)?;
        found.fields.retain(|field| found.is_direct && !matches!(field.kind, Timer | Workqueue));
        let has = |kind| found.fields.iter().any(|field| field.kind == kind);
        if has(Node(Graph::List)) && has(Node(Graph::Tree)) && !has(Refcount) {
            return Err(FieldError::NoRefcount);
        }
        found.finish()
    }

    /// The longest chain of types that `fields` own, which may be at most `limit`. Freeing an
    /// object recurses that deep in the kernel.
    pub fn owned_depth(&mut self, fields: &[Field], limit: usize) -> Result<usize, FieldError> {
        let mut deepest = 0;
        for field in fields {
            let owned = match field.kind {
                FieldKind::Root { element, .. } => element,
                FieldKind::Kptr { kind, pointee } if kind != KptrKind::Unreferenced => pointee,
                _ => continue,
            };
            let depth = match self.depths.get(&owned) {
                Some(&depth) => depth,
                None => self.object_depth(owned, limit)?,
            };
            self.depths.insert(owned, depth);
            deepest = deepest.max(depth);
        }
        if deepest > limit { Err(FieldError::Ownership) } else { Ok(deepest) }
    }

    fn object_depth(&mut self, id: TypeId, limit: usize) -> Result<usize, FieldError> {
        let name = self.btf.get(id)?.to_string();
        let fields =
            self.in_object(id).map_err(|cause| FieldError::Owned { name, cause: cause.into() })?;
        if fields.is_empty() {
            return Ok(0);
        }
        Ok(1 + self.owned_depth(&fields, limit.checked_sub(1).ok_or(FieldError::Ownership)?)?)
    }

    fn in_struct(&mut self, id: TypeId, level: usize) -> Result<Found, FieldError> {
        let known = self.structs.get(&id);
        if level + known.map_or(1, |found| found.nesting) > MAX_NESTING {
            return Err(FieldError::TooNested);
        } else if let Some(found) = known {
            return Ok(found.clone());
        }
        let mut found = Found::default();
        for (place, index) in self.btf.get(id)?.places().zip(0..) {
            if place.bit_offset % 8 != 0 && found.obstacle.is_none() {
                found.obstacle = Some(FieldError::BitField(self.btf.string(place.name)?.into()));
            }
            let site = Site { owner: id, component: Some(index) };
            self.declaration(&mut found, site, place.bit_offset / 8, place.ty, level)?;
        }
        let size = self.btf.size_of(id)?;
        if let Some(field) =
            found.fields.iter().find(|field| field.offset.saturating_add(field.size) > size)
        {
            return Err(FieldError::Overlaps(field.kind.name()));
        }
        found.nesting += 1;
        self.structs.insert(id, found.clone());
        Ok(found)
    }

    /// Adds what one member or variable holds.
    fn declaration(
        &mut self,
        found: &mut Found,
        site: Site,
        offset: u32,
        ty: TypeId,
        level: usize,
    ) -> Result<(), FieldError> {
        let (element, count) = self.elements(ty)?;
        if count == 0 {
            return Ok(());
        }
        let element = self.btf.get(element)?;
        match (classify(self.btf, site, &element)?, element.kind) {
            (Declared::Field(kind), _) => {
                found.is_direct |=
                    element.id == ty && !matches!(kind, FieldKind::Timer | FieldKind::Workqueue);
                let fields = vec![Field { offset: 0, size: kind.size(), kind }];
                found.add(Found { fields, ..Found::default() }, offset, count, kind.size())
            }
            (Declared::OtherTag(tag), _) => {
                found.obstacle.get_or_insert(FieldError::OtherTag(tag));
                Ok(())
            }
            (Declared::Other, Kind::Struct { size }) => {
                found.add(self.in_struct(element.id, level + 1)?, offset, count, size)
            }
            (Declared::Other, _) => Ok(()),
        }
    }

    /// The element type of an array of any dimensions, and how many there are.
    fn elements(&self, array: TypeId) -> Result<(TypeId, u32), FieldError> {
        let (mut ty, mut count) = (array, 1u32);
        for _ in 0..MAX_NESTING {
            let Kind::Array { element, len } = self.btf.kind(ty)? else { return Ok((ty, count)) };
            (ty, count) = (element, count.checked_mul(len).ok_or(Error::Unsized(array.0))?);
        }
        Err(FieldError::TooNested)
    }
}
