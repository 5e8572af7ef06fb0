//! The context of a program that receives a kernel function's arguments.

use kopsc_btf::{Btf, Error, Kind, Parameter, TypeId};

use super::walk::{Tag, pointee};
use super::{Held, Trust, iterators, lsm, struct_ops, tracepoints, tracing};
use crate::{Attach, Hook, ProgramType, Returns};

/// How many slots of arguments a trampoline saves.
const MAX_SLOTS: usize = 12;

/// A typed context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arguments {
    /// One entry for each 8 bytes, the function's result included where the hook has it.
    pub slots: Vec<Held>,
    /// What the program may return, where its target decides that.
    pub returns: Option<Returns>,
    /// The slot that holds the previous program's result, whose low 32 bits lie within `returns`.
    pub verdict: Option<usize>,
}

impl Arguments {
    pub(super) fn new(slots: Vec<Held>) -> Self {
        Self { slots, returns: None, verdict: None }
    }
}

/// Why a program cannot have the target that it names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum NoTarget {
    #[error("the program names no target")]
    Unnamed,
    #[error("the kernel has no {what} `{name}`, unless in a module")]
    Absent { what: &'static str, name: String },
    #[error("no such program can be attached to `{name}`: {why}")]
    Refused { name: String, why: &'static str },
    #[error("a program on `{0}` cannot sleep")]
    CannotSleep(String),
    #[error("there is no model of {what} `{name}`")]
    Unmodelled { what: &'static str, name: String },
    #[error("the kernel's BTF is damaged: {0}")]
    Btf(#[from] Error),
}

impl NoTarget {
    /// Whether the program may be right, and cannot be checked.
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Unnamed | Self::Unmodelled { .. } | Self::Btf(_))
    }

    pub(super) fn refused(name: &str, why: &'static str) -> Self {
        Self::Refused { name: name.into(), why }
    }
}

/// The context of a program whose hook has a typed one. `target` is the function, tracepoint,
/// security hook or iterator as a section names it, or `struct.member` for struct_ops.
pub fn arguments(btf: &Btf, hook: Hook, target: &str) -> Result<Arguments, NoTarget> {
    use Attach::{ModifyReturn, TraceFentry, TraceFexit, TraceIter, TraceRawTp};
    match (hook.program_type, hook.attach) {
        _ if target.is_empty() => Err(NoTarget::Unnamed),
        (ProgramType::StructOps, _) => struct_ops::arguments(btf, hook, target),
        (ProgramType::Lsm, _) => lsm::arguments(btf, hook, target),
        (_, TraceRawTp) if hook.sleepable => Err(NoTarget::CannotSleep(target.into())),
        (_, TraceRawTp) => tracepoints::arguments(btf, target),
        (_, TraceIter) => iterators::arguments(btf, hook, target),
        (_, TraceFentry | TraceFexit | ModifyReturn) => tracing::arguments(btf, hook, target),
        _ => Err(NoTarget::Unmodelled { what: "this kind of program on", name: target.into() }),
    }
}

/// Whether a slot of a traced function or a tracepoint points to neither a record, an integer nor
/// `void`. Linux lets no program read such a slot.
pub fn is_opaque_slot(btf: &Btf, hook: Hook, target: &str, slot: usize) -> bool {
    let pointee = || {
        let (prototype, skipped) = match hook.attach {
            Attach::TraceFentry | Attach::TraceFexit | Attach::ModifyReturn => {
                (Prototype::of_function(btf, target), 0)
            }
            Attach::LsmMac | Attach::LsmCgroup => {
                (Prototype::of_function(btf, &format!("bpf_lsm_{target}")), 0)
            }
            Attach::TraceRawTp => {
                let name = format!("btf_trace_{target}");
                let (id, _) = btf.find(&name, |kind| matches!(kind, Kind::Typedef(_)))?;
                (Prototype::behind_pointer(btf, id), 1)
            }
            _ => return None,
        };
        let prototype = prototype.ok()??;
        let types = prototype.parameters.iter().skip(skipped).map(|parameter| parameter.ty);
        let slots = |ty| {
            std::iter::repeat_n(ty, btf.size_of(ty).map_or(1, |size| size.div_ceil(8) as usize))
        };
        match btf.strip(types.chain([prototype.returns]).flat_map(slots).nth(slot)?).ok()?.1 {
            Kind::Pointer(pointee) => Some(btf.strip(pointee).ok()?.1),
            _ => None,
        }
    };
    pointee()
        .is_some_and(|kind| !kind.is_record() && !matches!(kind, Kind::Void | Kind::Int { .. }))
}

/// Whether `name` is one of the words of `list`.
pub(super) fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|word| word == name)
}

/// What an argument of this type is. A pointer to anything but a record is a number.
pub(super) fn held(btf: &Btf, ty: TypeId, trust: Trust) -> Result<Held, Error> {
    let Some((ty, tag)) = pointee(btf, btf.strip(ty)?.1)? else { return Ok(Held::Number) };
    let trust = match tag {
        Tag::User => Trust::User,
        Tag::PerCpu => Trust::PerCpu,
        Tag::Rcu | Tag::None => trust,
    };
    Ok(Held::Pointer { ty, trust, nullable: false })
}

/// A function's type.
pub(super) struct Prototype<'a> {
    pub parameters: Vec<Parameter<'a>>,
    pub returns: TypeId,
}

impl<'a> Prototype<'a> {
    pub fn of_function(btf: &'a Btf, name: &str) -> Result<Option<Self>, Error> {
        match btf.find_function(name).map(|function| function.kind) {
            Some(Kind::Function(prototype)) => Self::new(btf, prototype),
            _ => Ok(None),
        }
    }

    pub fn behind_pointer(btf: &'a Btf, pointer: TypeId) -> Result<Option<Self>, Error> {
        match btf.strip(pointer)?.1 {
            Kind::Pointer(prototype) => Self::new(btf, prototype),
            _ => Ok(None),
        }
    }

    fn new(btf: &'a Btf, id: TypeId) -> Result<Option<Self>, Error> {
        let ty = btf.resolve(id)?;
        let Kind::Prototype { returns } = ty.kind else { return Ok(None) };
        Ok(Some(Self { parameters: btf.parameters(&ty)?, returns: btf.strip(returns)?.0 }))
    }

    pub fn is_void(&self) -> bool {
        self.returns == TypeId(0)
    }

    /// The parameters as a trampoline saves them: a struct of over 8 bytes takes two slots.
    pub fn slots(&self, btf: &Btf, name: &str, trust: Trust) -> Result<Vec<Held>, NoTarget> {
        let refused = |why| Err(NoTarget::refused(name, why));
        let mut slots = Vec::new();
        for parameter in &self.parameters {
            match btf.strip(parameter.ty)?.1 {
                Kind::Pointer(_) => slots.push(held(btf, parameter.ty, trust)?),
                Kind::Int { size } | Kind::Enum { size } | Kind::Struct { size }
                    if (1..=16).contains(&size) =>
                {
                    slots.extend((0..size.div_ceil(8)).map(|_| Held::Number));
                }
                Kind::Void => return refused("it takes a variable number of arguments"),
                _ => {
                    return refused(
                        "an argument is no integer, pointer or struct of up to 16 bytes",
                    );
                }
            }
        }
        match btf.kind(self.returns)? {
            _ if slots.len() > MAX_SLOTS => refused("its arguments take more than 12 registers"),
            Kind::Void | Kind::Pointer(_) | Kind::Int { .. } | Kind::Enum { .. } => Ok(slots),
            _ => refused("its result is no integer or pointer"),
        }
    }
}
