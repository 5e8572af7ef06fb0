//! The programs of a module that are loaded, each behind a stub.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;

use kopsc_btf::Named;
use kopsc_elf::{Description, ModuleProgram};
use kopsc_isa::Slot;
use kopsc_isa::text::{NoNames, assemble};
use kopsc_platform::{Attach, Import, ProgramType};

use super::bpf::{self, Program};
use super::error::Doing;
use super::loader::Loader;
use super::maps::Maps;
use super::running::{Found, Running};
use super::{LoadError, Settings, attach};

/// A program that is to be loaded.
pub struct Chosen<'a> {
    /// Its place in the module.
    pub index: usize,
    pub program: &'a ModuleProgram,
    target: Option<Found<'a>>,
}

/// Those that the settings ask for, in the module's order.
pub fn choose<'a>(
    description: &'a Description,
    settings: &Settings,
    kernel: &'a Running,
) -> Result<Vec<Chosen<'a>>, LoadError> {
    let (all, wanted) = (&description.programs, &settings.programs);
    if let Some(name) = wanted.iter().find(|&name| all.iter().all(|it| it.name != *name)) {
        return Err(LoadError::NoProgram(name.clone()));
    }
    let chosen =
        all.iter().enumerate().filter(|(_, it)| wanted.is_empty() || wanted.contains(&it.name));
    let chosen = chosen.map(|(index, program)| {
        if matches!(program.hook.program_type, ProgramType::StructOps | ProgramType::Ext) {
            let (program, section) = (program.name.clone(), program.section.clone());
            return Err(LoadError::Unserved { program, section });
        }
        if settings.attach {
            attach::names_target(program.hook, &program.section)?;
        }
        Ok(Chosen { index, program, target: target(program, kernel)? })
    });
    chosen.collect()
}

fn target<'a>(
    program: &ModuleProgram,
    kernel: &'a Running,
) -> Result<Option<Found<'a>>, LoadError> {
    let Some(name) = program.target_type() else { return Ok(None) };
    let ModuleProgram { name: own, section, target, hook, .. } = program;
    if target.is_empty() {
        return Err(LoadError::Untargeted { program: own.clone(), section: section.clone() });
    }
    let kind = if hook.attach == Attach::TraceRawTp { Named::Typedef } else { Named::Function };
    let lacking =
        || LoadError::Lacking { program: own.clone(), what: format!("target `{target}`") };
    kernel.find(&name, kind)?.ok_or_else(lacking).map(Some)
}

impl Chosen<'_> {
    fn load(
        &self,
        license: &CStr,
        slots: &[Slot],
        descriptors: &[&OwnedFd],
    ) -> io::Result<OwnedFd> {
        let ModuleProgram { name, hook, .. } = self.program;
        let (hook, flags, target) = (*hook, self.program.flags(), self.target);
        Program { name, hook, flags, license, slots, descriptors, types: None, target }.load()
    }

    /// A program of its kind that does nothing, for which the kernel is asked about helpers. It has
    /// the object's licence, so the kernel itself decides on those that are only for the GPL.
    pub fn probe(&self, license: &str) -> Result<OwnedFd, LoadError> {
        let text = format!("mov %r0, {}\n exit", self.program.returns.map_or(0, |range| range.1));
        let license = CString::new(license).unwrap_or_default();
        let probe = assemble(&text, &NoNames).map_err(io::Error::other);
        let probe = probe.and_then(|probe| self.load(&license, &probe.slots, &[]));
        probe.doing(format_args!("load a program like `{}`", self.program.name))
    }
}

/// Loads the stubs of a module that is bound, and is called `name` in the kernel.
pub fn load(
    (name, description): (&str, &Description),
    chosen: &[Chosen],
    maps: &Maps,
    loader: &Loader,
    kernel: &Running,
) -> Result<Vec<OwnedFd>, LoadError> {
    let btf = bpf::module_btfs(|other| other == name)
        .and_then(|mut found| found.pop().ok_or(io::Error::other("the kernel dropped it")));
    let btf = btf.doing("find the module's BTF")?;
    // A kfunc's offset is an index into these, where 0 would mean the kernel's own BTF.
    let map_fds = maps.by_id().map(|map| map.map_or(&btf, |map| &map.fd));
    let descriptors: Vec<&OwnedFd> = [&btf, &btf].into_iter().chain(map_fds).collect();
    let load = |chosen: &Chosen| {
        let id = Description::kfunc_id(chosen.index, kernel.types().len() as u32);
        let mut slots = description.stub(chosen.program).ok_or(io::ErrorKind::InvalidData)?;
        for slot in &mut slots {
            match (slot.opcode, slot.src) {
                (Slot::CALL, Slot::SRC_KERNEL_CALL) => slot.imm = id as i32,
                (Slot::LOAD_WIDE, _) => slot.imm += 2,
                _ => {}
            }
        }
        loader.admit(name, chosen.index, id)?;
        let stub = chosen.load(Program::OWN_LICENSE, &slots, &descriptors)?;
        maps.by_id().flatten().try_for_each(|map| map.bind_to(&stub))?;
        let own = Import::StubId(chosen.index as u32);
        if let Some(import) = description.imports.iter().position(|&it| it == own) {
            loader.set_symbol(name, import, bpf::type_and_id(&stub)?.1.into())?;
        }
        Ok(stub)
    };
    let stubs = chosen.iter().map(|chosen| {
        load(chosen).doing(format_args!("load the stub of `{}`", chosen.program.name))
    });
    stubs.collect()
}
