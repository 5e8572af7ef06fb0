//! The scenario file.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use serde::de::Error;
use serde::{Deserialize, Serialize};

use crate::values::{Datum, Hex, Patch, unique, word};

const VERSION: u32 = 1;

/// The input of one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"version\": 1}")]
pub struct Scenario {
    version: u32,
    /// The packet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packet: Option<Hex>,
    /// Fields of the context, by `name` or by `name+offset`.
    #[serde(default, deserialize_with = "unique", skip_serializing_if = "BTreeMap::is_empty")]
    pub context: BTreeMap<String, Datum>,
    /// What the maps hold at the start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub maps: Vec<Entry>,
    /// What the calls of each helper or kfunc give, in turn, by its name in C.
    #[serde(default, deserialize_with = "unique", skip_serializing_if = "BTreeMap::is_empty")]
    pub calls: BTreeMap<String, Vec<Call>>,
}

/// An entry of a map, or a section of global data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `map`, `key` and `value`")]
pub struct Entry {
    /// The name of the map or the section.
    pub map: String,
    /// The key. Without one, it is all zeros.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Hex>,
    /// How the value differs from its first contents.
    #[serde(default, skip_serializing_if = "Patch::is_empty")]
    pub value: Patch,
}

/// What a call gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `returns`")]
pub struct Call {
    /// The result. For a pointer it is 0 for NULL, or else 1.
    #[serde(with = "word")]
    pub returns: u64,
    /// What the call writes to its buffer, or what the memory that it returns holds.
    #[serde(default, skip_serializing_if = "Patch::is_empty")]
    pub data: Patch,
    /// How many calls in a row give this.
    #[serde(default = "once", skip_serializing_if = "is_once")]
    pub times: NonZeroU32,
}

fn once() -> NonZeroU32 {
    NonZeroU32::MIN
}

fn is_once(times: &NonZeroU32) -> bool {
    *times == once()
}

impl Default for Scenario {
    fn default() -> Self {
        let (context, maps, calls) = Default::default();
        Self { version: VERSION, packet: None, context, maps, calls }
    }
}

impl Scenario {
    /// Reads the JSON text.
    pub fn parse(text: &str) -> Result<Self, serde_json::Error> {
        let text = text.trim_start_matches('\u{feff}');
        // The version is read first, since another one may have other fields.
        let invalid = |error| Error::custom(format_args!("this is not valid JSON: {error}"));
        let serde_json::Value::Object(fields) = serde_json::from_str(text).map_err(invalid)? else {
            return Err(Error::custom("a scenario is an object such as {\"version\": 1}"));
        };
        match fields.get("version") {
            Some(version) if !version.is_u64() => Err(Error::custom(format_args!(
                "`version` must be a whole number such as {VERSION}, not {version}"
            ))),
            Some(version) if *version != VERSION => Err(Error::custom(format_args!(
                "the scenario has version {version}, and this kopsc reads only version {VERSION}"
            ))),
            _ => serde_json::from_str(text),
        }
    }

    /// Appends a call of `name`.
    pub fn add_call(&mut self, name: &str, returns: u64, data: Patch) {
        let calls = self.calls.entry(name.into()).or_default();
        match calls.last_mut().filter(|last| last.returns == returns && last.data == data) {
            Some(last) => last.times = last.times.saturating_add(1),
            None => calls.push(Call { returns, data, times: once() }),
        }
    }
}

/// The JSON text, in one line.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
