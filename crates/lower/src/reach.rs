//! The part of what the verifier accepts that native code can do.

use kopsc_isa::{Insn, InsnId, Wide};
use kopsc_platform::{Special, helpers};
use kopsc_verifier::{Agreed, ErrorCode, Finding, Memory, Verified};

use crate::HelperCall;

/// Names the first thing in a program that no back end can emit. Back ends take only programs that
/// pass this.
pub fn check_native(program: &Verified) -> Result<(), Finding> {
    let whole = if program.object().big_endian {
        Some("a big-endian object".into())
    } else if program.program().hook.is_none_or(|hook| !hook.is_native()) {
        Some(format!("programs in section `{}`", program.program().section))
    } else {
        None
    };
    let reached = program.code().insns().ids().filter(|&at| program.facts().insns[at].reached);
    let parts = reached.filter_map(|at| Some((at, lacking(program, at)?)));
    let first = whole.map(|what| (InsnId(0), what)).into_iter().chain(parts).next();
    let cycle =
        || Some((kopsc_sfi::cyclic_call(program)?, "functions that call each other".into()));
    let first = first.or_else(cycle);
    first.map_or(Ok(()), |(at, what)| {
        Err(Finding::new(ErrorCode::Unsupported, at, format!("kopsc cannot compile or run {what}"))
            .help("the program is safe, and `kopsc check` accepts it"))
    })
}

fn lacking(program: &Verified, at: InsnId) -> Option<String> {
    let object = program.object();
    Some(match program.code()[at] {
        _ if program.facts().insns[at].callback == Agreed::Several => {
            "a call that is given different callbacks on different paths".into()
        }
        Insn::CallHelper(id) if HelperCall::plan(program, at, id).is_none() => {
            format!("a call to `{}`", helpers::c_name(id).unwrap_or_default())
        }
        Insn::CallKernel(id) | Insn::Set { value: Wide::Extern(id), .. } => {
            format!("a use of the kernel's `{}`", object.externs[id].name())
        }
        Insn::Set { value: Wide::Map(id) | Wide::MapValue(id, _), .. } => {
            let def = &object.maps[id].def;
            match &def.special {
                Special::Unmodelled(what) => format!("maps whose values hold {what}"),
                _ if def.map_type.is_native() => return None,
                _ if object.heap.as_ref().is_some_and(|heap| heap.map == id) => return None,
                _ => format!("a {}", def.map_type),
            }
        }
        Insn::LoadPacket { .. } => "legacy packet loads".into(),
        _ if program.facts().insns[at].may_fault => "a load from the kernel's structs".into(),
        _ => match program.facts().insns[at].memory.one()? {
            Memory::Context(field) if field.path.is_empty() => format!("a use of `{}`", field.name),
            _ => return None,
        },
    })
}
