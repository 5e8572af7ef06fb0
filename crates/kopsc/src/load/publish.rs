//! Makes a module's stubs reachable: from program arrays, by links and by pins.

use std::os::fd::OwnedFd;

use super::error::Doing;
use super::loader::Loader;
use super::maps::{Maps, Origin};
use super::record::Record;
use super::slots::Filled;
use super::stubs::Chosen;
use super::{LoadError, Pinned, attach, bpf, succession};

/// A module whose stubs are loaded.
pub struct Publisher<'a> {
    pub loader: &'a Loader,
    pub record: &'a mut Record,
    pub chosen: &'a [Chosen<'a>],
    /// One for each of those.
    pub stubs: &'a [OwnedFd],
    pub maps: &'a Maps<'a>,
    pub attaches: bool,
}

impl<'a> Publisher<'a> {
    /// After a failure, only what the record lists is left to remove.
    pub fn publish(&mut self, predecessor: Option<&Record>) -> Result<(), LoadError> {
        for (program, stub) in self.record.loaded.programs.iter_mut().zip(self.stubs) {
            program.id =
                bpf::type_and_id(stub).doing(format_args!("examine `{}`", program.name))?.1;
        }
        self.record.save(self.loader)?;
        Filled::default().add(self.maps, Origin::Created, &self.named_stubs())?;
        match predecessor {
            Some(old) => succession::take_over(self, old),
            None => self.finish(Vec::new(), false),
        }
    }

    fn named_stubs(&self) -> Vec<(&'a str, &'a OwnedFd)> {
        self.chosen.iter().map(|it| &*it.program.name).zip(self.stubs).collect()
    }

    /// Does what others can see. `links` are those that exist, with the places of their programs.
    pub fn finish(
        &mut self,
        links: Vec<(usize, OwnedFd)>,
        overwrites: bool,
    ) -> Result<(), LoadError> {
        let (mut filled, stubs) = (Filled::default(), self.named_stubs());
        let done = [Origin::Reused, Origin::Kept]
            .into_iter()
            .try_for_each(|origin| filled.add(self.maps, origin, &stubs))
            .and_then(|()| self.link_and_pin(links, overwrites));
        done.map_err(|error| error.after_undoing(filled.undo()))
    }

    fn link_and_pin(
        &mut self,
        mut links: Vec<(usize, OwnedFd)>,
        overwrites: bool,
    ) -> Result<(), LoadError> {
        for (place, (chosen, stub)) in self.chosen.iter().zip(self.stubs).enumerate() {
            if self.attaches && links.iter().all(|link| link.0 != place) {
                let link = attach::attach(stub, chosen.program.hook, &chosen.program.section)?;
                links.extend(link.map(|link| (place, link)));
            }
        }
        for (place, link) in &links {
            let planned = self.record.loaded.programs[*place].link.as_deref_mut();
            let Some(Pinned { id, name, .. }) = planned else { continue };
            *id = bpf::type_and_id(link).doing(format_args!("examine the link of `{name}`"))?.1;
        }
        self.record.save(self.loader)?;
        self.record.pin(overwrites)?;
        self.record.loaded.incomplete = false;
        self.record.save(self.loader).inspect_err(|_| self.record.loaded.incomplete = true)
    }
}

/// Notes a pin for each link that the load will make.
pub fn plan_links(
    record: &mut Record,
    chosen: &[Chosen],
    attaches: bool,
    predecessor: Option<&Record>,
) {
    let folder = record.loaded.pin.clone().unwrap_or_default().join("links");
    let had_link = |name: &str| {
        let mut old = predecessor.iter().flat_map(|old| &old.loaded.programs);
        let link = old.find(|old| old.name == name).and_then(|old| old.link.as_ref());
        link.is_some_and(|link| link.is_in_place(bpf::Kind::Link))
    };
    for (pinned, Chosen { program, .. }) in record.loaded.programs.iter_mut().zip(chosen) {
        let has_target = attach::names_target(program.hook, &program.section).unwrap_or(false);
        let link =
            Pinned { name: program.section.clone(), ..Pinned::new(&program.name, 0, &folder) };
        pinned.link = (has_target && (attaches || had_link(&program.name))).then(|| link.into());
    }
}
