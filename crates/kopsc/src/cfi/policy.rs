//! Loads a policy with its graph, and unloads the one that it follows.
//!
//! The old policy stays loaded until the new one is attached, so they have a folder of pins each.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use kopsc_elf::{Description, Module};
use kopsc_platform::{MapType, ProgramType};

use super::device::{self, Device, Site};
use super::error::doing;
use super::symbols::Symbols;
use super::{BadLine, CfiError, Graph, GraphCounts, Place};
use crate::load::bpf::{self, Map};
use crate::load::{self, LoadError, Loaded, Settings, beside};

const FOLDERS: [&str; 2] = ["/sys/fs/bpf/kops_cfi_0", "/sys/fs/bpf/kops_cfi_1"];

/// The maps of `ekcfi_graph`, and the words in a key of each.
const EDGES: (&str, usize) = ("ekcfi_edges", 2);
const SOURCES: (&str, usize) = ("ekcfi_sources", 1);

/// A policy, and what it is given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policy {
    /// The file of a module whose one program is in section `ekcfi`.
    pub module: Vec<u8>,
    /// A policy needs one if it declares `ekcfi_graph`, and takes none otherwise.
    pub graph: Option<Graph>,
    /// Its other maps that are not to be empty, and the pins of frozen maps to use for them.
    pub maps: Vec<(String, PathBuf)>,
}

/// A policy whose parts fit each other.
pub struct Checked<'a> {
    policy: &'a Policy,
    description: Description,
}

impl Policy {
    pub(super) fn checked(&self) -> Result<Checked<'_>, CfiError> {
        let description = Module::read(&self.module).map_err(LoadError::from)?.description;
        match description.programs.as_slice() {
            [only] if only.hook.program_type == ProgramType::Ekcfi => {}
            [only] => return Err(CfiError::NotAPolicy(format!("one in `{}`", only.section))),
            all => return Err(CfiError::NotAPolicy(all.len().to_string())),
        }
        if let Some((name, _)) = self.maps.iter().find(|it| [EDGES.0, SOURCES.0].contains(&&*it.0))
        {
            return Err(CfiError::GraphMapGiven(name.clone()));
        }
        match (description.maps.iter().any(|map| map.name == EDGES.0), &self.graph) {
            (true, None) => Err(CfiError::GraphNeeded),
            (false, Some(_)) => Err(CfiError::GraphUnwanted),
            _ => Ok(Checked { policy: self, description }),
        }
    }
}

impl Checked<'_> {
    pub fn has_edges(&self) -> bool {
        self.policy.graph.iter().flat_map(Graph::edges).next().is_some()
    }

    fn check_room(
        &self,
        (name, words): (&'static str, usize),
        needed: usize,
    ) -> Result<(), CfiError> {
        let mut defs = self.description.maps.iter().filter(|it| it.name == name).map(|it| &it.def);
        let shape = (MapType::HASH, 8 * words as u32, 1);
        let def = defs.find(|def| (def.map_type, def.key_size, def.value_size) == shape);
        match def.ok_or(CfiError::OtherMap(name))?.max_entries {
            room if needed > room as usize => {
                Err(CfiError::GraphTooLarge { map: name, needed, room })
            }
            _ => Ok(()),
        }
    }
}

/// A graph by addresses.
#[derive(Debug, Default)]
struct Resolved {
    edges: BTreeSet<[u64; 2]>,
    sources: BTreeSet<u64>,
    /// The edges from functions that have none of the sites.
    elsewhere: usize,
}

impl Resolved {
    fn new(graph: &Graph, symbols: &Symbols, sites: &[Site]) -> Result<Self, BadLine> {
        let function = |address| symbols.function(address).map(|it| it.address);
        let (mut by_function, mut resolved) = (HashMap::<_, Vec<_>>::new(), Self::default());
        for site in sites {
            by_function.entry(function(site.address)).or_default().push(site.address);
        }
        graph.try_each(|edge| {
            let (source, target) = (symbols.address(&edge.source)?, symbols.address(&edge.target)?);
            let start = match edge.source {
                Place::Named { offset, .. } => Some(source - offset.unwrap_or(0)),
                Place::Address(_) => function(source),
            };
            let sources = match (by_function.get(&start), &edge.source) {
                (None, _) => &[][..],
                (Some(all), Place::Named { offset: None, .. }) => all,
                (Some(all), _) if all.contains(&source) => &[source],
                (Some(_), place) => {
                    return Err(format!("`{place}` is not an indirect call or jump"));
                }
            };
            resolved.elsewhere += usize::from(sources.is_empty());
            resolved.sources.extend(sources);
            resolved.edges.extend(sources.iter().map(|&source| [source, target]));
            Ok(())
        })?;
        Ok(resolved)
    }
}

/// A policy that is ready to be loaded.
pub struct Staged<'a> {
    policy: &'a Policy,
    graph: Option<Resolved>,
}

impl<'a> Staged<'a> {
    pub fn new(checked: &Checked<'a>, symbols: &Symbols, sites: &[Site]) -> Result<Self, CfiError> {
        let policy = checked.policy;
        let graph =
            policy.graph.as_ref().map(|it| Resolved::new(it, symbols, sites)).transpose()?;
        if let Some(graph) = &graph {
            checked.check_room(EDGES, graph.edges.len())?;
            checked.check_room(SOURCES, graph.sources.len())?;
        }
        Ok(Self { policy, graph })
    }

    /// Loads it and has `attach` take its stub. Whichever policy is then not attached is unloaded.
    pub fn install(
        &self,
        device: &Device,
        attach: impl FnOnce(&OwnedFd) -> Result<(), CfiError>,
    ) -> Result<Option<GraphCounts>, CfiError> {
        let [free, taken] = sweep(device)?;
        let settings = Settings { reused_maps: self.policy.maps.clone(), ..Settings::default() };
        let loaded = beside::load(&self.policy.module, free, &settings, taken)?;
        let attached = self.fill(&loaded).and_then(|()| {
            let stub = bpf::program_by_id(loaded.programs[0].id).and_then(present);
            attach(&stub.map_err(doing("open the policy"))?)
        });
        match (attached, sweep(device)) {
            (Ok(()), Ok(_)) => Ok(self.graph.as_ref().map(|graph| GraphCounts {
                edges: graph.edges.len(),
                sources: graph.sources.len(),
                elsewhere: graph.elsewhere,
            })),
            (Ok(()), Err(error)) => Err(CfiError::OldStays(error.into())),
            (Err(error), Ok(_)) => Err(error),
            (Err(error), Err(cleanup)) => {
                Err(CfiError::Cleanup { error: error.into(), cleanup: cleanup.into() })
            }
        }
    }

    /// Writes the graph, and freezes all maps but the user's.
    fn fill(&self, loaded: &Loaded) -> Result<(), CfiError> {
        let is_given = |name: &str| self.policy.maps.iter().any(|(given, _)| given == name);
        loaded.maps.iter().filter(|pinned| !is_given(&pinned.name)).try_for_each(|pinned| {
            let filled = Map::by_id(pinned.id).and_then(present).and_then(|map| {
                match &self.graph {
                    Some(graph) if pinned.name == EDGES.0 => {
                        graph.edges.iter().try_for_each(|edge| device::insert(&map, edge))?
                    }
                    Some(graph) if pinned.name == SOURCES.0 => {
                        graph.sources.iter().try_for_each(|&it| device::insert(&map, &[it]))?
                    }
                    _ => {}
                }
                if map.is_frozen()? { Ok(()) } else { map.freeze() }
            });
            filled.map_err(doing(format!("fill and freeze the map `{}`", pinned.name)))
        })
    }
}

fn present<T>(object: Option<T>) -> io::Result<T> {
    object.ok_or(io::ErrorKind::NotFound.into())
}

/// The module of the program with this id, if kopsc has loaded it.
pub fn owner(program: u32) -> Result<Option<Loaded>, CfiError> {
    let has_it = |module: &Loaded| module.programs.iter().any(|it| it.id == program);
    Ok(if program == 0 { None } else { load::status()?.into_iter().find(has_it) })
}

/// Unloads each policy that is not attached. Of the two folders that it gives, the first is free.
pub fn sweep(device: &Device) -> Result<[&'static Path; 2], CfiError> {
    let taken = owner(device.state()?.program_id)?.and_then(|module| module.pin);
    let mut folders = FOLDERS.map(Path::new);
    folders.sort_by_key(|&folder| Some(folder) == taken.as_deref());
    let mut idle = folders.iter().filter(|&&folder| Some(folder) != taken.as_deref());
    idle.try_for_each(|folder| beside::remove(folder))?;
    Ok(folders)
}

#[cfg(test)]
mod tests {
    use super::super::symbols::tests::LISTING;
    use super::*;

    const KERNEL: u64 = 0xffff_ffff_8100_0000;

    fn resolve(text: &str) -> Result<(Vec<[u64; 2]>, usize), String> {
        let mut graph = Graph::default();
        graph.add("g", text).unwrap();
        let sites = [0x110, 0x120, 0x210].map(|offset| Site::new(KERNEL + offset, 0));
        let resolved = Resolved::new(&graph, &Symbols::parse(LISTING).unwrap(), &sites);
        let Resolved { edges, elsewhere, .. } = resolved.map_err(|error| error.why)?;
        Ok((edges.iter().map(|edge| edge.map(|address| address - KERNEL)).collect(), elsewhere))
    }

    #[test]
    fn a_source_is_one_site_or_all_of_a_function() {
        assert_eq!(resolve("read+0x20 -> show@2"), Ok((vec![[0x120, 0x300]], 0)));
        assert_eq!(resolve("alias -> show@2"), Ok((vec![[0x110, 0x300], [0x120, 0x300]], 0)));
        assert_eq!(resolve("show@2+0x8 -> read"), Ok((vec![], 1)));
        for stray in ["read+0x11", "read+0x110"] {
            let refusal = format!("`{stray}` is not an indirect call or jump");
            assert_eq!(resolve(&format!("{stray} -> read")), Err(refusal));
        }
    }
}
