//! The layout of a key or a value, as far as BTF tells it.

use kopsc::Object;
use kopsc_btf::{Btf, Kind, MAX_TYPE_DEPTH, Member, Type, TypeId};
use kopsc_elf::{Global, Map};

/// The most types that make up one shape. A struct that is used twice counts twice.
const MAX_PARTS: u32 = 1 << 16;

pub struct Shape {
    pub bits: usize,
    pub form: Form,
}

pub enum Form {
    /// Nothing more is known.
    Bytes,
    /// It has at most 64 bits. An enum has names.
    Number { is_signed: bool, is_bool: bool, names: Vec<(String, u64)> },
    /// Its elements are `char`s if it `is_text`.
    Array { element: Box<Shape>, is_text: bool },
    /// Members may overlap. Those of an anonymous struct or union stand among the others.
    Record(Vec<Field>),
}

pub struct Field {
    pub name: String,
    /// Its offset in bits. Only a number may start within a byte.
    pub at: usize,
    pub shape: Shape,
}

impl Shape {
    /// Those of a map's keys and of its values.
    pub fn of_map(object: &Object, map: &Map) -> [Self; 2] {
        let mut reader = Reader { types: &object.types, parts_left: MAX_PARTS };
        let key = reader.sized(map.key_type, map.def.key_size);
        let value = match &map.data {
            Some(data) => reader.section(&map.name, &data.globals, map.def.value_size),
            None => reader.sized(map.value_type, map.def.value_size),
        };
        [key, value]
    }

    fn bytes(size: u32) -> Self {
        Self { bits: size as usize * 8, form: Form::Bytes }
    }
}

struct Reader<'a> {
    types: &'a Btf,
    parts_left: u32,
}

impl Reader<'_> {
    /// Without a type of that size, it is plain bytes.
    fn sized(&mut self, ty: Option<TypeId>, size: u32) -> Shape {
        let typed = ty.and_then(|ty| self.shape(ty, 0));
        typed.filter(|shape| shape.bits == size as usize * 8).unwrap_or(Shape::bytes(size))
    }

    fn section(&mut self, name: &str, globals: &[Global], size: u32) -> Shape {
        let section = self.types.find(name, |kind| matches!(kind, Kind::Section { .. }));
        let declared = section.and_then(|(_, section)| self.types.variables(&section).ok());
        let declared = declared.unwrap_or_default();
        let is_inside = |it: &&Global| it.size > 0 && it.offset.saturating_add(it.size) <= size;
        let field = |global: &Global| {
            let ty = declared.iter().find(|variable| variable.name == global.name);
            let shape = self.sized(ty.map(|variable| variable.ty), global.size);
            Field { name: global.name.clone(), at: global.offset as usize * 8, shape }
        };
        let mut fields: Vec<_> = globals.iter().filter(is_inside).map(field).collect();
        fields.sort_by_key(|field| field.at);
        Shape { bits: size as usize * 8, form: record(fields) }
    }

    fn shape(&mut self, id: TypeId, depth: usize) -> Option<Shape> {
        self.parts_left = self.parts_left.checked_sub(1).filter(|_| depth < MAX_TYPE_DEPTH)?;
        let (ty, bits) = (self.types.resolve(id).ok()?, self.types.size_of(id).ok()? as usize * 8);
        let form = match ty.kind {
            Kind::Int { .. } | Kind::Enum { .. } | Kind::Pointer(_) if (1..=64).contains(&bits) => {
                self.number(&ty)?
            }
            Kind::Array { element, .. } if bits > 0 => Form::Array {
                is_text: self.types.resolve(element).ok()?.name == "char",
                element: self.shape(element, depth + 1)?.into(),
            },
            Kind::Struct { .. } | Kind::Union { .. } => {
                let mut fields = Vec::new();
                for member in self.types.members(&ty).ok()? {
                    self.add_member(&mut fields, member, depth)?;
                }
                fields
                    .iter()
                    .all(|field| field.at + field.shape.bits <= bits)
                    .then(|| record(fields))?
            }
            _ => Form::Bytes,
        };
        Some(Shape { bits, form })
    }

    fn number(&self, ty: &Type) -> Option<Form> {
        let names = self.types.enumerators(ty).ok()?.into_iter();
        Some(Form::Number {
            is_signed: ty.is_signed(),
            is_bool: ty.int().is_some_and(|int| int.is_bool),
            names: names.map(|each| (each.name.into(), each.value)).collect(),
        })
    }

    fn add_member(&mut self, fields: &mut Vec<Field>, member: Member, depth: usize) -> Option<()> {
        let (mut shape, at) = (self.shape(member.ty, depth + 1)?, member.bit_offset as usize);
        match shape.form {
            Form::Number { .. } if member.bits > 0 => {
                shape.bits = shape.bits.min(member.bits.into())
            }
            Form::Number { .. } => {}
            _ if at % 8 != 0 || member.bits > 0 => return None,
            _ => {}
        }
        match (member.name, shape) {
            ("", Shape { form: Form::Record(inner), .. }) => {
                fields.extend(inner.into_iter().map(|field| Field { at: at + field.at, ..field }));
            }
            ("", _) | (_, Shape { bits: 0, .. }) => {}
            (name, shape) => fields.push(Field { name: name.into(), at, shape }),
        }
        Some(())
    }
}

/// Members cannot be told apart by a name that comes twice.
fn record(fields: Vec<Field>) -> Form {
    let names: std::collections::HashSet<_> = fields.iter().map(|field| &field.name).collect();
    if names.len() == fields.len() { Form::Record(fields) } else { Form::Bytes }
}
