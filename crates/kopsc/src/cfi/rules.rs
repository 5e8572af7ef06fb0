//! What a policy may not do, beyond the helpers that its hook lacks: anything else that makes an
//! indirect call, or by which its answer could change after it is attached.

use kopsc_isa::{Insn, InsnId};
use kopsc_platform::{MapType, ProgramType};
use kopsc_verifier::{ErrorCode, Finding, Verified};

/// Passes any other kind of program.
pub fn check_policy(program: &Verified) -> Result<(), Finding> {
    if program.program().hook.is_none_or(|hook| hook.program_type != ProgramType::Ekcfi) {
        return Ok(());
    }
    let reached = program.code().insns().ids().filter(|&at| program.facts().insns[at].reached);
    let parts = reached.filter_map(|at| Some((at, of_insn(program, at)?)));
    let whole = of_object(program.object()).map(|breach| (InsnId(0), breach));
    whole.into_iter().chain(parts).next().map_or(Ok(()), |(at, (what, help))| {
        Err(Finding::new(ErrorCode::Unsupported, at, format!("a policy cannot {what}")).help(help))
    })
}

/// What is done, and the advice.
type Breach = (String, &'static str);

/// The stub is bound to every map of the object, so those that it never names count too.
fn of_object(object: &kopsc_elf::Object) -> Option<Breach> {
    if object.heap.is_some() {
        let help = "a heap can be written, and its faults and polls make indirect calls";
        return Some(("have a heap".into(), help));
    }
    if object.cancels() {
        let help = "a poll reads the clock by an indirect call; bound each loop, and drop --cancel";
        return Some(("be cancellable".into(), help));
    }
    object.maps.values().iter().find_map(|map| {
        let (name, def) = (&map.name, &map.def);
        if !matches!(def.map_type, MapType::ARRAY | MapType::HASH) {
            let help = "use a plain array or hash map";
            Some((format!("have the map `{name}`, of type {}", def.map_type), help))
        } else if !def.is_writable() {
            None
        } else if map.data.is_some() {
            Some((format!("have writable variables, as in `{name}`"), "make them `const volatile`"))
        } else {
            let help = "declare it with `__uint(map_flags, BPF_F_RDONLY_PROG)`";
            Some((format!("have the writable map `{name}`"), help))
        }
    })
}

fn of_insn(program: &Verified, at: InsnId) -> Option<Breach> {
    let facts = &program.facts().insns[at];
    let (what, help) = match program.code()[at] {
        Insn::CallKernel(_) => ("call a kernel function", "that may make indirect calls"),
        Insn::CallHelper(_) if program.row(at)?.map_op.is_some() && facts.map.one().is_none() => (
            "look in different maps at one call",
            "the kernel would pick the lookup by an indirect call; give each map a call of its own",
        ),
        _ if facts.may_fault => {
            ("read the kernel's memory", "the kernel handles a fault there with indirect calls")
        }
        _ => return None,
    };
    Some((what.into(), help))
}
