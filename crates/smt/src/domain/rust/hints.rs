//! What a claim says, and the hints by which it uses earlier claims.
//!
//! | In a claim | While it is proven | While it is used |
//! | --- | --- | --- |
//! | `require(c)` | Taken for granted from here on | The caller must show it |
//! | `ensure(c)` | A goal | Known |
//! | `lemma(claim, arguments..)` | What that claim ensures is known | Nothing |
//! | `given(claim, hint)` | That claim stands in for the function that it is about | Nothing |
//! | `invariant(hint)` | A loop is taken by induction | Nothing |
//! | `hide(value)` | Among integers, its words are free | The same |
//!
//! A *hint* is a closure whose parameters name variables of the code, and it applies wherever all
//! of them are in reach. That of `given` gives the claim's arguments beyond the function's own. A
//! wrong hint can only make a proof fail.

use std::rc::Rc;

use syn::punctuated::Punctuated;
use syn::{Expr, ReturnType, Token};

use super::source::{Function, Origin, path_name, pattern_name};
use super::types::combinations;
use super::value::{Closure, Kind, Scope, Value};
use super::{Flow, Machine, refuse};
use crate::domain::word::{Op, Word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// With hints, of which each may name only this many of the first claims.
    Prove(usize),
    /// With no hints: every function is run.
    Plain,
    /// Within a hint, which can neither panic nor use other hints.
    Hint(usize),
    /// Within a claim that is used, and whether that is for a call.
    Use(bool),
}

/// The conditions, and the facts before it, cannot all be true.
pub struct Goal {
    pub facts: usize,
    pub broken: Word,
    /// What it means if they can.
    pub meaning: &'static str,
}

/// A call that claims stand in for.
struct Call {
    function: Rc<Function>,
    arguments: Vec<Value>,
    result: Value,
    /// What `self` becomes, if it is a `&mut`.
    after: Option<Value>,
}

pub struct Proof {
    mode: Mode,
    pub facts: Vec<Word>,
    pub goals: Vec<Goal>,
    /// Whether the code panics, or calls a function outside what its claim requires.
    pub panics: Word,
    /// With the name of the function that the claim is about.
    givens: Vec<(String, Rc<Function>, Rc<Closure>)>,
    invariants: Vec<Rc<Closure>>,
    call: Option<Rc<Call>>,
}

impl Proof {
    pub fn new(mode: Mode) -> Self {
        let (facts, goals, givens, invariants) = Default::default();
        Self { mode, facts, goals, panics: Word::FALSE, givens, invariants, call: None }
    }
}

impl Function {
    /// The contents of an attribute such as `#[about(Bits::add)]`.
    pub fn attribute(&self, name: &str) -> Option<String> {
        let found = self.attributes.iter().find(|attribute| attribute.path().is_ident(name))?;
        found.parse_args().ok().as_ref().map(path_name)
    }
}

impl Machine<'_> {
    /// Arguments that between them are all that a claim can have, with what each takes for granted.
    /// A parameter with `#[cases(N)]` is each number up to N in turn, and then any above.
    pub fn cases(&mut self, claim: &Function) -> Flow<Vec<(Vec<Value>, Word)>> {
        let (mut lists, mut splits) = (Vec::new(), Vec::new());
        for parameter in claim.parameters() {
            let mut all = self.all_of(&parameter.ty)?;
            if let Some(attribute) = parameter.attrs.first() {
                let most =
                    attribute.parse_args::<syn::LitInt>().and_then(|most| most.base10_parse());
                let (Ok(most), &[Value::Word(any)]) = (most, &all[..]) else {
                    return refuse("an attribute that is not `cases(N)` on a number");
                };
                let (ty, words) = (self.words.ty(any), &mut self.words);
                all.splice(..0, (0..=most).map(|number| Value::Word(words.constant(ty, number))));
                let most = words.constant(ty, most);
                let (below, above) = (words.is_negative(any), words.binary(Op::Less, most, any));
                splits.push((lists.len(), any, words.or(below, above)));
            }
            lists.push(all);
        }
        let with_premise = |arguments: Vec<Value>| {
            let is_rest = |&&(at, any, _): &&(usize, Word, Word)| matches!(arguments[at], Value::Word(own) if own == any);
            let premises = splits.iter().filter(is_rest);
            let premise = premises.fold(Word::TRUE, |all, split| self.words.and(all, split.2));
            (arguments, premise)
        };
        Ok(combinations(lists).into_iter().map(with_premise).collect())
    }

    /// Carries out a call in a claim, if it is one of the table's.
    pub fn hint(&mut self, name: &str, arguments: &Punctuated<Expr, Token![,]>) -> Flow<bool> {
        let arguments: Vec<_> = arguments.iter().collect();
        match (name, self.proof.mode, &arguments[..]) {
            ("require", mode, [condition]) => {
                let condition = self.expr(condition)?;
                let condition = self.condition(&condition)?;
                let broken = self.words.not(condition);
                if mode == Mode::Use(true) {
                    self.note_panic(broken);
                }
                self.leave_if(broken, Value::UNIT)?;
            }
            ("ensure", mode, [condition]) => {
                let condition = self.expr(condition)?;
                let condition = self.condition(&condition)?;
                match mode {
                    Mode::Use(_) => self.assume(condition),
                    _ => self.demand(condition, "what it ensures may be false"),
                }
            }
            ("lemma", Mode::Prove(earlier) | Mode::Hint(earlier), [claim, rest @ ..]) => {
                let claim = self.earlier(claim, earlier)?;
                let arguments =
                    self.in_mode(Mode::Hint(earlier), |own| own.exprs(rest.iter().copied()))?;
                self.in_mode(Mode::Use(false), |machine| machine.run(&claim, "", arguments))?;
            }
            ("given", Mode::Prove(earlier), [claim, hint]) => {
                let (claim, hint) = (self.earlier(claim, earlier)?, self.closure(hint)?);
                let Some(about) = claim.attribute("about") else {
                    return refuse(format!("`{}`, which is about no function", claim.name));
                };
                self.proof.givens.push((about, claim, hint));
            }
            ("invariant", Mode::Prove(_), [hint]) => {
                let hint = self.closure(hint)?;
                self.proof.invariants.push(hint);
            }
            ("lemma" | "given" | "invariant", ..) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// No claim can rest on itself.
    fn earlier(&mut self, name: &Expr, count: usize) -> Flow<Rc<Function>> {
        let name = if let Expr::Path(name) = name { path_name(&name.path) } else { String::new() };
        let found = self.source.claims[..count].iter().find(|claim| claim.name == name);
        found.cloned().map_or_else(|| refuse(format!("`{name}`, which is no earlier claim")), Ok)
    }

    fn closure(&mut self, expr: &Expr) -> Flow<Rc<Closure>> {
        let Value::Closure(hint) = self.expr(expr)? else {
            return refuse("a hint that is no closure");
        };
        Ok(hint)
    }

    fn in_mode<T>(&mut self, mode: Mode, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.proof.mode, mode);
        let result = self.fenced(Vec::new(), work);
        self.proof.mode = outer;
        result
    }

    /// Whether this point is reached with the condition false.
    fn is_broken(&mut self, condition: Word) -> Word {
        let (guard, opposite) = (self.guard_from(0), self.words.not(condition));
        self.words.and(guard, opposite)
    }

    pub fn assume(&mut self, condition: Word) {
        let broken = self.is_broken(condition);
        if broken != Word::FALSE {
            self.proof.facts.push(self.words.not(broken));
        }
    }

    pub fn demand(&mut self, condition: Word, meaning: &'static str) {
        let (broken, facts) = (self.is_broken(condition), self.proof.facts.len());
        self.proof.goals.push(Goal { facts, broken, meaning });
        self.assume(condition);
    }

    pub fn panic_if(&mut self, condition: Word) {
        let is_code = self.frame().origin != Origin::Claims;
        if is_code && matches!(self.proof.mode, Mode::Prove(_) | Mode::Plain) {
            self.note_panic(condition);
        }
    }

    fn note_panic(&mut self, condition: Word) {
        let guard = self.guard_from(0);
        let reached = self.words.and(guard, condition);
        self.proof.panics = self.words.or(self.proof.panics, reached);
    }

    fn applies(&mut self, hint: &Closure) -> bool {
        let scope = &self.frame().scope;
        let is_there = |name: String| name == "round" || scope.find(&name).is_some();
        hint.code.inputs.iter().all(|pattern| pattern_name(pattern).is_some_and(is_there))
    }

    pub fn invariant(&mut self) -> Option<Rc<Closure>> {
        let all = self.proof.invariants.clone();
        let is_proving = matches!(self.proof.mode, Mode::Prove(_));
        all.into_iter().find(|hint| is_proving && self.applies(hint))
    }

    /// Calls a hint with the variables that it names.
    pub fn consult(&mut self, hint: &Closure) -> Flow<Value> {
        let Mode::Prove(earlier) = self.proof.mode else { return refuse("a hint within a hint") };
        let scope = self.frame().scope.clone();
        self.in_mode(Mode::Hint(earlier), |machine| {
            machine.framed((hint.scope.clone(), "", Origin::Claims), |machine| {
                for name in hint.code.inputs.iter().filter_map(pattern_name) {
                    let Some(place) = scope.find(&name) else { return refuse(format!("`{name}`")) };
                    machine.define(name, place.get().plain());
                }
                machine.expr(&hint.code.body)
            })
        })
    }

    /// The result of a call whose body need not be run: a new value, of which only claims tell.
    pub fn stand_in(
        &mut self,
        function: &Rc<Function>,
        arguments: &[Value],
    ) -> Flow<Option<Value>> {
        let call = match (self.proof.mode, self.proof.call.clone()) {
            (Mode::Use(_), Some(call)) if self.is_same(&call, function, arguments)? => call,
            (Mode::Prove(_), _) => match self.summarise(function, arguments)? {
                Some(call) => call,
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        if let (Some(Value::Borrowed(place)), Some(after)) = (arguments.first(), &call.after) {
            self.write(place, after)?;
        }
        Ok(Some(call.result.clone()))
    }

    fn is_same(&mut self, call: &Call, function: &Rc<Function>, arguments: &[Value]) -> Flow<bool> {
        let group = |parts: &[Value]| {
            Value::Group(Kind::Tuple, parts.iter().cloned().map(Value::plain).collect())
        };
        Ok(Rc::ptr_eq(function, &call.function)
            && self.words.equal(&group(arguments), &group(&call.arguments))? == Word::TRUE)
    }

    fn summarise(
        &mut self,
        function: &Rc<Function>,
        arguments: &[Value],
    ) -> Flow<Option<Rc<Call>>> {
        let mut givens = self.proof.givens.clone();
        givens.retain(|(about, _, hint)| *about == function.name && self.applies(hint));
        if givens.is_empty() {
            return Ok(None);
        }
        let call = Rc::new(self.free_call(function, arguments)?);
        for (_, claim, hint) in givens {
            let more = match self.consult(&hint)? {
                Value::Group(Kind::Tuple, parts) => parts,
                one => vec![one],
            };
            let all = [&call.arguments[..], &more].concat();
            self.proof.call = Some(call.clone());
            self.in_mode(Mode::Use(true), |machine| machine.run(&claim, "", all))?;
            self.proof.call = None;
        }
        Ok(Some(call))
    }

    fn free_call(&mut self, function: &Rc<Function>, arguments: &[Value]) -> Flow<Call> {
        let changes_more = arguments.iter().skip(function.changes_self().into());
        let (ReturnType::Type(_, ty), false) = (
            &function.signature.output,
            changes_more.into_iter().any(|argument| matches!(argument, Value::Borrowed(_))),
        ) else {
            return refuse(format!("a claim about `{}`, which has other effects", function.name));
        };
        let result =
            self.framed((Scope::default(), &function.owner, function.origin), |machine| {
                match &machine.all_of(ty)?[..] {
                    [only] => Ok(only.clone()),
                    [flag @ Value::Word(_), _] => machine.forgotten(flag),
                    _ => refuse(format!(
                        "a claim about `{}`, whose result has several forms",
                        function.name
                    )),
                }
            })?;
        let arguments: Vec<_> = arguments.iter().cloned().map(Value::plain).collect();
        let after = function.changes_self().then(|| self.forgotten(&arguments[0])).transpose()?;
        Ok(Call { function: function.clone(), arguments, result, after })
    }
}
