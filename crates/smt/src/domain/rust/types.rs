//! What declared types do: they settle loose numbers, and say what a free value looks like.

use std::rc::Rc;

use syn::{GenericArgument, PathArguments, Type};

use super::source::{Entry, Shape, integer, path_name, type_name};
use super::value::{Kind, Value};
use super::{Flow, Machine, refuse};
use crate::domain::word::{Ty, Word};

/// The `T` of an `Option<T>`.
fn optional(ty: &Type) -> Option<&Type> {
    let Type::Path(ty) = ty else { return None };
    let last = ty.path.segments.last().filter(|last| last.ident == "Option")?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    if let GenericArgument::Type(inner) = arguments.args.first()? { Some(inner) } else { None }
}

/// Every way to pick one from each list.
pub fn combinations(lists: Vec<Vec<Value>>) -> Vec<Vec<Value>> {
    lists.into_iter().fold(vec![Vec::new()], |starts, list| {
        let longer = |start: &Vec<Value>| -> Vec<Vec<Value>> {
            list.iter().map(|next| start.iter().chain([next]).cloned().collect()).collect()
        };
        starts.iter().flat_map(longer).collect()
    })
}

impl Machine<'_> {
    /// A path's name, with `Self` spelled out.
    pub fn resolve(&mut self, path: &syn::Path) -> String {
        let name = path_name(path);
        match name.strip_prefix("Self") {
            Some(rest) if rest.is_empty() || rest.starts_with("::") => {
                self.frame().owner.clone() + rest
            }
            _ => name,
        }
    }

    pub fn number_type(&mut self, name: &str) -> Option<Ty> {
        Ty::named(if name == "Self" { &self.frame().owner } else { name })
    }

    pub fn shape(&mut self, path: &syn::Path) -> Flow<Rc<Shape>> {
        let name = self.resolve(path);
        let Some(Entry::Shape(shape)) = self.source.get(&name) else {
            return refuse(format!("`{name}`"));
        };
        Ok(shape.clone())
    }

    pub fn construct(&mut self, shape: Rc<Shape>, parts: Vec<Value>) -> Flow<Value> {
        if parts.len() != shape.fields.len() {
            return refuse(format!("`{}` without its fields", shape.name));
        }
        let parts =
            parts.into_iter().zip(&shape.fields).map(|(part, (_, ty))| self.coerce(part, ty));
        let parts = parts.collect::<Flow<_>>()?;
        Ok(Value::Group(Kind::Data(shape), parts))
    }

    /// The value, with what its type settles.
    pub fn coerce(&mut self, value: Value, ty: &Type) -> Flow<Value> {
        if let Some(ty) = type_name(ty).and_then(|name| self.number_type(&name)) {
            return self.words.typed(&value.plain(), ty).map(Value::Word);
        }
        let (kind, parts): (_, Flow<_>) = match (value, ty, optional(ty)) {
            (value @ Value::Borrowed(_), Type::Reference(to), _) if to.mutability.is_some() => {
                return Ok(value);
            }
            (value, Type::Reference(to), _) => return self.coerce(value.plain(), &to.elem),
            (Value::Maybe(is_some, Some(inner)), _, Some(ty)) => {
                return Ok(Value::Maybe(is_some, Some(Box::new(self.coerce(*inner, ty)?))));
            }
            (Value::Group(kind, parts), Type::Tuple(types), _) => {
                let parts = parts.into_iter().zip(&types.elems);
                (kind, parts.map(|(part, ty)| self.coerce(part, ty)).collect())
            }
            (
                Value::Group(kind, parts),
                Type::Array(syn::TypeArray { elem, .. }) | Type::Slice(syn::TypeSlice { elem, .. }),
                _,
            ) => (kind, parts.into_iter().map(|part| self.coerce(part, elem)).collect()),
            (Value::Generated(function), Type::Array(array), _) => {
                let Some(length) = integer(&array.len) else { return refuse("an array's length") };
                let item = |index| {
                    let index = Value::Word(self.words.constant(Ty::USIZE, index));
                    let item = self.call_lazily(&function, vec![index])?;
                    self.coerce(item, &array.elem)
                };
                (Kind::Array, (0..length).map(item).collect())
            }
            (value, ..) => return Ok(value),
        };
        Ok(Value::Group(kind, parts?))
    }

    /// Values with new variables that between them are all of a type: one for each variant and `bool`.
    pub fn all_of(&mut self, ty: &Type) -> Flow<Vec<Value>> {
        if let Some(inner) = optional(ty) {
            let is_some = self.words.variable(Ty::BOOL);
            let maybe = |inner| Value::Maybe(is_some, Some(Box::new(inner)));
            return Ok(self.all_of(inner)?.into_iter().map(maybe).collect());
        }
        let name = match ty {
            Type::Tuple(tuple) => return self.all_groups(Kind::Tuple, tuple.elems.iter()),
            Type::Array(array) => {
                let Some(length) = integer(&array.len) else { return refuse("an array's length") };
                return self.all_groups(Kind::Array, (0..length).map(|_| &*array.elem));
            }
            Type::Path(ty) => self.resolve(&ty.path),
            _ => return refuse("a free value of a type with no name"),
        };
        let shapes = match (Ty::named(&name), self.source.get(&name)) {
            (Some(Ty::BOOL), _) => return Ok([Word::FALSE, Word::TRUE].map(Value::Word).into()),
            (Some(ty), _) => return Ok(vec![Value::Word(self.words.variable(ty))]),
            (_, Some(Entry::Shape(shape))) => std::slice::from_ref(shape),
            (_, Some(Entry::Enum(shapes))) => shapes,
            _ => return refuse(format!("a free `{name}`")),
        };
        shapes.iter().try_fold(Vec::new(), |mut all, shape| {
            let types = shape.fields.iter().map(|(_, ty)| ty);
            all.extend(self.all_groups(Kind::Data(shape.clone()), types)?);
            Ok(all)
        })
    }

    fn all_groups<'t>(
        &mut self,
        kind: Kind,
        types: impl Iterator<Item = &'t Type>,
    ) -> Flow<Vec<Value>> {
        let lists = types.map(|ty| self.all_of(ty)).collect::<Flow<_>>()?;
        Ok(combinations(lists).into_iter().map(|parts| Value::Group(kind.clone(), parts)).collect())
    }

    /// Any value of the form of this one, which must be the only form of its type.
    pub fn forgotten(&mut self, value: &Value) -> Flow<Value> {
        match value {
            Value::Word(word) => Ok(Value::Word(self.words.variable(self.words.ty(*word)))),
            Value::Group(Kind::Data(shape), _) if shape.owner != shape.name => {
                refuse("a free enum")
            }
            Value::Group(kind, parts) => {
                let parts = parts.iter().map(|part| self.forgotten(part));
                Ok(Value::Group(kind.clone(), parts.collect::<Flow<_>>()?))
            }
            _ => refuse("a free value that is not made of numbers"),
        }
    }
}
