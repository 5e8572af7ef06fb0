//! The calls that the kernel rewrites once it has verified a program.

mod hidden;
mod inline;
mod lookup;
mod packet;

use kopsc_isa::{Insn, InsnId, Size};
use kopsc_platform::rewrite::{CURRENT_TASK, Hot, Rewrite};
use kopsc_platform::{Formula, Helper, Import, KernelFunction, Layouts, MapOp, MissingField};
use kopsc_verifier::Verified;

pub use self::packet::load_packet;

/// What keeps native code from making a call, as the end of "kopsc cannot compile …".
pub fn lacking(program: &Verified, at: InsnId, row: &Helper) -> Option<String> {
    let why = match row.rewrite {
        Rewrite::Lacking(why) => why,
        Rewrite::Hides(_, all) => {
            all.iter().find_map(|&one| hidden::argument(program, 0, at, one).err())?
        }
        Rewrite::PerCpu => per_cpu_pointer(program, at).err()?,
        Rewrite::None | Rewrite::Instead(_) | Rewrite::Inline(_) | Rewrite::Hot(_) => return None,
        Rewrite::OwnTask => return None,
    };
    Some(format!("a call to `{}`, {why}", row.c_name()))
}

/// What a call becomes in the `index`th program of its object, unless it is [`lacking`]. A
/// callback among its arguments has become an address that the kernel can call.
pub fn call(
    program: &Verified,
    index: u32,
    at: InsnId,
    row: &'static Helper,
    layouts: &Layouts,
) -> Result<Formula, MissingField> {
    const CHECKED: &str = "the call is not lacking";
    let mut arguments: Vec<_> = (0..row.args.len() as u8).map(Formula::argument).collect();
    let mut import = match (program.code()[at], program.facts().insns[at].map.one(), row.map_op) {
        (_, Some(map), Some(MapOp::Lookup)) => return lookup::formula(program, map, layouts),
        (_, Some(map), Some(op)) => Import::MapOp(map, op),
        (Insn::CallHelper(id), ..) => {
            Import::Helper(program.object().first_like(program.program()), id)
        }
        _ => function(row.c_name()),
    };
    match row.rewrite {
        Rewrite::None => {}
        Rewrite::Hides(kept, all) => {
            let argument = |&one| hidden::argument(program, index, at, one).expect(CHECKED);
            arguments.truncate(kept.into());
            arguments.extend(all.iter().map(argument));
        }
        Rewrite::Instead(name) => import = function(name),
        Rewrite::Inline(inline) => return Ok(inline::formula(inline)),
        Rewrite::Hot(hot) => {
            let inlined = inline::hot(hot, program.hook(), layouts);
            return Ok(inlined.unwrap_or(Formula::Call(import, arguments)));
        }
        Rewrite::PerCpu if arguments.len() == 1 => {
            return Ok(Formula::ThisCpu(per_cpu_pointer(program, at).expect(CHECKED).into()));
        }
        Rewrite::PerCpu => arguments[0] = per_cpu_pointer(program, at).expect(CHECKED),
        Rewrite::OwnTask => {
            let inlined = inline::hot(Hot::Task, program.hook(), layouts);
            arguments[1] = inlined.unwrap_or(Formula::plain_call(function(CURRENT_TASK), 0));
            arguments.push(hidden::GFP_ATOMIC.into());
        }
        Rewrite::Lacking(_) => unreachable!("{CHECKED}"),
    }
    Ok(Formula::Call(import, arguments))
}

fn function(name: &str) -> Import {
    Import::Function(KernelFunction::named(name).expect("the tables name it"))
}

/// An allocation starts with its per-CPU pointer.
fn per_cpu_pointer(program: &Verified, at: InsnId) -> Result<Formula, &'static str> {
    match hidden::facts(program, at).is_allocation.one() {
        Some(true) => Ok(Formula::argument(0).load(Size::B8, 0)),
        Some(false) => Ok(Formula::argument(0)),
        None => Err("which is given an allocation on one path and a variable on another"),
    }
}
