//! [Formulas](Formula), as steps.

use foldhash::HashMap;
use kopsc_isa::{AluOp, Width};
use kopsc_platform::{Export, Formula, Import, Var};

use super::Builder;
use crate::equal::memory::Kind;
use crate::equal::source::{Callee, Op, Site, Test, Value};

impl Builder<'_> {
    pub fn formula(&mut self, formula: &Formula, inputs: &[Value], kind: Kind) -> Value {
        self.part(formula, &(0..).map(Var).zip(inputs.iter().copied()).collect(), kind)
    }

    fn part(&mut self, formula: &Formula, vars: &HashMap<Var, Value>, kind: Kind) -> Value {
        let count = match formula {
            Formula::If(..) => 2,
            Formula::Let(..) => 1,
            _ => usize::MAX,
        };
        let operands = formula.operands().into_iter().take(count);
        let values = Vec::from_iter(operands.map(|operand| self.part(operand, vars, kind)));
        let wide = |op, b| move |dst, a| Op::Alu(dst, op, Width::W64, a, b);
        match *formula {
            Formula::Const(number) => Value::Const(number as u64),
            Formula::Var(var) => vars.get(&var).copied().unwrap_or(Value::Const(0)),
            Formula::Cell(import) => Value::Cell(import),
            Formula::Load(size, _, offset) => {
                self.compute(|dst| Op::Load(dst, size, Site::Memory(values[0], offset, kind)))
            }
            Formula::Store(size, _, offset, _) => {
                self.push(Op::Store(size, Site::Memory(values[0], offset, kind), values[1]));
                Value::Const(0)
            }
            Formula::Alu(op, ..) => self.compute(|dst| wide(op, values[1])(dst, values[0])),
            Formula::Unary(op, _) => self.compute(|dst| Op::Unary(dst, op, values[0])),
            Formula::NonNull(_) => values[0],
            Formula::ThisCpu(_) => {
                let offset = Value::Cell(Import::Export(Export::ThisCpuOffset));
                self.compute(|dst| wide(AluOp::Add, offset)(dst, values[0]))
            }
            Formula::If(cond, ref parts) => {
                let test = Test(cond, Width::W64, values[0], values[1]);
                self.either(test, |this, holds| {
                    this.part(&parts[3 - usize::from(holds)], vars, kind)
                })
            }
            Formula::Let(var, _, ref body) => {
                let mut inner = vars.clone();
                inner.insert(var, values[0]);
                self.part(body, &inner, kind)
            }
            Formula::Call(import, _) => {
                let arguments = values.into_iter().enumerate().collect();
                self.compute(|dst| Op::Call(dst, Callee::Import(import), arguments))
            }
        }
    }
}
