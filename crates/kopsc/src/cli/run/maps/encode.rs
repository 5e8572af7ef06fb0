//! From JSON to the bytes of a key or a value.

use std::net::IpAddr;

use super::json::Json;
use super::shape::{Field, Form, Shape};
use super::spell::HEX;

/// Why some JSON is no such key or value: the path to the part that is wrong, and the reason.
pub struct Misfit(pub String, pub String);

impl From<String> for Misfit {
    fn from(why: String) -> Self {
        Self(String::new(), why)
    }
}

/// Writes over `bytes`, which has the size of the shape. What `json` leaves out stays.
pub fn encode(shape: &Shape, json: &Json, bytes: &mut [u8]) -> Result<(), Misfit> {
    Writer { given: vec![0; bytes.len()], bytes }.write(shape, 0, json)
}

struct Writer<'a> {
    bytes: &'a mut [u8],
    /// The bits that have been written.
    given: Vec<u8>,
}

impl Writer<'_> {
    fn write(&mut self, shape: &Shape, at: usize, json: &Json) -> Result<(), Misfit> {
        if let Some(bytes) = as_bytes(shape, json)? {
            let mut places = (at..).step_by(8).zip(bytes);
            return Ok(places.try_for_each(|(at, byte)| self.put(at, 8, byte.into()))?);
        }
        match (&shape.form, json) {
            (Form::Array { element, .. }, Json::List(items)) => {
                self.array(shape, element, at, items)
            }
            (Form::Record(fields), Json::Object(members)) => self.record(fields, at, members),
            (Form::Array { .. }, other) => Err(expected("a list", shape, other)),
            (Form::Record(_), other) => Err(expected("an object", shape, other)),
            (Form::Bytes, other) if shape.bits > 64 => Err(expected("", shape, other)),
            (Form::Number { .. } | Form::Bytes, _) => {
                Ok(self.put(at, shape.bits, number(shape, json)?)?)
            }
        }
    }

    fn array(
        &mut self,
        shape: &Shape,
        element: &Shape,
        at: usize,
        items: &[Json],
    ) -> Result<(), Misfit> {
        let len = shape.bits / element.bits;
        if items.len() > len {
            return Err(format!("it has {len} elements, not {}", items.len()).into());
        }
        items.iter().enumerate().try_for_each(|(index, item)| {
            let written = self.write(element, at + index * element.bits, item);
            written.map_err(|Misfit(path, why)| Misfit(format!("[{index}]{path}"), why))
        })
    }

    fn record(
        &mut self,
        fields: &[Field],
        at: usize,
        members: &[(String, Json)],
    ) -> Result<(), Misfit> {
        members.iter().try_for_each(|(name, json)| {
            let Some(field) = fields.iter().find(|field| field.name == *name) else {
                let names: Vec<_> = fields.iter().take(30).map(|field| &*field.name).collect();
                let more = if fields.len() > names.len() { ", …" } else { "" };
                return Err(format!("it has no `{name}`, but {}{more}", names.join(", ")).into());
            };
            let written = self.write(&field.shape, at + field.at, json);
            written.map_err(|Misfit(path, why)| Misfit(format!(".{name}{path}"), why))
        })
    }

    fn put(&mut self, at: usize, bits: usize, value: u64) -> Result<(), String> {
        let mask = ((1_u128 << bits) - 1) << (at % 8);
        let value = u128::from(value) << (at % 8) & mask;
        let parts = mask.to_le_bytes().into_iter().zip(value.to_le_bytes());
        for (index, (mask, value)) in (at / 8..(at + bits).div_ceil(8)).zip(parts) {
            if (self.bytes[index] ^ value) & mask & self.given[index] != 0 {
                return Err("another member of its union gives other bytes".into());
            }
            self.bytes[index] = self.bytes[index] & !mask | value;
            self.given[index] |= mask;
        }
        Ok(())
    }
}

fn expected(what: &str, shape: &Shape, found: &Json) -> Misfit {
    let (size, found) = (shape.bits / 8, found.describe());
    let bytes = format!("\"{HEX}\" and the {} digits of {size} bytes", size * 2);
    match shape.form {
        Form::Bytes if shape.bits > 64 => format!("expected {bytes}, not {found}"),
        _ if !shape.bits.is_multiple_of(8) => format!("expected {what}, not {found}"),
        _ => format!("expected {what}, or {bytes}, not {found}"),
    }
    .into()
}

/// All the bytes of the shape, if `json` is one of the spellings that give them directly.
fn as_bytes(shape: &Shape, json: &Json) -> Result<Option<Vec<u8>>, String> {
    let size = shape.bits / 8;
    let bytes = match (json, &shape.form) {
        (Json::Text(text), _) if text.starts_with(HEX) => {
            let digits: String = text[HEX.len()..].split_whitespace().collect();
            let invalid = |_| format!("each byte after \"{HEX}\" needs two hexadecimal digits");
            Some(hex::decode(digits).map_err(invalid)?)
        }
        (Json::Text(text), Form::Array { is_text: true, .. }) => {
            let mut bytes = text.clone().into_bytes();
            bytes.resize(size.max(bytes.len()), 0);
            Some(bytes)
        }
        (Json::Text(text), _) => address(text.trim()),
        // Where elements are wider, such a list may also be one of them.
        (Json::List(items), Form::Array { .. }) if items.len() != size => None,
        (Json::List(items), _) if !items.is_empty() => items.iter().map(dumped_byte).collect(),
        _ => None,
    };
    match bytes {
        Some(_) if !shape.bits.is_multiple_of(8) => Err("a bit field takes only a number".into()),
        Some(bytes) if bytes.len() != size => {
            Err(format!("it has {size} bytes, not {}", bytes.len()))
        }
        bytes => Ok(bytes),
    }
}

/// A byte as bpftool prints it.
fn dumped_byte(json: &Json) -> Option<u8> {
    let Json::Text(text) = json else { return None };
    hex::decode(text.strip_prefix("0x")?).ok().filter(|bytes| bytes.len() == 1)?.pop()
}

/// An IP or Ethernet address, in the order of the wire.
fn address(text: &str) -> Option<Vec<u8>> {
    match text.parse() {
        Ok(IpAddr::V4(address)) => Some(address.octets().into()),
        Ok(IpAddr::V6(address)) => Some(address.octets().into()),
        Err(_) => {
            let parts: Vec<_> = text.split(':').collect();
            let is_ethernet = parts.len() == 6 && parts.iter().all(|part| part.len() == 2);
            hex::decode(parts.concat()).ok().filter(|_| is_ethernet)
        }
    }
}

fn number(shape: &Shape, json: &Json) -> Result<u64, Misfit> {
    let (signs, names) = match &shape.form {
        // Old compilers do not say whether an enum is signed.
        Form::Number { is_signed, names, .. } if names.is_empty() => {
            ([*is_signed, !is_signed], &[][..])
        }
        Form::Number { names, .. } => ([true; 2], &names[..]),
        _ => ([true; 2], &[][..]),
    };
    let value = match json {
        Json::Whole(value) => Some(*value),
        Json::Bool(value) => Some((*value).into()),
        Json::Text(text) => match names.iter().find(|name| name.0 == text.trim()) {
            Some(&(_, value)) => Some(value.cast_signed().into()),
            None => crate::cli::numbers::number(text).ok(),
        },
        _ => None,
    };
    let what = match names.first() {
        Some((name, _)) => format!("a whole number or a name such as \"{name}\""),
        None => "a whole number".into(),
    };
    let value = value.ok_or_else(|| expected(&what, shape, json))?;
    let half = 1_i128 << shape.bits >> 1;
    let (least, end) = (if signs[0] { -half } else { 0 }, if signs[1] { 2 * half } else { half });
    if !(least..end).contains(&value) {
        return Err(format!("it holds {least} to {}, not {value}", end - 1).into());
    }
    Ok(value as u64)
}
