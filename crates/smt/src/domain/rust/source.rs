//! The functions, constants and types of some files, by name.
//!
//! Names are global: `Owner::name` for what an `impl` or an `enum` holds. So whatever could make one
//! name mean two things is refused: a duplicate, a renaming import, and conditional compilation.

use std::rc::Rc;

use foldhash::HashMap;
use syn::{Attribute, Block, Expr, Fields, FnArg, ImplItem, Item, Pat, Signature, Type, UseTree};

/// Where a file comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The code that ships.
    Product,
    /// The same, but other files call its functions by this module's name.
    Module(&'static str),
    /// What the code uses of Rust's own library.
    Prelude,
    /// Claims, whose own arithmetic wraps.
    Claims,
}

impl Origin {
    /// Whether it is written for the prover.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Prelude | Self::Claims)
    }
}

pub struct Function {
    pub name: String,
    pub owner: String,
    pub origin: Origin,
    pub attributes: Vec<Attribute>,
    pub signature: Signature,
    pub body: Block,
}

impl Function {
    /// Its parameters but `self`.
    pub fn parameters(&self) -> impl Iterator<Item = &syn::PatType> {
        self.signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(typed) => Some(typed),
            FnArg::Receiver(_) => None,
        })
    }

    pub fn changes_self(&self) -> bool {
        matches!(self.signature.inputs.first(), Some(FnArg::Receiver(receiver))
            if matches!(receiver.kind, syn::ReceiverKind::Reference(.., Some(_))))
    }
}

pub struct Constant {
    pub owner: String,
    pub ty: Type,
    pub value: Expr,
}

/// A struct, or one variant of an enum.
pub struct Shape {
    pub owner: String,
    pub name: String,
    pub discriminant: u128,
    /// Those of a tuple are named by their numbers.
    pub fields: Vec<(String, Type)>,
}

#[derive(Clone)]
pub enum Entry {
    Function(Rc<Function>),
    Constant(Rc<Constant>),
    Shape(Rc<Shape>),
    Enum(Vec<Rc<Shape>>),
}

#[derive(Default)]
pub struct Source {
    entries: HashMap<String, Entry>,
    /// In order. No code can name them, so one may have the name of the function that it is about.
    pub claims: Vec<Rc<Function>>,
    /// The types with an `impl` of a trait, which could give an operator another meaning.
    with_traits: Vec<String>,
}

type Result<T> = std::result::Result<T, String>;

impl Source {
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub fn read(&mut self, origin: Origin, text: &str) -> Result<()> {
        let file = syn::parse_file(text).map_err(|error| error.to_string())?;
        if text.contains("#[cfg") || text.contains("#![cfg") {
            return Err("conditional compilation".into());
        }
        file.items.into_iter().try_for_each(|item| self.item(origin, item))?;
        let known = self.with_traits.iter().find(|owner| self.get(owner).is_some());
        known.map_or(Ok(()), |owner| Err(format!("a trait of `{owner}`")))
    }

    fn item(&mut self, origin: Origin, item: Item) -> Result<()> {
        match item {
            Item::Use(item) if !renames(&item.tree) => Ok(()),
            Item::Fn(item) => self.function(origin, "", item.attrs, item.sig, *item.block),
            Item::Const(item) => self.constant("", &item.ident, *item.ty, *item.expr),
            // A tuple struct cannot be made or matched, so its traits do not matter either.
            Item::Struct(item) if !matches!(item.fields, Fields::Named(_)) => Ok(()),
            Item::Struct(item) => {
                let name = item.ident.to_string();
                self.insert(name.clone(), Entry::Shape(shape(&name, &item.ident, 0, item.fields)))
            }
            Item::Enum(item) => self.variants(item),
            Item::Impl(item) => self.members(origin, item),
            _ => Err("an item that is no function, constant, struct, enum or plain import".into()),
        }
    }

    fn variants(&mut self, item: syn::ItemEnum) -> Result<()> {
        let (owner, mut shapes, mut next) = (item.ident.to_string(), Vec::new(), 0);
        for variant in item.variants {
            if let Some((_, given)) = &variant.discriminant {
                next = integer(given).ok_or("a discriminant that is no plain number")?;
            }
            let shape = shape(&owner, &variant.ident, next, variant.fields);
            self.insert(qualified(&owner, &shape.name), Entry::Shape(shape.clone()))?;
            shapes.push(shape);
            next += 1;
        }
        self.insert(owner, Entry::Enum(shapes))
    }

    fn members(&mut self, origin: Origin, item: syn::ItemImpl) -> Result<()> {
        let owner = type_name(&item.self_ty).ok_or("an `impl` of a type with no name")?;
        if item.trait_.is_some() {
            self.with_traits.push(owner);
            return Ok(());
        }
        item.items.into_iter().try_for_each(|member| match member {
            ImplItem::Fn(item) => self.function(origin, &owner, item.attrs, item.sig, item.block),
            ImplItem::Const(item) => self.constant(&owner, &item.ident, item.ty, item.expr),
            _ => Err(format!("a member of `{owner}` that is no function or constant")),
        })
    }

    fn function(
        &mut self,
        origin: Origin,
        owner: &str,
        attributes: Vec<Attribute>,
        signature: Signature,
        body: Block,
    ) -> Result<()> {
        let scope = if let (Origin::Module(module), "") = (origin, owner) { module } else { owner };
        let (name, owner) = (qualified(scope, &signature.ident.to_string()), owner.into());
        let is_claim = attributes.iter().any(|attribute| attribute.path().is_ident("claim"));
        let function = Rc::new(Function { name, owner, origin, attributes, signature, body });
        if !is_claim {
            return self.insert(function.name.clone(), Entry::Function(function));
        }
        if self.claims.iter().any(|claim| claim.name == function.name) {
            return Err(format!("a second claim `{}`", function.name));
        }
        self.claims.push(function);
        Ok(())
    }

    fn constant(&mut self, owner: &str, name: &syn::Ident, ty: Type, value: Expr) -> Result<()> {
        let constant = Rc::new(Constant { owner: owner.into(), ty, value });
        self.insert(qualified(owner, &name.to_string()), Entry::Constant(constant))
    }

    fn insert(&mut self, name: String, entry: Entry) -> Result<()> {
        let old = self.entries.insert(name.clone(), entry);
        old.map_or(Ok(()), |_| Err(format!("a second `{name}`")))
    }
}

fn qualified(owner: &str, name: &str) -> String {
    if owner.is_empty() { name.into() } else { format!("{owner}::{name}") }
}

fn shape(owner: &str, name: &syn::Ident, discriminant: u128, fields: Fields) -> Rc<Shape> {
    let field = |(index, field): (usize, syn::Field)| {
        (field.ident.map_or(index.to_string(), |name| name.to_string()), field.ty)
    };
    let fields = fields.into_iter().enumerate().map(field).collect();
    Rc::new(Shape { owner: owner.into(), name: name.to_string(), discriminant, fields })
}

fn renames(tree: &UseTree) -> bool {
    match tree {
        UseTree::Path(path) => renames(&path.tree),
        UseTree::Group(group) => group.items.iter().any(renames),
        UseTree::Name(_) => false,
        _ => true,
    }
}

/// The value of a literal.
pub fn integer(expr: &Expr) -> Option<u128> {
    let Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. }) = expr else { return None };
    number.base10_parse().ok()
}

pub fn path_name(path: &syn::Path) -> String {
    let segments: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
    segments.join("::")
}

pub fn type_name(ty: &Type) -> Option<String> {
    if let Type::Path(ty) = ty { Some(path_name(&ty.path)) } else { None }
}

/// The name in a pattern that is only a name.
pub fn pattern_name(pattern: &Pat) -> Option<String> {
    if let Pat::Ident(pattern) = pattern { Some(pattern.ident.to_string()) } else { None }
}
