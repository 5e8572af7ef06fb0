//! Reads the text files that people write for kopsc, as any editor or shell saves them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark. Its lines end in `\n`.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(io::Error::other(format!("the file is larger than the limit of {limit} MiB")));
    }
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf8(bytes: Vec<u8>) -> io::Result<String> {
    let invalid = str::from_utf8(&bytes).err().map(|error| error.valid_up_to());
    if let Some(at) = invalid.or_else(|| bytes.iter().position(|&byte| byte == 0)) {
        let line = line_of(&bytes, at);
        return Err(io::Error::other(format!("line {line} is not UTF-8 text")));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> io::Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok()
        .filter(|_| rest.is_empty())
        .ok_or_else(|| io::Error::other("the file starts as UTF-16 text, but is damaged"))
}

/// The line, from 1, that holds a byte.
pub fn line_of(text: &[u8], at: usize) -> usize {
    text.iter().take(at).filter(|&&byte| byte == b'\n').count() + 1
}

/// The lines of an `@file` that are neither blank nor comments, trimmed, each with its number.
pub fn entries(path: &Path) -> io::Result<Vec<(usize, String)>> {
    let text = read(path)?;
    let lines = (1..).zip(text.lines().map(str::trim));
    let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    Ok(entries.map(|(number, line)| (number, line.into())).collect())
}

/// Parses the value of a flag, or each entry of the file that it names as `@FILE`.
pub fn parse_each<T>(value: &str, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let Some(path) = value.strip_prefix('@') else { return Ok(vec![parse(value)?]) };
    let entries = entries(path.as_ref()).map_err(|error| error.to_string())?;
    let parse = |(line, entry): (_, String)| {
        parse(&entry).map_err(|error| format!("line {line}: {}", kopsc::printable(&error)))
    };
    entries.into_iter().map(parse).collect()
}
