//! The part of native code that the user-space runtime can serve.

use kopsc_isa::{Insn, InsnId, MapId, Wide};
use kopsc_platform::View;
use kopsc_runtime::{Lacking, holds_sockets, serves_native_call};
use kopsc_scenario::Framing;
use kopsc_verifier::Memory;

use crate::Verified;

/// Something in a program that only a kernel can serve.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{program}`{}: {lacking}", place.as_ref().map_or(String::new(), |place| format!(", {place}")))]
pub struct Unrunnable {
    program: String,
    place: Option<String>,
    pub(crate) lacking: Lacking,
}

impl Verified<'_> {
    /// Whether the user-space runtime has every context, call and struct of the kernel that the
    /// native code of these programs can reach. It names the maps that it lacks when it loads that.
    pub fn fit_for_user_space(&self) -> Result<(), Box<Unrunnable>> {
        self.programs.iter().try_for_each(check)
    }
}

/// The same for one program.
pub(crate) fn check(proof: &kopsc_verifier::Verified) -> Result<(), Box<Unrunnable>> {
    let program = proof.program();
    let mut reached = proof.code().insns().ids().filter(|&at| proof.facts().insns[at].reached);
    let place = |at: InsnId| match program.sources.source(at) {
        Some(source) => format!("{}:{}", source.file, source.line),
        None => format!("instruction {at}"),
    };
    let first = match Framing::of(proof.hook()) {
        Some(_) => reached.find_map(|at| Some((lacking(proof, at)?, Some(place(at))))),
        None => Some((Lacking::Section(program.section.clone()), None)),
    };
    if let Some((lacking, place)) = first {
        return Err(Unrunnable { program: program.name.clone(), place, lacking }.into());
    }
    Ok(())
}

/// A map of sockets that a call may be given: its `only` map, or else any that the program names.
fn socket_map(proof: &kopsc_verifier::Verified, only: Option<MapId>) -> Option<MapId> {
    let is_it = |map: &MapId| holds_sockets(proof.object().maps[*map].def.map_type);
    let named = |insn: &Insn| match *insn {
        Insn::Set { value: Wide::Map(map), .. } => Some(map),
        _ => None,
    };
    match only {
        Some(_) => only.filter(is_it),
        None => proof.code().insns().values().iter().filter_map(named).find(is_it),
    }
}

fn lacking(proof: &kopsc_verifier::Verified, at: InsnId) -> Option<Lacking> {
    let facts = &proof.facts().insns[at];
    let is_served = proof.row(at).is_some_and(|row| serves_native_call(proof.hook(), row));
    let name = |id| proof.object().externs[id].name();
    if proof.row(at).is_some_and(|row| row.map_op.is_some())
        && let Some(map) = socket_map(proof, facts.map.one())
    {
        return Some(Lacking::Sockets(proof.object().maps[map].name.clone()));
    }
    Some(match (proof.code()[at], facts.memory.one()) {
        (Insn::CallHelper(id), _) if !is_served => Lacking::Helper(id),
        (Insn::CallKernel(id), _) if !is_served => Lacking::Function(name(id).into()),
        (Insn::Set { value: Wide::Extern(id), .. }, _) => {
            Lacking::Model(format!("the kernel's `{}`", name(id)))
        }
        _ if facts.may_fault => Lacking::Model("a load from the kernel's structs".into()),
        (_, Some(Memory::Context(field))) if View::XdpSocket.record().fields.contains(field) => {
            Lacking::Model(format!("the `{}` of an XDP socket", field.name))
        }
        _ => return None,
    })
}
