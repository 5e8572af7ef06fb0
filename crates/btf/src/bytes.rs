//! Bounds-checked reads, and the header that `.BTF` and `.BTF.ext` share.

use crate::Error;

const MAGIC: [u8; 2] = [0x9f, 0xeb];

/// The little-endian word with this index.
pub(crate) fn word(bytes: &[u8], index: usize) -> Result<u32, Error> {
    let word = bytes.get(index * 4..).and_then(|rest| rest.first_chunk());
    word.map(|word| u32::from_le_bytes(*word)).ok_or(Error::Truncated)
}

/// The bytes that the header's `index`th offset and length describe. A header that is too old
/// to have them describes none.
pub(crate) fn part(bytes: &[u8], index: usize) -> Result<&[u8], Error> {
    match *bytes {
        [a, b, ..] if [a, b] != MAGIC => return Err(Error::BadMagic),
        [_, _, version, ..] if version != 1 => return Err(Error::UnknownVersion(version)),
        _ => {}
    }
    let (header, body) =
        bytes.split_at_checked(word(bytes, 1)? as usize).ok_or(Error::Truncated)?;
    let (Ok(offset), Ok(len)) = (word(header, 2 + index * 2), word(header, 3 + index * 2)) else {
        return Ok(&[]);
    };
    body.get(offset as usize..).and_then(|rest| rest.get(..len as usize)).ok_or(Error::Truncated)
}
