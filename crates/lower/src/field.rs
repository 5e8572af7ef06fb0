//! What an access to a context or a socket becomes.

use kopsc_isa::{AluOp, Insn, InsnId, UnaryOp, Width};
use kopsc_platform::{ContextField, FieldAccess, Formula, Layouts, MissingField, Var};
use kopsc_verifier::{Memory, Verified};

/// A program that reads this field of a packet gets `tstamp` as it is.
const TSTAMP_TYPE: &str = "tstamp_type";

/// The field that an instruction loads or stores, if the kernel would rewrite that.
pub(crate) fn rewritten(program: &Verified, at: InsnId) -> Option<&'static ContextField> {
    let Memory::Context(field) = program.facts().insns[at].memory.one()? else { return None };
    field.is_rewritten().then_some(field)
}

pub(crate) fn reads_tstamp_type(program: &Verified) -> bool {
    let teller = program.hook().context().fields.iter().find(|field| field.name == TSTAMP_TYPE);
    teller
        .is_some_and(|it| program.facts().hook.context.iter().any(|read| read.offset == it.offset))
}

/// The formula of a load or a store, unless it is a plain one. Its inputs are the base register and
/// what is stored, and it gives what is loaded.
pub fn field_formula(
    program: &Verified,
    at: InsnId,
    layouts: &Layouts,
) -> Result<Option<Formula>, MissingField> {
    let Some(field) = rewritten(program, at) else { return Ok(None) };
    let (size, address, signed, writes) = match program.code()[at] {
        Insn::Load { size, signed, address, .. } => (size, address, signed, false),
        Insn::Store { size, address, .. } => (size, address, false, true),
        _ => return Ok(None),
    };
    let (hook, facts) = (program.hook(), program.facts());
    let offset = facts.insns[at].record_offset.one().expect("`check_native` took this access");
    let knows_tstamp_type = reads_tstamp_type(program);
    let access = FieldAccess { hook, offset, size, writes, knows_tstamp_type };
    let mut formula = field.formula(access, layouts)?;
    // Unlike Linux, the verifier lets a pointer move within its record.
    let moved = i64::from(offset) - i64::from(address.offset);
    if moved != 0 {
        let record = Formula::RECORD.alu(AluOp::Add, -moved);
        formula = Formula::Let(Var(0), record.into(), formula.into());
    }
    Ok(Some(if signed { formula.unary(UnaryOp::SignExtend(size, Width::W64)) } else { formula }))
}
