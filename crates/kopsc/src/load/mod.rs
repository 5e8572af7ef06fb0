//! Puts modules into the running kernel, behind ordinary BPF programs and maps, and takes them out.

mod attach;
pub(crate) mod beside;
pub(crate) mod bpf;
mod error;
mod globals;
mod heap;
pub(crate) mod image;
mod imports;
mod insert;
pub(crate) mod loader;
mod maps;
mod pins;
mod publish;
pub(crate) mod record;
mod replace;
mod report;
mod reuse;
pub(crate) mod running;
mod settings;
mod slots;
mod source;
mod state;
mod stubs;
mod succession;
mod supplier;
mod unload;
mod users;

use std::path::Path;

use kopsc_elf::Module;
pub use kopsc_platform::cancel::Cause;

pub use attach::AttachError;
use error::Doing;
pub use error::LoadError;
pub use heap::{Heap, HeapError, SpinGuard, SpinLock, Variable};
use insert::Inserted;
use loader::Loader;
use maps::{Maps, Origin, Sources};
use publish::Publisher;
use record::Record;
pub use replace::ReplaceError;
pub use report::{Loaded, Pinned, Runs};
use running::Running;
pub use settings::{OnCancel, Settings, TIME_LIMITS};
pub use source::{LOADER_SOURCE, OPTIONAL_SOURCES};
pub use state::{CancelStatus, Cancellation, HeapStatus, count_runs, status};
pub use unload::unload;

/// Inserts the module whose file holds `bytes`, creates its maps and a stub for each program, and
/// pins them all under `folder`. After a failure nothing of it remains.
pub fn load(bytes: &[u8], folder: &Path) -> Result<Loaded, LoadError> {
    load_with(bytes, folder, &Settings::default())
}

/// As [`load`], with other settings than the default ones.
pub fn load_with(bytes: &[u8], folder: &Path, settings: &Settings) -> Result<Loaded, LoadError> {
    let settings = &settings.checked()?;
    let (module, folder) = (&Module::read(bytes)?, &pins::absolute(folder)?);
    running::check_cpu(&module.description)?;
    let (loader, name) = (&Loader::open_alone()?, &module.description.name);
    let mut others = Record::all(loader)?;
    let predecessor =
        settings.replace.then(|| succession::predecessor(&mut others, (name, folder), loader));
    let predecessor = predecessor.transpose()?;
    let (name, bytes) = insert::named(bytes, name, &others, predecessor.as_ref())?;
    let job = Job { module, folder, settings, loader, predecessor: predecessor.as_ref() };
    let mut record = Record::default();
    // All descriptors are closed when this returns, as they must be for a module to go.
    if let Err(error) = job.run(name, &bytes, &mut record) {
        let inserted = Vec::from_iter((!record.module.is_empty()).then_some(&record));
        let others = Vec::from_iter(others.iter().chain(&predecessor));
        return Err(error.after_undoing(unload::remove(&inserted, &others)));
    }
    let others = Vec::from_iter(others.iter().chain([&record]));
    let removed = unload::remove(&Vec::from_iter(&predecessor), &others);
    removed.map_err(|error| LoadError::PredecessorStays(error.into()))?;
    state::refresh(&mut record, loader)?;
    Ok(record.loaded)
}

struct Job<'a> {
    module: &'a Module<'a>,
    folder: &'a Path,
    settings: &'a Settings,
    loader: &'a Loader,
    predecessor: Option<&'a Record>,
}

impl Job<'_> {
    /// Whatever can be refused is, before the module is inserted. Only then does `record` name it.
    fn run(&self, name: String, bytes: &[u8], record: &mut Record) -> Result<(), LoadError> {
        let &Self { module, folder, settings, loader, predecessor } = self;
        let (description, kernel) = (&module.description, &Running::get()?);
        kernel.check(description)?;
        let chosen = &stubs::choose(description, settings, kernel)?;
        let (changes, types) =
            (&globals::changes(module, &settings.globals)?, &maps::load_types(module));
        let sources =
            Sources { module, settings, changes, types, kernel: kernel.types(), predecessor };
        let maps = &Maps::get(&sources)?;
        *record = Record::plan(description, (chosen, maps), folder, predecessor);
        publish::plan_links(record, chosen, settings.attach, predecessor);
        record.claim(predecessor)?;
        let bindings = imports::resolve(module, chosen, types, kernel)?;
        let arena = description.heap.as_ref().and_then(|heap| maps.of(heap.map));
        let arena = arena.filter(|arena| arena.origin == Origin::Created);
        let supplier = arena.map(|arena| supplier::load(&arena.map, kernel.types())).transpose();
        let supplier = supplier.doing("load the program that gives the heap memory")?;

        insert::insert(bytes, description)?;
        record.module.clone_from(&name);
        let inserted = Inserted { name: &name, module, maps, loader };
        inserted.bind(&bindings, supplier.as_ref(), settings)?;
        inserted.fill_heap(changes)?;
        let stubs = &stubs::load((&name, description), chosen, maps, loader, kernel)?;
        Publisher { loader, record, chosen, stubs, maps, attaches: settings.attach }
            .publish(predecessor)
    }
}
