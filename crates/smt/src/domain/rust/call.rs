//! Calls, and the few functions of Rust's library that the prelude cannot spell.

use std::rc::Rc;

use syn::{Expr, ReturnType};

use super::expr::take;
use super::source::{Entry, Function, Origin};
use super::value::{Kind, Scope, Value};
use super::{Flow, Machine, Stop, refuse};
use crate::domain::word::{Op, Ty, Word};

/// Only recursion goes deeper.
const MOST_FRAMES: usize = 32;

impl Machine<'_> {
    pub fn call_expr(&mut self, call: &syn::ExprCall) -> Flow<Value> {
        let name = if let Expr::Path(path) = &*call.func {
            self.resolve(&path.path)
        } else {
            String::new()
        };
        let frame = self.frame();
        let (is_local, is_claim) =
            (frame.scope.find(&name).is_some(), frame.origin == Origin::Claims);
        if is_claim && !is_local && self.hint(&name, &call.args)? {
            return Ok(Value::UNIT);
        }
        let mut arguments = self.exprs(&call.args)?;
        let number = name.split_once("::").and_then(|(ty, item)| Some((Ty::named(ty)?, item)));
        match (self.source.get(&name), number, &mut arguments[..]) {
            (Some(Entry::Shape(shape)), ..) => self.construct(shape.clone(), arguments),
            (_, Some((to, "from")), [Value::Word(word)]) => {
                Ok(Value::Word(self.words.cast(*word, to)))
            }
            (_, Some((to, "try_from")), [Value::Word(word)]) => Ok(self.try_from(to, *word)),
            (.., [inner]) if name == "Some" => {
                Ok(Value::Maybe(Word::TRUE, Some(Box::new(inner.clone()))))
            }
            (.., [value]) if name == "hide" && self.frame().origin.is_ours() => Ok(value
                .map_words(&mut |word| {
                    self.words.hide(word);
                    word
                })),
            (.., [item]) if name == "std::array::from_fn" => {
                Ok(Value::Generated(Box::new(item.clone())))
            }
            _ => {
                let callee = self.expr(&call.func)?;
                self.call(&callee, arguments)
            }
        }
    }

    pub fn call(&mut self, callee: &Value, arguments: Vec<Value>) -> Flow<Value> {
        match callee {
            Value::Function(function) => self.invoke(function, &function.owner, arguments),
            Value::Closure(closure) if closure.code.inputs.len() == arguments.len() => {
                self.framed((closure.scope.clone(), &closure.owner, closure.origin), |machine| {
                    for (pattern, argument) in closure.code.inputs.iter().zip(arguments) {
                        machine.bind(pattern, argument)?;
                    }
                    machine.expr(&closure.code.body)
                })
            }
            _ => refuse("a call of what is no function of so many arguments"),
        }
    }

    /// Calls now what Rust calls later, or never. It may have no effect that would tell.
    pub fn call_lazily(&mut self, callee: &Value, arguments: Vec<Value>) -> Flow<Value> {
        self.fenced(Vec::new(), |machine| machine.call(callee, arguments))
    }

    fn invoke(
        &mut self,
        function: &Rc<Function>,
        owner: &str,
        arguments: Vec<Value>,
    ) -> Flow<Value> {
        match self.stand_in(function, &arguments)? {
            Some(result) => Ok(result),
            None => self.run(function, owner, arguments),
        }
    }

    /// Runs the function's own body.
    pub fn run(&mut self, function: &Function, owner: &str, arguments: Vec<Value>) -> Flow<Value> {
        if arguments.len() != function.signature.inputs.len() || self.frames.len() > MOST_FRAMES {
            return refuse(format!(
                "recursion or a wrong number of arguments in `{}`",
                function.name
            ));
        }
        let result = self.framed((Scope::default(), owner, function.origin), |machine| {
            for (input, argument) in function.signature.inputs.iter().zip(arguments) {
                match input {
                    syn::FnArg::Receiver(_) => machine.define("self".into(), argument),
                    syn::FnArg::Typed(typed) => {
                        let argument = machine.coerce(argument, &typed.ty)?;
                        machine.bind(&typed.pat, argument)?;
                    }
                }
            }
            machine.block(&function.body)
        });
        match (result, &function.signature.output) {
            (Ok(value), ReturnType::Type(_, ty)) => self
                .framed((Scope::default(), owner, function.origin), |machine| {
                    machine.coerce(value, ty)
                }),
            (Err(Stop::Unsupported(what)), _) if !what.contains(", in `") => {
                refuse(format!("{what}, in `{}`", function.name))
            }
            (result, _) => result,
        }
    }

    pub fn method(&mut self, call: &syn::ExprMethodCall) -> Flow<Value> {
        let (place, name) = (self.place(&call.receiver)?.target(), call.method.to_string());
        let receiver = take(&place);
        let (family, owner) = match &receiver {
            Value::Word(word) if self.words.ty(*word) == Ty::BOOL => ("bool", None),
            Value::Word(word) => ("Integer", Some(self.words.ty(*word).name())),
            Value::Group(Kind::Data(shape), _) => (&*shape.owner, None),
            Value::Group(Kind::Array, _) => ("Array", None),
            Value::Maybe(..) => ("Option", None),
            Value::Items(_) | Value::Span(..) => ("Iterator", None),
            _ => return refuse(format!("`{name}` on a value of no known type")),
        };
        let mut arguments = self.exprs(&call.args)?;
        let Some(Entry::Function(function)) = self.source.get(&format!("{family}::{name}")) else {
            return self.builtin(&name, receiver, &arguments);
        };
        arguments
            .insert(0, if function.changes_self() { Value::Borrowed(place) } else { receiver });
        self.invoke(function, owner.as_ref().unwrap_or(&function.owner), arguments)
    }

    fn builtin(&mut self, name: &str, receiver: Value, arguments: &[Value]) -> Flow<Value> {
        let op = match name {
            "wrapping_add" => Some(Op::Add),
            "wrapping_sub" => Some(Op::Sub),
            "wrapping_mul" => Some(Op::Mul),
            "product_fits" => Some(Op::MulFits),
            _ => None,
        };
        Ok(match (name, receiver, arguments, op) {
            (_, receiver @ Value::Word(_), [other], Some(op)) => {
                let (a, b, _) = self.words.pair(&receiver, other)?;
                Value::Word(self.words.binary(op, a, b))
            }
            // These two keep a type in sight where the condition is constant.
            ("then_some", Value::Word(is_some), [inner], _) => {
                Value::Maybe(is_some, Some(Box::new(inner.clone())))
            }
            ("unwrap_or", Value::Maybe(is_some, inner), [default], _) => {
                self.words.merge(is_some, inner.as_deref().unwrap_or(default), default)?
            }
            ("cast_unsigned", Value::Word(word), [], _) => {
                Value::Word(self.words.cast(word, Ty { signed: false, ..self.words.ty(word) }))
            }
            ("into", Value::Word(word), [], _) if Ty::I128.includes(self.words.ty(word)) => {
                Value::Loose(self.words.cast(word, Ty::I128))
            }
            ("map", Value::Group(Kind::Array, parts), [change], _) => {
                let parts = parts.into_iter().map(|part| self.call(change, vec![part]));
                Value::Group(Kind::Array, parts.collect::<Flow<_>>()?)
            }
            ("iter" | "into_iter", receiver, [], _) => Value::Items(self.items(receiver)?),
            ("rev", receiver, [], _) => {
                Value::Items(self.items(receiver)?.into_iter().rev().collect())
            }
            ("map" | "filter", receiver, [change], _) => {
                let items = self.items(receiver)?.into_iter();
                let items = items.map(|item| self.adapt(item, change, name == "filter"));
                Value::Items(items.collect::<Flow<_>>()?)
            }
            _ => return refuse(format!("the method `{name}`")),
        })
    }

    /// One item after `map` or `filter`.
    fn adapt(&mut self, item: (Word, Value), change: &Value, filters: bool) -> Flow<(Word, Value)> {
        let ((is_there, item), outer) = (item, self.frame().guard);
        self.frame().guard = self.words.and(outer, is_there);
        let result = self.call_lazily(change, vec![item.clone()])?;
        self.frame().guard = outer;
        if !filters {
            return Ok((is_there, result));
        }
        let stays = self.condition(&result)?;
        Ok((self.words.and(is_there, stays), item))
    }
}
