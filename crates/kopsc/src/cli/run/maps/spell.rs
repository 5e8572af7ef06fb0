//! From bytes to JSON. What a type cannot spell exactly is given in hexadecimal, so no bit is lost.

use std::cmp::Reverse;

use super::json::Json;
use super::shape::{Field, Form, Shape};

pub const HEX: &str = "hex:";
/// Many readers of JSON round larger numbers, so those are strings.
const MAX_EXACT: i128 = 1 << 53;

/// `bytes` has the size of the shape.
pub fn spell(shape: &Shape, bytes: &[u8]) -> Json {
    let typed = match &shape.form {
        Form::Bytes => None,
        Form::Number { .. } => Some(part(shape, bytes, 0)),
        Form::Array { is_text: true, .. } => text(bytes),
        Form::Array { element, .. } if element.bits == 8 => None,
        Form::Array { element, .. } => Some(Json::List(
            bytes.chunks(element.bits / 8).map(|each| spell(element, each)).collect(),
        )),
        Form::Record(fields) => record(fields, bytes),
    };
    typed.unwrap_or_else(|| Json::Text(format!("{HEX}{}", hex::encode(bytes))))
}

fn bit(bytes: &[u8], at: usize) -> bool {
    bytes[at / 8] >> (at % 8) & 1 == 1
}

/// What lies `at` bits into `bytes`.
fn part(shape: &Shape, bytes: &[u8], at: usize) -> Json {
    let Form::Number { is_signed, is_bool, names } = &shape.form else {
        return spell(shape, &bytes[at / 8..][..shape.bits / 8]);
    };
    let raw = (at..at + shape.bits).rfold(0, |value, at| value << 1 | i128::from(bit(bytes, at)));
    let is_negative = *is_signed && raw >> (shape.bits - 1) == 1;
    let value = if is_negative { raw - (1 << shape.bits) } else { raw };
    match names.iter().find(|name| name.1 == value as u64) {
        Some((name, _)) => Json::Text(name.clone()),
        None if *is_bool && (0..=1).contains(&value) => Json::Bool(value == 1),
        None if value.abs() > MAX_EXACT => Json::Text(value.to_string()),
        None => Json::Whole(value),
    }
}

fn text(bytes: &[u8]) -> Option<Json> {
    let text = str::from_utf8(bytes).ok()?.trim_end_matches('\0');
    let is_plain = !text.starts_with(HEX) && !text.contains(char::is_control);
    is_plain.then(|| Json::Text(text.into()))
}

/// Of members that overlap, the largest stands for all.
fn record(fields: &[Field], bytes: &[u8]) -> Option<Json> {
    let mut covered = vec![false; bytes.len() * 8];
    let mut order: Vec<usize> = (0..fields.len()).collect();
    order.sort_by_key(|&index| Reverse(fields[index].shape.bits));
    order.retain(|&index| {
        let own = &mut covered[fields[index].at..][..fields[index].shape.bits];
        (!own.contains(&true)).then(|| own.fill(true)).is_some()
    });
    order.sort_unstable();
    let is_whole =
        covered.iter().enumerate().all(|(at, &is_covered)| is_covered || !bit(bytes, at));
    let member = |field: &Field| (field.name.clone(), part(&field.shape, bytes, field.at));
    is_whole.then(|| Json::Object(order.iter().map(|&index| member(&fields[index])).collect()))
}
