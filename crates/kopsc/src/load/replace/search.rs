//! The state of a search for the users of some programs.

use std::io;
use std::os::fd::OwnedFd;

use kopsc_platform::ProgramType;

use super::links::{self, Link};
use super::{Old, cgroups, devices, maps, sys};

/// Puts the second program in the place of the first.
pub type Swap = Box<dyn Fn(&OwnedFd, &OwnedFd) -> io::Result<()>>;

/// What replacing a program does to one of its users.
pub enum Fate {
    Moves(Swap),
    /// It lets go when another user has been moved.
    Follows,
    /// It goes with the old module.
    Stays,
    /// It cannot be moved, for this reason.
    Stuck(&'static str),
}

impl Fate {
    pub fn moves(swap: impl Fn(&OwnedFd, &OwnedFd) -> io::Result<()> + 'static) -> Self {
        Self::Moves(Box::new(swap))
    }
}

pub struct User {
    /// An index into the old programs.
    pub program: usize,
    pub place: String,
    /// The most that it may hold.
    pub references: usize,
    pub fate: Fate,
}

/// An old program that has users.
struct Sought {
    index: usize,
    id: u32,
    program_type: u32,
}

pub struct Search<'a> {
    pub old: &'a [Old<'a>],
    sought: Vec<Sought>,
    /// Those of the old programs. The kernel lists them among direct attachments too.
    pub links: Vec<Link>,
    pub users: Vec<User>,
}

impl<'a> Search<'a> {
    /// The users are in the order for moving them. Maps come first, so that a run that starts in
    /// a new program makes no tail call to an old one.
    pub fn run(old: &'a [Old<'a>], dropped_maps: &[u32]) -> io::Result<Vec<User>> {
        let mut search = Self { old, sought: Vec::new(), links: Vec::new(), users: Vec::new() };
        for (index, program) in old.iter().enumerate() {
            if (program.users)()? > 0 {
                let [program_type, id] = sys::info(program.fd)?;
                search.sought.push(Sought { index, id, program_type });
            }
        }
        if !search.sought.is_empty() {
            search.links = links::list(&search)?;
            maps::search(&mut search, dropped_maps)?;
            links::add(&mut search);
            devices::search(&mut search)?;
            cgroups::search(&mut search)?;
        }
        Ok(search.users)
    }

    pub fn seeks(&self, program_type: ProgramType) -> bool {
        self.sought.iter().any(|sought| sought.program_type == program_type as u32)
    }

    /// The index of the old program with this id.
    pub fn program(&self, id: u32) -> Option<usize> {
        self.sought.iter().find(|sought| sought.id == id).map(|sought| sought.index)
    }

    /// Adds a user that holds one reference.
    pub fn add(&mut self, program: usize, place: String, fate: Fate) {
        self.users.push(User { program, place, references: 1, fate });
    }

    /// The entries of a query's answer that are old programs, and are there without a link.
    /// `target` is as in [`Link::target`].
    pub fn direct(
        &self,
        (kind, target, attach_type): (u32, u64, u32),
        entries: &[sys::Entry],
    ) -> Vec<(usize, sys::Entry)> {
        let is_here = |link: &&Link| (link.kind, link.target) == (kind, target);
        let links =
            self.links.iter().filter(is_here).filter(|link| link.attach_type == attach_type);
        let mut linked: Vec<usize> = links.map(|link| link.program).collect();
        let old = entries.iter().filter_map(|&entry| Some((self.program(entry.program)?, entry)));
        let is_direct = |&(program, _): &(usize, _)| {
            let link = linked.iter().position(|&other| other == program);
            link.map(|link| linked.swap_remove(link)).is_none()
        };
        old.filter(is_direct).collect()
    }
}
