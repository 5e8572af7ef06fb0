//! What a function's prototype and tags promise, as Linux reads them (`btf_prepare_func_args`).

use kopsc_btf::{Btf, Kind, TypeId, without_flavour};
use kopsc_platform::ProgramType;

use super::Result;
use crate::{Param, Signature};

const MAX_PARAMS: usize = 5;

/// The signature of a [`Kind::Function`], unless Linux cannot take it.
pub(super) fn of(btf: &Btf, function: TypeId) -> Result<Option<Signature>> {
    let Kind::Function(prototype) = btf.kind(function)? else { return Ok(None) };
    let prototype = btf.get(prototype)?;
    let Kind::Prototype { returns } = prototype.kind else { return Ok(None) };
    let is_void = match btf.strip(returns)?.1 {
        Kind::Void => true,
        Kind::Int { .. } | Kind::Enum { .. } => false,
        _ => return Ok(None),
    };
    let (parameters, tags) = (btf.parameters(&prototype)?, btf.tags(function)?);
    if parameters.len() > MAX_PARAMS {
        return Ok(None);
    }
    let params = (0..).zip(parameters).map(|(index, parameter)| {
        let own = tags.iter().filter(|tag| tag.component == Some(index));
        let mut own: Vec<_> = own.filter_map(|tag| tag.text.strip_prefix("arg:")).collect();
        own.sort_unstable();
        own.dedup();
        param(btf, parameter.ty, &own)
    });
    let params = params.collect::<Result<Option<_>>>()?;
    Ok(params.map(|params| Signature { params, is_void }))
}

/// `tags` are sorted.
fn param(btf: &Btf, ty: TypeId, tags: &[&str]) -> Result<Option<Param>> {
    let target = match (btf.strip(ty)?.1, tags) {
        (Kind::Pointer(target), _) => target,
        (Kind::Int { .. } | Kind::Enum { .. }, []) => return Ok(Some(Param::Number)),
        _ => return Ok(None),
    };
    let pointee = btf.resolve(target)?;
    let name = if matches!(pointee.kind, Kind::Struct { .. }) { pointee.name } else { "" };
    // Programs of Linux's types may pass a `struct seccomp_data` as plain memory.
    let mut contexts = ProgramType::ALL.iter().filter(|it| !it.is_own()).map(|it| it.context());
    let is_context = !name.is_empty() && contexts.any(|it| it.name == name);
    Ok(match tags {
        ["arena"] => Some(Param::Number),
        ["ctx"] => Some(Param::Context(String::new())),
        [] if is_context => Some(Param::Context(name.into())),
        [] if name == "bpf_dynptr" => Some(Param::Dynptr),
        _ if name == "bpf_dynptr" => None,
        ["trusted"] | ["nullable", "trusted"] if !name.is_empty() => {
            Some(Param::Kernel { name: without_flavour(name).into(), nullable: tags.len() == 2 })
        }
        [] | ["nonnull"] => {
            btf.size_of(target).ok().map(|size| Param::Memory { size, nullable: tags.is_empty() })
        }
        _ => None,
    })
}

/// The callbacks that a function's tags name after a prefix, such as `exception_callback:`.
pub(super) fn callbacks<'a>(btf: &'a Btf, function: TypeId, prefix: &str) -> Result<Vec<&'a str>> {
    let tags = btf.tags(function)?.into_iter().filter(|tag| tag.component.is_none());
    Ok(tags.filter_map(|tag| tag.text.strip_prefix(prefix)).collect())
}
