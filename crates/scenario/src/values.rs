//! How a scenario spells numbers and bytes.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Bytes, as hexadecimal digits that white space may separate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hex(pub Vec<u8>);

impl Hex {
    fn parse<E: Error>(text: &str) -> Result<Self, E> {
        let digits: String = text.split_whitespace().collect();
        if let Some(other) = digits.chars().find(|c| !c.is_ascii_hexdigit()) {
            return Err(E::custom(format_args!("{other:?} is not a hexadecimal digit")));
        }
        hex::decode(digits).map(Self).map_err(|_| E::custom("each byte needs two digits"))
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
    }
}

/// The value of a context's field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Datum {
    /// A number, of either sign.
    Number(i128),
    /// Bytes, as they lie in memory.
    Bytes(Hex),
}

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde_json::Value;
        match Value::deserialize(deserializer)? {
            Value::String(text) => Hex::parse(&text).map(Self::Bytes),
            other => whole(&other).map(Self::Number),
        }
    }
}

fn whole<E: Error>(value: &serde_json::Value) -> Result<i128, E> {
    let number = value.as_i64().map(i128::from).or(value.as_u64().map(i128::from));
    number.ok_or_else(|| E::custom("expected a whole number of at most 64 bits"))
}

/// A 64-bit number of either sign.
pub(crate) mod word {
    use super::{Deserialize, Deserializer, Serializer, whole};

    pub fn serialize<S: Serializer>(word: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(word.cast_signed())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        whole(&Deserialize::deserialize(deserializer)?).map(|number| number as u64)
    }
}

/// Runs of bytes by their offsets. A lone string is a run at offset 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch(pub BTreeMap<u32, Hex>);

impl Patch {
    /// Whether it has no run.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes the runs. If one does not fit, the error is the number of bytes that it needs.
    pub fn apply(&self, bytes: &mut [u8]) -> Result<(), usize> {
        self.0.iter().try_for_each(|(&offset, Hex(run))| {
            let end = offset as usize + run.len();
            bytes.get_mut(offset as usize..end).map(|place| place.copy_from_slice(run)).ok_or(end)
        })
    }
}

/// Gathers bytes that come by ascending offset.
impl FromIterator<(u32, u8)> for Patch {
    fn from_iter<I: IntoIterator<Item = (u32, u8)>>(bytes: I) -> Self {
        let mut runs = BTreeMap::<u32, Hex>::new();
        for (offset, byte) in bytes {
            match runs.last_entry() {
                Some(mut last) if last.key() + last.get().0.len() as u32 == offset => {
                    last.get_mut().0.push(byte);
                }
                _ => drop(runs.insert(offset, Hex(vec![byte]))),
            }
        }
        Self(runs)
    }
}

impl Serialize for Patch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.get(&0) {
            Some(only) if self.0.len() == 1 => only.serialize(serializer),
            _ => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Patch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Runs)
    }
}

struct Runs;

impl<'de> Visitor<'de> for Runs {
    type Value = Patch;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("hexadecimal bytes, or an object of them by offset")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Patch, E> {
        Ok(Patch([(0, Hex::parse(text)?)].into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Patch, A::Error> {
        let runs: BTreeMap<u32, Hex> = Unique(PhantomData).visit_map(map)?;
        let mut end = 0;
        for (&offset, Hex(run)) in &runs {
            if (offset as usize) < end {
                return Err(Error::custom(format_args!("byte {offset} is given twice")));
            }
            end = offset as usize + run.len();
        }
        Ok(Patch(runs))
    }
}

/// Reads an object in which no key comes twice, since the first would be lost.
pub(crate) fn unique<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, V>, D::Error> {
    deserializer.deserialize_map(Unique(PhantomData))
}

struct Unique<K, V>(PhantomData<(K, V)>);

impl<'de, K, V> Visitor<'de> for Unique<K, V>
where
    K: Deserialize<'de> + Ord + fmt::Display,
    V: Deserialize<'de>,
{
    type Value = BTreeMap<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut all = BTreeMap::new();
        while let Some(key) = map.next_key()? {
            if all.contains_key(&key) {
                return Err(Error::custom(format_args!("`{key}` is given twice")));
            }
            all.insert(key, map.next_value()?);
        }
        Ok(all)
    }
}
