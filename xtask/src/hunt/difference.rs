//! Words for the first difference between an engine's outcomes and the interpreter's.

use anyhow::Result;
use kopsc_runner::Outcome;
use serde_json::Value;

pub fn describe(found: Vec<Outcome>, expected: &[Outcome]) -> Result<String> {
    for (run, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        let found = Outcome { cancelled_at: expected.cancelled_at, ..found };
        let [found, expected] = [serde_json::to_value(found)?, serde_json::to_value(expected)?];
        if found != expected {
            return Ok(format!("run {run}:{}", first_difference(&found, &expected)));
        }
    }
    Ok("the runner gives another number of outcomes".into())
}

/// The path to it, and both values.
fn first_difference(found: &Value, expected: &Value) -> String {
    if let Some((byte, [found, expected])) = first_byte(found, expected) {
        return format!(" is {found} from byte {byte} on, and not {expected}");
    }
    let inner = match (found, expected) {
        (Value::Object(ours), Value::Object(theirs)) => {
            let key = ours.keys().chain(theirs.keys()).find(|&key| found[key] != expected[key]);
            key.map(|key| (key.clone(), &found[key], &expected[key]))
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            let index = (0..ours.len().max(theirs.len())).find(|&at| found[at] != expected[at]);
            index.map(|at| (at.to_string(), &found[at], &expected[at]))
        }
        _ => None,
    };
    let show = |value: &Value| value.as_u64().map_or(value.to_string(), |it| format!("{it:#x}"));
    match inner {
        Some((name, found, expected)) => format!(" {name}{}", first_difference(found, expected)),
        None => format!(" is {}, and not {}", show(found), show(expected)),
    }
}

/// The offset of the first byte that differs between two hexadecimal strings of one length, and a
/// word of each from there.
fn first_byte<'a>(found: &'a Value, expected: &'a Value) -> Option<(usize, [&'a str; 2])> {
    let is_bytes = |text: &&str| text.bytes().all(|digit| digit.is_ascii_hexdigit());
    let (found, expected) = (found.as_str().filter(is_bytes)?, expected.as_str().filter(is_bytes)?);
    let digit = found.bytes().zip(expected.bytes()).position(|(ours, theirs)| ours != theirs);
    let byte = digit.filter(|_| found.len() == expected.len())? / 2;
    Some((byte, [found, expected].map(|text| &text[2 * byte..text.len().min(2 * byte + 16)])))
}
