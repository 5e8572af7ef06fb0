//! Files of map entries, which `kopsc run` reads before it runs and prints afterwards.

mod encode;
mod json;
mod read;
mod shape;
mod spell;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use kopsc::{Object, printable_json};
use kopsc_elf::Map;
use kopsc_platform::MapType;
use kopsc_runtime::{MAX_MAP_BYTES, Machine};
use serde::{Serialize, Serializer};

use self::json::Json;
pub use self::read::Preload;
use self::shape::Shape;
use self::spell::spell;

const VERSION: i128 = 1;

#[derive(Debug, clap::Args)]
pub struct MapArgs {
    /// Store the entries of this JSON file in the maps first
    #[arg(long = "maps", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The same for a list of one map's entries, such as `bpftool map dump -j` prints
    #[arg(long = "map", value_name = "NAME=FILE", value_parser = named_file)]
    lists: Vec<(String, PathBuf)>,

    /// Print the entries of all maps afterwards, or of these, in the form that --maps reads
    #[arg(long, value_name = "NAME,...", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    print_maps: Option<Vec<String>>,
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text
        .split_once('=')
        .ok_or("expected NAME=FILE; a file that names its maps goes to `--maps`")?;
    Ok((name.into(), path.into()))
}

/// The map with this name, if it is one that has entries.
fn find<'a>(object: &'a Object, name: &str) -> Result<&'a Map> {
    let all = || object.maps.values().iter().filter(|map| !map.is_template);
    let Some(map) = all().find(|map| map.name == name) else {
        let names: Vec<_> = all().map(|map| map.name.as_str()).collect();
        ensure!(!names.is_empty(), "the object has no map `{name}`, nor any other");
        bail!("the object has no map `{name}`, but {}", names.join(", "));
    };
    ensure!(!holds_records(map), "map `{name}` has no entries; each run's report has its records");
    let entry_bytes = u64::from(map.def.key_size) + u64::from(map.def.value_size);
    let limit = MAX_MAP_BYTES >> 30;
    ensure!(entry_bytes <= MAX_MAP_BYTES, "an entry of `{name}` passes the limit of {limit} GiB");
    Ok(map)
}

fn holds_records(map: &Map) -> bool {
    matches!(map.def.map_type, MapType::RINGBUF | MapType::PERF_EVENT_ARRAY)
}

impl MapArgs {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().chain(self.lists.iter().map(|(_, path)| path))
    }

    /// Reads every file, and checks the names of the maps to print.
    pub fn read(&self, object: &Object) -> Result<Preload> {
        let mut preload = Preload::default();
        for path in &self.files {
            preload.read_all(object, path).with_context(|| path.display().to_string())?;
        }
        for (name, path) in &self.lists {
            preload.read_one(object, name, path).with_context(|| path.display().to_string())?;
        }
        for name in self.print_maps.iter().flatten() {
            find(object, name).context("--print-maps")?;
        }
        Ok(preload)
    }

    /// The maps that are to be printed by name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.print_maps.iter().flatten().map(String::as_str)
    }

    /// The maps to print, if any are asked for. Unless they are named, they are all that the
    /// machine holds and that are not constant.
    pub fn to_print<'a>(
        &self,
        object: &'a Object,
        machine: &mut Machine,
    ) -> Result<Option<Vec<&'a Map>>> {
        let Some(names) = &self.print_maps else { return Ok(None) };
        for name in names {
            machine.held_map(name).context("--print-maps")?;
        }
        let is_wanted = |map: &&Map| match names.is_empty() {
            true => {
                let is_constant = map.data.is_some() && !map.def.is_writable();
                !(map.is_template || is_constant || holds_records(map))
                    && machine.map(&map.name).is_some()
            }
            false => names.contains(&map.name),
        };
        Ok(Some(object.maps.values().iter().filter(is_wanted).collect()))
    }
}

/// The entries of some maps.
pub struct Dump(Vec<(String, Vec<Json>)>);

impl Dump {
    pub fn new(object: &Object, maps: &[&Map], machine: &mut Machine) -> Self {
        Self(maps.iter().map(|map| (map.name.clone(), entries(object, map, machine))).collect())
    }

    /// As a file of its own, with a line for each entry.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let comma = |index, count| if index + 1 < count { "," } else { "" };
        let line = |json: &Json| printable_json(&json.to_string()).to_string();
        writeln!(out, "{{\"version\": {VERSION}, \"maps\": {{")?;
        for (index, (name, entries)) in self.0.iter().enumerate() {
            write!(out, "  {}: [", line(&Json::Text(name.clone())))?;
            for (index, entry) in entries.iter().enumerate() {
                write!(out, "\n    {}{}", line(entry), comma(index, entries.len()))?;
            }
            writeln!(out, "]{}", comma(index, self.0.len()))?;
        }
        writeln!(out, "}}}}")
    }
}

impl Serialize for Dump {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, entries)| (name, entries)))
    }
}

/// Those of an array that are all zeros are left out.
fn entries(object: &Object, map: &Map, machine: &mut Machine) -> Vec<Json> {
    let [key_shape, value_shape] = Shape::of_map(object, map);
    let entry = |key: &[u8], value: Json| {
        let has_key = !key.is_empty() && map.data.is_none();
        let key = has_key.then(|| ("key".into(), spell(&key_shape, key)));
        Json::Object(key.into_iter().chain([("value".into(), value)]).collect())
    };
    let links = machine.links(&map.name).into_iter();
    let mut all: Vec<_> = links.map(|(key, name)| entry(&key, Json::Text(name.into()))).collect();
    let starts_as_zeros = map.def.map_type.storage().is_some() && map.data.is_none();
    let values = machine.map(&map.name).map(|map| map.entries()).unwrap_or_default().into_iter();
    let values =
        values.filter(|(_, value)| !starts_as_zeros || value.iter().any(|&byte| byte != 0));
    all.extend(values.map(|(key, value)| entry(&key, spell(&value_shape, &value))));
    all
}
