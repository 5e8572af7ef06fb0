//! The layout of a folder of benchmarks.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};

use crate::hex;

/// One program and its input.
#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub source: PathBuf,
    pub packet: Vec<u8>,
    /// What the packet's first 8 bytes hold after one run, as a little-endian number.
    pub expected: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
#[error("no program matches `*{0}*.c`")]
pub struct NoMatch(String);

/// A UDP datagram of 1,500 bytes from 192.0.2.1 to 192.0.2.2, whose payload counts up from 0.
pub fn default_packet() -> Result<Vec<u8>> {
    let mut packet = hex::decode(
        "020000000002 020000000001 0800
         4500 05dc 0000 4000 40 11 b10d c0000201 c0000202
         c000 0009 05c8 0000",
    )?;
    packet.extend((0..=u8::MAX).cycle().take(1472));
    Ok(packet)
}

/// The programs of a folder whose names contain `filter`, by name.
pub fn find(dir: &Path, filter: &str) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for entry in fs::read_dir(dir)? {
        let source = entry?.path();
        let file = source.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = file.strip_suffix(".bpf.c").or(file.strip_suffix(".c"));
        if let Some(name) = name.filter(|name| name.contains(filter)) {
            cases.push(Case::read(name, source).with_context(|| name.to_owned())?);
        }
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(pair) = cases.windows(2).find(|pair| pair[0].name == pair[1].name) {
        bail!("two programs have the name `{}`", pair[0].name);
    }
    ensure!(!cases.is_empty(), NoMatch(filter.into()));
    Ok(cases)
}

impl Case {
    fn read(name: &str, source: PathBuf) -> Result<Self> {
        let beside = |extension: &str| match fs::read(
            source.with_file_name(format!("{name}.{extension}")),
        ) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| format!("its `.{extension}` file")),
        };
        let packet = match (beside("packet")?, beside("hex")?) {
            (Some(_), Some(_)) => bail!("it has both a `.packet` and a `.hex` file"),
            (Some(bytes), None) => bytes,
            (None, Some(text)) => hex::decode(&String::from_utf8_lossy(&text))?,
            (None, None) => default_packet()?,
        };
        kopsc_runtime::check_packet(&packet)?;
        let expected =
            beside("expected")?.map(|text| String::from_utf8_lossy(&text).trim().parse());
        let expected = expected.transpose().context("its `.expected` file holds no number")?;
        Ok(Self { name: name.into(), source, packet, expected })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn inputs_are_found_by_name() {
        let dir = tempfile::tempdir().unwrap();
        let files = [
            ("a.bpf.c", ""),
            ("a.packet", "fourteen bytes"),
            ("a.expected", "7\n"),
            ("b.c", ""),
            ("b.hex", "000102030405060708090a0b0c0d"),
            ("c.c", ""),
            ("c.h", ""),
        ];
        for (name, text) in files {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let cases = super::find(dir.path(), "").unwrap();
        let seen: Vec<_> = cases.iter().map(|c| (&*c.name, c.packet.len(), c.expected)).collect();
        assert_eq!(seen, [("a", 14, Some(7)), ("b", 14, None), ("c", 1514, None)]);
        assert!(super::find(dir.path(), "z").is_err());
    }
}
