//! The entries that files give.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kopsc::Object;
use kopsc_elf::{Entry, Map};
use kopsc_platform::{Lookup, MapType};
use kopsc_runtime::{Machine, holds_sockets};

use super::encode::{Misfit, encode};
use super::json::Json;
use super::shape::Shape;
use super::{VERSION, find};
use crate::cli::common::note;
use crate::cli::text_file;

/// What a report has beside its maps. A file may keep that.
const REPORT: [&str; 5] = ["ns_per_run", "runs", "fault", "cancellations", "stopped"];

enum Value {
    Bytes(Vec<u8>),
    /// That of a program or a map.
    Name(String),
    /// What redirects are to call a socket.
    Socket(String),
}

/// An entry, and where it was given.
struct Given {
    place: String,
    key: Vec<u8>,
    value: Value,
}

/// The entries of all files, by the name of their map.
#[derive(Default)]
pub struct Preload(BTreeMap<String, Vec<Given>>);

fn parse(path: &Path) -> Result<Json> {
    let text = text_file::read(path)?;
    ensure!(!text.trim().is_empty(), "the file is empty");
    // A report for people ends with its maps. Its other lines only keep the count.
    let start = text.find("\n{\"version\"").filter(|_| text.starts_with("packet 1: ")).unwrap_or(0);
    let text = "\n".repeat(text[..start].matches('\n').count()) + &text[start..];
    serde_json::from_str(&text).map_err(|error| match error.is_data() {
        true => anyhow!(error),
        false => anyhow!("this is not valid JSON: {error}"),
    })
}

impl Preload {
    /// Reads a file of any number of maps.
    pub fn read_all(&mut self, object: &Object, path: &Path) -> Result<()> {
        let file = parse(path)?;
        let members = match &file {
            Json::Object(members) => members,
            Json::List(_) => {
                bail!("this is a list of entries; name their map with `--map NAME=FILE`")
            }
            _ => bail!("expected an object such as {{\"version\": {VERSION}, \"maps\": {{}}}}"),
        };
        match file.get("version") {
            Some(&Json::Whole(VERSION)) => {}
            Some(Json::Text(text)) if text.parse() == Ok(VERSION) => {}
            Some(Json::Whole(other)) => {
                bail!("the file has version {other}, and this kopsc reads only version {VERSION}")
            }
            Some(other) => {
                bail!("`version` must be a number such as {VERSION}, not {}", other.describe())
            }
            None => bail!("the file has no `version`; add \"version\": {VERSION}"),
        }
        ensure_only(
            members,
            &[&["version", "maps"][..], &REPORT].concat(),
            "`version` and `maps`",
        )?;
        let Some(Json::Object(maps)) = file.get("maps") else {
            bail!(
                "`maps` must be an object with a list of entries for each map; a report has it after `--print-maps`"
            );
        };
        maps.iter().try_for_each(|(name, entries)| self.add(object, path, name, entries))
    }

    /// Reads a file that is a list of one map's entries.
    pub fn read_one(&mut self, object: &Object, name: &str, path: &Path) -> Result<()> {
        let file = parse(path)?;
        ensure!(file.get("maps").is_none(), "this file names its own maps; give it to `--maps`");
        self.add(object, path, name, &file)
    }

    fn add(&mut self, object: &Object, path: &Path, name: &str, entries: &Json) -> Result<()> {
        let map = find(object, name)?;
        let Json::List(entries) = entries else {
            bail!("map `{name}`: expected a list of entries, not {}", entries.describe());
        };
        let (shapes, all) = (Shape::of_map(object, map), self.0.entry(name.into()).or_default());
        let room = map.def.max_entries as usize;
        ensure!(
            all.len() + entries.len() <= room,
            "map `{name}`: {} entries are more than its `max_entries`, {room}",
            all.len() + entries.len(),
        );
        let mut keys: HashSet<_> = all.iter().map(|given| given.key.clone()).collect();
        let mut differs = false;
        for (number, entry) in (1..).zip(entries) {
            let place = format!("map `{name}`, entry {number}");
            let (key, value) =
                read_entry(map, &shapes, entry, &mut differs).context(place.clone())?;
            ensure!(key.is_empty() || keys.insert(key.clone()), "{place}: its key is given twice");
            all.push(Given { place: format!("{}: {place}", path.display()), key, value });
        }
        if differs {
            let name = kopsc::printable(name);
            note(format!(
                "the CPUs' values in `{name}` differ, and the only CPU here takes those of CPU 0"
            ));
        }
        Ok(())
    }

    /// Makes the programs and maps that are given by name the object's own first entries, so that
    /// they decide which programs can run.
    pub fn link(&self, object: &mut Object) -> Result<()> {
        for (outer, Given { place, key, value }) in self.entries() {
            let Value::Name(name) = value else { continue };
            let entry = if find(object, outer)?.def.map_type == MapType::PROG_ARRAY {
                let exists = object.programs.iter().any(|program| program.name == *name);
                ensure!(exists, "{place}: the object has no program `{name}`");
                Entry::Program(name.clone())
            } else {
                let id = object.maps.iter().find(|(_, map)| map.name == *name && !map.is_template);
                Entry::Map(
                    id.with_context(|| format!("{place}: the object has no map `{name}`"))?.0,
                )
            };
            // A wider key can only be that of a hash table, which `fill` sees to.
            let Ok(index) = key[..].try_into().map(u32::from_le_bytes) else { continue };
            for map in object.maps.values_mut().iter_mut().filter(|map| map.name == outer) {
                map.entries.retain(|entry| entry.0 != index);
                map.entries
                    .insert(map.entries.partition_point(|it| it.0 < index), (index, entry.clone()));
            }
        }
        Ok(())
    }

    /// Stores what [`link`](Self::link) has not.
    pub fn fill(&self, machine: &mut Machine) -> Result<()> {
        for (name, Given { place, key, value }) in self.entries() {
            match value {
                Value::Name(_) if key.len() == 4 => {}
                Value::Name(inner) | Value::Socket(inner) => {
                    machine.link(name, key, inner).context(place.clone())?
                }
                Value::Bytes(value) => {
                    let map = machine.held_map(name).context(place.clone())?;
                    // Constants may be given as they are.
                    if map.def().map_type.storage().is_none() || map.get(key) != Some(value) {
                        let stored = map.update(key, value, 0);
                        stored.map_err(|errno| anyhow!("{place}: {}", map.why(errno)))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The maps that the files name, as those of entries or as their values.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let inner = self.entries().filter_map(|(_, given)| match &given.value {
            Value::Name(name) => Some(name.as_str()),
            _ => None,
        });
        self.0.keys().map(String::as_str).chain(inner)
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &Given)> {
        self.0.iter().flat_map(|(name, all)| all.iter().map(|given| (name.as_str(), given)))
    }
}

fn ensure_only(members: &[(String, Json)], known: &[&str], expected: &str) -> Result<()> {
    match members.iter().find(|member| !known.contains(&member.0.as_str())) {
        Some((name, _)) => bail!("`{name}` is not known; expected {expected}"),
        None => Ok(()),
    }
}

/// Sets `differs` if the entry has different values for different CPUs.
fn read_entry(
    map: &Map,
    shapes: &[Shape; 2],
    entry: &Json,
    differs: &mut bool,
) -> Result<(Vec<u8>, Value)> {
    let Json::Object(members) = entry else {
        bail!("expected an object with `key` and `value`, not {}", entry.describe());
    };
    ensure!(entry.get("elements").is_none(), "the dump holds several maps; dump one by its `id`");
    // bpftool says in `formatted` what the bytes have said.
    ensure_only(members, &["key", "value", "values", "formatted"], "`key` and `value`")?;
    let fill = |part: &str, shape, json, mut bytes: Vec<u8>| match encode(shape, json, &mut bytes) {
        Ok(()) => Ok(bytes),
        Err(Misfit(path, why)) => Err(anyhow!("`{part}{path}`: {why}")),
    };
    let mut key = vec![0; map.def.key_size as usize];
    match entry.get("key") {
        Some(_) if key.is_empty() => bail!("a {} has no keys", map.def.map_type),
        Some(json) => key = fill("key", &shapes[0], json, key)?,
        None => ensure!(key.is_empty() || map.data.is_some(), "it has no `key`"),
    }
    let json = value_of(entry, differs)?;
    if map.def.map_type == MapType::PROG_ARRAY || map.def.map_type.lookup() == Lookup::InnerMap {
        let Json::Text(name) = json else {
            bail!(
                "`value` must be the name of a program or a map of the object, not {}",
                json.describe()
            );
        };
        return Ok((key, Value::Name(name.clone())));
    }
    if holds_sockets(map.def.map_type) {
        let Json::Text(name) = json else {
            bail!(
                "`value` must be a name for the socket, such as \"client\", not {}",
                json.describe()
            );
        };
        return Ok((key, Value::Socket(name.clone())));
    }
    let first = map.data.as_ref().map(|data| data.bytes.clone());
    let first = first.unwrap_or_else(|| vec![0; map.def.value_size as usize]);
    Ok((key, Value::Bytes(fill("value", &shapes[1], json, first)?)))
}

fn value_of<'a>(entry: &'a Json, differs: &mut bool) -> Result<&'a Json> {
    match (entry.get("value"), entry.get("values")) {
        (Some(value), None) => Ok(value),
        (None, Some(Json::List(all))) => {
            let first = all.iter().find(|each| each.get("cpu") == Some(&Json::Whole(0)));
            let value = first.and_then(|first| first.get("value"));
            *differs |= all.iter().any(|each| each.get("value") != value);
            value.context("`values` has no `value` for `cpu` 0")
        }
        (None, None) => bail!("it has no `value`"),
        _ => bail!("it needs either `value`, or `values` with a `cpu` and a `value` for each CPU"),
    }
}
