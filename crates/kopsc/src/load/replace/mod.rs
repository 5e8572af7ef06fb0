//! Moves every attachment of some programs to their successors, or none.
//!
//! The kernel keeps no list of a program's users, only a count of references. So a search visits
//! each place that can hold one, and the count shows whether it has missed any.

mod cgroups;
mod devices;
mod holders;
mod links;
mod maps;
mod mounts;
mod namespaces;
mod netlink;
mod search;
mod sys;
mod tc;

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use kopsc_platform::Hook;

use super::attach::{self, AttachError};
use search::{Fate, Search, User};

/// The kernel drops many references only after a grace period.
const WAIT_BEFORE: Duration = Duration::from_secs(1);
const WAIT_AFTER: Duration = Duration::from_secs(5);

/// A program that is to go.
pub struct Old<'a> {
    pub name: &'a str,
    pub fd: &'a OwnedFd,
    /// The id of the link that kopsc made for it. That stays, for the caller to remove.
    pub own_link: Option<u32>,
    pub has_successor: bool,
    /// Counts its references, without `fd` and kopsc's own pin.
    pub users: &'a dyn Fn() -> io::Result<usize>,
}

/// A successor.
pub struct New<'a> {
    pub fd: &'a OwnedFd,
    pub hook: Hook,
    pub section: &'a str,
}

/// Why programs cannot be replaced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ReplaceError {
    #[error("cannot look for the users of the old programs: {0}")]
    Search(#[from] io::Error),
    #[error("`{program}` cannot be moved from {place}: {reason}")]
    Stuck { program: String, place: String, reason: &'static str },
    #[error("`{program}` has {count} more user(s) than can be moved: {suspects}")]
    Unknown { program: String, count: usize, suspects: String },
    #[error("the kernel refuses the new `{program}` for {place}: {error}")]
    Refused { program: String, place: String, error: io::Error },
    #[error("`{0}` was attached by --attach, and the section of its successor names no target")]
    NoTarget(String),
    #[error(transparent)]
    Attach(#[from] AttachError),
    #[error("the old program cannot be put back for {0}")]
    Undo(String),
    #[error("{error}; and {undoing}")]
    Twice { error: Box<Self>, undoing: Box<Self> },
}

/// The users of some programs, all of which can be moved.
pub struct Plan<'a> {
    old: &'a [Old<'a>],
    users: Vec<User>,
}

impl<'a> Plan<'a> {
    /// Changes nothing. The maps with the ids `dropped_maps` go with the old programs.
    pub fn find(old: &'a [Old<'a>], dropped_maps: &[u32]) -> Result<Self, ReplaceError> {
        let start = Instant::now();
        loop {
            let plan = Self { old, users: Search::run(old, dropped_maps)? };
            plan.check_fates()?;
            match plan.excess(|_| true)? {
                None => return Ok(plan),
                Some(excess) if start.elapsed() > WAIT_BEFORE => return Err(plan.unknown(excess)),
                Some(_) => thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    fn check_fates(&self) -> Result<(), ReplaceError> {
        self.users.iter().try_for_each(|user| {
            let old = &self.old[user.program];
            let reason = match user.fate {
                Fate::Stuck(reason) => reason,
                Fate::Moves(_) if !old.has_successor => "the new module has no such program",
                _ => return Ok(()),
            };
            Err(ReplaceError::Stuck { program: old.name.into(), place: user.place.clone(), reason })
        })
    }

    /// The first program with more references than the users that `count`, and how many more.
    fn excess(&self, counts: fn(&Fate) -> bool) -> io::Result<Option<(usize, usize)>> {
        for (index, old) in self.old.iter().enumerate() {
            let users =
                self.users.iter().filter(|user| user.program == index && counts(&user.fate));
            let known = users.map(|user| user.references).fold(0, usize::saturating_add);
            if let excess @ 1.. = (old.users)()?.saturating_sub(known) {
                return Ok(Some((index, excess)));
            }
        }
        Ok(None)
    }

    fn unknown(&self, (index, count): (usize, usize)) -> ReplaceError {
        let Old { name, fd, .. } = self.old[index];
        ReplaceError::Unknown { program: name.into(), count, suspects: holders::suspects(fd) }
    }

    /// `new[i]` succeeds `old[i]`. After a failure the old programs are back in their places.
    pub fn carry_out(self, new: &[Option<New>]) -> Result<Moved<'a>, ReplaceError> {
        let copy = |new: &Option<New>| new.as_ref().map(|new| new.fd.try_clone()).transpose();
        let successors = new.iter().map(copy).collect::<io::Result<_>>()?;
        let mut moved = Moved { links: Vec::new(), plan: self, successors, done: 0 };
        match moved.advance().and_then(|()| moved.await_release()).and_then(|()| moved.link(new)) {
            Ok(()) => Ok(moved),
            Err(error) => Err(match moved.undo() {
                Ok(()) => error,
                Err(undoing) => {
                    ReplaceError::Twice { error: error.into(), undoing: undoing.into() }
                }
            }),
        }
    }
}

/// Attachments that have their new programs. Dropping this keeps them so.
pub struct Moved<'a> {
    /// For each old program, what takes the place of its own link.
    pub links: Vec<Option<OwnedFd>>,
    plan: Plan<'a>,
    successors: Vec<Option<OwnedFd>>,
    /// How many of the plan's users have been dealt with.
    done: usize,
}

impl Moved<'_> {
    fn swap(&self, user: &User, forwards: bool) -> io::Result<()> {
        let Fate::Moves(swap) = &user.fate else { return Ok(()) };
        let new = self.successors.get(user.program).and_then(Option::as_ref);
        let (old, new) = (self.plan.old[user.program].fd, new.ok_or(io::ErrorKind::NotFound)?);
        if forwards { swap(old, new) } else { swap(new, old) }
    }

    fn advance(&mut self) -> Result<(), ReplaceError> {
        while let Some(user) = self.plan.users.get(self.done) {
            self.swap(user, true).map_err(|error| ReplaceError::Refused {
                program: self.plan.old[user.program].name.into(),
                place: user.place.clone(),
                error,
            })?;
            self.done += 1;
        }
        Ok(())
    }

    /// This finds the users that came after the search, or hid behind a driver's references.
    fn await_release(&self) -> Result<(), ReplaceError> {
        let start = Instant::now();
        while let Some(excess) = self.plan.excess(|fate| matches!(fate, Fate::Stays))? {
            if start.elapsed() > WAIT_AFTER {
                return Err(self.plan.unknown(excess));
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// This comes last, since both programs see each event until the old link goes.
    fn link(&mut self, new: &[Option<New>]) -> Result<(), ReplaceError> {
        for (old, new) in self.plan.old.iter().zip(new) {
            let link = old.own_link.and(new.as_ref()).map(|new| {
                let link = attach::attach(new.fd, new.hook, new.section)?;
                link.ok_or_else(|| ReplaceError::NoTarget(old.name.into()))
            });
            self.links.push(link.transpose()?);
        }
        Ok(())
    }

    /// A line of text for each attachment that was moved.
    pub fn attachments(&self) -> Vec<String> {
        let moved = self.plan.users.iter().filter(|user| matches!(user.fate, Fate::Moves(_)));
        moved
            .map(|user| format!("`{}`: {}", self.plan.old[user.program].name, user.place))
            .collect()
    }

    /// Puts the old programs back wherever it can, and names the places where it cannot.
    pub fn undo(self) -> Result<(), ReplaceError> {
        let back = |user: &User| {
            self.swap(user, false).err().map(|error| format!("{} ({error})", user.place))
        };
        let failures: Vec<String> =
            self.plan.users[..self.done].iter().rev().filter_map(back).collect();
        if failures.is_empty() { Ok(()) } else { Err(ReplaceError::Undo(failures.join(", "))) }
    }
}
