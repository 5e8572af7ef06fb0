//! [Formulas](Formula). A value stays a pointer for as long as it is used as one.

use std::collections::HashMap;

use kopsc_isa::{AluOp, Cond, Insn, InsnId, Reg, Size};
use kopsc_platform::{Formula, Var};
use kopsc_verifier::Memory;

use super::blocks::predicate;
use super::builder::{Val, def, int, put};
use super::function::Function;
use super::memory::Place;
use super::regs::Kind;

/// What a formula is evaluated in.
#[derive(Clone)]
struct Scope {
    values: HashMap<Var, (Kind, Val)>,
    /// The alias class of its accesses.
    memory: Option<Memory>,
}

impl Function<'_, '_> {
    /// A load or a store that the kernel would rewrite.
    pub fn field(&mut self, at: InsnId, formula: &Formula) {
        let (base, stored, dst) = match self.program.code()[at] {
            Insn::Load { dst, address, .. } => (address.base, Val::Int(0), Some(dst)),
            Insn::Store { address, src, .. } => (address.base, self.read(src, Size::B8), None),
            _ => unreachable!("only loads and stores have fields"),
        };
        let inputs = [(Kind::Ptr, self.get(base, Kind::Ptr)), (Kind::Int, stored)];
        let kind = if dst.is_some() { self.kinds(at)[0] } else { Kind::Int };
        let value = self.formula(formula, &inputs, self.facts(at).memory.one(), kind);
        dst.into_iter().for_each(|dst: Reg| self.regs.set(dst, kind, value));
    }

    pub fn formula(
        &mut self,
        formula: &Formula,
        inputs: &[(Kind, Val)],
        memory: Option<Memory>,
        wanted: Kind,
    ) -> Val {
        let values = (0..).map(Var).zip(inputs.iter().copied()).collect();
        self.evaluate(formula, &Scope { values, memory }, wanted)
    }

    fn evaluate(&mut self, formula: &Formula, scope: &Scope, wanted: Kind) -> Val {
        let (kind, value) = self.typed(formula, scope, wanted);
        kind.convert(&mut self.out, value, wanted)
    }

    fn at_offset(&mut self, address: &Formula, offset: i32, scope: &Scope) -> Place {
        let base = self.evaluate(address, scope, Kind::Ptr);
        Place { address: self.out.offset(base, Val::Int(offset.into())), memory: scope.memory }
    }

    /// The value, as the `wanted` kind if that comes as easily.
    fn typed(&mut self, formula: &Formula, scope: &Scope, wanted: Kind) -> (Kind, Val) {
        let number = match *formula {
            Formula::Const(number) => Val::Int(number),
            Formula::Var(var) => return scope.values[&var],
            Formula::Cell(import) => return (Kind::Ptr, self.cell(import)),
            Formula::Load(size, ref address, offset) => {
                let place = self.at_offset(address, offset, scope);
                if size == Size::B8 {
                    return (wanted, self.load_from(place, wanted.ty()));
                }
                let value = self.load_from(place, int(size));
                self.out.widen(value, size, false)
            }
            Formula::Store(size, ref address, offset, ref value) => {
                let place = self.at_offset(address, offset, scope);
                let value = self.evaluate(value, scope, Kind::Int);
                let value = self.out.narrow(value, size);
                self.store_to(place, int(size), value);
                Val::Int(0)
            }
            Formula::Alu(op, ref lhs, ref rhs) => {
                let [lhs, rhs] = [lhs, rhs].map(|it| self.evaluate(it, scope, Kind::Int));
                self.arithmetic(op, Size::B8, lhs, rhs)
            }
            Formula::Unary(op, ref operand) => {
                let operand = self.evaluate(operand, scope, Kind::Int);
                self.converted(op, operand)
            }
            Formula::ThisCpu(ref pointer) => {
                let (pointer, offset) =
                    (self.evaluate(pointer, scope, Kind::Int), self.this_cpu_offset());
                self.arithmetic(AluOp::Add, Size::B8, pointer, offset)
            }
            Formula::NonNull(ref address) => {
                let address = self.evaluate(address, scope, Kind::Ptr);
                self.assume_real(address);
                return (Kind::Ptr, address);
            }
            Formula::If(cond, ref parts) => {
                return (wanted, self.choose(cond, parts, scope, wanted));
            }
            Formula::Let(var, ref value, ref body) => {
                let mut inner = scope.clone();
                inner.values.insert(var, self.typed(value, scope, Kind::Int));
                return self.typed(body, &inner, wanted);
            }
            Formula::Call(import, ref arguments) => {
                let arguments = arguments.iter().map(|it| self.typed(it, scope, Kind::Int));
                let arguments = Vec::from_iter(arguments);
                return (wanted, self.call_import(import, &arguments, wanted));
            }
        };
        (Kind::Int, number)
    }

    fn choose(&mut self, cond: Cond, parts: &[Formula; 4], scope: &Scope, wanted: Kind) -> Val {
        let [mut lhs, mut rhs] = [0, 1].map(|it| self.evaluate(&parts[it], scope, Kind::Int));
        if cond == Cond::Set {
            (lhs, rhs) = (self.arithmetic(AluOp::And, Size::B8, lhs, rhs), Val::Int(0));
        }
        let holds = def!(self.out, "icmp {} i64 {lhs}, {rhs}", predicate(cond));
        let label = self.out.fresh();
        put!(self.out, "br i1 {holds}, label %then{label}, label %else{label}");
        let [then, otherwise] = [("then", &parts[2]), ("else", &parts[3])].map(|(arm, part)| {
            put!(self.out, "{arm}{label}:");
            let value = self.evaluate(part, scope, wanted);
            let from = self.out.next_block();
            put!(self.out, "br label %chosen{label}");
            format!("[{value}, %{from}]")
        });
        put!(self.out, "chosen{label}:");
        def!(self.out, "phi {} {then}, {otherwise}", wanted.ty())
    }
}
