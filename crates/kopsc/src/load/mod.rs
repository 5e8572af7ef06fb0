//! Puts modules into the running kernel, behind ordinary BPF programs and maps, and takes them out.

mod attach;
mod bpf;
mod error;
mod heap;
pub(crate) mod image;
mod loader;
mod maps;
mod pins;
mod probe;
mod replace;
mod settings;
mod state;
mod supplier;
mod unload;

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io};

use kopsc_btf::Btf;
use kopsc_elf::{Description, Module};
use kopsc_isa::Slot;
pub use kopsc_platform::cancel::Cause;
use kopsc_platform::{Arch, Import, Layouts, helpers};

use crate::kernel::{self, KernelError, Problem, RUNNING_BTF};
use bpf::{Map, Program};
use error::Doing;
pub use error::LoadError;
pub use heap::{Heap, HeapError, SpinGuard, SpinLock, Variable};
use loader::Loader;
use pins::Record;
pub use pins::{Loaded, Pinned};
pub use settings::{OnCancel, Settings, TIME_LIMITS};
pub use state::{CancelStatus, Cancellation, HeapStatus};
pub use unload::{status, unload};

/// Inserts the module whose file holds `bytes`, creates its maps and a stub for each program, and
/// pins them all under `folder`. After a failure nothing of it remains.
pub fn load(bytes: &[u8], folder: &Path) -> Result<Loaded, LoadError> {
    load_with(bytes, folder, &Settings::default())
}

/// As [`load`], with other settings than the default ones.
pub fn load_with(bytes: &[u8], folder: &Path, settings: &Settings) -> Result<Loaded, LoadError> {
    settings.check()?;
    let module = Module::read(bytes)?;
    let description = &module.description;
    if Arch::HOST != Some(description.arch) {
        return Err(LoadError::OtherArch(description.arch));
    }
    let loader = Loader::open()?;
    match loader.note(&description.name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(LoadError::system("use the loader", error)),
        Ok(_) => return Err(LoadError::NameTaken(description.name.clone())),
    }
    check_cpu(description)?;
    let kernel = check_layouts(description)?;
    let maps = maps::create(&module)?;
    let mut record = plan(description, &maps, folder)?;
    let probes = probes(description)?;
    let arena = description.heap.as_ref().and_then(|heap| maps[heap.map.0 as usize].as_ref());
    let supplier = arena.map(|arena| supplier::load(arena, &kernel)).transpose();
    let supplier = supplier.doing("load the program that gives the heap memory")?;
    insert(bytes, description)?;
    let inserted =
        Inserted { loader, description, kernel_types: kernel.ids().count() as u32, maps };
    let bound = inserted.bind(&probes, supplier.as_ref(), settings);
    match bound.and_then(|()| inserted.fill(&module)).and_then(|()| inserted.publish(&mut record)) {
        Ok(()) => Ok(record.loaded),
        Err(error) => Err(match unload::remove(&record) {
            Ok(()) => error,
            Err(cleanup) => LoadError::Cleanup { error: error.into(), cleanup: cleanup.into() },
        }),
    }
}

fn plan(
    description: &Description,
    maps: &[Option<Map>],
    folder: &Path,
) -> Result<Record, LoadError> {
    let Description { name, programs, heap, .. } = description;
    let program_names: Vec<&str> = programs.iter().map(|program| &*program.name).collect();
    let created = description.maps.iter().zip(maps).filter(|(_, map)| map.is_some());
    let map_names: Vec<&str> = created.map(|(map, _)| &*map.name).collect();
    let mut record = Record::plan(name, folder, &program_names, &map_names)?;
    record.lines = programs.iter().map(|program| program.lines.clone()).collect();
    record.loaded.heap = heap.as_ref().and_then(|heap| {
        let place = maps[..heap.map.0 as usize].iter().flatten().count();
        let pin = record.loaded.maps.get(place)?.pin.clone();
        Some(HeapStatus { pin, address: heap.address, size: heap.size, ..HeapStatus::default() })
    });
    Ok(record)
}

fn check_cpu(description: &Description) -> Result<(), LoadError> {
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

/// Returns the running kernel's types.
fn check_layouts(description: &Description) -> Result<Btf, LoadError> {
    let read = || -> Result<_, Problem> {
        let btf = Btf::from_vec(fs::read(RUNNING_BTF)?)?;
        let layouts = Layouts::from_btf(&btf).map_err(kopsc_platform::Unserved::from)?;
        Ok((layouts, btf))
    };
    let (layouts, types) =
        read().map_err(|problem| KernelError { path: RUNNING_BTF.into(), problem })?;
    match description.layouts.first_difference(&layouts) {
        Some(field) => Err(LoadError::Layout(field.into())),
        None => Ok(types),
    }
}

/// One entry for each import. They carry the object's licence, so the kernel itself decides
/// whether the code may call a GPL-only helper.
fn probes(description: &Description) -> Result<Vec<Option<OwnedFd>>, LoadError> {
    let license = CString::new(description.license.as_str()).unwrap_or_default();
    let probes = description.imports.iter().map(|import| {
        let Import::Helper(_, id) = *import else { return Ok(None) };
        let helper = helpers::native().find(|helper| helper.id == id);
        let (helper, program) =
            helper.zip(description.programs.first()).ok_or(LoadError::NoFunction)?;
        let probe = probe::load(helper, program.hook, &license);
        probe
            .map(Some)
            .doing(format_args!("get the helper `bpf_{}` from the kernel", helper.name()))
    });
    probes.collect()
}

fn insert(bytes: &[u8], description: &Description) -> Result<(), LoadError> {
    let is_taken = || Path::new("/sys/module").join(&description.name).exists();
    if is_taken() {
        return Err(LoadError::NameTaken(description.name.clone()));
    }
    loader::insert_module(bytes).map_err(|error| match error.raw_os_error() {
        Some(libc::EEXIST) => LoadError::NameTaken(description.name.clone()),
        Some(libc::ENOEXEC | libc::EINVAL | libc::ENOENT) => LoadError::OtherKernel {
            built_for: description.kernel.clone(),
            running: kernel::running_release().unwrap_or_default(),
        },
        Some(libc::EKEYREJECTED | libc::ENOKEY) => LoadError::Unsigned,
        Some(libc::EPROTONOSUPPORT) => LoadError::TableVersion,
        // The loader has seen CAP_SYS_MODULE, so this is a policy's doing.
        Some(libc::EPERM) => LoadError::System {
            action: "insert the module (is the kernel locked down?)".into(),
            error,
        },
        _ => LoadError::system("insert the module", error),
    })
}

/// A module that is in the kernel, and that nothing can call yet.
struct Inserted<'a> {
    loader: Loader,
    description: &'a Description,
    kernel_types: u32,
    maps: Vec<Option<Map>>,
}

impl Inserted<'_> {
    fn bind(
        &self,
        probes: &[Option<OwnedFd>],
        supplier: Option<&OwnedFd>,
        settings: &Settings,
    ) -> Result<(), LoadError> {
        let maps: Vec<_> = self.maps.iter().map(|map| map.as_ref().map(|map| &map.fd)).collect();
        let probes: Vec<_> = probes.iter().map(Option::as_ref).collect();
        let bound = self.loader.bind(&self.description.name, &maps, &probes, supplier, settings);
        bound.map_err(|error| match error.raw_os_error() {
            Some(libc::EMEDIUMTYPE) => LoadError::MapMismatch,
            Some(libc::ENOLINK) => LoadError::NoFunction,
            Some(libc::ETIME) => LoadError::NoClock,
            Some(libc::EOPNOTSUPP) => LoadError::NoHeaps,
            Some(libc::EPROTO) => LoadError::OtherArenas,
            Some(libc::ENOMEM) if supplier.is_some() => LoadError::NoMemory,
            _ => LoadError::system("bind the module", error),
        })
    }

    fn fill(&self, module: &Module) -> Result<(), LoadError> {
        let write = |(offset, bytes)| self.loader.write_heap(&self.description.name, offset, bytes);
        module.heap_contents().try_for_each(write).doing("give the heap its first contents")
    }

    /// Loads the stubs, and pins them and the maps.
    fn publish(&self, record: &mut Record) -> Result<(), LoadError> {
        let name = &self.description.name;
        let btf = bpf::module_btf(name)
            .and_then(|btf| btf.ok_or(io::Error::other("the kernel dropped it")));
        let btf = btf.doing("find the module's BTF")?;
        let stubs = (0..self.description.programs.len()).map(|index| self.stub(index, &btf));
        let stubs: Vec<OwnedFd> = stubs.collect::<Result<_, _>>()?;
        let descriptors: Vec<_> =
            self.maps.iter().flatten().map(|map| &map.fd).chain(&stubs).collect();
        let Loaded { maps, programs, .. } = &mut record.loaded;
        programs.iter_mut().for_each(|program| program.users = Some(0));
        for (pinned, fd) in maps.iter_mut().chain(programs).zip(&descriptors) {
            pinned.id = bpf::type_and_id(fd).doing(format_args!("examine `{}`", pinned.name))?.1;
        }
        state::refresh(record, &self.loader)?;
        let note = serde_json::to_vec(record).map_err(io::Error::from);
        note.and_then(|note| self.loader.set_note(name, &note)).doing("record the pins")?;
        record.pin(&descriptors)
    }

    /// Loads `call ENTRY; exit`.
    fn stub(&self, index: usize, btf: &OwnedFd) -> Result<OwnedFd, LoadError> {
        let program = &self.description.programs[index];
        let id = Description::kfunc_id(index, self.kernel_types);
        // The offset is an index into the descriptors, where 0 would mean the kernel's own BTF.
        let call = Slot {
            opcode: Slot::CALL,
            dst: 0,
            src: Slot::SRC_KERNEL_CALL,
            offset: 1,
            imm: id as i32,
        };
        let stub = Program {
            name: &program.name,
            hook: program.hook,
            flags: program.flags(),
            // These two instructions are kopsc's own; the module carries the object's licence.
            license: c"Dual MIT/GPL",
            slots: &[call, Slot { opcode: Slot::EXIT, ..Slot::default() }],
            descriptors: &[btf, btf],
        };
        let ticket = Loader::open()?;
        let loaded = ticket.admit(&self.description.name, index, id).and_then(|()| {
            let stub = stub.load()?;
            self.maps.iter().flatten().try_for_each(|map| map.bind_to(&stub))?;
            Ok(stub)
        });
        loaded.doing(format_args!("load the stub of `{}`", program.name))
    }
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
