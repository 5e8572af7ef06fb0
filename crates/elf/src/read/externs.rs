//! Undefined symbols: the kernel's functions and variables, and its configuration.

use std::collections::HashMap;

use kopsc_btf::{Btf, Kind, TypeId, Variable, core, without_flavour};
use kopsc_isa::{ExternId, IdVec, MapId};
use kopsc_platform::kfuncs;

use super::file::Symbol;
use super::kconfig::Kconfig;
use super::maps::Maps;
use super::{BTF_REMEDY, Result};
use crate::{Extern, Kernel, Unlinked};

/// What an undefined symbol stands for.
#[derive(Clone)]
pub(super) enum Resolved {
    Kernel(ExternId),
    /// A configuration value, alone in this map.
    Value(MapId),
    /// It is weak and the kernel lacks it, so its address is 0. This is why it cannot be called.
    Absent(Unlinked),
    Failed(Unlinked),
}

/// The section of BTF that declares an extern.
#[derive(Clone, Copy)]
enum Declared {
    Ksym,
    Kconfig,
}

pub(super) struct Externs<'a> {
    pub list: IdVec<ExternId, Extern>,
    btf: &'a Btf,
    kernel: &'a dyn Kernel,
    kconfig: Kconfig<'a>,
    declared: HashMap<&'a str, (Declared, Variable<'a>)>,
    known: HashMap<String, Resolved>,
}

impl<'a> Externs<'a> {
    pub fn new(btf: &'a Btf, kernel: &'a dyn Kernel, big_endian: bool) -> Result<Self> {
        let mut declared = HashMap::new();
        for (name, kind) in [(".ksyms", Declared::Ksym), (".kconfig", Declared::Kconfig)] {
            let variables = section_variables(btf, name)?.into_iter();
            declared.extend(variables.map(|variable| (variable.name, (kind, variable))));
        }
        let kconfig = Kconfig::new(kernel, big_endian);
        Ok(Self { list: IdVec::default(), btf, kernel, kconfig, declared, known: HashMap::new() })
    }

    /// Whether a name is looked for in the kernel's types.
    pub fn is_typed(&self, name: &str) -> bool {
        matches!(self.declared.get(name), Some((Declared::Ksym, v)) if !self.is_void(v.ty))
    }

    fn is_void(&self, ty: TypeId) -> bool {
        matches!(self.btf.strip(ty), Ok((_, Kind::Void)))
    }

    /// The kernel's function that a call leads to.
    pub fn function(
        &mut self,
        symbol: Symbol,
        maps: &mut Maps,
    ) -> Result<std::result::Result<ExternId, Unlinked>> {
        Ok(match self.address(symbol, maps)? {
            Resolved::Kernel(id) if matches!(self.list[id], Extern::Function(_)) => Ok(id),
            Resolved::Absent(why) | Resolved::Failed(why) => Err(why),
            Resolved::Kernel(_) | Resolved::Value(_) => {
                Err(Unlinked::Unsupported(format!("a call to the variable `{}`", symbol.name)))
            }
        })
    }

    pub fn address(&mut self, symbol: Symbol, maps: &mut Maps) -> Result<Resolved> {
        if let Some(known) = self.known.get(symbol.name) {
            return Ok(known.clone());
        }
        let resolved = match self.declared.get(symbol.name).copied() {
            None => Resolved::Failed(self.undeclared(symbol.name)),
            Some((Declared::Kconfig, variable)) => {
                self.kconfig.resolve(self.btf, &variable, symbol.is_weak, maps)?
            }
            Some((Declared::Ksym, variable)) => self.ksym(&variable, symbol.is_weak)?,
        };
        self.known.insert(symbol.name.into(), resolved.clone());
        Ok(resolved)
    }

    /// Only BTF says that a symbol is the kernel's, so a build without it loses that.
    fn undeclared(&self, name: &str) -> Unlinked {
        let attribute = match name {
            _ if kfuncs::is_known(without_flavour(name)) => "__ksym",
            _ if name.starts_with("CONFIG_") || name.starts_with("LINUX_") => "__kconfig",
            _ => return Unlinked::Undefined(name.into()),
        };
        let help = if self.btf.is_empty() {
            BTF_REMEDY.into()
        } else {
            format!("declare it `{attribute}`; gcc records that for functions from version 14")
        };
        let message = format!("`{name}` is not defined, and no BTF declares it `{attribute}`");
        Unlinked::Missing { message, help }
    }

    fn ksym(&mut self, declared: &Variable, is_weak: bool) -> Result<Resolved> {
        let found = match self.btf.kind(declared.id)? {
            Kind::Function(_) => self.kfunc(declared),
            _ if self.is_void(declared.ty) => {
                Ok(Extern::Address { name: declared.name.into(), is_weak })
            }
            _ => self.variable(declared),
        };
        Ok(match found {
            Ok(symbol) => Resolved::Kernel(self.list.push(symbol)),
            Err(message) if is_weak => {
                let help = "test for it first with `bpf_ksym_exists`, or name the right kernel with `--btf`".into();
                Resolved::Absent(Unlinked::Missing { message, help })
            }
            Err(message) => {
                let help = "declare it `__weak` and test for it with `bpf_ksym_exists`, or name \
                            the right kernel with `--btf`";
                Resolved::Failed(Unlinked::Missing { message, help: help.into() })
            }
        })
    }

    /// Flavours such as `f___old` let a program declare each prototype that `f` has had.
    fn kfunc(&self, declared: &Variable) -> std::result::Result<Extern, String> {
        let name = without_flavour(declared.name);
        let types = (!kfuncs::is_in_module(name)).then(|| self.kernel.types()).flatten();
        match types.map(|types| (types, types.find_function(name).map(|found| found.kind))) {
            None if kfuncs::is_known(name) => {}
            None => return Err(format!("Linux 6.12 has no kfunc `{name}`")),
            Some((types, Some(Kind::Function(prototype)))) => {
                if !core::are_compatible(self.btf, declared.ty, types, prototype) {
                    return Err(format!("the kernel's `{name}` has another prototype"));
                }
            }
            Some(_) => return Err(format!("the kernel has no function `{name}`")),
        }
        Ok(Extern::Function(name.into()))
    }

    fn variable(&self, declared: &Variable) -> std::result::Result<Extern, String> {
        let name = declared.name;
        let Some(types) = self.kernel.types() else {
            // The BTF of Linux 6.12 describes no other variables than per-CPU ones.
            return Ok(Extern::Variable { name: name.into(), ty: declared.ty, per_cpu: true });
        };
        let found = types.find(name, |kind| matches!(kind, Kind::Variable(_)));
        let Some((id, Kind::Variable(ty))) = found.map(|(id, found)| (id, found.kind)) else {
            return Err(format!("the kernel's BTF has no variable `{name}`"));
        };
        if !core::are_compatible(self.btf, declared.ty, types, ty) {
            return Err(format!("the kernel's `{name}` has another type"));
        }
        let per_cpu = section_variables(types, ".data..percpu")
            .map_err(|error| format!("the kernel's BTF is damaged: {error}"))?;
        let per_cpu = per_cpu.iter().any(|variable| variable.id == id);
        Ok(Extern::Variable { name: name.into(), ty, per_cpu })
    }
}

fn section_variables<'b>(
    btf: &'b Btf,
    name: &str,
) -> std::result::Result<Vec<Variable<'b>>, kopsc_btf::Error> {
    let section = btf.find(name, |kind| matches!(kind, Kind::Section { .. }));
    section.map_or(Ok(Vec::new()), |(_, section)| btf.variables(&section))
}
