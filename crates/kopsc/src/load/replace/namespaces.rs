//! Network namespaces.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::{io, panic, thread};

use super::{mounts, sys};
use crate::load::attach::about;

const OWN: &str = "/proc/thread-self/ns/net";

pub struct Namespace {
    pub file: File,
    pub inode: u64,
    /// The path that it was found by, unless it is this thread's.
    foreign: Option<PathBuf>,
}

impl Namespace {
    pub fn own() -> io::Result<Rc<Self>> {
        let file = File::open(OWN).map_err(about(OWN))?;
        Ok(Rc::new(Self { inode: file.metadata()?.ino(), file, foreign: None }))
    }

    /// This thread's, and all that a mount or a process holds. Each is opened when it is reached.
    pub fn all() -> io::Result<impl Iterator<Item = Rc<Self>>> {
        let own = Self::own()?;
        let mut seen = BTreeSet::from([own.inode]);
        let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path().join("ns/net"));
        let paths = mounts::points("nsfs", "net:")?.into_iter().chain(processes);
        let others = paths.filter_map(move |path| {
            let file = File::open(&path).ok()?;
            let inode = file.metadata().ok()?.ino();
            seen.insert(inode).then(|| Rc::new(Self { file, inode, foreign: Some(path) }))
        });
        Ok([own].into_iter().chain(others))
    }

    /// Does `work` in it, and leaves the calling thread where it is.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let Some(path) = &self.foreign else { return work() };
        thread::scope(|scope| {
            let visitor = thread::Builder::new().spawn_scoped(scope, || {
                sys::join_network_namespace(&self.file).map_err(about(path))?;
                work()
            });
            visitor?.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }

    /// Describes a place in it.
    pub fn place(&self, what: impl std::fmt::Display) -> String {
        match &self.foreign {
            Some(path) => format!("{what} in the network namespace {path:?}"),
            None => what.to_string(),
        }
    }
}
