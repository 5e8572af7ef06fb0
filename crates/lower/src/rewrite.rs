//! The calls that the kernel rewrites once it has verified a program.

use kopsc_isa::{Insn, InsnId, Size};
use kopsc_platform::{Formula, Helper, Import, KernelFunction, Layouts, MissingField};
use kopsc_verifier::Verified;

/// What keeps native code from making a call, as the end of "kopsc cannot compile …".
pub fn lacking(_program: &Verified, _at: InsnId, _row: &Helper) -> Option<String> {
    None
}

/// What a call becomes in the `index`th program of its object, unless it is [`lacking`]. A
/// callback among its arguments has become an address that the kernel can call.
pub fn call(
    program: &Verified,
    _index: u32,
    at: InsnId,
    row: &'static Helper,
    _layouts: &Layouts,
) -> Result<Formula, MissingField> {
    let operation = program.facts().insns[at].map.one().zip(row.map_op);
    let import = match (program.code()[at], operation) {
        (_, Some((map, op))) => Import::MapOp(map, op),
        (Insn::CallHelper(id), _) => {
            Import::Helper(program.object().first_like(program.program()), id)
        }
        _ => Import::Function(KernelFunction::named(row.c_name()).expect("it has a row")),
    };
    Ok(Formula::plain_call(import, row.args.len()))
}

/// A legacy packet load. Its inputs are the context and the offset, of which the low half counts.
/// It gives the number, or a negative one if the packet has no such bytes.
pub fn load_packet(_size: Size, _layouts: &Layouts) -> Result<Formula, MissingField> {
    Ok(Formula::Const(-1))
}
