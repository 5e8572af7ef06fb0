//! The running kernel: whether a module fits it, and where its BTF has something.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::{fs, io};

use kopsc_btf::{Btf, Kind, Named, TypeId};
use kopsc_elf::{Assumptions, Description};
use kopsc_platform::{Arch, Layouts};

use super::error::Doing;
use super::{LoadError, bpf};
use crate::kernel::{KernelError, LazyKernel, Problem, RUNNING_BTF};

/// What stays the same until the machine starts again, so that a process reads it once.
struct Fixed {
    types: Btf,
    layouts: Layouts,
    digest: OnceLock<String>,
}

pub struct Running {
    fixed: &'static Fixed,
    /// The BTF of each module, and its contents.
    modules: OnceCell<Vec<(OwnedFd, Vec<u8>)>>,
}

/// A type, and the BTF of the module that has it unless the kernel's own does.
pub type Found<'a> = (TypeId, Option<&'a OwnedFd>);

impl Running {
    pub fn get() -> Result<Self, LoadError> {
        static FIXED: OnceLock<Fixed> = OnceLock::new();
        let read = || -> Result<_, Problem> {
            let types = Btf::from_vec(fs::read(RUNNING_BTF)?)?;
            let layouts = Layouts::from_btf(&types).map_err(kopsc_platform::Unserved::from)?;
            Ok(FIXED.get_or_init(|| Fixed { types, layouts, digest: OnceLock::new() }))
        };
        let fixed = FIXED.get().map_or_else(read, Ok);
        let fixed = fixed.map_err(|problem| KernelError { path: RUNNING_BTF.into(), problem })?;
        Ok(Self { fixed, modules: OnceCell::new() })
    }

    pub fn types(&self) -> &Btf {
        &self.fixed.types
    }

    /// Whether it is as the module's code assumes. A setting that it does not show passes.
    pub fn check(&self, description: &Description) -> Result<(), LoadError> {
        let Fixed { types, layouts, digest } = self.fixed;
        if let Some(field) = description.layouts.first_difference(layouts) {
            return Err(LoadError::Layout(field.into()));
        }
        let Assumptions { types: assumed, settings } = &description.assumptions;
        if assumed
            .as_ref()
            .is_some_and(|it| it != digest.get_or_init(|| Assumptions::digest(types)))
        {
            return Err(LoadError::OtherTypes(description.kernel.clone()));
        }
        let kernel = LazyKernel::default();
        let differs = |(name, assumed): &(&String, &String)| {
            Assumptions::setting(&kernel, name).is_some_and(|actual| actual != **assumed)
        };
        settings
            .iter()
            .find(differs)
            .map_or(Ok(()), |it| Err(LoadError::OtherSetting(it.0.clone())))
    }

    pub fn find(&self, name: &str, wanted: Named) -> Result<Option<Found<'_>>, LoadError> {
        let types = self.types();
        let own = match wanted {
            Named::Function => types.find_function(name).map(|function| function.id),
            Named::Variable => {
                types.find(name, |it| matches!(it, Kind::Variable(_))).map(|it| it.0)
            }
            Named::Typedef => types.find(name, |it| matches!(it, Kind::Typedef(_))).map(|it| it.0),
        };
        if let Some(id) = own {
            return Ok(Some((id, None)));
        }
        let read = || -> io::Result<_> {
            let with_data = |btf| bpf::btf_data(&btf).map(|data| (btf, data));
            let all = bpf::module_btfs(|name| name != "vmlinux")?.into_iter().map(with_data);
            all.collect::<io::Result<_>>().map(|all| self.modules.get_or_init(|| all))
        };
        let modules = self.modules.get().map_or_else(read, Ok).doing("read the BTF of modules")?;
        let mut modules = modules.iter();
        Ok(modules
            .find_map(|(btf, data)| Some((types.find_in_module(data, name, wanted)?, Some(btf)))))
    }
}

/// Whether this machine's CPUs can run the module's code.
pub fn check_cpu(description: &Description) -> Result<(), LoadError> {
    if Arch::HOST != Some(description.arch) {
        return Err(LoadError::OtherArch(description.arch));
    }
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").doing("read /proc/cpuinfo")?;
    match missing_feature(&cpuinfo, &description.cpu_features) {
        Some(feature) => Err(LoadError::CpuFeature(feature.clone())),
        None => Ok(()),
    }
}

/// The first feature that some CPU lacks.
fn missing_feature<'a>(cpuinfo: &str, features: &'a [String]) -> Option<&'a String> {
    let is_list = |line: &&str| line.starts_with("flags") || line.starts_with("Features");
    let cpus: Vec<&str> = cpuinfo.lines().filter(is_list).collect();
    let has = |cpu: &str, feature: &str| cpu.split_whitespace().skip(2).any(|flag| flag == feature);
    features.iter().find(|feature| cpus.is_empty() || !cpus.iter().all(|cpu| has(cpu, feature)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_cpu_must_have_every_feature() {
        let cpuinfo = "flags\t\t: fpu bmi1 bmi2\nbugs\t\t: movbe\nflags\t\t: fpu bmi1\n";
        let is_missing =
            |feature: &str| super::missing_feature(cpuinfo, &[feature.into()]).is_some();
        assert_eq!(["bmi1", "bmi2", "bmi", "movbe"].map(is_missing), [false, true, true, true]);
        assert_eq!(super::missing_feature("Features\t: fp atomics\n", &["atomics".into()]), None);
    }
}
