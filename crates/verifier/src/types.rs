//! The kernel's structs, by name. Most programs need none, so the BTF is asked for only on use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use kopsc_btf::{Btf, TypeId, without_flavour};
use kopsc_elf::Object;
use kopsc_platform::managed::{self, Field};
use kopsc_platform::typed;

/// A struct's managed fields, or why Linux would refuse them.
type OwnFields = Result<Rc<[Field]>, String>;

#[derive(Debug)]
pub(crate) struct Types<'a> {
    object: &'a Object,
    /// The names that have been looked up. One that the BTF lacks gets a number beyond it.
    known: RefCell<Vec<(String, TypeId)>>,
    /// The managed fields of the object's own structs, as far as they have been asked for.
    fields: RefCell<HashMap<TypeId, OwnFields>>,
}

impl<'a> Types<'a> {
    pub fn new(object: &'a Object) -> Self {
        Self { object, known: RefCell::default(), fields: RefCell::default() }
    }

    pub fn btf(&self) -> &'a Btf {
        self.object.kernel_types().unwrap_or(&self.object.types)
    }

    /// Whether the object's own types stand in for the kernel's.
    pub fn are_stand_ins(&self) -> bool {
        self.object.kernel_types().is_none()
    }

    pub fn named(&self, name: &str) -> TypeId {
        let mut known = self.known.borrow_mut();
        if let Some(row) = known.iter().find(|row| row.0 == name) {
            return row.1;
        }
        let id = self.btf().find_struct(name).unwrap_or(TypeId(u32::MAX - known.len() as u32));
        known.push((name.into(), id));
        id
    }

    /// Whether only its name is known.
    pub fn is_opaque(&self, ty: TypeId) -> bool {
        ty.0 as usize > self.btf().len()
    }

    pub fn name(&self, ty: TypeId) -> String {
        let known = self.known.borrow();
        let opaque = || known.iter().find(|row| row.1 == ty).map_or("", |row| &row.0);
        self.btf().get(ty).map_or_else(|_| opaque(), |ty| without_flavour(ty.name)).into()
    }

    /// Whether a `wanted` starts at `offset` in a `ty`. If `strict`, it must be the whole.
    pub fn holds_at(&self, ty: TypeId, offset: u64, wanted: TypeId, strict: bool) -> bool {
        if offset == 0
            && (ty == wanted || self.are_stand_ins() && self.name(ty) == self.name(wanted))
        {
            true
        } else if self.is_opaque(ty) || self.is_opaque(wanted) {
            !strict && self.are_stand_ins()
        } else {
            typed::holds_at(self.btf(), ty, offset, wanted, strict)
        }
    }

    /// The managed fields of one of the object's own structs.
    pub fn fields(&self, own: TypeId) -> OwnFields {
        let find = || managed::object_fields(&self.object.types, own);
        let find = || find().map(Rc::from).map_err(|error| error.to_string());
        self.fields.borrow_mut().entry(own).or_insert_with(find).clone()
    }

    /// The kernel's struct that a kptr leads to, unless that is one of the object's own.
    pub fn of_kptr(&self, pointee: TypeId) -> Option<TypeId> {
        let name = self.object.types.resolve(pointee).ok()?.name;
        let is_kernels = match self.object.kernel_types() {
            Some(btf) => btf.find_struct(name).is_some(),
            None => typed::has_destructor(name),
        };
        is_kernels.then(|| self.named(name))
    }
}
