//! Statements and expressions.

use std::rc::Rc;

use syn::parse::ParseStream;
use syn::{Block, Expr, Item, Lit, Member, Pat, RangeLimits, Stmt, Token};

use super::source::{Entry, Function, Shape, path_name};
use super::value::{Closure, Kind, Place, Scope, Value};
use super::{Flow, Machine, Stop, refuse};
use crate::domain::word::{Ty, Word};

impl Machine<'_> {
    pub fn block(&mut self, block: &Block) -> Flow<Value> {
        self.scoped(|machine| {
            for statement in &block.stmts {
                if let Stmt::Item(item) = statement {
                    machine.item(item)?;
                }
            }
            block.stmts.iter().try_fold(Value::UNIT, |_, statement| machine.statement(statement))
        })
    }

    fn item(&mut self, item: &Item) -> Flow<()> {
        let (name, value) = match item {
            Item::Const(item) => {
                let value = self.expr(&item.expr)?;
                (item.ident.to_string(), self.coerce(value, &item.ty)?)
            }
            Item::Fn(item) => {
                let function = Function {
                    name: format!("{} within", item.sig.ident),
                    owner: String::new(),
                    origin: self.frame().origin,
                    attributes: Vec::new(),
                    signature: item.sig.clone(),
                    body: (*item.block).clone(),
                };
                (item.sig.ident.to_string(), Value::Function(Rc::new(function)))
            }
            _ => return refuse("an item in a block that is no function or constant"),
        };
        self.define(name, value);
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt) -> Flow<Value> {
        match statement {
            Stmt::Expr(expr, None) => return self.expr(expr),
            Stmt::Expr(expr, Some(_)) => drop(self.expr(expr)?),
            Stmt::Local(syn::Local { pat, init: Some(init), .. }) if init.diverge.is_none() => {
                let value = self.expr(&init.expr)?;
                self.bind(pat, value)?;
            }
            Stmt::Item(_) => {}
            _ => return refuse("a macro as a statement, or a `let` with `else` or with no value"),
        }
        Ok(Value::UNIT)
    }

    pub fn exprs<'e>(&mut self, all: impl IntoIterator<Item = &'e Expr>) -> Flow<Vec<Value>> {
        all.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn expr(&mut self, expr: &Expr) -> Flow<Value> {
        match expr {
            Expr::Paren(inner) => self.expr(&inner.expr),
            Expr::Block(inner) if inner.label.is_none() => self.block(&inner.block),
            Expr::Lit(literal) => self.literal(&literal.lit),
            Expr::Tuple(tuple) => Ok(Value::Group(Kind::Tuple, self.exprs(&tuple.elems)?)),
            Expr::Array(array) => Ok(Value::Group(Kind::Array, self.exprs(&array.elems)?)),
            Expr::Struct(data) => self.data(data),
            Expr::Range(range) => self.span(range),
            Expr::Path(_) | Expr::Field(_) | Expr::Index(_) => Ok(take(&self.place(expr)?)),
            Expr::Reference(reference) => match reference.mutability {
                Some(_) => Ok(Value::Borrowed(self.place(&reference.expr)?)),
                None => self.expr(&reference.expr),
            },
            Expr::Unary(unary) => self.unary(unary),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Cast(cast) => self.cast(cast),
            Expr::Assign(assign) => {
                let value = self.expr(&assign.right)?;
                self.assign(&assign.left, &value).map(|()| Value::UNIT)
            }
            Expr::Call(call) => self.call_expr(call),
            Expr::MethodCall(call) => self.method(call),
            Expr::Closure(code) if code.capture.is_none() => {
                let frame = self.frame();
                let (scope, owner, origin) =
                    (frame.scope.clone(), frame.owner.clone(), frame.origin);
                Ok(Value::Closure(Rc::new(Closure { code: code.clone(), scope, owner, origin })))
            }
            Expr::If(choice) => self.choice(choice),
            Expr::Let(test) => {
                let value = self.expr(&test.expr)?;
                self.bind(&test.pat, value).map(Value::Word)
            }
            Expr::Match(choice) => {
                let value = self.expr(&choice.expr)?;
                self.arms(&value, &choice.arms)
            }
            Expr::Macro(call) if call.mac.path.is_ident("matches") => self.matches(&call.mac),
            Expr::ForLoop(each) if each.label.is_none() => self.each(each).map(|()| Value::UNIT),
            Expr::Return(leave) => {
                let value = leave.expr.as_ref().map_or(Ok(Value::UNIT), |expr| self.expr(expr))?;
                self.leave_if(Word::TRUE, value).and(Err(Stop::Left))
            }
            Expr::Try(attempt) => {
                let Value::Maybe(is_some, inner) = self.expr(&attempt.expr)? else {
                    return refuse("`?` on what is no `Option`");
                };
                let is_none = self.words.not(is_some);
                self.leave_if(is_none, Value::NONE)?;
                Ok(*inner.expect("it may be `Some`"))
            }
            Expr::While(_) | Expr::Loop(_) => refuse("a loop that is no `for`"),
            Expr::Break(_) | Expr::Continue(_) => refuse("`break` or `continue`"),
            Expr::Macro(call) => refuse(format!("`{}!`", path_name(&call.mac.path))),
            _ => refuse("a label, a `move` closure, or another kind of expression"),
        }
    }

    pub fn literal(&mut self, literal: &Lit) -> Flow<Value> {
        match literal {
            Lit::Bool(flag) => Ok(Value::Word(self.words.constant(Ty::BOOL, flag.value.into()))),
            Lit::Int(number) => match (number.base10_parse(), Ty::named(number.suffix())) {
                (Ok(bits), Some(ty)) => Ok(Value::Word(self.words.constant(ty, bits))),
                (Ok(bits), None) if number.suffix().is_empty() && bits <= Ty::I128.max() => {
                    Ok(self.words.loose(bits))
                }
                _ => refuse(format!("the literal `{number}`")),
            },
            _ => refuse("a literal that is no integer"),
        }
    }

    fn span(&mut self, range: &syn::ExprRange) -> Flow<Value> {
        let (Some(start), Some(end)) = (&range.start, &range.end) else {
            return refuse("a range with an open end");
        };
        let (start, end) = (self.expr(start)?, self.expr(end)?);
        if let (Value::Loose(_), Value::Loose(_)) = (&start, &end) {
            return refuse("a range of no known type");
        }
        let (start, end, _) = self.words.pair(&start, &end)?;
        match (&range.limits, self.source.get("RangeInclusive")) {
            (RangeLimits::HalfOpen(_), _) => Ok(Value::Span(start, end)),
            (_, Some(Entry::Shape(closed))) => {
                self.construct(closed.clone(), vec![Value::Word(start), Value::Word(end)])
            }
            _ => refuse("`..=`"),
        }
    }

    fn choice(&mut self, choice: &syn::ExprIf) -> Flow<Value> {
        let outer = self.frame().scope.clone();
        self.scoped(|machine| {
            let test = machine.expr(&choice.cond)?;
            let test = machine.condition(&test)?;
            machine.branch(test, &mut |machine, holds| match &choice.else_branch {
                _ if holds => machine.block(&choice.then_branch),
                Some((_, otherwise)) => {
                    machine.frame().scope = outer.clone();
                    machine.expr(otherwise)
                }
                None => Ok(Value::UNIT),
            })
        })
    }

    /// A `match` covers every value, so its last arm needs no test.
    fn arms(&mut self, value: &Value, arms: &[syn::Arm]) -> Flow<Value> {
        let Some((arm, rest)) = arms.split_first() else { return refuse("a `match` with a gap") };
        let outer = self.frame().scope.clone();
        self.scoped(|machine| {
            let test = machine.bind(&arm.pat, value.clone())?;
            let test = if rest.is_empty() && test != Word::FALSE { Word::TRUE } else { test };
            machine.branch(test, &mut |machine, holds| {
                if holds {
                    return machine.expr(&arm.body);
                }
                machine.frame().scope = outer.clone();
                machine.arms(value, rest)
            })
        })
    }

    fn matches(&mut self, call: &syn::Macro) -> Flow<Value> {
        let parts = call.parse_body_with(|input: ParseStream| {
            let (expr, _) = (input.parse::<Expr>()?, input.parse::<Token![,]>()?);
            Ok((expr, Pat::parse_multi(input)?))
        });
        let Ok((expr, pattern)) = parts else { return refuse("`matches!` with a guard") };
        let value = self.expr(&expr)?;
        self.scoped(|machine| machine.bind(&pattern, value)).map(Value::Word)
    }

    fn data(&mut self, data: &syn::ExprStruct) -> Flow<Value> {
        let shape = self.shape(&data.path)?;
        let mut parts = vec![Value::Spent; shape.fields.len()];
        for field in &data.fields {
            parts[position(&shape, &field.member)?] = self.expr(&field.expr)?;
        }
        if let Some(rest) = &data.rest
            && let Value::Group(_, rest) = self.expr(rest)?
        {
            let gaps = parts.iter_mut().zip(rest).filter(|(part, _)| matches!(part, Value::Spent));
            gaps.for_each(|(part, default)| *part = default);
        }
        self.construct(shape, parts)
    }

    fn assign(&mut self, left: &Expr, value: &Value) -> Flow<()> {
        if let (Expr::Tuple(tuple), Value::Group(_, parts)) = (left, value) {
            return tuple
                .elems
                .iter()
                .zip(parts)
                .try_for_each(|(left, part)| self.assign(left, part));
        }
        let place = self.place(left)?;
        self.write(&place, value)
    }

    /// Where an expression's value is. That of most is in a new cell.
    pub fn place(&mut self, expr: &Expr) -> Flow<Place> {
        let value = match expr {
            Expr::Paren(inner) => return self.place(&inner.expr),
            Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) => {
                return Ok(self.place(expr)?.target());
            }
            Expr::Field(field) => {
                let base = self.place(&field.base)?.target();
                return match (base.get(), &field.member) {
                    (Value::Group(Kind::Data(shape), _), name) => {
                        Ok(base.part(position(&shape, name)?))
                    }
                    (Value::Group(..), Member::Unnamed(number)) => {
                        Ok(base.part(number.index as usize))
                    }
                    _ => refuse("a field of what has none"),
                };
            }
            Expr::Index(item) => {
                let (base, index) = (self.place(&item.expr)?.target(), self.expr(&item.index)?);
                let index = self.words.typed(&index, Ty::USIZE)?;
                return match (base.get(), self.words.value(index)) {
                    (Value::Group(_, parts), Some(index)) if index < parts.len() as u128 => {
                        Ok(base.part(index as usize))
                    }
                    _ => refuse("an index that is not a constant in bounds"),
                };
            }
            Expr::Path(path) if path.qself.is_none() => {
                match self.frame().scope.find(&path_name(&path.path)) {
                    Some(place) => return Ok(place),
                    None => self.global(&path.path)?,
                }
            }
            Expr::Path(_) => return refuse("a path with `<..>`"),
            _ => self.expr(expr)?,
        };
        Ok(self.cell(value))
    }

    pub fn global(&mut self, path: &syn::Path) -> Flow<Value> {
        let name = self.resolve(path);
        let number = name.split_once("::").and_then(|(ty, item)| Some((Ty::named(ty)?, item)));
        match (self.source.get(&name), number) {
            (Some(Entry::Function(function)), _) => Ok(Value::Function(function.clone())),
            (Some(Entry::Shape(shape)), _) => self.construct(shape.clone(), Vec::new()),
            (Some(Entry::Constant(constant)), _) => {
                let origin = self.frame().origin;
                self.framed((Scope::default(), &constant.owner, origin), |machine| {
                    let value = machine.expr(&constant.value)?;
                    machine.coerce(value, &constant.ty)
                })
            }
            (_, Some((ty, "MIN"))) => Ok(Value::Word(self.words.constant(ty, ty.min() as u128))),
            (_, Some((ty, "MAX"))) => Ok(Value::Word(self.words.constant(ty, ty.max()))),
            (_, Some((ty, "BITS"))) => {
                Ok(Value::Word(self.words.constant(Ty::U32, ty.bits.into())))
            }
            _ if name == "None" => Ok(Value::NONE),
            _ => refuse(format!("`{name}`")),
        }
    }
}

/// Reads a value. An iterator is used up, so that none is taken to start again.
pub fn take(place: &Place) -> Value {
    place.with(|value| match value {
        Value::Items(_) | Value::Span(..) => std::mem::replace(value, Value::Spent),
        _ => value.clone(),
    })
}

pub fn position(shape: &Shape, member: &Member) -> Flow<usize> {
    let wanted = match member {
        Member::Named(name) => name.to_string(),
        Member::Unnamed(number) => number.index.to_string(),
    };
    let found = shape.fields.iter().position(|(name, _)| *name == wanted);
    found.map_or_else(|| refuse(format!("the field `{wanted}`")), Ok)
}
