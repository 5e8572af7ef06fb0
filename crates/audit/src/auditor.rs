//! Walks each function once, by the rules of its role, and after those that it refers to.

use std::collections::{BTreeSet, HashSet};

use kopsc_elf::{Native, Target};
use kopsc_platform::cancel::Service;
use kopsc_platform::{Arch, Import};

use crate::sealed::{self, Findings};
use crate::summary::{SiteKind, Summary};
use crate::{Failure, Violation, arm64, holder, x86};

/// No more return addresses fit the stack that any hook allows.
const MAX_NESTING: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// An entry that refers to [`Service::Cancelled`].
    EntryGate,
    /// A function whose address is taken, and that is no entry.
    CallbackGate,
    /// A function that refers to [`Service::Poll`]. It may be called at any instruction.
    Poll,
}

pub(crate) struct Auditor<'a> {
    pub native: &'a Native,
    /// For each offset in x86-64 text, whether an instruction starts there.
    pub boundaries: Vec<bool>,
    pub cpu_features: BTreeSet<&'static str>,
    pub findings: Findings,
    /// This and the next two are by function.
    roles: Vec<Role>,
    summaries: Vec<Option<Summary>>,
    is_open: Vec<bool>,
    /// How many are open.
    nesting: u32,
    /// The places from which a walk has started.
    pub starts: HashSet<u32>,
    /// The functions whose walks have ended, and so each after those that it calls or lends.
    pub finished: Vec<usize>,
    pub descended: Vec<x86::Descended>,
    /// The places whose addresses the code takes.
    pub taken: HashSet<i64>,
}

impl<'a> Auditor<'a> {
    pub fn walk_all(native: &'a Native) -> Result<Self, Violation> {
        let boundaries = match native.arch {
            Arch::X86_64 => x86::check_text(native)?,
            Arch::Aarch64 => arm64::check_text(native).map(|()| Vec::new())?,
        };
        let count = native.functions.len();
        let mut auditor = Self {
            native,
            boundaries,
            cpu_features: BTreeSet::new(),
            findings: Findings::default(),
            roles: roles(native),
            summaries: vec![None; count],
            is_open: vec![false; count],
            nesting: 0,
            starts: HashSet::new(),
            finished: Vec::new(),
            descended: Vec::new(),
            taken: HashSet::new(),
        };
        // The walks from the entries tell which of the others are gates and pads.
        let mut order = Vec::from_iter(native.functions.iter().enumerate());
        order.sort_by_key(|(_, function)| function.entry_of.is_none());
        for (index, function) in order {
            let is_seen =
                auditor.summaries[index].is_some() || auditor.findings.pads.contains(&index);
            if function.entry_of.is_some() || !is_seen {
                auditor.walk(index, function.offset).map_err(|failure| failure.at(function, 0))?;
            }
        }
        Ok(auditor)
    }

    pub fn role(&self, function: usize) -> Role {
        self.roles[function]
    }

    /// Pads have none.
    pub fn summaries(&self) -> impl Iterator<Item = (usize, &Summary)> {
        self.summaries.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?)))
    }

    pub fn summary(&self, function: usize) -> &Summary {
        self.summaries[function].as_ref().expect("it was walked before what refers to it")
    }

    pub fn into_summaries(self) -> Vec<Summary> {
        self.summaries.into_iter().map(Option::unwrap_or_default).collect()
    }

    fn starting_at(&self, at: i64) -> Option<usize> {
        self.native.functions.binary_search_by_key(&at, |function| function.offset.into()).ok()
    }

    /// Checks what a call to this place runs, and gives its function.
    pub fn callee(&mut self, at: i64) -> Result<usize, Failure> {
        let poll = || holder(self.native, at).filter(|&it| self.roles[it] == Role::Poll);
        let index = self.starting_at(at).or_else(poll);
        let index = index.ok_or("calls into the middle of a function")?;
        if matches!(self.roles[index], Role::EntryGate | Role::CallbackGate) {
            return Err("calls a gate".into());
        }
        self.walk(index, at as u32).map(|()| index)
    }

    /// Checks what a helper runs that is given this place, and gives its function. An entry has no
    /// part in the run that takes its address.
    pub fn callback(&mut self, at: i64) -> Result<Option<usize>, Failure> {
        self.taken.insert(at);
        if self.starting_at(at).is_some_and(|it| self.native.functions[it].entry_of.is_some()) {
            return Ok(None);
        }
        let index = self.starting_at(at).filter(|&index| match self.roles[index] {
            Role::Ordinary => !self.starts.contains(&(at as u32)),
            role => role == Role::CallbackGate,
        });
        let index = index.ok_or("takes an address in the code that is no callback's gate")?;
        self.roles[index] = Role::CallbackGate;
        self.walk(index, at as u32).map(|()| Some(index))
    }

    fn walk(&mut self, index: usize, start: u32) -> Result<(), Failure> {
        if self.is_open[index] {
            return Err("reaches a recursive call".into());
        }
        if !self.starts.insert(start) {
            return Ok(());
        }
        if self.nesting == MAX_NESTING {
            return Err("is at the end of too long a chain of calls".into());
        }
        (self.is_open[index], self.nesting) = (true, self.nesting + 1);
        let function = &self.native.functions[index];
        let summary = match (self.roles[index], self.native.arch) {
            (Role::Ordinary, Arch::X86_64) => x86::check(self, function),
            (Role::Ordinary, Arch::Aarch64) => arm64::check(self, function),
            _ => {
                let earlier = self.summaries[index].take().unwrap_or_default();
                sealed::check(self, index, start, earlier)
            }
        };
        let mut summary = summary.map_err(Failure::Elsewhere)?;
        self.nesting -= 1;
        self.finished.push(index);
        summary.sites.sort_by_key(|site| site.offset);
        summary.sites.dedup();
        summary.stack = self.stack(&summary);
        (self.summaries[index], self.is_open[index]) = (Some(summary), false);
        Ok(())
    }

    fn stack(&self, summary: &Summary) -> u32 {
        let chains = summary.sites.iter().map(|site| match site.kind {
            SiteKind::Call(callee) => site.depth.saturating_add(self.summary(callee).stack),
            // The helper may be called at any depth.
            SiteKind::Callback(gate) => summary.frame.saturating_add(self.summary(gate).stack),
            _ => 0,
        });
        let return_address = if self.native.arch == Arch::X86_64 { x86::RETURN_ADDRESS } else { 0 };
        chains.fold(summary.frame, u32::max).saturating_add(return_address)
    }
}

/// As far as relocations tell them.
fn roles(native: &Native) -> Vec<Role> {
    let mut roles = vec![Role::Ordinary; native.functions.len()];
    for reloc in &native.relocs {
        let Target::Import(Import::Service(service)) = reloc.target else { continue };
        let Some(index) = holder(native, reloc.offset.into()) else { continue };
        match (service, &native.functions[index].entry_of) {
            (Service::Cancelled, Some(_)) => roles[index] = Role::EntryGate,
            (Service::Poll, None) => roles[index] = Role::Poll,
            _ => {}
        }
    }
    roles
}
